"""`make up` over a home in which an earlier version left a climb open."""

import io
import os
import subprocess
from contextlib import nullcontext

import pytest

from scripts.host import SetupError
from scripts.up import confirm_upgrade
from tests.support.home import CHECKOUT, COMMAND
from tests.survival.test_earlier_versions import unpack

pytestmark = pytest.mark.engine


class LocalStack:
    """Runs the admin's commands on a folder, as Compose runs them on its volumes."""

    def __init__(self, root):
        self.environment = os.environ | {"APPLIANCE_HOME": str(root)}

    def admin(self, *arguments):
        return subprocess.check_output([*COMMAND, *arguments], env=self.environment, cwd=CHECKOUT, text=True)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stdin", "yes", "goes_on"),
    [
        (Terminal("y\n"), False, True),
        (Terminal("\n"), False, False),
        (io.StringIO("y\n"), False, False),
        (io.StringIO(), True, True),
    ],
    ids=["agreed", "declined", "no terminal", "YES=1"],
)
def test_it_names_the_climb_and_goes_on_only_if_told_to(tmp_path, monkeypatch, capsys, stdin, yes, goes_on):
    home = unpack("0.3.0", tmp_path)
    ledger = {path: path.read_bytes() for path in home.state.glob("ledger.db*")}
    monkeypatch.setattr("sys.stdin", stdin)
    with nullcontext() if goes_on else pytest.raises(SetupError, match="YES=1"):
        assert confirm_upgrade(LocalStack(home.root), yes=yes) is True
    said = capsys.readouterr().err
    assert "  unfinished\n" in said and "  spent\n" not in said
    assert {path: path.read_bytes() for path in home.state.glob("ledger.db*")} == ledger


def test_a_first_start_asks_nothing(tmp_path, capsys):
    assert confirm_upgrade(LocalStack(tmp_path), yes=False) is False
    assert capsys.readouterr().err == ""
