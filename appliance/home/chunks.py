"""Chunks of bytes as a file, for a library that wants to read one."""

import io
from collections.abc import Iterator
from typing import Any


class ChunkReader(io.RawIOBase):
    """`fault` keeps what the chunks raised, since a library may replace it with an error of its own."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")
        self.fault: BaseException | None = None

    def readinto(self, buffer: Any) -> int:
        try:
            self._rest = self._rest or memoryview(next(self._chunks, b""))
        except BaseException as error:
            self.fault = error
            raise
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
