"""Whatever a job or a candidate does with private data, no trace of it reaches the outbox or the gateway."""

import errno
import json
import signal

import pytest

from appliance.admin.datasets import add_dataset
from appliance.worker.condition import storage_fault
from tests.breaker.grants import Grant
from tests.climb.climber import Climber
from tests.support.gateway import Gateway
from tests.support.home import eventually, write_files
from tests.support.private import (
    ANALYSIS,
    MARKER,
    READ,
    add_private_route,
    await_held,
    held_files,
    leaks,
    run_held,
    traces,
)
from tests.survival.faulty import HELD, FaultyAppliance, verify

pytestmark = pytest.mark.engine

SPILL = (
    READ
    + """
print(secret, flush=True)
print(secret, file=sys.stderr, flush=True)
open("/output/copy", "w").write(secret)
open("/output/" + secret, "w")
"""
)
# Each way to end, with the only thing that it may show.
ENDINGS = {
    "a success": ("", "EXECUTION_COMPLETED"),
    "an exit code": ("sys.exit(len(secret))", "EXECUTION_FAILED"),
    "a traceback": ("int(secret)", "EXECUTION_FAILED"),
    "a crash": ("os.abort()", "EXECUTION_FAILED"),
    "a link, which the verdict would name": (
        "os.symlink('x', '/output/to-' + secret)",
        "EXECUTION_COMPLETED",
    ),
    "a clash, which it would name too": ("open('/work/' + secret, 'w')", "EXECUTION_COMPLETED"),
    "a flood": ("while True: print(secret * 100)", "EXECUTION_OUTPUT_LIMIT"),
    "a full folder": ("os.system(f'cat /dev/zero >/output/big-{secret}')", "EXECUTION_OUTPUT_LIMIT"),
    "too many files": ("[open(f'/output/{secret}{n}', 'w') for n in range(60)]", "EXECUTION_OUTPUT_LIMIT"),
}
# What differs between any two verdicts, whatever their jobs did.
OWN = {"log_index", "admission_index", "time", "job_id", "job_digest", "nonce", "receipt_name", "commitments"}
HANGS = SPILL + "time.sleep(600)"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("marker")) as made:
        add_private_route(made, output_bytes=1 << 20, output_files=50)
        made.add_route("private-disk", dataset="customers", disk_bytes=64 << 20)
        made.revive()
        yield made


@pytest.fixture(scope="module")
def climber(faulty):
    files = {
        "inputs/secret": MARKER,
        "inputs/items.json": json.dumps({"items": [1] * 20}),
        "labels/labels.json": json.dumps({"labels": [1] * 20, "marker": MARKER}),
    }
    add_dataset(faulty.home, "patients", write_files(faulty.folder / "patients", files), sealed=False)
    made = Climber(faulty)
    made.climb = made.open(dataset="patients")
    return made


def assert_is_held(faulty, verdict, code):
    assert (verdict.code, verdict.held) == (code, True)
    assert (verdict.exit_code, verdict.wall_seconds, verdict.start_seconds, verdict.outputs) == (None,) * 4
    assert verdict.time.endswith(":00.000000Z")
    assert MARKER in (faulty.home.held_results(verdict.job_id) / "stdout").read_text()
    assert leaks(faulty.home) == []


def await_spill(faulty, job_id):
    """Until both streams have the whole line. The image's Python writes the newline separately."""
    streams = [faulty.home.held_results(job_id) / name for name in ("stdout", "stderr")]
    eventually(
        lambda: all(path.exists() and f"{MARKER}\n" in path.read_text() for path in streams),
        "the job to print",
    )


def test_the_search_finds_a_marker_that_is_published(faulty):
    for name, content in ("a", MARKER), (MARKER, ""), ("b", max(traces(faulty.home) - {MARKER.encode()})):
        write_files(faulty.home.outbox, {name: content})
        assert leaks(faulty.home) == [f"outbox/{name}"]
        (faulty.home.outbox / name).unlink()


def test_of_all_that_a_job_chooses_its_verdict_shows_only_the_code(faulty):
    shown = []
    for ending, code in ENDINGS.values():
        verdict = faulty.wait(run_held(faulty, SPILL + ending))
        assert_is_held(faulty, verdict, code)
        shown.append(verdict.model_dump(exclude={*OWN, "code"}))
    assert shown == shown[:1] * len(ENDINGS)


def test_of_all_that_a_candidate_chooses_its_verdict_shows_only_the_code_and_the_gauges(faulty, climber):
    details = set()
    for ending, code in ENDINGS.values():
        if code != "EXECUTION_OUTPUT_LIMIT":
            verdict = await_held(faulty, climber.send(climber.climb, SPILL + ending))
            assert_is_held(faulty, verdict, code)
            assert bool(verdict.gauges) == verdict.ok
            details.add(verdict.detail)
    assert len(details) == 1
    crashes_the_scorer = SPILL + "open('/output/answers.json', 'w').write('\"crash\"')"
    assert_is_held(
        faulty, await_held(faulty, climber.send(climber.climb, crashes_the_scorer)), "SCORER_FAILED"
    )
    assert [each for each in faulty.client.pending() if each.route == climber.climb] == []


def test_a_job_under_a_grant_is_held(faulty):
    faulty.audience = faulty.client.identity().audience
    grant = Grant(faulty)
    grant.request["route"] = "private"
    grant.edit_job()
    grant.edit_route(allow_grants=True)
    grant.fields |= {"job_digest": grant.digest(), "routes": {"job": grant.manifest()}}
    verdict = await_held(faulty, grant.open().job("private", program=SPILL).id)
    assert verdict.grant.id == grant.id
    assert_is_held(faulty, verdict, "EXECUTION_COMPLETED")


def test_nothing_shows_while_it_runs_or_when_it_is_cancelled(faulty):
    faulty.approve(job_id := faulty.submit(HANGS, route="private"))
    await_spill(faulty, job_id)
    assert (leaks(faulty.home), list(faulty.client.read_stream(job_id, "stdout"))) == ([], [])
    faulty.client.cancel(job_id)
    assert_is_held(faulty, await_held(faulty, job_id), "EXECUTION_CANCELLED")


@pytest.mark.parametrize("is_sandbox_lost", [False, True])
def test_nothing_shows_when_the_worker_is_lost_while_they_run(faulty, climber, is_sandbox_lost):
    waits = f"{SPILL}{HELD}# {is_sandbox_lost}"
    held = [faulty.submit(waits, route=route) for route in ("private", "private-disk")]
    for job_id in held:
        faulty.approve(job_id)
    for each in (every := [*held, climber.send(climber.climb, waits)]):
        await_spill(faulty, each)
    # By the time that a later job's files are mirrored, theirs would have been.
    public = faulty.begin("open('progress', 'w')" + HELD)
    eventually((faulty.home.job(public).unfinished / "progress").exists, "the mirror")
    assert not any(faulty.home.job(each).unfinished.exists() for each in every) and leaks(faulty.home) == []

    faulty.stop(number=signal.SIGKILL)
    for each in every if is_sandbox_lost else ():
        faulty.kill_sandbox(each)
    faulty.let_go()
    faulty.revive()

    for each in every:
        code = "EXECUTION_INDETERMINATE" if is_sandbox_lost else "EXECUTION_COMPLETED"
        assert_is_held(faulty, await_held(faulty, each), code)
        assert held_files(faulty.home, each)["stderr"].size == len(MARKER) + 1
    assert ("unfinished/copy" if is_sandbox_lost else "output/copy") in held_files(faulty.home, held[1])
    assert faulty.wait(public).ok


@pytest.mark.parametrize(
    "moment",
    [
        "after sandbox.results._store_file",
        "after worker.record.holding._keep_outcome",
        "renaming /held.age",
        "after ledger.transaction.Transaction.settle",
    ],
)
def test_nothing_shows_when_the_worker_is_lost_while_it_stores_them(faulty, moment):
    with faulty.killed(moment):
        faulty.approve(job_id := faulty.submit(SPILL, route="private"))
    assert_is_held(faulty, await_held(faulty, job_id), "EXECUTION_COMPLETED")
    review = faulty.cli("release", job_id, "--key", faulty.key, "--no-sign")
    assert MARKER in review.stderr


def test_the_gateway_tells_nobody_of_it(faulty):
    job_id = run_held(faulty, SPILL + "int(secret)", submitter="agent")
    paths = [
        "/status",
        "/pending",
        "/verdicts",
        "/log/entries",
        f"/jobs/{job_id}/state",
        f"/jobs/{job_id}/files",
    ]
    with Gateway(faulty.home) as gateway:
        seen = b""
        for role in ("agent", "viewer", "operator"):
            http = gateway.http(role)
            for path in (*paths, *(f"{gateway.url}{page}" for page in ("/", f"/jobs/{job_id}", "/metrics"))):
                seen += http.get(path).raise_for_status().content
            for stream in ("stdout", "stderr"):
                assert http.get(f"/jobs/{job_id}/logs", params={"stream": stream}).content == b""
            assert http.get(f"/jobs/{job_id}/file", params={"path": "output/copy"}).status_code == 404
        seen += gateway.log().encode()
    assert job_id.encode() in seen
    assert [trace for trace in traces(faulty.home) if trace in seen] == []


def test_the_metrics_count_no_held_run_s_time(faulty):
    before = json.loads(faulty.home.metrics.read_bytes())
    run_held(faulty, ANALYSIS)
    after = json.loads(faulty.home.metrics.read_bytes())
    assert after["log_size"] == before["log_size"] + 2
    assert (after["run_seconds"], after["start_seconds"]) == (before["run_seconds"], before["start_seconds"])


def test_all_of_that_verifies(faulty):
    assert verify(faulty.home.root).held == len(list(faulty.home.results.iterdir()))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (f"/home/state/results/a/output/{MARKER}", ": /home/state/results"),
        (f"/home/state/work/w/cases/1/open-answers/state/{MARKER}", ": /home/state/work"),
        (MARKER, ""),
        (f"a/state/{MARKER}", ""),
        ("/home/outbox/log", ": /home/outbox/log"),
    ],
)
def test_a_published_fault_of_the_disk_names_no_file_of_a_job(name, shown):
    assert str(storage_fault(OSError(errno.EIO, "failed", name), "it")) == f"it: failed{shown}"
