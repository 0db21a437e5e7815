"""The score, gauges and guards of both methods on the sealed set, for every place that shows them."""

from collections.abc import Sequence
from typing import Literal

from appliance.climb.records import Confirmation
from appliance.climb.signed_plan import SignedPlan
from appliance.core.model import Model
from appliance.experiment.render.wording import figure


class Figure(Model):
    """One figure of both methods. `is_worse` compares their means, and is no test."""

    name: str
    role: Literal["score", "gauge", "guard"]
    baseline: float
    winner: float
    is_worse: bool


def sealed_figures(plan: SignedPlan, confirmation: Confirmation | None) -> list[Figure]:
    """The score first. A plan before version 3 has none, and nor has a comparison in which a run failed."""
    if confirmation is None:
        return []
    figures = [
        Figure(
            name=name,
            role="gauge" if name in plan.plan.gauges else "guard",
            is_worse=name in confirmation.worse,
            **dict(confirmation.values[name]),
        )
        for name in plan.plan.names
        if name in confirmation.values
    ]
    if score := confirmation.score:
        is_worse = score.winner < score.baseline
        figures.insert(0, Figure(name="score", role="score", is_worse=is_worse, **dict(score)))
    return figures


def in_one_line(figures: Sequence[Figure]) -> str:
    """From the baseline's value to the winner's."""
    return ", ".join(
        f"{each.name} {figure(each.baseline)} to {figure(each.winner)}{' (worse)' if each.is_worse else ''}"
        for each in figures
    )
