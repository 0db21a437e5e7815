"""A run's streams and files on our own disk. Nothing is written to the room that is kept for verdicts."""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from appliance.core.results import UNFINISHED
from appliance.core.verdict import Output
from appliance.home.files import remove
from appliance.home.room import require_room
from appliance.home.tree import snapshot
from appliance.sandbox import disk
from appliance.sandbox.listing import Ask, JobFile
from appliance.sandbox.protocol import MOST_BODY, Printed
from appliance.sandbox.work import Lost

STREAMS = ("stdout", "stderr")
OUTPUT = "output"
# Beside `output/`: the file that is being stored.
_DRAFT = ".file.tmp"

_BLOCK_BYTES = 4096
# What a file's entry adds to the copies of the verdict, apart from its name, and how many copies there are.
_ENTRY_BYTES, _VERDICT_COPIES = 1024, 6
# So little is stored with no look at the disk, so that a short run is stored whenever it can be.
_UNCHECKED_BYTES = 64 << 10


def _open_plain(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o644)


def _describe(name: str, file: io.FileIO) -> Output:
    """The size is that of the bytes hashed, though the file may still be growing."""
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Output(path=name, digest=f"sha256:{digest}", size=file.tell())


def describe_output(folder: Path, name: str) -> Output:
    with (folder / name).open("rb", 0) as file:
        return _describe(name, file)


class Streams:
    """What a job has printed. A worker that takes the run over goes on where the files end."""

    def __init__(self, folder: Path, most_bytes: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._most_bytes = folder, most_bytes
        self._files = [open(folder / name, "a+b", 0, opener=_open_plain) for name in STREAMS]  # noqa: SIM115

    def sizes(self) -> list[int]:
        return [os.fstat(file.fileno()).st_size for file in self._files]

    def add(self, streams: Sequence[Printed]) -> None:
        """If it fails, it can be called again."""
        for file, printed in zip(self._files, streams, strict=True):
            while (stored := file.seek(0, os.SEEK_END) - printed.offset) < len(printed.data):
                if stored < 0:
                    raise Lost("some of what it printed has been deleted")
                if (total := sum(self.sizes()) + len(printed.data) - stored) > self._most_bytes:
                    raise Lost("its sandbox sent more than a job may print")
                if total > _UNCHECKED_BYTES:
                    require_room(self._folder, len(printed.data))
                file.write(printed.data[stored:])

    def outputs(self) -> list[Output]:
        return [_describe(name, file) for name, file in zip(STREAMS, self._files, strict=True)]

    def close(self) -> None:
        for file in self._files:
            file.close()


def _cost(file: JobFile) -> int:
    """With a block for each folder above it, which may be new, and with its entry in the verdict."""
    name = file.path.encode()
    return file.size + _BLOCK_BYTES * len(name.split(b"/")) + _ENTRY_BYTES + _VERDICT_COPIES * len(name)


def store_files(ask: Ask, files: Sequence[JobFile], folder: Path, shown_as: str, room: Path) -> list[Output]:
    """Make `folder` hold these files of a dead job and no others. If it fails, it can be called again.

    Whatever is held for them in `room` is let go bit by bit, so that no other job takes it meanwhile.
    """
    remove(folder)
    folder.mkdir(parents=True)
    if (needed := sum(map(_cost, files))) > _UNCHECKED_BYTES:
        require_room(folder, needed - disk.held(room))
    chunks = ask(request for file in files for request in file.requests())
    outputs = [_store_file(file, chunks, folder, shown_as, room) for file in files]
    return sorted(outputs, key=lambda output: output.path)


def _store_file(file: JobFile, chunks: Iterator[bytes], folder: Path, shown_as: str, room: Path) -> Output:
    disk.let_go(room, _cost(file) - file.size)
    (path := folder / file.path).parent.mkdir(parents=True, exist_ok=True)
    hasher = hashlib.sha256()
    with open(folder.parent / _DRAFT, "wb", opener=_open_plain) as copy:
        for offset in range(0, file.size, MOST_BODY):
            if len(chunk := next(chunks)) != min(MOST_BODY, file.size - offset):
                raise Lost("one of its files could not be read")
            disk.let_go(room, len(chunk))
            if offset:  # Others may have filled the disk meanwhile.
                require_room(folder, len(chunk))
            hasher.update(chunk)
            copy.write(chunk)
    (folder.parent / _DRAFT).rename(path)
    digest = "sha256:" + hasher.hexdigest()
    return Output(
        path=f"{shown_as}/{file.path}", digest=digest, size=file.size, executable=file.is_executable
    )


def outputs_of_lost_run(folder: Path) -> list[Output]:
    """What a run that was cut short has left in its folder. None of its files is known to be whole."""
    remove(folder / _DRAFT)
    # A file that was stored from the dead job is later than the mirror's copy of it.
    for path in [path for path in (folder / OUTPUT).rglob("*") if path.is_file()]:
        with suppress(NotADirectoryError, IsADirectoryError, FileExistsError):
            os.renames(path, folder / UNFINISHED / path.relative_to(folder / OUTPUT))
    remove(folder / OUTPUT)
    names = [name for name in STREAMS if (folder / name).exists()]
    outputs = [describe_output(folder, name) for name in names]
    if (folder / UNFINISHED).exists():
        for file in snapshot(folder / UNFINISHED, max_bytes=1 << 44):
            with suppress(FileNotFoundError):
                size = (folder / UNFINISHED / file.path).stat().st_size
                outputs.append(Output(path=f"{UNFINISHED}/{file.path}", digest=file.digest, size=size))
    return outputs
