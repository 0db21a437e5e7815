"""What has been used up or called off: nonces, ids, and whatever was cancelled."""

from appliance.core.codes import Code, Refusal
from appliance.home.files import is_marked
from appliance.home.layout import Home
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.slots import REVOCATION_CLAIM


def check_unspent(transaction: Transaction, nonce: str, *, step: int) -> None:
    if spend := transaction.find_spend(nonce):
        admission = spend.admission
        detail = f"nonce: it was spent on {admission.job_id} at {admission.time}, and a receipt works once"
        raise Refusal(Code.NONCE_ALREADY_SPENT, detail, step=step)


def check_never_run(transaction: Transaction, job_id: str) -> None:
    if transaction.spend_of(job_id):
        raise Refusal(Code.JOB_ALREADY_RUN, f"{job_id} has had its one run", "submit it again under a new id")


def is_cancelled(home: Home, kind: str, name: str) -> bool:
    """The admin's marker stops anything. One that came through the inbox stops no part of a climb."""
    return is_marked(home.cancelled / name) or (kind in ("job", "grant") and is_marked(home.withdrawn / name))


def was_cancelled(home: Home, transaction: Transaction, kind: str, name: str) -> bool:
    """`is_cancelled`, or on record as that: an unsigned cancellation's marker is not kept for ever."""
    on_record = kind in ("job", "grant") and transaction.answer_to(REVOCATION_CLAIM + name) is not None
    return on_record or is_cancelled(home, kind, name)


def check_not_cancelled(home: Home, transaction: Transaction, kind: str, job_id: str) -> None:
    if was_cancelled(home, transaction, kind, job_id):
        raise Refusal(Code.JOB_CANCELLED, f"{job_id} was cancelled", "submit it again under a new id")
