"""A run's held results, in `state/results/ID`: its files, and the inventory that its verdict commits to."""

import fcntl
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from appliance.core.held import OUTCOME_FILE, Inventory
from appliance.core.verdict import HeldFile

# Every run has this file, so that taking the lock creates nothing in a folder that is being deleted.
LOCK = OUTCOME_FILE

_CHUNK = 1 << 20


class Lost(Exception):
    """Held results are missing or changed. The message names no file, so that it may be published."""

    def __init__(self) -> None:
        super().__init__("its held results have been pruned, or are damaged")


def inventory_path(folder: Path, commitments: str) -> Path:
    """Named for its digest, so that a worker that was taken for dead cannot replace the one on record."""
    return folder / f"inventory-{commitments.removeprefix('sha256:')}.json"


def read_inventory(folder: Path, commitments: str) -> Inventory:
    """The inventory that a verdict's `commitments` stands for."""
    try:
        inventory = Inventory.read(inventory_path(folder, commitments).read_bytes())
    except (FileNotFoundError, ValueError):
        raise Lost from None
    if inventory.commitments().to_digest() != commitments:
        raise Lost
    return inventory


def read_held(folder: Path, file: HeldFile) -> Iterator[bytes]:
    """A file as it was committed to, without what was added since. Raises `Lost` by its end if it is not."""
    hasher, left = hashlib.sha256(), file.size
    try:
        with (folder / file.path).open("rb") as source:
            while chunk := source.read(min(left, _CHUNK)):
                hasher.update(chunk)
                left -= len(chunk)
                yield chunk
    except FileNotFoundError:
        raise Lost from None
    if f"sha256:{hasher.hexdigest()}" != file.digest:
        raise Lost


@contextmanager
def publishing_from(folder: Path) -> Iterator[None]:
    """Hold while writing to the outbox from these results, so that `prune` cannot miss what is written."""
    try:
        lock = (folder / LOCK).open("r+b")
    except FileNotFoundError:
        raise Lost from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)
