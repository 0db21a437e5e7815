"""Every receipt is a permit with slots: one for a job, one more for each job of a grant or part of a climb.

The rules of each kind are in the module of its name, which is loaded only once such a permit is met.
"""

from importlib import import_module
from typing import Protocol, cast

from appliance.core.codes import Refusal
from appliance.core.verdict import Admission, Verdict
from appliance.home.layout import Home
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.slots import Copy, Permit, Presentation, Settlement, Site, Slot, Ticket


class Rules(Protocol):
    def check_ticket(self, site: Site, permit: Permit, ticket: Ticket) -> None:
        """Step 5 under an open grant or climb: refuse all that can be refused before anything is copied."""

    def check_copy(self, permit: Permit, ticket: Ticket, copy: Copy) -> None:
        """Step 6 under an open grant or climb: refuse a copy that is not what the ticket asked for."""

    def slot_for(self, site: Site, permit: Permit, presentation: Presentation, copy: Copy) -> Slot:
        """What this kind adds to step 7, and the slot that the copy would spend."""


class ClimbRules(Rules, Protocol):
    """A climb also has verdicts of its own, and an end that comes by itself."""

    def settle(self, transaction: Transaction, admission: Admission, settlement: Settlement) -> Verdict:
        """Record what came of an opening, an attempt, a comparison's run or a closing."""

    def refuse(self, transaction: Transaction, verdict: Verdict, ticket: Ticket, refusal: Refusal) -> Verdict:
        """The climb's form of a ticket's refusal, added to the log if the climb's allowance has room."""

    def check_can_close(self, transaction: Transaction, climb_id: str) -> None:
        """Refuse if the climb is closed. Raise `NotYet` while one of its attempts has no verdict."""

    def own_tickets(self, home: Home, transaction: Transaction) -> list[Ticket]:
        """Each comparison's next run, and the closing of each climb that is due or cancelled."""

    def abandon(self, transaction: Transaction, climb_id: str, run_id: str, reason: str) -> Verdict:
        """Fail the comparison whose next run this is. Returns the verdict of what was waiting for it."""


def rules_for(kind: str) -> Rules:
    return cast(Rules, import_module(f"{__name__}.{kind}"))


def climb_rules() -> ClimbRules:
    return cast(ClimbRules, rules_for("climb"))
