"""Read the published log, raising `Damaged` rather than take a damaged log for a shorter one.

Each reader checks what it reads, and that the log is as long as the checkpoint says. None checks a hash:
that is what `audit` is for.
"""

import heapq
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.core.model import Model
from appliance.core.published import Metrics
from appliance.core.verdict import Record, Verdict
from appliance.home.layout import Home
from appliance.home.records import read_record, without_outputs

_CHECKED_BYTES = 16 << 10


class Damaged(ApplianceError):
    """A record in the outbox is missing, or is not what the worker published."""

    def __init__(self, home: Home, path: Path, fault: str) -> None:
        if path in (home.unsigned, home.unsigned_older):
            remedy = "A worker mends it when it starts"
        else:
            remedy = "A running worker publishes it again; `appliance status` shows whether one is"
        super().__init__(f"{path.relative_to(home.root).as_posix()} is damaged: {fault}. {remedy}")


class Heading(Model):
    """As much of a record as says what it is about, and whose it is."""

    kind: str
    log_index: int | None = None
    code: str | None = None
    receipt_name: str | None = None
    admission_index: int | None = None
    submitter: str = ""
    climb_id: str | None = None
    job_kind: str | None = None
    job_id: str | None = None
    route: str = ""
    grant: dict[str, object] | None = None


@dataclass(frozen=True)
class Listed:
    """A verdict and its line, both without outputs. If it has any, `span` is its whole line's place."""

    verdict: Verdict
    line: bytes
    span: tuple[int, int] | None = None

    def whole_line(self, home: Home) -> bytes:
        if not self.span:
            return self.line
        with suppress(FileNotFoundError), home.entries.open("rb") as file:
            file.seek(self.span[0])
            if without_outputs(line := file.read(self.span[1])) == self.line:
                return line
        raise Damaged(home, home.entries, f"entry {self.verdict.log_index} changed while it was being read")

    def whole(self, home: Home) -> Verdict:
        if not self.span:
            return self.verdict
        verdict = record_in(home, home.entries, self.whole_line(home))
        assert isinstance(verdict, Verdict)
        return verdict


def lines_forwards(path: Path, offset: int = 0) -> Iterator[bytes]:
    """A growing file's complete lines, without their newlines. A missing file has none."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        for line in file:
            if not line.endswith(b"\n"):
                return
            yield line[:-1]


def lines_backwards(path: Path, block: int = 1 << 16) -> Iterator[bytes]:
    """The same lines newest first, reading no more of the file than the caller takes."""
    return (line for _, line in _placed_backwards(path, block))


def _placed_backwards(path: Path, block: int = 1 << 16) -> Iterator[tuple[int, bytes]]:
    """Each with its offset."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        position, rest, unfinished = file.seek(0, 2), b"", True
        while position:
            size = min(max(block, len(rest)), position)
            position = file.seek(position - size)
            rest, *lines = (file.read(size) + rest).split(b"\n")
            if unfinished and lines:
                lines.pop()
                unfinished = False
            offset = position + len(rest) + 1 + sum(len(line) + 1 for line in lines)
            for line in reversed(lines):
                yield (offset := offset - len(line) - 1), line
        if not unfinished:
            yield 0, rest


def record_in(home: Home, path: Path, line: bytes) -> Record:
    """The record on a line of the log at `path`."""
    try:
        return read_record(line)
    except ValueError:
        raise Damaged(home, path, "it holds a line that is no record") from None


def covered_size(home: Home) -> int:
    """How many entries the log must hold. Ask before reading them: the worker writes them first."""
    try:
        return int(home.checkpoint.read_bytes().split(b"\n")[1])
    except (IndexError, ValueError):
        raise Damaged(home, home.checkpoint, "it does not give the log's size") from None
    except FileNotFoundError:
        pass
    # With all of log/ gone, the totals still tell an empty log from a lost one.
    try:
        return Metrics.read(home.metrics.read_bytes()).log_size
    except (FileNotFoundError, ValueError):
        raise Damaged(home, home.checkpoint, "it is missing") from None


def _require_size(home: Home, size: int, covered: int) -> None:
    if size < covered:
        fault = f"it holds {size} whole entries" if home.entries.exists() else "it is missing"
        raise Damaged(home, home.entries, f"{fault}, and {covered} have been published")


def _require_index(home: Home, record: Record, index: int) -> None:
    if record.log_index not in (None, index):
        raise Damaged(home, home.entries, f"entry {record.log_index} stands in the place of entry {index}")


def entries_forwards(home: Home, start: int = 0) -> Iterator[bytes]:
    """The log's entries from index `start`, each as its Merkle leaf."""
    covered, size = covered_size(home), 0
    for size, line in enumerate(lines_forwards(home.entries), 1):
        if size > start:
            _require_index(home, record_in(home, home.entries, line), size - 1)
            yield line
    _require_size(home, size, covered)


def _backwards(home: Home) -> Iterator[tuple[int, bytes, Record]]:
    """Each entry's offset, its line, and its record without outputs, newest first."""
    covered, index = covered_size(home), None
    for offset, line in _placed_backwards(home.entries):
        record = record_in(home, home.entries, without_outputs(line))
        if index is None:
            index = record.log_index or 0
            _require_size(home, index + 1, covered)
        _require_index(home, record, index)
        yield offset, line, record
        index -= 1
    if index is None:
        _require_size(home, 0, covered)
    elif index >= 0:
        raise Damaged(home, home.entries, f"it lacks the entries before entry {index + 1}")


def records_backwards(home: Home) -> Iterator[Record]:
    """The log's records without their outputs, newest first."""
    return (record for *_, record in _backwards(home))


def newest(limit: int, *sources: Iterable[Listed]) -> list[Listed]:
    """The newest verdicts of several sources, each of which gives its own newest first."""
    return list(islice(heapq.merge(*sources, key=lambda each: each.verdict.time, reverse=True), limit))


def verdicts_backwards(home: Home) -> Iterator[Listed]:
    """The log's verdicts, newest first."""
    for offset, line, record in _backwards(home):
        if isinstance(record, Verdict):
            brief = without_outputs(line)
            yield Listed(record, brief, None if brief == line else (offset, len(line)))


def unsigned_backwards(home: Home) -> Iterator[Listed]:
    """The refusals that are kept outside the log, newest first."""
    for path in (home.unsigned, home.unsigned_older):
        for line in lines_backwards(path):
            if isinstance(record := record_in(home, path, line), Verdict):
                yield Listed(record, line)


def check_log(home: Home) -> None:
    """Raise `Damaged` unless the log is long enough, and its first entry and its last 16 KiB are in order.

    The cost does not grow with the log, so damage in the middle of a long one shows only to a full read.
    """
    left = _CHECKED_BYTES
    for _, line, _ in _backwards(home):
        if (left := left - len(line)) < 0:
            next(entries_forwards(home))
            return
