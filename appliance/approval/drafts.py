"""What all receipts share: making a fresh one, and checking one that another operator has signed."""

import os
from datetime import datetime, timedelta

from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.job import Job
from appliance.core.model import format_time, parse_time
from appliance.core.published import Identity
from appliance.core.receipt import MAX_RECEIPT_BYTES, Receipt, SignedReceipt
from appliance.core.units import format_duration

# Seconds that a receipt lasts by default. One that must pass between people needs longer.
LIFETIME = 600
SHARED_LIFETIME = 3600


def lifetime(identity: Identity, asked: int | None, signers: int) -> int:
    longest = identity.max_receipt_lifetime_seconds
    if asked is None:
        return min(LIFETIME if signers == 1 else SHARED_LIFETIME, longest)
    if asked > longest:
        raise Refusal(
            Code.RECEIPT_LIFETIME_TOO_LONG, f"a receipt may last at most {format_duration(longest)} here"
        )
    return asked


def draft(identity: Identity, now: datetime, seconds: int, **fields: object) -> SignedReceipt:
    """A receipt with a fresh nonce and no signature yet. `fields` say what it is for."""
    try:
        receipt = Receipt.parse(
            {
                "schema_version": 1,
                "audience": identity.audience,
                "issued_at": format_time(now, "seconds"),
                "expires_at": format_time(now + timedelta(seconds=seconds), "seconds"),
                "nonce": os.urandom(16).hex(),
                **fields,
            }
        )
        message = receipt.to_bytes()
    except (ValueError, OverflowError) as error:
        raise ApplianceError(f"no receipt can be made from what the appliance publishes: {error}") from None
    if len(message) > MAX_RECEIPT_BYTES:
        raise Refusal(Code.RECEIPT_TOO_LARGE, f"the manifests take more than {MAX_RECEIPT_BYTES} bytes")
    return SignedReceipt(receipt, message, ())


def check_first(receipt: Receipt, identity: Identity, now: datetime, kind: str, job: Job) -> None:
    """Refuse another operator's receipt unless it is of this kind, for this job, here, and still good."""
    if receipt.audience != identity.audience:
        raise Refusal(
            Code.RECEIPT_FOR_ANOTHER_APPLIANCE,
            f"the receipt is for {receipt.audience}, and this is {identity.audience}",
        )
    if parse_time(receipt.expires_at) <= now:
        raise Refusal(
            Code.RECEIPT_EXPIRED,
            f"the receipt expired at {receipt.expires_at}; start again with a longer --expires",
        )
    if (receipt.kind, receipt.job_id, receipt.job_digest) != (kind, job.id, job.to_digest()):
        raise Refusal(
            Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT,
            f"the receipt is for the {receipt.kind} {receipt.job_id} with digest {receipt.job_digest}, "
            f"but the {kind} {job.id} now has {job.to_digest()}",
        )
