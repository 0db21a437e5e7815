"""Which runs a comparison makes, and in what order. All is drawn here, after both methods are fixed."""

import secrets

from appliance.climb.comparison import MIN_RUNS, SEED_LIMIT
from appliance.climb.signed_plan import SignedPlan
from appliance.worker.permits.climb.store import Climb, Comparison, PlannedRun

_BOTH = (True, False)


def _seed() -> int:
    return secrets.randbelow(SEED_LIMIT)


def _draw_pair(number: int, methods: tuple[bool, ...], seed: int, *, is_sealed: bool) -> list[PlannedRun]:
    """`methods` says of each run whether it is the challenger's."""
    order = secrets.SystemRandom().sample(methods, len(methods))
    return [PlannedRun(is_challenger=each, pair=number, seed=seed, is_sealed=is_sealed) for each in order]


def _draw_pairs(count: int, methods: tuple[bool, ...], *, is_sealed: bool = False) -> list[PlannedRun]:
    return [
        run for number in range(count) for run in _draw_pair(number, methods, _seed(), is_sealed=is_sealed)
    ]


def for_opening(climb_id: str, signed_plan: SignedPlan) -> Comparison:
    """The baseline is run on the open set as any first leader is, and then once on the sealed set."""
    todo = _draw_pairs(signed_plan.rematch, (False,)) or _draw_pair(
        0, (False,), signed_plan.seed, is_sealed=False
    )
    todo += _draw_pair(len(todo), (False,), _seed(), is_sealed=True)
    return Comparison(kind="opening", owner=climb_id, todo=todo)


def for_rematch(attempt_id: str, signed_plan: SignedPlan, state: Climb) -> Comparison:
    todo = _draw_pairs(signed_plan.rematch, _BOTH if state.leader_id else (True,))
    return Comparison(kind="rematch", owner=attempt_id, todo=todo)


def for_sealed_set(closing_id: str, signed_plan: SignedPlan) -> Comparison:
    return Comparison(
        kind="sealed", owner=closing_id, todo=_draw_pairs(signed_plan.runs, _BOTH, is_sealed=True)
    )


def for_answer(closing_id: str) -> Comparison:
    return Comparison(kind="exact", owner=closing_id, todo=_draw_pairs(1, (True,)))


def after_run(comparison: Comparison, gauges: dict[str, float]) -> Comparison:
    made = comparison.todo[0].model_copy(update={"gauges": gauges})
    return comparison.model_copy(update={"todo": comparison.todo[1:], "done": [*comparison.done, made]})


def with_pair_replaced(comparison: Comparison, signed_plan: SignedPlan) -> Comparison | None:
    """Both runs of the pair in hand are drawn afresh. None once too many have been replaced."""
    if comparison.replaced >= {"rematch": signed_plan.rematch, "sealed": signed_plan.runs}.get(
        comparison.kind, MIN_RUNS
    ):
        return None
    cut = comparison.todo[0]
    methods = tuple(run.is_challenger for run in (*comparison.done, *comparison.todo) if run.pair == cut.pair)
    fresh = _draw_pair(
        cut.pair, methods, cut.seed if comparison.kind == "opening" else _seed(), is_sealed=cut.is_sealed
    )
    changes = {
        "todo": [*fresh, *(run for run in comparison.todo if run.pair != cut.pair)],
        "done": [run for run in comparison.done if run.pair != cut.pair],
        "replaced": comparison.replaced + 1,
    }
    return comparison.model_copy(update=changes)
