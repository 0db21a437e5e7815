"""`dataset remove`."""

import shutil

from appliance.admin.backup import back_up
from appliance.admin.restore import restore
from appliance.home.layout import Home
from tests.climb.lab import Lab, solver
from tests.support.home import eventually, write_files
from tests.survival.rig import HELD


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
    home, lab = appliance.home, Lab(appliance)
    name = (sealed := lab.sealed())["dataset"]
    unwanted, climb = lab.plan(sealed=sealed), lab.open(sealed=sealed)
    said = fails(home, "dataset", "remove", name)
    assert f"the queued plan {unwanted}" in said and f"the open climb {climb}" in said

    succeeds(home, "cancel", unwanted)
    lab.attempt(climb, solver(20))
    appliance.wait(appliance.client.submit(climb, kind="close"))
    files = shutil.copytree(home.datasets / name / "files", tmp_path / "kept")
    succeeds(home, "dataset", "remove", name)
    succeeds(home, "dataset", "add", "again", files, "--sealed")

    again = lab.open(sealed=sealed | {"dataset": "again", "reuse": True})
    lab.attempt(again, solver(19))
    assert appliance.wait(appliance.client.submit(again, kind="close")).confirmation.look == 2
