"""The end of a climb, which spends `(nonce, close)` and the sealed set."""

from datetime import datetime
from typing import Any

from appliance.climb.confirmation import not_confirmed
from appliance.climb.exact import not_verified
from appliance.climb.protocol import Sealed, files_under
from appliance.climb.records import Confirmation
from appliance.climb.version1 import confirm_by_signs
from appliance.core.codes import Code, Refusal
from appliance.core.model import parse_time
from appliance.home.clock import now
from appliance.home.layout import Home
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.climb import data, schedule, store
from appliance.worker.permits.climb.opened import OpenedClimb, check_open
from appliance.worker.permits.climb.store import Climb, Comparison
from appliance.worker.permits.slots import Copy, NotYet, Run, Settlement, Slot, Ticket
from appliance.worker.permits.spent import is_cancelled


def is_due(home: Home, state: Climb, moment: datetime) -> bool:
    """Whether a climb is past its deadline, or was cancelled."""
    return parse_time(state.deadline) <= moment or is_cancelled(home, "climb", state.id)


def due_closings(home: Home, transaction: Transaction) -> list[Ticket]:
    due = [state for state in store.all_open(transaction) if not state.closed and is_due(home, state, now())]
    settled = [state for state in due if state.decided == state.started]
    return [
        Ticket(
            state.closing_id, "close", state.id, is_own=True, needs_slot=_may_run(home, transaction, state)
        )
        for state in settled
    ]


def _may_run(home: Home, transaction: Transaction, state: Climb) -> bool:
    """Whether the closing itself may run something, as only that of a version 1 plan does."""
    protocol = store.get(transaction, state.id)[1]
    if protocol.schema_version > 1 or not protocol.sealed or is_cancelled(home, "climb", state.id):
        return False
    return state.winner not in (None, protocol.sealed.baseline)


def check_can_close(transaction: Transaction, climb_id: str) -> None:
    _check_settled(store.get(transaction, climb_id)[0])


def _check_settled(state: Climb) -> None:
    check_open(state)
    if state.decided < state.started:
        raise NotYet


def check_ticket(climb: OpenedClimb, ticket: Ticket) -> None:
    state, sealed = climb.state, climb.protocol.sealed
    _check_settled(state)
    if is_cancelled(climb.site.home, "climb", state.id):
        raise Refusal(Code.JOB_CANCELLED, f"the admin cancelled the climb {state.id}")
    if sealed and state.started < sealed.min_attempts and not (ticket.is_own or state.suspended):
        raise Refusal(
            Code.CLIMB_TOO_FEW_ATTEMPTS,
            f"the plan asks for {sealed.min_attempts} attempts before closing, not {state.started}",
        )


def slot_for(climb: OpenedClimb, copy: Copy, ticket: Ticket) -> Slot:
    """Whatever could keep the runs from being made is met here, before the sealed set is spent."""
    check_ticket(climb, ticket)
    state, protocol, sealed = climb.state, climb.protocol, climb.protocol.sealed
    if protocol.exact and not state.winner:
        return _slot_without_runs(state, Code.CLIMB_CONCLUDED, not_verified("no attempt was accepted"))
    if protocol.exact:
        return _slot_without_runs(state, Code.CLIMB_CONCLUDED, None, schedule.for_answer(copy.job.id))
    if not sealed:
        return _slot_without_runs(state, Code.CLIMB_CONCLUDED, None)
    data.check_open_set(climb.site, protocol)
    content = data.check_sealed_set(climb.site, sealed)
    if reason := _nothing_to_compare(climb, sealed):
        unused = not_confirmed(f"{reason}, so the sealed set was not used", None)
        return _slot_without_runs(state, Code.CLIMB_CONCLUDED, unused)
    with climb.site.ledger.reading() as transaction:
        try:
            look = data.next_look(transaction, sealed, content)
        except Refusal as refusal:
            return _slot_without_runs(state, refusal.code, not_confirmed(refusal.detail, None))
    climb.copy_from_plan("scorer", copy)
    climb.copy_attempt(state.winner_id, "winner", copy)
    climb.copy_baseline(copy)
    comparison = (
        schedule.for_sealed_set(copy.job.id, protocol, state) if protocol.schema_version > 1 else None
    )

    def take(transaction: Transaction, moment: datetime) -> tuple[str, dict[str, Any]]:
        if store.looks_at(transaction, content) != look - 1:
            raise NotYet  # Another climb has just used the set.
        store.add_look(transaction, content, state.id)
        return _take(transaction, state, look, comparison)

    def perform(run: Run) -> Settlement:
        confirmation = None if comparison else _confirm_by_one_run(climb, copy, sealed, look, run)
        return Settlement(code=Code.CLIMB_CONCLUDED, detail="", confirmation=confirmation)

    # Parked even if the runs follow in slots of their own, to learn before the spend that they can be.
    first = climb.specs(sealed.dataset)["candidate"]
    return Slot(take=take, perform=perform, first_sandbox=first, outwait=climb.outwait)


def _take(
    transaction: Transaction, seen: Climb, look: int | None, comparison: Comparison | None
) -> tuple[str, dict[str, Any]]:
    state, _ = store.get(transaction, seen.id)
    check_open(state)
    if state.started != seen.started:
        raise NotYet  # Another attempt has come first, and may be the winner.
    store.change(transaction, state, closed=True, look=look, comparison=comparison)
    return "close", {"climb_id": state.id}


def _slot_without_runs(
    state: Climb, code: Code, confirmation: Confirmation | None, comparison: Comparison | None = None
) -> Slot:
    """With a `comparison`, its runs follow in slots of their own."""
    return Slot(
        take=lambda transaction, moment: _take(transaction, state, None, comparison),
        perform=lambda run: Settlement(code=code, detail="", confirmation=confirmation),
    )


def _nothing_to_compare(climb: OpenedClimb, sealed: Sealed) -> str | None:
    if not climb.state.winner:
        return "no attempt was accepted"
    if climb.state.winner == sealed.baseline:
        return "nothing beat the baseline"
    if not (climb.baseline_id() or files_under(climb.plan_job, "baseline")):
        return "the baseline was neither in the plan nor tried"
    return None


def _confirm_by_one_run(climb: OpenedClimb, copy: Copy, sealed: Sealed, look: int, run: Run) -> Confirmation:
    """A version 1 plan makes its runs within the closing's own slot."""
    baseline = climb.score(run, copy, copy.folder / "baseline", sealed.dataset, "sealed-baseline").scores
    winner = climb.score(run, copy, copy.folder / "winner", sealed.dataset, "sealed-winner").scores
    if not (baseline and winner):
        # Which run failed, and how, is the candidate's to choose, and could spell out sealed items.
        return not_confirmed("a run on the sealed set failed", look)
    open_baseline = climb.state.baseline_gauges
    if open_baseline is None:
        scores = climb.score(
            run, copy, copy.folder / "baseline", climb.protocol.dataset, "open-baseline"
        ).scores
        open_baseline = scores.gauges if scores else None
    return confirm_by_signs(
        climb.protocol.plan,
        sealed.confirm_gauges,
        sealed.level,
        baseline=baseline,
        winner=winner,
        open_baseline=open_baseline,
        open_winner=climb.state.winner_gauges,
        look=look,
    )
