"""From a file in the inbox, or a ticket in the queue, to the boundary and back."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Lock
from typing import Protocol

from appliance.core.canonical import load_json
from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.grant import HolderSignature
from appliance.core.model import parse_time
from appliance.core.receipt import Receipt, Unfinished, parse_receipt
from appliance.core.text import printable
from appliance.core.verdict import Admission, Cancellation, Rejection, Verdict
from appliance.home.clock import now
from appliance.home.layout import Home
from appliance.home.queue import read_holder_file, read_request
from appliance.home.records import read_record
from appliance.ledger.peers import Peers
from appliance.ledger.transaction import Spend
from appliance.worker.intake.inbox import REJECTION, Arrival, Inbox
from appliance.worker.intake.queue import clear_if_finished, clear_refused, drop_holder_file, plan_called_off
from appliance.worker.permits import climb_rules
from appliance.worker.permits.slots import NotYet, Presentation, Ticket
from appliance.worker.record.recorder import Recorder
from appliance.worker.record.recovery import rescue_input
from appliance.worker.record.refusals import Refusals

log = logging.getLogger(__name__)


class Presenter(Protocol):
    """The boundary, or the timetable that stands before it."""

    def present(self, presentation: Presentation) -> Verdict: ...

    def resume(self, presentation: Presentation, spend: Spend) -> Verdict: ...


class Handlers:
    """Each handler raises `NotYet` or `Unavailable` if its subject must wait."""

    def __init__(
        self, home: Home, inbox: Inbox, boundary: Presenter, recorder: Recorder, peers: Peers | None
    ) -> None:
        self._home, self._inbox, self._boundary = home, inbox, boundary
        self._recorder, self._peers = recorder, peers
        self._refusals = Refusals(home, recorder)
        # Set after each of a climb's tickets, which may have begun a comparison.
        self.climb_moved = Event()
        self._lock = Lock()
        self._claims: set[str] = set()

    def claims(self) -> set[str]:
        """The claims being worked on here. An open spend of ours outside them has been abandoned."""
        with self._lock:
            return set(self._claims)

    @contextmanager
    def _working_on(self, claim: str) -> Iterator[None]:
        with self._lock:
            if claim in self._claims:
                raise NotYet
            self._claims.add(claim)
        try:
            yield
        finally:
            with self._lock:
                self._claims.remove(claim)

    @contextmanager
    def _claiming(self, claim: str) -> Iterator[Callable[[], None]]:
        """Keep other workers off until the block ends, or the function that it is given is called."""
        with ExitStack() as stack:
            stack.enter_context(self._working_on(claim))
            if peers := self._peers:
                with suppress(Refusal):  # a damaged ledger is for the boundary to report
                    if not peers.claim(claim):
                        raise NotYet
                    stack.callback(_give_up, peers, claim)
            yield stack.close

    def receipt(self, name: str, on_spent: Callable[[str], object]) -> None:
        if not (arrival := self._inbox.read(name)):
            return
        job_id = ""
        try:
            receipt = parse_receipt(arrival.data).receipt
            job_id = receipt.job_id
            # Left for the worker that holds its image, unless all that is left is to refuse it.
            if parse_time(receipt.expires_at) > now():
                self._check_images(receipt)
        except Unfinished:
            if not (arrival.unreadable or self._inbox.has_settled(arrival)):
                raise NotYet from None
        except Refusal:
            pass  # The boundary says why.

        def spent() -> None:
            self._inbox.discard(arrival)
            on_spent(job_id)

        with self._claiming(arrival.claim):
            if self._is_answered(arrival):
                return
            if arrival.unreadable:
                verdict = self._refusals.of_junk(arrival.unreadable, arrival.shown_name)
            else:
                verdict = self._boundary.present(
                    Presentation(
                        arrival.shown_name, arrival.data, arrival.claim, None, arrival.arrived, spent
                    )
                )
            if verdict.admission_index is None:
                self._inbox.set_aside(arrival)
        self._after(verdict)

    def notice(self, name: str) -> None:
        """A rejection or a cancellation."""
        if not (arrival := self._inbox.read(name)):
            return
        with self._claiming(arrival.claim):
            if self._is_answered(arrival):
                return
            try:
                notice = _read_notice(arrival)
            except ValueError as error:
                verdict = self._refusals.of_junk(
                    Refusal(Code.RECEIPT_MALFORMED, str(error)), arrival.shown_name
                )
            else:
                if isinstance(notice, Rejection):
                    verdict = self._refusals.reject(notice, arrival.shown_name, arrival.claim)
                else:
                    verdict = self._refusals.cancel(notice, arrival.shown_name)
                    if verdict.code is Code.JOB_CANCELLED:  # Or its grant would refuse it once more.
                        drop_holder_file(self._home, notice.job_id)
            self._inbox.set_aside(arrival)
        self._after(verdict)

    def _is_answered(self, arrival: Arrival) -> bool:
        """Whether a worker, perhaps one that then died, has dealt with this very file."""
        answer = None
        with suppress(Refusal), self._recorder.ledger.reading() as transaction:
            answer = transaction.answer_to(arrival.claim)
        if answer is None:
            return self._peers is not None and not self._inbox.still_holds(arrival)
        if isinstance(read_record(answer), Admission):
            self._inbox.discard(arrival)
        else:
            self._inbox.set_aside(arrival)
        return True

    def ticket(self, ticket: Ticket, arrived: float, on_spent: Callable[[str], object]) -> None:
        """Present the receipt of the ticket's climb or grant, from the ledger."""
        with self._working_on(ticket.claim), self._claiming(f"permit:{ticket.permit_id}") as let_go:
            # Asked before the ledger, because a plan leaves the queue only after it is opened.
            is_plan_queued = self._is_plan_queued(ticket)
            with self._recorder.ledger.reading() as transaction:
                if transaction.answer_to(ticket.claim) or transaction.spend_of(ticket.id):
                    return
                opening = transaction.spend_of(ticket.permit_id)
                if ticket.is_own and ticket not in climb_rules().own_tickets(self._home, transaction):
                    return  # An agent has closed it first, or a clock that had jumped has come back.
            if self._is_withdrawn(ticket):
                return
            if opening and opening.open:
                raise NotYet

            def spent() -> None:
                let_go()
                on_spent(ticket.id)

            if opening and opening.admission.job_kind == ticket.permit_kind:
                self._check_images(parse_receipt(opening.receipt).receipt)
                name = opening.admission.receipt_name
                verdict = self._boundary.present(
                    Presentation(name, opening.receipt, ticket.claim, ticket, arrived, spent)
                )
            elif is_plan_queued and not opening:
                verdict = self._refusals.of_stray(ticket, self._plan_refusal(ticket.permit_id))
            else:
                verdict = self._refusals.of_stray(ticket, _no_such_permit(ticket))
            if verdict.admission_index is None:
                clear_refused(self._home, ticket)
        if ticket.permit_kind == "climb":
            self.climb_moved.set()
        self._after(verdict)

    def comparison(self, first: Ticket, goes_on: Callable[[Ticket], bool]) -> None:
        """Present the runs of a climb's comparison one after another, for as long as `goes_on` says."""
        climb_id = first.permit_id
        with self._claiming(f"comparison:{climb_id}"):
            while True:
                with self._recorder.ledger.reading() as transaction:
                    own = climb_rules().own_tickets(self._home, transaction)
                    opening = transaction.spend_of(climb_id)
                ticket = next(
                    (each for each in own if (each.kind, each.permit_id) == ("run", climb_id)), None
                )
                if not (opening and ticket and goes_on(ticket)):
                    return
                self._check_images(parse_receipt(opening.receipt).receipt)
                with self._working_on(ticket.claim):
                    name = opening.admission.receipt_name
                    self._after(
                        self._boundary.present(Presentation(name, opening.receipt, ticket.claim, ticket))
                    )

    def resume(self, presentation: Presentation, spend: Spend) -> None:
        """Follow a run that an earlier worker launched."""
        with self._working_on(spend.claim):
            with self._recorder.ledger.reading() as transaction:
                if transaction.spend_of(spend.job_id) != spend:
                    return
            log.info("%s: taken over, with its sandbox as it is", spend.job_id)
            rescue_input(self._home, spend)
            verdict = self._boundary.resume(presentation, spend)
        self.climb_moved.set()
        self._after(verdict)

    def _is_plan_queued(self, ticket: Ticket) -> bool:
        with suppress(Refusal):
            return (
                ticket.permit_kind == "climb"
                and read_request(self._home.queue, ticket.permit_id).kind == "climb"
            )
        return False

    def _plan_refusal(self, plan_id: str) -> Refusal:
        """The answer to the tickets of a plan that was called off. Raises `NotYet` for any other plan."""
        code = plan_called_off(self._home, plan_id)
        if code is Code.JOB_CANCELLED:
            return Refusal(code, f"the admin cancelled its plan, {plan_id}", "plan the climb under a new id")
        # A receipt overturns a rejection. The operator's reason is for the planner, so it is not repeated.
        if code and plan_id not in self._inbox.signed_jobs():
            next_step = f"`appliance wait {plan_id}` gives the reason"
            return Refusal(code, f"an operator rejected its plan, {plan_id}", next_step)
        raise NotYet

    def _is_withdrawn(self, ticket: Ticket) -> bool:
        """Whether its owner took it back, or another worker has refused it, since it was read."""
        if ticket.permit_kind == "climb":
            return not (ticket.is_own or os.path.lexists(self._home.queue / ticket.id))
        with suppress(Refusal):
            return read_holder_file(self._home.queue, ticket.id) != ticket.holder_file
        return True

    def _check_images(self, receipt: Receipt) -> None:
        if self._peers and self._peers.is_for_another([route.image for route in receipt.routes.values()]):
            raise NotYet

    def _after(self, verdict: Verdict) -> None:
        subject = verdict.job_id or verdict.receipt_name or ""
        level = logging.INFO if verdict.log_index is not None or verdict.signers else logging.DEBUG
        if verdict.admission_index is not None and verdict.log_index is None:
            log.info("%s: this step gave it no verdict; `appliance wait` will show it", subject)
        else:
            log.log(level, "%s: %s: %s", printable(subject), verdict.code, printable(verdict.detail))
        if verdict.job_id:
            clear_if_finished(self._home, verdict.job_id)


def _read_notice(arrival: Arrival) -> Rejection | Cancellation:
    if arrival.unreadable:
        raise ValueError(arrival.unreadable.detail)
    value = load_json(arrival.data)
    return Rejection.parse(value) if arrival.name.endswith(REJECTION) else Cancellation.parse(value)


def _no_such_permit(ticket: Ticket) -> Refusal:
    if ticket.permit_kind == "climb":
        return Refusal(Code.NO_BOUND_JOB, f"there is no open or pending climb {ticket.permit_id}")
    try:
        HolderSignature.parse(ticket.holder_file)
    except Refusal as refusal:
        return refusal
    return Refusal(
        Code.GRANT_HOLDER_MISMATCH, f"holder.sig: no grant {ticket.permit_id} has been opened here"
    )


def _give_up(peers: Peers, claim: str) -> None:
    with suppress(Unavailable, Refusal):  # Otherwise the next round of upkeep does it.
        peers.release(claim)
