"""A job's text and files as a `multipart/form-data` body, with one file open at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import quote

import httpx

from appliance.client.http.wire import MTIME_HEADER
from appliance.client.selection import Selection
from appliance.client.views import Brought
from appliance.home.tree import Listed, Progress

_SEND_BYTES = 1 << 20
_BINARY = "application/octet-stream"


class _LazyFile:
    """As much of a file as httpx's encoder uses. It is open only from its first chunk to its last."""

    def __init__(self, file: Listed, read: Callable[[], Iterator[bytes]]) -> None:
        self._file, self._read = file, read
        self._chunks: Iterator[bytes] | None = None

    def tell(self) -> int:
        return 0

    def seek(self, _: int, whence: int = os.SEEK_SET) -> int:
        self._chunks = None
        return self._file.size if whence == os.SEEK_END else 0

    def read(self, _: int) -> bytes:
        self._chunks = self._chunks or self._read()
        return next(self._chunks, b"")


class Form:
    """Can be iterated again, so that a request turned away by a rate limit can be repeated."""

    def __init__(
        self,
        text: str,
        files: Selection | None,
        brought: Sequence[Brought],
        progress: Progress | None,
        holder_file: bytes | None,
    ) -> None:
        self._files, self._progress = files, progress
        parts: list[tuple[str, Any]] = [("text", (None, text.encode()))]
        if holder_file is not None:
            parts.append(("holder", (None, holder_file)))
        if brought:
            references = (f"{file.job_id}:{quote(file.result.path)}" for file in brought)
            parts.append(("from", (None, "\n".join(references).encode())))
        # What the gateway copies before it answers.
        self.brought_bytes = sum(file.size for file in brought)
        for file in files.files if files else ():
            content = _LazyFile(file, self._read_next)
            part = quote(file.path), content, _BINARY, {MTIME_HEADER: str(file.mtime)}
            parts.append(("executable" if file.executable else "file", part))
        encoded = httpx.Request("POST", "/", files=parts)
        assert isinstance(encoded.stream, httpx.SyncByteStream)
        self._stream = encoded.stream
        self.headers = dict(encoded.headers)
        self.length = int(encoded.headers["Content-Length"])

    def _read_next(self) -> Iterator[bytes]:
        """The encoder takes the files in their order."""
        return next(self._contents)[1]

    def __iter__(self) -> Iterator[bytes]:
        self._contents = self._files.read(self._progress) if self._files else iter(())
        # The encoder gives four pieces for the smallest file, and each would be a write of its own.
        buffer = bytearray()
        for piece in self._stream:
            buffer += piece
            if len(buffer) >= _SEND_BYTES:
                yield bytes(buffer)
                buffer.clear()
        yield bytes(buffer)
