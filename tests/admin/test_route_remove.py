"""`route remove`."""

import pytest

from appliance.core.codes import Code
from appliance.sandbox.docker import Docker
from appliance.worker.holds import Holds
from tests.climb.climber import Climber
from tests.support.home import IMAGE, PYTHON, engine, eventually

pytestmark = pytest.mark.engine


def test_a_removed_route_runs_nothing_keeps_nothing_and_its_past_still_verifies(
    appliance, succeeds, tmp_path
):
    home, past = appliance.home, appliance.run()
    receipt = appliance.sign(fields := appliance.fields(appliance.submit()))
    eventually(appliance.containers, "a parked sandbox")

    succeeds(home, "route", "remove", "python", "--yes")

    assert appliance.client.identity().routes == {}
    assert appliance.present(receipt).code is Code.ROUTE_UNKNOWN
    assert not appliance.is_spent(fields["nonce"])
    eventually(lambda: not appliance.containers(), "the parked sandboxes to go")
    assert Holds(home, Docker()).held() == set()
    appliance.cli("verify")
    appliance.cli("export", past.job_id, "--out", bundle := tmp_path / "bundle")
    appliance.cli("verify", bundle, "--appliance", home.identity, "--signers", home.allowed_signers)


def test_it_names_all_that_it_voids_and_changes_nothing_unless_told(appliance, command):
    home = appliance.home
    appliance.add_route("other")
    appliance.cli("route", "update", "python", "--allow-grants")
    waiting, elsewhere, cancelled = (appliance.submit(route=name) for name in ("python", "other", "python"))
    appliance.cli("cancel", cancelled)
    appliance.cli("reject", rejected := appliance.submit(), "--reason", "no")
    climb = (climber := Climber(appliance)).open()
    appliance.approve(grant := appliance.client.request_grant("python", jobs=1, seconds=3600).id)
    assert appliance.wait(grant).ok

    code, _, said = command(home, "route", "remove", "python")

    assert (code, home.route("python").exists()) == (1, True)
    asked = waiting, climb, grant, elsewhere, cancelled, rejected
    assert [name for name in asked if name in said] == [waiting, climb, grant]
    assert command(home, "route", "remove", "python", "--yes")[0] == 0
    assert list(appliance.client.identity().routes) == ["other"]
    assert climber.close(climb).code is Code.CLIMB_CONCLUDED
    appliance.cli("verify")


def test_it_names_a_rejected_job_whose_receipt_now_waits(appliance, command):
    appliance.cli("reject", job_id := appliance.submit(), "--reason", "no")
    appliance.cli("drain")
    appliance.drop(appliance.sign(appliance.fields(job_id)))
    code, _, said = command(appliance.home, "route", "remove", "python")
    assert code == 1 and job_id in said


def test_an_image_stays_held_while_another_route_needs_it(idle, succeeds):
    succeeds(idle.home, "route", "add", "other", "--image", IMAGE, "--", *PYTHON)
    succeeds(idle.home, "route", "remove", "python")
    assert Holds(idle.home, Docker()).held() == {engine().images.get(IMAGE).id}
    succeeds(idle.home, "route", "remove", "other")
    assert Holds(idle.home, Docker()).held() == set()


def test_a_malformed_route_can_be_removed_with_no_engine(idle, fails):
    idle.home.route("python").write_text("nonsense")
    idle.cli("route", "remove", "python", env={"DOCKER_HOST": f"unix://{idle.folder}/no-engine"})
    assert idle.client.identity().routes == {}
    assert "no route python" in fails(idle.home, "route", "remove", "python")
    assert "not a valid" in fails(idle.home, "route", "remove", "../appliance")


def test_adding_the_same_route_again_changes_nothing(idle, succeeds, fails):
    words = ["route", "add", "again", "--image", IMAGE]
    digest = succeeds(idle.home, *words, "--", *PYTHON)
    assert succeeds(idle.home, *words, "--", *PYTHON) == digest
    assert "route update" in fails(idle.home, *words, "--allow-grants", "--", *PYTHON)
