"""Simulated pairs of methods, whose true difference is known, for `climb_library` to compare.

A world draws a set of items, and returns a function that makes one run of the baseline or the winner on it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from appliance.climb import Gauge

ITEMS = 1000

# Told whether it is the winner that runs. Returns an array of per-item values, or one number.
Run = Callable[[bool], Any]


def regression(rng: Generator, *, seeds_are_fixed: bool = False) -> Run:
    """The same code. Its fitted slope varies between runs, or only between the two methods."""
    x, noise, fixed = rng.normal(size=ITEMS), rng.normal(size=ITEMS), rng.normal(0, 0.3, 2)

    def run(is_winner: bool) -> Any:
        slope_error = fixed[int(is_winner)] if seeds_are_fixed else rng.normal(0, 0.3)
        return -((noise + slope_error * x) ** 2)

    return run


def classifier(rng: Generator, *, gain: float = 0.0, bad_runs: float = 0.0, luck: float = 0.03) -> Run:
    """About 70% right, give or take `luck` in each run. In a bad run the winner loses 40 points."""
    difficulty = rng.random(ITEMS)

    def run(is_winner: bool) -> Any:
        skill = 0.7 + rng.normal(0, luck)
        if is_winner:
            skill += -0.4 if rng.random() < bad_runs else gain
        return difficulty < skill

    return run


def _steady(baseline: Any, winner: Any) -> Run:
    return lambda is_winner: winner if is_winner else baseline


def pass_or_fail(rng: Generator, *, gain: float = 0.0) -> Run:
    return _steady(rng.random(ITEMS) < 0.5, rng.random(ITEMS) < 0.5 + gain)


def item_noise(rng: Generator) -> Run:
    return _steady(rng.normal(size=ITEMS), rng.normal(size=ITEMS))


def losses(rng: Generator, *, share: float, size: float) -> Run:
    """The winner loses `size` on this share of the items, and gains about 0.01 on the rest."""
    baseline = rng.normal(size=ITEMS)
    return _steady(
        baseline, baseline + np.where(rng.random(ITEMS) < share, -size, rng.normal(0.01, 0.005, ITEMS))
    )


def mended_tail(rng: Generator) -> Run:
    """The baseline's error is large on 2% of the items. Elsewhere the two are alike."""
    tail = np.where(rng.random(ITEMS) < 0.02, rng.normal(5, 1, ITEMS), 0)
    return _steady(-((rng.normal(0, 0.1, ITEMS) + tail) ** 2), -(rng.normal(0, 0.1, ITEMS) ** 2))


def timing(rng: Generator, *, speed_up: float = 1.0) -> Run:
    """10% noise, and in one run of ten a spike of half as long again."""

    def run(is_winner: bool) -> Any:
        seconds = rng.lognormal(0, 0.1) * (1.5 if rng.random() < 0.1 else 1)
        return np.float64(seconds / speed_up if is_winner else seconds)

    return run


@dataclass(frozen=True)
class Row:
    """A row with no `target` is reported: it shows a limit of the test, or its power."""

    winner_is: str
    world: Callable[[Generator], Run]
    target: Literal["about 5% at most", "never", "at least 95%"] | None = None
    pairs: int = 5
    gauge: str = "value"


GAUGES = {"value": Gauge(floor=-100, target=100), "wall_seconds": Gauge(floor=100, target=0)}

ROWS = [
    Row("the same code: a regression whose slope varies between runs", regression, "about 5% at most"),
    Row("the same code: a classifier whose skill varies between runs", classifier, "about 5% at most"),
    Row("no better: item noise, pass or fail", pass_or_fail, "about 5% at most"),
    Row("no better: item noise, continuous", item_noise, "about 5% at most"),
    *(Row("as fast", timing, "about 5% at most", pairs, "wall_seconds") for pairs in (5, 10, 20)),
    Row("worse: +0.01 on 60% of items, -0.05 on the rest", partial(losses, share=0.4, size=0.05), "never"),
    Row("better: it mends the 2% of items that carry the error", mended_tail, "at least 95%"),
    Row("better by 10 points, pass or fail", partial(pass_or_fail, gain=0.1), "at least 95%"),
    Row("no better: small gains, large losses on 2% of items", partial(losses, share=0.02, size=0.49)),
    Row("no better: small gains, large losses on 0.2% of items", partial(losses, share=0.002, size=4.99)),
    Row(
        "worse: it gains 2 points, but loses 40 in one run of ten",
        partial(classifier, gain=0.02, bad_runs=0.1, luck=0.003),
    ),
    Row("the same code, with another seed fixed in it", partial(regression, seeds_are_fixed=True)),
    *(
        Row("1.2 times as fast", partial(timing, speed_up=1.2), None, pairs, "wall_seconds")
        for pairs in (5, 10, 20)
    ),
]
