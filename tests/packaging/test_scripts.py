"""What the host's scripts do before they need an engine."""

import ast
import os
import subprocess
import sys

import pytest

from scripts.admin import find_paths
from scripts.enroll import as_caller
from scripts.host import ROOT


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("dataset add name folder", ["folder"]),
        ("dataset add --sealed name --public folder", ["folder"]),
        ("dataset add -- name -folder", ["-folder"]),
        ("dataset remove name", []),
        ("init --worker 1:1 --signer a.pub --python-image own --signer b.pub", ["a.pub", "b.pub"]),
        ("restore --worker 1:1 folder", ["folder"]),
        ("signer add -", []),
        ("reader add age1absent", []),
        ("reader add /etc/passwd", ["/etc/passwd"]),
        ("config set readers --expect sha256:0 file", ["file"]),
        ("route add backup --image own -- /bin/sh /input/run", []),
    ],
)
def test_only_the_hosts_paths_are_carried_in(command, paths):
    words = command.split()
    assert [words[index] for index in find_paths(words)] == paths


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_under_sudo_the_client_runs_as_the_caller(monkeypatch):
    monkeypatch.setenv("SUDO_UID", "65534")
    said = subprocess.check_output(["sh", "-c", 'echo "$(id -u) $HOME"'], cwd="/", **as_caller())
    assert said == b"65534 /nonexistent\n"


@pytest.mark.parametrize("start", ["run_path('admin')", "run_module('scripts.up')"])
def test_an_old_python_is_told_which_is_needed(start):
    program = f"import runpy, sys; sys.version_info = (3, 10, 0); runpy.{start}"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and "Python 3.11" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("path", ["admin", "scripts/__init__.py"])
def test_an_old_python_can_parse_what_comes_before_that_check(path):
    ast.parse((ROOT / path).read_text(), feature_version=(3, 6))
