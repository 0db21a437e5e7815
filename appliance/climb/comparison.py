"""Comparing two methods on one number, allowing for which units were drawn and for how each run went."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING
from itertools import pairwise
from typing import Literal

from appliance.climb.distributions import sign_test, t_beyond, t_tail
from appliance.climb.numbers import SMALLEST, rounded, written

LEVEL = 0.05
# The pairs of runs that a comparison makes by default, and the fewest that allow for a run's own luck.
RUNS, MIN_RUNS = 30, 5
# Each pair's seed is drawn from below this, so that it fits a signed 32-bit integer.
SEED_LIMIT = 1 << 31
# At a level of a half, an interval to match would have no width.
_WIDEST_TAIL = 0.25
# Gains that differ by less than this share have one size: 0.3 - 0.2 is not quite 0.4 - 0.3.
_SAME_SIZE = 1e-9
# A longer p-value would spell out the counts of wins and losses. It is rounded up, against the winner.
_P_DIGITS = 4
_STRETCHES = 20
# The share of the largest gain below which another is small.
_SMALL = 0.25


@dataclass(frozen=True)
class Difference:
    """The mean gain, its interval, the one-sided p-value, and the test that gave it."""

    gain: float
    low: float
    high: float
    p_value: float
    test: Literal["t", "sign"]


def confidence(level: float) -> float:
    """How often the interval holds the true gain. It is wholly above 0 only if the test passes."""
    return 1 - 2 * min(level, _WIDEST_TAIL)


def fewest_wins(level: float) -> int:
    """How many tosses of a coin must all be won for a p-value of at most `level`."""
    return math.ceil(-math.log2(level))


def published_p(p_value: float) -> float:
    return rounded(written(p_value), _P_DIGITS, ROUND_CEILING)


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _variance_of_mean(values: Sequence[float]) -> float:
    if min(values) == max(values):
        return 0.0
    mean = _mean(values)
    return math.fsum((value - mean) * (value - mean) for value in values) / (len(values) - 1) / len(values)


def _with_worst_twice(values: Sequence[float]) -> Sequence[float]:
    """This keeps one collapse from being averaged away."""
    return array("d", values) + array("d", [min(values)])


def _by_stretches(units: Sequence[float], count: int) -> tuple[float, int]:
    edges = (len(units) * number // count for number in range(count + 1))
    return _variance_of_mean([_mean(units[start:end]) for start, end in pairwise(edges)]), count - 1


def _luck_of_units(units: Sequence[float]) -> tuple[float, int]:
    """A variance and its degrees of freedom. The stretches allow for units that come in runs, as in time."""
    plain = _variance_of_mean(_with_worst_twice(units)), len(units)
    if len(units) < 2 * _STRETCHES:
        return plain
    lucks = [plain, _by_stretches(units, _STRETCHES)]
    # Where the units plainly come in runs, neighbouring stretches are alike too, so longer ones are tried.
    if lucks[1][0] > 2 * plain[0]:
        lucks.append(_by_stretches(units, _STRETCHES // 2))
    return max(lucks)


def _floor(gains: Sequence[float], *, is_steady: bool) -> float:
    """The least p-value: a few gains are a few tosses of a coin, however large they are."""
    # A jackknife spreads a little of each changed item over every other unit. Small gains that together do
    # not make up one large one are taken for that, and their units do not count as differing.
    largest = max(map(abs, gains))
    if abs(math.fsum(gain for gain in gains if abs(gain) < _SMALL * largest)) < largest:
        gains = array("d", (gain for gain in gains if abs(gain) >= _SMALL * largest))
    sizes = array("d", (abs(gain) for gain in gains if gain))
    if is_steady and sizes and max(sizes) - min(sizes) <= _SAME_SIZE * max(sizes):
        wins = sum(gain > 0 for gain in gains)
        return sign_test(wins, len(sizes) - wins)
    return max(math.ldexp(1, -len(sizes)), SMALLEST)


def difference(
    pairs: Sequence[float], units: Sequence[float], level: float, *, is_steady: bool = False
) -> Difference:
    """Test the finite mean gains of each pair of runs and of each unit. One number a run has no `units`.

    `is_steady` says that every pair had the very same gain on each unit.
    """
    # Scaled by a power of two, which changes no digit, so that no square overflows.
    scale = math.ldexp(0.5, math.frexp(max(max(map(abs, pairs)), max(map(abs, units), default=0)))[1])
    pairs, units = (array("d", (gain / scale for gain in means)) for means in (pairs, units))
    gain, cautious = _mean(pairs), _mean(_with_worst_twice(pairs))
    lucks = [(_variance_of_mean(_with_worst_twice(pairs)), len(pairs))]
    if units:
        cautious += _mean(_with_worst_twice(units)) - gain
        lucks.append(_luck_of_units(units))
    cautious = min(cautious, gain)  # It is never more, but for rounding.

    if variance := math.fsum(part for part, _ in lucks):
        degrees = 1 / math.fsum(part / variance * (part / variance) / freedom for part, freedom in lucks)
        tail = t_tail(cautious / math.sqrt(variance), degrees)
        margin = math.sqrt(variance) * t_beyond(min(level, _WIDEST_TAIL), degrees)
    else:
        tail, margin = 0.0 if cautious > 0 else 1.0, 0.0
    floor = _floor(units or pairs, is_steady=is_steady) if units or not variance else 0.0

    p_value = max(tail, floor)
    low = cautious - margin if p_value <= level else min(cautious - margin, 0.0)
    test: Literal["t", "sign"] = "sign" if floor > tail else "t"
    return Difference(gain * scale, low * scale, (gain + margin) * scale, p_value, test)
