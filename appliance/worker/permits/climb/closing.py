"""The end of a climb, which spends `(nonce, close)` and the sealed set."""

from datetime import datetime
from typing import Any

from appliance.climb.confirmation import not_confirmed
from appliance.climb.exact import not_verified
from appliance.climb.records import Confirmation
from appliance.climb.signed_plan import Sealed, files_under
from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.job import digest_files
from appliance.core.model import parse_time
from appliance.home.clock import now
from appliance.home.layout import Home
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.climb import data, room, schedule, seen, store
from appliance.worker.permits.climb.opened import OpenedClimb, check_open, why_stopped
from appliance.worker.permits.climb.store import Climb
from appliance.worker.permits.slots import Copy, NotYet, Settlement, Slot, Ticket


def is_due(home: Home, state: Climb, moment: datetime) -> bool:
    """Whether a climb is past its deadline, or can run nothing more."""
    return parse_time(state.deadline) <= moment or why_stopped(home, state) is not None


def due_closings(home: Home, transaction: Transaction) -> list[Ticket]:
    return [
        Ticket(state.closing_id, "close", state.id, is_own=True, needs_slot=False)
        for state in store.all_open(transaction)
        if not state.closed and state.is_settled and is_due(home, state, now())
    ]


def check_settled(state: Climb) -> None:
    """Refuse if the climb is closed. Raise `NotYet` while one of its attempts has no verdict."""
    check_open(state)
    if not state.is_settled:
        raise NotYet


def check_ticket(climb: OpenedClimb, ticket: Ticket) -> None:
    state, sealed = climb.state, climb.signed_plan.sealed
    check_settled(state)
    if refusal := why_stopped(climb.site.home, state):
        raise refusal
    if sealed and state.started < sealed.min_attempts and not (ticket.is_own or state.suspended):
        raise Refusal(
            Code.CLIMB_TOO_FEW_ATTEMPTS,
            f"the plan asks for {sealed.min_attempts} attempts before closing, not {state.started}",
        )


def slot_for(climb: OpenedClimb, copy: Copy, ticket: Ticket) -> Slot:
    check_ticket(climb, ticket)
    state, signed_plan, sealed = climb.state, climb.signed_plan, climb.signed_plan.sealed
    if signed_plan.exact and not state.winner:
        return _plain_slot(state, Code.CLIMB_CONCLUDED, not_verified("no attempt was accepted"))
    if signed_plan.exact:
        return _plain_slot(state, Code.CLIMB_CONCLUDED, None, comparison=schedule.for_answer(copy.job.id))
    if not sealed:
        return _plain_slot(state, Code.CLIMB_CONCLUDED, None)
    if state.winner in (None, sealed.baseline):
        unused = not_confirmed("nothing beat the baseline, so the sealed set was not used", None)
        return _plain_slot(state, Code.CLIMB_CONCLUDED, unused)
    try:
        return _sealed_slot(climb, copy, sealed)
    except Refusal as refusal:
        if refusal.code not in (Code.SEALED_SET_ALREADY_USED, Code.SEALED_SET_NOT_NEW):
            raise
        return _plain_slot(state, refusal.code, not_confirmed(refusal.detail, None))


def _sealed_slot(climb: OpenedClimb, copy: Copy, sealed: Sealed) -> Slot:
    """Whatever could keep the runs from being made is met here, before the sealed set is spent.

    Anyone can ask to close, so the data sets are read last, when nothing else can refuse the request.
    """
    site, state, signed_plan = climb.site, climb.state, climb.signed_plan
    for manifest in climb.receipt.routes.values():
        site.routes.require_image(manifest)
    for name in ("scorer", "baseline"):
        climb.copy_from_plan(name, copy)
    climb.copy_attempt(state.winner_id, "winner", copy)
    if lacking := room.shortage(site.home, climb.receipt, signed_plan, state.units):
        raise Unavailable("disk", f"the climb {state.id} waits, with its sealed set unspent: {lacking}")
    if sealed.generated:
        data.check_open_set(site, signed_plan)
    look = None if sealed.generated else seen.next_look(site, signed_plan, sealed)
    comparison = schedule.for_sealed_set(copy.job.id, signed_plan)

    def take(transaction: Transaction, moment: datetime) -> tuple[str, dict[str, Any]]:
        if look is None:
            scorer = "scorer:" + digest_files(files_under(climb.plan_job, "scorer"))
            earlier = store.looks_at(transaction, scorer)
            store.add_look(transaction, scorer, state.id)
            return _take(transaction, state, comparison=comparison, look=1, earlier_closings=earlier)
        if seen.history(transaction) != look.history:
            raise NotYet  # Another climb has just opened or spent a set, which may share items with this one.
        store.add_look(transaction, look.content, state.id)
        return _take(transaction, state, comparison=comparison, look=look.number, overlap=look.novelty)

    # Its runs follow in slots of their own. One is parked now, to learn before the spend that they can be.
    first = climb.specs(data.for_closing(signed_plan))["candidate"]
    waiting = Settlement(code=Code.CLIMB_CONCLUDED, detail="")
    return Slot(take=take, perform=lambda run: waiting, first_sandbox=first)


def _take(transaction: Transaction, before: Climb, **changes: object) -> tuple[str, dict[str, Any]]:
    state, _ = store.get(transaction, before.id)
    check_open(state)
    if state.started != before.started:
        raise NotYet  # Another attempt has come first, and may be the winner.
    store.change(transaction, state, closed=True, **changes)
    return "close", {"climb_id": state.id}


def _plain_slot(state: Climb, code: Code, confirmation: Confirmation | None, **changes: object) -> Slot:
    """A closing that spends no sealed set."""
    return Slot(
        take=lambda transaction, moment: _take(transaction, state, **changes),
        perform=lambda run: Settlement(code=code, detail="", confirmation=confirmation),
    )
