"""How version 2 decided an attempt. The arithmetic must stay as it is, since records hold its results."""

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_CEILING

from appliance.climb.distributions import sign_test, t_tail
from appliance.climb.gate import Decision, decide, improves, judge, judge_runs
from appliance.climb.numbers import mean, rounded, written
from appliance.climb.records import Rematch, RematchPair
from appliance.climb.rematch import Ruling
from appliance.climb.signed_plan import SignedPlan

_LEVEL, _P_DIGITS = 0.05, 4


def rule(
    signed_plan: SignedPlan, gauges: dict[str, float] | None, best: float | None, rematch: Rematch | None
) -> Ruling:
    """The decision, gauges and p-value that the attempt's record must have. It gives no reason in words."""
    first = decide(signed_plan.plan, gauges, best)
    if gauges is None or rematch is None:
        return Ruling(first, gauges or {}, None)
    if rematch.failure:
        return Ruling(replace(first, accepted=False, best=best), gauges, None)
    return _by_rematch(signed_plan, rematch.pairs, best)


def _by_rematch(signed_plan: SignedPlan, pairs: Sequence[RematchPair], best: float | None) -> Ruling:
    plan, runs = signed_plan.plan, [pair.challenger for pair in pairs]
    ours = [judge(plan, gauges).score for gauges in runs]
    theirs = [judge(plan, pair.leader).score for pair in pairs if pair.leader is not None]
    if None in ours or None in theirs:
        return Ruling(Decision("ABSTAIN", None, False, best), {}, None)
    scores, leaders = [each or 0.0 for each in ours], [each or 0.0 for each in theirs]
    gauges = {
        name: rounded(written(mean([run[name] for run in runs])), signed_plan.digits) for name in plan.names
    }
    score = mean(scores)
    gate = judge_runs(plan, runs, score).gate
    has_won, p_value = _compare(scores, leaders) if leaders else (True, None)
    accepted = has_won and gate == "TRUE" and improves(plan, score, best)
    published = None if p_value is None else rounded(written(p_value), _P_DIGITS, ROUND_CEILING)
    return Ruling(Decision(gate, score, accepted, score if accepted else best), gauges, None, published)


def _compare(scores: Sequence[float], leaders: Sequence[float]) -> tuple[bool, float | None]:
    """Whether the challenger won, and the p-value of a paired t-test or, for equal gains, of their signs."""
    gains = [new - old for old, new in zip(leaders, scores, strict=True)]
    gain, error = _mean_and_error(gains)
    if error:
        # Welch's formula for one variance, which is not always a whole number in floating point.
        p_value = t_tail(gain / error, 1 / (1 / (len(gains) - 1)))
    elif len(set(scores)) > 1 or len(set(leaders)) > 1:
        p_value = sign_test(sum(each > 0 for each in gains), sum(each < 0 for each in gains))
    else:
        return gain > 0, None
    return p_value <= _LEVEL and gain > 0, p_value


def _mean_and_error(gains: Sequence[float]) -> tuple[float, float]:
    # Scaled by a power of two, which changes no digit, so that no square overflows.
    scale, count = math.ldexp(0.5, math.frexp(max(map(abs, gains)))[1]), len(gains)
    scaled = [gain / scale for gain in gains]
    centre = math.fsum(scaled) / count
    if len(set(scaled)) < 2:
        return centre * scale, 0.0
    variance = math.fsum((each - centre) * (each - centre) for each in scaled) / (count - 1) / count
    return centre * scale, math.sqrt(variance) * scale
