"""Sealed confirmation: does the winner beat the baseline on items that played no part in choosing it?"""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal

from appliance.climb import answer
from appliance.climb.comparison import (
    LEVEL,
    Difference,
    compare_items,
    compare_numbers,
    confidence,
    published_p,
)
from appliance.climb.gate import judge_runs
from appliance.climb.numbers import PUBLISHED_DIGITS, mean, precisely, rounded, written
from appliance.climb.plan import WALL_SECONDS, Gauge, Plan
from appliance.climb.records import Confirmation, GaugeTest
from appliance.climb.scores import Scores, gather

# A method chooses how long it runs, so a finer time could spell out more of what it has seen.
_TIME_DIGITS = 3
# The clock's own step, so that no time is 0.
_SHORTEST_SECONDS = 1e-4

OpenGauges = Mapping[str, float] | None


def check_confirm_gauges(plan: Plan, names: Sequence[str]) -> None:
    """Raises ValueError unless `names` are some of the plan's gauges."""
    if not names:
        raise ValueError("name at least one gauge to confirm")
    for name in names:
        if name not in plan.gauges:
            raise ValueError(f"{name!r} is not one of the plan's gauges ({', '.join(plan.gauges)})")


def not_confirmed(reason: str, look: int | None) -> Confirmation:
    """The result when there is nothing to test: no winner, or a run that failed."""
    return Confirmation(result="NOT_CONFIRMED", reason=reason, look=look, sealed_gate=None, gauges={})


def gain(gauge: Gauge, before: float, after: float) -> float:
    """How much better `after` is, in the gauge's own unit."""
    with precisely():
        return rounded((written(after) - written(before)) * gauge.direction)


def passes(p_value: float | None, sealed_gain: float, level: float) -> bool:
    """Whether a gauge with these published figures passes. A mean that is no better never does."""
    return p_value is not None and p_value <= level and sealed_gain > 0


def open_gain(plan: Plan, name: str, baseline: OpenGauges, winner: OpenGauges) -> float | None:
    """The gain on the open set, if both methods have this gauge there."""
    if baseline and winner and name in baseline and name in winner:
        return gain(plan.gauges[name], baseline[name], winner[name])
    return None


def _log_speed_up(before: float, after: float) -> float:
    with precisely():
        return float((written(max(before, _SHORTEST_SECONDS)) / written(max(after, _SHORTEST_SECONDS))).ln())


def _speed_up(logarithm: float) -> float:
    with precisely():
        return rounded(Decimal(min(logarithm, 1000)).exp(), _TIME_DIGITS)


def _varies(name: str, runs: Sequence[Scores]) -> bool:
    return any(
        (run.gauges[name], run.items.get(name)) != (runs[0].gauges[name], runs[0].items.get(name))
        for run in runs
    )


def _is_time(plan: Plan, name: str, run: Scores) -> bool:
    return name == WALL_SECONDS and plan.gauges[name].direction < 0 and name not in run.items


def _difference(
    plan: Plan, name: str, before: Sequence[Scores], after: Sequence[Scores], level: float
) -> Difference:
    """Raises ValueError, in words that may be published, if the runs cannot be paired on this gauge."""
    runs, pairs = [*before, *after], list(zip(before, after, strict=True))
    sign = plan.gauges[name].direction
    if any(name not in run.gauges for run in runs):
        raise ValueError(f"{name} was missing, or not finite, in a run")
    if len({len(run.items.get(name, ())) for run in runs}) > 1:
        raise ValueError(f"{name} did not come out as lists of one length in every run")
    if name in runs[0].items:
        gains = [
            [sign * (y - x) for x, y in zip(old.items[name], new.items[name], strict=True)]
            for old, new in pairs
        ]
    elif _is_time(plan, name, runs[0]):
        gains = [[_log_speed_up(old.gauges[name], new.gauges[name])] for old, new in pairs]
    else:
        gains = [[sign * (new.gauges[name] - old.gauges[name])] for old, new in pairs]
    if not all(all(map(math.isfinite, pair)) for pair in gains):
        raise ValueError(f"{name} has values too large to subtract")
    if name in runs[0].items:
        return compare_items(gains, level)
    return compare_numbers(
        [pair[0] for pair in gains], level, varies=_varies(name, before) or _varies(name, after)
    )


def _test(
    plan: Plan,
    name: str,
    before: Sequence[Scores],
    after: Sequence[Scores],
    level: float,
    opened: float | None,
) -> GaugeTest:
    found = _difference(plan, name, before, after, level)
    baseline, winner = (mean([run.gauges[name] for run in runs]) for runs in (before, after))
    if _is_time(plan, name, before[0]):
        digits, sealed_gain = _TIME_DIGITS, gain(plan.gauges[name], baseline, winner)
        speed_up, low, high = (_speed_up(each) for each in (found.gain, found.low, found.high))
    else:
        digits, sealed_gain, speed_up = PUBLISHED_DIGITS, found.gain, None
        low, high = (rounded(written(end)) for end in (found.low, found.high))
    p_value = published_p(found.p_value)
    return GaugeTest(
        open_gain=opened,
        sealed_gain=rounded(written(sealed_gain), digits),
        p_value=p_value,
        passed=passes(p_value, sealed_gain, level),
        baseline=rounded(written(baseline), digits),
        winner=rounded(written(winner), digits),
        low=low,
        high=high,
        speed_up=speed_up,
        items=len(before[0].items.get(name, ())) or None,
        test=found.test,
    )


def confirm(
    plan: Plan,
    names: Sequence[str],
    level: float,
    *,
    baseline: Sequence[Scores],
    winner: Sequence[Scores],
    open_baseline: OpenGauges = None,
    open_winner: OpenGauges = None,
    look: int = 1,
) -> Confirmation:
    """CONFIRMED only if each named gauge passes, the winner's mean has a TRUE gate, and its guards held."""
    tests, said, faults = {}, [], []
    for name in dict.fromkeys(names):
        try:
            tests[name] = _test(
                plan, name, baseline, winner, level, open_gain(plan, name, open_baseline, open_winner)
            )
        except ValueError as error:
            faults.append(str(error))
        else:
            said.append(answer.result_of(name, tests[name], len(winner), level))
    judged = judge_runs(plan, [run.gauges for run in winner])
    if judged.gate != "TRUE":
        faults.append(f"the winner's gate on the sealed set is {judged.gate}: {judged.reason}")
    # A time varies whatever the method does, so it says nothing of seeds.
    untimed = [name for name in tests if name != WALL_SECONDS]
    steady = [
        method
        for method, runs in (("baseline", baseline), ("winner", winner))
        if len(runs) > 1 and untimed and not any(_varies(name, runs) for name in untimed)
    ]
    return Confirmation(
        result="CONFIRMED" if not faults and all(test.passed for test in tests.values()) else "NOT_CONFIRMED",
        reason=" ".join([*said, *(f"It fails because {fault}." for fault in faults)]),
        look=look,
        sealed_gate=judged.gate,
        gauges=tests,
        runs=len(winner),
        confidence=rounded(written(confidence(level))),
        notes=answer.notes(tests, len(winner), steady, level),
    )


def compare(
    plan: Plan,
    gauges: Sequence[str],
    baseline: Sequence[Mapping[str, object]],
    winner: Sequence[Mapping[str, object]],
    *,
    level: float = LEVEL,
) -> Confirmation:
    """Compare two methods from what the scorer reported of each run. `baseline[k]` pairs with `winner[k]`."""
    check_confirm_gauges(plan, gauges)
    if len(baseline) != len(winner):
        raise ValueError("the runs come in pairs: give as many of the baseline as of the winner")
    if not all(isinstance(run, Mapping) for run in (*baseline, *winner)):
        raise TypeError("give a list of runs for each method, each run a mapping of gauges")
    check_runs(len(winner), level)
    before, after = ([gather(plan, run) for run in runs] for runs in (baseline, winner))
    return confirm(plan, gauges, level, baseline=before, winner=after)


def check_runs(runs: int, level: float) -> None:
    """Raises ValueError unless a comparison can be made with this many pairs, at this level."""
    if not 0 < level <= 0.5:
        raise ValueError("the level must be above 0 and at most 0.5")
    if runs != 1 and runs < 5:
        raise ValueError("a comparison takes at least 5 pairs of runs, or 1 where every gauge is per item")
