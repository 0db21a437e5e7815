"""A run's streams and files, written and hashed as they arrive, within the route's limits."""

import hashlib
import os
import struct
from dataclasses import dataclass
from pathlib import Path

from appliance.core.job import check_path
from appliance.core.route import Limits
from appliance.core.verdict import Output
from appliance.home.room import require_room
from appliance.home.tree import OUR_FAULTS
from appliance.sandbox.channel import CLASH, DATA, END, EXIT, FILE, SKIPPED, STDERR, STDOUT, Broken

# The limits that a job's files can pass, as the supervisor numbers them.
TOO_MANY_BYTES, TOO_MANY_FILES, TOO_DEEP, TOO_LONG = 1, 2, 3, 4

_BLOCK_BYTES = 4096
# What a file's entry adds to the copies of the verdict, apart from its name, and how many copies there are.
_ENTRY_BYTES, _VERDICT_COPIES = 1024, 6
# The disk is looked at once for this many bytes, so a short run is stored whenever it can be.
_UNCHECKED_BYTES = 64 << 10
# The most that one run may keep in the worker's memory.
MAX_BUFFERED_BYTES = 128 << 20


@dataclass(frozen=True)
class Exit:
    """How the job's main process ended, as the supervisor saw it."""

    status: int
    ending: int
    oom_kills: int
    micros: int

    @property
    def code(self) -> int:
        code = os.waitstatus_to_exitcode(self.status)
        return code if code >= 0 else 128 - code


def _open_plain(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o644)


class _Sink:
    """One stream or file under `folder`. What the disk has not yet taken stays in `unwritten`."""

    def __init__(self, folder: Path, path: str, name: str) -> None:
        self.folder, self.unwritten = folder, bytearray()
        # None until the file is made.
        self.inode: int | None = None
        self._path, self._name, self._size, self._hash = folder / path, name, 0, hashlib.sha256()

    def flush(self) -> None:
        """If it fails, it can be called again."""
        if self.inode is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
        with open(self._path, "wb" if self.inode is None else "ab", 0, opener=_open_plain) as file:
            inode = os.fstat(file.fileno()).st_ino
            if self.inode not in (None, inode):
                raise Broken("another worker has settled the run, and kept a copy of its output")
            self.inode = inode
            while self.unwritten:
                written = file.write(self.unwritten[: 1 << 20])
                self._hash.update(self.unwritten[:written])
                self._size += written
                del self.unwritten[:written]

    def output(self) -> Output:
        return Output(path=self._name, digest="sha256:" + self._hash.hexdigest(), size=self._size)


def _shown(name: bytes) -> str:
    return name[:80].decode(errors="backslashreplace")


class Results:
    """Writes the streams to `folder` and the files to `output`. It trusts no path or size it is sent.

    `take` raises the OSError of a full disk rather than use the room that is kept for verdicts. With
    `buffers`, it keeps up to `MAX_BUFFERED_BYTES` in memory instead, for a later `flush`.
    """

    def __init__(self, folder: Path, output: Path, limits: Limits, *, buffers: bool = False) -> None:
        self._output, self._buffers = output, buffers
        self._streams = {STDOUT: _Sink(folder, "stdout", "stdout"), STDERR: _Sink(folder, "stderr", "stderr")}
        for stream in self._streams.values():
            stream.flush()
        output.mkdir(exist_ok=True)
        self._files: list[_Sink] = []
        self._file: _Sink | None = None
        self._unflushed: dict[_Sink, None] = {}
        self._stream_room = self._file_room = limits.output_bytes
        self._files_left = limits.output_files
        self._unchecked_bytes = self._verdict_bytes = self._buffered_bytes = 0
        self.streams_overflowed = False
        self.limit_passed = 0
        self.skipped: list[str] = []
        self.clashes: list[str] = []
        self.exit: Exit | None = None

    def take(self, kind: int, body: bytes) -> None:
        if kind in self._streams:
            kept = body[: self._stream_room]
            self._stream_room -= len(kept)
            self.streams_overflowed |= len(kept) < len(body)
            self._store(self._streams[kind], kept)
        elif kind == DATA and self._file:
            kept = body[: self._file_room]
            self._file_room -= len(kept)
            if len(kept) < len(body):
                self.limit_passed = TOO_MANY_BYTES
            self._store(self._file, kept)
        elif kind in (FILE, SKIPPED):
            self._begin_file(body, regular=kind == FILE)
        elif kind == CLASH:
            self.clashes.append(_shown(body))
        elif kind == EXIT:
            self.exit = Exit(*struct.unpack("<4q", body))
        elif kind == END:
            self.limit_passed = self.limit_passed or body[0]

    def _begin_file(self, name: bytes, *, regular: bool) -> None:
        self._file = None
        self._files_left -= 1
        if self._files_left < 0:
            self.limit_passed = TOO_MANY_FILES
            return
        try:
            path = check_path(name.decode())
        except ValueError:
            regular = False
        if regular:
            self._verdict_bytes += _ENTRY_BYTES + _VERDICT_COPIES * len(name)
            # A block for the file, and one for each folder above it, which may be new.
            self._unchecked_bytes += _BLOCK_BYTES * len(path.split("/"))
            self._file = _Sink(self._output, path, f"output/{path}")
            self._files.append(self._file)
            self._store(self._file, b"")
        else:
            self.skipped.append(_shown(name))

    def _store(self, sink: _Sink, data: bytes) -> None:
        sink.unwritten += data
        self._unflushed[sink] = None
        self._unchecked_bytes += len(data)
        try:
            self.flush()
        except OSError as error:
            self._buffered_bytes += len(data)
            if (
                not self._buffers
                or error.errno not in OUR_FAULTS
                or self._buffered_bytes > MAX_BUFFERED_BYTES
            ):
                raise

    def flush(self) -> None:
        """Write all that has been taken. If it fails, it can be called again."""
        while self._unflushed:
            sink = next(iter(self._unflushed))
            if self._unchecked_bytes >= _UNCHECKED_BYTES:
                require_room(sink.folder, self._unchecked_bytes + self._verdict_bytes)
                self._unchecked_bytes = 0
            sink.flush()
            del self._unflushed[sink]
        self._buffered_bytes = 0

    def outputs(self) -> list[Output]:
        """What is on disk."""
        files = sorted(
            (sink.output() for sink in self._files if sink.inode is not None), key=lambda file: file.path
        )
        return [*(sink.output() for sink in self._streams.values()), *files]
