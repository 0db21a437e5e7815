"""Which of a job's files come back: those of /output, and the new and changed ones of /work."""

import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from appliance.core.job import check_path
from appliance.core.route import Manifest
from appliance.sandbox import protocol
from appliance.sandbox.protocol import Entry, Place, Request
from appliance.sandbox.work import Lost

MAX_DEPTH, MAX_PATH_BYTES = 32, 1024

Ask = Callable[[Iterable[Request]], Iterator[bytes]]


class JobFile(NamedTuple):
    path: str
    place: Place
    size: int
    modified: tuple[int, int]
    is_executable: bool

    def requests(self) -> Iterator[Request]:
        return protocol.read_file(self.place, self.path.encode(), self.size)


@dataclass
class Listing:
    files: list[JobFile] = field(default_factory=list)
    # What is left out: names that are not regular files or not UTF-8, and those of /work that /output has.
    skipped: list[bytes] = field(default_factory=list)
    clashes: list[bytes] = field(default_factory=list)
    too_large: list[bytes] = field(default_factory=list)
    too_many: bool = False
    too_deep: bool = False
    too_long: bool = False


def _walk(ask: Ask, place: Place, folders: list[bytes], *, is_dead: bool) -> Iterator[tuple[bytes, Entry]]:
    """Each entry with its path, level by level. The caller adds to `folders` those that it wants entered."""
    unread: list[tuple[bytes, int]] = []
    while pages := unread + [(folder, 0) for folder in folders]:
        unread, folders[:] = [], []
        answers = ask(protocol.list_folder(place, *page) for page in pages)
        for (folder, _), body in zip(pages, answers, strict=True):
            if is_dead and not body:
                raise Lost("a folder of its files could not be read")
            entries, position = protocol.read_folder(body)
            unread += [(folder, position)] if position else []
            yield from ((folder + entry.name, entry) for entry in entries)


def list_files(ask: Ask, manifest: Manifest, *, is_dead: bool) -> Listing:
    """The files that are within the route's limits. It trusts no name or size that it is sent."""
    found, entries_left = Listing(), manifest.limits.output_files
    # By path: whether it is a folder, for each of the files and folders of /output.
    in_output: dict[bytes, bool] = {}
    for place in Place if manifest.has_work_folder else [Place.OUTPUT]:
        folders = [b""]
        for path, entry in _walk(ask, place, folders, is_dead=is_dead):
            is_folder, is_file = stat.S_ISDIR(entry.mode), stat.S_ISREG(entry.mode)
            is_shared = is_folder and in_output.get(path, False)
            if place is Place.WORK and is_folder and entry.name == b"__pycache__":
                continue
            if path in in_output and not is_shared:
                found.clashes.append(path)
            elif entry.is_input or is_shared:
                folders.append(path + b"/")
            elif (entries_left := entries_left - 1) < 0:
                found.too_many = True
                return _within_bytes(found, manifest)
            elif path.count(b"/") >= MAX_DEPTH:
                found.too_deep = True
            elif len(path) > MAX_PATH_BYTES:
                found.too_long = True
            elif is_folder:
                folders.append(path + b"/")
            elif is_file and (name := _decoded(path)):
                is_executable = bool(entry.mode & stat.S_IXUSR)
                found.files.append(JobFile(name, place, max(entry.size, 0), entry.modified, is_executable))
            else:
                found.skipped.append(path)
            if place is Place.OUTPUT and (is_folder or is_file):
                in_output[path] = is_folder
    return _within_bytes(found, manifest)


def _decoded(path: bytes) -> str | None:
    try:
        return check_path(path.decode())
    except ValueError:
        return None


def _within_bytes(found: Listing, manifest: Manifest) -> Listing:
    """Keep as many files as fit, each whole, and the smallest first."""
    files, found.files, room = (
        sorted(found.files, key=lambda file: file.size),
        [],
        manifest.limits.output_bytes,
    )
    for file in files:
        if (room := room - file.size) >= 0:
            found.files.append(file)
        else:
            found.too_large.append(file.path.encode())
    return found
