"""Writes that a reader never sees half of, and that a power cut does not undo."""

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_DEEPEST = 32


def can_open_folders() -> bool:
    """Whether a folder can have a descriptor. On Windows, which has no home, all goes by path."""
    return hasattr(os, "O_DIRECTORY")


def set_mode(file: IO[bytes], mode: int) -> None:
    """Set an open file's mode, whatever the umask. Files on Windows have none."""
    if hasattr(os, "fchmod"):
        os.fchmod(file.fileno(), mode)


def sync(path: Path | str) -> None:
    """Put a file's bytes, or a folder's names, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def write_atomic(
    path: Path, data: bytes, *, mode: int = 0o644, durable: bool = True, draft: Path | None = None
) -> None:
    """Replace `path` in one step. With `durable=False` the caller syncs it, or can write it again.

    A sole writer may name its `draft`, so that the next write takes away what a crash left of it.
    """
    how = "wb" if draft else "xb"
    draft = draft or path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, how, opener=lambda name, flags: os.open(name, flags, mode)) as file:
            set_mode(file, mode)
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable and can_open_folders():
        sync(path.parent)


def is_marked(marker: Path) -> bool:
    """Whether anything at all is there: a file, a folder, a broken link, or a path that cannot be checked."""
    try:
        os.lstat(marker)
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.ENOTDIR)
    return True


def remove(path: Path | str, parent: int | None = None) -> None:
    """Delete a file, a link or a whole folder, following no link in it. What is already gone is fine.

    The folders above it are trusted. Where someone else could swap one, give a name and its `parent`.
    """
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path, dir_fd=parent).st_mode):
            os.unlink(path, dir_fd=parent)
        elif not can_open_folders():
            shutil.rmtree(path)
        elif not _remove_if_empty(path, parent):
            # Not `shutil.rmtree`, which some Pythons let hang on a pipe, and all let run out of stack.
            with _opened(path, parent) as top:
                while _empty(top, top, depth=0):
                    pass
            os.rmdir(path, dir_fd=parent)


def _remove_if_empty(path: Path | str, parent: int | None) -> bool:
    try:
        os.rmdir(path, dir_fd=parent)
    except OSError:
        return False
    return True


@contextmanager
def _opened(name: Path | str, parent: int | None) -> Iterator[int]:
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _empty(folder: int, top: int, depth: int) -> bool:
    """Delete what a folder holds, but move what lies too deep to `top`. Returns whether any was moved."""
    moved = False
    for entry in list(os.scandir(folder)):
        with suppress(FileNotFoundError):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.name, dir_fd=folder)
            elif depth == _DEEPEST:
                os.rename(entry.name, os.urandom(8).hex(), src_dir_fd=folder, dst_dir_fd=top)
                moved = True
            else:
                with _opened(entry.name, folder) as inner:
                    moved |= _empty(inner, top, depth + 1)
                os.rmdir(entry.name, dir_fd=folder)
    return moved


def sync_file_system(path: Path) -> None:
    """Put everything on disk that was written to the file system that holds `path`. Linux only."""
    import ctypes

    descriptor = os.open(path, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
    finally:
        os.close(descriptor)


def sync_files(folder: Path, paths: list[str]) -> None:
    """Put these files of `folder` on disk, by the quicker way for their number."""
    if len(paths) > 16:
        sync_file_system(folder)
    else:
        for path in {*paths, *map(os.path.dirname, paths)}:
            sync(folder / path)
