"""`run`, and what `submit` shares with it, at a home and over a URL."""

import os
import re
import subprocess

import pytest

from appliance.client import IdTaken
from tests.client.unserved import environment, flat, run
from tests.support.gateway import Gateway
from tests.support.home import COMMAND, eventually, write_files

WRITER = "import sys\nprint('out')\nprint('err', file=sys.stderr)\nopen('/output/table', 'w').write('42')"


@pytest.fixture(scope="module", params=["home", "url"])
def side(request, shared):
    """The environment that names the appliance."""
    if request.param == "home":
        yield {"APPLIANCE_HOME": shared.home.root}
        return
    with Gateway(shared.home) as gateway:
        yield {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("agent")}


def new_id():
    return f"run-{os.urandom(4).hex()}"


def approved_run(shared, side, job_id, *arguments, cwd):
    """The exit code, stdout and stderr of a `run` that an operator approves once it has asked for one."""
    command = [*COMMAND, "run", "python", "--id", job_id, *arguments]
    log = cwd.parent / f"{job_id}.log"
    with log.open("w") as stderr:
        process = subprocess.Popen(
            command, cwd=cwd, env=environment(**side), stdout=subprocess.PIPE, stderr=stderr
        )
    try:
        eventually(lambda: "waits for a person" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        shared.approve(job_id)
        stdout = process.communicate(timeout=120)[0]
        return process.returncode, stdout, log.read_text()
    finally:
        process.kill()


@pytest.mark.engine
def test_run_leaves_out_follows_fetches_and_can_be_repeated_and_built_on(shared, side, tmp_path):
    files = {"main.py": WRITER, ".env": "", ".gitignore": "\ufeff*.key\r\n", "a/b.key": ""}
    project, first = write_files(tmp_path / "project", files), new_id()
    (project / ".venv").mkdir()
    (project / ".venv/python").symlink_to("/usr/bin/python3")
    status, stdout, stderr = approved_run(shared, side, first, "--input", ".", cwd=project)
    assert (status, stdout) == (0, b"out\n") and "\nerr\n" in stderr
    assert re.findall(r"^Left out .*: (.*)", stderr, re.M) == [".env", ".venv/", "a/b.key"]
    assert [file.path for file in shared.client.job(first).files] == [".gitignore", "main.py"]
    assert (project / first / "output/table").read_text() == "42"

    again = run("run", "python", "--id", first, "--input", ".", cwd=project, **side)
    assert (again.returncode, again.stdout) == (0, b"out\n") and "not queued again" in again.stderr

    code = f"print(open('/input/from/{first}/output/table').read())\nopen('/etc/x', 'w')"
    other, second = write_files(tmp_path / "other", {"main.py": code}), new_id()
    options = "--input", ".", "--from", first, "--from", first, "--out", "results"
    status, stdout, stderr = approved_run(shared, side, second, *options, cwd=other)
    assert (status, stdout, (other / "results/stdout").read_bytes()) == (1, b"42\n", b"42\n")
    assert "read-only path" in stderr
    waited = run("wait", second, **side)
    assert waited.stdout.startswith(b"EXECUTION_FAILED  ") and waited.stdout.count(b"\n") == 1
    assert "read-only path" in waited.stderr

    assert f"{second} ended as EXECUTION_FAILED" in run("submit", "python", "--from", second, **side).stderr

    (shared.home.job(first).output / "table").write_text("43")
    changed = run("submit", "python", "--id", (third := new_id()), "--from", first, **side)
    assert changed.returncode == 1 and "no longer has the digest on record" in changed.stderr
    assert not (shared.home.queue / third).exists()


@pytest.mark.engine
def test_only_a_retry_with_the_same_content_may_reuse_an_id(shared, side, tmp_path):
    job_id, folder = new_id(), write_files(tmp_path, {"main.py": "pass"})
    submit = "submit", "python", "--id", job_id, "--input", folder
    assert (
        run(*submit, "--retry", **side).stdout
        == run(*submit, "--retry", **side).stdout
        == f"{job_id}\n".encode()
    )
    assert "is taken" in run(*submit, **side).stderr
    assert "waits for a person" in run("wait", job_id, "--timeout", "0", **side).stderr
    for stage in ("queued", "finished"):
        assert shared.client.state(job_id).phase == stage
        assert shared.client.submit("python", id=job_id, input=folder, retry=True) == job_id
        for other in ({"input": folder, "text": "x"}, {}):
            with pytest.raises(IdTaken, match="another route, text or files"):
                shared.client.submit("python", id=job_id, retry=True, **other)
        if stage == "queued":
            shared.approve(job_id)
            shared.wait(job_id)


def test_submit_warns_of_a_missing_script(unserved):
    result = unserved.run(
        "submit", "python", "--id", "job", "--input", write_files(unserved.scratch(), {"mian.py": ""})
    )
    assert result.stdout == b"job\n" and "runs main.py, which is not among" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--out", "home"], "home is already there"),
        (["--from", "nothing"], "there is no job nothing"),
        (["--from", "../up"], "not a valid id"),
        (["--grant", "nothing"], "there is no grant nothing"),
        (["--grant", "a", "--no-grant"], "not both"),
    ],
)
def test_a_run_that_could_not_end_well_queues_nothing(unserved, arguments, words):
    result = unserved.run("run", "python", *arguments, cwd=unserved.folder)
    assert result.returncode and words in flat(result.stderr) and os.listdir(unserved.home.queue) == []
