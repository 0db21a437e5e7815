"""Deciding an attempt: by its one run or, if the plan has a rematch, by fresh runs against the leader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from appliance.climb.comparison import LEVEL, difference, published_p
from appliance.climb.gate import Decision, decide, improves, judge, judge_runs
from appliance.climb.numbers import mean, rounded, written
from appliance.climb.records import RejectedFor, Rematch, RematchPair
from appliance.climb.signed_plan import SignedPlan


@dataclass(frozen=True)
class Ruling:
    """An attempt's decision, the gauges that its record shows, and why it was not accepted if it was not."""

    decision: Decision
    gauges: dict[str, float]
    reason: str | None
    p_value: float | None = None
    rejected_for: RejectedFor | None = None


def needs_rematch(signed: SignedPlan, gauges: Mapping[str, float] | None, best: float | None) -> bool:
    return bool(signed.rematch) and decide(signed.plan, gauges, best).accepted


def rule(
    signed: SignedPlan,
    gauges: dict[str, float] | None,
    best: float | None,
    rematch: Rematch | None = None,
    *,
    was_rounded: bool = False,
) -> Ruling:
    """`gauges` are those of the attempt's own run, or None after an error. An auditor repeats this."""
    first = decide(signed.plan, gauges, best)
    if gauges is None:
        return Ruling(first, {}, None)
    if rematch is None and first.accepted:
        return Ruling(first, gauges, None)
    if rematch is None:
        cause, reason = _why_not(signed, gauges, first, was_rounded)
        return Ruling(first, gauges, reason, rejected_for=cause)
    if rematch.failure:
        return _rematch_lost(replace(first, accepted=False, best=best), gauges, rematch.failure)
    return _by_rematch(signed, rematch.pairs, best)


def _why_not(
    signed: SignedPlan, gauges: Mapping[str, float], decision: Decision, was_rounded: bool
) -> tuple[RejectedFor, str]:
    plan, judged = signed.plan, judge(signed.plan, gauges)
    if judged.gate != "TRUE":
        return "gate", judged.reason
    capped = [
        name for name, share in judged.shares.items() if share == 1 and not plan.gauges[name].beyond_target
    ]
    # A gauge that is merely at its target, such as "all correct", does not explain a tie in the others.
    is_past = any(gauges[name] != plan.gauges[name].target for name in capped)
    if len(capped) == len(plan.gauges) or (is_past and decision.score == decision.best):
        return "target_reached", (
            f"target reached: {', '.join(capped)} can gain no more, unless the plan says beyond_target = true"
        )
    if decision.score == decision.best and was_rounded:
        return "tied_by_rounding", (
            f"tied by rounding: it equals the best at {signed.digits} digits. If they differ beyond "
            "that, a plan with more `digits` can show it"
        )
    if decision.score == decision.best:
        return "no_improvement", "it ties with the best"
    if (decision.score or 0) > (decision.best or 0):
        return (
            "no_improvement",
            f"it is not more than min_improvement, {plan.min_improvement:g}, above the best",
        )
    return "no_improvement", "its score is below the best"


def mean_gauges(signed: SignedPlan, runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Over a method's runs on the open set, rounded as open gauges are."""
    names = signed.plan.names
    return {name: rounded(written(mean([run[name] for run in runs])), signed.digits) for name in names}


def _against_leader(ours: Sequence[float], theirs: Sequence[float | None]) -> tuple[bool, float | None]:
    """Whether our scores beat the leader's, and the p-value if either varies. None is a run that failed."""
    gains = [new - (old or 0.0) for new, old in zip(ours, theirs, strict=True)]
    contested = [gain for gain, old in zip(gains, theirs, strict=True) if old is not None]
    # A failed run is a large gain among small ones, which a t-test takes for noise. So the test is also made
    # with those gains cut to the largest of the others, lest a failure count against the challenger.
    cut = [min(gain, max(contested, default=gain)) for gain in gains]
    if len(set(ours)) == 1 and len(set(theirs) - {None}) <= 1:
        return mean(gains) > 0, None
    p_value = published_p(min(difference(each, (), LEVEL).p_value for each in (gains, cut)))
    return p_value <= LEVEL, p_value


def _by_rematch(signed: SignedPlan, pairs: Sequence[RematchPair], best: float | None) -> Ruling:
    plan, runs = signed.plan, [pair.challenger for pair in pairs]
    ours = [judge(plan, gauges) for gauges in runs]
    if lacking := next((each for each in ours if each.score is None), None):
        why = f"in one of its own runs, {lacking.reason}"
        return _rematch_lost(Decision("ABSTAIN", None, False, best), {}, why)
    scores = [each.score or 0.0 for each in ours]
    score, reason, p_value = mean(scores), None, None
    judged = judge_runs(plan, runs, score)
    # A run with no score, or with the score 0, has failed.
    if leaders := [judge(plan, pair.leader).score or None for pair in pairs if pair.leader is not None]:
        has_won, p_value = _against_leader(scores, leaders)
        if not has_won:
            luck = "" if p_value is None else f" (p = {p_value:g})"
            reason = f"it did not beat the leader in {len(pairs)} fresh pairs{luck}"
    if not reason and judged.gate != "TRUE":
        reason = judged.reason
    if not reason and not improves(plan, score, best):
        reason = "the mean score of its fresh runs is not enough above the best"
    decision = Decision(judged.gate, score, not reason, best if reason else score)
    if reason:
        return _rematch_lost(decision, mean_gauges(signed, runs), reason, p_value)
    return Ruling(decision, mean_gauges(signed, runs), None, p_value)


def _rematch_lost(
    decision: Decision, gauges: dict[str, float], why: str, p_value: float | None = None
) -> Ruling:
    return Ruling(decision, gauges, f"rematch lost: {why}", p_value, "rematch_lost")
