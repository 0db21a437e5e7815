"""What a large climb costs: the worker's memory in a closing, and the time of an attempt."""

import argparse
import random
import sys
import tempfile
import time
from functools import partial

from appliance.admin.datasets import add_dataset
from appliance.climb.signed_plan import MAX_LISTED, RUNS
from appliance.core.canonical import digest_value
from appliance.core.codes import Code
from benchmarks.climb_trials import require
from benchmarks.resources import peak_megabytes
from benchmarks.timing import appears, compare, judge, seconds, side_by_side
from tests.climb.climber import Climber
from tests.support.home import Appliance

PATIENCE = 3600
MOST_MEGABYTES, MOST_GROWTH = 500, 1.2
# Long enough for the pool to fill again.
REST_SECONDS = 1

SKILLED = "import random\nprint(random.gauss({skill}, 0.01), file=open('/output/skill', 'w'))"
PER_ITEM_SCORER = """
import json
skill = float(open("/answers/skill").read())
print(json.dumps({"gauges": {"a": [round(skill * float(line), 9) for line in open("/data/ease.txt")]}}))
"""
CONSTANT_SCORER = """print('{"gauges": {"a": 1}}')"""


def open_climb(climber: Climber, **fields: object) -> str:
    climber.appliance.approve(climb := climber.plan(guards={}, **fields))
    require((opening := climber.appliance.wait(climb, PATIENCE)).code is Code.CLIMB_OPENED, opening)
    return climb


def add_items(climber: Climber, name: str, count: int, *, sealed: bool) -> str:
    rng = random.Random(name)
    files = {
        "inputs/test.csv": "id,x\n" + "".join(f"{number},{rng.random()}\n" for number in range(count)),
        "labels/ease.txt": "".join(f"{rng.random():.9f}\n" for _ in range(count)),
    }
    add_dataset(climber.home, name, climber.folder(files), sealed=sealed, public=True)
    return name


def closing_memory(climber: Climber, options: argparse.Namespace) -> bool:
    """Every value differs from run to run, and the winner is better, so that all the pairs are made."""
    sealed = {
        "dataset": add_items(climber, "sealed", options.items, sealed=True),
        "baseline": str(climber.folder(SKILLED.format(skill=0.7))),
        "confirm_gauges": ["a"],
    }
    dataset = add_items(climber, "open", options.items, sealed=False)
    climb = open_climb(climber, scorer=PER_ITEM_SCORER, dataset=dataset, sealed=sealed)
    attempt = climber.appliance.wait(climber.send(climb, SKILLED.format(skill=0.9)), PATIENCE)
    require(attempt.accepted, attempt)
    worker = climber.appliance.workers["worker"]
    before, started = peak_megabytes(worker), time.perf_counter()
    found = climber.appliance.wait(climber.client.submit(climb, kind="close"), PATIENCE).confirmation
    taken, peak = time.perf_counter() - started, peak_megabytes(worker)
    require((found.result, found.runs, found.gauges["a"].items) == ("CONFIRMED", RUNS, options.items), found)
    print(f"\nA closing with {options.items:,} items and {RUNS} pairs took {taken:.0f} s.")
    said = (
        f"The worker's peak: {before:.0f} MB before it, {peak:.0f} MB after; target at most {MOST_MEGABYTES}"
    )
    return judge(said, peak <= MOST_MEGABYTES)


def attempt_time(climber: Climber, options: argparse.Namespace) -> bool:
    files = {f"inputs/{number // 1000}/{number}.txt": f"{number}\n" for number in range(options.files)}
    add_dataset(climber.home, "many", climber.folder(files | {"labels/none": "0"}), sealed=False, public=True)
    # One more than the rounds, for the warm-up. Each climb has its own, or the monitor would have findings.
    small, many, listed = (
        [f"# {name} {number}" for number in range(options.rounds + 1)] for name in ("small", "many", "listed")
    )
    digests = [*map(digest_value, range(MAX_LISTED - len(listed))), *map(climber.digest, listed)]
    opening = partial(open_climb, climber, scorer=CONSTANT_SCORER, attempts=options.rounds + 1)

    def attempt(climb: str, programs: list[str]) -> float:
        folder, job_id = climber.folder(programs.pop()), f"try-{time.time_ns()}"
        send = partial(climber.client.submit, climb, id=job_id, input=folder, kind="candidate")
        taken = seconds(lambda: (send(), appears(climber.home.job(job_id).verdict)))
        require((verdict := climber.appliance.wait(job_id)).gate == "TRUE", verdict)
        return taken

    base = "2 files, and no list of candidates"
    large = {
        f"a data set of {options.files:,} files": partial(attempt, opening(dataset="many"), many),
        f"{MAX_LISTED:,} listed candidates": partial(attempt, opening(candidates=digests), listed),
    }
    times = side_by_side({base: partial(attempt, opening(), small)} | large, options.rounds, REST_SECONDS)
    return compare("An attempt, submission to verdict", times, base, dict.fromkeys(large, MOST_GROWTH))


PARTS = {"memory": closing_memory, "attempts": attempt_time}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000, help="in each data set of the closing")
    parser.add_argument("--files", type=int, default=200_000, help="in the attempts' large data set")
    parser.add_argument("--rounds", type=int, default=30, help="attempts in each climb")
    parser.add_argument("--only", choices=list(PARTS), help="run just this part")
    options, results = parser.parse_args(), []
    for name in [options.only] if options.only else PARTS:
        with tempfile.TemporaryDirectory() as scratch, Appliance(scratch, pool_size=4) as appliance:
            appliance.start()
            results.append(PARTS[name](Climber(appliance), options))
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
