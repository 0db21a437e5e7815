"""Read something whole, unless it is longer than a limit."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

_CHUNK_BYTES = 1 << 16


class TooLong(ValueError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it is longer than {limit} bytes")
        self.limit = limit


def join_bounded(chunks: Iterable[bytes], limit: int) -> bytes:
    """The chunks as one. Raises `TooLong` at the first chunk that passes `limit`, and takes no more."""
    kept, size = [], 0
    for chunk in chunks:
        if (size := size + len(chunk)) > limit:
            raise TooLong(limit)
        kept.append(chunk)
    return b"".join(kept)


def read_bounded(source: Path | IO[bytes], limit: int) -> bytes:
    """All of a file, by its path or already open. Raises `TooLong` if it has more than `limit` bytes."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            return read_bounded(file, limit)
    return join_bounded(iter(lambda: source.read(_CHUNK_BYTES), b""), limit)
