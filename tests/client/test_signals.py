"""A command that is stopped part-way cleans up, and leaves nothing that passes for whole."""

import os
import signal
import subprocess
import sys

import pytest

from tests.client.unserved import environment
from tests.support.home import write_files

# The command signals itself when its copy is half done, and again when it starts to delete a folder.
CUT = """
import os, sys
from contextlib import contextmanager
from appliance.cli import main, progress

number, label = int(sys.argv.pop(1)), sys.argv.pop(1)

@contextmanager
def copying(name):
    yield lambda done, total: name == label and done > total / 2 and os.kill(os.getpid(), number)

progress.copying = copying
sys.addaudithook(lambda event, _: event == "os.rmdir" and os.kill(os.getpid(), number))
main()
"""
BIG = os.urandom(4 << 20)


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
