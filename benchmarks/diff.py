"""Does a diff's CPU time grow only with the length of crafted files? Needs no engine."""

import argparse
import difflib
import random
import sys
import time
from collections.abc import Callable

from appliance.core.diff import hunks
from benchmarks.timing import judge

Sides = tuple[list[int], list[int]]


def every_other_changed(rows: int, _: random.Random) -> Sides:
    """Each line is as common as it can be before `difflib` passes over it, which is its worst case."""
    old = [number % 100 for number in range(rows)]
    return old, [line if number % 2 else -1 - number for number, line in enumerate(old)]


def drawn_from(kinds: int) -> Callable[[int, random.Random], Sides]:
    return lambda rows, rng: (rng.choices(range(kinds), k=rows), rng.choices(range(kinds), k=rows))


def nearly_all_alike(rows: int, rng: random.Random) -> Sides:
    """Every alignment matches for a long way."""
    return rng.choices([0, 1], [50, 1], k=rows), rng.choices([0, 1], [50, 1], k=rows)


SHAPES: dict[str, Callable[[int, random.Random], Sides]] = {
    "every other row changed": every_other_changed,
    "random, of 2 rows": drawn_from(2),
    "random, of 200 rows": drawn_from(200),
    "nearly all alike": nearly_all_alike,
    "pairs, reversed": lambda rows, _: ([n // 2 for n in range(rows)], [n // 2 for n in range(rows)][::-1]),
    "shuffled": lambda rows, rng: (list(range(rows)), rng.sample(range(rows), rows)),
}


def cpu_seconds(compare: Callable[[list[str], list[str]], object], sides: Sides) -> float:
    old, new = ([f"row {line}\n" for line in side] for side in sides)
    started = time.process_time()
    compare(old, new)
    return time.process_time() - started


def ours(old: list[str], new: list[str]) -> object:
    return list(hunks(old, new, 3))


def standard(old: list[str], new: list[str]) -> object:
    return list(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4000)
    rows = parser.parse_args().rows
    print(f"| CPU seconds | difflib, {rows:,} rows | {rows:,} rows | {10 * rows:,} rows |\n|---|--:|--:|--:|")
    slowest = [0.0, 0.0]
    for name, shape in SHAPES.items():
        sides = [shape(count, random.Random(0)) for count in (rows, 10 * rows)]
        short, long = (cpu_seconds(ours, each) for each in sides)
        print(f"| {name} | {cpu_seconds(standard, sides[0]):.2f} | {short:.2f} | {long:.2f} |", flush=True)
        slowest = [max(slowest[0], short), max(slowest[1], long)]
    sys.exit(not judge("Ten times the rows take at most 20 times as long", slowest[1] <= 20 * slowest[0]))
