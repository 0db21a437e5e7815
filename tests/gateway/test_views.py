"""An agent's view while ids change hands, its token's limits, and the log of downloads."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
import tomli_w

from appliance.client import ApplianceError, Code, NotFound, Refusal, connect
from appliance.core.canonical import digest_bytes
from appliance.core.job import Request
from appliance.core.receipt import SignedReceipt, parse_receipt
from appliance.gateway.tokens import list_tokens
from appliance.home.files import write_atomic
from tests.client.unserved import MANIFEST
from tests.climb.samples import signed_plan
from tests.gateway.support import (
    SlowUpload,
    admission_of,
    arriving,
    change_identity,
    grant_request,
    open_grant,
    part,
    publish,
    verdict_of,
    well_formed_receipt,
)
from tests.gateway.test_access import cli
from tests.monitoring.support import heartbeat
from tests.support.home import eventually, stamp, write_files


@pytest.fixture
def alice(gateway):
    return gateway.client("agent", "alice")


@pytest.fixture
def bob(gateway):
    return gateway.client("agent", "bob")


def queue(client, job_id, kind="job", route="python", folder=None):
    client.enqueue(Request(schema_version=1, id=job_id, kind=kind, route=route), folder)


def plan_of(scorer_route="python", is_open=True):
    listed = [] if is_open else [digest_bytes(b"")]
    terms = {"candidate_route": "python", "scorer_route": scorer_route, "open_candidates": is_open}
    return signed_plan().model_copy(update=terms | {"candidates": listed}).to_bytes()


def open_climb(home, climb_id, scorer_route="python", is_open=True):
    """Publish a climb of alice's."""
    folder, plan = home.job(climb_id), plan_of(scorer_route, is_open)
    write_files(folder.input, {"plan.json": plan})
    opening = admission_of(climb_id, "climb", climb_id=climb_id)
    folder.admission.write_bytes(opening.model_copy(update={"job_digest": digest_bytes(plan)}).to_bytes())
    routes = {"candidate": "python", "scorer": scorer_route}
    routes = {role: MANIFEST.model_copy(update={"name": name}) for role, name in routes.items()}
    receipt = parse_receipt(well_formed_receipt(climb_id)).receipt
    receipt = receipt.model_copy(update={"kind": "climb", "routes": routes})
    folder.receipt.write_bytes(SignedReceipt(receipt, receipt.to_bytes(), (b"junk",)).to_bytes())


def refuse(home, job_id, code=Code.NO_BOUND_JOB, *, is_logged=False, **fields):
    refusal = verdict_of(job_id, code, admission_index=None, detail="SECRET")
    line = refusal.model_copy(update=fields).to_bytes() + b"\n"
    copy = home.job(job_id).refusal if is_logged else home.unlogged_refusal(job_id)
    copy.parent.mkdir(exist_ok=True)
    write_atomic(copy, line)
    with (home.entries if is_logged else home.unsigned).open("ab") as log:
        log.write(line)


def posted(gateway, name, kind, route):
    return gateway.http("agent", name).post("/jobs", params={"kind": kind, "route": route}).status_code


def test_only_its_planner_or_an_operator_closes_a_climb_and_an_agent_only_once_it_is_open(gateway, alice):
    queue(alice, "plan", "climb")
    queue(alice, "job")
    open_climb(gateway.home, "open")
    open_climb(gateway.home, "listed", is_open=False)
    targets = ("absent", "job", "plan", "open", "listed")
    assert [posted(gateway, "alice", "close", each) for each in targets] == [404, 404, 403, 201, 201]
    assert [posted(gateway, "bob", "close", each) for each in targets] == [404, 404, 404, 403, 404]
    assert [posted(gateway, "alice", "candidate", each) for each in targets] == [404, 404, 201, 201, 201]
    assert [posted(gateway, "bob", "candidate", each) for each in targets] == [404, 404, 404, 201, 404]
    assert gateway.http("operator").post("/jobs?kind=close&route=open").status_code == 201


@pytest.mark.parametrize("held_as", ["candidate", "climb"])
def test_a_close_cannot_begin_on_an_id_that_may_pass_to_anothers_plan(gateway, bob, held_as):
    open_climb(gateway.home, "open")
    queue(bob, "study", held_as, "open" if held_as == "candidate" else "python")
    assert SlowUpload(gateway, "end", "bob", "route=study&kind=close").status() in (403, 404)
    assert os.listdir(gateway.home.queue) == ["study"]


@pytest.mark.parametrize("kind", ["candidate", "close"])
def test_an_upload_is_refused_at_its_end_if_its_climb_has_become_anothers(gateway, alice, bob, kind):
    if kind == "close":
        open_climb(gateway.home, "study")
    else:
        queue(alice, "study", "climb")
    upload = SlowUpload(gateway, "late", "alice", f"route=study&kind={kind}").send(part(b"x", "a"))
    eventually(lambda: arriving(gateway.home))
    # An admitted id is lost only to a restore.
    shutil.rmtree(gateway.home.job("study").path if kind == "close" else gateway.home.queue / "study")
    queue(bob, "study", "climb")
    assert upload.finish() == 404
    assert os.listdir(gateway.home.queue) == ["study"]


def test_no_cancellation_is_dropped_for_an_id_that_may_pass_to_anothers_job(gateway, bob):
    open_climb(gateway.home, "open")
    queue(bob, "try", "candidate", "open")
    with pytest.raises(Refusal) as caught:
        bob.cancel("try", 0)
    assert (caught.value.code, os.listdir(gateway.home.inbox)) == (Code.CANCELLATION_REFUSED, [])


def test_a_refusal_stays_with_whoever_had_the_id_when_it_was_made(gateway, alice, bob):
    home = gateway.home
    queue(alice, "plan", "climb")
    queue(alice, "id", "candidate", "plan")
    refuse(home, "id")
    shutil.rmtree(home.queue / "id")
    assert alice.wait("id", 0).code is Code.NO_BOUND_JOB
    assert [each.job_id for each in alice.log()] == ["id"]
    with pytest.raises(NotFound):
        bob.state("id")

    queue(bob, "id")
    assert (bob.state("id").phase, bob.log()) == ("queued", [])
    refuse(home, "id", Code.JOB_REJECTED)
    shutil.rmtree(home.queue / "id")
    assert [each.code for each in bob.log()] == [bob.wait("id", 0).code] == [Code.JOB_REJECTED]
    assert [each.code for each in alice.log()] == [Code.NO_BOUND_JOB]
    with pytest.raises(NotFound):
        alice.state("id")


@pytest.mark.parametrize("kind", ["job", "climb", "grant"])
def test_an_earlier_owners_refusal_is_not_shown_though_its_file_is_published_again(gateway, bob, kind):
    bob.enqueue(grant_request("id")) if kind == "grant" else queue(bob, "id", kind)
    refuse(gateway.home, "id", Code.RECEIPT_EXPIRED, is_logged=True, time=stamp(-3600))
    assert (bob.state("id").phase, bob.files("id")) == ("queued", [])
    assert "SECRET" in gateway.http("viewer").get("/jobs/id/state").text
    http = gateway.http("agent", "bob")
    for path in (
        "/pending",
        "/grants",
        "/grants/id",
        "/climbs",
        "/verdicts",
        "/jobs/id/file?path=refusal.json",
    ):
        assert "SECRET" not in http.get(path).text
    assert "SECRET" not in http.get(gateway.url).text


def test_a_cancellations_answer_reaches_its_sender_after_the_entry_has_gone_to_another(gateway, alice, bob):
    queue(alice, "id")
    name = gateway.http("agent", "alice").post("/jobs/id/cancellation").json()["receipt_name"]
    refuse(gateway.home, "id", Code.JOB_CANCELLED, receipt_name=name)
    shutil.rmtree(gateway.home.queue / "id")
    queue(bob, "id")
    assert (alice.answer(name).code, bob.answer(name)) == (Code.JOB_CANCELLED, None)


def test_a_wait_and_a_followed_log_end_when_their_id_passes_to_another(gateway, alice, bob):
    queue(alice, "id")
    stdout = write_files(gateway.home.job("id").path, {"stdout": "alice's"}) / "stdout"
    http = gateway.http("agent", "alice")
    with ThreadPoolExecutor() as pool, http.stream("GET", "/jobs/id/logs?follow=60") as followed:
        waiting, chunks = pool.submit(http.get, "/jobs/id/state?hold=60"), followed.iter_raw()
        assert next(chunks) == b"alice's"
        request = Request(schema_version=1, id="id", route="python", submitter="bob")
        write_atomic(gateway.home.queue / "id/job.json", request.to_bytes())
        stdout.write_text("alice's, and then bob's")
        publish(gateway.home, verdict_of("id"))
        assert waiting.result().status_code == 404
        with pytest.raises(httpx.RemoteProtocolError):
            next(chunks)


def test_what_cannot_be_parsed_is_nobodys_and_damage_is_told_only_to_its_owner(gateway, alice, bob):
    write_files(gateway.home.queue / "broken", {"job.json": '{"submitter": "bob", "SECRET'})
    open_grant(gateway.home, "night", ["job"])
    gateway.home.job("job").admission.write_text("{")
    gateway.home.job("night").receipt.unlink()
    http = gateway.http("agent", "bob")
    assert [http.get(f"/jobs/{each}/state").status_code for each in ("broken", "job")] == [404, 404]
    assert (bob.pending(), bob.status().pending, bob.grants()) == ([], 0, [])
    assert "night" not in http.get("/status").text
    assert gateway.http("agent", "alice").get("/jobs/job/state").status_code == 503


def test_status_names_only_the_agents_own_work(gateway, alice, bob):
    for client, job_id in (alice, "alices"), (bob, "bobs"):
        queue(client, job_id)
    open_grant(gateway.home, "alices-grant")
    change_identity(gateway.home, grant_routes=[])
    ids = ["alices", "bobs"]
    beat = heartbeat(running=ids, signed_jobs=ids, waiting_receipts=2, problems={"disk": "alices waits"})
    (gateway.home.workers / "a.json").write_bytes(beat.to_bytes())
    status = bob.status()
    assert (status.running, status.waiting_receipts, status.pending) == (["bobs"], 1, 0)
    assert "alices" not in status.model_dump_json() and list(status.workers[0].problems) == ["disk"]
    assert any("alices-grant" in problem for problem in alice.status().problems)


def log_runs(home, submitters):
    lines = []
    for number, submitter in enumerate(submitters):
        admission = admission_of(f"job{number}", log_index=2 * number).model_copy(
            update={"submitter": submitter}
        )
        lines += [admission, verdict_of(f"job{number}", log_index=2 * number + 1, admission_index=2 * number)]
    write_atomic(home.entries, b"".join(record.to_bytes() + b"\n" for record in lines))


def test_an_agents_verdicts_are_found_behind_any_number_of_others_without_reading_those_again(gateway, alice):
    log_runs(gateway.home, ["alice"] * 3 + ["bob"] * 5000)
    process = psutil.Process(gateway.process.pid)
    for _ in range(2):
        before = process.io_counters().read_chars
        assert [each.job_id for each in alice.log(2)] == ["job2", "job1"]
    assert process.io_counters().read_chars - before < gateway.home.entries.stat().st_size / 20
    assert [json.loads(entry)["log_index"] for entry in alice.entries(3)] == [3, 4, 5]


def test_a_log_that_a_restore_has_replaced_is_indexed_anew(gateway, alice):
    log_runs(gateway.home, ["alice", "carol"])
    assert [each.job_id for each in alice.log()] == ["job0"]
    log_runs(gateway.home, ["carol", "alice", "alice"])
    assert [each.job_id for each in alice.log()] == ["job2", "job1"]


def test_a_route_limit_binds_every_kind_of_request(gateway, tmp_path):
    routes = {name: MANIFEST.model_copy(update={"name": name}) for name in ("python", "real")}
    change_identity(gateway.home, routes=routes, grant_routes=list(routes))
    gateway.token("agent", "narrow", routes=["python"])
    narrow, http = gateway.client("agent", "narrow"), gateway.http("agent", "narrow")
    assert http.get("/bearer").json()["routes"] == ["python"]
    assert [posted(gateway, "narrow", kind, "real") for kind in ("job", "grant", "climb")] == [403] * 3
    plans = {"both": plan_of(), "scorer": plan_of("real"), "junk": b"{"}
    files = {name: {"file": ("plan.json", plan)} for name, plan in plans.items()}
    answers = [http.post(f"/jobs?kind=climb&route=python&id={name}", files=files[name]) for name in plans]
    assert [answer.status_code for answer in answers] == [201, 403, 422]
    open_climb(gateway.home, "within")
    open_climb(gateway.home, "beyond", "real")
    targets = ("within", "beyond", "both")
    assert [posted(gateway, "narrow", "candidate", each) for each in targets] == [201, 404, 403]
    assert narrow.state("within").admission and http.get("/jobs/beyond/state").status_code == 404
    queue(narrow, "job")


def test_a_route_limit_binds_a_climb_that_was_planned_before_it(own_gateway):
    open_climb(own_gateway.home, "beyond", "real")
    own_gateway.token("agent", "alice", routes=["python"])
    assert [posted(own_gateway, "alice", kind, "beyond") for kind in ("candidate", "close")] == [403, 403]


def test_a_token_that_expires_is_refused_and_its_streams_end(gateway):
    connect(gateway.home.root).submit("python", id="job", submitter="brief")
    write_files(gateway.home.job("job").path, {"stdout": "before"})
    gateway.token("agent", "brief", seconds=3600)
    http = gateway.http("agent", "brief")
    with http.stream("GET", "/jobs/job/logs?follow=60") as followed:
        chunks = followed.iter_raw()
        assert next(chunks) == b"before"
        tokens = [token.model_dump() for token in list_tokens(gateway.home)]
        tokens[-1]["expires_at"] = stamp(-1)
        text = tomli_w.dumps({"schema_version": 1, "tokens": tokens})
        write_atomic(gateway.home.config / "tokens.toml", text.encode())
        with pytest.raises(httpx.RemoteProtocolError):
            next(chunks)
    assert http.get("/identity").status_code == 401


def test_a_wait_ends_at_the_moment_that_its_token_expires(gateway):
    connect(gateway.home.root).submit("python", id="job")
    with (
        connect(url=gateway.url, token=gateway.token("viewer", "fleeting", seconds=2)) as client,
        pytest.raises(ApplianceError, match="expired"),
    ):
        client.state("job", hold=60)


def test_token_list_shows_limits_beside_a_token_of_an_earlier_version(own_gateway):
    home = own_gateway.home
    old = {"name": "old", "role": "agent", "digest": digest_bytes(b"old"), "issued_at": stamp()}
    (home.config / "tokens.toml").write_text(tomli_w.dumps({"schema_version": 1, "tokens": [old]}))
    cli(home, "token", "add", "new", "--role", "agent", "--route", "python", "--expires", "2h")
    first, second = map(json.loads, cli(home, "token", "list", "--json").stdout.splitlines())
    assert (first.keys(), second["routes"]) == ({"name", "role", "issued_at"}, ["python"])
    assert stamp(3600) < second["expires_at"] <= stamp(7200)
    assert f"routes: python  expires: {second['expires_at']}" in cli(home, "token", "list").stdout
    with connect(url=own_gateway.url, token="old") as client:
        assert client.transport.bearer().name == "old"


def test_each_download_is_logged_with_the_tokens_name_and_no_empty_poll_is(gateway, alice, tmp_path):
    name = "a\x1b[2J\nb"
    queue(alice, "job", folder=write_files(tmp_path, {name: "input"}))
    write_files(gateway.home.job("job").path, {"stdout": "printed"})
    log_runs(gateway.home, ["alice"])
    http, api = gateway.http("agent", "alice"), "/api/v1/jobs/job"

    def logged(path, /, **query):
        before = len(gateway.log())
        http.get(gateway.url + path, params=query)
        return [line.partition(" INFO ")[2] for line in gateway.log()[before:].splitlines()]

    for path in (api, f"{api}/logs", "/jobs/job", "/", "/api/v1/log/entries", "/api/v1/verdicts"):
        assert logged(path) == [f"alice downloaded {path}"]
    for path in (f"{api}/file", "/jobs/job/file"):
        assert logged(path, path="stdout") == [f"alice downloaded {path} path='stdout'"]
    assert logged("/api/v1/batch", path="job/stdout") == ["alice downloaded /api/v1/batch path='job/stdout'"]
    assert logged(f"{api}/input", path=name) == [rf"alice downloaded {api}/input path='a\x1b[2J\nb'"]
    assert logged(f"{api}/logs", offset=7) == logged(f"{api}/file", path="stdout", offset=7) == []
    assert logged(f"{api}/state") == logged("/api/v1/status") == logged(f"{api}/file", path="absent") == []
