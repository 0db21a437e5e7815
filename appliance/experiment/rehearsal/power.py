"""From a baseline's rehearsed runs: how it varies, and roughly how large a gain a plan could confirm."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev

from appliance.climb.comparison import LEVEL, MIN_RUNS, RUNS, difference, fewest_wins
from appliance.climb.scores import Scores
from appliance.climb.signed_plan import SignedPlan
from appliance.climb.tally import SHORTEST_SECONDS
from appliance.experiment.render.tables import table
from appliance.experiment.text import figure

# How often a gain of the estimated size would be missed.
_MISSED = 0.2

_ASSUMPTIONS = (
    "That is a gain which would pass about 4 times in 5. It is rough, and assumes a sealed set like this one "
    "in size and kind, a winner whose runs vary as the baseline's do but independently of them, and gains "
    "that differ between units as much as the baseline's own values do."
)
_NEVER_VARIED = (
    "the baseline never varied between runs. If it uses chance, seed that from stdin: with seeds fixed in "
    "the code, an answer holds for those seeds only"
)


@dataclass(frozen=True)
class PowerEstimate:
    """A gauge's spread between runs, and the `gain` that could be confirmed: a speed-up, for a time."""

    mean: float
    deviation: float
    varies: bool
    units: int | None
    is_time: bool
    gain: float | None


def _confirmable_gain(runs: Sequence[Sequence[float]], pairs: int, level: float) -> float | None:
    """The least gain that would usually be confirmed, or None if nothing varies.

    Each run is its values for the units, or its one number. The real test is put to a typical comparison
    with no gain. A winner must make up that one's lower bound, and a little more to outweigh bad luck.
    """
    normal, means = NormalDist(), [fmean(run) for run in runs]
    # A pair has two runs' luck.
    deviation, centre = stdev(means) * math.sqrt(2), fmean(means)
    by_pair = [deviation * normal.inv_cdf((n + 0.625) / (pairs + 0.25)) for n in range(pairs)]
    by_unit = [fmean(unit) - centre for unit in zip(*runs, strict=True)] if len(runs[0]) > 1 else []
    if not all(map(math.isfinite, [*by_pair, *by_unit])):
        raise OverflowError
    if len(set(by_pair)) == 1 and len(set(by_unit)) <= 1:
        return None
    found = difference(by_pair, by_unit, level)
    return found.high * normal.inv_cdf(_MISSED) / normal.inv_cdf(level) - found.low


def estimate(name: str, runs: Sequence[Scores], pairs: int, level: float, *, is_time: bool) -> PowerEstimate:
    """One gauge's estimate for `pairs` pairs. Raises ValueError if these runs could not be compared."""
    if any(name not in run.gauges for run in runs):
        raise ValueError("it was missing, or not finite, in a run")
    lists = [run.items.get(name, ()) for run in runs]
    if len(set(map(len, lists))) > 1:
        raise ValueError("it did not come out as lists of one length in every run")
    values = [run.gauges[name] for run in runs]
    tested = lists if lists[0] else [[value] for value in values]
    varies = any(run != tested[0] for run in tested)
    if is_time:
        tested = [[math.log(max(value, SHORTEST_SECONDS)) for value in run] for run in tested]
    try:
        gain = _confirmable_gain(tested, pairs, level)
        if gain and is_time:
            gain = math.exp(gain)
        return PowerEstimate(fmean(values), stdev(values), varies, len(lists[0]) or None, is_time, gain)
    except OverflowError:
        raise ValueError("its values are too large to compare") from None


def _why_nothing(found: PowerEstimate, level: float) -> str | None:
    if not (found.units or found.is_time):
        return "it is one number; have the scorer give a value for each unit, as scorekit does"
    if found.units and found.units < fewest_wins(level):
        return f"at level {level:g}, {fewest_wins(level)} units must differ, and it has {found.units}"
    if found.units or found.gain:
        return None
    return "it is one number, and runs = 1" if found.varies else "it is a time that never varies"


def _confirmable(found: PowerEstimate, level: float) -> str:
    if _why_nothing(found, level):
        return "nothing"
    if found.is_time:
        return f"about {figure(found.gain, digits=3)} times as fast" if found.gain else "a speed-up"
    size = f"a gain of about {figure(found.gain, digits=2)}" if found.gain else "a gain"
    return f"{size}, over {fewest_wins(level)} or more units"


class PowerReport:
    """The estimate for each of a plan's gauges, from two or more of the baseline's runs."""

    def __init__(self, signed: SignedPlan, runs: Sequence[Scores]) -> None:
        self._signed_plan, plan = signed, signed.plan
        self._pairs, self._level = (signed.runs, signed.sealed.level) if signed.sealed else (RUNS, LEVEL)
        self._found: dict[str, PowerEstimate] = {}
        self._unfit: dict[str, str] = {}
        for name in plan.gauges:
            try:
                self._found[name] = estimate(name, runs, self._pairs, self._level, is_time=plan.is_time(name))
            except ValueError as error:
                self._unfit[name] = str(error)
        self._is_steady = bool(self._found) and not any(each.varies for each in self._found.values())
        # Per-unit values of a method with no chance in it do not count on runs that vary.
        self._needs_chance = bool(signed.rematch) or not any(each.units for each in self._found.values())

    def lines(self) -> Iterator[str]:
        if not self._found:
            return
        rows = [
            (
                name,
                figure(found.mean),
                figure(found.deviation, digits=3) if found.varies else "never varied",
                str(found.units or "-"),
                _confirmable(found, self._level),
            )
            for name, found in self._found.items()
        ]
        yield from table([("gauge", "mean", "deviation between runs", "units", "could confirm"), *rows])
        if not self._signed_plan.sealed:
            yield "  The plan has no sealed set, so it can confirm nothing. This is what one would allow."
        yield f"  With runs = {self._pairs} and level = {self._level:g}. {_ASSUMPTIONS}"
        if self._signed_plan.sealed and self._is_steady and not self._needs_chance:
            yield f"  Note: {_NEVER_VARIED}."

    def warnings(self) -> Iterator[str]:
        """Warnings about the plan's rematch or confirmation, to judge by the baseline's runs."""
        signed, sealed = self._signed_plan, self._signed_plan.sealed
        if (sealed or signed.rematch) and self._is_steady and self._needs_chance:
            yield _NEVER_VARIED
        if not sealed:
            return
        if self._found and not (self._is_steady or signed.rematch):
            yield (
                "the baseline varies between runs, so one lucky run can be accepted; consider "
                f"rematch = {MIN_RUNS}"
            )
        for name in sealed.confirm_gauges:
            if cause := self._unfit.get(name) or _why_nothing(self._found[name], self._level):
                yield f"{name} could confirm nothing: {cause}"
                continue
            found, gauge = self._found[name], signed.plan.gauges[name]
            left = (gauge.target - found.mean) * gauge.direction
            if not (found.is_time or gauge.beyond_target) and 0 < left < (found.gain or 0):
                yield (
                    f"{name} is only {figure(left, digits=2)} from its target, less than the gain that could "
                    "be confirmed; use more units or more runs"
                )
