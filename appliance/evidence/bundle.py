"""Check an exported bundle, with no engine, home or network.

Belief flows one way: from the supplied keys to the checkpoint, through a proof to each record, and through
the digests in the records to every other file. No signed or hashed file is parsed before it is believed.
This module proves the records and checks that each is in its place. The walk does the rest.
"""

import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import ApplianceError
from appliance.core.verdict import Admission, Output, Record, Signer, Verdict
from appliance.evidence import layout
from appliance.evidence.files import BadEvidence, Files, agree, blaming
from appliance.evidence.grants import Grant, revoked_grant
from appliance.evidence.layout import CHECKPOINT, CLOSING, GRANT, INDEX, REVOCATION, Index, Proof, proof_name
from appliance.evidence.releases import ProvenRelease, check_released_files
from appliance.evidence.settled import MAX_DOCUMENT_BYTES, Place, Settled
from appliance.evidence.trusted import ApplianceKey, Operators
from appliance.evidence.walk import Walk
from appliance.home.records import read_record
from appliance.home.tree import Progress, open_root
from appliance.ledger import keys, merkle, merkle_proofs, notes

_MAX_PROOF_BYTES = 4096
_MAX_INDEX_BYTES = 16 << 20
_NUMBERED = re.compile(r"(runs/|(?:attempts/[0-9]+/)?releases/)[0-9]+/")
_R = TypeVar("_R", bound=Record)
_T = TypeVar("_T")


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


class _Bundle:
    """A bundle's proven entries, and the walk's source."""

    def __init__(self, files: Files, key: ApplianceKey, index: Index) -> None:
        self.files = files
        self.checkpoint = key.open_checkpoint(CHECKPOINT, files.read(CHECKPOINT, notes.MAX_NOTE_BYTES))
        # Each with its file's name and its bytes.
        self.entries: list[tuple[str, Record, bytes]] = []
        self._places: dict[int | None, Place] = {}
        # How many numbered folders there are in `runs/`, and in each `releases/`.
        numbered = {found[0]: found[1] for name in files.sizes if (found := _NUMBERED.match(name))}
        self._counts = Counter(numbered.values())
        self.runs: list[Settled] = []
        self.attempts: list[Settled] = []
        self.releases: list[Settled] = []
        self.closing: ClosingVerdict | None = None

        self.top = self._settled(Place(""))
        admission = self.top.admission
        named = {"kind": admission.job_kind, "id": admission.job_id, "grant": admission.grant}
        agree(INDEX, index, "admission.json", **named)
        self._add_releases(self.top)
        if admission.grant:
            self._add_grant()
        if index.kind == "climb":
            self._add_climb()
        self._add_refusals(index)

    def place(self, admission: Admission) -> Place:
        return self._places[admission.log_index]

    def visit(self, admission: Admission, check: Callable[[Files], _T], settled: Settled | None = None) -> _T:
        return check(self.files)

    def _record(self, name: str, kind: type[_R]) -> tuple[_R, bytes]:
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
            if not isinstance(record := read_record(data), kind):
                raise ValueError(record.kind)
        agree(name, record, proof_file, log_index=proof.index)
        self.entries.append((name, record, data[:-1]))
        return record, data

    def _admission(self, place: Place, **wanted: object) -> Admission:
        admission, _ = self._record(name := place.folder + "admission.json", Admission)
        agree(name, admission, "its place", **wanted)
        self._places[admission.log_index] = place
        return admission

    def _settled(self, place: Place, kind: type[Verdict] = Verdict, **wanted: object) -> Settled:
        admission = self._admission(place, **wanted)
        return Settled(place.folder, admission, *self._record(place.folder + "verdict.json", kind))

    def _add_releases(self, run: Settled) -> None:
        for number in range(self._counts[run.folder + "releases/"]):
            place = Place(layout.release_folder(run.folder, number), ("job.json",))
            self.releases.append(self._settled(place, job_kind="release", route=run.admission.job_id))

    def _add_grant(self) -> None:
        opening = self._admission(Place(GRANT, ("receipt",)), job_kind="grant", grant=None)
        if self.files.sizes.keys() & {REVOCATION, proof_name(REVOCATION)}:
            revocation, _ = self._record(REVOCATION, Verdict)
            if revoked_grant(revocation) != opening.job_id or _index(revocation) < _index(opening):
                raise BadEvidence(f"{REVOCATION}: is not the revocation of {opening.job_id}")

    def _add_climb(self) -> None:
        """The closing says how many attempts there were, and each must be here under its own number."""
        for number in range(self._counts["runs/"]):
            place = Place(layout.run_folder(number), ("receipt", "job.json", "attestation.json"))
            run = self._settled(place, job_kind="run")
            if self.runs and _index(run.admission) < _index(self.runs[-1].admission):
                raise BadEvidence(f"{run.folder}admission.json: is out of order")
            self.runs.append(run)
        closing = self._settled(Place(CLOSING, ("receipt", "job.json")), ClosingVerdict, job_kind="close")
        assert isinstance(closing.verdict, ClosingVerdict)
        self.closing = closing.verdict
        for number in range(self.closing.attempts):
            place = Place(layout.attempt_folder(number), ("receipt",))
            self.attempts.append(self._settled(place, AttemptVerdict, job_kind="candidate", attempt=number))
            self._add_releases(self.attempts[-1])

    def _add_refusals(self, index: Index) -> None:
        """The candidates that spent no budget, such as resubmissions."""
        names = [layout.refusal_name(number) for number in index.refused]
        present = {name for name in self.files.sizes if re.fullmatch(r"refused/[0-9]+\.json", name)}
        for name in sorted(present.symmetric_difference(names)):
            fault = "was added" if name in present else "is missing"
            raise BadEvidence(f"{name}: {fault}, or else {INDEX} was changed")
        count, end = (self.closing.refused, _index(self.closing)) if self.closing else (0, 0)
        earlier = sorted({number for number in index.refused if number < end})
        if index.refused != earlier or len(earlier) != count:
            raise BadEvidence(f"{INDEX}: refused: should list the {count} that the closing counts, in order")
        for number, name in zip(index.refused, names, strict=True):
            refusal, _ = self._record(name, AttemptVerdict)
            agree(name, refusal, "its place", log_index=number, climb_id=index.id, attempt=None)


def _index(record: Record) -> int:
    return record.log_index or 0


def verify_bundle(files: Files, key: ApplianceKey, operators: Operators) -> Proven:
    """Raises `BadEvidence`, naming the file at fault, unless every file of the bundle is proven."""
    if INDEX not in files.sizes:
        raise BadEvidence(f"{INDEX}: is missing, so this is not a whole folder from `appliance export`")
    with blaming(INDEX):
        index = Index.from_file(files.read(INDEX, _MAX_INDEX_BYTES))
    bundle = _Bundle(files, key, index)
    walk, signers = Walk(bundle, key, operators), {}
    for name, record, entry in sorted(bundle.entries, key=lambda each: _index(each[1])):
        if permit := walk.take(name, record, entry):
            signers[permit.opening.job_id] = permit.signers
    walk.finish()
    for run in walk.held.values():
        check_released_files(files, run.settled, run.releases)
    files.finish()

    admission = bundle.top.admission
    grant_id = admission.grant.id if admission.grant else index.id
    releases = [
        ProvenRelease(released.job_id, each.admission.time, signers[each.admission.job_id], released.files)
        for each in bundle.releases
        if (released := each.verdict.released)
    ]
    return Proven(
        admission,
        bundle.closing or bundle.top.verdict,
        signers[grant_id],
        bundle.checkpoint,
        len(files.sizes),
        walk.grants[grant_id][1] if walk.grants else None,
        _proven_climb(bundle, bundle.closing, walk) if bundle.closing else None,
        releases,
    )


def _proven_climb(bundle: _Bundle, closing: ClosingVerdict, walk: Walk) -> ProvenClimb:
    if not (replay := walk.climbs[closing.climb_id].replay):
        raise BadEvidence("input/plan.json: is missing")
    answer = [
        output.model_copy(update={"path": attempt.folder + output.path})
        for attempt in bundle.attempts
        if attempt.admission.job_id == closing.winner_id
        for output in attempt.verdict.outputs or []
        if output.path.startswith("output/")
    ]
    return ProvenClimb(replay.plan_version, bundle.top.verdict, closing, len(bundle.runs), answer)


def verify_folder(
    folder: Path, appliance: Path, signers: Path, revoked: Path | None, progress: Progress | None = None
) -> Proven:
    """`verify_bundle` for a folder, with the auditor's files of keys."""
    if not folder.is_dir():
        raise ApplianceError(
            f"{folder} is not a folder; give the one that `appliance export` wrote, unpacked"
        )
    for path in appliance, signers:
        if Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder)):
            raise ApplianceError(
                f"{path} is inside the bundle, which cannot vouch for itself; keep it outside"
            )
    key, operators = ApplianceKey.from_file(appliance), Operators.from_files(signers, revoked)
    with open_root(folder) as root:
        return verify_bundle(Files.in_folder(root, progress), key, operators)
