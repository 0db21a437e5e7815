"""The gate, which judges one attempt, and the rule that says whether it is an improvement."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from appliance.climb.numbers import SMALLEST, mean, precisely, written
from appliance.climb.plan import Gauge, Plan
from appliance.climb.records import Gate
from appliance.climb.scores import gather

_LARGEST_SHARE = Decimal("1e300")


@dataclass(frozen=True)
class Judgement:
    """`shares` has each gauge's share of headroom closed. `score` is None when the gate abstains."""

    gate: Gate
    score: float | None
    shares: dict[str, float]
    reason: str


@dataclass(frozen=True)
class Decision:
    """`best` is the best score once this attempt is counted."""

    gate: Gate | None
    score: float | None
    accepted: bool
    best: float | None


def _share(gauge: Gauge, value: float) -> Decimal:
    floor = written(gauge.floor)
    share = (written(value) - floor) / (written(gauge.target) - floor)
    return min(max(Decimal(0), share), _LARGEST_SHARE if gauge.beyond_target else Decimal(1))


def _to_float(share: Decimal) -> float:
    return max(float(share), SMALLEST) if share else 0.0


def judge(plan: Plan, gauges: Mapping[str, object]) -> Judgement:
    """The gate's word on these gauges, each a number or a list of per-item numbers. First match wins."""
    values = gather(plan, gauges).gauges
    with precisely():
        exact = {name: _share(gauge, values[name]) for name, gauge in plan.gauges.items() if name in values}
        shares = {name: _to_float(share) for name, share in exact.items()}
        if missing := [name for name in plan.names if name not in values]:
            return Judgement("ABSTAIN", None, shares, f"missing or not a finite number: {', '.join(missing)}")
        if nothing := [name for name, share in exact.items() if not share]:
            return Judgement("ZERO", 0.0, shares, f"no better than the floor: {', '.join(nothing)}")
        weights = {name: written(gauge.weight) for name, gauge in plan.gauges.items()}
        logarithms = sum((weights[name] * share.ln() for name, share in exact.items()), Decimal(0))
        score = _to_float((logarithms / sum(weights.values())).exp())
    return _against_limits(plan, score, shares, [values])


def _against_limits(
    plan: Plan, score: float, shares: dict[str, float], runs: Sequence[Mapping[str, float]]
) -> Judgement:
    if score < plan.fail_below:
        return Judgement("FALSE", score, shares, f"the score is below fail_below, {plan.fail_below:g}")
    if broken := [
        name for name, guard in plan.guards.items() if not all(guard.allows(run[name]) for run in runs)
    ]:
        return Judgement("FALSE", score, shares, f"past the guard's limit: {', '.join(broken)}")
    if score < plan.pass_at:
        return Judgement("NEITHER", score, shares, f"the score is below pass_at, {plan.pass_at:g}")
    return Judgement("TRUE", score, shares, "every threshold and guard is met")


def judge_runs(plan: Plan, runs: Sequence[Mapping[str, float]], score: float | None = None) -> Judgement:
    """The gate on the mean of a method's runs, or on `score` if given, with its guards held to every run."""
    always = [name for name in plan.names if all(name in run for run in runs)]
    judged = judge(plan, {name: mean([run[name] for run in runs]) for name in always})
    if judged.gate in ("ABSTAIN", "ZERO") or judged.score is None:
        return judged
    return _against_limits(plan, judged.score if score is None else score, judged.shares, runs)


def improves(plan: Plan, score: float, best: float | None) -> bool:
    with precisely():
        return best is None or written(score) > written(best) + written(plan.min_improvement)


def decide(plan: Plan, gauges: Mapping[str, float] | None, best: float | None) -> Decision:
    """Accept if and only if the gate is TRUE and score > best + min_improvement. None is an error attempt."""
    if gauges is None:
        return Decision(None, None, False, best)
    judged = judge(plan, gauges)
    if judged.gate != "TRUE" or judged.score is None:
        return Decision(judged.gate, judged.score, False, best)
    accepted = improves(plan, judged.score, best)
    return Decision(judged.gate, judged.score, accepted, judged.score if accepted else best)
