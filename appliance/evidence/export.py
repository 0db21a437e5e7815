"""Gather the evidence for one run, grant or climb into a folder."""

from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path

from appliance.client.base import Client
from appliance.client.transfer import Receiver
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError
from appliance.core.verdict import Admission, Output, Record, Verdict
from appliance.evidence import layout
from appliance.evidence.files import MAX_BUNDLE_BYTES, BadEvidence, Files, blaming
from appliance.evidence.grants import revoked_grant
from appliance.evidence.log import covering_checkpoint
from appliance.evidence.releases import COMMITMENTS
from appliance.evidence.settled import MAX_DOCUMENT_BYTES, Settled, check_attestation, read_job, read_receipt
from appliance.evidence.trusted import ApplianceKey
from appliance.home.log import read_record
from appliance.home.tree import Progress
from appliance.ledger import merkle, merkle_proofs


class _Export:
    def __init__(self, client: Client, receiver: Receiver, opening: Admission, last: Record) -> None:
        """`opening` is the admission of the receipt itself, and `last` the newest record to be proven."""
        self.client, self.receiver = client, receiver
        self.key = ApplianceKey(client.identity())
        note, self.checkpoint = covering_checkpoint(client, self.key, (last.log_index or 0) + 1)
        self.write(layout.CHECKPOINT, note)
        signed = read_receipt(Files.published(client, opening.job_id), opening)
        self.receipt = signed.receipt
        self.write("receipt", signed.to_bytes())

    def write(self, name: str, data: bytes) -> None:
        self.receiver.save(name, [data], digest_bytes(data))

    def record(self, name: str, data: bytes) -> Record:
        """Write a record with its proof."""
        _, size, root = self.checkpoint
        with blaming(name):
            record = read_record(data)
            if (index := record.log_index) is None:
                raise ValueError("is not in the log")
            hashes = self.client.inclusion_proof(index, size)
            merkle_proofs.verify_inclusion(merkle.leaf_hash(data[:-1]), index, size, hashes, root)
        self.write(name, data)
        proof = layout.Proof(index=index, size=size, hashes=[b64encode(item).decode() for item in hashes])
        self.write(layout.proof_name(name), proof.to_file())
        return record

    def settled(self, job_id: str, folder: str) -> None:
        files = Files.published(self.client, job_id, folder)
        if folder != layout.CLOSING and folder + "pruned" in files.sizes:
            raise ApplianceError(
                f"the files of {job_id} have been pruned; export from a backup made before that. "
                "Its records are still in the log, which plain `appliance verify` checks"
            )
        names = [folder + name for name in ("admission.json", "verdict.json", "attestation.json")]
        data = [files.read(name, MAX_DOCUMENT_BYTES) for name in names]
        admission, verdict = self.record(names[0], data[0]), self.record(names[1], data[1])
        if not (isinstance(admission, Admission) and isinstance(verdict, Verdict)):
            raise BadEvidence(f"{names[0]}, {names[1]}: are not an admission and a verdict")
        settled = Settled(folder, admission, verdict, data[1])
        check_attestation(files, settled, self.receipt, self.key.public)
        self.write(names[2], data[2])
        if folder == layout.CLOSING:
            return
        job = read_job(files, admission, folder)
        self.write(folder + "job.json", files.read(folder + "job.json", MAX_DOCUMENT_BYTES))
        content = [("input/" + file.path, file.digest, file.executable) for file in job.files]
        outputs = self.releases(job_id, folder) if verdict.held else verdict.outputs or []
        content += [(output.path, output.digest, False) for output in outputs]
        streams = self.client.read_many(job_id, [path for path, _, _ in content])
        for (path, digest, executable), chunks in zip(content, streams, strict=True):
            self.receiver.save(folder + path, chunks, digest, executable)

    def releases(self, job_id: str, folder: str) -> list[Output]:
        """Write the records of each release that the checkpoint covers. Returns the files that they add."""
        state = self.client.state(job_id)
        covered = [each for each in state.releases if (each.log_index or 0) < self.checkpoint.size]
        for number, verdict in enumerate(covered):
            place = layout.release_folder(folder, number)
            files = Files.published(self.client, str(verdict.job_id), place)
            for name in ("admission.json", "verdict.json"):
                self.record(place + name, files.read(place + name, MAX_DOCUMENT_BYTES))
            for name in ("receipt", "attestation.json"):
                self.write(place + name, files.read(place + name, MAX_DOCUMENT_BYTES))
        if covered and state.verdict and state.verdict.commitments:
            self.receiver.save(
                folder + COMMITMENTS, self.client.read(job_id, COMMITMENTS), state.verdict.commitments
            )
        return state.model_copy(update={"releases": covered}).results

    def grant(self, opening: Admission) -> None:
        """Write a grant's admission and terms, and its revocation if the checkpoint covers one."""
        folder, start = layout.GRANT, opening.log_index or 0
        files = Files.published(self.client, opening.job_id, folder)
        self.record(folder + "admission.json", files.read(folder + "admission.json", MAX_DOCUMENT_BYTES))
        self.write(folder + "job.json", read_job(files, opening, folder).to_bytes())
        for entry in self.client.entries(start):
            if b'"GRANT_REVOKED"' in entry and revoked_grant(record := read_record(entry)) == opening.job_id:
                if (record.log_index or 0) < self.checkpoint.size:
                    self.record(layout.REVOCATION, entry + b"\n")
                return

    def climb(self, entries: list[bytes]) -> list[int]:
        """Write each attempt, run and refusal, and the closing. Returns the refusals' log indices."""
        refused = []
        run_folders: dict[int | None, str] = {}
        for entry in entries:
            match read_record(entry):
                case ClosingVerdict(job_id=str(job_id)):
                    self.settled(job_id, layout.CLOSING)
                    break
                case AttemptVerdict(job_id=str(job_id), attempt=int(number)):
                    self.settled(job_id, layout.attempt_folder(number))
                case AttemptVerdict(log_index=int(index)):
                    self.record(layout.refusal_name(index), entry + b"\n")
                    refused.append(index)
                case Admission(job_kind="run", log_index=int(index)):
                    run_folders[index] = layout.run_folder(len(run_folders))
                    self.record(run_folders[index] + "admission.json", entry + b"\n")
                case Verdict(admission_index=int(index)) if index in run_folders:
                    self.record(run_folders[index] + "verdict.json", entry + b"\n")
        return refused


def _releases_in(client: Client, climb_entries: list[bytes]) -> Iterator[Verdict]:
    for record in map(read_record, climb_entries):
        if isinstance(record, AttemptVerdict) and record.held and record.job_id:
            yield from client.state(record.job_id).releases


def export(client: Client, job_id: str, target: Path, progress: Progress | None = None) -> None:
    """Fill a new or empty folder, or leave nothing. What is copied is checked against the log on the way.

    A climb's decisions are not judged here, so that evidence of a wrong one can be exported too.
    """
    state = client.state(job_id)
    admission, last, entries = state.admission, state.verdict, []
    if admission is None:
        refused = f" It was refused with {last.code}, which `appliance log` shows" if last else ""
        raise ApplianceError(f"{job_id} has not run, so there is no evidence of a run.{refused}")
    if admission.job_kind == "candidate" or admission.job_kind == "close" or admission.job_kind == "run":
        raise ApplianceError(f"{job_id} is part of the climb {admission.climb_id}; export that")
    if admission.job_kind == "release":
        raise ApplianceError(f"{job_id} is a release of the results of {admission.route}; export that")
    if last is None:
        raise ApplianceError(f"{job_id} is still running; `appliance wait {job_id}` waits for it")
    if admission.job_kind == "climb":
        entries = client.climb_entries(job_id)
        last = next((one for one in map(read_record, entries) if isinstance(one, ClosingVerdict)), None)
        if last is None:
            raise ApplianceError(
                f"the climb {job_id} is still open, so nothing could show that no attempt is missing; "
                f"`appliance climb close {job_id}` closes it"
            )
    opening = client.state(admission.grant.id).admission if admission.grant else admission
    if opening is None:
        raise BadEvidence(f"{job_id} ran under a grant whose own admission.json is missing")
    # A release is published a moment before the checkpoint covers it.
    newest = max([last, *state.releases, *_releases_in(client, entries)], key=lambda one: one.log_index or 0)
    with Receiver(target, MAX_BUNDLE_BYTES, progress) as receiver:
        bundle = _Export(client, receiver, opening, newest)
        bundle.settled(job_id, "")
        if admission.grant:
            bundle.grant(opening)
        index = layout.Index(
            kind=admission.job_kind, id=job_id, refused=bundle.climb(entries), grant=admission.grant
        )
        # Last, so that a folder left by a killed export is not taken for a bundle.
        bundle.write(layout.INDEX, index.to_file())
