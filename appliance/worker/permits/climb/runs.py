"""One run of a comparison, which spends a slot of its own. Its records do not say which method it was."""

import json
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from appliance.climb.confirmation import confirm
from appliance.climb.exact import verify_answer
from appliance.climb.records import Confirmation, Pair, Rematch, RematchPair
from appliance.climb.scores import Scores
from appliance.core.codes import Code, Refusal
from appliance.core.model import to_the_minute
from appliance.core.route import DatasetPin
from appliance.home.files import sync, write_atomic
from appliance.home.layout import Home
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.climb import data, schedule, store
from appliance.worker.permits.climb.opened import OpenedClimb, answers, cancelled_id, copy_published
from appliance.worker.permits.climb.store import Climb, Comparison, PlannedRun
from appliance.worker.permits.slots import Copy, NotYet, Run, Settlement, Slot, Ticket


def next_runs(home: Home, transaction: Transaction) -> list[Ticket]:
    return [
        Ticket(
            comparison.todo[0].id,
            "run",
            state.id,
            is_own=True,
            runs_alone=comparison.kind == "sealed" and store.get(transaction, state.id)[1].is_timed,
            needs_slot=not cancelled_id(home, state),
            ends_pair=any(run.pair == comparison.todo[0].pair for run in comparison.done),
        )
        for state in store.all_open(transaction)
        if (comparison := state.comparison) and _is_ready(transaction, comparison)
    ]


def _is_ready(transaction: Transaction, comparison: Comparison) -> bool:
    """Whether its owner has begun to wait for it, and no run of it is under way."""
    owner = transaction.spend_of(comparison.owner)
    return bool(owner and owner.result) and not transaction.spend_of(comparison.todo[0].id)


def _in_hand(state: Climb, run_id: str) -> Comparison:
    if not state.comparison or state.comparison.todo[0].id != run_id:
        raise NotYet  # Another worker has made this run.
    return state.comparison


def check_ticket(climb: OpenedClimb, ticket: Ticket) -> None:
    _in_hand(climb.state, ticket.id)
    if name := cancelled_id(climb.site.home, climb.state):
        raise Refusal(Code.JOB_CANCELLED, f"the admin cancelled {name}")


def slot_for(climb: OpenedClimb, copy: Copy) -> Slot:
    comparison = _in_hand(climb.state, copy.job.id)
    planned = comparison.todo[0]
    dataset, method = _checked_dataset(climb, comparison), _copy_method(climb, comparison, copy)
    climb.copy_from_plan("scorer", copy)
    climb.require_room_for_runs(copy)
    has_engine_left = climb.site.routes.watch_engine()

    def take(transaction: Transaction, moment: datetime) -> tuple[str, dict[str, Any]]:
        _in_hand(store.get(transaction, climb.state.id)[0], planned.id)
        return planned.id, {"climb_id": climb.state.id, "time": to_the_minute(moment)}

    def perform(run: Run) -> Settlement:
        scored = climb.score(run, copy, method, dataset, "run", seed=planned.seed)
        if scored.scores:
            return climb.outwait(partial(_conclude, climb, comparison, scored.scores))
        # Of the method's sandbox or the scorer's.
        was_not_launched = scored.code is Code.ROUTE_CHANGED_AFTER_AUTHORIZATION
        engine_left = scored.code is Code.EXECUTION_INDETERMINATE and has_engine_left()
        return Settlement(code=scored.code, detail=scored.detail, interrupted=was_not_launched or engine_left)

    first = climb.specs(dataset)["candidate" if method else "scorer"]
    return Slot(take=take, perform=perform, first_sandbox=first, outwait=climb.outwait)


def _checked_dataset(climb: OpenedClimb, comparison: Comparison) -> DatasetPin | None:
    sealed = climb.protocol.sealed
    if comparison.kind == "sealed" and sealed and comparison.todo[0].pair is not None:
        data.check_sealed_set(climb.site, sealed)
        return sealed.dataset
    data.check_open_set(climb.site, climb.protocol)
    return climb.protocol.dataset


def _copy_method(climb: OpenedClimb, comparison: Comparison, copy: Copy) -> Path | None:
    """For an exact problem there is no method to run, and the winner's stored answer is copied instead."""
    state, is_challenger = climb.state, comparison.todo[0].is_challenger
    if comparison.kind == "exact":
        assert state.winner_id and state.winner_answer
        copy_published(climb.site.home.job(state.winner_id).output, answers(copy, "run"), state.winner_answer)
        return None
    if comparison.kind == "sealed" and not is_challenger:
        climb.copy_baseline(copy)
        return copy.folder / "baseline"
    is_attempt = comparison.kind == "rematch" and is_challenger
    climb.copy_attempt(comparison.owner if is_attempt else state.winner_id, "method", copy)
    return copy.folder / "method"


def _conclude(climb: OpenedClimb, comparison: Comparison, scores: Scores) -> Settlement:
    """A scored run's settlement. The last one's carries the comparison's result."""
    _keep(climb.site.home, comparison.todo[0], scores)
    ended = Settlement(code=Code.COMPARISON_RUN_ENDED, detail="", gauges=scores.gauges)
    if (finished := schedule.after_run(comparison)).todo:
        return ended
    if comparison.kind == "rematch":
        return ended.model_copy(update={"rematch": _rematch(climb, finished)})
    return ended.model_copy(update={"confirmation": _confirmation(climb, finished)})


def _keep(home: Home, run: PlannedRun, scores: Scores) -> None:
    """Per-item values stay in `state/`. They are on disk before the run counts."""
    kept = json.dumps({"gauges": scores.gauges, "items": scores.items}).encode()
    write_atomic(home.scoring / run.id / "scores.json", kept)
    sync(home.scoring)


def _scores(home: Home, runs: list[PlannedRun], *, is_challenger: bool) -> list[Scores]:
    wanted = [run for run in runs if run.pair is not None and run.is_challenger == is_challenger]
    return [Scores(**json.loads((home.scoring / run.id / "scores.json").read_bytes())) for run in wanted]


def _pairs(runs: list[PlannedRun]) -> list[Pair]:
    firsts: dict[int, PlannedRun] = {}
    for run in runs:
        if run.pair is not None:
            firsts.setdefault(run.pair, run)
    return [Pair(seed=run.seed, challenger_first=run.is_challenger) for run in firsts.values()]


def _rematch(climb: OpenedClimb, finished: Comparison) -> Rematch:
    ours, theirs = (_scores(climb.site.home, finished.done, is_challenger=each) for each in (True, False))
    pairs = [
        RematchPair(
            **dict(pair), challenger=ours[number].gauges, leader=theirs[number].gauges if theirs else None
        )
        for number, pair in enumerate(_pairs(finished.done))
    ]
    return Rematch(
        leader_id=climb.state.winner_id,
        first_gauges={},
        pairs=pairs,
        replaced=finished.replaced,
        failure=None,
    )


def _confirmation(climb: OpenedClimb, finished: Comparison) -> Confirmation:
    state, sealed = climb.state, climb.protocol.sealed
    winner, baseline = (_scores(climb.site.home, finished.done, is_challenger=each) for each in (True, False))
    if sealed:
        found = confirm(
            climb.protocol.plan,
            sealed.confirm_gauges,
            sealed.level,
            baseline=baseline,
            winner=winner,
            open_baseline=state.baseline_gauges,
            open_winner=state.winner_gauges,
            look=state.look or 1,
        )
    else:
        found = verify_answer(state.winner_gauges, winner[0].gauges)
    return found.model_copy(update={"pairs": _pairs(finished.done)})
