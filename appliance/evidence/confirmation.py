"""Check a sealed confirmation as far as its published figures allow. Per-unit values are never published."""

from appliance.climb.confirmation import OpenGauges, got_worse, open_gain, passes, sealed_score
from appliance.climb.plan import Plan
from appliance.climb.records import ClosingVerdict, Confirmation, GaugeTest
from appliance.climb.signed_plan import Sealed, SignedPlan
from appliance.climb.tally import FUTILE_AFTER


def check_sealed(
    signed_plan: SignedPlan, closing: ClosingVerdict, open_baseline: OpenGauges, open_winner: OpenGauges
) -> None:
    """Raises ValueError unless the result follows from the plan, the winner and the figures beside it."""
    found, sealed, plan = closing.confirmation, signed_plan.sealed, signed_plan.plan
    assert found and sealed
    _check_look(sealed, found, has_winner=closing.winner is not None)
    for name, test in found.gauges.items():
        if name not in sealed.confirm_gauges:
            raise ValueError(f"{name}: is not one of the plan's confirm_gauges")
        _check_gauge(plan, sealed, name, test)
        if test.open_gain != open_gain(plan, name, open_baseline, open_winner):
            raise ValueError(f"{name}: open_gain does not follow from the opening and the attempts")
        both = found.values.get(name)
        if not both or (test.baseline, test.winner) != (
            both.baseline,
            both.winner,
        ):
            raise ValueError(f"{name}: its test has other figures than `values` has")
    _check_values(plan, found)
    if found.pairs or found.gauges or found.values or found.sealed_gate:
        _check_pairs(signed_plan, sealed, found)
    if found.result != ("CONFIRMED" if _is_earned(signed_plan, sealed, found) else "NOT_CONFIRMED"):
        raise ValueError(
            f"{found.result} does not follow from the tests, the gate, the scores, the look and the pairs"
        )
    if bool(found.claim) != (found.result == "CONFIRMED"):
        raise ValueError("needs a claim if and only if it is CONFIRMED")


def _check_look(sealed: Sealed, found: Confirmation, *, has_winner: bool) -> None:
    if found.look is not None and not (has_winner and found.look >= 1):
        raise ValueError(f"look {found.look} does not fit: looks count from 1, and each needs a winner")
    if (found.look or 0) > 1 and not sealed.reuse:
        raise ValueError(f"was look {found.look} at the sealed set, which the plan does not declare")
    if found.pairs and (found.earlier_closings is not None) != sealed.generated:
        raise ValueError("needs earlier_closings if and only if the scorer makes the items")


def _check_gauge(plan: Plan, sealed: Sealed, name: str, test: GaugeTest) -> None:
    if test.passed != passes(test.p_value, test.sealed_gain, sealed.level):
        raise ValueError(
            f"{name}: passed does not follow from p = {test.p_value} at level {sealed.level}, "
            f"with a gain of {test.sealed_gain}"
        )
    if test.p_value is None:
        return
    if not (test.items or plan.is_time(name)):
        raise ValueError(f"{name}: is one number and not a time, so it can have no p-value")
    if (test.speed_up is not None) != plan.is_time(name):
        raise ValueError(f"{name}: needs a speed-up if and only if it is a time")
    estimate = test.sealed_gain if test.speed_up is None else test.speed_up
    if test.low is None or test.high is None or not test.low <= estimate <= test.high:
        raise ValueError(f"{name}: its interval does not hold its own estimate")


def _check_values(plan: Plan, found: Confirmation) -> None:
    if strays := sorted(found.values.keys() - set(plan.names)):
        raise ValueError(f"values: {strays[0]} is no gauge or guard of the plan")
    if sorted(found.worse) != (worse := sorted(got_worse(plan, found.values))):
        raise ValueError(f"worse is {found.worse}, but its values give {worse}")
    if found.sealed_gate == "TRUE" and (lacking := [name for name in plan.names if name not in found.values]):
        raise ValueError(f"values: {lacking[0]} is left out, though the winner passed its gate")
    if found.score != (score := sealed_score(plan, found.values)):
        raise ValueError(f"score is {found.score}, but its values give {score}")


def _check_pairs(signed_plan: SignedPlan, sealed: Sealed, found: Confirmation) -> None:
    """A comparison stops early only if a gauge cannot be paired, or has shown no gain at the tenth pair."""
    made = len(found.pairs)
    if not (found.look and found.runs == made and 0 < made <= signed_plan.runs):
        raise ValueError(f"its figures should come from one look, and up to {signed_plan.runs} pairs of runs")
    is_unpaired = found.gauges.keys() < set(sealed.confirm_gauges)
    is_futile = made == FUTILE_AFTER and not all(test.passed for test in found.gauges.values())
    if made < signed_plan.runs and not (is_unpaired or is_futile):
        raise ValueError(f"it stopped after {made} of {signed_plan.runs} pairs of runs, and had no cause to")


def _is_earned(signed_plan: SignedPlan, sealed: Sealed, found: Confirmation) -> bool:
    return (
        {name for name, test in found.gauges.items() if test.passed} >= set(sealed.confirm_gauges)
        and found.sealed_gate == "TRUE"
        and found.score is not None
        and found.score.winner > found.score.baseline
        and found.look == 1
        and len(found.pairs) == signed_plan.runs
    )
