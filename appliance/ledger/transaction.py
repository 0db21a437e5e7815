"""What one transaction can read and change: the log, the spends, and the allowances for refusals."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple, TypeVar

from appliance.core.model import Model, Name
from appliance.core.verdict import Admission, Record
from appliance.ledger import merkle
from appliance.ledger.database import Connection
from appliance.ledger.failures import damaged

R = TypeVar("R", bound=Record)

_HEAD = "SELECT audience, size, length, frontier FROM head"
_ENTRIES = "SELECT position, body, start, hashes, root, claim FROM entries"
_FROM_POSITION = "WHERE position >= ? ORDER BY position LIMIT ?"
_SPENDS = "SELECT admission, claim, receipt, job, result, open, keeper, launches FROM spends"
_BATCH_BYTES = 1 << 20


class Row(NamedTuple):
    """An entry of the log. `schema.entries` says what each field is."""

    position: int
    body: bytes
    start: int
    hashes: bytes
    root: bytes
    claim: str | None


class Launch(Model):
    """One life of the sandbox that `worker` parked for a run on this route."""

    worker: Name
    sandbox: Name
    boot_id: str
    route: Name


class _Launches(Model):
    by_run: dict[str, Launch]


@dataclass(frozen=True)
class Spend:
    admission: Admission
    claim: str
    receipt: bytes
    job: bytes
    keeper: str
    # By run: all that may have been launched. None if that is not known.
    launches: dict[str, Launch] | None
    result: bytes | None = None
    open: bool = True

    @property
    def job_id(self) -> str:
        return self.admission.job_id


def _read_spend(
    admission: bytes,
    claim: str,
    receipt: bytes,
    job: bytes,
    result: bytes | None,
    is_open: int,
    keeper: str | None,
    launches: bytes | None,
) -> Spend:
    admitted, by_run = Admission.read(admission), _Launches.read(launches).by_run if launches else None
    return Spend(admitted, claim, receipt, job, keeper or admitted.worker, by_run, result, bool(is_open))


class Transaction:
    def __init__(self, connection: Connection, *, lock_head: bool) -> None:
        self.connection = connection
        if not (rows := connection.run(f"{_HEAD} FOR UPDATE" if lock_head else _HEAD)):
            raise damaged("the ledger has no head")
        audience, size, length, frontier = rows[0]
        self.audience: str = audience
        self.size: int = size
        self._length: int = length
        self._frontier: list[bytes] = [frontier[at : at + 32] for at in range(0, len(frontier), 32)]
        self._last: Row | None = None

    def _entry(self, position: int) -> Row | None:
        # The check against the checkpoint asks for the same one several times.
        if not (self._last and self._last.position == position):
            rows = self.connection.run(f"{_ENTRIES} WHERE position = ?", min(position, 1 << 62))
            self._last = Row(*rows[0]) if rows else None
        return self._last

    def body_at(self, position: int) -> bytes | None:
        return row.body if (row := self._entry(position)) else None

    def offset_of(self, position: int) -> int:
        """Where an entry starts in the published file. For the next one to come, that is the file's end."""
        if position == self.size:
            return self._length
        row = self._entry(position - 1)
        return row.start + len(row.body) + 1 if row else 0

    def root_at(self, size: int) -> bytes | None:
        if size == self.size:
            return merkle.root(self._frontier)
        if size == 0:
            return merkle.root([])
        return row.root if (row := self._entry(size - 1)) else None

    def append(self, record: R, claim: str | None = None) -> R:
        """Add a record to the log, and return it with its place there."""
        return self._append(record, claim)[0]

    def _append(self, record: R, claim: str | None) -> tuple[R, bytes]:
        record = record.model_copy(update={"log_index": self.size, "audience": self.audience})
        body = record.to_bytes()
        self._frontier, hashes = merkle.append(self._frontier, self.size, merkle.leaf_hash(body))
        row = Row(self.size, body, self._length, b"".join(hashes), merkle.root(self._frontier), claim)
        self.connection.run(
            "INSERT INTO entries (position, body, start, hashes, root, claim, kind) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            *row,
            record.kind,
        )
        self.size += 1
        self._length += len(body) + 1
        self.connection.run(
            "UPDATE head SET size = ?, length = ?, frontier = ?",
            self.size,
            self._length,
            b"".join(self._frontier),
        )
        return record, body

    def answer_to(self, claim: str) -> bytes | None:
        body: bytes | None = self.connection.value("SELECT body FROM entries WHERE claim = ?", claim)
        return body

    def entries_from(self, start: int, most: int = 128) -> list[Row]:
        """At most `most` entries, and fewer where they are large: one can list 100,000 outputs."""
        if self.size - start > 2:
            lengths = self.connection.run(f"SELECT length(body) FROM entries {_FROM_POSITION}", start, most)
            totals = accumulate(length for (length,) in lengths)
            most = min(most, 1 + sum(total < _BATCH_BYTES for total in totals))
        return [Row(*row) for row in self.connection.run(f"{_ENTRIES} {_FROM_POSITION}", start, most)]

    def entries(self, start: int) -> Iterator[Row]:
        while rows := self.entries_from(start):
            yield from rows
            start += len(rows)

    def use_allowance(self, subject: str, most: int) -> bool:
        """Count one more refusal in the log for `subject`, unless it has had `most` of them."""
        used = self.connection.value("SELECT used FROM allowances WHERE subject = ?", subject)
        if used is None:
            self.connection.run("INSERT INTO allowances (subject, used) VALUES (?, 1)", subject)
        elif used < most:
            self.connection.run("UPDATE allowances SET used = used + 1 WHERE subject = ?", subject)
        return used is None or used < most

    def spend(self, slot: str, admission: Admission, claim: str, receipt: bytes, job: bytes) -> Spend:
        """The table's keys refuse a second spend even if every check before this one were wrong."""
        admission, body = self._append(admission, claim)
        row = admission.nonce, slot, admission.job_id, claim, body, receipt, job, admission.worker
        self.connection.run(
            "INSERT INTO spends (nonce, slot, job_id, claim, admission, receipt, job, keeper, launches, "
            "open) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, TRUE)",
            *row,
            _Launches(by_run={}).model_dump_json().encode(),
        )
        return Spend(admission, claim, receipt, job, admission.worker, {})

    def is_kept(self, spend: Spend) -> bool:
        """Whether a spend is still to be settled, and by the worker that this copy of it names."""
        current = self.spend_of(spend.job_id)
        return bool(current and current.open and not current.result and current.keeper == spend.keeper)

    def record_launch(self, spend: Spend, run: str, launch: Launch) -> Spend | None:
        """Returns the spend as it then is, or None if it has been taken over. Then launch nothing."""
        if not self.is_kept(spend):
            return None
        launches = _Launches(by_run=(spend.launches or {}) | {run: launch})
        stored = launches.model_dump_json().encode()
        self.connection.run("UPDATE spends SET launches = ? WHERE job_id = ?", stored, spend.job_id)
        return replace(spend, launches=launches.by_run)

    def take_over(self, spend: Spend, worker: str) -> bool:
        """Make `worker` its keeper, unless anything about it has changed since it was read."""
        if self.spend_of(spend.job_id) != spend:
            return False
        self.connection.run("UPDATE spends SET keeper = ? WHERE job_id = ?", worker, spend.job_id)
        return True

    def _spends(self, where: str, *values: str) -> list[Spend]:
        return [_read_spend(*row) for row in self.connection.run(f"{_SPENDS} WHERE {where}", *values)]

    def find_spend(self, nonce: str, slot: str = "") -> Spend | None:
        return found[0] if (found := self._spends("nonce = ? AND slot = ?", nonce, slot)) else None

    def spend_of(self, job_id: str) -> Spend | None:
        return found[0] if (found := self._spends("job_id = ?", job_id)) else None

    def unfinished_spends(self) -> list[Spend]:
        return self._spends("open = TRUE AND result IS NULL")

    def slots_spent(self, nonce: str) -> int:
        count: int = self.connection.value("SELECT count(*) FROM spends WHERE nonce = ?", nonce)
        return count

    def has_open_climb(self) -> bool:
        return bool(self.connection.run("SELECT id FROM climbs WHERE open = TRUE LIMIT 1"))

    def hold_result(self, job_id: str, result: bytes) -> None:
        self.connection.run("UPDATE spends SET result = ? WHERE job_id = ?", result, job_id)

    def settle(self, verdict: R, job_id: str) -> R:
        """Give a spend its one verdict."""
        self.connection.run("UPDATE spends SET open = FALSE, result = NULL WHERE job_id = ?", job_id)
        return self.append(verdict)

    def change_audience(self) -> None:
        self.audience = new_audience()
        self.connection.run("UPDATE head SET audience = ?", self.audience)


def new_audience() -> str:
    return "appliance-" + os.urandom(16).hex()
