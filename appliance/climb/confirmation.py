"""Sealed confirmation: does the winner beat the baseline on items that played no part in choosing it?"""

from collections.abc import Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Decimal

from appliance.climb import answer
from appliance.climb.answer import Setting
from appliance.climb.comparison import LEVEL, MIN_RUNS, confidence, difference, published_p
from appliance.climb.gate import Judgement, judge, judge_runs
from appliance.climb.numbers import PUBLISHED_DIGITS, mean, precisely, rounded, written
from appliance.climb.plan import WALL_SECONDS, Gauge, Plan
from appliance.climb.records import Both, Confirmation, GaugeTest
from appliance.climb.scores import gather
from appliance.climb.tally import Gains, Tally

# A method chooses how long it runs, so a finer time could spell out more of what it has seen.
_TIME_DIGITS = 3

OpenGauges = Mapping[str, float] | None


def check_confirm_gauges(plan: Plan, names: Sequence[str]) -> None:
    """Raises ValueError unless `names` are some of the plan's gauges."""
    if not names:
        raise ValueError("name at least one gauge to confirm")
    for name in names:
        if name not in plan.gauges:
            raise ValueError(f"{name!r} is not one of the plan's gauges ({', '.join(plan.gauges)})")


def check_runs(runs: int, level: float) -> None:
    """Raises ValueError unless a comparison can be made with this many pairs, at this level."""
    if not 0 < level <= 0.5:
        raise ValueError("the level must be above 0 and at most 0.5")
    if runs != 1 and runs < MIN_RUNS:
        raise ValueError(f"a comparison takes at least {MIN_RUNS} pairs of runs, or 1 where no method varies")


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


def got_worse(plan: Plan, values: Mapping[str, Both]) -> list[str]:
    """The gauges, and the guards with one limit, in which the winner is behind the baseline."""
    return [name for name, both in values.items() if (both.winner - both.baseline) * plan.direction(name) < 0]


def sealed_score(plan: Plan, values: Mapping[str, Both]) -> Both | None:
    """Each method's score. It follows from the published values, so it tells nothing more than they do."""
    plan = Plan(gauges=plan.gauges, guards={})  # A guard earns nothing.
    baseline = judge(plan, {name: both.baseline for name, both in values.items()}).score
    winner = judge(plan, {name: both.winner for name, both in values.items()}).score
    return None if baseline is None or winner is None else Both(baseline=baseline, winner=winner)


def _digits(plan: Plan, name: str) -> int:
    return _TIME_DIGITS if name == WALL_SECONDS or plan.is_time(name) else PUBLISHED_DIGITS


def _means(plan: Plan, tally: Tally) -> Iterator[tuple[str, Both]]:
    """Of each gauge and guard that every run had."""
    for name in plan.names:
        if all(name in run.gauges for run in (*tally.baseline, *tally.winner)):
            baseline, winner = (
                mean([run.gauges[name] for run in runs]) for runs in (tally.baseline, tally.winner)
            )
            yield name, Both(baseline=baseline, winner=winner)


def _published(both: Both, digits: int) -> Both:
    return Both(**{method: rounded(written(value), digits) for method, value in both})


def _test(plan: Plan, name: str, gains: Gains, means: Both, setting: Setting) -> GaugeTest:
    is_time, digits, units = plan.is_time(name), _digits(plan, name), gains.units
    untested = GaugeTest(
        open_gain=open_gain(plan, name, setting.open_baseline, setting.open_winner),
        sealed_gain=rounded(written(gain(plan.gauges[name], means.baseline, means.winner)), digits),
        p_value=None,
        passed=False,
        **dict(_published(means, digits)),
    )
    if not (units or is_time):
        return untested
    found = difference(gains.pairs, units, setting.level, is_steady=len(gains.shapes) == 1)

    def figure(value: float, rounding: str = ROUND_HALF_EVEN) -> float:
        with precisely():
            return rounded(Decimal(min(value, 1000)).exp() if is_time else written(value), digits, rounding)

    p_value, sealed_gain = published_p(found.p_value), untested.sealed_gain if is_time else figure(found.gain)
    tested = {
        "sealed_gain": sealed_gain,
        "p_value": p_value,
        "passed": passes(p_value, sealed_gain, setting.level),
        "low": figure(found.low, ROUND_FLOOR),
        "high": figure(found.high, ROUND_CEILING),
        "speed_up": figure(found.gain) if is_time else None,
        "items": len(units) or None,
        "test": found.test,
    }
    return untested.model_copy(update=tested)


def _objections(tally: Tally, winner: Judgement, score: Both | None, setting: Setting) -> Iterator[str]:
    """What keeps the answer from being yes, whatever the tests say."""
    yield from tally.faults.values()
    if winner.gate != "TRUE":
        yield f"the winner's gate on the sealed set is {winner.gate}: {winner.reason}"
    elif score is None:
        yield "the baseline has no score on the sealed set: a gauge was missing, or not finite, in a run"
    elif score.winner <= score.baseline:
        yield f"the winner's sealed score, {score.winner:g}, is not above the baseline's, {score.baseline:g}"
    if tally.pairs < setting.pairs and not tally.faults:
        yield f"it showed no gain in {tally.pairs} of its {setting.pairs} pairs of runs, and was stopped"
    if setting.look > 1:
        yield f"this is look {setting.look} at the sealed set, and only the first can say yes"


def confirm(plan: Plan, tally: Tally, setting: Setting) -> Confirmation:
    """CONFIRMED only if each tested gauge passes, and nothing else speaks against the winner."""
    means = dict(_means(plan, tally))
    tests = {name: _test(plan, name, gains, means[name], setting) for name, gains in tally.gains.items()}
    values = {name: _published(both, _digits(plan, name)) for name, both in means.items()}
    score, after = sealed_score(plan, values), judge_runs(plan, [run.gauges for run in tally.winner])
    objections = list(_objections(tally, after, score, setting))
    is_yes = not objections and all(test.passed for test in tests.values())
    found = Confirmation(
        result="CONFIRMED" if is_yes else "NOT_CONFIRMED",
        reason="",
        look=setting.look,
        sealed_gate=after.gate,
        gauges=tests,
        runs=tally.pairs,
        confidence=rounded(written(confidence(setting.level))),
        values=values,
        score=score,
        worse=got_worse(plan, values),
        overlap=setting.overlap,
        earlier_closings=setting.earlier_closings,
    )
    return answer.in_words(found, tally, objections, setting)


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
    tally = Tally(names=tuple(gauges))
    for before, after in zip(baseline, winner, strict=True):
        tally = tally.with_run(plan, gather(plan, before), is_winner=False)
        tally = tally.with_run(plan, gather(plan, after), is_winner=True)
    return confirm(plan, tally, Setting(level, len(winner)))
