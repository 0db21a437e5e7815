"""Comparing two methods on one number, allowing for which items were drawn and for how each run went."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING
from typing import Literal

from appliance.climb.distributions import sign_test, t_beyond, t_tail
from appliance.climb.numbers import SMALLEST, rounded, written

LEVEL = 0.05
# At a level of a half, an interval to match would have no width.
_WIDEST_TAIL = 0.25
# Gains that differ by less than this share have one size: 0.3 - 0.2 is not quite 0.4 - 0.3.
_SAME_SIZE = 1e-9
# A longer p-value would spell out the counts of wins and losses. It is rounded up, against the winner.
_P_DIGITS = 4


@dataclass(frozen=True)
class Difference:
    """The mean gain, its interval, and the one-sided p-value. With no `test` there is no p-value."""

    gain: float
    low: float
    high: float
    p_value: float | None
    test: Literal["t", "sign"] | None

    def passes(self, level: float) -> bool:
        return self.p_value is not None and self.p_value <= level and self.gain > 0


def confidence(level: float) -> float:
    """How often the interval holds the true gain. It is wholly above 0 only if the test passes."""
    return 1 - 2 * min(level, _WIDEST_TAIL)


def published_p(p_value: float | None) -> float | None:
    return None if p_value is None else rounded(written(p_value), _P_DIGITS, ROUND_CEILING)


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _variance_of_mean(values: Sequence[float]) -> float:
    if len(set(values)) < 2:
        return 0.0
    mean = _mean(values)
    return math.fsum((value - mean) * (value - mean) for value in values) / (len(values) - 1) / len(values)


def spread(gains: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """For `gains[pair][item]`: their mean, its standard error, and the degrees of freedom."""
    # Scaled by a power of two, which changes no digit, so that no square overflows.
    scale = math.ldexp(0.5, math.frexp(max(max(map(abs, pair)) for pair in gains))[1])
    scaled = [[gain / scale for gain in pair] for pair in gains]
    pair_means, item_means = list(map(_mean, scaled)), list(map(_mean, zip(*scaled, strict=True)))
    a, b = _variance_of_mean(pair_means), _variance_of_mean(item_means)
    if a + b == 0:
        return _mean(pair_means) * scale, 0.0, 0.0
    shares = [(part / (a + b), len(means) - 1) for part, means in ((a, pair_means), (b, item_means)) if part]
    degrees = 1 / math.fsum(share * share / freedom for share, freedom in shares)
    return _mean(pair_means) * scale, math.sqrt(a + b) * scale, degrees


def _t_test(gains: Sequence[Sequence[float]], level: float) -> Difference:
    gain, error, degrees = spread(gains)
    if not error:
        return Difference(gain, gain, gain, None, None)
    margin = error * t_beyond(min(level, _WIDEST_TAIL), degrees)
    return Difference(gain, gain - margin, gain + margin, t_tail(gain / error, degrees), "t")


def _with_p(found: Difference, p_value: float, test: Literal["t", "sign"], level: float) -> Difference:
    """Where a p-value other than the t-test's own cannot rule out luck, the interval reaches down to 0."""
    low = min(found.low, 0.0) if p_value > level else found.low
    return replace(found, low=low, p_value=p_value, test=test)


def _by_signs(found: Difference, gains: Sequence[float], level: float) -> Difference:
    p_value = sign_test(sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains))
    return _with_p(found, p_value, "sign", level)


def compare_items(gains: Sequence[Sequence[float]], level: float) -> Difference:
    """`gains[pair][item]` is the finite gain on one item in one pair of runs."""
    found, first = _t_test(gains, level), gains[0]
    sizes = [abs(gain) for gain in first if gain] or [0.0]
    if all(pair == first for pair in gains) and max(sizes) - min(sizes) <= _SAME_SIZE * max(sizes):
        return _by_signs(found, first, level)
    # A few items that differ are a few tosses of a coin, however large their gains.
    floor = max(math.ldexp(1, -sum(map(any, zip(*gains, strict=True)))), SMALLEST)
    if found.p_value is None:  # Every pair and every item has the same mean.
        return _by_signs(found, [found.gain] * min(len(gains), len(first)), level)
    return _with_p(found, max(found.p_value, floor), "t", level)


def compare_numbers(gains: Sequence[float], level: float, *, varies: bool) -> Difference:
    """One finite gain for each pair of runs. `varies` is whether either method's own number ever changed."""
    found = _t_test([[gain] for gain in gains], level)
    # The same gain under every seed, from numbers that do follow the seed, is that many wins.
    return _by_signs(found, gains, level) if found.p_value is None and varies else found
