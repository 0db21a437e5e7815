"""A long queue and huge verdicts: what each reader leaves unread, and that it still tells the truth."""

import json
import os
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.client import ApplianceError, Code, connect
from appliance.client.local import backlog, queue
from appliance.core.verdict import Output, Verdict
from appliance.gateway import quota
from appliance.gateway.metrics import render
from appliance.gateway.problems import Denied
from appliance.gateway.settings import GatewayLimits
from appliance.gateway.streams import batched_lines
from appliance.home.files import remove
from appliance.home.records import without_outputs
from tests.client.unserved import run
from tests.gateway.support import DIGEST, bare_home, open_grant, publish, verdict_of
from tests.monitoring.support import series
from tests.support.home import eventually, write_files

LONG = backlog.SHORT_QUEUE + 20


def enqueue(home, name, kind="job", **files):
    request = {"schema_version": 1, "kind": kind, "id": name, "route": "python"}
    return write_files(home.queue / name, {"job.json": json.dumps(request), **files})


def fill(home, count=LONG):
    for number in range(count):
        os.utime(enqueue(home, f"job-{number}"), (number, number))


@pytest.fixture
def client(tmp_path):
    fill(home := bare_home(tmp_path))
    return connect(home.root)


def test_with_a_count_kept_a_scrape_and_status_look_at_no_entry_of_a_long_queue(client, monkeypatch):
    assert client.status().queue_counted_at is None
    client.transport.backlog.keep()
    monkeypatch.setattr(queue, "is_admitted", Mock(side_effect=AssertionError))
    monkeypatch.setattr(queue, "read_request", reads := Mock(wraps=queue.read_request))

    status, found = (
        client.status(),
        series(render(client.home, client.transport.live_grants, client.transport.backlog)),
    )

    assert (status.pending, found["appliance_pending_requests"], reads.call_count) == (LONG, LONG, 0)
    assert status.queue_counted_at <= status.time
    assert len(client.transport.overview(3)[1]) == reads.call_count == 3


def test_a_listing_shows_each_request_as_it_is_now_however_old_the_count(client):
    client.transport.backlog.keep()
    remove(client.home.queue / "job-0")
    request = {"schema_version": 1, "id": "job-1", "route": "python", "text": "changed"}
    (client.home.queue / "job-1/job.json").write_text(json.dumps(request))
    enqueue(client.home, "new")

    assert [(each.id, each.text) for each in client.transport.overview(2)[1]] == [
        ("job-1", "changed"),
        ("job-2", ""),
    ]
    assert client.pending()[-1].id == "new"


def test_the_count_agrees_with_pending_after_every_kind_of_change(client):
    home = client.home
    for name in ("granted", "refused-by-its-grant"):
        enqueue(home, name, **{"holder.sig": ""})
    enqueue(home, "was-a-candidate", "candidate")
    client.transport.backlog.keep()
    assert (client.status().pending, client.status().waiting_granted_jobs) == (LONG, 2)
    assert b"Granted   2 waiting for a slot" in run("status", "--home", home.root).stdout

    (home.queue / "refused-by-its-grant/holder.sig").unlink()
    enqueue(home, "was-a-candidate")
    (home.queue / "job-0/job.json").write_text("broken")
    (home.queue / "link").symlink_to("nowhere")
    write_files(home.job("job-1").path, {"admission.json": ""})
    for path, code in (
        (home.job("job-2").refusal, Code.JOB_REJECTED),
        (home.unlogged_refusal("job-3"), Code.JOB_CANCELLED),
        (home.job("job-4").refusal, Code.RECEIPT_EXPIRED),
    ):
        path.parent.mkdir()
        path.write_bytes(verdict_of("any", code, admission_index=None).to_bytes())
    client.transport.backlog.keep()

    count = client.transport.backlog.read()
    assert [name for _, name in count.pending] == [each.id for each in client.pending()]
    assert (len(count.pending), count.granted) == (LONG, 1)


def test_a_request_that_changes_and_keeps_its_stamp_is_counted_in_the_end(client, monkeypatch):
    monkeypatch.setattr(queue, "request_stamp", lambda home, name: (1, 1, 1))
    enqueue(client.home, "hidden", "candidate")
    client.transport.backlog.keep()
    enqueue(client.home, "hidden")
    monkeypatch.setattr(backlog, "read_request", reads := Mock(wraps=queue.read_request))
    for _ in range(backlog.REREAD_COUNTS):
        client.transport.backlog.keep()
    assert client.status().pending == reads.call_count == LONG + 1


def test_no_count_outlasts_a_fault_or_a_long_queue(client, monkeypatch):
    client.transport.backlog.keep()
    with monkeypatch.context() as patch:
        patch.setattr(queue, "is_admitted", Mock(side_effect=PermissionError))
        with pytest.raises(PermissionError):
            client.transport.backlog.keep()
        assert (
            series(render(client.home, None, client.transport.backlog))[
                'appliance_source_readable{source="queue"}'
            ]
            == 0
        )
    client.transport.backlog.keep()
    for number in range(30):
        remove(client.home.queue / f"job-{number}")
    assert (client.status().pending, client.status().queue_counted_at) == (LONG - 30, None)


def test_a_gateway_keeps_counting_a_long_queue_and_its_page_says_when_it_did(own_gateway):
    client = own_gateway.client("viewer")
    for count in (LONG, LONG + 1):
        fill(own_gateway.home, count)
        eventually(lambda: (status := client.status()).queue_counted_at and status.pending == count)  # noqa: B023
    page = own_gateway.http("viewer").get(own_gateway.url).text
    assert "was counted at" in page and "job-24" in page and "job-25" not in page


def test_uploads_to_a_long_queue_do_not_each_recount_it_unless_it_seems_full(client, monkeypatch):
    room, limits = quota.Quota(client.home.queue), GatewayLimits(queue_entries=LONG + 2)
    monkeypatch.setattr(quota.Pace, "rest_left", lambda _: 1)
    monkeypatch.setattr(room, "_recount", recounts := Mock(wraps=room._recount))
    for upload in range(2):
        room.begin(upload, 0, limits)
    assert recounts.call_count == 1
    with pytest.raises(Denied, match="queue_entries"):
        room.begin(2, 0, limits)
    remove(client.home.queue / "job-0")
    room.begin(2, 0, limits)


def outputs(*paths):
    return [Output(path=path, digest=DIGEST, size=number) for number, path in enumerate(paths)]


TRICKY = st.lists(st.sampled_from(['"outputs":[{', '"size":1}]', "\\", '"', "}]", "é"])).map("".join)


@given(TRICKY, st.lists(TRICKY, min_size=1))
def test_no_words_of_a_job_confuse_the_cut_of_its_outputs(detail, paths):
    verdict = verdict_of("job", detail=detail, receipt_name=detail, outputs=outputs(*paths))
    for data in (verdict.to_bytes(), verdict.model_dump_json().encode()):
        assert Verdict.read(without_outputs(data)) == verdict.model_copy(update={"outputs": None})


def test_every_way_to_list_verdicts_agrees_and_outputs_come_only_when_asked_for(gateway):
    home, many = gateway.home, outputs(*(f"output/{number}" for number in range(1000)))
    verdicts = [
        verdict_of(f"job-{index}", log_index=index, outputs=each)
        for index, each in enumerate([many, None, many[:1], many, many])
    ]
    for verdict in verdicts:
        publish(home, verdict)
    brief = [verdict.model_copy(update={"outputs": None}) for verdict in verdicts]
    for client in (connect(home.root), gateway.client()):
        assert client.log()[::-1] == list(client.recent()) == verdicts
        assert (list(client.recent(2)), client.log(0), list(client.recent(0))) == (verdicts[-2:], [], [])
        assert client.log(4, outputs=False)[::-1] == brief[1:]
    printed = run("log", "--json", "-n", "2", "--home", home.root).stdout
    assert printed.splitlines() == [verdict.to_bytes() for verdict in verdicts[-2:]]

    listing = connect(home.root).transport.listing(5)
    home.entries.write_bytes(home.entries.read_bytes()[1:])
    with pytest.raises(ApplianceError, match="entry 4 changed while it was being read"):
        listing[0].whole(home)


def test_a_grants_jobs_come_with_or_without_their_outputs(gateway):
    open_grant(gateway.home, "night", ["a", "b"])
    gateway.home.job("b").verdict.write_bytes(verdict_of("b", outputs=outputs("stdout")).to_bytes())
    for client in (connect(gateway.home.root), gateway.client()):
        assert [job.verdict.outputs for job in client.granted_jobs("night")] == [None, outputs("stdout")]
        assert [job.verdict.outputs for job in client.granted_jobs("night", outputs=False)] == [None, None]


def test_long_lines_are_sent_one_at_a_time():
    assert [len(chunk) for chunk in batched_lines(iter([bytes(1 << 20)] * 3)) if chunk] == [(1 << 20) + 1] * 3
