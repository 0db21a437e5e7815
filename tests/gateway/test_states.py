"""Where requests and grants stand, given a hand-written outbox, and who may cancel them."""

import json
import os
import shutil

import pytest

from appliance.client import ApplianceError, Code, IdTaken, NotFound, Refusal, TimedOut, connect
from appliance.core.grant import MAX_HOLDER_BYTES
from appliance.core.job import Request
from appliance.gateway.metrics import render
from appliance.gateway.webhook import Watcher
from tests.client.unserved import MANIFEST
from tests.gateway.support import HOLDER, change_identity, grant_request, open_grant, publish, verdict_of
from tests.monitoring.support import heartbeat, series
from tests.support.home import stamp, write_files


@pytest.fixture(params=["home", "http"])
def client(request, gateway):
    return connect(gateway.home.root) if request.param == "home" else gateway.client()


def request_of(job_id, kind="job", route="python"):
    return Request(schema_version=1, id=job_id, kind=kind, route=route)


def refuse(path, job_id, code):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(verdict_of(job_id, code, admission_index=None).to_bytes())


def pending_ids(client):
    return [request.id for request in client.pending()]


def test_a_holders_file_arrives_with_its_job_which_then_waits_for_no_person(gateway, client, tmp_path):
    files = write_files(tmp_path, {"main.py": "", ".env": ""})
    client.enqueue(request_of("job"), client.select(files), holder_file=b"\xff\r\n")
    job, watcher = client.job("job"), Watcher(gateway.home)
    assert ([file.path for file in job.files], job.submitter) == (
        ["main.py"],
        "operator" if client.url else "",
    )
    assert (gateway.home.queue / "job/holder.sig").read_bytes() == b"\xff\r\n"
    assert (client.state("job").waits_for, client.pending(), watcher.look()) == ("slot", [], [])

    refuse(gateway.home.unlogged_refusal("job"), "job", Code.GRANT_EXPIRED)
    (gateway.home.queue / "job/holder.sig").unlink()
    assert client.wait("job", 0).code is Code.GRANT_EXPIRED
    assert pending_ids(client) == [event.job_id for event in watcher.look()] == ["job"]
    with pytest.raises(Refusal, match="longer than"):
        client.enqueue(request_of("long"), holder_file=bytes(MAX_HOLDER_BYTES + 1))
    assert os.listdir(gateway.home.queue) == ["job"]


def test_a_queued_request_waits_for_a_person_until_something_speaks_for_it(gateway, client):
    home, ids = gateway.home, ["alone", "dropped", "seen", "plan", "try"]
    for job_id in ids[:3]:
        client.enqueue(request_of(job_id))
    client.enqueue(request_of("plan", "climb"))
    client.enqueue(request_of("try", "candidate", "plan"))
    assert {client.state(job_id).waits_for for job_id in ids} == {"person"}
    (home.inbox / "dropped.0-abc.receipt").touch()
    (home.workers / "a.json").write_bytes(heartbeat(signed_jobs=["seen"]).to_bytes())
    (home.workers / "dead.json").write_bytes(heartbeat(age=99, signed_jobs=["alone"]).to_bytes())
    publish(home, verdict_of("plan", Code.CLIMB_OPENED))
    shutil.rmtree(home.queue / "plan")
    assert [client.state(job_id).waits_for for job_id in ids] == ["person", "slot", "slot", None, "slot"]


def test_the_page_marks_a_job_whose_receipt_waits_and_still_offers_its_command(gateway, client):
    for job_id in "alone", "seen":
        client.enqueue(request_of(job_id))
    (gateway.home.workers / "a.json").write_bytes(heartbeat(signed_jobs=["seen"]).to_bytes())
    (gateway.home.workers / "dead.json").write_bytes(heartbeat(age=99, signed_jobs=["alone"]).to_bytes())
    page = gateway.http("viewer").get(gateway.url + "/").text
    rows = {
        job_id: row
        for row in page.split("<tr>")
        for job_id in ("alone", "seen")
        if f"approve {job_id}" in row
    }
    assert {job_id: "a receipt waits" in row for job_id, row in rows.items()} == {
        "alone": False,
        "seen": True,
    }


def test_the_later_refusal_stands_and_an_unlogged_one_takes_no_id(gateway, client):
    home = gateway.home
    refuse(home.unlogged_refusal("job"), "job", Code.NO_BOUND_JOB)
    assert client.state("job").phase == "refused"
    client.enqueue(request_of("job"))
    assert client.state("job").phase == "queued"
    for path, code in [
        (home.job("job").refusal, Code.RECEIPT_EXPIRED),
        (home.unlogged_refusal("job"), Code.JOB_REJECTED),
        (home.job("job").refusal, Code.ROUTE_UNKNOWN),
    ]:
        refuse(path, "job", code)
        assert client.wait("job", 0).code is code
        assert pending_ids(client) == ([] if code is Code.JOB_REJECTED else ["job"])


def test_a_refusal_dated_in_the_future_does_not_stand_for_a_job_queued_since(gateway, client):
    path = gateway.home.job("job").refusal
    path.parent.mkdir()
    refusal = verdict_of("job", Code.NO_BOUND_JOB, admission_index=None)
    path.write_bytes(refusal.model_copy(update={"time": stamp(3600)}).to_bytes())
    client.enqueue(request_of("job"))
    assert client.state("job").phase == "queued"


def test_a_candidates_refusal_is_final_but_not_for_a_job_of_its_id(gateway, client):
    home = gateway.home
    client.enqueue(request_of("job"))
    refuse(home.job("job").verdict, "job", Code.CLIMB_CLOSED)
    assert (client.state("job").phase, pending_ids(client)) == ("refused", ["job"])
    shutil.rmtree(home.queue / "job")
    assert client.state("job").phase == "finished"
    with pytest.raises(IdTaken):
        client.enqueue(request_of("job"))


def test_requests_are_listed_by_the_stamp_that_the_worker_takes_them_by(gateway, client):
    for name in "cba":
        client.enqueue(request_of(name))
    assert [request.id for request in client.pending()] == ["c", "b", "a"]
    # Before Linux 6.13 the kernel's own stamps are so coarse that these three could tie.
    for entry in (gateway.home.queue / name for name in "cba"):
        assert entry.stat().st_mtime_ns == (entry / "job.json").stat().st_mtime_ns


def test_a_grant_request_is_pending_by_its_purpose_until_it_is_refused(gateway, client):
    client.enqueue(grant_request("night"))
    client.enqueue(request_of("job"))
    assert (client.pending()[0].kind, client.pending()[0].text) == ("grant", "count the rows")
    (grant,) = client.grants()
    assert (grant.phase, grant.left, grant.nonce, grant.holder) == ("pending", 3, None, HOLDER)
    assert client.granted_jobs("night") == []
    refuse(gateway.home.job("night").refusal, "night", Code.JOB_REJECTED)
    assert client.grant("night").phase == "refused"
    for other in ("job", "unknown"):
        with pytest.raises(NotFound):
            client.grant(other)


def test_the_gateway_checks_a_grants_terms_files_and_route_before_it_queues_it(gateway, tmp_path):
    agent = gateway.client("agent")
    with pytest.raises(Refusal, match="JOB_MALFORMED: the terms"):
        agent.enqueue(request_of("night", "grant"))
    with pytest.raises(Refusal, match="carries no files"):
        agent.enqueue(grant_request("night"), write_files(tmp_path, {"a": ""}))
    change_identity(gateway.home, grant_routes=[])
    with pytest.raises(Refusal, match="GRANT_NOT_ALLOWED"):
        agent.enqueue(grant_request("night"))
    assert os.listdir(gateway.home.queue) == []


def test_each_way_for_a_grant_to_end_has_its_phase_and_status_names_the_stranded(gateway, client):
    home = gateway.home
    open_grant(home, "open", ["second", "first"])
    open_grant(home, "spent", ["a", "b", "c"])
    open_grant(home, "expired", ends_at=stamp(-1))
    open_grant(home, "revoked").revoked.touch()
    open_grant(home, "void", audience="before-the-restore")
    assert [grant.phase for grant in client.grants()] == ["expired", "open", "revoked", "spent", "void"]
    assert [job.id for job in client.granted_jobs("open")] == ["second", "first"]
    assert [(grant.id, grant.used, grant.left) for grant in client.status().grants] == [("open", 2, 1)]
    assert not any("stranded" in problem for problem in client.status().problems)
    for change in ({"grant_routes": []}, {"routes": {"python": MANIFEST.model_copy(update={"signers": 2})}}):
        change_identity(home, **change)
        status = client.status()
        assert (client.grant("open").phase, status.grants) == ("void", [])
        assert sum("`appliance cancel open`" in problem for problem in status.problems) == 1
    home.grant("open").slot(0).unlink()
    with pytest.raises(ApplianceError, match=r"00000\.json is damaged"):
        client.granted_jobs("open")


def test_a_scrape_counts_the_open_grants_and_reads_an_ended_one_only_once(gateway):
    home, live_grants = gateway.home, connect(gateway.home.root).transport.live_grants
    open_grant(home, "open", ["a"])
    open_grant(home, "old", ends_at=stamp(-1))
    for _ in range(2):
        found = series(render(home, live_grants))
        assert (found["appliance_open_grants"], found["appliance_grant_jobs_left"]) == (1, 2)
        home.job("old").job.write_bytes(b"")
    assert series(render(home))['appliance_source_readable{source="grants"}'] == 0


def test_an_agent_cancels_only_its_own_and_a_viewer_nothing(gateway):
    gateway.client("agent", "alice").submit("python", id="job")
    open_grant(gateway.home, "night")
    callers = [("viewer", "viewer"), ("agent", "bob"), ("agent", "alice"), ("operator", "operator")]
    for job_id in ("job", "night"):
        answers = [gateway.http(*caller).post(f"/jobs/{job_id}/cancellation") for caller in callers]
        assert [answer.status_code for answer in answers] == [403, 404, 202, 202]
    dropped = [json.loads(path.read_bytes()) for path in gateway.home.inbox.iterdir()]
    assert sorted(each["by"] for each in dropped) == ["alice", "alice", "operator", "operator"]


def test_agents_cancellations_leave_room_in_the_inbox_for_an_operator(gateway):
    gateway.configure(limits={"inbox_entries": 2})
    gateway.client("agent").submit("python", id="job")
    answers = [gateway.http(role).post("/jobs/job/cancellation") for role in ("agent", "agent", "operator")]
    assert [answer.status_code for answer in answers] == [202, 429, 202]


def test_a_cancellation_that_no_worker_records_does_not_succeed(client):
    client.enqueue(request_of("job"))
    with pytest.raises(TimedOut, match="may still run"):
        client.cancel("job", timeout=0)
