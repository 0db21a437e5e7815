"""Grants and cancellations on a real worker, at a home and over HTTP."""

import pytest

from appliance.client import Code, Refusal
from tests.gateway.night import Night
from tests.gateway.support import listener
from tests.support.gateway import Gateway
from tests.support.home import eventually

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def served(shared):
    with Gateway(shared.home) as gateway, listener(lambda _: (204, {}, b"")) as hook:
        gateway.configure(webhook={"url": hook.url})
        yield gateway, hook.calls


@pytest.mark.parametrize("side", ["home", "http"])
def test_a_grant_runs_jobs_until_it_is_cancelled_and_its_next_job_then_waits_for_a_person(
    shared, served, side
):
    gateway, calls = served
    client = shared.client if side == "home" else gateway.client("agent")
    night = Night(shared, client, side)
    done = night.submit(f"{side}-done")
    assert client.wait(done, 120).grant.id == side
    long = night.submit(f"{side}-long", "import time; time.sleep(60)")
    # The grant's slot is published after the job's admission.
    eventually(lambda: client.state(long).phase == "running" and client.grant(side).used == 2)
    assert [(grant.id, grant.left) for grant in client.status().grants] == [(side, 1)]
    with pytest.raises(Refusal, match="CANCELLATION_REFUSED"):
        client.cancel(done)

    assert client.cancel(side).code is Code.GRANT_REVOKED
    assert client.grant(side).phase == "revoked"
    assert client.wait(long, 120).code is Code.EXECUTION_CANCELLED
    assert [(job.id, job.verdict.ok) for job in client.granted_jobs(side)] == [(done, True), (long, False)]

    late = night.submit(f"{side}-late")
    assert client.wait(late, 120).code is Code.GRANT_REVOKED
    # Of what one look finds, the waiting jobs are announced before the finished ones.
    eventually(lambda: {done, late} <= {call.json["job_id"] for call in calls})
    assert [request.id for request in client.pending()] == [late]
    assert client.cancel(late) == client.wait(late, 0) and client.pending() == []
    heard = {(call.json["event"], call.json["job_id"], call.json.get("grant_id")) for call in calls}
    assert {("finished", done, side), ("waiting", late, None)} <= heard
    assert not {("finished", side, None), ("waiting", done, None)} & heard
