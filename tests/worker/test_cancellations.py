"""A cancellation from the inbox needs no slot, stops a job or a grant, and cannot stop a climb."""

from collections import Counter

import pytest

from appliance.admin import control
from appliance.core.codes import Code, Refusal
from tests.breaker.grants import Grant
from tests.climb.climber import Climber, solver
from tests.support.home import eventually
from tests.survival.faulty import HELD, FaultyAppliance

pytestmark = pytest.mark.engine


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


def totals(faulty):
    status = faulty.client.status()
    return Counter(status.refusals) + Counter(status.executions)


@pytest.mark.parametrize("by", ["its sender", "the admin"])
def test_each_cancelled_job_is_counted_once(faulty, by):
    faulty.await_checkpoint()
    before, running, unsigned = totals(faulty), faulty.begin(HELD), faulty.submit()
    name = faulty.approve(signed := faulty.submit())

    for job in (unsigned, unsigned, signed, running):
        faulty.client.cancel(job) if by == "its sender" else control.cancel(faulty.home, job)

    assert faulty.wait(running).code is Code.EXECUTION_CANCELLED
    assert eventually(lambda: faulty.verdicts(name))[0].code is Code.JOB_CANCELLED
    eventually(lambda: not any(faulty.home.inbox.glob("*.*")), "the inbox to empty")
    assert totals(faulty) - before == {"JOB_CANCELLED": 2, "EXECUTION_CANCELLED": 1}
    assert all((faulty.home.cancelled_ids / job).exists() for job in (unsigned, signed))


@pytest.mark.parametrize("code", [Code.JOB_REJECTED, Code.JOB_CANCELLED])
def test_what_waits_for_a_plan_that_is_called_off_ends_with_the_cause_and_needs_no_slot(faulty, code):
    plan, blocker = (climber := Climber(faulty)).plan(), faulty.begin(HELD)
    waiting = [climber.send(plan, solver(10)), faulty.client.submit(plan, kind="close")]

    faulty.client.reject(plan, "a secret") if code is Code.JOB_REJECTED else control.cancel(faulty.home, plan)

    verdicts = [faulty.wait(each) for each in waiting]
    verdicts.append(faulty.wait(late := climber.send(plan, solver(11))))
    for verdict in verdicts:
        assert (verdict.code, verdict.admission_index) == (code, None)
        assert plan in verdict.cause and "secret" not in verdict.detail
    eventually(lambda: climber.queued().isdisjoint([*waiting, late]), "the queue to empty")
    assert faulty.client.state(blocker).phase == "running"
    faulty.let_go()
    assert faulty.wait(blocker).ok


def test_a_candidate_waits_for_a_rejected_plan_whose_receipt_has_come_after_all(faulty):
    plan, blocker = (climber := Climber(faulty)).plan(), faulty.begin(HELD)
    faulty.client.reject(plan, "no")
    assert faulty.wait(plan).code is Code.JOB_REJECTED
    faulty.approve(plan)
    eventually(lambda: plan in faulty.heartbeat().signed_jobs)

    candidate = climber.send(plan, solver(10))
    # One that was queued later, for a plan that stays rejected, shows that the worker has looked at it.
    faulty.client.reject(other := climber.plan(), "no")
    assert climber.attempt(other, solver(10)).code is Code.JOB_REJECTED
    faulty.let_go()

    assert faulty.wait(blocker).ok and faulty.wait(candidate).accepted
