"""Whether the ledger still holds all that it has published. One that does not may have forgotten a spend."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from appliance.core.verdict import Record
from appliance.home.layout import Home
from appliance.ledger import merkle
from appliance.ledger.failures import damaged
from appliance.ledger.merkle import HASH_BYTES
from appliance.ledger.transaction import Transaction


def check_root(transaction: Transaction, size: int, root: bytes | None) -> None:
    if transaction.root_at(size) != root:
        raise damaged(
            f"the ledger ({transaction.size} entries) does not extend the published checkpoint "
            f"({size} entries)"
        )


def is_cut_short(home: Home, transaction: Transaction, size: int) -> bool:
    """Whether the published entries or hashes are too short to hold the log's first `size` entries."""
    try:
        entries, hashes = home.entries.stat().st_size, home.hashes.stat().st_size
    except FileNotFoundError:
        return True
    return entries < transaction.offset_of(size) or hashes < HASH_BYTES * merkle.stored_count(size)


def check_log_from(home: Home, transaction: Transaction, start: int) -> None:
    """Hold the ledger to whatever entries and hashes survive from entry `start` on."""
    for line in _lines(home.entries, transaction.offset_of(start)):
        _check_record(transaction, line, start, home.entries)
    # Read before the ledger is asked: whatever was published by then had been committed.
    found = b"".join(_lines(home.hashes, HASH_BYTES * merkle.stored_count(start)))
    wanted = b"".join(row.hashes for row in transaction.entries(start)) if found else b""
    for at in range(0, len(found) - HASH_BYTES + 1, HASH_BYTES):
        if found[at : at + HASH_BYTES] not in (wanted[at : at + HASH_BYTES], bytes(HASH_BYTES)):
            raise damaged(f"the ledger does not extend {home.hashes}")


def check_copies_from(home: Home, transaction: Transaction, start: int) -> None:
    """Hold the ledger to the copies that jobs and grants have of entries from `start` on."""
    for pattern in ("jobs/*/admission.json", "jobs/*/verdict.json", "jobs/*/refusal.json", "grants/*/*.json"):
        for path in home.outbox.glob(pattern):
            _check_record(transaction, path.read_bytes(), start, path)


def _lines(path: Path, offset: int) -> Iterator[bytes]:
    with suppress(FileNotFoundError):
        if path.stat().st_size > offset:
            with path.open("rb") as file:
                file.seek(offset)
                yield from file


def _check_record(transaction: Transaction, line: bytes, start: int, place: Path) -> None:
    line = line.strip(b"\0\n")
    try:
        index = Record.read(line).log_index
    except ValueError:
        return  # What is not a record says nothing about the ledger.
    if index is not None and index >= start and transaction.body_at(index) != line:
        raise damaged(f"the ledger does not extend what was published: it lacks entry {index} of {place}")
