"""`reject` succeeds only if it stops something, on a home and over a URL. The worker has one slot."""

import pytest

from appliance.approval.rejection import reject
from appliance.core.codes import ApplianceError, Code
from tests.breaker.grants import Grant
from tests.client.unserved import run
from tests.climb.climber import Climber, solver
from tests.support.gateway import Gateway
from tests.support.home import eventually
from tests.survival.faulty import HELD, FaultyAppliance

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def one_slot(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("rejecting"), slots=1) as made:
        made.audience = made.client.identity().audience
        made.revive()
        yield made


@pytest.fixture(scope="module", params=["home", "url"])
def rejecting(request, one_slot):
    """Runs the command, and gives its exit code and stdout."""
    with Gateway(one_slot.home) as gateway:
        over_url = {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("operator")}
        place = over_url if request.param == "url" else {"APPLIANCE_HOME": one_slot.home.root}

        def rejecting(job_id):
            result = run("reject", job_id, "--reason", "no", **place)
            return result.returncode, result.stdout.decode()

        yield rejecting


def test_a_pending_job_is_rejected(one_slot, rejecting):
    job_id = one_slot.submit()
    assert rejecting(job_id) in [(0, f"{job_id} rejected\n"), (0, f"{job_id} waiting\n")]
    assert one_slot.wait(job_id).code is Code.JOB_REJECTED
    assert rejecting(job_id) == (0, f"{job_id} rejected\n")


def test_what_runs_all_the_same_is_not_said_to_be_rejected(one_slot, rejecting):
    grant, climb = Grant(one_slot).open(), (climber := Climber(one_slot)).open()
    running, granted, candidate = one_slot.begin(HELD), grant.job().id, climber.send(climb, solver(20))
    one_slot.approve(signed := one_slot.submit())
    eventually(lambda: signed in one_slot.heartbeat().signed_jobs, "the worker to see the receipt")
    ids = [running, granted, signed, candidate]

    answers = [rejecting(each) for each in [*ids, grant.id, climb]]

    one_slot.let_go()
    assert answers == [(1, "")] * 6
    assert all(one_slot.wait(each).admission_index is not None for each in ids)
    assert not any(one_slot.home.job(each).refusal.exists() for each in ids)


def test_nor_is_a_finished_a_cancelled_or_an_unknown_job(one_slot, rejecting):
    one_slot.client.cancel(cancelled := one_slot.submit())
    assert [rejecting(each) for each in (one_slot.run().job_id, cancelled, "unknown")] == [(1, "")] * 3
    assert one_slot.wait(cancelled).code is Code.JOB_CANCELLED


def test_nor_is_a_candidate_whose_plan_may_yet_be_approved(one_slot, rejecting):
    climber = Climber(one_slot)
    assert rejecting(climber.send(climber.plan(), solver(20))) == (1, "")


def test_nor_is_a_job_whose_receipt_overtakes_the_rejection(one_slot, monkeypatch):
    def overtaken(job_id, _reason):
        one_slot.approve(job_id)
        one_slot.wait(job_id)

    monkeypatch.setattr(one_slot.client, "reject", overtaken)
    with pytest.raises(ApplianceError) as error:
        reject(one_slot.client, one_slot.submit(), "no")
    assert error.value.code is Code.JOB_ALREADY_RUN


def test_with_no_worker_it_is_said_to_wait(unserved):
    result = unserved.run("reject", unserved.submit({"main.py": ""}, id="job"), "--reason", "no")
    assert (result.returncode, result.stdout) == (0, b"job waiting\n")
    assert len(list(unserved.home.inbox.glob("*.rejection"))) == 1
