"""Check an exported bundle, with no engine, home or network.

Belief flows one way: from the supplied keys to the checkpoint, through a proof to each record, and through
the digests in the records to every other file. No signed or hashed file is parsed before it is believed.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import TypeVar

from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.job import Job
from appliance.core.receipt import SignedReceipt
from appliance.core.verdict import Admission, Output, Record, Signer, Verdict
from appliance.evidence.files import BadEvidence, Files, agree, blaming
from appliance.evidence.grants import Grant, revoked_grant
from appliance.evidence.layout import (
    CHECKPOINT,
    CLOSING,
    GRANT,
    INDEX,
    REVOCATION,
    Index,
    Proof,
    attempt_folder,
    proof_name,
    refusal_name,
    release_folder,
    run_folder,
)
from appliance.evidence.releases import ProvenRelease, check_held, check_release, check_released_files
from appliance.evidence.repeats import Repeats
from appliance.evidence.replay import Replay, start_replay
from appliance.evidence.settled import (
    MAX_DOCUMENT_BYTES,
    Settled,
    check_attestation,
    check_content,
    read_job,
    read_receipt,
)
from appliance.evidence.trusted import ApplianceKey, Operators, check_in_time
from appliance.ledger import keys, merkle, merkle_proofs, notes

_MAX_PROOF_BYTES = 4096
_MAX_INDEX_BYTES = 16 << 20
_R = TypeVar("_R", bound=Record)


@dataclass(frozen=True)
class ProvenClimb:
    plan_version: int
    opening: Verdict
    closing: ClosingVerdict
    runs: int
    # The files that the winner wrote, which only an exact problem publishes, by their paths in the bundle.
    answer: list[Output]


@dataclass(frozen=True)
class Proven:
    """What a bundle shows. For a climb, `verdict` is its closing."""

    admission: Admission
    verdict: Verdict
    signers: list[Signer]
    checkpoint: notes.Checkpoint
    files: int
    # The grant that the job ran under, or that the bundle is of.
    grant: Grant | None
    climb: ProvenClimb | None
    releases: list[ProvenRelease]


def _check_part_of(opening: Admission, settled: Settled, job_kind: str) -> None:
    agree(
        settled.folder + "admission.json",
        settled.admission,
        "the climb's own admission",
        job_kind=job_kind,
        climb_id=opening.job_id,
        nonce=opening.nonce,
        receipt_digest=opening.receipt_digest,
    )


class _Bundle:
    def __init__(self, files: Files, key: ApplianceKey, operators: Operators) -> None:
        self.files, self.key, self.operators = files, key, operators
        self.checkpoint = key.open_checkpoint(CHECKPOINT, files.read(CHECKPOINT, notes.MAX_NOTE_BYTES))
        self.repeats = Repeats()
        self.proven_releases: list[ProvenRelease] = []
        # By the folder of each run, the folders of its releases.
        self.release_folders: dict[str, set[str]] = defaultdict(set)
        for name in files.sizes:
            if found := re.match(r"(attempts/[0-9]+/|)releases/[0-9]+/", name):
                self.release_folders[found[1]].add(found[0])

    def record(self, name: str, kind: type[_R]) -> tuple[_R, bytes]:
        """A record that is proven to be in the log, and its file."""
        proof_file, (_, size, root) = proof_name(name), self.checkpoint
        data = self.files.read(name, MAX_DOCUMENT_BYTES)
        with blaming(proof_file):
            proof = Proof.from_file(self.files.read(proof_file, _MAX_PROOF_BYTES))
            hashes = [keys.decode_base64(item) for item in proof.hashes]
        agree(proof_file, proof, "the checkpoint", size=size)
        with blaming(f"{name}: is not entry {proof.index} of the log, or else {proof_file} was changed"):
            if not data.endswith(b"\n"):
                raise ValueError("the file does not end in a newline")
            merkle_proofs.verify_inclusion(merkle.leaf_hash(data[:-1]), proof.index, size, hashes, root)
        with blaming(f"{name}: is another kind of entry than belongs here"):
            record = kind.read(data)
        agree(name, record, proof_file, log_index=proof.index)
        return record, data

    def settled(self, folder: str, kind: type[Verdict]) -> Settled:
        admission, _ = self.record(folder + "admission.json", Admission)
        return Settled(folder, admission, *self.record(folder + "verdict.json", kind))

    def check(self, index: Index) -> Proven:
        settled = self.settled("", Verdict)
        admission, grant = settled.admission, None
        agree(
            INDEX,
            index,
            "admission.json",
            kind=admission.job_kind,
            id=admission.job_id,
            grant=admission.grant,
        )
        if admission.grant:
            grant = self.grant_over(admission)
            signed = grant.signed
        else:
            signed = read_receipt(self.files, admission)
            check_in_time(signed, admission)
        signers = self.operators.check(signed, admission, self.key.principal)
        check_attestation(self.files, settled, signed.receipt, self.key.public)
        job = read_job(self.files, admission)
        check_content(self.files, settled, job)
        self.releases(
            settled, signed, is_private=index.kind == "job" and signed.receipt.routes["job"].is_private
        )
        if index.kind == "grant":
            grant = Grant.of(admission, signed, job)
        climb = self.climb(settled, job, signed) if index.kind == "climb" else None
        verdict = climb.closing if climb else settled.verdict
        self.refusals(index, verdict)
        self.files.finish()
        count = len(self.files.sizes)
        return Proven(admission, verdict, signers, self.checkpoint, count, grant, climb, self.proven_releases)

    def releases(self, run: Settled, run_signed: SignedReceipt, *, is_private: bool) -> None:
        """Whether a run's results were held as they had to be, and each release of them in the bundle."""
        check_held(run, is_private=is_private)
        verdicts = []
        for number in range(len(self.release_folders[run.folder])):
            release = self.settled(folder := release_folder(run.folder, number), Verdict)
            agree(folder + "admission.json", release.admission, "its place", job_kind="release")
            signed = read_receipt(self.files, release.admission, folder)
            check_in_time(signed, release.admission, folder)
            signers = self.operators.check(signed, release.admission, self.key.principal)
            check_attestation(self.files, release, signed.receipt, self.key.public)
            check_release(release, signed.receipt, run, run_signed.receipt)
            verdicts.append(release.verdict)
            if released := release.verdict.released:
                self.proven_releases.append(
                    ProvenRelease(released.job_id, release.admission.time, signers, released.files)
                )
        check_released_files(self.files, run, verdicts)

    def grant_over(self, admission: Admission) -> Grant:
        """The grant in `grant/`, once it is shown to have let this job run."""
        opening, _ = self.record(GRANT + "admission.json", Admission)
        signed = read_receipt(self.files, opening, GRANT)
        self.operators.check(signed, opening, self.key.principal)
        grant = Grant.of(opening, signed, read_job(self.files, opening, GRANT), GRANT)
        revocation = None
        if self.files.sizes.keys() & {REVOCATION, proof_name(REVOCATION)}:
            revocation, _ = self.record(REVOCATION, Verdict)
            if revoked_grant(revocation) != opening.job_id:
                raise BadEvidence(f"{REVOCATION}: is not the revocation of {opening.job_id}")
        grant.check_job(admission, revocation, self.operators.revoked)
        return grant

    def climb_part(
        self, folder: str, kind: type[Verdict], opening: Admission, signed: SignedReceipt
    ) -> Settled:
        """A spend of `(nonce, attempt)` or `(nonce, close)`, under the receipt that opened the climb."""
        settled = self.settled(folder, kind)
        _check_part_of(opening, settled, "close" if folder == CLOSING else "candidate")
        agree(folder + "verdict.json", settled.verdict, "the climb's own admission", climb_id=opening.job_id)
        check_attestation(self.files, settled, signed.receipt, self.key.public)
        return settled

    def runs(self, opening: Admission, replay: Replay) -> int:
        """Replay the runs of its opening and comparisons, and count them. They have records, and no files."""
        folders = {found[0] for name in self.files.sizes if (found := re.match(r"runs/[0-9]+/", name))}
        for folder in map(run_folder, range(len(folders))):
            settled = self.settled(folder, Verdict)
            _check_part_of(opening, settled, "run")
            replay.run(folder, settled.admission, settled.verdict)
        return len(folders)

    def climb(self, plan: Settled, plan_job: Job, signed: SignedReceipt) -> ProvenClimb:
        """The closing says how many attempts there were, and each must be here under its own number."""
        opening, replay = plan.admission, start_replay(self.files, plan_job, signed.receipt)
        runs, answer = self.runs(opening, replay), []
        replay.open("verdict.json", plan.verdict)
        closing = self.climb_part(CLOSING, ClosingVerdict, opening, signed).verdict
        assert isinstance(closing, ClosingVerdict)
        for number in range(closing.attempts):
            settled = self.climb_part(attempt_folder(number), AttemptVerdict, opening, signed)
            assert isinstance(settled.verdict, AttemptVerdict)
            candidate = read_job(self.files, settled.admission, settled.folder)
            check_content(self.files, settled, candidate)
            self.releases(settled, signed, is_private=replay.is_private)
            replay.attempt(settled.folder, settled.admission, settled.verdict, candidate)
            self.repeats.add(settled.verdict)
            if candidate.id == closing.winner_id:
                answer = [
                    output.model_copy(update={"path": settled.folder + output.path})
                    for output in settled.verdict.outputs or []
                    if output.path.startswith("output/")
                ]
            if number == closing.attempts - 1:
                # A key that expires stops a climb, so it must have been good at the last attempt too.
                self.operators.check(signed, settled.admission, self.key.principal)
        replay.close(CLOSING + "verdict.json", closing)
        return ProvenClimb(replay.plan_version, plan.verdict, closing, runs, answer)

    def refusals(self, index: Index, last: Verdict) -> None:
        """The candidates that spent no budget, such as resubmissions."""
        names = [refusal_name(number) for number in index.refused]
        present = {name for name in self.files.sizes if re.fullmatch(r"refused/[0-9]+\.json", name)}
        for name in sorted(present.symmetric_difference(names)):
            fault = "was added" if name in present else "is missing"
            raise BadEvidence(f"{name}: {fault}, or else {INDEX} was changed")
        count = last.refused if isinstance(last, ClosingVerdict) else 0
        earlier = sorted({number for number in index.refused if number < (last.log_index or 0)})
        if index.refused != earlier or len(earlier) != count:
            raise BadEvidence(f"{INDEX}: refused: should list the {count} that the closing counts, in order")
        for number, name in zip(index.refused, names, strict=True):
            refusal, _ = self.record(name, AttemptVerdict)
            agree(name, refusal, "its place", log_index=number, climb_id=index.id, attempt=None)
            self.repeats.check(name, refusal)


def verify_bundle(files: Files, key: ApplianceKey, operators: Operators) -> Proven:
    """Raises `BadEvidence`, naming the file at fault, unless every file of the bundle is proven."""
    if INDEX not in files.sizes:
        raise BadEvidence(f"{INDEX}: is missing, so this is not a whole folder from `appliance export`")
    with blaming(INDEX):
        index = Index.from_file(files.read(INDEX, _MAX_INDEX_BYTES))
    return _Bundle(files, key, operators).check(index)
