"""The README's and the tutorial's commands, typed at a terminal in a fresh clone, print what they show."""

import os
import re
import subprocess
from contextlib import suppress

import pytest

from scripts.host import ROOT
from scripts.stack import find_compose
from tests.packaging.clones import Clone
from tests.support.home import make_key

pytestmark = pytest.mark.engine

FINGERPRINT = r"SHA256:[\w+/]+"
# What differs between runs: keys, digests, random ids, times, ages, and scores on freshly drawn data.
VARIES = FINGERPRINT + r"|\b[0-9a-f]{10,}\b|\d{4}-\d\d-\d\dT[\d:.]+Z|\b\d+s\b|\b0\.\d+"
PROMPT = re.compile(r"\[y\]es, .*: $")


def steps(page):
    """Each command of the page's `console` blocks, with the lines that are shown after it."""
    for block in re.findall(r"^```console\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, *shown = step.splitlines()
            yield command, [line for line in shown if line not in ("", "...")]


def type_in(clone, command):
    """What a terminal shows of a command whose every question is answered with yes."""
    command = command.replace("docker compose", " ".join(clone.command))
    command = command.replace("appliance-python:local", f"appliance-python:{clone.name}")
    (ours, theirs), shown = os.openpty(), b""
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with (
        subprocess.Popen(["bash", "-c", command], cwd=clone.root, env=clone.environment, **streams) as shell,
        open(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        with suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
                if PROMPT.search(shown.decode(errors="replace")):
                    terminal.write(b"y\n")
        return shell.wait(), shown.decode().replace("\r\n", "\n")


def masked(line):
    return " ".join(re.sub(VARIES, "*", line).split())


def follow(clone, page):
    printed = ""
    for command, shown in steps(page):
        if key := re.search(FINGERPRINT, printed):
            command = re.sub(FINGERPRINT, key[0], command)
        code, printed = type_in(clone, command)
        lines = map(masked, printed.splitlines())
        missing = next((line for line in shown if masked(line) not in lines), None)
        assert (missing, code) == (None, int("# exits with 1" in command)), f"$ {command}\n{printed}"


@pytest.fixture
def clone(host_settings, tmp_path):
    (tmp_path / ".ssh").mkdir()
    make_key(tmp_path / ".ssh/id_ed25519")
    with Clone(tmp_path, find_compose(), host_settings) as clone:
        config = os.environ.get("DOCKER_CONFIG", os.path.expanduser("~/.docker"))
        clone.environment |= {"HOME": str(tmp_path), "DOCKER_CONFIG": config, "LOGNAME": "me"}
        clone.environment |= {"TERM": "dumb", "NO_COLOR": "1", "COLUMNS": "110"}
        yield clone


def test_a_newcomer_sees_what_the_readme_and_then_the_tutorial_show(clone):
    follow(clone, "README.md")
    follow(clone, "docs/tutorial.md")
    assert (clone.root / "totals/output/totals.csv").read_text() == "north,165\nsouth,80\n"
