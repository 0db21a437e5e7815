"""A climb's receipt has a slot for its opening, each attempt, each run of a comparison, and its closing."""

from dataclasses import replace
from functools import partial

from appliance.core.codes import Code, Refusal
from appliance.core.job import Job
from appliance.core.receipt import Receipt
from appliance.core.verdict import Admission
from appliance.home.layout import Home
from appliance.home.queue import read_request
from appliance.ledger.transaction import Spend, Transaction
from appliance.worker.permits.climb import attempt, closing, opening, runs, store
from appliance.worker.permits.climb.endings import ending_for
from appliance.worker.permits.climb.opened import OpenedClimb
from appliance.worker.permits.climb.referee import refuse, settle
from appliance.worker.permits.slots import Copy, Permit, Presentation, Run, Settlement, Site, Slot, Ticket

__all__ = [
    "STRANDED_ADVICE",
    "check_copy",
    "check_ticket",
    "ending_for",
    "job_without_files",
    "own_tickets",
    "refuse",
    "resumed_slot",
    "resumed_ticket",
    "settle",
    "slot_for",
]

STRANDED_ADVICE = "end the climb with `appliance climb close`, and plan one that supersedes it"
_CHECKS = {"candidate": attempt.check_ticket, "run": runs.check_ticket, "close": closing.check_ticket}


def check_ticket(site: Site, permit: Permit, ticket: Ticket) -> None:
    _CHECKS[ticket.kind](OpenedClimb.load(site, permit.receipt), ticket)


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
    climb = OpenedClimb.load(site, permit.receipt)
    if ticket.kind == "candidate":
        return attempt.slot_for(climb, copy, presentation.arrived)
    if ticket.kind == "run":
        return runs.slot_for(climb, copy)
    return closing.slot_for(climb, copy, ticket)


def resumed_ticket(transaction: Transaction, admission: Admission) -> Ticket:
    if admission.job_kind == "candidate":
        return Ticket(admission.job_id, "candidate", admission.route)
    state, _ = store.get(transaction, admission.route)
    return Ticket(admission.job_id, "run", state.id, is_own=True, runs_alone=state.is_timing)


def resumed_slot(site: Site, receipt: Receipt, spend: Spend, copy: Copy) -> Slot:
    climb = OpenedClimb.load(site, receipt)
    if spend.admission.job_kind == "candidate":
        slot = attempt.slot_of(climb, copy, 0, is_held=spend.admission.held)
    else:
        slot = runs.resumed_slot(climb, copy, spend.launches or ())

    def perform(run: Run) -> Settlement:
        # A power cut may have emptied the copy that the last worker made.
        climb.retry_write(partial(climb.copy_from_plan, "scorer", copy))
        return slot.perform(run)

    return replace(slot, perform=perform)


def own_tickets(home: Home, transaction: Transaction) -> list[Ticket]:
    return [*runs.next_runs(home, transaction), *closing.due_closings(home, transaction)]
