"""Made-up records, and putting them in a ledger."""

import os

from appliance.core.codes import Code
from appliance.core.verdict import Admission, Verdict

DIGEST = "sha256:" + "0" * 64
TIME = "2030-01-01T00:00:00Z"


def admission(nonce, job_id):
    about = {"job_kind": "job", "job_id": job_id, "job_digest": DIGEST, "route": "python", "submitter": ""}
    receipt = {"nonce": nonce, "receipt_name": "a.receipt", "receipt_digest": DIGEST, "signers": []}
    return Admission(time=TIME, audience=None, worker="worker", **about, **receipt)


def refusal(detail="no"):
    return Verdict(
        time=TIME, audience=None, code=Code.RECEIPT_EXPIRED, step=5, detail=detail, receipt_name="a"
    )


def spend(ledger, nonce, job_id, slot=""):
    with ledger.writing() as transaction:
        return transaction.spend(slot, admission(nonce, job_id), os.urandom(8).hex(), b"receipt", b"job")


def append(ledger, *records):
    with ledger.writing() as transaction:
        for record in records:
            transaction.append(record)


def publish(ledger, home):
    with ledger.reading() as transaction:
        home.checkpoint.write_bytes(
            ledger.sign_checkpoint(transaction.size, transaction.root_at(transaction.size))
        )
