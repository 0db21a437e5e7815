import threading

import pytest

from appliance.client import Code, connect
from appliance.climb.records import AttemptVerdict
from appliance.gateway.webhook import Watcher
from tests.gateway.support import bare_home, listener, publish, verdict_of
from tests.support.home import eventually

OK = (204, {}, b"")


def calls_for(server, job_id):
    return [call for call in server.calls if call.json["job_id"] == job_id]


def attempt_of(job_id):
    unscored = {"gate": None, "score": None, "gauges": {}, "best": None, "digests": None, "findings": []}
    place = {"climb_id": "study", "attempt": 0, "attempts_left": 1}
    return verdict_of(job_id, kind=AttemptVerdict, submitter="", accepted=False, **place, **unscored)


def test_a_waiting_request_and_the_end_of_its_run_are_each_announced_once_without_its_words(own_gateway):
    gateway = own_gateway
    with listener(lambda _: OK) as server:
        gateway.configure(webhook={"url": f"{server.url}/hook"})
        gateway.client("agent").submit("python", id="announced", text="MARKER")
        eventually(lambda: server.calls)
        publish(gateway.home, attempt_of("not-asked-for"))
        publish(gateway.home, verdict_of("announced", Code.EXECUTION_FAILED, detail="MARKER"))
        eventually(lambda: len(server.calls) >= 2)
    assert [
        (call.path, call.json["event"], call.json["job_id"], call.json.get("code")) for call in server.calls
    ] == [
        ("/hook", "waiting", "announced", None),
        ("/hook", "finished", "announced", "EXECUTION_FAILED"),
    ]
    assert "MARKER" not in str(server.calls)


@pytest.mark.parametrize(
    ("statuses", "gave_up"), [([500, 204], False), ([503, 429, 503], True), ([307], True), ([404], True)]
)
def test_a_call_is_retried_within_its_bound_and_never_redirected(gateway, statuses, gave_up):
    job_id, replies = f"job{statuses[0]}", iter(statuses)
    with listener(lambda _: (next(replies, 204), {"Location": "/elsewhere"}, b"")) as server:
        gateway.configure(webhook={"url": f"{server.url}/SECRET", "tries": 3})
        gateway.client("agent").submit("python", id=job_id)
        eventually(lambda: server.calls)
        # Events go out in order, so this one's arrival shows that the first is done with.
        gateway.client("agent").submit("python", id=f"after-{job_id}")
        eventually(lambda: calls_for(server, f"after-{job_id}"))
    assert [call.path for call in calls_for(server, job_id)] == ["/SECRET"] * len(statuses)
    assert (f"gave up on waiting {job_id}" in gateway.log()) == gave_up
    assert "SECRET" not in gateway.log()


def test_a_receiver_that_hangs_holds_up_no_request_and_is_given_up_on(gateway):
    release = threading.Event()
    client = gateway.client("agent")
    with listener(lambda _: release.wait(60) and OK) as server:
        try:
            gateway.configure(webhook={"url": server.url, "tries": 1, "timeout_seconds": 1})
            client.submit("python", id="unheard")
            eventually(lambda: "unheard after try 1: TimeoutError" in gateway.log())
            gateway.configure(webhook={"url": server.url, "tries": 1, "timeout_seconds": 60})
            client.submit("python", id="held")
            eventually(lambda: calls_for(server, "held"))
            assert client.state(client.submit("python")).phase == "queued"
            assert "held after" not in gateway.log()
        finally:
            release.set()


def test_a_start_announces_what_still_waits_and_only_verdicts_that_settle_a_later_run(tmp_path):
    home, client = bare_home(tmp_path), connect(tmp_path)
    for job_id in ("waits", "rejected", "old"):
        client.submit("python", id=job_id)
    client.submit("study", id="candidate", kind="candidate")
    (home.queue / "broken").mkdir()
    publish(home, verdict_of("old"))
    home.job("rejected").path.mkdir()
    rejection = verdict_of("rejected", Code.JOB_REJECTED, admission_index=None)
    home.job("rejected").refusal.write_bytes(rejection.to_bytes())
    watcher = Watcher(home)

    def news():
        return [(event.event, event.job_id) for event in watcher.look()]

    assert news() == [("waiting", "waits")]
    publish(home, verdict_of("replayed", Code.NONCE_ALREADY_SPENT, admission_index=None))
    publish(home, verdict_of("study", Code.CLIMB_OPENED))
    publish(home, attempt_of("candidate"))
    line = verdict_of("waits").to_bytes() + b"\n"
    with home.entries.open("ab", buffering=0) as log:
        log.write(line[:50])
        assert news() == [("attempt", "candidate")]
        log.write(line[50:])
    assert news() == [("finished", "waits")]
    assert news() == []
