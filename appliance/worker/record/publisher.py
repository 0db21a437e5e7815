"""The outbox's records, kept as a projection of the ledger.

Each write here can be done again with the same result, so none waits for the disk, and damage is mended by
writing again. `flush` notes how far the outbox is known to be on disk, and a worker that starts replays the
log from there. Every write follows a transaction, which refuses a ledger that is behind what survives.
"""

import errno
import fcntl
import itertools
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.published import Identity, Metrics
from appliance.core.verdict import Verdict
from appliance.home.files import sync_file_system, write_atomic
from appliance.home.layout import Home
from appliance.home.locks import open_lock
from appliance.home.queue import keep_latest
from appliance.ledger import keys, merkle, rollback
from appliance.ledger.store import Ledger
from appliance.ledger.transaction import Row
from appliance.worker.record.identity import publish_identity
from appliance.worker.record.projection import Entry, project, put
from appliance.worker.record.totals import counted

UNSIGNED_FILE_BYTES = 1 << 20
_PATROL_ENTRIES = 16

log = logging.getLogger(__name__)


def _write_at(path: Path, offset: int, data: bytes, *, is_end: bool) -> None:
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o644), "r+b") as file:
        if os.pread(file.fileno(), len(data), offset) != data:
            file.seek(offset)
            file.write(data)
        if is_end and file.seek(0, os.SEEK_END) > offset + len(data):
            file.truncate(offset + len(data))


def _read_metrics(path: Path) -> Metrics | None:
    with suppress(FileNotFoundError, ValueError):
        return Metrics.read(path.read_bytes())
    return None


class Publisher:
    def __init__(self, home: Home, ledger: Ledger) -> None:
        self._home, self._ledger = home, ledger
        self._durable = home.state / "published.json"
        self._lock = threading.Lock()
        self._audience: str | None = None
        # The checkpoint's size and the log files' stamps, as this publisher last left them.
        self._left: tuple[int, list[int]] | None = None
        self._replayed, self._patrolled = False, 0
        self._unlogged = itertools.count()
        # The refusals that are in the totals, and that a full disk has so far kept from being stored.
        self._counted_unstored: set[tuple[str | None, str | None, Code]] = set()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """One publisher at a time, among threads and among the workers of a shared home."""
        with self._lock, open_lock(self._home.publish_lock) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _metrics(self) -> Metrics:
        return _read_metrics(self._home.metrics) or _read_metrics(self._durable) or Metrics()

    def _stamps(self) -> list[int]:
        return [path.stat().st_ctime_ns for path in (self._home.entries, self._home.hashes)]

    def _was_touched(self, covered: int) -> bool:
        """Whether the log's files have changed, though no worker has moved the checkpoint."""
        return self._left is not None and self._left[0] == covered and self._left[1] != self._stamps()

    def publish(self) -> None:
        """Bring the outbox up to the ledger. The checkpoint moves last, so it covers only what is there."""
        with self._turn():
            checkpoint, metrics = self._ledger.published_checkpoint(), self._metrics()
            covered = checkpoint.size if checkpoint else 0
            size = min(covered, metrics.log_size)
            if not self._replayed:
                self._mend_unsigned()
                size = min(size, (_read_metrics(self._durable) or Metrics()).log_size)
            more = True
            while more:
                with self._ledger.reading() as transaction:
                    is_short = rollback.is_cut_short(self._home, transaction, covered)
                    rows = transaction.entries_from(size) if size < transaction.size else []
                    entries = [Entry.of(transaction, row) for row in rows]
                    size += len(rows)
                    more, root = size < transaction.size, transaction.root_at(size)
                    self._audience = transaction.audience
                if is_short or self._was_touched(covered):
                    self._mend_log(covered)
                self._write_log(rows, is_end=not more)
                self._left = covered, (stamps := self._stamps())
                for entry in entries:
                    if entry.row.position >= metrics.log_size:
                        metrics = counted(metrics, entry.record)
                put(self._home, self._home.metrics, metrics.model_dump_json().encode())
                for entry in entries:
                    project(self._home, self._ledger.key, entry)
            if root and (not checkpoint or size > covered):
                put(self._home, self._home.checkpoint, self._ledger.sign_checkpoint(size, root))
            self._replayed, self._left = True, (size, stamps)

    def check_ready(self) -> None:
        """Before a spend: raise unless the outbox is up to date, and would take a new job's records."""
        try:
            self.publish()
            with self._turn():
                put(self._home, probe := self._home.jobs / ".probe", b"")
                probe.unlink()
        except (Refusal, Unavailable):
            raise
        except Exception as error:
            raise Unavailable("disk", f"nothing can be published in the outbox: {error}") from error

    def _write_log(self, rows: list[Row], *, is_end: bool = False) -> None:
        """With `is_end` these are the ledger's last entries, and whatever follows them is cut off."""
        if rows:
            home, first = self._home, rows[0]
            _write_at(home.entries, first.start, b"".join(row.body + b"\n" for row in rows), is_end=is_end)
            offset = merkle.HASH_BYTES * merkle.stored_count(first.position)
            _write_at(home.hashes, offset, b"".join(row.hashes for row in rows), is_end=is_end)

    def _mend_log(self, covered: int) -> None:
        """Write the entries and hashes again: they are cut short, or were changed behind our back."""
        if covered:
            log.warning("outbox/log was damaged or touched, and is written again from the ledger")
        self._home.log.mkdir(parents=True, exist_ok=True)
        for path in (self._home.entries, self._home.hashes):
            path.touch(0o644)
        done, more = 0, True
        while more:
            with self._ledger.reading() as transaction:
                rows = transaction.entries_from(done)
                done += len(rows)
                more = done < transaction.size
            self._write_log(rows, is_end=not more)

    def patrol(self) -> bool:
        """Hold the next few entries' files to the ledger, mending any. Returns whether that ended a round."""
        with self._turn():
            published = self._left[0] if self._left else 0
            with self._ledger.reading() as transaction:
                rows = transaction.entries_from(
                    self._patrolled, min(_PATROL_ENTRIES, published - self._patrolled)
                )
                entries = [Entry.of(transaction, row) for row in rows]
            # Moved on first, so that one file that cannot be mended does not keep the rest from it.
            self._patrolled = 0 if self._patrolled + len(rows) >= published else self._patrolled + len(rows)
            self._write_log(rows)
            for entry in entries:
                project(self._home, self._ledger.key, entry)
            if self._patrolled == 0:
                self._mend_unsigned()
        return self._patrolled == 0

    def publish_unlogged(self, verdict: Verdict, *, counts: bool = True) -> Verdict:
        """A refusal that the log does not take: counted once, and stored within a bound.

        Raises OSError if it cannot be stored, and its subject must then be presented again.
        """
        home, subject = self._home, (verdict.receipt_name, verdict.job_id, verdict.code)
        with self._turn():
            with suppress(FileNotFoundError, ValueError):
                self._audience = self._audience or Identity.read(home.identity.read_bytes()).audience
            verdict = verdict.model_copy(update={"audience": self._audience})
            # Counted first, so that whoever sees the refusal also finds it in the totals.
            if counts and subject not in self._counted_unstored:
                put(home, home.metrics, counted(self._metrics(), verdict).model_dump_json().encode())
                self._counted_unstored.add(subject)
            self._store_unlogged(verdict)
            self._counted_unstored.discard(subject)
        return verdict

    def _store_unlogged(self, verdict: Verdict) -> None:
        home, line = self._home, verdict.to_bytes() + b"\n"
        if verdict.job_id:
            put(home, home.unlogged_refusal(verdict.job_id), line)
            if next(self._unlogged) % 100 == 0:
                keep_latest(home.refusals, home.queue, suffix=".json")
        home.log.mkdir(exist_ok=True)
        with home.unsigned.open("ab", buffering=0) as file:
            start = file.tell()
            if file.write(line) < len(line):
                file.truncate(start)  # Half a line would spoil the next.
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(home.unsigned))
        if start > UNSIGNED_FILE_BYTES:
            home.unsigned.replace(home.unsigned_older)

    def _mend_unsigned(self) -> None:
        """Drop the lines that a power cut left blank or unfinished. They would spoil those that follow."""
        for path in filter(Path.exists, (self._home.unsigned, self._home.unsigned_older)):
            lines = path.read_bytes().splitlines(keepends=True)
            put(
                self._home,
                path,
                b"".join(line for line in lines if line.endswith(b"}\n") and b"\0" not in line),
            )

    def flush(self) -> None:
        with self._turn():
            checkpoint, metrics = self._ledger.published_checkpoint(), self._metrics()
        is_whole = self._replayed and checkpoint and checkpoint.size == metrics.log_size
        if is_whole and metrics != _read_metrics(self._durable):
            sync_file_system(self._home.outbox)
            write_atomic(self._durable, metrics.model_dump_json().encode())

    def publish_identity(self) -> None:
        """`appliance.json`. A config that cannot be read leaves the last good one in place."""
        with self._ledger.reading() as transaction:
            audience = transaction.audience
        public_keys = keys.public_pem(self._ledger.key), self._ledger.verifier_key
        with self._turn(), suppress(Refusal):
            # An admin's command that has stalled must not hold up publishing.
            publish_identity(self._home, audience, *public_keys, wait=False)
