"""From a baseline's rehearsed runs: how it varies, and roughly how large a gain a plan could confirm."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from appliance.climb.comparison import spread
from appliance.climb.description import fewest_wins
from appliance.climb.distributions import t_beyond
from appliance.climb.numbers import mean
from appliance.climb.plan import WALL_SECONDS
from appliance.climb.protocol import RUNS, Protocol
from appliance.climb.scores import Scores
from appliance.experiment.wording import figure

# How often a gain of the estimated size would be missed.
_MISSED = 0.2
_SHORTEST_SECONDS = 1e-4

ASSUMPTIONS = (
    "That is a gain which would pass about 4 times in 5. It is rough, and assumes a sealed set like this one "
    "in size and kind, a winner whose runs vary as the baseline's do but independently of them, and gains "
    "that differ between items as much as the baseline's own values do."
)
NEVER_VARIED = (
    "the baseline never varied between runs. If it uses chance, seed that from stdin: with seeds fixed in "
    "the code, an answer holds for those seeds only"
)


@dataclass(frozen=True)
class Reach:
    """`deviation` is between runs. `gain` is a speed-up for a time, and None if nothing varied at all."""

    mean: float
    deviation: float
    varies: bool
    items: int | None
    gain: float | None


def _deviation(values: Sequence[float]) -> float:
    return spread([[value] for value in values])[1] * math.sqrt(len(values))


def estimate(name: str, runs: Sequence[Scores], pairs: int, level: float) -> Reach:
    """For a comparison of `pairs` pairs. Raises ValueError, saying why, if these runs could not be in one."""
    if any(name not in run.gauges for run in runs):
        raise ValueError("it was missing, or not finite, in a run")
    lists = [run.items.get(name, ()) for run in runs]
    if len(set(map(len, lists))) > 1:
        raise ValueError("it did not come out as lists of one length in every run")
    values, items = [run.gauges[name] for run in runs], len(lists[0])
    tested = [math.log(max(value, _SHORTEST_SECONDS)) for value in values] if name == WALL_SECONDS else values
    # The comparison's two standard errors, each with its degrees of freedom. A pair has two runs' luck.
    errors = [(_deviation(tested) * math.sqrt(2 / pairs), pairs - 1)] if pairs > 1 else []
    if items > 1:
        errors.append((spread([[mean(item) for item in zip(*lists, strict=True)]])[1], items - 1))
    gain = None
    if 0 < (error := math.hypot(*(part for part, _ in errors))) < math.inf:
        degrees = 1 / sum((part / error) ** 4 / freedom for part, freedom in errors)
        gain = error * (t_beyond(min(level, 0.25), degrees) + t_beyond(_MISSED, degrees))
        if name == WALL_SECONDS:
            gain = math.exp(min(gain, 700))
    varies = len(set(values)) > 1 or any(each != lists[0] for each in lists)
    return Reach(mean(values), _deviation(values), varies, items or None, gain)


def _why_nothing(reach: Reach, level: float) -> str | None:
    if reach.items and reach.items < fewest_wins(level):
        return f"at level {level:g}, {fewest_wins(level)} items must differ, and it has {reach.items}"
    if reach.items or reach.gain:
        return None
    if reach.varies:
        return "it is one number, and runs = 1"
    return "it is one number that never varies; have the scorer give per-item values"


def confirmable(name: str, reach: Reach, level: float) -> str:
    """What the gauge could confirm, in a few words."""
    if _why_nothing(reach, level):
        return "nothing"
    if name == WALL_SECONDS:
        return f"about {figure(reach.gain, digits=3)} times as fast"
    size = f"a gain of about {figure(reach.gain, digits=2)}" if reach.gain else "a gain"
    return f"{size}, over {fewest_wins(level)} or more items" if reach.items else size


def is_steady(found: dict[str, Reach]) -> bool:
    return not any(reach.varies for reach in found.values())


def needs_chance(protocol: Protocol, found: dict[str, Reach]) -> bool:
    """Whether the plan counts on runs that vary. Per-item values of a method with no chance in it do not."""
    return bool(protocol.rematch) or not any(reach.items for reach in found.values())


def spread_warnings(protocol: Protocol, found: dict[str, Reach]) -> Iterator[str]:
    """What the baseline's runs show to be amiss with a plan that makes comparisons."""
    if is_steady(found) and needs_chance(protocol, found):
        yield NEVER_VARIED
    elif not (is_steady(found) or protocol.rematch):
        yield f"the baseline varies between runs, so one lucky run can be accepted; consider rematch = {RUNS}"
    if not (sealed := protocol.sealed):
        return
    for name in filter(found.__contains__, sealed.confirm_gauges):
        reach, gauge = found[name], protocol.plan.gauges[name]
        left = (gauge.target - reach.mean) * gauge.direction
        if cause := _why_nothing(reach, sealed.level):
            yield f"{name} could confirm nothing: {cause}"
        elif name != WALL_SECONDS and not gauge.beyond_target and 0 < left < (reach.gain or 0):
            yield (
                f"{name} is only {figure(left, digits=2)} from its target, less than the gain that could be "
                "confirmed; use more items or more runs"
            )
