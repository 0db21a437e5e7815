"""Simulated pairs of methods, whose true difference is known, for `climb_library` to compare.

A world draws a set of items, and returns a function that makes one run of the baseline or the winner on it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any, Literal

import numpy as np
from numpy.random import Generator

from appliance import scorekit
from appliance.climb import Gauge

ITEMS, AUC_ITEMS, PATIENTS = 1000, 400, 20
# What a collapse costs, and how little the other runs vary.
COLLAPSE, SLIGHT_LUCK = 0.4, 0.003

# Told whether it is the winner that runs. Returns what a scorer would: a value for each unit, or a time.
Run = Callable[[bool], list[float] | float]


def _steady(baseline: Any, winner: Any, score: Callable[[list[Any]], list[float]] = list) -> Run:
    """Methods that give these arrays in every run."""
    return cache(lambda is_winner: score((winner if is_winner else baseline).tolist()))


def classifier(rng: Generator, *, gain: float = 0.0, collapses: float = 0.0, luck: float = 0.03) -> Run:
    """About 70% right, give or take `luck` in each run. The winner gains, or collapses in a share of runs."""
    difficulty = rng.random(ITEMS)

    def run(is_winner: bool) -> list[float]:
        skill = rng.normal(0.7, luck)
        if is_winner:
            skill += -COLLAPSE if rng.random() < collapses else gain
        return (difficulty < skill).tolist()

    return run


def collapsing(rng: Generator, *, share: float) -> Run:
    """The winner's gain in its other runs just makes up for this share of collapses."""
    return classifier(rng, gain=COLLAPSE * share / (1 - share), collapses=share, luck=SLIGHT_LUCK)


def pass_or_fail(rng: Generator, *, mended: float, broken: float) -> Run:
    """The baseline passes 85% of the items, of which the winner breaks some. It mends some of the others."""
    place = rng.random(ITEMS)
    return _steady(place < 0.85, (broken <= place) & (place < 0.85 + mended))


def rare_losses(rng: Generator, *, share: float) -> Run:
    """The winner gains about 0.01 on most items, and loses as much in all on this share of them."""
    baseline, loss = rng.normal(size=ITEMS), 0.01 * (1 - share) / share
    change = np.where(rng.random(ITEMS) < share, -loss, rng.normal(0.01, 0.005, ITEMS))
    return _steady(baseline, baseline + change)


def patients(rng: Generator, *, rows: Literal["grouped", "together", "shuffled"]) -> Run:
    """Patients have unequal numbers of rows. Each suits one method better, by about 7 points."""
    weights = rng.lognormal(0, 0.5, PATIENTS)
    patient = np.repeat(np.arange(PATIENTS), 1 + rng.multinomial(ITEMS - PATIENTS, weights / weights.sum()))
    if rows == "shuffled":
        rng.shuffle(patient)
    ease, edge = rng.uniform(0.55, 0.85, PATIENTS)[patient], rng.normal(0, 0.07, PATIENTS)[patient]
    difficulty = rng.random(ITEMS)
    by_patient = partial(scorekit.jackknife, scorekit.accuracy, [True] * ITEMS, groups=patient.tolist())
    right = difficulty < ease - edge / 2, difficulty < ease + edge / 2
    return _steady(*right, by_patient if rows == "grouped" else list)


def time_series(rng: Generator, *, autocorrelation: float) -> Run:
    """Absolute errors. The shared noise and each method's own error all follow their last value."""

    def series() -> Any:
        first, *shocks = rng.normal(size=ITEMS).tolist()
        fresh = math.sqrt(1 - autocorrelation**2)
        values = accumulate(shocks, lambda last, shock: autocorrelation * last + fresh * shock, initial=first)
        return np.fromiter(values, float)

    noise = series()
    return _steady(-abs(noise + series() / 2), -abs(noise + series() / 2))


def ranking(rng: Generator, *, gain: float = 0.0, luck: float = 0.0) -> Run:
    """AUC, with 30% of the items positive. These stand out by 1 standard deviation, and the winner's `gain`.

    The methods share 80% of their noise.
    """
    labels, shared = rng.random(AUC_ITEMS) < 0.3, rng.normal(0, math.sqrt(0.8), AUC_ITEMS)
    answers = [shared + rng.normal(0, math.sqrt(0.2), AUC_ITEMS) + labels * apart for apart in (1, 1 + gain)]
    score = partial(scorekit.jackknife, scorekit.auc(True), labels.tolist())
    if not luck:
        return _steady(*answers, score)
    return lambda is_winner: score(rng.normal(answers[is_winner], luck).tolist())


def sorted_by_label(rng: Generator, *, sizes: list[int], gain: float) -> Run:
    """Balanced accuracy, in a file with classes of these sizes one after another.

    The winner gains recall in the first class, from 0.5. Elsewhere both are 85% right, and 5% of rows differ.
    """
    labels, place = np.repeat(np.arange(len(sizes)), sizes), rng.random(sum(sizes))
    baseline = np.where(labels == 0, place < 0.5, place < 0.85)
    winner = np.where(labels == 0, place < 0.5 + gain, (place >= 0.025) & (place < 0.875))
    answers = (np.where(is_right, labels, (labels + 1) % len(sizes)) for is_right in (baseline, winner))
    return _steady(*answers, partial(scorekit.jackknife, scorekit.balanced_accuracy, labels.tolist()))


def timing(rng: Generator, *, speed_up: float) -> Run:
    """10% noise, and in one run of ten a spike of half as long again."""

    def run(is_winner: bool) -> float:
        seconds = rng.lognormal(0, 0.1) * (1.5 if rng.random() < 0.1 else 1)
        return seconds / speed_up if is_winner else seconds

    return run


@dataclass(frozen=True)
class Row:
    """With no true gain, the test should hold its level, unless the row is one of its known limits.

    With one, it should confirm the share `at_least`.
    """

    winner_is: str
    world: Callable[[Generator], Run]
    kind: Literal["no gain", "limit", "gain"]
    at_least: float | None = None
    gauge: str = "value"


# Far wider than any mean, so that neither the gate nor the clamp of a score decides a climb.
GAUGES = {"value": Gauge(floor=-10, target=10), "wall_seconds": Gauge(floor=10, target=0)}

ROWS = [
    Row("the same code, varying between runs", classifier, "no gain"),
    Row("no better, pass or fail", partial(pass_or_fail, mended=0.05, broken=0.05), "no gain"),
    Row(
        "worse: it gains 2 points, but loses 40 in one run of ten",
        partial(classifier, gain=0.02, collapses=0.1, luck=SLIGHT_LUCK),
        "no gain",
    ),
    *(
        Row(
            f"equal in the mean, with a collapse in {share:.0%} of runs",
            partial(collapsing, share=share),
            kind,
        )
        for share, kind in ((0.2, "no gain"), (0.1, "no gain"), (0.05, "limit"), (0.02, "limit"))
    ),
    Row("no better: large losses on 0.3% of items", partial(rare_losses, share=0.003), "no gain"),
    Row("no better: large losses on 0.2% of items", partial(rare_losses, share=0.002), "limit"),
    Row("no better: 20 patients, groups given", partial(patients, rows="grouped"), "no gain"),
    Row("no better: 20 patients, no groups, rows together", partial(patients, rows="together"), "limit"),
    Row("no better: 20 patients, no groups, rows shuffled", partial(patients, rows="shuffled"), "limit"),
    Row(
        "no better: a time series, autocorrelation 0.9", partial(time_series, autocorrelation=0.9), "no gain"
    ),
    Row(
        "no better: a time series, autocorrelation 0.99", partial(time_series, autocorrelation=0.99), "limit"
    ),
    Row("no better: AUC with slight run noise", partial(ranking, luck=0.02), "no gain"),
    Row("1.2 times as fast", partial(timing, speed_up=1.2), "gain", 0.95, "wall_seconds"),
    Row("better by 3 points, varying between runs", partial(classifier, gain=0.03), "gain", 0.9),
    Row(
        "better by 3 points, the same in every run", partial(pass_or_fail, mended=0.065, broken=0.035), "gain"
    ),
    Row("better in AUC, 0.76 to 0.80, the same in every run", partial(ranking, gain=0.2), "gain"),
    Row(
        "better by 40 points of recall on 3% of rows, sorted by label",
        partial(sorted_by_label, sizes=[30, 970], gain=0.4),
        "gain",
        0.9,
    ),
    Row(
        "better by 30 points on one class of ten, sorted by label",
        partial(sorted_by_label, sizes=[100] * 10, gain=0.3),
        "gain",
        0.9,
    ),
]
