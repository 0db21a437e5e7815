"""Reading what is published, on an outbox written by the test."""

import json
import os
import re
import shutil
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from appliance.approval.signatures import add_signature
from appliance.cli.progress import copying
from appliance.client import ApplianceError, Code, NotFound, TimedOut, Verdict
from appliance.client.advice import next_step
from appliance.client.local import files as local_files
from appliance.client.waiting import poll
from appliance.core.canonical import digest_bytes
from appliance.core.model import format_time
from appliance.core.published import WorkerStatus
from appliance.core.verdict import Output
from appliance.gateway.metrics import render
from tests.client.unserved import converse, flat
from tests.gateway.support import open_grant
from tests.monitoring.support import series
from tests.support.home import write_files


def verdict(second=0, **fields):
    moment = format_time(datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=second))
    defaults = {"code": Code.EXECUTION_COMPLETED, "step": 10, "detail": "", "receipt_name": "r"}
    return Verdict(time=moment, audience="desk-1", **defaults | fields)


def finished(unserved, files):
    folder = unserved.home.job("job")
    write_files(folder.path, files)
    outputs = [Output(path=path, digest=digest_bytes(data), size=len(data)) for path, data in files.items()]
    folder.verdict.write_bytes(verdict(job_id="job", outputs=outputs).to_bytes())
    return folder


def heartbeat(unserved, name="one", age=0, **fields):
    moment = format_time(datetime.now(UTC) - timedelta(seconds=age))
    defaults = {"phase": "serving", "problems": {}, "slots": 2, "running": [], "waiting_receipts": 0}
    status = WorkerStatus(name=name, time=moment, **defaults | fields)
    (unserved.home.workers / f"{name}.json").write_bytes(status.to_bytes())


def test_logs_are_exact_in_a_pipe_and_harmless_on_a_terminal(unserved):
    printed = b"\x1b]0;title\x07\x1b[2Jone\rtwo\xff\xc2\x9b\t\xe6\xbc\xa2\n"
    finished(unserved, {"stdout": printed, "stderr": b"oops"})
    for flags in ([], ["-f"]):
        assert unserved.run("logs", "job", *flags).stdout == printed
    assert unserved.run("logs", "job", "--stderr").stdout == b"oops"
    status, screen = converse(["logs", "job", "--home", unserved.home.root])
    assert status == 0 and screen.startswith("\\x1b]0;title\\x07\\x1b[2Jone\\rtwo\\xff\\x9b\t漢\n")
    assert "also wrote to stderr" in screen


def test_pruned_outputs_are_an_error_and_not_an_empty_result(unserved):
    finished(unserved, {"stdout": b"1"}).stdout.unlink()
    for command in ("logs", "fetch"):
        result = unserved.run(command, "job", cwd=unserved.folder)
        assert result.returncode == 1 and "pruned" in result.stderr
    assert not (unserved.folder / "job").exists()


@pytest.mark.parametrize(("content", "words"), [(b"4", "arrived with the digest"), (b"333", "was sent more")])
def test_fetch_of_an_altered_output_fails_and_leaves_nothing(unserved, content, words):
    folder = finished(unserved, {"stdout": b"1", "output/a/b": b"3"})
    (folder.output / "a/b").write_bytes(content)
    (target := unserved.folder / "out").mkdir()
    with pytest.raises(ApplianceError, match=words):
        unserved.client.fetch("job", target)
    assert list(target.iterdir()) == []


def test_fetch_neither_overwrites_nor_follows_a_link(unserved):
    finished(unserved, {"stdout": b"new"})
    taken, empty = (
        write_files(unserved.folder / "taken", {"stdout": "old"}),
        write_files(unserved.folder / "empty", {}),
    )
    (unserved.folder / "link").symlink_to(empty)
    (unserved.folder / "broken").symlink_to("nowhere")
    for target in (taken, taken / "stdout", unserved.folder / "link", unserved.folder / "broken"):
        with pytest.raises(ApplianceError, match="already there"):
            unserved.client.fetch("job", target)
    assert (taken / "stdout").read_text() == "old" and list(empty.iterdir()) == []


def test_an_input_is_read_though_its_job_leaves_the_queue_meanwhile(unserved, monkeypatch):
    entry, read = unserved.home.queue / unserved.submit({"file": "text"}, id="job"), local_files._open_under

    def overtaken(*place):
        monkeypatch.undo()
        entry.rename(unserved.home.job("job").path)
        return read(*place)

    monkeypatch.setattr(local_files, "_open_under", overtaken)
    assert b"".join(unserved.client.read_input("job", "file")) == b"text"


def test_a_job_that_its_grant_refused_is_said_to_stay_pending_before_it_is_listed(unserved):
    (unserved.home.queue / unserved.submit({}, id="job") / "holder.sig").touch()
    assert unserved.client.pending() == []
    assert "stays pending" in next_step(unserved.client, "job", verdict(code=Code.GRANT_BUDGET_SPENT))
    assert next_step(unserved.client, "job", verdict(code=Code.JOB_CANCELLED)) is None


def test_a_link_planted_in_the_queue_is_never_read(unserved):
    secret = write_files(unserved.folder / "secret", {"file": "secret"})
    entry = unserved.home.queue / unserved.submit({}, id="job") / "input"
    (entry / "file").symlink_to(secret / "file")
    (entry / "folder").symlink_to(secret)
    for path in ("file", "folder/file"):
        with pytest.raises(NotFound):
            next(unserved.client.read_input("job", path))
    shutil.rmtree(entry)
    entry.symlink_to(secret)
    with pytest.raises(NotFound):
        next(unserved.client.read_input("job", "file"))


def test_a_refusal_from_before_a_job_was_queued_is_not_its_answer(unserved):
    refusal = verdict(job_id="job", code=Code.NO_BOUND_JOB, step=6)
    refusal = refusal.model_copy(update={"time": format_time(datetime.now(UTC))})
    write_files(unserved.home.job("job").path, {"refusal.json": refusal.to_bytes()})
    assert unserved.client.wait("job", 0) == refusal
    time.sleep(0.02)
    unserved.submit({}, id="job")
    assert unserved.client.state("job").phase == "queued"


def test_an_old_refusal_is_not_the_answer_while_a_newer_receipt_waits(unserved):
    snapshot = unserved.snapshot(unserved.submit({}, id="job"))
    refusal = verdict(job_id="job", code=Code.RECEIPT_EXPIRED, step=5, receipt_name="job.1.receipt")
    # The file's own stamp is coarse, and may fall before the job was queued.
    refusal = refusal.model_copy(update={"time": format_time(datetime.now(UTC))})
    write_files(unserved.home.job("job").path, {"refusal.json": refusal.to_bytes()})
    write_files(unserved.home.inbox, {"job.1.receipt": "", "job.v2.1.receipt": ""})
    assert unserved.client.state("job").phase == "refused"
    unserved.client.drop(add_signature(snapshot.draft(datetime.now(UTC)), unserved.key).to_bytes())
    assert unserved.client.state("job").phase == "queued"


def test_an_answer_waits_until_the_jobs_own_files_are_published_too(unserved):
    name = unserved.client.drop(unserved.home.job(unserved.approved({})).receipt.read_bytes())
    record = verdict(receipt_name=name, log_index=0)
    unserved.home.entries.write_bytes(record.to_bytes() + b"\n")
    for size, answer in ((0, None), (1, record)):
        unserved.home.checkpoint.write_text(f"origin\n{size}\nroot\n")
        assert unserved.client.answer(name) == answer


def test_the_log_merges_unsigned_refusals_by_time_and_skips_a_half_written_line(unserved):
    for path, seconds in (
        (unserved.home.entries, (1, 4)),
        (unserved.home.unsigned_older, (2,)),
        (unserved.home.unsigned, (3, 5)),
    ):
        path.write_bytes(
            b"".join(verdict(n, detail=f"{n}\x1b").to_bytes() + b"\n" for n in seconds) + b'{"ki'
        )
    assert [one.detail[0] for one in unserved.client.log(4)] == list("5432")
    assert [
        json.loads(line)["detail"][0] for line in unserved.run("log", "--json").stdout.splitlines()
    ] == list("12345")
    assert unserved.run("log", "-n", 1).stdout.endswith(b"EXECUTION_COMPLETED  5\\x1b\n")


def test_status_recent_verdicts_and_an_answer_read_only_the_end_of_the_log(unserved):
    def bytes_read():
        return int(Path("/proc/thread-self/io").read_text().split()[1])

    unserved.home.entries.write_bytes((verdict().to_bytes() + b"\n") * 100_000)
    receipt = unserved.home.job(unserved.approved({})).receipt.read_bytes()
    before = bytes_read()
    name = unserved.client.drop(receipt)
    with unserved.home.entries.open("ab") as log:
        log.write(verdict(1, receipt_name=name).to_bytes() + b"\n")
    assert unserved.client.answer(name).receipt_name == name
    assert len(unserved.client.log(50)) == 50 and unserved.client.status().pending == 0
    assert bytes_read() - before < unserved.home.entries.stat().st_size / 100


@pytest.mark.parametrize(
    ("fields", "problems"),
    [
        ({}, []),
        ({"phase": "stopped"}, ["no worker is alive"]),
        ({"age": 120}, ["no worker is alive", "worker one has been silent for 2m"]),
        ({"age": -600}, ["no worker is alive", "the clock of worker one is 9m"]),
        ({"phase": "paused"}, ["the appliance is paused"]),
        (
            {"phase": "draining", "problems": {"disk": "full"}},
            ["the appliance is draining or a worker is stopping", "worker one: disk: full"],
        ),
    ],
)
def test_status_says_what_is_wrong(unserved, fields, problems):
    heartbeat(unserved, **fields)
    found = unserved.client.status().problems
    assert len(found) == len(problems) and all(map(str.startswith, found, problems))


def test_status_survives_a_damaged_heartbeat_and_keeps_text_as_text(unserved):
    heartbeat(unserved, problems={"engine": "gone\x1b[2J"}, running=["job"])
    (unserved.home.workers / "two.json").write_text("{")
    shown = unserved.run("status").stdout.decode()
    assert "PROBLEM   worker one: engine: gone\\x1b[2J" in shown and "two.json cannot be read" in shown
    assert "one: serving, 1 of 2 slots busy" in shown


def test_approve_says_when_every_slot_is_busy(unserved):
    heartbeat(unserved, age=-10, running=["a", "b"], waiting_receipts=3)
    result = unserved.run("approve", unserved.submit({}), "--key", unserved.key, "--yes", "--timeout", 0)
    assert "every slot is busy; receipts waiting: 3" in result.stderr


def test_a_long_wait_says_on_stderr_what_it_waits_for(unserved):
    result = unserved.run("wait", unserved.submit({}, id="job"), "--timeout", "2.5")
    assert (result.returncode, result.stdout) == (1, b"")
    assert "job is queued; no worker is alive" in result.stderr and "still queued after 2.5" in result.stderr


def test_a_slow_copy_shows_progress_and_a_quick_one_shows_none(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    with copying("Copying") as progress:
        progress(1, 1 << 30)
        clock[0] = 3
        progress(1 << 29, 1 << 30)
        progress(1 << 30, 1 << 30)
    assert capsys.readouterr() == ("", "Copying: 512 MiB of 1 GiB (3s)\n")


def test_polling_starts_quickly_and_backs_off(monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "monotonic", lambda: sum(pauses))
    monkeypatch.setattr(time, "sleep", pauses.append)
    list(poll(60))
    assert (pauses[0], max(pauses), sum(pauses)) == (0.002, 0.2, pytest.approx(60))


def test_a_granted_job_with_no_recorded_time_is_not_shown_as_taking_none(unserved):
    open_grant(unserved.home, "night", ["lost"], audience=unserved.client.identity().audience)
    shown = flat(unserved.run("grant", "show", "night").stdout.decode())
    assert "Run time 0s, not counting 1 with no recorded time" in shown
    assert "Z lost EXECUTION_" in shown


def test_a_worker_that_drains_beside_one_that_serves_holds_up_nothing(unserved):
    heartbeat(unserved, "one", phase="draining")
    heartbeat(unserved, "two")
    assert unserved.client.status().faults == []
    heartbeat(unserved, "two", phase="stopped")
    assert [fault.kind for fault in unserved.client.status().faults] == ["draining"]


def test_status_says_how_old_a_heartbeat_is_while_it_still_counts(unserved):
    heartbeat(unserved, age=5)
    age = re.search(r"(?m)^Worker +one: .* last heard (\d+)s ago$", unserved.run("status").stdout.decode())
    assert int(age[1]) >= 5


def test_a_job_whose_receipt_waits_is_not_counted_as_pending(unserved):
    for job_id in ("seen", "dropped", "unsigned"):
        unserved.submit({}, id=job_id)
    os.utime(unserved.home.queue / "seen", (0, 0))
    heartbeat(unserved, signed_jobs=["seen"], waiting_receipts=1)
    write_files(unserved.home.inbox, {"dropped.0-1.receipt": ""})
    status, found = unserved.client.status(), series(render(unserved.home))
    assert status.pending == found["appliance_pending_requests"] == 1
    assert max(status.oldest_pending_seconds, found["appliance_oldest_pending_request_age_seconds"]) < 3600


def test_a_stranded_grant_is_a_problem_that_blocks_no_other_job(unserved):
    heartbeat(unserved, problems={"disk": "the grant is stranded: so it says"})
    open_grant(unserved.home, "night", audience=unserved.client.identity().audience)
    status = unserved.client.status()
    assert [(each.kind, each.subject) for each in status.faults] == [
        ("worker", "one/disk"),
        ("stranded", "night"),
    ]
    assert status.blockers == status.problems[:1]


def test_a_timeout_carries_the_last_state_and_a_callback_can_end_the_wait(unserved):
    job_id, seen = unserved.submit({}), []
    with pytest.raises(TimedOut) as caught:
        unserved.client.watch(job_id, 0, on_state=seen.append)
    assert seen == [caught.value.state] and seen[0].waits_for == "person"
    with pytest.raises(ZeroDivisionError):
        unserved.client.wait(job_id, None, lambda _: 1 / 0)


def test_progress_on_a_terminal_is_drawn_and_taken_away(unserved):
    arguments = "wait", unserved.submit({}, id="job"), "--timeout", 1.5, "--home", unserved.home.root
    status, screen = converse(arguments, TERM="xterm")
    assert status == 1 and "job is queued; no worker" in screen
    assert screen.rpartition("\x1b[2K")[2].startswith("error: job is still queued")
