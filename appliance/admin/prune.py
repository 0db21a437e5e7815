"""Freeing old files. It reads only the outbox and writes only empty markers, so it works on a full disk."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from appliance.admin.access import alone
from appliance.climb.records import ClosingVerdict
from appliance.core.codes import Refusal
from appliance.core.model import is_name, parse_time
from appliance.core.receipt import MAX_RECEIPT_BYTES, parse_receipt
from appliance.core.verdict import Admission, Verdict
from appliance.home import guarded
from appliance.home.clock import now
from appliance.home.config import with_room
from appliance.home.datasets import MAX_BYTES, MAX_FILES
from appliance.home.layout import Home
from appliance.home.queue import HOLDER_FILE, read_request
from appliance.home.tree import BadTree, survey

# However little is kept, a job that is still being submitted is left alone.
_DRAFT_SECONDS = 86400


@dataclass
class Pruned:
    runs: int = 0
    size: int = 0
    queued: int = 0
    # What could not be looked at or deleted, each with its cause.
    faults: list[str] = field(default_factory=list)


def prune(home: Home, seconds: int, *, dry_run: bool = False, on_each: Callable[[str], object]) -> Pruned:
    """Free what has been finished, or left waiting, for `seconds`. `on_each` is told each id."""
    pruned, before = Pruned(), now().timestamp() - seconds
    closing_of = cache(partial(_closing, home))
    with alone(home):
        for job_id in filter(is_name, guarded.names(home, home.jobs)):
            try:
                paths = list(filter(os.path.lexists, _old_files(home, job_id, before, closing_of)))
                size = sum(_size(home, path) for path in paths)
                if paths and not dry_run:
                    _free(home, job_id, paths)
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
                    _discard(home, name)
            except OSError as error:  # An agent may be filling it as fast as it is emptied.
                pruned.faults.append(f"queue/{name}: {error.strerror}")
                continue
            pruned.queued += 1
            on_each(f"queue/{name}")
    return pruned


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
    keep = admission.job_kind in ("climb", "close", "grant")
    if admission.climb_id:
        if not (closing := closing_of(admission.climb_id)):
            return []
        verdict, keep = closing, keep or closing.winner_id == job_id
    if parse_time(verdict.time).timestamp() > before:
        return []
    if keep:
        return [home.scoring / job_id]
    return [home.scoring / job_id, folder.input, folder.stdout, folder.stderr, folder.output]


def _closing(home: Home, climb_id: str) -> ClosingVerdict | None:
    """None while the climb is open. Only refusals can follow a closing, so the search starts at the end."""
    if home.climb_attestation(climb_id).exists():
        for name in reversed(guarded.names(home, home.climb(climb_id))):
            if name[0].isdigit():
                with suppress(ValueError):
                    return ClosingVerdict.read(guarded.read(home, home.climb(climb_id) / name))
    return None


def _size(home: Home, path: Path) -> int:
    """A folder that holds what no run could have left counts as empty."""
    if not stat.S_ISDIR((found := guarded.status(home, path)).st_mode):
        return found.st_size
    with suppress(BadTree), guarded.folder(home, path) as folder:
        return survey(folder, max_files=MAX_FILES, max_bytes=MAX_BYTES).size
    return 0


def _free(home: Home, job_id: str, paths: list[Path]) -> None:
    """The marker is on disk first, so that `verify` never takes a pruned file for a lost one."""
    if paths != [home.scoring / job_id]:
        with_room(home, partial(guarded.touch, home, home.job(job_id).pruned))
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


def _discard(home: Home, name: str) -> None:
    """Out of sight first, so that nobody reads half of it."""
    hidden = home.queue / f".spent-{os.urandom(8).hex()}"
    with suppress(FileNotFoundError):
        with_room(home, partial(os.rename, home.queue / name, hidden))
        guarded.discard(home, hidden)
