"""What `approve` and `draft` sign, and when they decline to. No worker is involved."""

import json
import time
from datetime import UTC, datetime

import pytest

from appliance.approval.signatures import fingerprints, read_receipt
from appliance.core.canonical import canonical
from appliance.core.model import format_time, parse_time
from appliance.core.published import WorkerStatus
from tests.client.unserved import MANIFEST, converse, fingerprint, flat
from tests.support.home import make_key

pytestmark = pytest.mark.lengthy


def dropped(unserved):
    return [read_receipt(path).receipt for path in sorted(unserved.home.inbox.glob("*.receipt"))]


def ask(unserved, arguments, replies):
    return converse(
        ["approve", "--home", unserved.home.root, "--key", unserved.key, "--timeout", 0, *arguments], replies
    )


def test_draft_prints_exactly_the_canonical_bytes(unserved):
    job_id = unserved.submit({"main.py": "1"})
    result = unserved.run("draft", job_id, "--expires", "2h", "--wall", "7")
    receipt = json.loads(result.stdout)
    assert result.stdout == canonical(receipt)
    assert receipt["job_digest"] == unserved.client.job(job_id).to_digest()
    assert receipt["max_wall_seconds"] == 7
    assert (parse_time(receipt["expires_at"]) - parse_time(receipt["issued_at"])).total_seconds() == 7200
    assert receipt["expires_at"] in result.stderr and receipt["job_digest"] in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["job"], 2, "there is no terminal to ask on"),
        (["--yes"], 2, "need the id of one job"),
        (["job", "--yes", "--expires", "soon"], 2, "'soon' is not a duration"),
        (["job", "--yes", "--expires", "0"], 2, "at least 1s"),
        (["job", "--yes", "--expires", "2d"], 1, "RECEIPT_LIFETIME_TOO_LONG"),
        (["job", "--yes", "--wall", "91"], 1, "MAX_WALL_SECONDS_OUT_OF_RANGE"),
        (["job", "other", "--yes", "--out", "x"], 2, "need the id of one job"),
        (["job", "--yes", "--holder", "SHA256:a"], 1, "--holder is for a grant"),
        (["other", "--yes"], 1, "NO_BOUND_JOB"),
        (["../job", "--yes"], 1, "not a valid id"),
    ],
)
def test_approve_refuses_clearly_and_signs_nothing(unserved, arguments, status, words):
    unserved.submit({"main.py": "1"}, id="job")
    result = unserved.run("approve", "--key", unserved.key, *arguments, input=b"y\n")
    assert (result.returncode, dropped(unserved)) == (status, [])
    assert words in flat(result.stderr)


@pytest.mark.parametrize("half", ["", ".pub"])
def test_out_cannot_overwrite_the_key(unserved, half):
    before = unserved.key.read_bytes()
    result = unserved.run(
        "approve", unserved.submit({}), "--key", f"{unserved.key}{half}", "--yes", "--out", unserved.key
    )
    assert (result.returncode, unserved.key.read_bytes()) == (2, before)


def test_with_no_worker_approve_says_so_and_leaves_the_receipt_waiting(unserved):
    result = unserved.run(
        "approve", unserved.submit({}, id="job"), "--key", unserved.key, "--yes", "--timeout", "9999"
    )
    assert (result.returncode, result.stdout) == (0, b"job waiting\n")
    assert "no worker is alive" in result.stderr
    assert [receipt.job_id for receipt in dropped(unserved)] == ["job"]


def test_a_job_changed_while_it_is_being_read_is_signed_as_it_was_shown(unserved):
    job_id = unserved.submit({"main.py": "harmless()"})
    shown = unserved.client.job(job_id).to_digest()

    def swap(reply):
        (unserved.home.queue / job_id / "input/main.py").write_text("steal()")
        return reply

    status, screen = ask(unserved, [job_id], [("[q]uit:", lambda: swap("f")), ("[q]uit:", "y")])
    assert status == 0 and screen.count("harmless()") == 2 and "steal()" not in screen
    assert dropped(unserved)[0].job_digest == shown != unserved.client.job(job_id).to_digest()


@pytest.mark.parametrize("reply", ["", "\x04"])
def test_anything_but_yes_signs_nothing(unserved, reply):
    status, _ = ask(unserved, [unserved.submit({})], [("[q]uit:", "yes please"), ("[q]uit:", reply)])
    assert (status, dropped(unserved)) == (1, [])


def test_a_receipt_gone_stale_during_the_reading_is_renewed_and_shown_again(unserved):
    def slowly():
        time.sleep(5.1)
        return "y"

    # The renewed receipt goes stale too, 4 to 5 seconds after it is drafted.
    status, screen = ask(
        unserved, [unserved.submit({}), "--expires", "10"], [("[q]uit:", slowly), ("[q]uit:", "y")]
    )
    first, second = (line.split()[1][:-1] for line in screen.splitlines() if line.startswith("Expires"))
    assert status == 0 and first < second == dropped(unserved)[0].expires_at


def test_without_an_id_it_steps_through_what_is_pending(unserved):
    for job_id in "abcdef":
        unserved.submit({"main.py": job_id}, id=job_id)
        time.sleep(0.02)
    (unserved.home.queue / "b/input/link").symlink_to("main.py")
    replies = [
        ("Sign a?", "y"),
        ("Sign c?", "n"),
        ("Sign d?", "r"),
        ("Reason:", "too slow"),
        ("Sign e?", "q"),
    ]
    status, screen = ask(unserved, [], replies)
    assert status == 1 and "JOB_MALFORMED" in screen and "Sign f?" not in screen
    assert [receipt.job_id for receipt in dropped(unserved)] == ["a"]
    (rejection,) = unserved.home.inbox.glob("*.rejection")
    assert json.loads(rejection.read_bytes()) == {"schema_version": 1, "job_id": "d", "reason": "too slow"}


def test_several_ids_each_get_a_review_and_a_receipt_and_one_fault_stops_no_other(unserved):
    for job_id in "abc":
        unserved.submit({"main.py": f"{job_id}()"}, id=job_id)
    result = unserved.run("approve", "c", "gone", "a", "c", "--key", unserved.key, "--yes", "--timeout", 0)
    assert (result.returncode, result.stdout) == (1, b"c waiting\na waiting\n")
    assert "| a()" in result.stderr and "| c()" in result.stderr and "NO_BOUND_JOB" in result.stderr
    assert [receipt.job_id for receipt in dropped(unserved)] == ["a", "c"]


@pytest.mark.parametrize(
    ("running", "waiting", "expires", "warned"),
    [
        (["a", "b"], 0, "1m", True),
        (["a", "b"], 0, "10m", False),
        (["a", "b"], 12, "10m", True),
        (["a"], 0, "1m", False),
    ],
)
def test_a_receipt_that_may_expire_behind_busy_slots_is_warned_of(
    unserved, running, waiting, expires, warned
):
    worker = WorkerStatus(
        name="w",
        time=format_time(datetime.now(UTC)),
        phase="serving",
        problems={},
        slots=2,
        running=running,
        waiting_receipts=waiting,
    )
    (unserved.home.workers / "w.json").write_bytes(worker.to_bytes())
    result = unserved.run("draft", unserved.submit({}), "--expires", expires)
    assert (result.returncode, "may expire before its turn" in flat(result.stderr)) == (0, warned)


@pytest.fixture
def first(unserved):
    """The first of two signatures, on the job `job`."""
    unserved.publish_routes(MANIFEST.model_copy(update={"signers": 2}))
    unserved.submit({"main.py": "work()"}, id="job")
    path = unserved.folder / "first.receipt"
    result = unserved.run("approve", "job", "--key", unserved.key, "--yes", "--out", path)
    assert f"appliance approve --receipt {path} --key KEY" in result.stderr
    return path


def test_a_lone_signer_is_guided_and_no_doomed_receipt_is_dropped(unserved, first):
    for arguments in (["job"], ["--receipt", first]):
        result = unserved.run("approve", *arguments, "--key", unserved.key, "--yes")
        assert (result.returncode, dropped(unserved)) == (1, [])
        assert "NOT_ENOUGH_SIGNERS" in result.stderr
        assert ("--out job.receipt" if arguments == ["job"] else "has already signed") in result.stderr


def test_a_second_signer_reviews_the_job_and_signs_the_same_bytes(unserved, first):
    other, before = make_key(unserved.folder / "other"), read_receipt(first)
    first.write_bytes(b"\xef\xbb\xbf" + first.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert unserved.run("draft", "--receipt", first).stdout == before.message
    result = unserved.run("approve", "--receipt", first, "--key", other, "--yes", "--out", first)
    assert "     1 | work()" in result.stderr
    assert f"Signed   {fingerprint(unserved.key)} (NOT verified here)" in result.stderr
    assert read_receipt(first).message == before.message
    assert fingerprints(read_receipt(first)) == [fingerprint(unserved.key), fingerprint(other)]


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ('"job_digest":"sha256:', None, "RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT"),
        ('"two words"', '"other words"', "ROUTE_MANIFEST_MISMATCH"),
        ('"desk-1"', '"unserved-2"', "RECEIPT_FOR_ANOTHER_APPLIANCE"),
        ('"expires_at":"2', '"expires_at":"1', "RECEIPT_EXPIRED"),
        ("-----END", "", "RECEIPT_MALFORMED"),
    ],
)
def test_a_second_signer_refuses_a_receipt_that_is_not_for_what_they_see(unserved, first, old, new, code):
    if new is None:
        (unserved.home.queue / "job/input/main.py").write_text("steal()")
    else:
        first.write_text(first.read_text().replace(old, new))
    result = unserved.run(
        "approve", "--receipt", first, "--key", make_key(unserved.folder / "other"), "--yes"
    )
    assert (result.returncode, dropped(unserved)) == (1, [])
    assert code in result.stderr


def test_pending_keeps_an_agents_words_on_one_harmless_line(unserved):
    unserved.submit({}, id="job", text="a\nfake  job\x1b[2J" + "x" * 500, submitter="b\u202e")
    (unserved.home.queue / "broken").mkdir()
    listed = unserved.run("pending").stdout.decode()
    assert listed.isascii() and "\x1b" not in listed and max(map(len, listed.splitlines())) <= 80
    assert sorted(line.split()[0] for line in listed.splitlines() if line[0] != " ") == ["broken", "job"]
    assert "JOB_MALFORMED" in listed
