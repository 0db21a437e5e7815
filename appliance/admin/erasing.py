"""`prune ID`: deleting one job's files wherever the home has them, whatever their age."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from appliance.admin.access import alone, open_ledger
from appliance.admin.check import database_url
from appliance.admin.control import publish_cancelled
from appliance.admin.leftovers import sweep
from appliance.admin.prune import discard_entry, files_of, free, size_of
from appliance.admin.replaced import replaced_homes
from appliance.core.codes import ApplianceError
from appliance.core.job import FROM_FOLDER, MAX_REQUEST_BYTES, Job, digest_files, parse_request
from appliance.core.model import is_name, require_name
from appliance.core.verdict import Admission
from appliance.home import guarded
from appliance.home.layout import Home
from appliance.home.queue import REQUEST_FILE
from appliance.home.tree import BadTree, snapshot
from appliance.worker.permits.spent import is_cancelled
from appliance.worker.record.recovery import folders_of


@dataclass
class Erased:
    paths: list[Path] = field(default_factory=list)
    size: int = 0
    # Each copy that is left, with the step to take.
    faults: list[str] = field(default_factory=list)


def erase(home: Home, ids: list[str], *, dry_run: bool = False) -> Erased:
    """Deletes nothing unless each of these jobs can be pruned."""
    with alone(home):
        if not dry_run:
            sweep(home)
        eraser = _Eraser(home, dry_run)
        for job_id in map(require_name, ids):
            if not any(place.job(job_id).path.exists() for place in eraser.places) and not _is_queued(
                home, job_id
            ):
                raise ApplianceError(f"there is no job {job_id}")
            if reason := _in_use(home, job_id):
                raise ApplianceError(f"nothing was deleted, since {reason}")
        for job_id in ids:
            eraser.erase(job_id)
        if not dry_run:
            publish_cancelled(home)
    return eraser.erased


def _is_queued(home: Home, job_id: str) -> bool:
    return os.path.lexists(home.queue / job_id)


def _in_use(home: Home, job_id: str) -> str | None:
    """Why the appliance still needs a job's files, and the step to take."""
    folder = home.job(job_id)
    # In this order: an entry leaves the queue only once it has been admitted or answered.
    is_queued, is_admitted = _is_queued(home, job_id), folder.admission.exists()
    if is_admitted and not folder.verdict.exists():
        return f"{job_id} is running; wait for it, or run `appliance cancel {job_id}`"
    if is_admitted:
        try:
            admission = Admission.read(guarded.read(home, folder.admission))
        except ValueError:
            return f"the records of {job_id} are damaged; a running worker publishes them again"
        climb = job_id if admission.job_kind == "climb" else admission.climb_id
        if climb and not home.climb_attestation(climb).exists():
            return f"{job_id} is part of the open climb {climb}; close it, or run `appliance cancel {climb}`"
    elif is_queued and not (folder.verdict.exists() or is_cancelled(home, "job", job_id)):
        return f"{job_id} is queued; run `appliance cancel {job_id}`"
    return None


class _Eraser:
    def __init__(self, home: Home, dry_run: bool) -> None:
        self._home, self._dry_run = home, dry_run
        self.places: list[Home] = [home, *replaced_homes(home)]
        self.erased = Erased()

    def erase(self, job_id: str) -> None:
        """Its own files go first, so that no new copy can be made of them."""
        for place in self.places:
            with self._going_on(place.job(job_id).path):
                self._delete(place, job_id, files_of(place, job_id))
            with self._going_on(place.work):
                self._clear_work(place, job_id)
        # Before the outbox, which a later job reaches before it leaves the queue.
        for name in guarded.names(self._home, self._home.queue):
            with self._going_on(self._home.queue / name):
                self._clear_entry(name, job_id)
        for place in self.places:
            with self._going_on(place.jobs):
                for later in filter(is_name, guarded.names(self._home, place.jobs)):
                    with self._going_on(place.job(later).path):
                        self._clear_copy(place, later, job_id)

    @contextmanager
    def _going_on(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (ApplianceError, OSError) as error:
            self.erased.faults.append(f"{path.relative_to(self._home.root)}: {error}")

    def _take(self, paths: list[Path]) -> bool:
        """Count these paths. Returns whether to delete them."""
        new = [path for path in paths if not any(map(path.is_relative_to, self.erased.paths))]
        self.erased.size += sum(size_of(self._home, path) for path in new)
        self.erased.paths += new
        return bool(paths) and not self._dry_run

    def _delete(self, place: Home, job_id: str, paths: list[Path]) -> None:
        if self._take(paths):
            free(self._home, place, job_id, paths, mark=place.job(job_id).path.exists())

    def _leave(self, later: str, job_id: str) -> bool:
        """Whether a later job still needs its copy, which is then a fault."""
        reason = _in_use(self._home, later)
        fault = f"{later} has a copy of the results of {job_id}, and {reason}"
        if reason and fault not in self.erased.faults:
            self.erased.faults.append(fault)
        return reason is not None

    def _clear_copy(self, place: Home, later: str, job_id: str) -> None:
        copy = place.job(later).input / FROM_FOLDER / job_id
        if os.path.lexists(copy) and not (place is self._home and self._leave(later, job_id)):
            self._delete(place, later, [copy])

    def _clear_entry(self, name: str, job_id: str) -> None:
        """The job's own entry, one with a copy of its results, or a draft or a remnant of either."""
        entry = self._home.queue / name
        if os.path.lexists(entry / "input" / FROM_FOLDER / job_id):
            is_doomed = not (is_name(name) and self._leave(name, job_id))
        else:
            is_doomed = name == job_id or name.startswith(".spent-") or self._is_draft_of(entry, job_id)
        if is_doomed and self._take([entry]):
            discard_entry(self._home, name)

    def _is_draft_of(self, entry: Path, job_id: str) -> bool:
        with suppress(OSError, BadTree, ValueError):
            if entry.name.startswith("."):
                request = guarded.read(self._home, entry / REQUEST_FILE, MAX_REQUEST_BYTES)
                return parse_request(request).id == job_id
        return False

    def _clear_work(self, place: Home, job_id: str) -> None:
        """What a worker that was killed has left. One that is running clears up after each job itself."""
        for worker in guarded.names(self._home, place.work):
            folder = place.work / worker
            with (
                suppress(FileNotFoundError, BlockingIOError),
                guarded.open_file(self._home, folder / "lock") as lock,
            ):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Nothing says whose these were, unless a run goes on in one.
                paths = [*self._folders_in(folder / "sandboxes"), *self._folders_in(folder / "tmp")]
                paths += [
                    case for case in self._folders_in(folder / "cases") if self._holds(place, case, job_id)
                ]
                if paths and place is self._home:
                    paths = sorted(set(paths) - self._of_running_jobs())
                if self._take(paths):
                    for path in paths:
                        guarded.discard(self._home, path)

    def _of_running_jobs(self) -> set[Path]:
        """What the next worker needs in order to take them over."""
        with open_ledger(self._home, database_url(self._home)) as ledger, ledger.reading() as transaction:
            launched = [spend for spend in transaction.unfinished_spends() if spend.launches]
        return {path for spend in launched for path in folders_of(self._home, spend)}

    def _folders_in(self, folder: Path) -> list[Path]:
        return [folder / name for name in guarded.names(self._home, folder) if (folder / name).is_dir()]

    def _holds(self, place: Home, case: Path, job_id: str) -> bool:
        """Whether a worker's copy of some job has this one's files, or its results."""
        if os.path.lexists(case / "input" / FROM_FOLDER / job_id):
            return True
        with suppress(FileNotFoundError, BadTree, ValueError), guarded.folder(self._home, case) as parent:
            content = digest_files(Job.read(guarded.read(self._home, place.job(job_id).job)).files)
            return any(digest_files(snapshot(name, parent=parent)) == content for name in os.listdir(parent))
        return False
