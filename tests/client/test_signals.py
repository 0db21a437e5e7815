"""A command that is stopped part-way cleans up, and leaves nothing that passes for whole."""

import os
import signal
import subprocess
import sys

import pytest

from appliance.client.transfer import Receiver
from appliance.core.canonical import digest_bytes
from tests.client.test_results import finished
from tests.client.unserved import environment, run
from tests.support.home import write_files

# The command signals itself when the copy with that label is half done, or as the file of that name is
# moved into place. It does so again whenever it then deletes a folder.
CUT = """
import os, sys
from contextlib import contextmanager
from appliance.cli import main, progress

number, label = int(sys.argv.pop(1)), sys.argv.pop(1)

sent = []

def stop():
    sent.append(number)
    os.kill(os.getpid(), number)

@contextmanager
def copying(name):
    yield lambda done, total: name == label and done > total / 2 and stop()

def audit(event, arguments):
    if (event == "os.rename" and os.path.basename(arguments[1]) == label) or (event == "os.rmdir" and sent):
        stop()

progress.copying = copying
sys.addaudithook(audit)
main()
"""
BIG = os.urandom(4 << 20)
RESULTS = {"output/big": BIG, "stderr": b"", "stdout": b"done"}


def cut(number, label, *arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-c", CUT, *map(str, (int(number), label, *arguments))]
    return subprocess.run(command, env=environment(), capture_output=True, **options).returncode


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_submit_leaves_nothing_in_the_queue(unserved, number):
    folder = write_files(unserved.scratch(), {"big": BIG})
    arguments = "submit", "python", "--input", folder, "--home", unserved.home.root
    assert cut(number, "Copying the input", *arguments) == 128 + number
    assert os.listdir(unserved.home.queue) == []


def test_under_nohup_a_hang_up_stops_nothing(unserved):
    folder = write_files(unserved.scratch(), {"big": BIG})
    arguments = "submit", "python", "--id", "job", "--input", folder, "--home", unserved.home.root
    assert cut(signal.SIGHUP, "Copying the input", *arguments, prefix=["nohup"]) == 0
    assert os.listdir(unserved.home.queue) == ["job"]


def approved_and_run(unserved, tmp_path):
    """The arguments of a `run` whose job has finished, from inside its own input."""
    project = write_files(tmp_path / "project", {"main.py": "pass"})
    unserved.client.submit("python", id="job", input=project)
    finished(unserved, RESULTS)
    return project, ["run", "python", "--id", "job", "--input", ".", "--home", unserved.home.root]


def files_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("out", [[], ["--out", "job"]])
@pytest.mark.parametrize("moment", ["Fetching", "stdout"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_cut_fetch_leaves_no_part_of_a_file_and_the_same_run_finishes_it(
    unserved, tmp_path, number, moment, out
):
    project, arguments = approved_and_run(unserved, tmp_path)
    status = cut(number, moment, *arguments, *out, cwd=project)
    if number is signal.SIGTERM:
        assert status == 143 and not (project / "job").exists()
    else:
        visible = {path: data for path, data in files_in(project / "job").items() if path[0] != "."}
        assert status == -number and visible.items() < RESULTS.items()
    assert run(*arguments, *out, cwd=project).returncode == 0
    assert files_in(project / "job") == RESULTS and len(os.listdir(project / "job")) == 3


def test_run_fails_over_a_folder_that_holds_something_else(unserved, tmp_path):
    project, arguments = approved_and_run(unserved, tmp_path)
    write_files(project / "job", {"output/big": BIG[:100]})
    assert run(*arguments, cwd=project).returncode == 1
    assert files_in(project / "job") == {"output/big": BIG[:100]}


def test_of_two_copies_to_one_folder_the_overtaken_one_fails_and_takes_nothing(tmp_path):
    target = tmp_path / "out"
    with pytest.raises(OSError), Receiver(target, 9) as first:
        first.save("a", [b"1"], digest_bytes(b"1"))
        with Receiver(target, 9) as second:
            second.save("b", [b"2"], digest_bytes(b"2"))
    assert files_in(target) == {"b": b"2"}
