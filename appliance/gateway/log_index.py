"""Where each owner's records are in the log, so that an agent's cost is that of its own and not of all."""

import heapq
import threading
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from appliance.core.codes import Code
from appliance.core.verdict import Record, Verdict
from appliance.gateway.owners import Owner, Owners
from appliance.home.layout import Home
from appliance.home.log import (
    Damaged,
    Heading,
    Listed,
    check_log,
    lines_forwards,
    record_in,
    unsigned_backwards,
)
from appliance.home.records import without_outputs

_numbers = partial(array, "q")


@dataclass
class _Tables:
    # Where each entry begins, and then where the last one ends.
    offsets: "array[int]" = field(default_factory=lambda: _numbers([0]))
    hashes: "array[int]" = field(default_factory=_numbers)
    indices: "defaultdict[Owner, array[int]]" = field(default_factory=lambda: defaultdict(_numbers))
    unsettled: dict[int, Owner] = field(default_factory=dict)
    # By submitter.
    codes: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    # By submitter and route.
    last_approved: dict[tuple[str, str], str | None] = field(default_factory=dict)


class LogIndex:
    """Each call first reads what has been added since the last. Any of them can raise `Damaged`."""

    def __init__(self, home: Home, owners: Owners) -> None:
        self._home, self._owners, self._lock = home, owners, threading.Lock()
        self._tables = _Tables()
        self._unsigned: dict[bytes, tuple[Owner, Listed]] = {}
        self._unsigned_stamps: list[tuple[int, int, int]] = []

    def _line(self, tables: _Tables, index: int) -> bytes | None:
        """None if the log no longer has the entry that was indexed, as after a restore."""
        start, end = tables.offsets[index : index + 2]
        with suppress(FileNotFoundError), self._home.entries.open("rb", buffering=0) as file:
            file.seek(start)
            if hash(line := file.read(end - start - 1)) == tables.hashes[index]:
                return line
        return None

    def _current(self) -> _Tables:
        check_log(self._home)
        if (size := len(self._tables.hashes)) and self._line(self._tables, size - 1) is None:
            self._tables = _Tables()
        for line in lines_forwards(self._home.entries, self._tables.offsets[-1]):
            self._add(self._tables, line)
        return self._tables

    def _add(self, tables: _Tables, line: bytes) -> None:
        home, index = self._home, len(tables.hashes)
        try:
            heading = Heading.read(line)
        except ValueError:
            heading = None
        if not heading or heading.log_index not in (None, index):
            raise Damaged(home, home.entries, f"entry {index} is not in its place")
        owner = Owner()
        if heading.kind == "admission":
            owner = tables.unsettled[index] = Owner(heading.submitter, heading.climb_id)
            if heading.job_kind == "job" and not heading.grant:
                tables.last_approved[owner.submitter, heading.route] = heading.job_id
        elif heading.admission_index is not None:
            owner = tables.unsettled.pop(heading.admission_index, owner)
        elif isinstance(refusal := record_in(home, home.entries, line), Verdict):
            owner = self._owners.of_refusal(refusal)
        if heading.code:
            tables.codes[owner.submitter][heading.code] += 1
        tables.indices[owner].append(index)
        tables.offsets.append(tables.offsets[-1] + len(line) + 1)
        tables.hashes.append(hash(line))

    def _select(self, is_wanted: Callable[[Owner], bool]) -> "tuple[_Tables, list[array[int]]]":
        with self._lock:
            tables = self._current()
            owned = [(owner, indices, len(indices)) for owner, indices in tables.indices.items()]
        return tables, [indices[:size] for owner, indices, size in owned if is_wanted(owner)]

    def _require_line(self, tables: _Tables, index: int) -> bytes:
        if (line := self._line(tables, index)) is None:
            with self._lock:
                self._tables = _Tables()
            raise Damaged(self._home, self._home.entries, f"entry {index} has changed")
        return line

    def entries(self, is_wanted: Callable[[Owner], bool], start: int) -> Iterator[bytes]:
        tables, selected = self._select(is_wanted)
        return (self._require_line(tables, index) for index in heapq.merge(*selected) if index >= start)

    def records(self, is_wanted: Callable[[Owner], bool]) -> Iterator[Record]:
        """Newest first, without their outputs."""
        tables, selected = self._select(is_wanted)
        for index in heapq.merge(*map(reversed, selected), reverse=True):
            yield record_in(
                self._home, self._home.entries, without_outputs(self._require_line(tables, index))
            )

    def verdicts(self, is_wanted: Callable[[Owner], bool]) -> Iterator[Listed]:
        """Newest first, without the runs of comparisons. Only those that the caller takes are read."""
        tables, selected = self._select(is_wanted)
        for index in heapq.merge(*map(reversed, selected), reverse=True):
            brief = without_outputs(line := self._require_line(tables, index))
            record = record_in(self._home, self._home.entries, brief)
            if isinstance(record, Verdict) and record.code is not Code.COMPARISON_RUN_ENDED:
                yield Listed(record, brief, None if brief == line else (tables.offsets[index], len(line)))

    def unsigned(self, is_wanted: Callable[[Owner], bool]) -> list[Listed]:
        """The refusals that are kept outside the log, newest first."""
        with self._lock:
            stamps = []
            for path in (self._home.unsigned, self._home.unsigned_older):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
            if stamps != self._unsigned_stamps:
                self._unsigned = {
                    each.line: self._unsigned.get(each.line) or (self._owners.of_refusal(each.verdict), each)
                    for each in unsigned_backwards(self._home)
                }
                self._unsigned_stamps = stamps
            found = self._unsigned
        return [each for owner, each in found.values() if is_wanted(owner)]

    def codes(self, submitter: str) -> Counter[str]:
        """How many of the submitter's verdicts have each code."""
        unsigned = self.unsigned(lambda owner: owner.submitter == submitter)
        with self._lock:
            return self._current().codes[submitter] + Counter(each.verdict.code.value for each in unsigned)

    def last_approved(self, submitter: str, route: str) -> str | None:
        with self._lock:
            return self._current().last_approved.get((submitter, route))
