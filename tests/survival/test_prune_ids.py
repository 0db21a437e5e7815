"""After `prune`, an id is either refused as taken or can run."""

import pytest

from appliance.client import IdTaken
from appliance.core.codes import Code
from appliance.home.files import remove

pytestmark = pytest.mark.engine


def assert_taken(appliance, job_id):
    assert not (appliance.home.queue / job_id).exists()
    with pytest.raises(IdTaken):
        appliance.submit(id=job_id)


@pytest.mark.parametrize("prune", [("job",), ("--older-than", "0")], ids=["by id", "by age"])
def test_an_id_that_the_admin_cancelled_stays_taken_with_no_worker_and_after_a_restore(idle, prune, tmp_path):
    idle.submit(id="job")
    idle.cli("cancel", "job")
    idle.cli("prune", *prune)
    assert_taken(idle, "job")

    idle.cli("backup", tmp_path / "backup")
    idle.cli("restore", tmp_path / "backup")
    assert_taken(idle, "job")


def test_an_id_that_its_agent_cancelled_stays_taken_once_its_entry_is_gone(appliance):
    appliance.client.cancel(appliance.submit(id="job"), 60)
    appliance.await_checkpoint()
    remove(appliance.home.queue / "job")
    assert_taken(appliance, "job")


def test_an_id_whose_cancellation_only_state_shows_stays_taken(idle):
    """As when the log has no allowance left for unsigned notices, or an earlier version recorded it."""
    idle.submit(id="job")
    idle.home.withdrawn.mkdir(exist_ok=True)
    (idle.home.withdrawn / "job").touch()
    idle.cli("prune", "--older-than", "0")
    assert_taken(idle, "job")


def test_a_rejection_is_not_final_so_its_id_can_run_again(appliance):
    appliance.cli("reject", appliance.submit(id="job"), "--reason", "not yet", check=False)
    assert appliance.wait("job").code is Code.JOB_REJECTED
    appliance.cli("prune", "--older-than", "0")
    appliance.submit(id="job")
    assert appliance.present(appliance.sign(appliance.fields("job"))).code is Code.EXECUTION_COMPLETED
