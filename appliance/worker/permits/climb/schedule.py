"""Which runs a comparison makes, and in what order. All is drawn here, after both methods are fixed."""

import secrets

from appliance.climb.protocol import RUNS, Protocol
from appliance.worker.permits.climb.store import Climb, Comparison, PlannedRun


def _draw_pair(number: int, *, has_rival: bool) -> list[PlannedRun]:
    seed = secrets.randbelow(1 << 31)
    order = secrets.choice([(True, False), (False, True)]) if has_rival else (True,)
    return [PlannedRun(is_challenger=each, pair=number, seed=seed) for each in order]


def _draw_pairs(count: int, *, has_rival: bool) -> list[PlannedRun]:
    return [run for number in range(count) for run in _draw_pair(number, has_rival=has_rival)]


def for_rematch(attempt_id: str, protocol: Protocol, state: Climb) -> Comparison:
    todo = _draw_pairs(protocol.rematch, has_rival=state.winner_id is not None)
    return Comparison(kind="rematch", owner=attempt_id, todo=todo)


def for_sealed_set(closing_id: str, protocol: Protocol, state: Climb) -> Comparison:
    todo = _draw_pairs(protocol.runs, has_rival=True)
    if state.baseline_gauges is None:  # So that the open gain can be shown beside the sealed one.
        todo.insert(0, PlannedRun(is_challenger=False, pair=None, seed=protocol.seed))
    return Comparison(kind="sealed", owner=closing_id, todo=todo)


def for_answer(closing_id: str) -> Comparison:
    return Comparison(kind="exact", owner=closing_id, todo=_draw_pair(0, has_rival=False))


def after_run(comparison: Comparison) -> Comparison:
    return comparison.model_copy(
        update={"todo": comparison.todo[1:], "done": [*comparison.done, comparison.todo[0]]}
    )


def with_pair_replaced(comparison: Comparison, protocol: Protocol) -> Comparison | None:
    """Both runs of the pair in hand are drawn afresh. None once as many were replaced as there are pairs."""
    if comparison.replaced >= (protocol.rematch if comparison.kind == "rematch" else protocol.runs or RUNS):
        return None
    number, planned = comparison.todo[0].pair, [*comparison.done, *comparison.todo]
    assert number is not None
    fresh = _draw_pair(number, has_rival=sum(run.pair == number for run in planned) > 1)
    changes = {
        "todo": [*fresh, *(run for run in comparison.todo if run.pair != number)],
        "done": [run for run in comparison.done if run.pair != number],
        "replaced": comparison.replaced + 1,
    }
    return comparison.model_copy(update=changes)
