"""Gather the evidence for one run, grant or climb into a folder.

Each step asks for the files of all the runs at once, since a climb may have thousands.
"""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from pathlib import Path

from appliance.client import Client, JobState, NotFound
from appliance.client.transfer import Receiver
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError
from appliance.core.verdict import Admission, Record, Verdict
from appliance.evidence import layout
from appliance.evidence.files import MAX_BUNDLE_BYTES, BadEvidence, Files, blaming
from appliance.evidence.grants import revoked_grant
from appliance.evidence.log import covering_checkpoint
from appliance.evidence.releases import COMMITMENTS
from appliance.evidence.settled import (
    MAX_DOCUMENT_BYTES,
    Place,
    Settled,
    check_attestation,
    read_job,
    read_receipt,
)
from appliance.evidence.trusted import ApplianceKey
from appliance.home.bounded import join_bounded
from appliance.home.records import read_record
from appliance.home.tree import Progress
from appliance.ledger import merkle, merkle_proofs

# A job's id, its folder in the bundle, and the path of one of its published files.
_Wanted = tuple[str, str, str]


class _Export:
    def __init__(self, client: Client, receiver: Receiver, opening: Admission, last: Record) -> None:
        """`opening` is the admission of the receipt itself, and `last` the newest record to be proven."""
        self.client, self.receiver = client, receiver
        self.key = ApplianceKey(client.identity())
        note, self.checkpoint = covering_checkpoint(client, self.key, (last.log_index or 0) + 1)
        self.write(layout.CHECKPOINT, note)
        files = Files.in_memory(dict(self.documents({opening.job_id: ""}, "receipt")))
        signed = read_receipt(files, opening, Place(""))
        self.receipt = signed.receipt
        self.write("receipt", signed.to_bytes())

    def write(self, name: str, data: bytes) -> None:
        self.receiver.save(name, [data], digest_bytes(data))

    def streams(self, wanted: list[_Wanted]) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each file's name in the bundle, and its bytes. Use each up before taking the next."""
        streams = self.client.read_across([(job_id, path) for job_id, _, path in wanted])

        def next_file(job_id: str, name: str) -> Iterator[bytes]:
            try:
                yield from next(streams)
            except NotFound as error:
                _require_unpruned(self.client, job_id)
                raise BadEvidence(f"{name}: is missing: {error}") from None

        return ((folder + path, next_file(job_id, folder + path)) for job_id, folder, path in wanted)

    def documents(self, folders: dict[str, str], *paths: str) -> Iterator[tuple[str, bytes]]:
        """These files of each job, whole. `folders` has each job's folder in the bundle, by its id."""
        for name, chunks in self.streams([(*job, path) for job in folders.items() for path in paths]):
            with blaming(name):
                data = join_bounded(chunks, MAX_DOCUMENT_BYTES)
            yield name, data

    def records(self, files: Iterable[tuple[str, bytes]]) -> dict[str, tuple[Record, bytes]]:
        """Write records with their proofs. Returns each with its file, by name."""
        found, (_, size, root) = {}, self.checkpoint
        for name, data in files:
            with blaming(name):
                record = read_record(data)
                if record.log_index is None or not 0 <= record.log_index < size:
                    raise ValueError("is not in the log")
            found[name] = record, data
        indices = [record.log_index or 0 for record, _ in found.values()]
        proofs = self.client.inclusion_proofs(indices, size)
        for (name, (_, data)), index, hashes in zip(found.items(), indices, proofs, strict=True):
            with blaming(name):
                merkle_proofs.verify_inclusion(merkle.leaf_hash(data[:-1]), index, size, hashes, root)
            self.write(name, data)
            proof = layout.Proof(index=index, size=size, hashes=[b64encode(item).decode() for item in hashes])
            self.write(layout.proof_name(name), proof.to_file())
        return found

    def settled(self, folders: dict[str, str], held: dict[str, JobState]) -> None:
        """Write all that the bundle has of each job. `held` has the state of those whose results are held."""
        records = self.records(self.documents(folders, "admission.json", "verdict.json"))
        documents, digests = self.documents(folders, "attestation.json", "job.json"), {}
        for job_id, folder in folders.items():
            admission, _ = records[folder + "admission.json"]
            verdict, verdict_file = records[folder + "verdict.json"]
            if not (isinstance(admission, Admission) and isinstance(verdict, Verdict)):
                raise BadEvidence(f"{folder}admission.json, {folder}verdict.json: are other kinds of entry")
            attestation, job_file = next(documents), next(documents)
            files = Files.in_memory(dict([attestation, job_file]))
            check_attestation(
                files, Settled(folder, admission, verdict, verdict_file), self.receipt, self.key.public
            )
            self.write(*attestation)
            if folder == layout.CLOSING:
                continue
            for file in read_job(files, admission, folder).files:
                digests[job_id, folder, "input/" + file.path] = file.digest, file.executable, file.mtime
            self.write(*job_file)
            state = held.get(job_id)
            for output in state.results if state else verdict.outputs or []:
                digests[job_id, folder, output.path] = output.digest, False, None
            if state and state.releases and verdict.commitments:
                digests[job_id, folder, COMMITMENTS] = verdict.commitments, False, None
        for (name, chunks), terms in zip(self.streams(list(digests)), digests.values(), strict=True):
            self.receiver.save(name, chunks, *terms)

    def releases(self, folders: dict[str, str], held: dict[str, JobState]) -> None:
        places = {
            str(release.job_id): layout.release_folder(folders[job_id], number)
            for job_id, state in held.items()
            for number, release in enumerate(state.releases)
        }
        self.records(self.documents(places, "admission.json", "verdict.json"))
        for name, data in self.documents(places, "receipt", "attestation.json"):
            self.write(name, data)

    def grant(self, opening: Admission) -> None:
        """Write a grant's admission and terms, and its revocation if the checkpoint covers one."""
        folders = {opening.job_id: layout.GRANT}
        self.records(self.documents(folders, "admission.json"))
        files = Files.in_memory(dict(self.documents(folders, "job.json")))
        self.write(layout.GRANT + "job.json", read_job(files, opening, layout.GRANT).to_bytes())
        for entry in self.client.entries(opening.log_index or 0):
            if ((record := read_record(entry)).log_index or 0) >= self.checkpoint.size:
                return
            if revoked_grant(record) == opening.job_id:
                self.records([(layout.REVOCATION, entry + b"\n")])
                return


class _Climb:
    """Where each of a climb's entries goes in a bundle, up to its closing."""

    def __init__(self, entries: Iterable[bytes]) -> None:
        self.closing: ClosingVerdict | None = None
        # The folders of the attempts and the closing, by their ids, and the ids of the held attempts.
        self.folders: dict[str, str] = {}
        self.held: list[str] = []
        # The runs and refusals have records and no files.
        self.records: dict[str, bytes] = {}
        self.refused: list[int] = []
        run_folders: dict[int | None, str] = {}
        for entry in entries:
            match record := read_record(entry):
                case ClosingVerdict(job_id=str(job_id)):
                    self.folders[job_id], self.closing = layout.CLOSING, record
                    break
                case AttemptVerdict(job_id=str(job_id), attempt=int(number)):
                    self.folders[job_id] = layout.attempt_folder(number)
                    self.held += [job_id] * record.held
                case AttemptVerdict(log_index=int(index)):
                    self.records[layout.refusal_name(index)] = entry + b"\n"
                    self.refused.append(index)
                case Admission(job_kind="run", log_index=int(index)):
                    run_folders[index] = layout.run_folder(len(run_folders))
                    self.records[run_folders[index] + "admission.json"] = entry + b"\n"
                case Verdict(admission_index=int(index)) if index in run_folders:
                    self.records[run_folders[index] + "verdict.json"] = entry + b"\n"


def _require_unpruned(client: Client, job_id: str) -> None:
    with Files.published(client, job_id) as files:
        if files.is_pruned:
            raise ApplianceError(
                f"the files of {job_id} have been pruned; export from a backup made before that. "
                "Its records are still in the log, which plain `appliance verify` checks"
            )


def export(client: Client, job_id: str, target: Path, progress: Progress | None = None) -> None:
    """Fill a new or empty folder, or leave nothing. What is copied is checked against the log on the way.

    A climb's decisions are not judged here, so that evidence of a wrong one can be exported too.
    """
    state = client.state(job_id)
    admission, last = state.admission, state.verdict
    if admission is None:
        refused = f" It was refused with {last.code}, which `appliance log` shows" if last else ""
        raise ApplianceError(f"{job_id} has not run, so there is no evidence of a run.{refused}")
    if admission.job_kind == "candidate" or admission.job_kind == "close" or admission.job_kind == "run":
        raise ApplianceError(f"{job_id} is part of the climb {admission.climb_id}; export that")
    if admission.job_kind == "release":
        raise ApplianceError(f"{job_id} is a release of the results of {admission.route}; export that")
    if last is None:
        raise ApplianceError(f"{job_id} is still running; `appliance wait {job_id}` waits for it")
    climb = _Climb(client.climb_entries(job_id) if admission.job_kind == "climb" else [])
    if admission.job_kind == "climb" and not climb.closing:
        raise ApplianceError(
            f"the climb {job_id} is still open, so nothing could show that no attempt is missing; "
            f"`appliance climb close {job_id}` closes it"
        )
    _require_unpruned(client, job_id)
    opening = client.state(admission.grant.id).admission if admission.grant else admission
    if opening is None:
        raise BadEvidence(f"{job_id} ran under a grant whose own admission.json is missing")
    folders = {job_id: ""} | climb.folders
    held = {job_id: state} if last.held else {each: client.state(each) for each in climb.held}
    # A release is published a moment before the checkpoint covers it.
    records = [climb.closing or last, *(release for each in held.values() for release in each.releases)]
    with Receiver(target, MAX_BUNDLE_BYTES, progress) as receiver:
        bundle = _Export(client, receiver, opening, max(records, key=lambda record: record.log_index or 0))
        bundle.settled(folders, held)
        bundle.releases(folders, held)
        bundle.records(climb.records.items())
        if admission.grant:
            bundle.grant(opening)
        index = layout.Index(kind=admission.job_kind, id=job_id, refused=climb.refused, grant=admission.grant)
        # Last, so that no part of a bundle is ever taken for the whole.
        bundle.write(layout.INDEX, index.to_file())
