"""`held.age`: the one copy of held results in the outbox, which only the readers can open.

Inside are the inventory on one line, each file's bytes in its order, and zeros up to a power of two.
"""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from appliance.core.canonical import digest_value
from appliance.core.codes import Refusal
from appliance.core.held import Inventory, padded
from appliance.core.model import is_name
from appliance.core.verdict import Verdict
from appliance.home.chunks import ChunkReader
from appliance.home.clock import now
from appliance.home.files import remove, sync, write_atomic
from appliance.home.held import Lost, publishing_from, read_held, read_inventory
from appliance.home.layout import Home
from appliance.home.room import require_room
from appliance.trust.readers import recipient, usable_readers
from appliance.trust.root import read_trust_root

LEAST_BYTES = 64 << 10

_NOTE = "readers"
_RETRY_SECONDS = 300
_ZEROS = bytes(LEAST_BYTES)

log = logging.getLogger(__name__)


def _encrypt(folder: Path, inventory: Inventory, readers: list[str], target: Path) -> None:
    import pyrage  # type: ignore[import-untyped]

    head = inventory.model_dump_json().encode() + b"\n"
    size = len(head) + sum(file.size for file in inventory.files)
    whole = padded(size, LEAST_BYTES)

    def content() -> Iterator[bytes]:
        yield head
        for file in inventory.files:
            yield from read_held(folder, file)
        for done in range(size, whole, len(_ZEROS)):
            yield _ZEROS[: whole - done]

    require_room(target.parent, whole + whole // 1024)
    source = ChunkReader(content())
    with target.open("wb") as file:
        try:
            pyrage.encrypt_io(source, file, [recipient(reader) for reader in readers])
        except (pyrage.EncryptError, OSError) as error:
            raise source.fault or OSError(str(error)) from None
    sync(target)


def _note(copy: Path, readers: list[str], commitments: str) -> bytes:
    """Says whom a copy was made for, and of what. It no longer fits once the copy has been touched."""
    found = copy.stat()
    return f"{digest_value(readers)} {found.st_size} {found.st_mtime_ns} {commitments}".encode()


class EncryptedCopies:
    def __init__(self, home: Home) -> None:
        self._home = home
        # When each job whose results were found damaged may be tried again.
        self._retry_at: dict[str, float] = {}

    def readers(self) -> list[str]:
        """There are none while the trust root cannot be read."""
        with suppress(Refusal):
            return usable_readers(read_trust_root(self._home), now())
        return []

    def _is_current(self, job_id: str, readers: list[str], commitments: str) -> bool:
        with suppress(FileNotFoundError):
            noted = (self._home.held_results(job_id) / _NOTE).read_bytes()
            return noted.startswith(_note(self._home.job(job_id).encrypted, readers, commitments))
        return False

    def write(self, job_id: str, commitments: str) -> None:
        """Make a job's copy, unless it is current. A fault is logged, and `tend` tries again."""
        folder, published = self._home.held_results(job_id), self._home.job(job_id)
        try:
            with publishing_from(folder):
                readers, draft = self.readers(), published.encrypted_draft
                if not readers or self._is_current(job_id, readers, commitments):
                    return
                try:
                    _encrypt(folder, read_inventory(folder, commitments), readers, draft)
                    # Meanwhile a key may have been revoked, or another worker may have given the verdict.
                    if readers == self.readers() and self._commitments(job_id) in ("", commitments):
                        write_atomic(folder / _NOTE, _note(draft, readers, commitments), durable=False)
                        draft.replace(published.encrypted)
                finally:
                    remove(draft)
        except (Lost, OSError) as error:
            log.warning("%s has no encrypted copy: %s", job_id, error)
            if isinstance(error, Lost):
                self._retry_at[job_id] = time.monotonic() + _RETRY_SECONDS

    def tend(self, readers: list[str], may_write: Callable[[], bool]) -> None:
        """Remove each copy that is not for exactly these readers, and only then make the missing ones."""
        missing = {}
        for job_id in filter(is_name, os.listdir(self._home.results)):
            published, commitments = self._home.job(job_id), self._commitments(job_id)
            if not published.encrypted.exists():  # One that appears now has not been judged, and stays.
                missing[job_id] = commitments
            elif not self._is_current(job_id, readers, commitments):
                remove(published.encrypted)
                missing[job_id] = commitments
            if not readers:  # Otherwise the next copy replaces any draft that a crash has left.
                remove(published.encrypted_draft)
        for job_id, commitments in missing.items():
            if readers and commitments and self._retry_at.get(job_id, 0) <= time.monotonic():
                if not may_write() or self.readers() != readers:
                    return  # The removals for a later change must not wait for the rest.
                self.write(job_id, commitments)

    def _commitments(self, job_id: str) -> str:
        """Empty until the verdict is published."""
        with suppress(FileNotFoundError, ValueError):
            return Verdict.read(self._home.job(job_id).verdict.read_bytes()).commitments or ""
        return ""
