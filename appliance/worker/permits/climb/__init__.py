"""A climb's receipt has a slot for its opening, each attempt, each run of a comparison, and its closing."""

from appliance.core.codes import Code, Refusal
from appliance.core.job import Job
from appliance.home.layout import Home
from appliance.home.queue import read_request
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.climb import attempt, closing, opening, runs
from appliance.worker.permits.climb.endings import ending_for
from appliance.worker.permits.climb.opened import OpenedClimb
from appliance.worker.permits.climb.referee import refuse, settle
from appliance.worker.permits.slots import Copy, Permit, Presentation, Site, Slot, Ticket

__all__ = [
    "STRANDED_ADVICE",
    "check_copy",
    "check_ticket",
    "ending_for",
    "job_without_files",
    "own_tickets",
    "refuse",
    "settle",
    "slot_for",
]

STRANDED_ADVICE = "end the climb with `appliance climb close`, and plan one that supersedes it"
_CHECKS = {"candidate": attempt.check_ticket, "run": runs.check_ticket, "close": closing.check_ticket}


def check_ticket(site: Site, permit: Permit, ticket: Ticket) -> None:
    _CHECKS[ticket.kind](OpenedClimb.load(site, permit), ticket)


def job_without_files(site: Site, permit: Permit, ticket: Ticket | None) -> Job | None:
    """A closing and a run bring no files, and whatever an agent has put in a closing is never read."""
    if not ticket or ticket.kind == "candidate":
        return None
    return ticket.empty_job() if ticket.is_own else Job.of(read_request(site.home.queue, ticket.id), [])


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
