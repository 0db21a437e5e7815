"""A climb's receipt has a slot for its opening, each attempt, each run of a comparison, and its closing."""

from appliance.core.codes import Code, Refusal
from appliance.home.layout import Home
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.climb import attempt, closing, opening, runs
from appliance.worker.permits.climb.closing import check_can_close
from appliance.worker.permits.climb.opened import OpenedClimb
from appliance.worker.permits.climb.referee import abandon, refuse, settle
from appliance.worker.permits.slots import Copy, Permit, Presentation, Site, Slot, Ticket

__all__ = [
    "abandon",
    "check_can_close",
    "check_copy",
    "check_ticket",
    "own_tickets",
    "refuse",
    "settle",
    "slot_for",
]

_CHECKS = {"candidate": attempt.check_ticket, "run": runs.check_ticket, "close": closing.check_ticket}


def check_ticket(site: Site, permit: Permit, ticket: Ticket) -> None:
    _CHECKS[ticket.kind](OpenedClimb.load(site, permit), ticket)


def check_copy(permit: Permit, ticket: Ticket, copy: Copy) -> None:
    if copy.job.route != ticket.permit_id:
        raise Refusal(Code.JOB_MALFORMED, f"queue/{ticket.id} changed while it waited")


def slot_for(site: Site, permit: Permit, presentation: Presentation, copy: Copy) -> Slot:
    if not (ticket := presentation.ticket):
        return opening.slot_for(site, permit, copy)
    climb = OpenedClimb.load(site, permit)
    if ticket.kind == "candidate":
        return attempt.slot_for(climb, copy, presentation.arrived)
    if ticket.kind == "run":
        return runs.slot_for(climb, copy)
    return closing.slot_for(climb, copy, ticket)


def own_tickets(home: Home, transaction: Transaction) -> list[Ticket]:
    return [*runs.next_runs(home, transaction), *closing.due_closings(home, transaction)]
