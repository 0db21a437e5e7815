"""`--fast` itself."""

import subprocess
import sys

import pytest

from tests.selection import KEPT
from tests.support.home import write_files

TESTS = """
import os

def test_that_changes_the_engine(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///another")

def pytest_sessionfinish():
    print("engine:", os.environ.get("DOCKER_HOST"))
"""


@pytest.mark.parametrize("host", [None, "unix:///ours"])
def test_a_test_that_changes_the_engine_does_not_leave_the_decoy_behind(host, tmp_path, pytestconfig):
    write_files(tmp_path, {"changing.py": TESTS} | dict.fromkeys(KEPT, ""))
    root = pytestconfig.rootpath
    command = [sys.executable, "-m", "pytest", "--fast", "-p", "tests.selection", "-p", "changing"]
    environment = {"PYTHONPATH": f"{root}:{tmp_path}"} | ({"DOCKER_HOST": host} if host else {})
    done = subprocess.run(
        [*command, f"--rootdir={tmp_path}", "changing.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"engine: {host}\n" in done.stdout
