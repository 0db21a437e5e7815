"""A cancellation from the inbox needs no slot, stops a job or a grant, and cannot stop a climb."""

import pytest

from appliance.core.codes import Code, Refusal
from tests.breaker.grants import Grant
from tests.climb.climber import Climber, solver
from tests.support.home import eventually
from tests.survival.faulty import HELD, FaultyAppliance


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("cancel"), slots=1) as made:
        made.audience = made.client.identity().audience
        made.revive()
        yield made
        assert not made.doubled() and not made.misrecorded()


def test_with_every_slot_busy_a_signed_job_is_seen_to_wait_and_both_can_be_cancelled(faulty):
    running = faulty.begin(HELD)
    name = faulty.approve(waiting := faulty.submit())
    eventually(lambda: faulty.heartbeat().signed_jobs == [waiting])

    assert [faulty.client.cancel(job).code for job in (waiting, running)] == [Code.JOB_CANCELLED] * 2

    assert faulty.wait(running).code is Code.EXECUTION_CANCELLED
    assert eventually(lambda: faulty.verdicts(name))[0].code is Code.JOB_CANCELLED
    assert faulty.runs.counts()[waiting] == 0


def test_revoking_a_grant_stops_its_running_job_and_leaves_its_waiting_one_for_a_person(faulty):
    grant = Grant(faulty).open()
    faulty.await_start((held := grant.job(program=HELD)).id)
    waiting = grant.job()

    assert [faulty.client.cancel(grant.id).code for _ in range(2)] == [Code.GRANT_REVOKED] * 2

    assert (faulty.wait(held.id).code, faulty.wait(waiting.id).code) == (
        Code.EXECUTION_CANCELLED,
        Code.GRANT_REVOKED,
    )
    assert sum(b'"GRANT_REVOKED"' in entry for entry in faulty.client.entries()) == 1
    eventually(lambda: waiting.id in [request.id for request in faulty.client.pending()])


def test_it_stops_no_part_of_a_climb_and_nothing_that_has_ended(faulty):
    ended, climb = faulty.run().job_id, (climber := Climber(faulty)).open()
    faulty.await_start(candidate := climber.send(climb, solver(10, HELD)))
    for name, cause in ((climb, "only the admin"), (candidate, "only the admin"), (ended, "already has")):
        dropped = faulty.drop(b'{"job_id": "%s", "by": "gateway"}' % name.encode(), f"{name}.cancellation")
        answer = eventually(lambda: faulty.verdicts(dropped))[0]  # noqa: B023
        assert (answer.code, cause in answer.detail) == (Code.CANCELLATION_REFUSED, True)
    with pytest.raises(Refusal, match="CANCELLATION_REFUSED"):
        faulty.client.cancel(climb)

    # Not even with the markers that a swapped queue entry could have won.
    for name in (climb, candidate):
        (faulty.home.withdrawn).mkdir(exist_ok=True)
        (faulty.home.withdrawn / name).touch()
    faulty.let_go()
    assert faulty.wait(candidate).accepted and climber.close(climb).winner_id == candidate
