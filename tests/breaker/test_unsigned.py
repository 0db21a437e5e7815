"""Whoever has no signature can harm no record, and can cause only bounded work and storage."""

import json
import os
import shutil
import time
from collections import Counter

import pytest

from appliance.core import job as job_format
from appliance.core.codes import Refusal
from appliance.core.verdict import Cancellation, Rejection
from appliance.home import queue as queue_files
from appliance.home import tree
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.worker import boundary
from appliance.worker.intake import inbox, queue
from appliance.worker.intake.handlers import Handlers
from appliance.worker.permits.climb import attempt, referee
from appliance.worker.permits.slots import NotYet
from appliance.worker.record import refusals
from tests.breaker.in_process import InProcessAppliance
from tests.breaker.signed_job import SignedJob
from tests.climb.climber import Climber, solver
from tests.support.home import write_files


@pytest.fixture(scope="module")
def in_process(tmp_path_factory):
    with InProcessAppliance(tmp_path_factory.mktemp("unsigned"), pool_size=0) as made:
        yield made


def open_climb(in_process, **fields):
    climb = Climber(in_process).plan(**fields)
    assert in_process.present(in_process.sign(in_process.fields(climb))).code == "CLIMB_OPENED"
    remove(in_process.home.queue / climb)
    return climb


def tickets(home):
    """Each ticket in the queue, as the dispatcher would hand them out."""
    seen = queue.Queue(home, lambda route: None)
    seen.scan()
    while seen.read_some():
        pass
    while turn := seen.next_ticket():
        yield turn[1]
        seen.done(*turn, None)


def answer_tickets(in_process):
    handlers = Handlers(
        in_process.home,
        inbox.Inbox(in_process.home),
        in_process.parts.boundary,
        in_process.parts.recorder,
        None,
    )
    for ticket in tickets(in_process.home):
        handlers.ticket(ticket, time.monotonic(), lambda _: None)


def queue_candidate(home, name, climb, files=()):
    request = {"schema_version": 1, "kind": "candidate", "id": name, "route": climb}
    return write_files(home.queue / name, {"job.json": json.dumps(request), **dict(files)})


def log_size(in_process):
    with in_process.parts.ledger.reading() as transaction:
        return transaction.size


def test_swapping_the_refused_folder_for_a_link_while_it_is_trimmed_deletes_nothing_else(
    tmp_path, monkeypatch
):
    home, names = Home(tmp_path), ("ledger.db", "attestation.key", "datasets/set")
    write_files(home.state, dict.fromkeys(names, "kept"))
    write_files(home.refused, dict.fromkeys(names, ""))

    def swap_then_remove(*arguments):
        if not home.refused.is_symlink():
            home.refused.rename(home.inbox / "moved")
            home.refused.symlink_to(home.state)
        remove(*arguments)

    monkeypatch.setattr(inbox, "KEPT_REFUSED", 0)
    monkeypatch.setattr(inbox, "remove", swap_then_remove)
    inbox.Inbox(home).trim()
    inbox.Inbox(home).trim()

    assert [(home.state / name).read_text() for name in names] == ["kept"] * 3
    assert list((home.inbox / "moved").iterdir()) == []


def test_swapping_it_while_a_file_is_set_aside_puts_nothing_in_the_links_target(tmp_path, monkeypatch):
    home, access = Home(tmp_path), os.access
    write_files(home.state, {})
    write_files(home.inbox, {"x.receipt": "junk", "refused/old": ""})

    def swap_then_ask(name, *arguments, **options):
        if name == "x.receipt":
            home.refused.rename(home.inbox / "moved")
            home.refused.symlink_to(home.state)
        return access(name, *arguments, **options)

    monkeypatch.setattr(os, "access", swap_then_ask)
    (waiting := inbox.Inbox(home)).set_aside(waiting.read("x.receipt"))

    assert (list(home.state.iterdir()), (home.inbox / "moved/x.receipt").exists()) == ([], True)


def test_a_spent_receipt_swapped_for_a_folder_does_not_stop_its_job(tmp_path, monkeypatch):
    home = Home(tmp_path)
    write_files(home.inbox, {"x.receipt": "spent"})
    arrival = (waiting := inbox.Inbox(home)).read("x.receipt")
    remove(home.inbox / "x.receipt")
    (home.inbox / "x.receipt").mkdir()
    monkeypatch.setattr(waiting, "_stamp", lambda name: arrival.stamp)

    waiting.discard(arrival)

    assert (home.inbox / "x.receipt").is_dir()


def swapped_for_a_candidate(signed_job, climb):
    """Put a candidate in the job's place, and return the function that puts the job back."""
    signed_job.entry.rename(signed_job.folder / "job")
    queue_candidate(signed_job.home, signed_job.id, climb)

    def put_back():
        remove(signed_job.entry)
        (signed_job.folder / "job").rename(signed_job.entry)

    return put_back


@pytest.mark.engine
def test_a_candidate_refused_while_a_signed_job_of_its_id_ran_leaves_that_verdict_alone(
    in_process, monkeypatch
):
    climb, signed_job, check = (
        open_climb(in_process, candidates=["sha256:" + "1" * 64]),
        SignedJob(in_process),
        attempt._commit,
    )
    put_back, ran = swapped_for_a_candidate(signed_job, climb), []

    def run_the_job_meanwhile(*arguments):
        put_back()
        ran.append(in_process.present(signed_job.signed()))
        return check(*arguments)

    monkeypatch.setattr(attempt, "_commit", run_the_job_meanwhile)
    with pytest.raises(NotYet):
        answer_tickets(in_process)
    answer_tickets(in_process)

    assert ran[0].ok and in_process.wait(signed_job.id) == ran[0]
    assert signed_job.home.job(signed_job.id).verdict.read_bytes() == ran[0].to_bytes() + b"\n"


@pytest.mark.engine
def test_a_candidate_refused_first_does_not_block_a_signed_job_of_its_id(in_process):
    climb, signed_job = open_climb(in_process, candidates=["sha256:" + "1" * 64]), SignedJob(in_process)
    put_back = swapped_for_a_candidate(signed_job, climb)
    answer_tickets(in_process)
    assert in_process.wait(signed_job.id).code == "CANDIDATE_NOT_LISTED"
    put_back()
    queue.clear_if_finished(in_process.home, signed_job.id)

    verdict = in_process.present(signed_job.signed())
    while not in_process.parts.recorder.publisher.patrol():
        pass

    assert verdict.ok and in_process.wait(signed_job.id) == verdict
    assert b"CANDIDATE_NOT_LISTED" in in_process.home.job(signed_job.id).refusal.read_bytes()


@pytest.mark.engine
def test_candidates_for_no_climb_are_answered_and_leave_nothing_that_lasts(in_process, monkeypatch):
    monkeypatch.setattr(queue_files, "KEPT_NOTES", 5)
    before = log_size(in_process), set(in_process.home.jobs.iterdir())
    for number in range(210):
        queue_candidate(in_process.home, f"stray-{number}", f"absent-{number % 3}")

    answer_tickets(in_process)

    assert (log_size(in_process), set(in_process.home.jobs.iterdir())) == before
    assert 5 <= len(list(in_process.home.refusals.iterdir())) <= 106
    assert not list(in_process.home.queue.glob("stray-*"))
    assert in_process.wait(in_process.client.unsigned_refusals()[-1].job_id).code == "NO_BOUND_JOB"


@pytest.mark.engine
def test_the_log_takes_a_climbs_refusals_only_within_its_allowance(in_process, monkeypatch):
    monkeypatch.setattr(referee, "REFUSALS_LOGGED", 3)
    climb = open_climb(in_process, attempts=2, candidates=["sha256:" + "1" * 64])
    before, names = log_size(in_process), [f"{climb}-{number}" for number in range(9)]
    for name in names:
        queue_candidate(in_process.home, name, climb)

    answer_tickets(in_process)

    assert (
        log_size(in_process) - before == 5 == sum(in_process.home.job(name).path.exists() for name in names)
    )
    assert {(in_process.wait(name).code, in_process.wait(name).climb_id) for name in names} == {
        ("CANDIDATE_NOT_LISTED", climb)
    }


@pytest.mark.engine
def test_the_log_takes_replays_of_a_signed_receipt_only_within_its_allowance(in_process, monkeypatch):
    monkeypatch.setattr(refusals, "REFUSALS_LOGGED", 3)
    data, before = SignedJob(in_process).signed(audience="elsewhere"), log_size(in_process)
    assert {in_process.present(data).code for _ in range(6)} == {"RECEIPT_FOR_ANOTHER_APPLIANCE"}
    assert log_size(in_process) - before == 3


@pytest.mark.engine
def test_rejections_and_cancellations_make_up_at_most_about_half_of_the_log(in_process, monkeypatch):
    monkeypatch.setattr(refusals, "REFUSALS_LOGGED", 3)
    record, before, signed_job = (
        refusals.Refusals(in_process.home, in_process.parts.recorder),
        log_size(in_process),
        SignedJob(in_process),
    )
    for number in range(before + 20):
        record.reject(Rejection(job_id=signed_job.id, reason="no"), "x.rejection", f"reject-{number}")
        record.reject(Rejection(job_id=f"absent-{number}", reason="no"), "x.rejection", f"absent-{number}")
        last = record.cancel(Cancellation(job_id=signed_job.id, by="x"), "x.cancellation")
    assert before < log_size(in_process) <= 2 * before + 6
    assert (last.code, last.log_index, in_process.wait(signed_job.id)) == ("JOB_CANCELLED", None, last)
    assert not list(in_process.home.jobs.glob("absent-*"))


@pytest.mark.parametrize(
    "text",
    [json.dumps(dict.fromkeys(map(str, range(400_000)), 0)), '{"text": [' + "[]," * 999_999 + "[]]}"],
    ids=["unknown keys", "lists"],
)
def test_a_huge_job_json_is_refused_unparsed_and_is_not_read_again_until_it_changes(
    tmp_path, monkeypatch, text
):
    home, reads, read = Home(tmp_path), [], queue.read_request
    entry = write_files(home.queue / "huge", {"job.json": text})
    monkeypatch.setattr(queue, "read_request", lambda *arguments: (reads.append(1), read(*arguments))[1])
    seen = queue.Queue(home, lambda route: None)

    with monkeypatch.context() as patch:
        patch.setattr(job_format, "load_json", lambda data: pytest.fail("it was parsed"))
        with pytest.raises(Refusal, match=r"JOB_MALFORMED.*one JSON object with only"):
            read(home.queue, "huge")
        for _ in range(3):
            seen.scan()
            seen.read_some()
    assert len(reads) == 1

    (entry / "job.json").write_text('{"schema_version": 1, "kind": "close", "id": "huge", "route": "c"}')
    seen.scan()
    seen.read_some()
    assert seen.next_ticket()[1].id == "huge"


@pytest.mark.parametrize("text", ['"' * 300, "\\" * 301, '\\"{[,' * 9999, "\n\0é🦀"])
def test_any_text_passes_for_the_flat_request_that_it_is(text):
    request = job_format.Request(schema_version=1, id="a", route="b", text=text, submitter=text[:200])
    assert job_format.parse_request(b"\xef\xbb\xbf" + request.model_dump_json(indent=8).encode()) == request


@pytest.mark.engine
def test_a_candidate_that_will_be_refused_is_never_copied_and_is_read_only_for_its_digest(
    in_process, monkeypatch
):
    listed = open_climb(in_process, candidates=[str(Climber(in_process).folder(solver(1)))])
    closed, stranded, taken, take = open_climb(in_process), open_climb(in_process), [], tree.take_file
    in_process.client.submit(closed, kind="close")
    answer_tickets(in_process)
    monkeypatch.setattr(boundary, "_copy_job", lambda *_: pytest.fail("it was copied"))
    monkeypatch.setattr(
        tree, "take_file", lambda file, *rest: (taken.append(file.path), take(file, *rest))[1]
    )

    def refusal(climb):
        queue_candidate(
            in_process.home, f"for-{climb}", climb, {"input/main.py": solver(1), "input/.DS_Store": ""}
        )
        answer_tickets(in_process)
        return in_process.wait(f"for-{climb}")

    route = in_process.home.route("python")
    route.write_text((signed := route.read_text()).replace("main.py", "other.py"))
    assert (refusal(stranded).code, taken) == ("ROUTE_MANIFEST_MISMATCH", [])
    route.write_text(signed)
    assert (refusal(closed).code, taken) == ("CLIMB_CLOSED", [])
    assert refusal(listed).detail.endswith("no listed candidate has '.DS_Store'")


def test_candidates_for_unsigned_plans_are_not_presented_until_the_plan_has_left_the_queue(tmp_path):
    queue_plans(home := Home(tmp_path), 100)
    assert list(tickets(home)) == []

    remove(home.queue / "plan-7")
    assert [ticket.id for ticket in tickets(home)] == ["candidate-7"]


def queue_plans(home, count):
    for number in range(count):
        plan = {"schema_version": 1, "kind": "climb", "id": f"plan-{number}", "route": "python"}
        write_files(home.queue / plan["id"], {"job.json": json.dumps(plan)})
        queue_candidate(home, f"candidate-{number}", plan["id"])


def test_plans_that_were_called_off_share_a_ration_until_one_is_opened(tmp_path, monkeypatch):
    home, seen = Home(tmp_path), queue.Queue(Home(tmp_path), lambda route: None)
    queue_plans(home, 5)
    monkeypatch.setattr(queue, "plan_called_off", lambda *_: "JOB_REJECTED")
    seen.scan()
    while seen.read_some():
        pass
    lane, first = seen.next_ticket()
    lane.ration.charge(1000)
    seen.done(lane, first, 0)
    assert seen.next_ticket() is None
    assert not seen._lanes  # So they cost the dispatcher's next turn nothing.

    home.climb(first.permit_id).mkdir(parents=True)
    remove(home.queue / first.permit_id)
    seen.notice([first.permit_id])
    assert seen.next_ticket()[1] is first


def test_a_plan_under_the_id_of_a_finished_job_does_not_get_its_verdict_read(tmp_path, monkeypatch):
    queue_plans(home := Home(tmp_path), 1)
    write_files(home.job("plan-0").path, {"admission.json": "", "verdict.json": ""})
    monkeypatch.setattr(queue, "standing_refusal", lambda *_: pytest.fail("it was read"))
    assert list(tickets(home)) == []


def test_an_entry_that_is_renamed_away_and_back_leaves_no_growing_trace(tmp_path):
    home, seen = Home(tmp_path), queue.Queue(Home(tmp_path), lambda route: None)
    queue_candidate(home, "older", "climb")
    entry = queue_candidate(home, "restless", "climb")
    for _ in range(200):
        for source, target in (entry, tmp_path / "away"), (tmp_path / "away", entry):
            source.rename(target)
            seen.scan()
            seen.read_some()

    assert sum(len(lane.tickets) for lane in seen._lanes.values()) <= 5
    assert {ticket.id for ticket in tickets(home)} == {"older", "restless"}


def test_a_permit_whose_tickets_spend_nothing_gives_way_and_invented_ones_share_a_ration(tmp_path):
    home, seen = Home(tmp_path), queue.Queue(Home(tmp_path), lambda route: None)
    for climb in ("costly", "cheap"):
        home.climb(climb).mkdir(parents=True)
    write_files(home.job("fake").path, {"admission.json": ""})  # A job that ran is no permit.
    for name in ("costly-1", "costly-2", "cheap-1", "cheap-2", "invented-1", "madeup-1", "fake-1"):
        queue_candidate(home, name, name.split("-")[0])
    # Nor does a plan that is queued under an open climb's id hold it up.
    plan = {"schema_version": 1, "kind": "climb", "id": "cheap", "route": "python"}
    write_files(home.queue / "cheap", {"job.json": json.dumps(plan)})
    seen.scan()
    while seen.read_some():
        pass
    given = Counter()
    while turn := seen.next_ticket():
        given[name := turn[1].permit_id if turn[1].permit_id in ("costly", "cheap") else "stray"] += 1
        turn[0].ration.charge(0 if name == "cheap" else 1000)
        seen.done(*turn, None)
    assert given == {"cheap": 2, "costly": 1, "stray": 1}


@pytest.mark.engine
def test_a_huge_ticket_holds_up_no_other_and_a_request_to_close_brings_no_files(in_process, monkeypatch):
    climb, usage = open_climb(in_process), shutil.disk_usage
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage(path)._replace(free=200 << 20))
    close = in_process.client.submit(climb, kind="close")
    os.utime(queue_candidate(in_process.home, "too-large", climb, {"input/x": ""}) / "job.json", (5, 5))
    for name in ("too-large", close):
        with (in_process.home.queue / name / "input/x").open("wb") as sparse:
            sparse.truncate(128 << 20)

    answer_tickets(in_process)

    assert "too large for the room" in in_process.wait("too-large").detail
    assert (in_process.wait(close).code, list(in_process.home.job(close).input.iterdir())) == (
        "CLIMB_CONCLUDED",
        [],
    )


@pytest.mark.engine
def test_a_cancellation_on_record_outlasts_its_marker(in_process):
    signed_job, record = SignedJob(in_process), refusals.Refusals(in_process.home, in_process.parts.recorder)
    assert record.cancel(Cancellation(job_id=signed_job.id, by="x"), "x.cancellation").log_index is not None
    (in_process.home.withdrawn / signed_job.id).unlink()
    assert in_process.present(signed_job.signed()).code == "JOB_CANCELLED"
