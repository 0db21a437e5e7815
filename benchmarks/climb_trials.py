"""Counting trials: that each went as planned, and what their count says of the true rate."""

import math
from statistics import NormalDist

from appliance.climb.comparison import LEVEL


def require(held: object, record: object) -> None:
    """A trial that went wrong must not count as one that luck lost."""
    if not held:
        raise RuntimeError(f"a trial did not go as planned: {record}")


def interval(wins: int, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval for the true rate."""
    z = NormalDist().inv_cdf(0.975)
    centre, margin = wins + z * z / 2, z * math.sqrt(wins * (trials - wins) / trials + z * z / 4)
    return max(centre - margin, 0) / (trials + z * z), (centre + margin) / (trials + z * z)


def is_within_level(wins: int, trials: int) -> bool:
    """Whether a true rate of `LEVEL` would give so many wins, or more, over 1 time in 20."""

    def chance_of(count: int) -> float:
        ways = math.log(math.comb(trials, count))
        return math.exp(ways + count * math.log(LEVEL) + (trials - count) * math.log1p(-LEVEL))

    return 1 - math.fsum(map(chance_of, range(wins))) > 0.05
