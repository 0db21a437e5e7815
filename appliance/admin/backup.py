"""A backup: the home as it stood at one snapshot of its ledger, taken while it serves.

Its outbox is published afresh from that snapshot, so `verify` and `export` can read it. What the home calls
`state/` is `private/` here, so that no worker can serve it under the audience that it was made with.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from appliance.admin.access import alone, list_datasets, open_ledger
from appliance.admin.backup_runs import copy_runs
from appliance.admin.datasets import removed_folder
from appliance.admin.leftovers import UNFINISHED, sweep, unfinished_backup
from appliance.admin.meter import Meter
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.job import MAX_INPUT_BYTES, Request, digest_files
from appliance.core.model import Digest, Model, SchemaVersion, Time, added_later, format_time, is_name
from appliance.core.published import Metrics
from appliance.core.verdict import Verdict
from appliance.home import guarded
from appliance.home.clock import now
from appliance.home.config import BACKING_UP, LOCK, RESERVE, editing
from appliance.home.files import digest_file, remove, sync_file_system, write_atomic
from appliance.home.layout import Home
from appliance.home.queue import REQUEST_FILE, snapshot_job
from appliance.home.tree import BadTree, Progress
from appliance.ledger.copy import copy_ledger
from appliance.ledger.database import Database
from appliance.ledger.store import Ledger
from appliance.trust.root import check_ownership, read_settings
from appliance.worker.record.publisher import Publisher

MANIFEST, PRIVATE = "backup.json", "private"

_MAX_UNLOGGED_BYTES = 4 << 20


class _TooLarge(Exception):
    """A queued job does not fit in the queue's share of the backup."""


class Item(Model):
    """A file, or with no digest a folder. A backup may be carried by tools that keep no mode or time."""

    mode: Annotated[int, Field(ge=0, le=0o777)]
    modified_ns: int
    digest: Digest | None


class Backup(Model):
    """`backup.json`, which is written last."""

    schema_version: SchemaVersion
    time: Time
    audience: str
    log_size: int
    worker_uid: int
    worker_gid: int
    config_groups: dict[str, int]
    # Jobs and data sets whose files in the home were already missing, or not the ones on record.
    damaged: list[str]
    items: dict[str, Item]
    # Queued jobs for which the backup had no room.
    left_out: list[str] | None = added_later()


def take_stock(folder: Path, meter: Meter) -> dict[str, Item]:
    """All that a backup's folder holds, each folder before its content."""
    items = {}
    for top, folders, files in os.walk(folder):
        for path in (Path(top, name) for name in sorted(folders + files)):
            status, digest = path.lstat(), None
            if stat.S_ISREG(status.st_mode):
                digest = digest_file(path)
                meter.add(status.st_size)
            elif not stat.S_ISDIR(status.st_mode):
                raise ApplianceError(
                    f"{path} is neither a file nor a folder, and a backup holds nothing else"
                )
            item = Item(mode=status.st_mode & 0o777, modified_ns=status.st_mtime_ns, digest=digest)
            items[path.relative_to(folder).as_posix()] = item
    return {
        path: item for path, item in items.items() if path != MANIFEST and not path.startswith(UNFINISHED)
    }


def back_up(home: Home, folder: Path, progress: Progress | None = None) -> Backup:
    """Fill a new or empty folder, which only its owner may then read. A failure leaves it empty."""
    if folder.resolve().is_relative_to(home.root.resolve()):
        raise ApplianceError(f"{folder} is inside the home; keep a backup on another disk")
    check_ownership(home.config)
    with alone(home):
        sweep(home)
        if folder.exists() and any(folder.iterdir()):
            held = "; it holds a backup that was cut short" if any(folder.glob(f"{UNFINISHED}*")) else ""
            raise ApplianceError(f"{folder} is not empty{held}; give each backup a new folder")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o700)
        except OSError as error:
            raise ApplianceError(
                f"{folder} cannot be made: {error.strerror}. Under Compose, run `./admin backup FOLDER`"
            ) from None
        with unfinished_backup(home, folder) as marker:
            backup = _fill(home, Home(folder), Meter(progress))
            sync_file_system(folder)
            # One rename both takes the marker away and makes the backup whole.
            write_atomic(folder / MANIFEST, backup.model_dump_json().encode() + b"\n", draft=marker)
    return backup


def _fill(home: Home, copy: Home, meter: Meter) -> Backup:
    for folder in (copy.state, copy.datasets, copy.scoring, copy.results, copy.queue, copy.jobs, copy.log):
        folder.mkdir(parents=True)
    # Before the snapshot: a job that leaves the queue meanwhile is then in one or the other.
    left_out = _copy_queue(home, copy, meter)
    _copy_unlogged(home, copy)
    moment = format_time(now())
    url = read_settings(home).database_url
    with open_ledger(home, url) as live, closing(Database(copy.ledger)) as database:
        with live.reading():  # refuses a ledger that is behind its checkpoint
            database.create()
        copy_ledger(live.database, database, lambda *_: meter.add(0))
    meter.copy(home, home.key, copy.key)
    with editing(home):
        shutil.copytree(home.config, copy.config, ignore=shutil.ignore_patterns(LOCK, RESERVE, BACKING_UP))
        groups = {str(path.relative_to(home.root)): path.stat().st_gid for path in home.config.rglob("[!.]*")}
    _copy_markers(home, copy)
    damaged = list(_copy_datasets(home, copy, meter))

    with closing(Ledger(copy)) as ledger:
        publisher = Publisher(copy, ledger)
        publisher.publish()
        publisher.publish_identity()
        publisher.flush()
        damaged += copy_runs(home, copy, ledger, meter)
        with ledger.reading() as transaction:
            audience, size = transaction.audience, transaction.size
    for path in (copy.publish_lock, copy.identity_lock, *copy.reserves):
        remove(path)
    copy.state.rename(copy.root / PRIVATE)

    owner = home.state.stat()
    return Backup(
        schema_version=1,
        time=moment,
        audience=audience,
        log_size=size,
        worker_uid=owner.st_uid,
        worker_gid=owner.st_gid,
        config_groups=groups,
        damaged=damaged,
        left_out=left_out or None,
        items=take_stock(copy.root, meter),
    )


def _copy_queue(home: Home, copy: Home, meter: Meter) -> list[str]:
    """Returns the ids that were too large: a sparse file costs an agent nothing, and must not stop a backup.

    An entry that is malformed, or goes while it is being read, could never have run. A holder's signature is
    not copied, since a restore voids every grant.
    """
    room, left_out = min(MAX_INPUT_BYTES, shutil.disk_usage(copy.root).free // 2), []

    def take_room(done: int, total: int) -> None:
        nonlocal room
        if not done:
            if total > room:
                raise _TooLarge
            room -= total
        meter.add(0)

    for job_id in filter(is_name, guarded.names(home, home.queue)):
        (entry := copy.queue / job_id).mkdir()
        try:
            job = snapshot_job(home.queue, job_id, entry / "input", take_room)
            request = Request(**{field: getattr(job, field) for field in Request.model_fields})
            (entry / REQUEST_FILE).write_bytes(request.to_bytes() + b"\n")
            # Its place in line.
            submitted = guarded.status(home, home.queue / job_id / REQUEST_FILE).st_mtime_ns
            os.utime(entry / REQUEST_FILE, ns=(submitted, submitted))
        except _TooLarge:
            left_out.append(job_id)
            remove(entry)
        except (Refusal, BadTree, FileNotFoundError):
            remove(entry)
    return left_out


def _copy_unlogged(home: Home, copy: Home) -> None:
    """The refusals that the log did not take, and their totals, are not in the ledger."""
    unreadable = (FileNotFoundError, BadTree, ValueError)
    with suppress(*unreadable):
        copy.metrics.write_text(Metrics.read(guarded.read(home, home.metrics)).model_dump_json())
    for source, target in (home.unsigned_older, copy.unsigned_older), (home.unsigned, copy.unsigned):
        with suppress(*unreadable):
            lines = guarded.read(home, source, _MAX_UNLOGGED_BYTES)
            target.write_bytes(lines[: lines.rfind(b"\n") + 1])
    copy.refusals.mkdir()
    for name in guarded.names(home, home.refusals):
        with suppress(*unreadable):
            refusal = guarded.read(home, home.refusals / name, _MAX_UNLOGGED_BYTES)
            if is_name(name.removesuffix(".json")) and Verdict.read(refusal):
                (copy.refusals / name).write_bytes(refusal)


def _copy_markers(home: Home, copy: Home) -> None:
    for source, target in (home.cancelled, copy.cancelled), (home.withdrawn, copy.withdrawn):
        target.mkdir()
        for job_id in filter(is_name, guarded.names(home, source)):
            (target / job_id).touch()


def _copy_datasets(home: Home, copy: Home, meter: Meter) -> Iterator[str]:
    """Yields each data set whose files are not as they were added."""
    if os.path.lexists(removed_folder(home)):
        meter.copy_tree(home, removed_folder(home), removed_folder(copy))
    for name, stored in list_datasets(home).items():
        (target := copy.datasets / name).mkdir()
        (target / "dataset.json").write_bytes(stored.to_bytes())
        files = []
        with suppress(BadTree):
            files = meter.copy_tree(home, home.datasets / name / "files", target / "files")
        if digest_files(files) != stored.content:
            yield f"the data set {name}"
