"""The confirmation of a climb that was signed with a version 1 plan: one run, and a sign test."""

from collections.abc import Sequence

from appliance.climb.comparison import published_p
from appliance.climb.confirmation import OpenGauges, gain, open_gain, passes
from appliance.climb.distributions import sign_test
from appliance.climb.gate import judge
from appliance.climb.plan import Plan
from appliance.climb.records import Confirmation, GaugeTest
from appliance.climb.scores import Scores


def confirm_by_signs(
    plan: Plan,
    names: Sequence[str],
    level: float,
    *,
    baseline: Scores,
    winner: Scores,
    open_baseline: OpenGauges,
    open_winner: OpenGauges,
    look: int,
) -> Confirmation:
    """The rule as it was signed, except that a mean which is no better never passes."""
    tests, faults = {}, []
    for name in dict.fromkeys(names):
        gauge, before, after = plan.gauges[name], baseline.items.get(name), winner.items.get(name)
        if before is None or after is None or len(before) != len(after):
            faults.append(f"{name} did not come out as two lists of finite per-item values of one length")
            continue
        changes = [
            gauge.direction * ((new > old) - (new < old)) for old, new in zip(before, after, strict=True)
        ]
        p_value = published_p(sign_test(changes.count(1), changes.count(-1))) or 0.0
        sealed_gain = gain(gauge, baseline.gauges[name], winner.gauges[name])
        tests[name] = GaugeTest(
            open_gain=open_gain(plan, name, open_baseline, open_winner),
            sealed_gain=sealed_gain,
            p_value=p_value,
            passed=passes(p_value, sealed_gain, level),
        )
        if p_value > level:
            faults.append(f"{name} did not pass the sign test (p = {p_value:g}, level {level:g})")
        elif sealed_gain <= 0:
            faults.append(f"{name} is better on more items, but its mean is no better")
    sealed_gate = judge(plan, winner.gauges).gate
    if sealed_gate != "TRUE":
        faults.append(f"the winner's gate on the sealed set is {sealed_gate}")
    return Confirmation(
        result="NOT_CONFIRMED" if faults else "CONFIRMED",
        reason="; ".join(faults)
        or f"each named gauge passed the sign test at level {level:g}, and the winner's sealed gate is TRUE",
        look=look,
        sealed_gate=sealed_gate,
        gauges=tests,
    )
