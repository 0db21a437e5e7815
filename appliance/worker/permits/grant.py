"""A grant's receipt has a slot for its opening, and one for each job that its holder signs."""

import base64
from dataclasses import replace
from datetime import datetime
from typing import Any

from appliance.core.codes import Code, Refusal
from appliance.core.grant import NAMESPACE, GrantTerms, HolderSignature
from appliance.core.job import Job
from appliance.core.model import parse_time
from appliance.core.receipt import Receipt
from appliance.core.verdict import UnderGrant
from appliance.home.clock import now
from appliance.home.layout import Home
from appliance.ledger.transaction import Transaction
from appliance.trust.keygen import verify
from appliance.trust.readers import require_reader
from appliance.trust.root import TrustRoot
from appliance.trust.signers import parse_allowed_signers
from appliance.trust.sshsig import PublicKey, check_hygiene, fingerprint, parse_signature
from appliance.worker.permits import job
from appliance.worker.permits.slots import Copy, Permit, Presentation, Settlement, Site, Slot, Ticket
from appliance.worker.permits.spent import was_cancelled

STRANDED_ADVICE = "that voids the grant; ask for another"
_ALONE = "the job stays pending, and an operator can approve it alone"


def check_ticket(site: Site, permit: Permit, ticket: Ticket) -> None:
    receipt = permit.receipt
    with site.ledger.reading() as transaction:
        terms = _terms(transaction, receipt)
    _check_holder(receipt, terms, ticket, permit.root)
    _check_terms(receipt, terms, permit.root, now())
    with site.ledger.reading() as transaction:
        _next_slot(site.home, transaction, receipt, terms)


def job_without_files(site: Site, permit: Permit, ticket: Ticket | None) -> None:
    """A grant and its jobs are always copied from the queue."""


def check_copy(permit: Permit, ticket: Ticket, copy: Copy) -> None:
    if copy.digest != HolderSignature.parse(ticket.holder_file).statement.job_digest:
        cause = "job_digest: the text, files or route are not the ones that the holder signed"
        raise Refusal(Code.GRANT_HOLDER_MISMATCH, cause, _ALONE, step=6)
    _check_route(permit.receipt, copy.job)


def ending_for(ticket: Ticket, permit: Permit | None, refusal: Refusal) -> None:
    """A job that its grant refuses ends nothing, and stays pending."""


def slot_for(site: Site, permit: Permit, presentation: Presentation, copy: Copy) -> Slot:
    if presentation.ticket:
        return _job_slot(site, permit, presentation, presentation.ticket, copy)
    receipt, terms = permit.receipt, GrantTerms.of(copy.job)
    _check_terms(receipt, terms, permit.root, now())
    if receipt.routes["job"].is_private:
        require_reader(permit.root, now())
    opened = Settlement(code=Code.GRANT_OPENED, detail=f"open for {terms.jobs} jobs, until {terms.ends_at}")
    return Slot(
        take=lambda transaction, moment: ("", {}),
        perform=lambda run: opened,
        later_sandboxes=(site.routes.spec(receipt.routes["job"]),),
        confirm=lambda root: _check_terms(receipt, terms, root, now()),
    )


def _job_slot(site: Site, permit: Permit, presentation: Presentation, ticket: Ticket, copy: Copy) -> Slot:
    """An ordinary job's slot, but taken from the grant's budget."""
    receipt, signed = permit.receipt, HolderSignature.parse(ticket.holder_file)
    with site.ledger.reading() as transaction:
        terms = _terms(transaction, receipt)

    def confirm(root: TrustRoot) -> None:
        _check_terms(receipt, terms, root, now())
        if root.revoked != permit.root.revoked:
            _check_holder(receipt, terms, ticket, root)

    def take(transaction: Transaction, moment: datetime) -> tuple[str, dict[str, Any]]:
        _check_end(receipt, terms, moment)
        number = _next_slot(site.home, transaction, receipt, terms)
        grant = UnderGrant(id=receipt.job_id, slot=number, holder=fingerprint(_holder_key(terms).blob))
        return str(number), {"grant": grant, "holder_signature": base64.b64encode(signed.signature).decode()}

    return replace(job.slot_for(site, permit, presentation, copy), take=take, confirm=confirm)


def _terms(transaction: Transaction, receipt: Receipt) -> GrantTerms:
    """The terms that the receipt binds, as the ledger has kept them since the opening."""
    opening = transaction.find_spend(receipt.nonce)
    if opening is None or (kept := Job.read(opening.job)).to_digest() != receipt.job_digest:
        raise Refusal(Code.LEDGER_DAMAGED, f"the ledger does not hold the signed terms of {receipt.job_id}")
    return GrantTerms.of(kept)


def _holder_key(terms: GrantTerms) -> PublicKey:
    try:
        key = parse_allowed_signers(f"holder {terms.holder}".encode()).lines[0].key
    except ValueError as error:  # Its context is the fault itself, with no line number.
        raise Refusal(Code.JOB_MALFORMED, f"holder: {error.__context__ or error}") from None
    if key.authority:
        raise Refusal(Code.JOB_MALFORMED, "holder: is a certificate, and must be one plain public key")
    return key


def _check_holder(receipt: Receipt, terms: GrantTerms, ticket: Ticket, root: TrustRoot) -> None:
    """Refuse unless this grant's holder has signed for a job of this id, under this grant, here."""
    signed = HolderSignature.parse(ticket.holder_file)
    said = signed.statement
    try:
        named = (said.audience, said.grant_id, said.nonce, said.job_id)
        if named != (receipt.audience, receipt.job_id, receipt.nonce, ticket.id):
            raise ValueError("it is for another appliance, grant or job")
        check_hygiene(parse_signature(signed.signature))
        allowed = f"holder {terms.holder}\n".encode()
        key, _ = verify(said.to_bytes(), signed.signature, allowed, root.revoked, "holder", NAMESPACE, now())
        if not key:
            holder = fingerprint(_holder_key(terms).blob)
            raise ValueError(
                f"it is not a signature by {holder}, who holds the grant, or that key is revoked"
            )
    except ValueError as error:
        raise Refusal(Code.GRANT_HOLDER_MISMATCH, f"holder.sig: {error}", _ALONE) from None


def _check_route(receipt: Receipt, asking: Job) -> None:
    if asking.route != (route := receipt.routes["job"].name):
        cause = f"the grant {receipt.job_id} is for the route {route}, not {asking.route}"
        raise Refusal(Code.GRANT_NOT_ALLOWED, cause, _ALONE)


def _check_terms(receipt: Receipt, terms: GrantTerms, root: TrustRoot, moment: datetime) -> None:
    """What must hold at the opening, and again for each job."""
    _check_allowed(receipt, root)
    _check_holder_is_no_operator(terms, root)
    _check_end(receipt, terms, moment)


def _check_allowed(receipt: Receipt, root: TrustRoot) -> None:
    if (route := receipt.routes["job"].name) not in root.grant_routes:
        raise Refusal(
            Code.GRANT_NOT_ALLOWED,
            f"the route {route} does not allow grants",
            f"the admin can change that with `appliance route update {route} --allow-grants`",
        )


def _check_holder_is_no_operator(terms: GrantTerms, root: TrustRoot) -> None:
    holder = _holder_key(terms).blob
    if any(line.key.blob == holder for line in root.allowed.lines):
        raise Refusal(
            Code.GRANT_HOLDER_MISMATCH,
            f"holder: {fingerprint(holder)} is in allowed_signers, and a holder needs a key of its own",
        )


def _check_end(receipt: Receipt, terms: GrantTerms, moment: datetime) -> None:
    if parse_time(terms.ends_at) <= moment:
        raise Refusal(
            Code.GRANT_EXPIRED, f"the grant {receipt.job_id} ended at {terms.ends_at}", "ask for another"
        )


def _check_not_revoked(home: Home, transaction: Transaction, grant_id: str) -> None:
    if was_cancelled(home, transaction, "grant", grant_id):
        raise Refusal(Code.GRANT_REVOKED, f"the grant {grant_id} was revoked", _ALONE)


def _check_budget(receipt: Receipt, terms: GrantTerms, used: int) -> None:
    if used >= terms.jobs:
        raise Refusal(Code.GRANT_BUDGET_SPENT, f"all {terms.jobs} jobs of {receipt.job_id} are spent", _ALONE)


def _next_slot(home: Home, transaction: Transaction, receipt: Receipt, terms: GrantTerms) -> int:
    _check_not_revoked(home, transaction, receipt.job_id)
    used = transaction.slots_spent(receipt.nonce) - 1  # less the opening
    _check_budget(receipt, terms, used)
    return used
