"""The package as a user gets it, used with nothing of the checkout in reach."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from scripts.host import ROOT, run
from tests.support.home import IMAGE, make_key, write_files

pytestmark = pytest.mark.engine

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so without any file that git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", "--quiet", folder)
    git = ["git", f"--git-dir={folder / '.git'}", f"--work-tree={ROOT}"]
    run(*git, "add", "--all")
    run(
        *git,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "commit",
        "--no-gpg-sign",
        "-m",
        "test",
    )
    return f"git+file://{folder}"


def install(source, folder):
    """A new environment that borrows this one's libraries, though not its `appliance`."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    [packages] = folder.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run(folder / "bin/python", *PIP[1:], "install", "--ignore-installed", *OFFLINE, source)
    return folder / "bin"


@pytest.mark.parametrize("kind", ["wheel", "git URL"])
def test_an_installed_appliance_runs_a_signed_job(kind, repository, tmp_path):
    source = repository
    if kind == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository)
        [source] = tmp_path.glob("*.whl")
    programs = install(source, tmp_path / "venv")
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "APPLIANCE"))}
    outside = {"cwd": tmp_path, "env": env | {"APPLIANCE_HOME": str(tmp_path / "home")}}

    def call(program, *arguments):
        return subprocess.check_output([programs / program, *arguments], text=True, **outside)

    assert Path(call("python", "-c", "import appliance; print(appliance.__file__)")).is_relative_to(tmp_path)
    call("appliance", "climb", "init", "first")
    shipped = (tmp_path / "first/scorer/scorekit.py").read_bytes()
    assert shipped == (ROOT / "appliance/scorekit/__init__.py").read_bytes()
    make_key(tmp_path / "key")
    write_files(tmp_path / "job", {"main.py": "print(input().upper())"})
    call("appliance", "init", "--signer", "key.pub")
    call("appliance", "route", "add", "python", "--image", IMAGE, "--", "python3", "/input/main.py")
    with subprocess.Popen([programs / "appliance", "serve"], **outside) as worker:
        try:
            call("appliance", "submit", "python", "--id", "one", "--text", "signed", "--input", "job")
            call("appliance", "approve", "one", "--key", "key", "--yes")
            verdict = json.loads(call("appliance", "wait", "one", "--json", "--timeout", "120"))
        finally:
            worker.terminate()
    assert verdict["code"] == "EXECUTION_COMPLETED"
    assert call("appliance", "logs", "one") == "SIGNED\n"
