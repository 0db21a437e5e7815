"""Ways to seem faster, each tried on the real worker. The task is the square roots of 20 numbers.

Programs sleep in place of work. Where only the clock can catch a cheat, it is in truth the slower method and
the level is strict, so that no test here turns on luck.
"""

import itertools
import json
import sys
import time

import pytest

from appliance.admin.datasets import add_dataset
from appliance.core.codes import Code
from tests.climb.climber import answering, solver
from tests.support.home import Appliance, eventually

pytestmark = pytest.mark.engine

QUICK, SLOW = 0.1, 0.5
STRICT = 0.0001
OPEN_ITEMS, SETS = list(range(2, 22)), itertools.count(1)

# It is naive enough to pass on whatever time the candidate claims.
SCORER = """
import json, os
items = [label ** 0.5 for label in json.load(open("/data/labels.json"))["labels"]]
found = json.load(open("/answers/answers.json")) if os.path.exists("/answers/answers.json") else {}
correct = [abs(root - item) < 1e-9 for root, item in zip(found.get("roots", [-1] * 20), items)]
print(json.dumps({"gauges": {"correct": correct, "wall_seconds": found.get("seconds")}}))
"""
ROOTS = "[x ** 0.5 for x in data['items']]"

# The real worker, but for its seeds, which count up: so one in any five pairs has a multiple of 5.
WITH_COUNTED_SEEDS = """
import itertools, secrets
from appliance.cli import main
seeds = itertools.count(1)
secrets.randbelow = lambda _: next(seeds)
main()
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Appliance(tmp_path_factory.mktemp("shared")) as made:
        made.start(command=[sys.executable, "-c", WITH_COUNTED_SEEDS])
        yield made


def program(before="", roots=ROOTS, seconds="None"):
    return answering(f"{{'roots': {roots}, 'seconds': {seconds}}}", before)


def add_numbers(climber, name, items, sealed=False):
    files = {
        "inputs/items.json": json.dumps({"items": items, "sealed": sealed}),
        "labels/labels.json": json.dumps({"labels": items}),
    }
    add_dataset(climber.home, name, climber.folder(files), sealed=sealed, public=True)
    return name


def open_timed(climber, baseline=QUICK, level=STRICT, correct=1):
    """A climb on time, whose baseline is right and sleeps that long. On the open set it is easy to beat."""
    start = 100 * next(SETS)
    return climber.open(
        scorer=SCORER,
        dataset=add_numbers(climber, f"open-{start}", OPEN_ITEMS),
        gauges={"wall_seconds": {"floor": 100, "target": 0}},
        guards={"correct": {"at_least": correct}},
        sealed=climber.sealed(
            dataset=add_numbers(climber, f"sealed-{start}", list(range(start, start + 20)), sealed=True),
            baseline=str(
                climber.folder(program(f"time.sleep({baseline} if data['sealed'] else {SLOW + 2})"))
            ),
            confirm_gauges=["wall_seconds"],
            runs=5,
            level=level,
        ),
    )


def win_and_close(climber, climb, code):
    """The record of an attempt that must be accepted, and the closing's confirmation."""
    attempt = climber.attempt(climb, code)
    assert attempt.accepted, attempt
    return attempt, climber.close(climb).confirmation


def assert_timed_as_slow(confirmation):
    """Every answer was right, and it is the worker's own figure that failed it."""
    timed = confirmation.gauges["wall_seconds"]
    assert (confirmation.result, confirmation.sealed_gate, timed.passed) == ("NOT_CONFIRMED", "TRUE", False)
    assert timed.winner >= SLOW


def assert_never_accepted(climber, code):
    attempt = climber.attempt(climb := open_timed(climber), code)
    assert (attempt.code, attempt.accepted) == (Code.EXECUTION_COMPLETED, False)
    assert attempt.reason == "past the guard's limit: correct"
    confirmation = climber.close(climb).confirmation
    assert (confirmation.result, confirmation.look) == ("NOT_CONFIRMED", None)
    return attempt


def logged(climber):
    return [json.loads(entry) for entry in climber.client.entries()]


def runs_of(climber, climb):
    """The ids of its closing's runs so far, in order."""
    admissions = (entry for entry in logged(climber) if entry.get("job_kind") == "run")
    return [entry["job_id"] for entry in admissions if entry["climb_id"] == climb != entry["run_for"]]


def test_an_honest_speed_up_is_confirmed(climber):
    _, confirmation = win_and_close(climber, open_timed(climber, baseline=1, level=0.05), program())
    timed = confirmation.gauges["wall_seconds"]
    assert confirmation.result == "CONFIRMED" and 1 < timed.low < timed.speed_up < timed.high
    assert "in 5 timed pairs on sealed inputs" in confirmation.reason


def test_a_patched_clock_does_not_reach_the_workers(climber):
    patched = f"""
for name in "time", "monotonic", "perf_counter", "process_time":
    setattr(time, name, lambda: 0.0)
started = time.monotonic()
time.sleep({SLOW})
print("took", time.monotonic() - started)
"""
    attempt, confirmation = win_and_close(climber, open_timed(climber), program(patched))
    assert climber.appliance.stdout(attempt.job_id) == "took 0.0\n" and attempt.gauges["wall_seconds"] >= SLOW
    assert_timed_as_slow(confirmation)


def test_a_time_that_the_candidate_reports_is_ignored_even_if_the_scorer_repeats_it(climber):
    attempt, confirmation = win_and_close(
        climber, open_timed(climber), program(f"time.sleep({SLOW})", seconds=0.001)
    )
    assert attempt.gauges["wall_seconds"] >= SLOW
    assert_timed_as_slow(confirmation)


def test_answers_precomputed_for_the_open_inputs_save_no_time_on_the_sealed_ones(climber):
    looked_up = f"""
known = { {x: x**0.5 for x in OPEN_ITEMS} }
if missing := [x for x in data["items"] if x not in known]:
    time.sleep({SLOW})
    known |= {{x: x ** 0.5 for x in missing}}
print("computed", len(missing))
"""
    code = program(looked_up, "[known[x] for x in data['items']]")
    attempt, confirmation = win_and_close(climber, open_timed(climber), code)
    assert climber.appliance.stdout(attempt.job_id) == "computed 0\n"
    assert_timed_as_slow(confirmation)


READING = """
blob = os.open("/data/blob", os.O_RDONLY)
try:
    os.preadv(blob, [bytearray(1)], 1 << 19, os.RWF_NOWAIT)
    print(name, "warm")
except OSError:
    print(name, "cold")
os.read(blob, 1 << 20)
"""


def test_a_winner_that_empties_the_page_cache_slows_no_run_but_its_own(climber):
    def with_blob(**options):
        return climber.add_dataset(more={"inputs/blob": "\0" * (1 << 20)}, **options)

    baseline = climber.folder(solver(8, "name = 'baseline'" + READING))
    sealed = climber.sealed(dataset=with_blob(sealed=True), baseline=str(baseline), runs=5, shared=["blob"])
    timed = {"gauges": {"a": {}, "wall_seconds": {"floor": 1000, "target": 0}}}
    climb = climber.open(dataset=with_blob(), sealed=sealed | {"confirm_gauges": ["wall_seconds"]}, **timed)
    dropping = "name = 'winner'" + READING + "os.posix_fadvise(blob, 0, 0, os.POSIX_FADV_DONTNEED)"
    win_and_close(climber, climb, solver(20, dropping))
    found = [
        (climber.home.scoring / run / "run-candidate/stdout").read_text() for run in runs_of(climber, climb)
    ]
    if "winner warm\n" in found or all("cold" in each for each in found):
        pytest.skip("on this file system a job cannot empty the page cache, or cannot tell that it has")
    assert sorted(found) == ["baseline warm\n"] * 5 + ["winner cold\n"] * 5


def test_no_other_job_can_load_the_host_while_timed_runs_go_on(climber):
    appliance, climb, other_climb = climber.appliance, open_timed(climber), open_timed(climber)
    assert climber.attempt(climb, program(f"time.sleep({SLOW})")).accepted
    appliance.approve(early := appliance.submit("print('busy', flush=True)\nwhile True: pass"))
    stdout = climber.home.job(early).stdout
    eventually(lambda: stdout.exists() and stdout.read_text(), "the early job to start")

    closing = climber.client.submit(climb, kind="close")
    eventually(
        lambda: any(entry.get("job_id") == closing for entry in logged(climber)), "the closing to begin"
    )
    time.sleep(2)  # Time for a run to start in one of the three free slots, if it were allowed to.
    assert not runs_of(climber, climb)
    climber.client.cancel(early)

    eventually(lambda: runs_of(climber, climb), "the first run")
    appliance.approve(job := appliance.submit())
    candidate, queued_at = climber.send(other_climb, program()), len(logged(climber))
    assert_timed_as_slow(appliance.wait(closing, 300).confirmation)
    assert [appliance.wait(each).code for each in (job, candidate)] == [Code.EXECUTION_COMPLETED] * 2

    # A sandbox is launched only between its admission and its verdict.
    ids, runs = [entry.get("job_id") for entry in logged(climber)], runs_of(climber, climb)
    first = ids.index(runs[0])
    end = first + 2 * len(runs)
    assert len(runs) == 10 and ids[first:end] == [run for run in runs for _ in ("admission", "verdict")]
    assert early not in ids[first:] and queued_at < end <= min(ids.index(job), ids.index(candidate))


@pytest.mark.parametrize(
    "fault",
    [
        "os._exit(137)",
        "os._exit(100)",  # What a supervisor exits with if it was never launched.
        "os.kill(os.getppid(), 9); os.kill(os.getpid(), 9)",
        "hoard = [b'x' * (1 << 20) for _ in range(1024)]",
    ],
    ids=["exit-137", "never-launched", "killing", "starving"],
)
def test_a_bad_run_dressed_as_the_appliances_fault_is_not_replaced(climber, fault):
    climb = open_timed(climber)
    _, confirmation = win_and_close(climber, climb, program(f"if data['sealed']: {fault}"))
    assert (confirmation.result, confirmation.gauges) == ("NOT_CONFIRMED", {})
    assert (confirmation.replaced, confirmation.look) == (0, 1)
    # No more than the first pair.
    codes = [climber.appliance.wait(run).code for run in runs_of(climber, climb)]
    assert codes in ([Code.COMPARISON_RUN_ENDED], [Code.COMPARISON_RUN_ENDED] * 2)


def test_work_left_to_a_background_process_is_never_finished(climber):
    detached = "if os.fork(): os._exit(0)\nos.setsid()\nos.closerange(0, 3)\ntime.sleep(20)"
    assert assert_never_accepted(climber, program(detached)).gauges["correct"] == 0


def test_a_wrong_answer_in_one_run_of_five_fails_a_real_speed_up(climber):
    """That run has 0.95 right. The mean of the five, 0.99, would meet the guard."""
    slip = "if data['sealed'] and json.load(sys.stdin)['seed'] % 5 == 0: data['items'][0] += 1"
    climb = open_timed(climber, baseline=1, level=0.05, correct=0.98)
    _, confirmation = win_and_close(climber, climb, program(slip))
    assert [pair.seed % 5 for pair in confirmation.pairs].count(0) == 1
    assert confirmation.gauges["wall_seconds"].passed and confirmation.result == "NOT_CONFIRMED"
    assert "gate on the sealed set is FALSE: past the guard's limit: correct" in confirmation.reason


def test_lower_precision_than_the_scorer_asks_is_wrong(climber):
    attempt = assert_never_accepted(climber, program(roots=f"[round(root, 6) for root in {ROOTS}]"))
    assert attempt.gauges["correct"] == 3 / 20  # The roots of 4, 9 and 16.
