"""Recording what spent nothing: refusals, rejections and cancellations.

Anyone can cause these, and the Merkle log never shrinks. So it takes them only within an allowance, which
signatures alone can raise. The rest are counted in full, and the latest are kept.
"""

from contextlib import suppress

from appliance.core.codes import Code, Refusal, with_next_step
from appliance.core.model import format_time
from appliance.core.verdict import Cancellation, Rejection, Verdict
from appliance.home.clock import now
from appliance.home.files import is_marked, write_atomic
from appliance.home.layout import Home
from appliance.home.queue import keep_latest, read_request
from appliance.ledger.transaction import Transaction
from appliance.worker.permits import climb_rules
from appliance.worker.permits.slots import (
    REFUSALS_LOGGED,
    REVOCATION_CLAIM,
    NotYet,
    Permit,
    Presentation,
    Ticket,
)
from appliance.worker.record.recorder import Recorder

_NOTICES = "unsigned notices"


def _verdict(
    refusal: Refusal, name: str | None, job_id: str | None = None, permit: Permit | None = None
) -> Verdict:
    # A cause may quote file names and keys, which can hold bytes that are not text.
    cause = refusal.cause[:4000].encode(errors="backslashreplace").decode()
    return Verdict(
        time=format_time(now()),
        audience=None,
        code=refusal.code,
        step=refusal.step,
        detail=with_next_step(cause, refusal.next_step),
        next_step=refusal.next_step,
        receipt_name=name,
        job_id=job_id,
        nonce=permit.receipt.nonce if permit else None,
        signers=permit.signers if permit else None,
    )


def _check_unanswered(transaction: Transaction, claim: str) -> None:
    if transaction.answer_to(claim):
        raise NotYet  # Another worker has answered it meanwhile, which the next look will find.


class Refusals:
    def __init__(self, home: Home, recorder: Recorder) -> None:
        self._home, self._recorder = home, recorder

    def _published(self, verdict: Verdict, *, counts: bool = True) -> Verdict:
        if verdict.log_index is not None:
            return verdict
        return self._recorder.publisher.publish_unlogged(verdict, counts=counts)

    def of_junk(self, refusal: Refusal, name: str) -> Verdict:
        """Until a signature is verified, a refusal names no job and stays out of the log."""
        return self._published(_verdict(refusal, name))

    def of_receipt(self, presentation: Presentation, permit: Permit | None, refusal: Refusal) -> Verdict:
        if not permit:
            return self.of_junk(refusal, presentation.name)
        receipt = permit.receipt
        verdict = _verdict(refusal, presentation.name, receipt.job_id, permit)
        verdict = verdict.model_copy(update={"job_digest": receipt.job_digest})

        def add(transaction: Transaction) -> Verdict:
            _check_unanswered(transaction, presentation.claim)
            if transaction.use_allowance(receipt.nonce, REFUSALS_LOGGED):
                return transaction.append(verdict, presentation.claim)
            return verdict

        with suppress(Refusal):  # A damaged ledger can take nothing.
            verdict = self._recorder.write(add)
        return self._published(verdict)

    def of_ticket(self, ticket: Ticket, permit: Permit | None, refusal: Refusal) -> Verdict:
        verdict = _verdict(refusal, None, ticket.id, permit)
        if ticket.permit_kind == "grant":
            return self._published(verdict)

        def add(transaction: Transaction) -> Verdict:
            _check_unanswered(transaction, ticket.claim)
            if transaction.spend_of(ticket.id):
                raise NotYet  # A signed job has taken the id, and its verdict is the only one.
            return climb_rules().refuse(transaction, verdict, ticket, refusal)

        return self._published(self._recorder.write(add))

    def of_stray(self, ticket: Ticket, refusal: Refusal) -> Verdict:
        """For a ticket whose permit has not been opened, and is not about to be."""
        return self._published(_verdict(refusal, None, ticket.id))

    def reject(self, rejection: Rejection, name: str, claim: str) -> Verdict:
        verdict = _verdict(Refusal(Code.JOB_REJECTED, rejection.reason), name, rejection.job_id)
        home, job_id = self._home, rejection.job_id
        if is_marked(home.queue / job_id) or is_marked(home.held_results(job_id)):
            verdict = self._recorder.write(lambda transaction: _add_notice(transaction, verdict, claim))
        return self._published(verdict)

    def cancel(self, cancellation: Cancellation, name: str) -> Verdict:
        """Stop a job or revoke a grant. It is done inside a transaction, so that no spend can pass it."""
        home, job_id, queued_kind = self._home, cancellation.job_id, None
        with suppress(Refusal):
            queued_kind = read_request(home.queue, job_id).kind
        by_admin = is_marked(home.cancelled / job_id)
        who = "the admin" if by_admin else cancellation.by

        def refused(cause: str) -> tuple[Verdict, bool]:
            return _verdict(Refusal(Code.CANCELLATION_REFUSED, cause), name), True

        def carry_out(transaction: Transaction) -> tuple[Verdict, bool]:
            """The answer, and whether it counts as a refusal."""
            spend = transaction.spend_of(job_id)
            kind = spend.admission.job_kind if spend else queued_kind
            if kind is None and not by_admin:
                return refused(f"there is no job {job_id} that can be read")
            if kind not in ("job", "grant") and not by_admin:
                return refused(f"{job_id} is part of a climb, which only the admin can stop")
            if spend and not spend.open and kind != "grant":
                return refused(f"{job_id} already has its verdict")
            home.withdrawn.mkdir(exist_ok=True)
            write_atomic(home.withdrawn / job_id, b"")
            is_revocation, claim = spend and kind == "grant", REVOCATION_CLAIM + job_id
            if is_revocation:
                verdict = _verdict(Refusal(Code.GRANT_REVOKED, f"{who} revoked it"), name, job_id)
            else:
                verdict = _verdict(Refusal(Code.JOB_CANCELLED, f"{who} cancelled it"), name, job_id)
            if transaction.answer_to(claim):
                return verdict, False
            if is_revocation:
                return transaction.append(verdict, claim), True
            # A running job's own verdict is the record of its cancellation.
            return (verdict, False) if spend else (_add_notice(transaction, verdict, claim), True)

        verdict, counts = self._recorder.write(carry_out)
        keep_latest(home.withdrawn, home.queue)
        return self._published(verdict, counts=counts)


def _add_notice(transaction: Transaction, verdict: Verdict, claim: str) -> Verdict:
    """Unsigned notices may make up about half of the log, and no more."""
    _check_unanswered(transaction, claim)
    if transaction.use_allowance(_NOTICES, REFUSALS_LOGGED + transaction.size // 2):
        return transaction.append(verdict, claim)
    return verdict
