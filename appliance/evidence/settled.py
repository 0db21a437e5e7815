"""An admission, the verdict that settles it, and the files that those two vouch for.

`jobs/ID/` in the outbox and a run's folder in a bundle have the same layout, and are checked alike.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from appliance.core.canonical import digest_bytes
from appliance.core.codes import Refusal
from appliance.core.held import release_id
from appliance.core.job import MAX_INPUT_BYTES, Job
from appliance.core.receipt import MAX_RECEIPT_BYTES, Receipt, SignedReceipt, parse_receipt
from appliance.core.verdict import Admission, Verdict
from appliance.evidence.files import BadEvidence, Files, agree, blaming
from appliance.ledger.attestation import open_attestation, statement

# A record, a job or an attestation that lists the most files that a job can have, with the longest paths.
MAX_DOCUMENT_BYTES = 384 << 20


class Place(NamedTuple):
    """The folder of an admission's files, empty or ending in a slash, and what a bundle omits there."""

    folder: str
    omits: tuple[Literal["receipt", "job.json", "attestation.json"], ...] = ()

    @property
    def receipt(self) -> str:
        """A bundle has the receipt of a climb or grant only once, at its top."""
        return "receipt" if "receipt" in self.omits else self.folder + "receipt"


@dataclass(frozen=True)
class Settled:
    """Two records that are known to be in the log. `folder` is empty, or ends in a slash."""

    folder: str
    admission: Admission
    verdict: Verdict
    verdict_file: bytes

    def __post_init__(self) -> None:
        admission, verdict, name = self.admission, self.verdict, self.folder + "verdict.json"
        agree(
            name,
            verdict,
            self.folder + "admission.json",
            admission_index=admission.log_index,
            job_id=admission.job_id,
            job_digest=admission.job_digest,
            nonce=admission.nonce,
            grant=admission.grant,
        )
        if admission.job_kind != "release":
            agree(name, verdict, "the kind of its admission", released=None)


def read_receipt(files: Files, admission: Admission, place: Place) -> SignedReceipt:
    """The receipt that an admission names, if it approves that very job. Its signatures are not checked."""
    name, folder = place.receipt, place.folder
    data = files.read(name, MAX_RECEIPT_BYTES)
    if digest_bytes(data) != admission.receipt_digest:
        raise BadEvidence(f"{name}: was changed: it is not the receipt that {folder}admission.json names")
    try:
        signed = parse_receipt(data)
    except Refusal as refusal:
        raise BadEvidence(f"{name}: {refusal.detail}") from None
    receipt = signed.receipt
    wanted: dict[str, object] = {
        "job_kind": receipt.kind,
        "nonce": receipt.nonce,
        "audience": receipt.audience,
    }
    if receipt.kind == "release":
        wanted |= {"job_id": release_id(receipt.nonce), "route": receipt.job_id}
    else:
        route = receipt.routes["candidate" if receipt.kind == "climb" else "job"].name
        wanted |= {"job_id": receipt.job_id, "job_digest": receipt.job_digest, "route": route}
    agree(folder + "admission.json", admission, "the receipt", **wanted)
    return signed


def _first_difference(found: Any, wanted: Any, place: str) -> str | None:
    """Where `found` departs from `wanted`. Keys that a later version added are passed over."""
    if found == wanted:
        return None
    if isinstance(found, dict) and isinstance(wanted, dict):
        inside = (_first_difference(found.get(key), wanted[key], f"{place}.{key}") for key in wanted)
    elif isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        inside = (_first_difference(found[at], item, f"{place}.{at}") for at, item in enumerate(wanted))
    else:
        return place
    return next(filter(None, inside), None)


def check_attestation(files: Files, settled: Settled, receipt: Receipt, key: Ed25519PublicKey) -> None:
    name = settled.folder + "attestation.json"
    with blaming(name):
        found = open_attestation(files.read(name, MAX_DOCUMENT_BYTES), key)
        wanted = statement(settled.verdict_file, settled.verdict, settled.admission, receipt)
        if place := _first_difference(found, wanted, "statement"):
            raise ValueError(f"attests something else than the records say, at {place}")


def read_job(files: Files, admission: Admission, folder: str = "") -> Job:
    name = folder + "job.json"
    data = files.read(name, MAX_DOCUMENT_BYTES)
    if digest_bytes(data) != admission.job_digest:
        raise BadEvidence(f"{name}: was changed: it is not the job that was admitted")
    with blaming(name):
        job = Job.read(data)
    agree(name, job, "its admission", id=admission.job_id, kind=admission.job_kind)
    if job.kind == "job":
        agree(name, job, "its admission", route=admission.route)
    return job


def check_content(files: Files, settled: Settled, job: Job) -> None:
    """Hash every input and output or, after `prune`, whichever are left."""
    room = MAX_INPUT_BYTES
    for file in job.files:
        path = f"{settled.folder}input/{file.path}"
        files.expect(path, file.digest, room, optional=files.is_pruned)
        if (size := files.sizes.get(path, 0)) <= room:
            room -= size
    for output in settled.verdict.outputs or []:
        files.expect(settled.folder + output.path, output.digest, output.size, optional=files.is_pruned)
