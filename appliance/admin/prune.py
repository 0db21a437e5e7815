"""Freeing old files. It reads only the outbox and writes only empty markers, so it works on a full disk."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from appliance.admin.access import alone
from appliance.admin.control import publish_cancelled
from appliance.admin.leftovers import sweep
from appliance.climb.records import ClosingVerdict
from appliance.core.codes import Refusal
from appliance.core.held import release_id
from appliance.core.model import is_name, parse_time
from appliance.core.receipt import MAX_RECEIPT_BYTES, parse_receipt
from appliance.core.verdict import Admission, Verdict
from appliance.home import guarded
from appliance.home.clock import now
from appliance.home.config import with_room
from appliance.home.datasets import MAX_BYTES, MAX_FILES
from appliance.home.held import LOCK
from appliance.home.layout import Home, JobFolder
from appliance.home.queue import HOLDER_FILE, read_request
from appliance.home.tree import BadTree, survey

# However little is kept, a job that is still being submitted is left alone.
_DRAFT_SECONDS = 86400


@dataclass
class Pruned:
    runs: int = 0
    size: int = 0
    queued: int = 0
    # Old enough, but kept because their held results still wait for a person, or for the worker.
    undecided: list[str] = field(default_factory=list)
    # What could not be looked at or deleted, each with its cause.
    faults: list[str] = field(default_factory=list)


def prune(home: Home, seconds: int, *, dry_run: bool = False, on_each: Callable[[str], object]) -> Pruned:
    """Free what has been finished, or left waiting, for `seconds`. `on_each` is told each id."""
    pruned, before = Pruned(), now().timestamp() - seconds
    closing_of = cache(partial(_closing, home))
    with alone(home):
        if not dry_run:
            sweep(home)
        # In this order, because a receipt leaves the inbox only once its admission is published.
        signed_for = {*_approved(home), *_being_released(home)}
        for job_id in filter(is_name, guarded.names(home, home.jobs)):
            try:
                paths = _old_files(home, job_id, before, closing_of)
                if home.held_results(job_id) in paths and (
                    job_id in signed_for or _is_undecided(home, job_id)
                ):
                    pruned.undecided.append(job_id)
                    continue
                size = sum(size_of(home, path) for path in paths)
                if paths and not dry_run:
                    free(home, home, job_id, paths, mark=paths != [home.scoring / job_id])
            except (BadTree, OSError) as error:
                pruned.faults.append(f"{job_id}: {error}")
                continue
            pruned.size += size
            if paths == [home.scoring / job_id]:
                on_each(f"scoring/{job_id}")
            elif paths:
                pruned.runs += 1
                on_each(job_id)
        for name in _stale_entries(home, before):
            try:
                if not dry_run:
                    discard_entry(home, name)
            except OSError as error:  # An agent may be filling it as fast as it is emptied.
                pruned.faults.append(f"queue/{name}: {error.strerror}")
                continue
            pruned.queued += 1
            on_each(f"queue/{name}")
        if not dry_run:
            publish_cancelled(home)  # Last, since it needs room.
    return pruned


def records_of(folder: JobFolder) -> list[Path]:
    """What a job's folder keeps for good: copies of the ledger, and what `verify` needs beside them."""
    return [
        *(folder.admission, folder.job, folder.receipt, folder.attestation, folder.verdict, folder.refusal),
        *(folder.pruned, folder.commitments, folder.releases, folder.rejection),
    ]


def files_of(home: Home, job_id: str) -> list[Path]:
    """All else that is kept under a job's id."""
    folder = home.job(job_id)
    published = {folder.path / name for name in guarded.names(home, folder.path)} - {*records_of(folder)}
    elsewhere = home.scoring / job_id, home.undecided / job_id, home.held_results(job_id)
    return [*filter(os.path.lexists, elsewhere), *sorted(published)]


def _old_files(
    home: Home, job_id: str, before: float, closing_of: Callable[[str], ClosingVerdict | None]
) -> list[Path]:
    """A climb's files are as old as its closing. Its plan and its winner are kept for good, as is a grant."""
    folder = home.job(job_id)
    try:
        admission = Admission.read(guarded.read(home, folder.admission))
        verdict = Verdict.read(guarded.read(home, folder.verdict))
    except (FileNotFoundError, ValueError):
        return []  # never admitted, still running, or about to be published again
    keep = admission.job_kind in ("climb", "close", "grant", "release")
    if admission.climb_id:
        if not (closing := closing_of(admission.climb_id)):
            return []
        verdict, keep = closing, keep or closing.winner_id == job_id
    if any(parse_time(each.time).timestamp() > before for each in (verdict, *_decisions(home, folder))):
        return []
    return [path for path in files_of(home, job_id) if not keep or path == home.scoring / job_id]


def _is_undecided(home: Home, job_id: str) -> bool:
    """Whether held results wait for a person, as an attempt's never do. Age alone must not lose those."""
    folder = home.job(job_id)
    is_plain = Admission.read(guarded.read(home, folder.admission)).job_kind == "job"
    return is_plain and not any(_decisions(home, folder))


def _being_released(home: Home) -> Iterator[str]:
    """The jobs of releases that are spent and not yet published, as when they wait for room."""
    for name in guarded.names(home, home.jobs):
        if name.startswith(release_id("")) and is_name(name) and not home.job(name).verdict.exists():
            with suppress(OSError, BadTree, ValueError):
                yield Admission.read(guarded.read(home, home.job(name).admission)).route


def _decisions(home: Home, folder: JobFolder) -> Iterator[Verdict]:
    """Held results are as old as the last release or rejection, which the agent may not have seen yet."""
    for path in (
        folder.rejection,
        *(folder.releases / name for name in guarded.names(home, folder.releases)),
    ):
        with suppress(FileNotFoundError, ValueError):
            yield Verdict.read(guarded.read(home, path))


def _closing(home: Home, climb_id: str) -> ClosingVerdict | None:
    """None while the climb is open. Only refusals can follow a closing, so the search starts at the end."""
    if home.climb_attestation(climb_id).exists():
        for name in reversed(guarded.names(home, home.climb(climb_id))):
            if name[0].isdigit():
                with suppress(ValueError):
                    return ClosingVerdict.read(guarded.read(home, home.climb(climb_id) / name))
    return None


def size_of(home: Home, path: Path) -> int:
    """What the worker has just cleared counts as empty, as does a folder that no run could have left."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR((found := guarded.status(home, path)).st_mode):
            return found.st_size
        with suppress(BadTree), guarded.folder(home, path) as folder:
            return survey(folder, max_files=MAX_FILES, max_bytes=MAX_BYTES).size
    return 0


def free(home: Home, place: Home, job_id: str, paths: list[Path], *, mark: bool) -> None:
    """Delete files of a job of `place`, which is the home or one that it replaced.

    The marker is on disk first, so that `verify` never takes a pruned file for a lost one. The lock on held
    results waits for a copy that the worker is making of them, and keeps it from making another.
    """
    if mark:
        with_room(home, partial(guarded.touch, home, place.job(job_id).pruned))
    with ExitStack() as stack:
        if (results := place.held_results(job_id)) in paths:
            with_room(home, partial(guarded.touch, home, results / LOCK))
            fcntl.flock(stack.enter_context(guarded.open_file(home, results / LOCK)), fcntl.LOCK_EX)
            # The worker may have published more meanwhile. The lock goes with the results, so they go last.
            last = [results, place.undecided / job_id]
            paths = [path for path in files_of(place, job_id) if path not in last] + last
        for path in paths:
            guarded.discard(home, path)


def _stale_entries(home: Home, before: float) -> Iterator[str]:
    """Age is by ctime, which an agent cannot set. Whatever the worker has yet to answer stays."""
    changed = {}
    for name in os.listdir(home.queue):
        with suppress(FileNotFoundError):
            changed[name] = (home.queue / name).lstat().st_ctime
    wanted = {*_approved(home), *(name for name, moment in changed.items() if moment > before)}
    for name in sorted(changed):
        if name.startswith(".spent-"):
            yield name
        elif name in wanted or name.startswith(".upload-"):
            continue
        elif name.startswith(".tmp-"):
            if changed[name] < now().timestamp() - _DRAFT_SECONDS:
                yield name
        elif not (is_name(name) and _is_in_hand(home, name, wanted)):
            yield name


def _approved(home: Home) -> Iterator[str]:
    for name in guarded.names(home, home.inbox):
        if name.endswith(".receipt") and not name.startswith("."):
            with suppress(OSError, BadTree, Refusal):
                yield parse_receipt(guarded.read(home, home.inbox / name, MAX_RECEIPT_BYTES)).receipt.job_id


def _is_in_hand(home: Home, job_id: str, wanted: set[str]) -> bool:
    """Whether it is running, waits for a slot under a grant, or waits for a climb that is or may be open."""
    folder = home.job(job_id)
    if folder.admission.exists():
        return not folder.verdict.exists()
    with suppress(Refusal, BadTree, FileNotFoundError):
        request = read_request(home.queue, job_id)
        if request.kind == "job":
            return stat.S_ISREG(guarded.status(home, home.queue / job_id / HOLDER_FILE).st_mode)
        if request.kind in ("candidate", "close") and not folder.verdict.exists():
            opened = home.climb(request.route).exists() or request.route in wanted
            return opened and not home.climb_attestation(request.route).exists()
    return False


def discard_entry(home: Home, name: str) -> None:
    """Out of sight first, so that nobody reads half of it."""
    hidden = home.queue / f".spent-{os.urandom(8).hex()}"
    with suppress(FileNotFoundError):
        with_room(home, partial(os.rename, home.queue / name, hidden))
        guarded.discard(home, hidden)
