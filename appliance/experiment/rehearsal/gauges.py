"""A rehearsal's gauges: their table, and the signs that a plan or its scorer has them wrong."""

from collections.abc import Iterator, Mapping, Sequence

from appliance.climb.gate import judge
from appliance.climb.plan import Plan
from appliance.climb.scores import Scores
from appliance.climb.signed_plan import SignedPlan
from appliance.experiment.render.tables import table
from appliance.experiment.text import ALL_DIGITS, digits_in, figure


def gauge_table(plan: Plan, gauges: Mapping[str, float]) -> list[str]:
    """The value and share of each gauge and guard, as lines."""
    judged, digits = judge(plan, gauges), digits_in(*gauges.values())
    shares = {name: figure(judged.shares.get(name), digits=digits) for name in plan.gauges}
    rows = [
        (name, figure(gauges.get(name), digits=ALL_DIGITS), shares.get(name, "(guard)"))
        for name in plan.names
    ]
    return table([("gauge", "value", "share"), *rows])


def _is_one_value_repeated(name: str, runs: Sequence[Scores]) -> bool:
    lists = [run.items[name] for run in runs if name in run.items]
    return bool(lists) and all(len(units) > 1 and min(units) == max(units) for units in lists)


def gauge_warnings(signed: SignedPlan, runs: Sequence[Scores]) -> Iterator[str]:
    """Warnings about gauges that, to judge by these runs on the open set, could not show a gain."""
    plan, sealed = signed.plan, signed.sealed
    shares = [judge(plan, run.gauges).shares for run in runs]
    for name, gauge in plan.gauges.items():
        seen, stuck = {each[name] for each in shares if name in each}, f"the share of {name} is stuck at"
        if seen == {0}:
            # Tests that all fail give one value for every unit, and rightly.
            if sealed and sealed.baseline_at_floor:
                continue
            yield f"{stuck} 0, so the gate is ZERO; is its floor, {gauge.floor:g}, right?"
        elif seen == {1} and not gauge.beyond_target:
            yield (
                f"{stuck} 1, so no gain in it can count; is its target, {gauge.target:g}, right, or "
                "should it have beyond_target = true?"
            )
        if sealed and name in sealed.confirm_gauges and _is_one_value_repeated(name, runs):
            yield (
                f"{name} has one value repeated for every unit. If the scorer copies one figure into a list, "
                "the luck of the items is hidden, and luck can be confirmed. Give each unit's own value; "
                "scorekit makes such a list from any metric"
            )
    for name in plan.names if runs else ():
        if not any(name in run.gauges for run in runs):
            yield f"the scorer gave no finite number for {name}, so the gate abstains"
