"""One run of a comparison, which spends a slot of its own. Its records do not say which method it was."""

from collections.abc import Callable, Container
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from appliance.climb.answer import Setting
from appliance.climb.baseline import Fault, baseline_fault
from appliance.climb.confirmation import confirm
from appliance.climb.gate import judge
from appliance.climb.scores import Scores
from appliance.climb.scoring import FAULT_FILE, ScoredRun
from appliance.climb.tally import Tally
from appliance.core.codes import Code
from appliance.core.model import to_the_minute
from appliance.core.route import DatasetPin
from appliance.home.files import remove, sync, write_atomic
from appliance.home.layout import Home
from appliance.home.room import require_room
from appliance.ledger.transaction import Transaction
from appliance.sandbox.work import Outcome
from appliance.worker.permits.climb import data, room, store
from appliance.worker.permits.climb.opened import OpenedClimb, answers, copy_published, why_stopped
from appliance.worker.permits.climb.store import Climb, Comparison
from appliance.worker.permits.slots import Copy, NotYet, Run, Settlement, Slot, Ticket

# The folders of the scorer's messages, and of the method's.
_MESSAGES = ("run", "run-candidate")


def next_runs(home: Home, transaction: Transaction) -> list[Ticket]:
    return [
        Ticket(
            comparison.todo[0].id,
            "run",
            state.id,
            is_own=True,
            runs_alone=state.is_timing,
            needs_slot=not why_stopped(home, state),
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
    if refusal := why_stopped(climb.site.home, climb.state):
        raise refusal


def slot_for(climb: OpenedClimb, copy: Copy) -> Slot:
    comparison = _in_hand(climb.state, copy.job.id)
    _check_data(climb, comparison)
    method = _copy_method(climb, comparison, copy)
    climb.copy_from_plan("scorer", copy)
    require_room(copy.folder, room.for_one_run(climb.receipt, climb.signed_plan))
    has_engine_left = climb.site.routes.backend.watch()
    warm_up = climb.state.is_timing
    return _slot(climb, comparison, copy, method, warm_up, is_blameless=lambda lost: has_engine_left())


def resumed_slot(climb: OpenedClimb, copy: Copy, launched: Container[str]) -> Slot:
    """A method is never launched again, so it needs no files."""
    comparison = _in_hand(climb.state, copy.job.id)
    method = None if comparison.kind == "exact" else copy.folder / "method"
    # Once the run that counts has been launched, its warm-up is known to have passed.
    warm_up = "warm-up" in launched and "candidate" not in launched
    slot = _slot(climb, comparison, copy, method, warm_up, is_blameless=lambda lost: lost.was_cut_off)

    def perform(run: Run) -> Settlement:
        if not method:
            climb.retry_write(partial(_copy_method, climb, comparison, copy))
        return slot.perform(run)

    return replace(slot, perform=perform, confirm=lambda root: _check_data(climb, comparison))


def _dataset(climb: OpenedClimb, comparison: Comparison) -> DatasetPin | None:
    return data.for_closing(climb.signed_plan) if comparison.todo[0].is_sealed else climb.signed_plan.dataset


def _check_data(climb: OpenedClimb, comparison: Comparison) -> None:
    if (dataset := _dataset(climb, comparison)) and dataset != climb.signed_plan.dataset:
        data.check(climb.site, dataset, sealed=True)
    else:
        data.check_open_set(climb.site, climb.signed_plan, quickly=True)


def _slot(
    climb: OpenedClimb,
    comparison: Comparison,
    copy: Copy,
    method: Path | None,
    warm_up: bool,
    is_blameless: Callable[[Outcome], bool],
) -> Slot:
    """`is_blameless` says whether a run whose outcome is unknown was lost by no act of its method."""
    planned = comparison.todo[0]

    def take(transaction: Transaction, moment: datetime) -> tuple[str, dict[str, Any]]:
        _in_hand(store.get(transaction, climb.state.id)[0], planned.id)
        fields = {"climb_id": climb.state.id, "time": to_the_minute(moment), "run_for": comparison.owner}
        return planned.id, fields

    def perform(run: Run) -> Settlement:
        marks, results = (copy.folder / name for name in _MESSAGES)
        scored = climb.score(
            run,
            copy,
            method,
            marks,
            seed=planned.seed,
            is_sealed=planned.is_sealed,
            warm_up=warm_up,
            results=results,
        )
        # Of the method's sandbox or the scorer's.
        was_not_launched = scored.code in (Code.ROUTE_CHANGED_AFTER_AUTHORIZATION, Code.EXECUTION_NOT_STARTED)
        last = scored.scorer or scored.candidate
        if was_not_launched or (scored.code is Code.EXECUTION_INDETERMINATE and is_blameless(last)):
            return Settlement(code=scored.code, detail=scored.detail, interrupted=True)
        return climb.retry_write(partial(_settlement, climb, comparison, copy, scored))

    specs = climb.specs(_dataset(climb, comparison))
    if not method:
        return Slot(take, perform, specs["scorer"])
    further = [specs["candidate"], specs["scorer"]] if warm_up else [specs["scorer"]]
    return Slot(take, perform, specs["candidate"], tuple(spec.manifest for spec in further))


def _copy_method(climb: OpenedClimb, comparison: Comparison, copy: Copy) -> Path | None:
    """For an exact problem there is no method to run, and the winner's stored answer is copied instead."""
    state, is_challenger = climb.state, comparison.todo[0].is_challenger
    if comparison.kind == "exact":
        assert state.winner_id and state.winner_answer
        copy_published(climb.site.home.job(state.winner_id).output, answers(copy), state.winner_answer)
        return None
    if comparison.kind == "rematch":
        attempt_id = comparison.owner if is_challenger else state.winner_id
    else:
        attempt_id = state.winner_id if is_challenger else None
    if attempt_id:
        climb.copy_attempt(attempt_id, "method", copy)
    else:
        climb.copy_from_plan("baseline", copy)
    return copy.folder / ("method" if attempt_id else "baseline")


def _fault(climb: OpenedClimb, comparison: Comparison, scored: ScoredRun[Outcome]) -> Fault | None:
    """Why the run has failed, if it has."""
    if not scored.scores:
        is_baselines = comparison.kind == "opening" and scored.code is not Code.EXECUTION_CANCELLED
        return Fault(Code.BASELINE_FAILED if is_baselines else scored.code, f"the run ended in {scored.code}")
    if comparison.kind == "opening":
        return baseline_fault(climb.signed_plan, scored.scores, sealed=comparison.todo[0].is_sealed)
    if (
        comparison.kind == "sealed"
        and (judged := judge(climb.signed_plan.plan, scored.scores.gauges)).score is None
    ):
        return Fault(Code.SCORER_FAILED, f"the gate abstains, since these are {judged.reason}")
    return None


def _settlement(
    climb: OpenedClimb, comparison: Comparison, copy: Copy, scored: ScoredRun[Outcome]
) -> Settlement:
    planned, scores = comparison.todo[0], scored.scores
    folder = climb.site.home.scoring / planned.id
    for name in _MESSAGES:
        room.keep_ends(copy.folder / name, folder / name)
    if fault := _fault(climb, comparison, scored):
        folder.mkdir(parents=True, exist_ok=True)
        words = fault.words if scores else f"{fault.words}: {scored.detail}"
        write_atomic(folder / FAULT_FILE, f"{words}\n".encode(errors="backslashreplace"))
        return Settlement(code=fault.code, detail=fault.words)
    assert scores
    ended = Settlement(code=Code.COMPARISON_RUN_ENDED, detail="", units=sum(map(len, scores.items.values())))
    if comparison.kind == "sealed":
        return ended.model_copy(update=_count(climb, comparison, scores))
    return ended if planned.is_sealed else ended.model_copy(update={"gauges": scores.gauges})


def _count(climb: OpenedClimb, comparison: Comparison, scores: Scores) -> dict[str, Any]:
    """Add a sealed run to the tally, which stays in `state/`. The last run's settlement has the result."""
    signed_plan, state, sealed, planned = (
        climb.signed_plan,
        climb.state,
        climb.signed_plan.sealed,
        comparison.todo[0],
    )
    assert sealed and state.look
    # Each run has its own, so that a pair that is replaced finds the tally as it was before that pair.
    (folder := climb.site.home.scoring / comparison.owner / ".units").mkdir(parents=True, exist_ok=True)
    needed = [folder / run.id for run in comparison.done[-2:]]
    for path in {*folder.iterdir()} - {*needed}:
        remove(path)
    tally = Tally.read(needed[-1].read_bytes()) if needed else Tally(names=tuple(sealed.confirm_gauges))
    tally = tally.with_run(signed_plan.plan, scores, is_winner=planned.is_challenger)
    if comparison.todo[1:] and not tally.is_futile:
        write_atomic(folder / planned.id, tally.model_dump_json().encode())
        for above in folder.parents[:2]:
            sync(above)
        return {}
    setting = Setting(
        level=sealed.level,
        pairs=signed_plan.runs,
        look=state.look,
        open_baseline=state.baseline_gauges,
        open_winner=state.winner_gauges,
        baseline_at_floor=sealed.baseline_at_floor,
        overlap=state.overlap,
        earlier_closings=state.earlier_closings,
    )
    return {"confirmation": confirm(signed_plan.plan, tally, setting)}
