"""`dataset remove`."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from appliance.admin.access import list_datasets
from appliance.admin.backup import back_up
from appliance.admin.restore import restore
from appliance.core.codes import Code
from appliance.home.layout import Home
from tests.climb.climber import Climber, solver
from tests.support.home import eventually, write_files
from tests.survival.faulty import HELD

pytestmark = pytest.mark.engine


def test_removed_files_come_back_only_as_they_were_even_after_a_restore(idle, succeeds, fails, tmp_path):
    home, files = idle.home, write_files(tmp_path / "files", {"labels/a": "1"})
    digest = succeeds(home, "dataset", "add", "one", files, "--sealed")

    succeeds(home, "dataset", "remove", "one")

    assert succeeds(home, "dataset", "list") == "" and idle.client.identity().datasets == {}
    assert list(home.datasets.iterdir()) == []
    assert "there is no data set one" in fails(home, "dataset", "remove", "one")
    assert "not a valid id or name" in fails(home, "dataset", "remove", "..")
    back_up(home, tmp_path / "backup")
    restore(restored := Home(tmp_path / "restored"), tmp_path / "backup")
    for each in (home, restored):
        assert "can only come back sealed" in fails(each, "dataset", "add", "two", files)
        assert succeeds(each, "dataset", "add", "two", files, "--sealed") == digest


def test_a_route_and_then_its_run_keep_a_set(appliance, succeeds, fails, tmp_path):
    home = appliance.home
    succeeds(home, "dataset", "add", "table", write_files(tmp_path / "files", {"a": "1"}), "--public")
    appliance.add_route("reader", dataset="table")
    appliance.approve(appliance.submit(HELD, route="reader", id="reading"))
    eventually(lambda: (out := home.job("reading").stdout).exists() and out.read_text())
    assert "the route reader" in fails(home, "dataset", "remove", "table")

    home.route("reader").unlink()
    assert "the run reading" in fails(home, "dataset", "remove", "table")

    succeeds(home, "cancel", "reading")
    appliance.wait("reading")
    succeeds(home, "dataset", "remove", "table")


def test_a_plan_and_its_climb_keep_a_sealed_set_whose_look_outlives_it(appliance, succeeds, fails, tmp_path):
    home, climber = appliance.home, Climber(appliance)
    name = (sealed := climber.sealed())["dataset"]
    unwanted, climb = climber.plan(sealed=sealed), climber.open(sealed=sealed)
    said = fails(home, "dataset", "remove", name)
    assert f"the queued plan {unwanted}" in said and f"the open climb {climb}" in said

    succeeds(home, "cancel", unwanted)
    climber.attempt(climb, solver(20))
    appliance.wait(appliance.client.submit(climb, kind="close"))
    files = shutil.copytree(home.datasets / name / "files", tmp_path / "kept")
    succeeds(home, "dataset", "remove", name)
    succeeds(home, "dataset", "add", "again", files, "--sealed")

    again = climber.open(sealed=sealed | {"dataset": "again", "reuse": True})
    climber.attempt(again, solver(19))
    assert appliance.wait(appliance.client.submit(again, kind="close")).confirmation.look == 2


def test_the_items_of_a_set_that_was_open_outlive_it(appliance, succeeds):
    climber = Climber(appliance)
    name = climber.add_dataset(items=(items := climber.fresh_items()))
    climber.close(climber.open(dataset=name))

    succeeds(appliance.home, "dataset", "remove", name)

    sealed = climber.sealed(dataset=climber.add_dataset(sealed=True, items=items[1:]))
    assert climber.admit(climber.plan(sealed=sealed)).code is Code.SEALED_SET_NOT_NEW


def test_a_used_set_is_read_only_as_the_worker_and_stays_if_that_fails(succeeds, fails, tmp_path):
    def fingerprints():
        with closing(sqlite3.connect(home.ledger)) as ledger:
            return ledger.execute("SELECT count(*) FROM fingerprints").fetchone()[0]

    # Not in `tmp_path`, which only root may enter.
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        succeeds(home := Home(Path(folder, "home")), "init", "--worker", "65534:65534")
        succeeds(
            home, "dataset", "add", "used", write_files(tmp_path / "files", {"inputs/a": "1"}), "--sealed"
        )
        with closing(sqlite3.connect(home.ledger)) as ledger, ledger:
            ledger.execute("INSERT INTO looks VALUES (?, 'earlier')", [list_datasets(home)["used"].content])
        (secret := Path(folder, "secret")).touch(0o600)
        (link := home.datasets / "used/files/inputs/b").symlink_to(secret)

        assert "Permission denied" in fails(home, "dataset", "remove", "used")
        assert (os.geteuid(), fingerprints(), list(list_datasets(home))) == (0, 0, ["used"])

        link.unlink()
        succeeds(home, "dataset", "remove", "used")
        assert (fingerprints(), list(list_datasets(home))) == (1, [])
