"""Is the referee honest about luck, and does its monitor scale? Needs no engine.

`comparisons` closes climbs in the worlds of `climb_worlds`, each with 1,000 sealed items or a time.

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
from appliance.core.canonical import digest_value
from benchmarks.climb_worlds import GAUGES, ROWS, Row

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


def chance_of_at_least(count: int, runs: int, rate: float) -> float:
    below, term = 0.0, (1 - rate) ** runs
    for hits in range(count):
        below += term
        term *= (runs - hits) / (hits + 1) * rate / (1 - rate)
    return 1 - below


def luck(runs: int) -> bool:
    print(f"| Tries that are real | Open gain | Sealed gain | Confirmed, of {runs} runs |\n|---|---|---|---|")
    confirmed = {}
    for share in 0.0, 0.05, 0.1:
        with ProcessPoolExecutor() as pool:
            opened, sealed, results = zip(*pool.map(partial(simulate, share), range(runs)), strict=True)
        confirmed[share] = sum(results)
        gains = " | ".join(f"{100 * statistics.mean(each):.1f} points" for each in (opened, sealed))
        print(f"| {share:.0%} | {gains} | {confirmed[share] / runs:.1%} |", flush=True)
    excess = chance_of_at_least(confirmed[0.0], runs, 0.05)
    print(f"\nOn noise, a rate of 5% confirms this many with chance {excess:.2f} (target: over 0.05).")
    print(f"With 10% real tries, {confirmed[0.1] / runs:.1%} are confirmed (target: at least 95%).")
    return excess > 0.05 and confirmed[0.1] >= 0.95 * runs


def close_one(number: int, seed: int) -> tuple[bool, bool]:
    """One climb in the world of that row: whether it was confirmed, and whether its mean was better."""
    row, rng = ROWS[number], np.random.default_rng([number, seed])
    sets = {"open": row.world(rng), "sealed": row.world(rng)}
    totals = {"baseline": 0.0, "winner": 0.0}

    def score(method: str, samples: str) -> dict[str, Any]:
        values = sets[samples](method == "winner")
        if samples == "sealed":
            totals[method] += values.sum()
        return {row.gauge: values.tolist()}

    gauge = GAUGES[row.gauge]
    explorer = Explorer(Plan(gauges={row.gauge: gauge}), "open", score, scorer_id="simulation")
    assert explorer.attempt("winner", now=START).accepted
    confirmation = explorer.compare("baseline", "sealed", [row.gauge], runs=row.pairs).confirmation
    # A comparison that could not be made would pass for a refusal to confirm.
    assert confirmation and confirmation.sealed_gate == "TRUE" and row.gauge in confirmation.gauges
    return confirmation.result == "CONFIRMED", gauge.direction * (totals["winner"] - totals["baseline"]) > 0


def meets_target(row: Row, confirmed: int, runs: int) -> bool:
    if row.target == "about 5% at most":
        # At 0.01 for each of seven rows, a sound test fails one of them by chance about once in 15.
        return chance_of_at_least(confirmed, runs, 0.05) > 0.01
    if row.target == "never":
        return confirmed == 0
    return row.target is None or confirmed >= 0.95 * runs


def comparisons(runs: int) -> bool:
    print(f"| The winner is | Pairs | Confirmed, of {runs} | Target |\n|---|---|---|---|")
    met, no_better, wrongly = [], 0, 0
    with ProcessPoolExecutor() as pool:
        for number, row in enumerate(ROWS):
            results = list(pool.map(partial(close_one, number), range(runs), chunksize=50))
            confirmed = sum(is_confirmed for is_confirmed, _ in results)
            no_better += sum(not is_better for _, is_better in results)
            wrongly += results.count((True, False))
            met.append(meets_target(row, confirmed, runs))
            target = f"{row.target}: {'met' if met[-1] else 'MISSED'}" if row.target else "reported"
            print(f"| {row.winner_is} | {row.pairs} | {confirmed / runs:.1%} | {target} |", flush=True)
    print(
        f"\nOf {no_better} winners whose sealed mean was no better, {wrongly} were confirmed (target: 0).\n"
    )
    return all(met) and not wrongly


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
    parser.add_argument("--runs", type=int, default=1000, help="simulated climbs for each row")
    parser.add_argument("--attempts", type=int, default=10_000, help="the monitor's smaller history")
    parser.add_argument("--only", choices=["comparisons", "luck", "monitor"], help="run just this part")
    options = parser.parse_args()
    parts = {
        "comparisons": partial(comparisons, options.runs),
        "luck": partial(luck, options.runs),
        "monitor": partial(scaling, options.attempts),
    }
    results = [part() for name, part in parts.items() if options.only in (None, name)]
    sys.exit(0 if all(results) else 1)
