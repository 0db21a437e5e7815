"""What a scorer reported: an aggregate for each gauge, and any per-item values behind it."""

import math
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from appliance.climb.numbers import finite
from appliance.climb.plan import Plan


@dataclass(frozen=True)
class Scores:
    """`gauges` holds the plan's gauges that came out as finite numbers. `items` is never published."""

    gauges: dict[str, float]
    items: dict[str, Sequence[float]] = field(default_factory=dict, repr=False)
    # Whether rounding changed a gauge.
    was_rounded: bool = False
    # For the agent, where the plan has `feedback`.
    message: str | None = field(default=None, repr=False)


def _mean(items: Sequence[Any]) -> float | None:
    """With true and false as 1 and 0. None unless there are items, each a finite number."""
    if not set(map(type, items)) <= {int, float, bool} and any(
        finite(item) is None and not isinstance(item, bool) for item in items
    ):
        return None
    try:
        return finite(math.fsum(items) / len(items))
    except (OverflowError, ValueError, ZeroDivisionError):
        return None


def gather(plan: Plan, reported: Mapping[str, object]) -> Scores:
    """The plan's gauges among `reported`. A list counts as its mean, and one bad item spoils it."""
    scores = Scores({})
    for name in plan.names:
        value = reported.get(name)
        if not isinstance(value, list | tuple):
            if (number := finite(value)) is not None:
                scores.gauges[name] = number
        elif (number := _mean(value)) is not None:
            scores.gauges[name], scores.items[name] = number, array("d", value)
    return scores
