"""What a comparison keeps of its runs. It grows with the pairs plus the units, never with their product."""

import math
import operator
from array import array
from collections.abc import Sequence
from typing import Self

from pydantic import ConfigDict

from appliance.climb.plan import WALL_SECONDS, Plan
from appliance.climb.scores import Scores
from appliance.core.canonical import digest_bytes
from appliance.core.model import Model

# A comparison that shows no gain after this many pairs stops there. None stops early for success.
FUTILE_AFTER = 10
# The worker's clock has this step, so that no time of its own is 0.
SHORTEST_SECONDS = 1e-4


class _Packed(Model):
    """Its `bytes` fields are arrays of floats."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


def _floats(data: bytes) -> Sequence[float]:
    return array("d", data)


class Gains(_Packed):
    """One gauge's mean gain in each pair, and the sum of its gains on each unit. One number has no units."""

    pairs: tuple[float, ...] = ()
    sums: bytes = b""
    # A digest for each distinct list of gains that a pair has had.
    shapes: frozenset[str] = frozenset()

    @property
    def units(self) -> Sequence[float]:
        return array("d", (total / len(self.pairs) for total in _floats(self.sums)))


class Run(_Packed):
    """`units` has the lists of the tested gauges, until the run is paired. `shape` then stands for them."""

    gauges: dict[str, float]
    shape: str
    units: dict[str, bytes]


class Tally(_Packed):
    """`faults` says, in words that may be published, why a gauge cannot be tested."""

    names: tuple[str, ...]
    baseline: tuple[Run, ...] = ()
    winner: tuple[Run, ...] = ()
    gains: dict[str, Gains] = {}  # noqa: RUF012
    faults: dict[str, str] = {}  # noqa: RUF012

    @property
    def pairs(self) -> int:
        return min(len(self.baseline), len(self.winner))

    @property
    def is_futile(self) -> bool:
        """Whether to stop here, since more pairs would not make it a yes."""
        if len(self.baseline) == len(self.winner) == FUTILE_AFTER:
            return bool(self.faults) or any(sum(each.pairs) <= 0 for each in self.gains.values())
        return bool(self.faults)

    def with_run(self, plan: Plan, scores: Scores, *, is_winner: bool) -> Self:
        """The tally after one more run. The two runs of a pair come in either order."""
        units = {
            name: array("d", scores.items[name]).tobytes() for name in self.names if name in scores.items
        }
        # A time varies whatever the method does, so it says nothing of seeds.
        untimed = (units.get(name, b"") for name in self.names if not plan.is_time(name))
        run = Run(gauges=scores.gauges, shape=digest_bytes(b"".join(untimed)), units=units)
        side = "winner" if is_winner else "baseline"
        tally = self.model_copy(update={side: (*getattr(self, side), run)})
        return tally._paired(plan) if len(tally.baseline) == len(tally.winner) else tally

    def _paired(self, plan: Plan) -> Self:
        gains, faults, before, after = {}, dict(self.faults), self.baseline[-1], self.winner[-1]
        for name in self.names:
            if name not in faults:
                try:
                    gains[name] = _added(self.gains.get(name, Gains()), plan, name, before, after)
                except ValueError as error:
                    faults[name] = f"{name} {error}"
        baseline, winner = (
            (*runs[:-1], runs[-1].model_copy(update={"units": {}})) for runs in (self.baseline, self.winner)
        )
        return self.model_copy(
            update={"baseline": baseline, "winner": winner, "gains": gains, "faults": faults}
        )


def _values(plan: Plan, name: str, run: Run) -> Sequence[float]:
    """A time becomes its logarithm, so that a difference is a ratio."""
    if name not in run.gauges:
        raise ValueError("was missing, or not finite, in a run")
    values = _floats(run.units[name]) if name in run.units else [run.gauges[name]]
    if not plan.is_time(name):
        return values
    if name == WALL_SECONDS:
        values = [max(value, SHORTEST_SECONDS) for value in values]
    if min(values) <= 0:
        raise ValueError("is a time, and was not above 0 in a run")
    return array("d", map(math.log, values))


def _added(so_far: Gains, plan: Plan, name: str, before: Run, after: Run) -> Gains:
    old, new = _values(plan, name, before), _values(plan, name, after)
    size = len(before.units.get(name, b""))
    if size != len(after.units.get(name, b"")) or (so_far.pairs and size != len(so_far.sums)):
        raise ValueError("did not come out as lists of one length in every run")
    gains = array("d", map(operator.sub, *((new, old) if plan.gauges[name].direction > 0 else (old, new))))
    sums = array("d", map(operator.add, _floats(so_far.sums), gains)) if so_far.sums else gains
    if not math.isfinite(sum(map(abs, sums)) + sum(map(abs, gains))):
        raise ValueError("has values too large to subtract")
    return Gains(
        pairs=(*so_far.pairs, math.fsum(gains) / len(gains)),
        sums=sums.tobytes() if size else b"",
        shapes=so_far.shapes | {digest_bytes(gains.tobytes())},
    )
