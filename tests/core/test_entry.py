import pytest

from appliance.core.entry import missing_scripts, named_inputs
from tests.client.unserved import MANIFEST

PATHS = {"main.py", "other.py", "go", "pkg/__init__.py", "pkg/__main__.py", "pkg/tool.py"}


def route(*argv, workdir="/input", policy=1):
    return MANIFEST.model_copy(update={"argv": list(argv), "workdir": workdir, "policy_version": policy})


@pytest.mark.parametrize(
    ("manifest", "named"),
    [
        (route("python3", "/input/main.py"), ["main.py"]),
        (route("python3", "./main.py"), ["main.py"]),
        (route("python3", "//input/pkg/../main.py"), ["main.py"]),
        (route("python3", "../input/main.py", workdir="/tmp"), ["main.py"]),
        (route("python3", "tool.py", workdir="/input/pkg"), ["pkg/tool.py"]),
        (route("python3", "/work/main.py", workdir="/work", policy=2), ["main.py"]),
        (route("python3", "-m", "main"), ["main.py"]),
        (route("python3", "-umpkg.tool"), ["pkg/__init__.py", "pkg/__main__.py", "pkg/tool.py"]),
        (route("sh", "-c", "cd /input&&. ./go;tool --rc=other.py", workdir="/"), ["go", "other.py"]),
        (route("python3", "/app/main.py"), []),
    ],
)
def test_argv_names_an_input_in_any_spelling(manifest, named):
    assert named_inputs(manifest, PATHS) == named


@pytest.mark.parametrize(
    ("manifest", "missing"),
    [
        (route("python3", "/input/run.py", "/input/pkg", "/input"), ["run.py"]),
        (route("sh", "/input/run"), ["run"]),
        (route("python3", "./run.py", "main.py", "out.csv", workdir="/work", policy=2), ["run.py"]),
        (route("python3", "run.py", workdir="/work"), []),
        (route("python3", "run.py", workdir="/app", policy=2), []),
        (route("python3", "run.py", workdir="/work/.", policy=2), []),
        (route("python3", "-m", "pytest"), []),
        (route("sh", "-c", "echo 1 >made.py"), []),
    ],
)
def test_only_a_script_that_is_surely_an_input_is_called_missing(manifest, missing):
    assert missing_scripts(manifest, PATHS) == missing
