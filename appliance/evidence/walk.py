"""The one verification walk: take proven entries in the log's order, and check each against those before it.

A bundle and the whole log differ only in their `Source`: how entries are proven, and where the files lie.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import Code
from appliance.core.job import Job
from appliance.core.receipt import MAX_RECEIPT_BYTES, Receipt, SignedReceipt
from appliance.core.verdict import Admission, Record, Signer, Verdict
from appliance.evidence.files import BadEvidence, Files, agree
from appliance.evidence.grants import Grant, revoked_grant
from appliance.evidence.releases import HeldRun, check_held, check_release
from appliance.evidence.repeats import Repeats
from appliance.evidence.replay import PLAN_PATH, Replay, start_replay
from appliance.evidence.settled import (
    Place,
    Settled,
    check_attestation,
    check_content,
    read_job,
    read_receipt,
)
from appliance.evidence.trusted import ApplianceKey, Operators, check_in_time

_T = TypeVar("_T")
# The kinds of admission that spend a slot of a climb, and the kind of verdict that settles each.
_CLIMB_PARTS = {"run": "verdict", "candidate": "attempt", "close": "closing"}


class Source(Protocol):
    def place(self, admission: Admission) -> Place:
        """Where the files of an admission lie."""

    def visit(self, admission: Admission, check: Callable[[Files], _T], settled: Settled | None = None) -> _T:
        """Call `check`, perhaps more than once, with those files. Given `settled`, it reads all of them."""


@dataclass(frozen=True)
class Permit:
    """A receipt, the admission that first spent it, and its signers if the auditor has named operators."""

    opening: Admission
    signed: SignedReceipt
    signers: list[Signer]


@dataclass
class Climb:
    permit: Permit
    # None if the plan has been pruned.
    replay: Replay | None
    attempts: int = 0
    last_attempt: Admission | None = None
    is_closed: bool = False


@dataclass
class Walk:
    """Call `take` for each entry, and then `finish`. Both raise `BadEvidence`; the walk may go on."""

    source: Source
    key: ApplianceKey
    operators: Operators | None
    # The admissions that have no verdict yet, by their index.
    unsettled: dict[int | None, Admission] = field(default_factory=dict)
    # These three go by id.
    grants: dict[str, tuple[Permit, Grant]] = field(default_factory=dict)
    climbs: dict[str | None, Climb] = field(default_factory=dict)
    held: dict[str, HeldRun] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._spent: set[str] = set()
        self._revocations: dict[str, Verdict] = {}
        self._repeats = Repeats()
        self._refused: Counter[str] = Counter()
        # The climb that took each look, by the sealed set's digest and the look's number.
        self._looks: dict[tuple[str, int], str] = {}
        self._is_sound = True

    def take(self, name: str, record: Record, entry: bytes) -> Permit | None:
        """Check the next entry, whose faults go by `name`. Returns the permit of a spend that it settles."""
        try:
            if isinstance(record, Admission):
                self._admit(name, record)
            elif isinstance(record, Verdict):
                _check_fields(name, record)
                if record.admission_index is not None:
                    return self._settle(name, record, entry)
                self._refuse(name, record)
        except BadEvidence:
            self._is_sound = False
            raise
        return None

    def finish(self) -> None:
        """A key that expires stops a climb, so it must have been good at the last attempt too."""
        for climb in self.climbs.values():
            if climb.last_attempt:
                self._signers(climb.permit.signed, climb.last_attempt)

    # Admissions

    def _admit(self, name: str, admission: Admission) -> None:
        if (spend := admission.nonce + _slot_of(admission)) in self._spent:
            raise BadEvidence(f"{name}: the nonce {spend} was spent a second time")
        if (climb := self.climbs.get(admission.climb_id)) and climb.is_closed:
            raise BadEvidence(f"{name}: spends a slot of {admission.climb_id} after its closing")
        self._spent.add(spend)
        self.unsettled[admission.log_index] = admission
        place = self.source.place(admission)
        if admission.climb_id:
            agree(place.folder + "admission.json", admission, "its kind", climb_id=climb_of(admission))
        if admission.grant:
            self._admit_under_grant(admission, admission.grant.id, place)
        elif admission.job_kind in _CLIMB_PARTS:
            self._admit_to_climb(admission, place)
        elif admission.job_kind == "grant":
            opened = self.source.visit(admission, partial(self._open_grant, admission, place))
            self.grants[admission.job_id] = opened
        elif admission.job_kind == "climb":
            # Now, since the baseline's runs are settled before the opening itself.
            climb = self.source.visit(admission, partial(self._open_climb, admission, place))
            self.climbs[admission.job_id] = climb

    def _signers(self, signed: SignedReceipt, admission: Admission) -> list[Signer]:
        if not self.operators:
            return []
        name = self.source.place(admission).receipt
        return self.operators.check(signed, admission, self.key.principal, name)

    def _own_permit(self, admission: Admission, place: Place, files: Files) -> Permit:
        signed = read_receipt(files, admission, place)
        check_in_time(signed, admission, place.folder)
        return Permit(admission, signed, self._signers(signed, admission))

    def _open_grant(self, opening: Admission, place: Place, files: Files) -> tuple[Permit, Grant]:
        permit = self._own_permit(opening, place, files)
        return permit, Grant.of(opening, permit.signed, read_job(files, opening, place.folder), place.folder)

    def _open_climb(self, opening: Admission, place: Place, files: Files) -> Climb:
        permit = self._own_permit(opening, place, files)
        if place.folder + PLAN_PATH not in files.sizes:
            return Climb(permit, None)
        plan_job = read_job(files, opening, place.folder)
        return Climb(permit, start_replay(files, place.folder, plan_job, permit.signed.receipt))

    def _admit_under_grant(self, admission: Admission, grant_id: str, place: Place) -> None:
        if grant_id not in self.grants:
            raise BadEvidence(f"{place.folder}admission.json: no sound grant {grant_id} was opened before it")
        permit, grant = self.grants[grant_id]
        self._signers(permit.signed, admission)
        revoked_keys = self.operators.revoked if self.operators else b""
        grant.check_job(admission, self._revocations.get(grant_id), revoked_keys, place.folder)

    def _admit_to_climb(self, admission: Admission, place: Place) -> None:
        name = place.folder + "admission.json"
        if not (climb := self.climbs.get(admission.climb_id)):
            raise BadEvidence(f"{name}: climb_id is {admission.climb_id}, but no such climb is sound so far")
        if admission.job_kind == "candidate":
            climb.attempts, climb.last_attempt = climb.attempts + 1, admission
        opening = climb.permit.opening
        agree(
            name, admission, "the climb's opening", nonce=opening.nonce, receipt_digest=opening.receipt_digest
        )

    # Verdicts

    def _refuse(self, name: str, refusal: Verdict) -> None:
        if (grant_id := revoked_grant(refusal)) and grant_id in self.grants:
            self._revocations.setdefault(grant_id, refusal)
        if isinstance(refusal, AttemptVerdict):
            self._refused[refusal.climb_id] += 1
            self._repeats.check(name, refusal)

    def _settle(self, name: str, verdict: Verdict, entry: bytes) -> Permit:
        if not (admission := self.unsettled.pop(verdict.admission_index, None)):
            raise BadEvidence(f"{name}: settles entry {verdict.admission_index}, which is not open")
        if isinstance(verdict, AttemptVerdict):
            self._repeats.add(verdict)
        place = self.source.place(admission)
        settled = Settled(place.folder, admission, verdict, entry + b"\n")
        permit, job = self.source.visit(admission, partial(self._check_files, settled, place), settled)
        self._check_holding(settled, permit)
        if climb := self.climbs.get(climb_of(admission)):
            self._settle_in_climb(settled, climb, job)
        return permit

    def _check_files(self, settled: Settled, place: Place, files: Files) -> tuple[Permit, Job | None]:
        admission = settled.admission
        if not (permit := self._earlier_permit(admission, place)):
            permit = self._own_permit(admission, place, files)
        elif "receipt" not in place.omits:
            files.expect(place.receipt, admission.receipt_digest, MAX_RECEIPT_BYTES)
        if "attestation.json" not in place.omits:
            check_attestation(files, settled, permit.signed.receipt, self.key.public)
        if "job.json" in place.omits:
            return permit, None
        check_content(files, settled, job := read_job(files, admission, place.folder))
        return permit, job

    def _earlier_permit(self, admission: Admission, place: Place) -> Permit | None:
        """That of the grant or climb which an admission opens or is part of. None if it has its own."""
        if admission.grant or admission.job_kind == "grant":
            if found := self.grants.get(admission.grant.id if admission.grant else admission.job_id):
                return found[0]
        elif admission.job_kind in ("job", "release"):
            return None
        elif climb := self.climbs.get(climb_of(admission)):
            return climb.permit
        raise BadEvidence(
            f"{place.folder}attestation.json: cannot be checked without its climb's or grant's receipt"
        )

    def _check_holding(self, settled: Settled, permit: Permit) -> None:
        admission, receipt = settled.admission, permit.signed.receipt
        if admission.job_kind == "release":
            if not (run := self.held.get(admission.route)):
                raise BadEvidence(
                    f"{settled.folder}admission.json: no sound run {admission.route} was held before it"
                )
            run.releases.append(settled.verdict)
            check_release(settled, receipt, run.settled, run.receipt)
        if settled.verdict.held:
            self.held[admission.job_id] = HeldRun(settled, receipt, [])
        if admission.job_kind in ("job", "candidate", "climb", "grant"):
            check_held(settled, is_private=self._is_private(admission, receipt))

    def _is_private(self, admission: Admission, receipt: Receipt) -> bool:
        if admission.job_kind == "candidate":
            replay = self.climbs[admission.climb_id].replay
            return replay.is_private if replay else admission.held
        return admission.job_kind == "job" and receipt.routes["job"].is_private

    def _settle_in_climb(self, settled: Settled, climb: Climb, job: Job | None) -> None:
        admission, verdict, name = settled.admission, settled.verdict, settled.folder + "verdict.json"
        agree(name, verdict, "its admission", kind=_CLIMB_PARTS.get(admission.job_kind, "verdict"))
        if isinstance(verdict, AttemptVerdict | ClosingVerdict):
            agree(name, verdict, "its admission", climb_id=admission.climb_id)
        # After a fault no decision is made again, since all that follow it would fail too.
        replay = climb.replay if self._is_sound else None
        if isinstance(verdict, ClosingVerdict):
            self._close(name, verdict, climb, replay)
        elif replay and isinstance(verdict, AttemptVerdict):
            assert job
            replay.attempt(settled.folder, admission, verdict, job)
        elif replay and admission.job_kind == "run":
            replay.run(settled.folder, admission, verdict)
        elif replay:
            replay.open(name, verdict)

    def _close(self, name: str, closing: ClosingVerdict, climb: Climb, replay: Replay | None) -> None:
        climb.is_closed, climb_id = True, closing.climb_id
        for other in self.unsettled.values():
            if other.climb_id == climb_id:
                raise BadEvidence(f"{name}: closes the climb while {other.job_id} has no verdict")
        agree(name, closing, "counting the records", attempts=climb.attempts, refused=self._refused[climb_id])
        if not replay:
            return
        replay.close(name, closing)
        # Only the first look at a sealed set can say yes, so no two closings may claim the same one.
        if replay.sealed_set and closing.confirmation and (look := closing.confirmation.look):
            taker = self._looks.setdefault((replay.sealed_set.digest, look), climb_id)
            if taker != climb_id:
                raise BadEvidence(f"{name}: claims look {look} at its sealed set, which {taker} took")


def climb_of(admission: Admission) -> str | None:
    """The climb that an admission opens, or spends a slot of."""
    if admission.job_kind == "climb":
        return admission.job_id
    return admission.climb_id if admission.job_kind in _CLIMB_PARTS else None


def _check_fields(name: str, verdict: Verdict) -> None:
    if verdict.code is not Code.EXECUTION_OUTPUT_LIMIT:
        agree(name, verdict, "its code", output_limit=None)
    if not verdict.detail.endswith(verdict.next_step or ""):
        raise BadEvidence(f"{name}: next_step is not the end of its detail")


def _slot_of(admission: Admission) -> str:
    if admission.grant:
        return f" slot {admission.grant.slot}"
    slots = {"candidate": f" attempt {admission.attempt}", "close": " close", "run": f" {admission.job_id}"}
    return slots.get(admission.job_kind, "")
