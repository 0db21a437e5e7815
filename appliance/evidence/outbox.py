"""Check all that an appliance publishes: the log, and each file that an entry vouches for."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from appliance.client.base import Client, poll
from appliance.client.home import HomeClient
from appliance.client.views import NotFound
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import ApplianceError, Code
from appliance.core.held import OUTCOME_FILE
from appliance.core.job import Job
from appliance.core.model import is_name
from appliance.core.receipt import MAX_RECEIPT_BYTES, Receipt
from appliance.core.verdict import Admission, Record, Restoration, Verdict
from appliance.evidence.files import MAX_FAULTS_SHOWN, BadEvidence, Files, agree, blaming
from appliance.evidence.grants import Grant, revoked_grant
from appliance.evidence.log import Log, Watch, entry_name
from appliance.evidence.releases import COMMITMENTS, check_held, check_release, check_released_files
from appliance.evidence.repeats import Repeats
from appliance.evidence.replay import PLAN_PATH, Replay, start_replay
from appliance.evidence.settled import (
    MAX_DOCUMENT_BYTES,
    Settled,
    check_attestation,
    check_content,
    read_job,
    read_receipt,
)
from appliance.evidence.trusted import ApplianceKey, Operators, check_in_time
from appliance.home.layout import GrantFolder, Home
from appliance.home.log import read_record
from appliance.ledger.notes import Checkpoint

# A worker may be between two of its writes, or `prune` between two of its deletions.
PATIENCE_SECONDS = 1
# In the folder of a held run, what a release adds. The names are those of files, or of folders.
_OF_RELEASES = {"stdout", "stderr", "output", OUTCOME_FILE, COMMITMENTS, "releases"}


@dataclass
class Summary:
    checkpoint: Checkpoint
    settled: int = 0
    pruned: int = 0
    unsettled: int = 0
    grants: int = 0
    granted_jobs: int = 0
    held: int = 0
    releases: int = 0
    climbs: int = 0
    # Those whose plan has not been pruned.
    replayed_climbs: int = 0
    restorations: list[Restoration] = field(default_factory=list)


@contextmanager
def _within(job_id: str) -> Iterator[None]:
    try:
        yield
    except BadEvidence as error:
        raise BadEvidence(*(f"jobs/{job_id}/{fault}" for fault in error.faults)) from None
    except ApplianceError as error:
        raise BadEvidence(f"jobs/{job_id}: {error}") from None


class _Walk:
    """Goes through the log in order, and keeps each fault."""

    def __init__(self, client: Client, key: ApplianceKey, operators: Operators | None, log: Log) -> None:
        self.client, self.key, self.operators, self.log = client, key, operators, log
        self.summary = Summary(log.checkpoint)
        self.faults: list[str] = []
        self.spent: set[str] = set()
        self.open: dict[int | None, Admission] = {}
        self.named: set[str] = set()
        self.settled: set[str] = set()
        self.climb_receipts: dict[str | None, Receipt] = {}
        self.climb_entries: dict[str, list[int]] = defaultdict(list)
        self.closed: set[str | None] = set()
        self.replays: dict[str | None, Replay] = {}
        # The climb that took each look, by the sealed set's digest and the look's number.
        self.looks: dict[tuple[str, int], str] = {}
        self.repeats = Repeats()
        # By the grant's id: what it allows, and its first revocation.
        self.grants: dict[str, Grant] = {}
        self.revocations: dict[str, Verdict] = {}
        # The index of each entry that has a copy in grants/, by the copy's path from there.
        self.grant_copies: dict[str, int] = {}
        # By its id: each run whose results are held, with its receipt, and the verdicts on its releases.
        self.held: dict[str, tuple[Settled, Receipt]] = {}
        self.releases: dict[str, list[Verdict]] = defaultdict(list)

    def run(self, check: Callable[[], None], patient: bool = True) -> None:
        if len(self.faults) > MAX_FAULTS_SHOWN:
            return
        for _ in poll(PATIENCE_SECONDS if patient and not self.faults else 0):
            try:
                check()
                return
            except BadEvidence as error:
                faults = error.faults
        self.faults += faults

    def entry(self, index: int, entry: bytes) -> None:
        with blaming(entry_name(index)):
            record = read_record(entry)
        if isinstance(record, Restoration):
            self.summary.restorations.append(record)
        elif isinstance(record, Admission):
            self.admit(index, record)
        elif isinstance(record, Verdict):
            self.answer(index, record, entry)

    def admit(self, index: int, admission: Admission) -> None:
        slots = {
            "candidate": f" attempt {admission.attempt}",
            "close": " close",
            "run": f" {admission.job_id}",
        }
        what = slots.get(admission.job_kind, "")
        if admission.grant:
            what = f" slot {admission.grant.slot}"
        if (spend := admission.nonce + what) in self.spent:
            raise BadEvidence(f"{entry_name(index)}: spends the nonce {spend} a second time")
        if admission.job_kind != "climb" and admission.climb_id in self.closed:
            raise BadEvidence(f"{entry_name(index)}: spends a slot of {admission.climb_id} after its closing")
        self.spent.add(spend)
        self.named.add(admission.job_id)
        self.open[index] = admission
        if climb_id := _climb_of(admission):
            self.climb_entries[climb_id].append(index)
        if admission.grant:
            self.summary.granted_jobs += 1
            self.expect_copy(_grant_folder(admission.grant.id).slot(admission.grant.slot), index)
            self.run(partial(self.check_granted, admission, admission.grant.id))
        elif admission.job_kind == "grant":
            self.summary.grants += 1
            self.run(partial(self.open_grant, admission))
        elif admission.job_kind == "climb":
            self.summary.climbs += 1
            self.run(partial(self.begin_climb, admission))

    def expect_copy(self, path: Path, index: int) -> None:
        self.grant_copies.setdefault(path.as_posix(), index)

    def open_grant(self, opening: Admission) -> None:
        with _within(opening.job_id):
            files = Files.published(self.client, opening.job_id)
            grant = Grant.of(opening, read_receipt(files, opening), read_job(files, opening))
        self.grants[opening.job_id] = grant

    def begin_climb(self, opening: Admission) -> None:
        """At its admission, since the baseline's runs are settled before the opening itself."""
        with _within(opening.job_id):
            files = Files.published(self.client, opening.job_id)
            self.climb_receipts[opening.job_id] = receipt = self.own_receipt(files, opening)
            if PLAN_PATH in files.sizes:
                self.replays[opening.job_id] = start_replay(files, read_job(files, opening), receipt)
                self.summary.replayed_climbs += 1

    def check_granted(self, admission: Admission, grant_id: str) -> None:
        with _within(admission.job_id):
            if (grant := self.grants.get(grant_id)) is None:
                raise BadEvidence(f"admission.json: no sound grant {grant_id} was opened before it")
            if self.operators:
                self.operators.check(grant.signed, admission, self.key.principal)
            revoked_keys = self.operators.revoked if self.operators else b""
            grant.check_job(admission, self.revocations.get(grant_id), revoked_keys)

    def answer(self, index: int, verdict: Verdict, entry: bytes) -> None:
        if isinstance(verdict, AttemptVerdict | ClosingVerdict):
            self.climb_entries[verdict.climb_id].append(index)
        if verdict.job_id:
            self.named.add(verdict.job_id)
        if (grant_id := revoked_grant(verdict)) and grant_id in self.grants:
            self.revocations.setdefault(grant_id, verdict)
            self.expect_copy(_grant_folder(grant_id).revoked, index)
        if isinstance(verdict, AttemptVerdict) and verdict.admission_index is None:
            self.run(partial(self.repeats.check, entry_name(index), verdict), patient=False)
        elif isinstance(verdict, AttemptVerdict):
            self.repeats.add(verdict)
        if verdict.admission_index is None:
            return
        if (admission := self.open.pop(verdict.admission_index, None)) is None:
            raise BadEvidence(
                f"{entry_name(index)}: settles entry {verdict.admission_index}, which is not open"
            )
        if admission.job_kind == "climb":
            self.climb_entries[admission.job_id].append(index)
        elif admission.job_kind == "run" and admission.climb_id:
            self.climb_entries[admission.climb_id].append(index)
        if verdict.code is Code.GRANT_OPENED:
            self.expect_copy(_grant_folder(admission.job_id).opened, index)
        if verdict.released and admission.job_kind == "release":
            self.releases[admission.route].append(verdict)
        self.summary.held += verdict.held
        self.summary.releases += verdict.released is not None
        self.settled.add(admission.job_id)
        self.summary.settled += 1
        self.run(partial(self.check_settled, admission, verdict, entry + b"\n"))

    def check_copies(self, files: Files, job_id: str) -> None:
        """Each record in a job's folder must be an entry of the log, about that job."""
        for name in sorted(
            files.sizes.keys() & {"admission.json", "verdict.json", "refusal.json", "rejection.json"}
        ):
            data = files.read(name, MAX_DOCUMENT_BYTES)
            with blaming(name):
                record = (Admission if name == "admission.json" else Verdict).read(data)
            if name == "refusal.json" and getattr(record, "code", None) is Code.LEDGER_DAMAGED:
                continue
            if (
                record.log_index is None
                or data[-1:] != b"\n"
                or not self.log.holds(record.log_index, data[:-1])
            ):
                raise BadEvidence(f"{name}: is not entry {record.log_index} of the log")
            agree(name, record, "its folder", job_id=job_id)

    def receipt_of(self, files: Files, admission: Admission) -> Receipt | None:
        """None for a job under a grant, or a part of a climb, whose receipt has been found at fault."""
        if admission.grant:
            files.expect("receipt", admission.receipt_digest, MAX_RECEIPT_BYTES)
            grant = self.grants.get(admission.grant.id)
            return grant.signed.receipt if grant else None
        if climb_id := _climb_of(admission):
            files.expect("receipt", admission.receipt_digest, MAX_RECEIPT_BYTES)
            return self.climb_receipts.get(climb_id)
        return self.own_receipt(files, admission)

    def own_receipt(self, files: Files, admission: Admission) -> Receipt:
        signed = read_receipt(files, admission)
        if self.operators:
            self.operators.check(signed, admission, self.key.principal)
        check_in_time(signed, admission)
        return signed.receipt

    def check_settled(self, admission: Admission, verdict: Verdict, verdict_file: bytes) -> None:
        with _within(admission.job_id):
            files = Files.published(self.client, admission.job_id)
            receipt = self.receipt_of(files, admission)
            self.check_copies(files, admission.job_id)
            for name, record in ("admission.json", admission), ("verdict.json", verdict):
                copy = Record.read(files.read(name, MAX_DOCUMENT_BYTES))
                agree(name, copy, "the log", log_index=record.log_index)
            if receipt is None:
                raise BadEvidence(
                    "attestation.json: cannot be checked without its climb's or grant's receipt"
                )
            settled = Settled("", admission, verdict, verdict_file)
            check_attestation(files, settled, receipt, self.key.public)
            pruned = "pruned" in files.sizes
            job = read_job(files, admission)
            check_content(files, settled, job, pruned=pruned)
            self.check_holding(files, settled, receipt)
            files.unread -= {"pruned", *(name for name in ("stdout", "stderr") if files.sizes.get(name) == 0)}
            files.finish()
        if isinstance(verdict, ClosingVerdict):
            with _absent_is_a_fault(name := f"climbs/{verdict.climb_id}/attestation.json"):
                copied = self.client.climb_attestation(verdict.climb_id)
            if copied != files.read("attestation.json", MAX_DOCUMENT_BYTES):
                raise BadEvidence(f"{name}: was changed: it is not the closing's attestation")
        with _within(admission.job_id):
            self.replay(settled, job)
        self.summary.pruned += pruned

    def check_holding(self, files: Files, settled: Settled, receipt: Receipt) -> None:
        """What the releases of a held run add to its folder is left for `check_released`."""
        admission = settled.admission
        if admission.job_kind == "job":
            check_held(settled, is_private=receipt.routes["job"].is_private)
        elif admission.job_kind == "candidate":
            replay = self.replays.get(admission.climb_id)  # There is none if the plan was pruned.
            check_held(settled, is_private=replay.is_private if replay else admission.held)
        elif admission.job_kind == "release":
            if admission.route not in self.held:
                raise BadEvidence(f"admission.json: no sound run {admission.route} was held before it")
            check_release(settled, receipt, *self.held[admission.route])
        if settled.verdict.held:
            self.held[admission.job_id] = settled, receipt
            # Only a reader can check the encrypted copy, and `release` does.
            files.unread -= {"held.age", *_of_releases(files)}

    def check_released(self, job_id: str) -> None:
        """A held run's folder shows what the log says was released, and nothing else."""
        with _within(job_id):
            files = Files.published(self.client, job_id)
            files.unread, releases = _of_releases(files), list(self.releases[job_id])
            logged = {f"releases/{each.log_index:012d}.json" for each in releases}
            for name in sorted(logged | {name for name in files.sizes if name.startswith("releases/")}):
                data = files.read(name, MAX_DOCUMENT_BYTES)
                with blaming(name):
                    copy = Verdict.read(data)
                    in_place = name == f"releases/{copy.log_index or 0:012d}.json" and data[-1:] == b"\n"
                    if not (in_place and self.log.holds(copy.log_index or 0, data[:-1])):
                        raise ValueError("is not that entry of the log")
                    if not (copy.released and copy.released.job_id == job_id):
                        raise ValueError("is not a release of this run")
                if name not in logged:
                    releases.append(copy)  # It is newer than the checkpoint.
            check_released_files(files, self.held[job_id][0], releases, pruned="pruned" in files.sizes)
            if any(each.job_kind == "release" and each.route == job_id for each in self.open.values()):
                files.unread.clear()  # A release's files come before its verdict.
            files.finish()

    def replay(self, settled: Settled, job: Job) -> None:
        """Take a record into its climb's replay. A fault stops that: all that follows would fail too."""
        admission, verdict = settled.admission, settled.verdict
        if self.faults or not (replay := self.replays.get(_climb_of(admission))):
            return
        if admission.job_kind == "climb":
            replay.open("verdict.json", verdict)
        elif admission.job_kind == "run":
            replay.run("", admission, verdict)
        elif admission.job_kind == "candidate" and isinstance(verdict, AttemptVerdict):
            replay.attempt("", admission, verdict, job)
        elif admission.job_kind == "close" and isinstance(verdict, ClosingVerdict):
            for other in self.open.values():
                if other.climb_id == admission.climb_id:
                    raise BadEvidence(f"verdict.json: closes the climb while {other.job_id} has no verdict")
            replay.close("verdict.json", verdict)
            self.count_look(replay, verdict)
            self.replays.pop(admission.climb_id)
            self.closed.add(admission.climb_id)

    def count_look(self, replay: Replay, closing: ClosingVerdict) -> None:
        """Only the first look at a sealed set can say yes, so no two closings may claim the same one."""
        if replay.sealed_set and closing.confirmation and (look := closing.confirmation.look):
            taker = self.looks.setdefault((replay.sealed_set.digest, look), closing.climb_id)
            if taker != closing.climb_id:
                raise BadEvidence(f"verdict.json: claims look {look} at its sealed set, which {taker} took")

    def check_unsettled(self, job_id: str) -> None:
        with _within(job_id):
            self.check_copies(Files.published(self.client, job_id), job_id)

    def climb_copies(self, climb_id: str) -> list[bytes]:
        if isinstance(self.client, HomeClient):
            # The client refuses a damaged folder as a whole, and here the file at fault is to be named.
            paths = sorted(self.client.home.climb(climb_id).glob("[0-9]*.json"))
            return [path.read_bytes().removesuffix(b"\n") for path in paths]
        with _absent_is_a_fault(f"climbs/{climb_id}"):
            return self.client.climb_entries(climb_id)

    def check_climb(self, climb_id: str, indices: list[int]) -> None:
        copies = iter(self.climb_copies(climb_id))
        for index in indices:
            if not self.log.holds(index, next(copies, b"")):
                raise BadEvidence(f"climbs/{climb_id}/{index:012d}.json: is missing, or is not that entry")
        for copy in copies:
            with blaming(f"climbs/{climb_id}, after entry {indices[-1]}"):
                claimed = Record.read(copy).log_index or 0
                if claimed < self.log.size or not self.log.holds(claimed, copy):
                    raise ValueError("a record was added that is not the climb's")

    def check_grant_copies(self, home: Home) -> None:
        """The files in grants/, from which `grant show` tells an operator what ran."""
        present = {path.relative_to(home.grants).as_posix() for path in home.grants.glob("*/[!.]*")}
        for name in sorted(present | self.grant_copies.keys()):
            if name not in present:
                raise BadEvidence(f"grants/{name}: is missing")
            copy = (home.grants / name).read_bytes()
            with blaming(f"grants/{name}"):
                index = Record.read(copy).log_index or 0
                in_place = index >= self.log.size or index == self.grant_copies.get(name)
                if not (in_place and copy.endswith(b"\n") and self.log.holds(index, copy[:-1])):
                    raise ValueError("is not the entry of the log that belongs here")


def _of_releases(files: Files) -> set[str]:
    return {name for name in files.sizes if name.partition("/")[0] in _OF_RELEASES}


def _grant_folder(grant_id: str) -> GrantFolder:
    return GrantFolder(Path(grant_id))


def _climb_of(admission: Admission) -> str | None:
    return admission.job_id if admission.job_kind == "climb" else admission.climb_id


@contextmanager
def _absent_is_a_fault(name: str) -> Iterator[None]:
    try:
        yield
    except NotFound:
        raise BadEvidence(f"{name}: is missing") from None
    except ApplianceError as error:
        raise BadEvidence(f"{name}: {error}") from None


def verify_outbox(
    client: Client,
    key: ApplianceKey,
    operators: Operators | None = None,
    kept: Mapping[str, Checkpoint] = {},
    watch: Watch = lambda doing, done: None,
) -> Summary:
    """Raises `BadEvidence`, naming entries and files. It is safe while the appliance serves.

    With `operators` it also verifies each receipt. `kept` has earlier checkpoints, by the name to blame.
    """
    home = client.home if isinstance(client, HomeClient) else None
    with tempfile.TemporaryFile() as spool:
        log = Log(client, key, spool, watch)
        walk = _Walk(client, key, operators, log)
        walk.run(log.check_root, patient=False)
        if not walk.faults:
            walk.run(partial(log.check_hashes, home), patient=False)
        for name, checkpoint in kept.items():
            walk.run(partial(log.check_extends, name, checkpoint), patient=False)
        for index, entry in enumerate(log):
            walk.run(partial(walk.entry, index, entry), patient=False)
            watch("checking files", index)
    if home and home.jobs.is_dir():
        walk.named.update(path.name for path in home.jobs.iterdir() if is_name(path.name))
    for job_id in sorted(walk.named - walk.settled):
        walk.run(partial(walk.check_unsettled, job_id))
    for job_id in walk.held:
        walk.run(partial(walk.check_released, job_id))
    for climb_id, indices in walk.climb_entries.items():
        walk.run(partial(walk.check_climb, climb_id, indices))
    if home:
        walk.run(partial(walk.check_grant_copies, home))
    if walk.faults:
        raise BadEvidence(*walk.faults)
    walk.summary.unsettled = len(walk.open)
    return walk.summary
