"""How often luck wins on the real engine: in rematches on time, with other jobs queued, and in closings."""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from appliance.admin.datasets import add_dataset
from appliance.climb.comparison import LEVEL
from appliance.climb.signed_plan import MIN_RUNS, RUNS
from appliance.core.codes import Code
from benchmarks.climb_trials import is_within_level, require
from benchmarks.timing import judge
from tests.climb.climber import Climber, solver
from tests.support.home import Appliance

ITEMS, FEATURES, IDEAS = 1000, 5, 200
OTHER_JOB = "import time\nsum(range(3_000_000))\ntime.sleep(1)"
TIMED = solver(20, "sum(range(1_000_000))")
# One pass with a long step, in an order drawn from the run's seed, so that where it ends is largely luck.
# Both runs of a pair get one seed. The program's own text is mixed in, so that a comment gives it other luck.
TRAINER = f"""
import json, random, sys
from operator import mul
train, test = (json.load(open(f"/data/{{name}}.json")) for name in ("train", "test"))
random.Random(str(json.load(sys.stdin)["seed"]) + open(__file__).read()).shuffle(train)
weights = [0.0] * {FEATURES}
for row, label in train:
    error = sum(map(mul, weights, row)) - label
    weights = [weight - 0.05 * error * value for weight, value in zip(weights, row)]
json.dump([sum(map(mul, weights, row)) for row in test], open("/output/answers.json", "w"))
"""
SCORER = """
import json
pairs = zip(json.load(open("/answers/answers.json")), json.load(open("/data/labels.json")))
print(json.dumps({"gauges": {"squared_error": [(answer - label) ** 2 for answer, label in pairs]}}))
"""


@contextmanager
def other_jobs(appliance: Appliance, at_once: int) -> Iterator[None]:
    """Keep so many signed jobs queued or running until the block ends."""
    stop = Event()

    def feed() -> int:
        count = 0
        while not stop.is_set():
            appliance.approve(job_id := appliance.submit(OTHER_JOB))
            require((verdict := appliance.wait(job_id, 600)).ok, verdict)
            count += 1
        return count

    with ThreadPoolExecutor(max(at_once, 1)) as threads:
        feeders = [threads.submit(feed) for _ in range(at_once)]
        try:
            yield
        finally:
            stop.set()
    print(f"\n{sum(feeder.result() for feeder in feeders)} other jobs ran meanwhile, {at_once} at a time.")


def count_acceptances(climber: Climber, candidates: int) -> tuple[int, int]:
    """Of comment-only candidates: how many had a first run fast enough for a rematch, and how many won it."""
    gauges, guards = {"wall_seconds": {"floor": 60, "target": 0}}, {"a": {"at_least": 1}}
    climb = climber.open(attempts=candidates + 1, rematch=MIN_RUNS, gauges=gauges, guards=guards)
    leader, *attempts = (
        climber.appliance.wait(climber.send(climb, f"# Idea {number}\n{TIMED}"), 600)
        for number in range(candidates + 1)
    )
    require(leader.accepted, leader)
    for attempt in attempts:
        require(attempt.gate == "TRUE" and not (attempt.rematch and attempt.rematch.failure), attempt)
    return sum(bool(attempt.rematch) for attempt in attempts), sum(attempt.accepted for attempt in attempts)


def draw_rows(seed: int) -> list[tuple[list[float], float]]:
    rng = random.Random(seed)
    rows = [[round(rng.gauss(0, 1), 4) for _ in range(FEATURES)] for _ in range(ITEMS)]
    return [(row, rng.gauss(sum(row), 0.5)) for row in rows]


def add_rows(climber: Climber, seed: int, *, sealed: bool) -> str:
    rows, labels = zip(*draw_rows(seed), strict=True)
    files = {
        "inputs/train.json": json.dumps(draw_rows(0)),
        "inputs/test.json": json.dumps(rows),
        "labels/labels.json": json.dumps(labels),
    }
    add_dataset(climber.home, f"rows-{seed}", climber.folder(files), sealed=sealed, public=True)
    return f"rows-{seed}"


def count_confirmations(climber: Climber, closings: int) -> tuple[int, int]:
    """How many closings made all their pairs, and how many were confirmed.

    Each climb tries comments until one beats the baseline on the open set, so that it has a winner.
    """
    dataset, baseline, whole, confirmed = (
        add_rows(climber, 1, sealed=False),
        str(climber.folder(TRAINER)),
        0,
        0,
    )
    for number in range(closings):
        sealed = {"dataset": add_rows(climber, 2 + number, sealed=True), "baseline": baseline}
        climb = climber.open(
            scorer=SCORER,
            dataset=dataset,
            attempts=IDEAS,
            gauges={"squared_error": {"floor": 10, "target": 0}},
            guards={},
            sealed=sealed | {"confirm_gauges": ["squared_error"], "shared": ["train.json"]},
        )
        attempts = (climber.attempt(climb, f"# Idea {number}.{idea}\n{TRAINER}") for idea in range(IDEAS))
        require(any(attempt.accepted for attempt in attempts), climb)
        closing = climber.appliance.wait(climber.client.submit(climb, kind="close"), 1800)
        require(closing.code is Code.CLIMB_CONCLUDED, closing)
        found = closing.confirmation
        require(found.sealed_gate == "TRUE" and found.gauges["squared_error"].p_value is not None, closing)
        require(found.look == 1 and len({pair.seed for pair in found.pairs}) == found.runs, closing)
        whole += found.runs == RUNS
        confirmed += found.result == "CONFIRMED"
    return whole, confirmed


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=40, help="1 scored run each, and 10 in a rematch")
    parser.add_argument("--closings", type=int, default=20, help="20 or 60 scored runs each")
    parser.add_argument("--other-jobs", type=int, default=2, help="how many compete with the rematches")
    options = parser.parse_args()
    if min(vars(options).values()) < 0:
        parser.error("a count cannot be negative")
    with tempfile.TemporaryDirectory() as scratch, Appliance(scratch, pool_size=4) as appliance:
        appliance.start()
        climber = Climber(appliance)
        with other_jobs(appliance, options.other_jobs):
            rematches, accepted = count_acceptances(climber, options.candidates)
        print(
            f"\nComment-only candidates under a rematch on time: {accepted} of {options.candidates} "
            f"accepted. {rematches} beat the best in their first run, and so had a rematch.",
            flush=True,
        )
        whole, confirmed = count_confirmations(climber, options.closings)
        print(f"\nSame-code closings with noisy training: {confirmed} of {options.closings} confirmed.")
        print(f"{whole} made all {RUNS} pairs, and the rest stopped early.")
    held = is_within_level(accepted, options.candidates) and is_within_level(confirmed, options.closings)
    return judge(f"Neither is significantly above {LEVEL:.0%}", held)


if __name__ == "__main__":
    sys.exit(not main())
