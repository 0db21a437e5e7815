"""Several files in one answer: a tar archive, written and read as a stream."""

import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, cast

from appliance.client.views import Content
from appliance.core.codes import ApplianceError

MAX_PATHS = 200

_CHUNK_BYTES = 1 << 18
_MAX_NAME_BYTES = 1 << 13


def pack(names: Sequence[str], open_file: Callable[[str], Content]) -> Iterator[bytes]:
    """Ends before a file that cannot be opened, unless it is the first. Asking again from there says why."""
    buffer = bytearray()
    for number, name in enumerate(names):
        try:
            size, chunks = open_file(name)
        except ApplianceError:
            if not number:
                raise
            break
        header = tarfile.TarInfo(name)
        header.size = size
        buffer += header.tobuf(tarfile.GNU_FORMAT, "utf-8")
        for chunk in chunks:
            buffer += chunk
            if len(buffer) >= _CHUNK_BYTES:
                yield bytes(buffer)
                buffer.clear()
        buffer += bytes(-size % tarfile.BLOCKSIZE)
    yield bytes(buffer) + bytes(2 * tarfile.BLOCKSIZE)


class _Reply:
    """An answer as a file. tarfile would take a cut between two files for the end, so running out raises."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)

    def read(self, _: int) -> bytes:
        if chunk := next(self._chunks, None):
            return chunk
        raise tarfile.StreamError("it is cut short")


class _PlainFile(tarfile.TarInfo):
    """Refuses other headers before tarfile acts on them, since it reads their extensions whole."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        is_name = self.type == tarfile.GNUTYPE_LONGNAME and self.size <= _MAX_NAME_BYTES
        if self.size < 0 or not (is_name or self.type == tarfile.REGTYPE):
            raise tarfile.StreamError("it holds something other than a plain file")
        return super()._proc_member(archive)  # type: ignore[misc, no-any-return]


@contextmanager
def _blaming_gateway() -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, RecursionError) as error:
        raise ApplianceError(f"the gateway's archive cannot be read: {error}") from None


def unpack(names: Sequence[str], chunks: Iterator[bytes]) -> Iterator[Iterator[bytes]]:
    """The contents of the first of `names`, at least one. Any other file in the archive is an error."""
    reply = cast(IO[bytes], _Reply(chunks))
    with (
        _blaming_gateway(),
        tarfile.open(fileobj=reply, mode="r|", tarinfo=_PlainFile, encoding="utf-8") as archive,
    ):
        count = 0
        for count, member in enumerate(archive, 1):
            if count > len(names) or member.name != names[count - 1]:
                raise tarfile.StreamError(f"it holds {member.name[:200]!r}, which was not asked for there")
            yield _content(archive, member)
        if not count:
            raise tarfile.StreamError("it is empty")
    next(chunks, None)  # An answer that is read to its end leaves its connection free for the next.


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[bytes]:
    with _blaming_gateway(), cast(IO[bytes], archive.extractfile(member)) as file:
        yield from iter(lambda: file.read(min(member.size, _CHUNK_BYTES)), b"")
