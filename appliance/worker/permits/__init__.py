"""Every receipt is a permit with slots: one for a job, one more for each job of a grant or part of a climb.

The rules of each kind are the module of its name, and mypy holds each module to its protocol. A module is
loaded only once such a permit is met, so a worker that runs plain jobs runs no other kind's code.
"""

from typing import Literal, Protocol

from appliance.core.codes import Refusal
from appliance.core.job import Job
from appliance.core.receipt import Receipt, parse_receipt
from appliance.core.verdict import Admission, Verdict
from appliance.home.layout import Home
from appliance.ledger.transaction import Spend, Transaction
from appliance.worker.permits.slots import Copy, Ending, Permit, Presentation, Settlement, Site, Slot, Ticket


class Rules(Protocol):
    """What the boundary asks about every permit."""

    def job_without_files(self, site: Site, permit: Permit, ticket: Ticket | None) -> Job | None:
        """Step 6: the job on record for a slot that brings no files. None if it is copied from the queue."""

    def slot_for(self, site: Site, permit: Permit, presentation: Presentation, copy: Copy) -> Slot:
        """What this kind adds to step 7, and the slot that the copy would spend."""


class TicketRules(Rules, Protocol):
    """What the boundary also asks about a permit that stays open, and whose later slots go to tickets."""

    # The next step of a ticket's refusal, once one of the permit's routes has changed.
    STRANDED_ADVICE: str

    def check_ticket(self, site: Site, permit: Permit, ticket: Ticket) -> None:
        """Step 5: refuse all that can be refused before anything is copied."""

    def check_copy(self, permit: Permit, ticket: Ticket, copy: Copy) -> None:
        """Step 6: refuse a copy that is not what the ticket asked for."""

    def ending_for(self, ticket: Ticket, permit: Permit | None, refusal: Refusal) -> Ending | None:
        """What to record in place of a ticket's refusal, if anything. Raises `Unavailable` if it waits."""


class ClimbRules(TicketRules, Protocol):
    """What the intake and the recorder ask: a climb has verdicts and tickets of its own."""

    def settle(self, transaction: Transaction, admission: Admission, settlement: Settlement) -> Verdict:
        """Record what came of an opening, an attempt, a comparison's run or a closing."""

    def refuse(self, transaction: Transaction, verdict: Verdict, ticket: Ticket, refusal: Refusal) -> Verdict:
        """The climb's form of a ticket's refusal, added to the log if the climb's allowance has room."""

    def own_tickets(self, home: Home, transaction: Transaction) -> list[Ticket]:
        """Each comparison's next run, and the closing of each climb that is due or cancelled."""

    def resumed_ticket(self, transaction: Transaction, admission: Admission) -> Ticket:
        """The ticket that an attempt or a run was spent for."""

    def resumed_slot(self, site: Site, receipt: Receipt, spend: Spend, copy: Copy) -> Slot:
        """Its slot again, for a worker that has taken it over."""


def resumed_presentation(transaction: Transaction, spend: Spend) -> Presentation:
    """What was presented for a spend that has launched a sandbox."""
    admission, ticket = spend.admission, None
    if admission.climb_id:
        ticket = climb_rules().resumed_ticket(transaction, admission)
    elif admission.grant:
        ticket = Ticket(admission.job_id, "job", admission.grant.id)
    return Presentation(admission.receipt_name, spend.receipt, spend.claim, ticket)


def resumed_slot(site: Site, spend: Spend, copy: Copy) -> Slot:
    """Its slot again. Nothing is checked: what was launched is collected, whatever has changed since."""
    from appliance.worker.permits import job

    make = climb_rules().resumed_slot if spend.admission.climb_id else job.resumed_slot
    return make(site, parse_receipt(spend.receipt).receipt, spend, copy)


def rules_for(kind: Literal["job", "release", "grant", "climb"]) -> Rules:
    if kind == "job":
        from appliance.worker.permits import job

        return job
    if kind == "release":
        from appliance.worker.permits import release

        return release
    return ticket_rules(kind)


def ticket_rules(kind: Literal["grant", "climb"]) -> TicketRules:
    if kind == "grant":
        from appliance.worker.permits import grant

        return grant
    return climb_rules()


def climb_rules() -> ClimbRules:
    from appliance.worker.permits import climb

    return climb
