"""What a baseline's runs must show before a climb opens. The worker and a rehearsal both ask this."""

from collections.abc import Sequence
from dataclasses import dataclass

from appliance.climb.answer import ONE_NUMBER
from appliance.climb.comparison import fewest_wins
from appliance.climb.gate import judge
from appliance.climb.numbers import mean
from appliance.climb.rematch import mean_gauges
from appliance.climb.scores import Scores
from appliance.climb.signed_plan import SignedPlan
from appliance.core.codes import Code
from appliance.core.verdict import Baseline


@dataclass(frozen=True)
class Fault:
    """Why a climb cannot open. `words` can hold a figure, so those about a sealed set are not published."""

    code: Code
    words: str


def baseline_fault(signed_plan: SignedPlan, scores: Scores, *, sealed: bool) -> Fault | None:
    """What is wrong with one scored run of the baseline, on the open set or on the sealed one."""
    assert signed_plan.sealed
    plan, values, judged = signed_plan.plan, scores.gauges, judge(signed_plan.plan, scores.gauges)
    if judged.gate == "ABSTAIN":
        return Fault(Code.BASELINE_FAILED, f"the gate abstains, since these are {judged.reason}")
    for name, guard in plan.guards.items():
        if not guard.allows(values[name]):
            return Fault(
                Code.BASELINE_BREAKS_GUARD, f"{name} is {values[name]:g}, and must be {guard.in_words}"
            )
    if judged.gate == "ZERO" and not signed_plan.sealed.baseline_at_floor:
        name = next(name for name, share in judged.shares.items() if not share)
        return Fault(
            Code.BASELINE_AT_FLOOR,
            f"{name} is {values[name]:g}, no better than its floor, {plan.gauges[name].floor:g}. Mend the "
            "baseline, the data or the floor; if that is as it should be, say `baseline_at_floor = true` "
            "under [sealed]",
        )
    if sealed and all(
        judged.shares[name] == 1 and not each.beyond_target for name, each in plan.gauges.items()
    ):
        words = "every gauge is at its target, so nothing can beat it. Move one, or set its `beyond_target`"
        return Fault(Code.BASELINE_AT_TARGET, words)
    for name in signed_plan.sealed.confirm_gauges:
        units, needed = scores.items.get(name), fewest_wins(signed_plan.sealed.level)
        if units is None and not plan.is_time(name):
            return Fault(Code.GAUGE_NOT_PER_UNIT, f"{name} is one number. {ONE_NUMBER.removesuffix('.')}")
        if units is not None and sealed and len(units) < needed:
            words = f"{name} has {len(units)} units, and nothing can be confirmed on fewer than {needed}"
            return Fault(Code.GAUGE_NOT_PER_UNIT, words)
        if plan.is_time(name) and min(units or [values[name]]) <= 0:
            return Fault(Code.BASELINE_FAILED, f"{name} is a time, and is not above 0")
    return None


def first_leader(signed_plan: SignedPlan, runs: Sequence[dict[str, float]]) -> Baseline:
    """The baseline's standing, from the gauges of its runs on the open set, none of which has a fault."""
    score = mean([judge(signed_plan.plan, gauges).score or 0.0 for gauges in runs])
    return Baseline(score=score, gauges=mean_gauges(signed_plan, runs), runs=list(runs), replaced=0)
