"""Is the referee honest about luck, and does its monitor scale? Needs no engine.

`comparisons` closes climbs in the worlds of `climb_worlds`, with the library's default pairs and level.

In `luck`, each climb has 1,000 open and 1,000 sealed pass/fail items, each passing with chance 0.5. Each of
200 tries redraws 20 items of the leader in both sets: with chance 0.5, or 0.9 for a real improvement.
"""

import argparse
import gc
import random
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import numpy as np

from appliance.climb import Commitment, Explorer, Gauge, Monitor, Plan
from appliance.climb.comparison import LEVEL
from appliance.core.canonical import digest_value
from benchmarks.climb_trials import interval, is_within_level, require
from benchmarks.climb_worlds import GAUGES, ROWS, Row
from benchmarks.timing import judge

ITEMS, TRIES, REDRAWN = 1000, 200, 20
START = datetime(2030, 1, 1, tzinfo=UTC)


def simulate(real_share: float, seed: int) -> tuple[float, float, bool]:
    """One climb's open gain and sealed gain, and whether it was confirmed."""
    rng = random.Random(f"{real_share}/{seed}")

    # A method is one byte for each item, the open ones first. A sample set is where its items start.
    def score(method: bytes, start: int) -> dict[str, list[int]]:
        return {"passed": list(method[start : start + ITEMS])}

    explorer = Explorer(Plan(gauges={"passed": Gauge()}), 0, score, scorer_id="simulation")
    baseline = leader = bytes(rng.random() < 0.5 for _ in range(2 * ITEMS))
    explorer.attempt(baseline, now=START)
    for _ in range(TRIES):
        chance = 0.9 if rng.random() < real_share else 0.5
        items = bytearray(leader)
        for start in 0, ITEMS:
            for item in rng.sample(range(start, start + ITEMS), REDRAWN):
                items[item] = rng.random() < chance
        if explorer.attempt(bytes(items), now=START).accepted:
            leader = bytes(items)
    confirmation = explorer.confirm(baseline, ITEMS, ["passed"]).confirmation
    assert confirmation
    test = confirmation.gauges["passed"]
    assert test.open_gain is not None
    return test.open_gain, test.sealed_gain, confirmation.result == "CONFIRMED"


def luck(runs: int, processes: int | None) -> bool:
    print(f"| Tries that are real | Open gain | Sealed gain | Confirmed, of {runs} runs |\n|---|---|---|---|")
    confirmed = {}
    for share in 0.0, 0.05, 0.1:
        with ProcessPoolExecutor(processes) as pool:
            opened, sealed, results = zip(*pool.map(partial(simulate, share), range(runs)), strict=True)
        confirmed[share] = sum(results)
        gains = " | ".join(f"{100 * statistics.mean(each):.1f} points" for each in (opened, sealed))
        print(f"| {share:.0%} | {gains} | {confirmed[share] / runs:.1%} |", flush=True)
    held = judge(f"On noise, not significantly above {LEVEL:.0%}", is_within_level(confirmed[0.0], runs))
    return judge("With 10% real tries, at least 95% confirmed", confirmed[0.1] >= 0.95 * runs) and held


def close_one(number: int, seed: int) -> bool:
    """Whether one climb in the world of that row is confirmed."""
    row, rng = ROWS[number], np.random.default_rng([number, seed])
    sets = {"open": row.world(rng), "sealed": row.world(rng)}

    def score(method: str, samples: str) -> dict[str, Any]:
        return {row.gauge: sets[samples](method == "winner")}

    explorer = Explorer(Plan(gauges={row.gauge: GAUGES[row.gauge]}), "open", score, scorer_id="simulation")
    require((attempt := explorer.attempt("winner", now=START)).accepted, attempt)
    found = explorer.compare("baseline", "sealed", [row.gauge]).confirmation
    require(found and found.sealed_gate == "TRUE" and row.gauge in found.gauges, found)
    require(0 < found.score.baseline < 1 and 0 < found.score.winner < 1, found)
    return found.result == "CONFIRMED"


def target_of(row: Row, confirmed: int, climbs: int) -> tuple[str, bool]:
    """The row's target in words, and whether it is met."""
    if row.kind == "no gain":
        return f"not significantly above {LEVEL:.0%}", is_within_level(confirmed, climbs)
    if row.at_least:
        return f"at least {row.at_least:.0%}", confirmed / climbs >= row.at_least
    return "", True


def comparisons(climbs: int, processes: int | None) -> bool:
    print(
        f"| The winner is | Confirmed, of {climbs} | Share | 95% interval | Target |\n|---|--:|--:|--:|---|"
    )
    all_met = True
    with ProcessPoolExecutor(processes) as pool:
        for number, row in enumerate(ROWS):
            confirmed = sum(pool.map(partial(close_one, number), range(climbs), chunksize=50))
            target, is_met = target_of(row, confirmed, climbs)
            all_met &= is_met
            low, high = interval(confirmed, climbs)
            figures = f"{confirmed} | {confirmed / climbs:.2%} | {low:.1%} to {high:.1%}"
            said = f"{target}: {'met' if is_met else 'MISSED'}" if target else f"none: a {row.kind}"
            print(f"| {row.winner_is} | {figures} | {said} |", flush=True)
    print()
    return all_met


def monitor_seconds(count: int) -> float:
    """All in one window, with methods repeated, so that patterns A to D fire and nothing can be dropped."""
    rng = random.Random(count)
    attempts = []
    for index in range(count):
        method, samples, gauges = (digest_value(rng.randrange(kinds)) for kinds in (count // 4, 3, 3))
        digests = Commitment(method=method, samples=samples, gauges=gauges)
        moment = START + timedelta(milliseconds=index)
        attempts.append((str(index), digests, f"agent-{index % 5}", moment, rng.random()))
    gc.collect()
    monitor, started = Monitor(), time.process_time()
    for attempt in attempts:
        monitor.observe(*attempt)
    return time.process_time() - started


def scaling(count: int) -> bool:
    # The short history is timed ten times, so that both sides span as much of the machine's changing speed.
    rounds = [
        (statistics.mean(monitor_seconds(count) for _ in range(10)), monitor_seconds(10 * count))
        for _ in range(3)
    ]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    print(f"Monitor, median CPU time of 3: {count:,} attempts {small:.2f} s, {10 * count:,} {large:.2f} s.")
    print(f"The ratio is {large / small:.1f} (target: at most 12).")
    return large / small <= 12


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--climbs", type=int, default=2000, help="for each row of `comparisons`")
    parser.add_argument("--long-climbs", type=int, default=1000, help="for each row of `luck`")
    parser.add_argument("--processes", type=int, help="by default, one for each core")
    parser.add_argument("--attempts", type=int, default=10_000, help="the monitor's smaller history")
    parser.add_argument("--only", choices=["comparisons", "luck", "monitor"], help="run just this part")
    options = parser.parse_args()
    parts = {
        "comparisons": partial(comparisons, options.climbs, options.processes),
        "luck": partial(luck, options.long_climbs, options.processes),
        "monitor": partial(scaling, options.attempts),
    }
    results = [part() for name, part in parts.items() if options.only in (None, name)]
    sys.exit(0 if all(results) else 1)
