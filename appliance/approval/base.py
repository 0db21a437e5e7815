"""The job last approved on a route, as the base of the review's diff.

A diff leaves out whatever the base already holds, so whoever chooses the base could hide any line. A base
is therefore used only if its own receipt, for this audience, bears a signature that this side trusts, and
each of its files only if it has the digest that the receipt binds.
"""

from dataclasses import dataclass

from appliance.approval.signatures import Trust
from appliance.approval.snapshot import Snapshot
from appliance.client import Client
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError
from appliance.core.job import File, Job
from appliance.core.model import require_name
from appliance.core.receipt import MAX_RECEIPT_BYTES, Receipt, parse_receipt
from appliance.core.verdict import Signer
from appliance.home.bounded import TooLong, join_bounded

_MAX_JOB_JSON_BYTES = 256 << 20


@dataclass(frozen=True)
class Base:
    client: Client
    job: Job
    receipt: Receipt
    signers: list[Signer]

    def read(self, file: File, limit: int) -> bytes | None:
        """One of its files, or None if that is gone, longer than `limit`, or not what was signed."""
        try:
            data = join_bounded(self.client.read_input(self.job.id, file.path), limit)
        except (ApplianceError, TooLong):
            return None
        return data if digest_bytes(data) == file.digest else None


def find_base(client: Client, snapshot: Snapshot, trust: Trust) -> Base | str:
    """The base for a snapshot, or the reason that there is none."""
    job = snapshot.job
    if job.kind != "job":
        return "only a plain job is shown as a diff"
    try:
        if (base_id := client.last_approved(job.route)) is None:
            return f"no job has been approved on {job.route} before"
        if require_name(base_id) == job.id:
            return "this is itself the last approved job"
        signed = parse_receipt(client.read_bytes(base_id, "receipt", MAX_RECEIPT_BYTES))
        base = Job.read(client.read_bytes(base_id, "job.json", _MAX_JOB_JSON_BYTES))
        digest = base.to_digest()
    except (ApplianceError, ValueError):
        return "the last approved job cannot be read; it may have been pruned"
    receipt = signed.receipt
    if receipt.kind == "grant":
        return f"the last job, {base_id}, ran under a grant, so no person read it"
    if receipt.audience != snapshot.identity.audience:
        return f"the last approved job, {base_id}, was signed for another audience, {receipt.audience}"
    if (base.id, base.kind, digest) != (base_id, receipt.kind, receipt.job_digest):
        return f"what was sent as the last approved job, {base_id}, is NOT what its receipt binds"
    if (base.kind, base.route) != (job.kind, job.route):
        return f"what was sent as the last approved job, {base_id}, is a {base.kind} on {base.route}"
    then, now = receipt.routes["job"], snapshot.routes["job"]
    if (then.argv, then.workdir) != (now.argv, now.workdir):
        return f"the route's command has changed since {base_id}, so what was data then may be code now"
    if not (signers := [signer for blob in signed.signatures if (signer := trust.signer(signed, blob))]):
        return (
            f"the last approved job, {base_id}, bears no signature by a key known here; "
            "--signers FILE names the keys to believe"
        )
    return Base(client, base, receipt, signers)
