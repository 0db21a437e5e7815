"""The one walk of a folder: `survey` lists it, `read_listed` reads a file, and `snapshot` copies and hashes.

Someone hostile may be changing the folder meanwhile, so every step is taken from an open descriptor and
follows no link, and what is hashed is what was written.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from appliance.core.codes import ApplianceError
from appliance.core.job import FIXED_MTIME, MAX_FILES, MAX_INPUT_BYTES, File, check_path, clamp_mtime
from appliance.home.files import can_open_folders, set_mode

# Called with the bytes done so far and the bytes in all.
Progress = Callable[[int, int], None]
# Says whether to leave a path out. A folder's path ends in "/".
Skip = Callable[[str], bool]
# A descriptor. A `Path` also works where descriptors of folders do not exist, but is safe only for a folder
# that nobody else can change.
Folder = int | Path

_CHUNK = 1 << 20
# Faults of our own side, which say nothing about the folder being read.
OUR_FAULTS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM}


class BadTree(ApplianceError):
    """The folder holds something that cannot be part of a job."""


@contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in OUR_FAULTS:
            raise
        linked = error.errno in (errno.ELOOP, errno.ENOTDIR)
        raise BadTree(
            f"{path!r}: {'is a link, or of the wrong type' if linked else error.strerror}"
        ) from error


@contextmanager
def open_folder(name: str | Path, parent: int | None = None) -> Iterator[int]:
    """A folder's descriptor. Only a path that the caller chose, with no `parent`, may be a link."""
    flags = os.O_RDONLY | os.O_DIRECTORY | (0 if parent is None else os.O_NOFOLLOW)
    descriptor = os.open(name, flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_root(source: Path | str, parent: int | None = None) -> Iterator[Folder]:
    """A folder to walk. Raises `BadTree` if it cannot be opened. Windows, with no worker, goes by path."""
    if not can_open_folders():
        yield Path(source)
        return
    with ExitStack() as stack:
        with blaming(str(source)):
            descriptor = stack.enter_context(open_folder(source, parent))
        yield descriptor


@contextmanager
def _subfolder(folder: Folder, name: str) -> Iterator[Folder]:
    if isinstance(folder, Path):
        # Python takes a Windows junction for a plain folder.
        if (folder / name).resolve().parent != folder.resolve():
            raise OSError(errno.ELOOP, "is a link")
        yield folder / name
    else:
        with open_folder(name, folder) as inner:
            yield inner


def _open_regular(name: str | Path, parent: int | None) -> tuple[int, os.stat_result]:
    if can_open_folders():
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    else:
        flags = os.O_RDONLY | getattr(os, "O_BINARY", 0)
    descriptor = os.open(name, flags, dir_fd=parent)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "is not a regular file")
    return descriptor, status


def open_under(folder: Folder, path: str) -> tuple[int, os.stat_result]:
    """The descriptor and status of the regular file at a checked relative path. The caller closes it."""
    if isinstance(folder, Path):
        return _open_regular(folder / path, None)
    *above, name = path.split("/")
    with ExitStack() as stack:
        for part in above:
            folder = stack.enter_context(open_folder(part, folder))
        return _open_regular(name, folder)


def open_regular(name: str | Path, parent: int | None = None) -> BinaryIO:
    """A regular file, open for reading. Raises OSError for a link, a pipe or anything else."""
    return open(_open_regular(name, parent)[0], "rb")


def make_folder(path: Path) -> None:
    """Readable by a sandbox whatever the umask. A needless chmod would cost a queue folder its setgid bit."""
    path.mkdir(0o755)
    if (mode := path.stat().st_mode) & 0o777 != 0o755:
        path.chmod(mode & stat.S_ISGID | 0o755)


@dataclass(frozen=True, slots=True)
class Listed:
    """A regular file as a survey found it."""

    path: str
    size: int
    executable: bool
    mtime: int


@dataclass
class Survey:
    """A folder's files, how many files and folders it holds, and the bytes in all."""

    files: list[Listed] = field(default_factory=list)
    entries: int = 0
    size: int = 0


def survey(
    root: Folder,
    *,
    skip: Skip | None = None,
    max_files: int = MAX_FILES,
    max_bytes: int = MAX_INPUT_BYTES,
    check: Callable[[str], object] = check_path,
) -> Survey:
    """List the files under `root`, reading none. Raises `BadTree` for a link, a special file or a passed cap.

    `check` raises ValueError for a path that is not allowed, and is what bounds the depth.
    """
    found = Survey()

    def visit(folder: Folder, prefix: str) -> None:
        subfolders = []
        with os.scandir(folder) as listing:
            for entry in listing:
                path = prefix + entry.name
                is_folder = entry.is_dir(follow_symlinks=False)
                if skip and skip(path + "/" if is_folder else path):
                    continue
                found.entries += 1
                if found.entries > max_files:
                    raise BadTree(f"there are more than {max_files} files and folders; pack them into one")
                try:
                    check(path)
                except ValueError as error:
                    raise BadTree(f"{path[:200]!r}: {error}") from None
                if is_folder:
                    subfolders.append(entry.name)
                    continue
                found.files.append(file := _listed(entry, path))
                found.size += file.size
                if found.size > max_bytes:
                    raise BadTree(f"the files hold more than {max_bytes} bytes")
        for name in subfolders:
            with blaming(prefix + name), _subfolder(folder, name) as inner:
                visit(inner, f"{prefix}{name}/")

    with blaming(str(root) if isinstance(root, Path) else "."):
        visit(root, "")
    found.files.sort(key=lambda file: file.path)
    return found


def _listed(entry: os.DirEntry[str], path: str) -> Listed:
    with blaming(path):
        status = entry.stat(follow_symlinks=False)
    if not stat.S_ISREG(status.st_mode):
        what = "a link" if stat.S_ISLNK(status.st_mode) else "a device, pipe or socket"
        raise BadTree(f"{path!r} is {what}: only regular files count; remove it or copy it in")
    mtime = clamp_mtime(status.st_mtime_ns // 10**9)
    return Listed(path, status.st_size, bool(status.st_mode & stat.S_IXUSR), mtime)


def read_listed(root: Folder, file: Listed) -> Iterator[bytes]:
    """A surveyed file in chunks. Raises `BadTree` unless it is still a regular file of the listed size."""
    with blaming(file.path):
        descriptor, status = open_under(root, file.path)
        try:
            left = file.size
            while left and status.st_size == file.size and (chunk := os.read(descriptor, min(left, _CHUNK))):
                left -= len(chunk)
                yield chunk
            if left or os.read(descriptor, 1):
                raise BadTree(f"{file.path!r} changed while it was being read")
        finally:
            os.close(descriptor)


class Tally:
    """Tells `progress` of 0 bytes at once, and then of each chunk that `read` has handed over."""

    def __init__(self, root: Folder, total: int, progress: Progress | None) -> None:
        self._root, self._total, self._progress = root, total, progress
        self._done = 0
        self._add(0)

    def _add(self, size: int) -> None:
        self._done += size
        if self._progress:
            self._progress(self._done, self._total)

    def read(self, file: Listed) -> Iterator[bytes]:
        for chunk in read_listed(self._root, file):
            yield chunk
            self._add(len(chunk))


def _make_folders(path: Path) -> None:
    if not path.is_dir():
        _make_folders(path.parent)
        make_folder(path)


def take_file(file: Listed, chunks: Iterator[bytes], target: Path | None, timed: bool) -> File:
    """Hash a file, and write it under the folder `target` if that is given. `timed` is as for `snapshot`."""
    hasher = hashlib.sha256()
    with ExitStack() as stack:
        copy = None
        if target:
            place = target / file.path
            with blaming(file.path):
                _make_folders(place.parent)
                copy = stack.enter_context(place.open("xb"))
            set_mode(copy, 0o755 if file.executable else 0o644)
        for chunk in chunks:
            hasher.update(chunk)
            if copy:
                copy.write(chunk)
    if target:
        mtime = file.mtime if timed else FIXED_MTIME
        os.utime(place, (mtime, mtime))
    digest = "sha256:" + hasher.hexdigest()
    return File(
        path=file.path, digest=digest, executable=file.executable, mtime=file.mtime if timed else None
    )


def snapshot(
    source: Path | str,
    target: Path | None = None,
    *,
    parent: int | None = None,
    progress: Progress | None = None,
    max_files: int = MAX_FILES,
    max_bytes: int = MAX_INPUT_BYTES,
    timed: bool = False,
) -> list[File]:
    """Hash the files under `source`, sorted by path, and copy them to the new folder `target` if given.

    With `timed` each file is listed and copied with its own time. Without, a copy gets `FIXED_MTIME`.
    Every cap is met, and `progress(0, total)` has returned, before anything is written.
    """
    with open_root(source, parent) as root:
        found = survey(root, max_files=max_files, max_bytes=max_bytes)
        tally = Tally(root, found.size, progress)
        if target:
            make_folder(target)
        return [take_file(file, tally.read(file), target, timed) for file in found.files]
