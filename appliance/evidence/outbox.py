"""Check all that an appliance publishes: give the walk the whole log, and then check what else lies there."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from appliance.client import Client, NotFound
from appliance.client.waiting import poll
from appliance.climb import earlier
from appliance.climb.records import ClosingVerdict
from appliance.core.codes import ApplianceError
from appliance.core.model import is_name
from appliance.core.results import RESULT_NAMES
from appliance.core.verdict import Admission, Record, Restoration, Verdict
from appliance.evidence.copies import Copies
from appliance.evidence.files import MAX_FAULTS_SHOWN, BadEvidence, Files, agree, blaming
from appliance.evidence.log import Log, Watch, entry_name
from appliance.evidence.releases import COMMITMENTS, HeldRun, check_released_files
from appliance.evidence.settled import MAX_DOCUMENT_BYTES, Place, Settled
from appliance.evidence.trusted import ApplianceKey, Operators
from appliance.evidence.walk import Walk
from appliance.home.records import read_record
from appliance.ledger.notes import Checkpoint

# A worker may be between two of its writes, or `prune` between two of its deletions.
PATIENCE_SECONDS = 1
# In the folder of a held run, what a release adds. The names are those of files, or of folders.
_OF_RELEASES = {*RESULT_NAMES, COMMITMENTS, "releases"}
_T = TypeVar("_T")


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


class _Outbox:
    """The walk's source. It keeps each fault, and goes on."""

    def __init__(self, client: Client, key: ApplianceKey, operators: Operators | None, log: Log) -> None:
        self.client, self.copies, self.walk = client, Copies(log), Walk(self, key, operators)
        self.summary = Summary(log.checkpoint)
        self.faults: list[str] = []
        self.named: set[str] = set()
        self.settled: set[str] = set()
        # The closings that say a restore ended their climb, until the log records that restore.
        self.await_restore: list[str] = []

    def keep_faults(self, check: Callable[[], object]) -> None:
        if len(self.faults) <= MAX_FAULTS_SHOWN:
            try:
                check()
            except BadEvidence as error:
                self.faults += error.faults

    def retry(self, check: Callable[[], _T]) -> _T:
        for _ in poll(0 if self.faults else PATIENCE_SECONDS):
            try:
                return check()
            except BadEvidence as error:
                last = error
        raise last

    def in_job(self, job_id: str, check: Callable[[Files], _T]) -> _T:
        def once() -> _T:
            with _as_fault(f"jobs/{job_id}"), Files.published(self.client, job_id, _folder(job_id)) as files:
                return check(files)

        return self.retry(once)

    def place(self, admission: Admission) -> Place:
        return Place(_folder(admission.job_id))

    def visit(self, admission: Admission, check: Callable[[Files], _T], settled: Settled | None = None) -> _T:
        return self.in_job(admission.job_id, partial(self._check_whole, settled, check) if settled else check)

    def _check_whole(self, settled: Settled, check: Callable[[Files], _T], files: Files) -> _T:
        folder, verdict = settled.folder, settled.verdict
        self.copies.check_job(files, folder, settled.admission.job_id, settled)
        found = check(files)
        if settled.admission.held and folder + "held.age" in files.sizes:
            agree(folder + "verdict.json", verdict, "its encrypted copy", held=True)
        if verdict.held:
            # Only a reader can check the encrypted copy, and `release` does.
            files.unread -= {folder + "held.age", *_of_releases(files, folder)}
        empty = [name for name in (folder + "stdout", folder + "stderr") if files.sizes.get(name) == 0]
        files.unread -= {folder + "pruned", *empty}
        files.finish()
        if isinstance(verdict, ClosingVerdict):
            with _as_fault(name := f"climbs/{verdict.climb_id}/attestation.json"):
                copy = self.client.climb_attestation(verdict.climb_id)
            if copy != files.read(folder + "attestation.json", MAX_DOCUMENT_BYTES):
                raise BadEvidence(f"{name}: was changed: it is not the closing's attestation")
        self.summary.pruned += files.is_pruned
        return found

    def take(self, index: int, entry: bytes) -> None:
        with blaming(name := entry_name(index)):
            record = read_record(entry)
        self._count(record)
        if isinstance(record, Restoration):
            self.await_restore.clear()
        elif isinstance(record, ClosingVerdict) and earlier.ended_by(record) == "restore":
            self.await_restore.append(name)
        self.copies.expect(index, record, self.walk)
        self.walk.take(name, record, entry)

    def _count(self, record: Record) -> None:
        summary = self.summary
        if isinstance(record, Restoration):
            summary.restorations.append(record)
        elif isinstance(record, Admission):
            self.named.add(record.job_id)
            summary.granted_jobs += record.grant is not None
        elif isinstance(record, Verdict) and record.job_id:
            self.named.add(record.job_id)
            if record.admission_index is not None:
                self.settled.add(record.job_id)
                summary.held += record.held
                summary.releases += record.released is not None

    def check_released(self, run: HeldRun, files: Files) -> None:
        """A held run's folder shows what the log says was released, and nothing else."""
        files.unread = _of_releases(files, run.settled.folder)
        newer = self.copies.check_releases(files, run.settled, run.releases)
        check_released_files(files, run.settled, run.releases + newer)
        job_id = run.settled.admission.job_id
        if any(each.job_kind == "release" and each.route == job_id for each in self.walk.unsettled.values()):
            files.unread.clear()  # A release's files come before its verdict.
        files.finish()

    def check_still_held(self, job_id: str, files: Files) -> None:
        """A held run shows nothing while it runs. It may have ended since the checkpoint."""
        if (folder := _folder(job_id)) + "verdict.json" not in files.sizes:
            files.unread = _of_releases(files, folder)
            files.finish()

    def check_climb(self, climb_id: str) -> None:
        if home := self.client.home:
            # The client refuses a damaged folder as a whole, and here the file at fault is to be named.
            paths = sorted(home.climb(climb_id).glob("[0-9]*.json"))
            entries = [path.read_bytes().removesuffix(b"\n") for path in paths]
        else:
            with _as_fault(f"climbs/{climb_id}"):
                entries = self.client.climb_entries(climb_id)
        self.copies.check_climb(climb_id, entries)

    def check_restores(self) -> None:
        for name in self.await_restore:
            raise BadEvidence(f"{name}: ended_by is restore, but the log records no restore after it")

    def remaining_checks(self) -> Iterator[Callable[[], object]]:
        """Those that can be made only once the walk has had every entry."""
        yield self.walk.finish
        yield self.check_restores
        if (home := self.client.home) and home.jobs.is_dir():
            self.named.update(filter(is_name, os.listdir(home.jobs)))
        for job_id in sorted(self.named - self.settled):
            yield partial(
                self.in_job, job_id, partial(self.copies.check_job, job_id=job_id, folder=_folder(job_id))
            )
        for job_id in (each.job_id for each in self.walk.unsettled.values() if each.held):
            yield partial(self.in_job, job_id, partial(self.check_still_held, job_id))
        for job_id, run in self.walk.held.items():
            yield partial(self.in_job, job_id, partial(self.check_released, run))
        for climb_id in self.copies.of_climbs:
            yield partial(self.retry, partial(self.check_climb, climb_id))
        if home:
            yield partial(self.retry, partial(self.copies.check_grants, home))

    def summarize(self) -> Summary:
        summary, walk = self.summary, self.walk
        summary.settled, summary.unsettled = len(self.settled), len(walk.unsettled)
        summary.grants, summary.climbs = len(walk.grants), len(walk.climbs)
        summary.replayed_climbs = sum(climb.replay is not None for climb in walk.climbs.values())
        return summary


def _folder(job_id: str) -> str:
    return f"jobs/{job_id}/"


def _of_releases(files: Files, folder: str) -> set[str]:
    return {name for name in files.sizes if name.removeprefix(folder).partition("/")[0] in _OF_RELEASES}


@contextmanager
def _as_fault(name: str) -> Iterator[None]:
    """Turn a failure to read `name` into a fault of it."""
    try:
        yield
    except BadEvidence:
        raise
    except NotFound as error:
        raise BadEvidence(f"{name}: is missing: {error}") from None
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
    with tempfile.TemporaryFile() as spool:
        log = Log(client, key, spool, watch)
        outbox = _Outbox(client, key, operators, log)
        outbox.keep_faults(log.check_root)
        if not outbox.faults:
            outbox.keep_faults(partial(log.check_hashes, client.home))
        for name, checkpoint in kept.items():
            outbox.keep_faults(partial(log.check_extends, name, checkpoint))
        for index, entry in enumerate(log):
            outbox.keep_faults(partial(outbox.take, index, entry))
            watch("checking files", index)
    for check in outbox.remaining_checks():
        outbox.keep_faults(check)
    if outbox.faults:
        raise BadEvidence(*outbox.faults)
    return outbox.summarize()
