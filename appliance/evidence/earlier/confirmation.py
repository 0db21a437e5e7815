"""When versions 1 and 2 confirmed a winner on the sealed set, as far as the published figures show."""

from appliance.climb.confirmation import OpenGauges, open_gain
from appliance.climb.records import ClosingVerdict, Confirmation, GaugeTest
from appliance.climb.signed_plan import Sealed, SignedPlan


def check_sealed(
    signed_plan: SignedPlan, closing: ClosingVerdict, open_baseline: OpenGauges, open_winner: OpenGauges
) -> None:
    """Raises ValueError unless the result follows from the plan, the winner and the figures beside it."""
    found, sealed = closing.confirmation, signed_plan.sealed
    assert found and sealed
    if (found.look or 0) > 1 and not sealed.reuse:
        raise ValueError(f"was look {found.look} at the sealed set, which the plan does not declare")
    for name, test in found.gauges.items():
        _check_gauge(signed_plan, sealed, name, test)
        # The gauges of a baseline that was never tried are not on record.
        if open_baseline and test.open_gain != open_gain(signed_plan.plan, name, open_baseline, open_winner):
            raise ValueError(f"{name}: open_gain does not follow from the attempts")
    if (
        found.gauges
        and signed_plan.schema_version > 1
        and not found.runs == len(found.pairs) == signed_plan.runs
    ):
        raise ValueError(f"its figures should come from {signed_plan.runs} pairs of runs")
    if found.result != ("CONFIRMED" if closing.winner and _is_earned(sealed, found) else "NOT_CONFIRMED"):
        raise ValueError(f"{found.result} does not follow from the winner, the tests and the sealed gate")


def _is_earned(sealed: Sealed, found: Confirmation) -> bool:
    passed = {name for name, test in found.gauges.items() if test.passed}
    return passed >= set(sealed.confirm_gauges) and found.sealed_gate == "TRUE" and bool(found.look)


def _check_gauge(signed_plan: SignedPlan, sealed: Sealed, name: str, test: GaugeTest) -> None:
    if name not in sealed.confirm_gauges:
        raise ValueError(f"{name}: is not one of the plan's confirm_gauges")
    is_significant = test.p_value is not None and test.p_value <= sealed.level
    rulings = {is_significant and test.sealed_gain > 0}
    if signed_plan.schema_version == 1:
        rulings.add(is_significant)  # The first release did not look at the mean.
    if test.passed not in rulings:
        raise ValueError(
            f"{name}: passed does not follow from p = {test.p_value} at level {sealed.level}, "
            f"with a gain of {test.sealed_gain}"
        )
    if signed_plan.schema_version == 1:
        return
    estimate = test.sealed_gain if test.speed_up is None else test.speed_up
    if test.low is None or test.high is None or not test.low <= estimate <= test.high:
        raise ValueError(f"{name}: its interval does not hold its own estimate")
