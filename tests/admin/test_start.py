"""`init`, as Compose runs it at each start."""

import json

import pytest

from appliance.home.layout import Home
from tests.support.home import IMAGE, write_files

pytestmark = pytest.mark.engine

INIT = ("init", "--python-image", IMAGE)


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def test_a_route_that_was_changed_or_removed_stays_so(home, succeeds):
    succeeds(home, *INIT)
    succeeds(home, "route", "update", "python", "--timeout", "7")
    changed = home.route("python").read_bytes()
    succeeds(home, *INIT)
    assert home.route("python").read_bytes() == changed

    succeeds(home, "route", "remove", "python", "--yes")
    succeeds(home, *INIT)
    assert not home.route("python").exists()


def test_a_first_start_that_could_not_add_the_route_is_made_again(home, succeeds, fails):
    assert "IMAGE_NOT_PRESENT" in fails(home, "init", "--python-image", "appliance-test-absent")
    succeeds(home, *INIT)
    assert list(json.loads(home.identity.read_bytes())["routes"]) == ["python"]


def test_the_route_can_still_be_added_by_hand(home, succeeds):
    succeeds(home, *INIT)
    first = home.route("python").read_bytes()
    succeeds(home, "route", "add", "python", "--image", IMAGE, "--", "/usr/bin/python3", "/input/main.py")
    assert home.route("python").read_bytes() == first


def test_a_damaged_list_of_signers_does_not_stop_a_start(home, succeeds, command):
    succeeds(home, "init")
    home.allowed_signers.write_bytes(b"\xff")
    assert command(home, "init")[0] == 0


def test_a_start_deletes_the_copy_that_a_killed_command_left(home, succeeds):
    succeeds(home, "init")
    write_files(copy := home.datasets / ".tmp-killed", {"set/files/rows.csv": "1,2\n"})
    succeeds(home, "init")
    assert not copy.exists()
