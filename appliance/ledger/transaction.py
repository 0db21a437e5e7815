"""What one transaction can read and change: the log, the spends, and the allowances for refusals."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, Row, bindparam, func, insert, select, update

from appliance.core.verdict import Admission, Record
from appliance.ledger import merkle
from appliance.ledger.schema import allowances, climbs, entries, head, spends

R = TypeVar("R", bound=Record)

# Built once: composing a statement costs more than running it.
_MOVE_HEAD = update(head)
_ADD_ENTRY = insert(entries)
_ENTRY = select(entries).where(entries.c.position == bindparam("position"))
_ANSWER = select(entries.c.body).where(entries.c.claim == bindparam("claim"))
_ENTRIES = (
    select(entries)
    .where(entries.c.position >= bindparam("start"))
    .order_by(entries.c.position)
    .limit(bindparam("most"))
)
_LENGTHS = _ENTRIES.with_only_columns(func.length(entries.c.body))
_BATCH_BYTES = 1 << 20
_ADD_SPEND = insert(spends)
_SPEND = select(spends).where(spends.c.nonce == bindparam("nonce"), spends.c.slot == bindparam("slot"))
_SPEND_OF_JOB = select(spends).where(spends.c.job_id == bindparam("job_id"))
_SLOTS = select(func.count()).where(spends.c.nonce == bindparam("nonce"))
_CHANGE_SPEND = update(spends).where(spends.c.job_id == bindparam("of"))
_OPEN_SPENDS = select(spends).where(spends.c.open == True, spends.c.result.is_(None))  # noqa: E712 (SQL)
_OPEN_CLIMB = select(climbs.c.id).where(climbs.c.open == True).limit(1)  # noqa: E712 (SQL)
_USED = select(allowances.c.used).where(allowances.c.subject == bindparam("subject"))


@dataclass(frozen=True)
class Spend:
    admission: Admission
    claim: str
    receipt: bytes
    job: bytes
    result: bytes | None = None
    open: bool = True

    @classmethod
    def of(cls, row: Row[Any]) -> Self:
        return cls(Admission.read(row.admission), row.claim, row.receipt, row.job, row.result, row.open)


class Transaction:
    def __init__(self, connection: Connection, top: Row[Any]) -> None:
        self.connection = connection
        self.audience: str = top.audience
        self.size: int = top.size
        self._length: int = top.length
        self._frontier: list[bytes] = [top.frontier[at : at + 32] for at in range(0, len(top.frontier), 32)]
        self._last: Row[Any] | None = None

    def _entry(self, position: int) -> Row[Any] | None:
        # The check against the checkpoint asks for the same one several times.
        if not (self._last and self._last.position == position):
            self._last = self.connection.execute(_ENTRY, {"position": min(position, 1 << 62)}).first()
        return self._last

    def body_at(self, position: int) -> bytes | None:
        return row.body if (row := self._entry(position)) else None

    def offset_of(self, position: int) -> int:
        """Where an entry starts in the published file. For the next one to come, that is the file's end."""
        if position == self.size:
            return self._length
        row = self._entry(position - 1)
        return int(row.start + len(row.body) + 1) if row else 0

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
        entry = {
            "position": self.size,
            "kind": record.kind,
            "body": body,
            "start": self._length,
            "claim": claim,
        }
        self.connection.execute(
            _ADD_ENTRY, entry | {"hashes": b"".join(hashes), "root": merkle.root(self._frontier)}
        )
        self.size += 1
        self._length += len(body) + 1
        moved = {"size": self.size, "length": self._length, "frontier": b"".join(self._frontier)}
        self.connection.execute(_MOVE_HEAD, moved)
        return record, body

    def answer_to(self, claim: str) -> bytes | None:
        body: bytes | None = self.connection.scalar(_ANSWER, {"claim": claim})
        return body

    def entries_from(self, start: int, most: int = 128) -> list[Row[Any]]:
        """At most `most` entries, and fewer where they are large: one can list 100,000 outputs."""
        if self.size - start > 2:
            totals = accumulate(self.connection.scalars(_LENGTHS, {"start": start, "most": most}))
            most = min(most, 1 + sum(total < _BATCH_BYTES for total in totals))
        return list(self.connection.execute(_ENTRIES, {"start": start, "most": most}))

    def entries(self, start: int) -> Iterator[Row[Any]]:
        while rows := self.entries_from(start):
            yield from rows
            start += len(rows)

    def use_allowance(self, subject: str, most: int) -> bool:
        """Count one more refusal in the log for `subject`, unless it has had `most` of them."""
        used = self.connection.scalar(_USED, {"subject": subject})
        if used is None:
            self.connection.execute(insert(allowances), {"subject": subject, "used": 1})
        elif used < most:
            self.connection.execute(
                update(allowances).where(allowances.c.subject == subject), {"used": used + 1}
            )
        return used is None or used < most

    def spend(self, slot: str, admission: Admission, claim: str, receipt: bytes, job: bytes) -> Spend:
        """The table's keys refuse a second spend even if every check before this one were wrong."""
        admission, body = self._append(admission, claim)
        key = {"nonce": admission.nonce, "slot": slot, "job_id": admission.job_id, "claim": claim}
        held = {"admission": body, "receipt": receipt, "job": job, "open": True}
        self.connection.execute(_ADD_SPEND, key | held)
        return Spend(admission, claim, receipt, job)

    def find_spend(self, nonce: str, slot: str = "") -> Spend | None:
        row = self.connection.execute(_SPEND, {"nonce": nonce, "slot": slot}).first()
        return Spend.of(row) if row else None

    def spend_of(self, job_id: str) -> Spend | None:
        row = self.connection.execute(_SPEND_OF_JOB, {"job_id": job_id}).first()
        return Spend.of(row) if row else None

    def slots_spent(self, nonce: str) -> int:
        return self.connection.scalar(_SLOTS, {"nonce": nonce}) or 0

    def has_open_climb(self) -> bool:
        return self.connection.scalar(_OPEN_CLIMB) is not None

    def unfinished_spends(self) -> list[Spend]:
        return [Spend.of(row) for row in self.connection.execute(_OPEN_SPENDS)]

    def hold_result(self, job_id: str, result: bytes) -> None:
        self.connection.execute(_CHANGE_SPEND, {"of": job_id, "result": result})

    def settle(self, verdict: R, job_id: str) -> R:
        """Give a spend its one verdict."""
        self.connection.execute(_CHANGE_SPEND, {"of": job_id, "open": False, "result": None})
        return self.append(verdict)

    def change_audience(self) -> None:
        self.audience = new_audience()
        self.connection.execute(_MOVE_HEAD, {"audience": self.audience})


def new_audience() -> str:
    return "appliance-" + os.urandom(16).hex()
