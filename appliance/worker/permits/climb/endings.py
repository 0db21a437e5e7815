"""Ending a comparison or a climb whose receipt can run nothing more."""

from datetime import datetime
from functools import partial
from typing import Any

from appliance.climb.records import EndedBy
from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.verdict import Verdict
from appliance.ledger.transaction import Transaction
from appliance.worker.faults import Unforeseen
from appliance.worker.permits.climb import closing, referee, results, store
from appliance.worker.permits.slots import Ending, Forfeit, Permit, Settlement, Ticket

# Nothing can put these right: a cancellation, a restore, an upgrade, and the loss of a method's files.
_FINAL = {
    Code.JOB_CANCELLED,
    Code.RECEIPT_FOR_ANOTHER_APPLIANCE,
    Code.SCHEMA_VERSION_NOT_ACCEPTED,
    Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT,
}
# After these a climb can run nothing more, so a request to close it needs no run.
_STRANDING = {
    Code.NOT_ENOUGH_SIGNERS,
    Code.ROUTE_UNKNOWN,
    Code.ROUTE_MANIFEST_MISMATCH,
    Code.SCHEMA_VERSION_NOT_ACCEPTED,
    Code.CLIMB_NOT_OPENED,
}


def ending_for(ticket: Ticket, permit: Permit | None, refusal: Refusal) -> Ending | None:
    """A refused run fails its comparison, or waits. A refused closing may close the climb with no run."""
    if ticket.kind == "candidate":
        return None
    cause, waits = f"{refusal.code}: {refusal.cause}", f"the climb {ticket.permit_id} waits: {refusal.detail}"
    if isinstance(refusal, Unforeseen):
        raise Unavailable("worker", waits)
    if ticket.kind == "run":
        if not _ends_comparison(permit, refusal):
            raise Unavailable("engine" if refusal.code is Code.IMAGE_NOT_PRESENT else "worker", waits)
        reason = f"it could run nothing more: {cause}"
        return lambda transaction, _: referee.abandon(
            transaction, ticket.permit_id, ticket.id, reason, refusal.code
        )
    if ticket.is_own or refusal.code in _STRANDING:
        reason = f"it had to close, and could run nothing more: {cause}"
        return partial(_close_unrun, ticket, reason, results.ended_by(refusal.code))
    return None


def _ends_comparison(permit: Permit | None, refusal: Refusal) -> bool:
    """Whether its signer was revoked, a route was changed, or the refusal is final."""
    if permit is None:
        return True
    routes = permit.root.routes
    has_changed = any(routes.get(signed.name) != signed for signed in permit.receipt.routes.values())
    return has_changed or refusal.code in _FINAL


def _close_unrun(
    ticket: Ticket, reason: str, ended_by: EndedBy | None, transaction: Transaction, forfeit: Forfeit
) -> Verdict:
    def take(transaction: Transaction, moment: datetime) -> tuple[str, dict[str, Any]]:
        closing.check_settled(store.get(transaction, ticket.permit_id)[0])
        return "close", {}

    settlement = Settlement(code=Code.CLIMB_CONCLUDED, detail=reason, ended_by=ended_by)
    return referee.settle(transaction, forfeit(transaction, ticket, take), settlement)


def end_restored_climbs(transaction: Transaction, forfeit: Forfeit) -> list[str]:
    """End each climb that a restored ledger has open, and return their ids."""
    climbs = store.all_open(transaction)
    for climb in climbs:
        # An opening, a rematch or a closing. The end of one rematch can begin the next.
        while comparison := store.get(transaction, climb.id)[0].comparison:
            referee.abandon(transaction, climb.id, comparison.todo[0].id, "a restore ended it")
        if not climb.closed:
            ticket = Ticket(climb.closing_id, "close", climb.id, is_own=True)
            reason = "a restore ended it; attempts made after the backup are not on record"
            _close_unrun(ticket, reason, "restore", transaction, forfeit)
    return [climb.id for climb in climbs]
