"""Whatever lands in the inbox gets one answer, and never stops a worker, which here is not root."""

import os
import sys
from contextlib import suppress

import pytest

from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.worker.intake import inbox
from tests.support.home import eventually, write_files
from tests.support.users import command_as_worker, unprivileged

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def served():
    with unprivileged(settle_seconds=3600) as made:
        made.start(command=command_as_worker())
        yield made


def answered_once(served, name, shown=None):
    """The verdict on a file, once it is out of the way and so cannot get another."""
    eventually(lambda: not os.path.lexists(served.home.inbox / name), f"{name!r} to be set aside", 30)
    (verdict,) = served.verdicts(shown or name)
    return verdict


def let_the_worker_look(served):
    """Junk that is dropped later is answered later."""
    answered_once(served, served.drop(b"junk"))


def test_a_worker_that_is_not_root_runs_a_job_and_clears_up_after_roots_files(served):
    verdict = served.run("print(open('/input/a/b').read()); open('/output/x', 'w')", files={"a/b": "deep"})
    assert (verdict.code, served.stdout(verdict.job_id)) == ("EXECUTION_COMPLETED", "deep\n")
    eventually(
        lambda: not [*served.home.queue.iterdir(), *served.home.inbox.glob("*.receipt")], "clearing up"
    )


def test_a_receipt_that_is_still_being_copied_is_waited_for(served):
    data, path = served.sign(served.fields(job_id := served.submit())), served.home.inbox / "slow.receipt"
    for size in (0, 100, data.index(b"-----BEGIN"), len(data) - 10):
        path.write_bytes(data[:size])
        let_the_worker_look(served)
        assert (path.exists(), served.verdicts(path.name)) == (True, [])

    path.write_bytes(data)

    assert served.wait(job_id).ok
    assert answered_once(served, path.name).ok


def link_to_a_good_receipt(path, served):
    (target := served.folder / "good").write_bytes(served.sign(served.fields(served.submit())))
    path.symlink_to(target)


def private(path, _):
    path.touch(0o600)


def terabyte(path, _):
    with path.open("wb") as file:
        file.truncate(1 << 40)


ODDITIES = {
    "link.receipt": (link_to_a_good_receipt, "regular file"),
    "broken link.receipt": (lambda path, _: path.symlink_to("nowhere"), "regular file"),
    "pipe.receipt": (lambda path, _: os.mkfifo(path), "regular file"),
    "folder.receipt": (lambda path, _: write_files(path, {"inside": ""}), "regular file"),
    "private.receipt": (private, "Permission denied"),
    "terabyte.receipt": (terabyte, "at most"),
    "pipe.rejection": (lambda path, _: os.mkfifo(path), "regular file"),
    "list.rejection": (lambda path, _: path.write_text("[]"), "valid dictionary"),
    "path.rejection": (lambda path, _: path.write_text('{"job_id": "../x", "reason": ""}'), "job_id"),
}


@pytest.mark.parametrize("name", ODDITIES)
def test_what_is_not_a_readable_receipt_is_refused_once_with_its_cause(served, name):
    make, cause = ODDITIES[name]
    make(draft := served.home.inbox / ".draft", served)
    draft.rename(served.home.inbox / name)

    verdict = answered_once(served, name)

    assert (verdict.step, verdict.job_id, cause in verdict.detail) == (2, None, True), verdict.detail


@pytest.mark.parametrize("stem", [b"new\nline\x1b[2J", b"\xff\xfe", b"-rf $(x)", "\U0001f600".encode() * 61])
def test_a_file_of_any_name_is_answered_and_kept_each_time(served, stem):
    name, shown = os.fsdecode(stem + b".receipt"), stem.decode(errors="backslashreplace") + ".receipt"
    for times in (1, 2):
        served.drop(b"junk " + stem, name)
        eventually(lambda: not (served.home.inbox / name).exists(), "it to be set aside")
        assert len(served.verdicts(shown)) == times
    kept = [
        path.read_bytes()
        for path in served.home.refused.iterdir()
        if path.is_file() and path.stat().st_size < 999
    ]
    assert kept.count(b"junk " + stem) == 2


def test_other_files_are_left_alone(served):
    names = [served.drop(b"junk", name) for name in (".hidden.receipt", "notes.txt", "x.receipt.part")]
    let_the_worker_look(served)
    assert [((served.home.inbox / name).exists(), served.verdicts(name)) for name in names] == [
        (True, [])
    ] * 3


@pytest.mark.parametrize("obstacle", ["file", "link", "folder of root's"])
def test_nothing_in_the_place_of_the_refused_folder_gets_a_receipt_tried_again(served, obstacle):
    refused, elsewhere = served.home.refused, write_files(served.folder / "elsewhere", {})
    elsewhere.chmod(0o777)
    remove(refused)
    {"file": refused.touch, "link": lambda: refused.symlink_to(elsewhere)}.get(obstacle, refused.mkdir)()
    try:
        assert answered_once(served, served.drop(b"junk")).code == "RECEIPT_MALFORMED"
        assert list(elsewhere.iterdir()) == []
    finally:
        remove(refused)


def test_a_refused_receipt_is_not_retried_by_itself_and_runs_when_dropped_again(served):
    fields = served.fields(job_id := served.submit())
    served.cli("pause")
    name = served.drop(served.sign(fields))
    assert answered_once(served, name).code == "EXECUTION_PAUSE_ACTIVE"
    served.cli("resume")
    let_the_worker_look(served)
    assert not served.is_spent(fields["nonce"])

    (served.home.refused / name).rename(served.home.inbox / name)

    assert served.wait(job_id).ok


def test_after_all_that_the_worker_is_well(served):
    assert served.run().ok
    assert "Traceback" not in served.worker_log()
    eventually(lambda: served.cli("health", check=False).stdout == "serving\n", "a clean heartbeat")


def test_without_file_events_receipts_are_found_and_one_that_stays_unfinished_is_refused(idle):
    code = "from appliance import cli; import appliance.worker.intake.dispatcher as d; d.watch = lambda _: 0"
    idle.start(command=[sys.executable, "-c", code + "; cli.main()"])
    for descriptor in os.scandir(f"/proc/{idle.workers['worker'].pid}/fd"):
        with suppress(FileNotFoundError):  # closed since the listing
            assert "inotify" not in os.readlink(descriptor)

    assert idle.run().ok
    assert idle.present(b'{"schema_version": 1, "ki').code == "RECEIPT_MALFORMED"


def test_old_refused_files_are_deleted_at_any_depth_and_no_link_is_followed(tmp_path, monkeypatch):
    home, outside = Home(tmp_path), write_files(tmp_path / "outside", {"folder/kept": ""})
    deep = write_files(home.refused, {"old": ""})
    for _ in range(1500):
        (deep := deep / "d").mkdir()
    (deep / "link").symlink_to(outside)
    monkeypatch.setattr(inbox, "KEPT_REFUSED", 0)

    inbox.Inbox(home).trim()

    assert (list(home.refused.iterdir()), (outside / "folder/kept").exists()) == ([], True)


def test_a_file_whose_sorting_fails_is_looked_at_again(tmp_path, monkeypatch):
    write_files(tmp_path / "inbox", {"x.receipt": "junk"})
    waiting = inbox.Inbox(Home(tmp_path))
    waiting.notice(["x.receipt"], ())
    monkeypatch.setattr(inbox, "_FAULT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(inbox, "parse_receipt", lambda _: 1 / 0)
        waiting.sort((), 1)

    waiting.sort((), 1)

    assert waiting.next_other() == "x.receipt"
