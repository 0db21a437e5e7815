"""What a replaced home can show of the gap between a backup and its restore.

That something was taken away or used up is believed of any replaced home. That something was not is believed
only of the last, and only if it went on from the backup.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path

from appliance.admin.access import open_ledger
from appliance.admin.backup import PRIVATE
from appliance.admin.fingerprints import Seen, read_fingerprints, read_opened
from appliance.admin.looks import Looks, read_looks
from appliance.admin.meter import Meter
from appliance.admin.prune import files_of, records_of
from appliance.admin.replaced import Replaced, replaced_homes
from appliance.admin.unpacking import Source
from appliance.climb.records import ClosingVerdict
from appliance.core.codes import TURNED_DOWN, ApplianceError
from appliance.core.job import FROM_FOLDER
from appliance.core.model import is_name
from appliance.core.published import Identity
from appliance.core.settings import Settings
from appliance.core.verdict import Admission, Verdict
from appliance.home import guarded
from appliance.home.layout import Home
from appliance.home.records import read_record
from appliance.ledger import keys, merkle, notes
from appliance.ledger.database import Database
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.spent import is_cancelled

# Whatever a damaged file or database raises.
UNREADABLE = (OSError, ValueError, ApplianceError)


@dataclass
class Gap:
    # Whether the replaced home is the appliance that was backed up, as it was at the backup or later.
    follows: bool = False
    # Whether its ledger is that too, and is whole, so that `looks` has every look.
    has_ledger: bool = False
    looks: Looks = field(default_factory=Looks)
    seen: Seen = field(default_factory=Seen)
    admitted: list[str] = field(default_factory=list)
    called_off: set[str | None] = field(default_factory=set)


def read_gap(home: Home, old: Replaced, source: Source) -> Gap:
    """Call it while `state/` is root's alone."""
    gap = Gap()
    key = Identity.read(source.read("outbox/appliance.json")).verifier_key
    backed_up = notes.open_checkpoint(source.read("outbox/log/checkpoint"), key)
    with suppress(*UNREADABLE), _with_ledger_copied(home, old) as (copied, url):
        with _reading(copied, url) as transaction:
            gap.looks = read_looks(transaction)
            _add_seen(gap.seen, transaction, has_key=_has_key(old, key))
        gap.has_ledger = _ledger_follows(copied, url, key, backed_up)
    for earlier in (each for each in replaced_homes(home) if each.name != old.name):
        with suppress(*UNREADABLE), _with_ledger_copied(home, earlier) as (copied, url):
            if url is None:  # Opening a database that was given up long ago could migrate it.
                with _reading(copied, url) as transaction:
                    gap.looks.recorded |= read_looks(transaction).recorded
                    _add_seen(gap.seen, transaction, has_key=_has_key(earlier, key))
    with suppress(*UNREADABLE):
        gap.follows = gap.has_ledger or _published_more(old, key, backed_up)
    with suppress(*UNREADABLE):
        _read_log(old, source, gap)
    return gap


@contextmanager
def _with_ledger_copied(home: Home, old: Replaced) -> Iterator[tuple[Replaced, str | None]]:
    """SQLite changes the files that it opens, so it is given copies. Also yields any database's URL."""
    url, old = None, copy(old)
    with suppress(*UNREADABLE):
        url = Settings.parse_toml(guarded.read(old, old.settings)).database_url
    with tempfile.TemporaryDirectory(dir=home.state, prefix=".tmp-") as scratch:
        for name in (old.ledger.name, f"{old.ledger.name}-wal"):
            with suppress(FileNotFoundError):
                Meter(None).copy(old, old.state / name, Path(scratch, name))
        old.ledger = Path(scratch, old.ledger.name)
        yield old, url


@contextmanager
def _reading(old: Replaced, url: str | None) -> Iterator[Transaction]:
    """A ledger of an earlier revision is migrated first."""
    with closing(Database(old.ledger, url)) as database, database.transaction(write=False) as connection:
        yield Transaction(connection, lock_head=False)


def _add_seen(seen: Seen, transaction: Transaction, *, has_key: bool) -> None:
    seen.opened |= read_opened(transaction)
    if has_key:
        seen.fingerprints |= read_fingerprints(transaction)


def _has_key(old: Replaced, key: str) -> bool:
    """Whether it had the backup's key. If the key itself is lost, its outbox may still name it."""
    with suppress(*UNREADABLE):
        return keys.verifier_key(keys.load(guarded.read(old, old.key))) == key
    with suppress(*UNREADABLE):
        return Identity.read(guarded.read(old, old.identity)).verifier_key == key
    return False


def _ledger_follows(old: Replaced, url: str | None, key: str, backed_up: notes.Checkpoint) -> bool:
    """Opening it holds it to its own checkpoint. With none, it could have been rolled back unseen."""
    with open_ledger(old, url) as ledger, ledger.reading() as transaction:
        return (
            ledger.verifier_key == key
            and ledger.published_checkpoint() is not None
            and transaction.root_at(backed_up.size) == backed_up.root
            and (url is not None or transaction.connection.value("PRAGMA integrity_check") == "ok")
            and _is_whole(transaction)
        )


def _is_whole(transaction: Transaction) -> bool:
    """Whether its entries make its root, and each look that a closing reports is still counted."""
    lookers = {climb_id for (climb_id,) in transaction.connection.run("SELECT climb_id FROM looks")}
    frontier: list[bytes] = []
    for size, row in enumerate(transaction.entries(0)):
        frontier, _ = merkle.append(frontier, size, merkle.leaf_hash(row.body))
        if isinstance(closing := read_record(row.body), ClosingVerdict):
            has_looked = closing.confirmation and closing.confirmation.look
            if has_looked and closing.climb_id not in lookers:
                return False
    return merkle.root(frontier) == transaction.root_at(transaction.size)


def _published_more(old: Replaced, key: str, backed_up: notes.Checkpoint) -> bool:
    """Whether its outbox has a checkpoint by the same key, of a log that begins with the backup's."""
    published = notes.open_checkpoint(guarded.read(old, old.checkpoint, notes.MAX_NOTE_BYTES), key)
    if published.size <= backed_up.size:
        return published == backed_up
    frontier: list[bytes] = []
    with guarded.open_file(old, old.entries) as log:
        for size in range(backed_up.size):
            entry = log.readline(guarded.MAX_RECORD_BYTES).removesuffix(b"\n")
            frontier, _ = merkle.append(frontier, size, merkle.leaf_hash(entry))
    return merkle.root(frontier) == backed_up.root


def _read_log(old: Replaced, source: Source, gap: Gap) -> None:
    """The ids admitted after the backup, and those called off, as far as the replaced log can be read."""
    size = source.backup.log_size
    with guarded.open_file(old, old.entries) as log:
        while (line := log.readline(guarded.MAX_RECORD_BYTES)).endswith(b"\n"):
            with suppress(ValueError):
                if ((record := read_record(line)).log_index or 0) < size:
                    continue
                if isinstance(record, Admission) and not _has_job(source, record.job_id):
                    gap.admitted.append(record.job_id)
                elif isinstance(record, Verdict) and record.code in TURNED_DOWN:
                    gap.called_off.add(record.job_id)


def _has_job(source: Source, job_id: str) -> bool:
    return f"outbox/jobs/{job_id}/admission.json" in source.backup.items


def ended_since(homes: list[Replaced], source: Source) -> list[str]:
    """The backup's queued requests that have since been answered or cancelled, and so perhaps pruned."""

    def has_ended(old: Replaced, name: str) -> bool:
        with suppress(*UNREADABLE):
            return old.job(name).verdict.exists() or is_cancelled(old, "job", name)
        return False

    queued = {path.split("/")[1] for path in source.files("queue/")}
    return sorted(
        name for name in queued if not _has_job(source, name) and any(has_ended(old, name) for old in homes)
    )


def pruned_since(homes: list[Replaced], source: Source) -> tuple[set[str], set[str]]:
    """The backup's jobs that have since lost files to `prune`, and its paths that are to stay gone."""
    jobs: set[str] = set()
    gone: set[str] = set()
    places: dict[str, list[str]] = {}
    for path in source.backup.items:
        match path.split("/"):
            case ["queue", entry, "input", folder, job_id] if folder == FROM_FOLDER:
                if any(_is_erased(old, job_id) for old in homes):
                    gone.add(f"queue/{entry}")
            case ["outbox", "jobs" | "held", job_id, *_] | ["private", "results" | "scoring", job_id, *_]:
                places.setdefault(job_id, []).append(path)
    for old in homes:
        for job_id, paths in places.items():
            if _is_pruned(old, source, job_id) and (lacking := _lacking(old, job_id, paths)):
                jobs.add(job_id)
                gone |= lacking
    return jobs, gone


def _is_erased(old: Replaced, job_id: str) -> bool:
    with suppress(*UNREADABLE):
        return is_name(job_id) and old.job(job_id).pruned.exists() and not files_of(old, job_id)
    return False


def _is_pruned(old: Replaced, source: Source, job_id: str) -> bool:
    """Whether it has the backup's job, and not only one of the same id, marked as pruned."""
    with suppress(*UNREADABLE):
        if not old.was_unfinished and old.job(job_id).pruned.exists() and _has_job(source, job_id):
            admission = source.read(f"outbox/jobs/{job_id}/admission.json")
            return guarded.read(old, old.job(job_id).admission) == admission
    return False


def _lacking(old: Replaced, job_id: str, paths: list[str]) -> set[str]:
    """A job that only lost what `--from` gave it keeps the rest."""
    parts = {"outbox": old.outbox, PRIVATE: old.state}
    places = {path: parts[path.partition("/")[0]] / path.partition("/")[2] for path in paths}
    records = records_of(old.job(job_id))
    return {
        path
        for path, place in places.items()
        if not (place.exists() or any(map(place.is_relative_to, records)))
    }
