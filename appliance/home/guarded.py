"""How root reads and writes in `queue/`, `inbox/`, `outbox/` and `state/`, which others can change meanwhile.

Only root can replace one of those four. Below it, each function here goes by descriptor, and raises `BadTree`
for a link or a special file. What is missing raises FileNotFoundError, unless the function says otherwise.
"""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from appliance.home.bounded import TooLong, read_bounded
from appliance.home.files import remove, write_atomic
from appliance.home.layout import Home
from appliance.home.tree import BadTree, blaming, open_folder, open_under

# More than any record holds, even one that lists a run's every file.
MAX_RECORD_BYTES = 256 << 20
# A private folder NAME is in use for as long as the file NAME.lock beside it is locked.
_SCRATCH, _LOCK = ".scratch-", ".lock"


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        with blaming(str(path)):
            yield
    except BadTree as error:
        if isinstance(cause := error.__cause__, FileNotFoundError | PermissionError):
            raise OSError(cause.errno, cause.strerror, str(path)) from None
        raise


def path_of(descriptor: int) -> Path:
    """A path that leads to an open folder, however its name is swapped."""
    return Path(f"/proc/self/fd/{descriptor}")


@contextmanager
def folder(home: Home, path: Path) -> Iterator[int]:
    """A folder's descriptor."""
    part, *below = path.relative_to(home.root).parts
    with ExitStack() as stack:
        with _naming(path):
            descriptor = stack.enter_context(open_folder(home.root / part))
            for name in below:
                descriptor = stack.enter_context(open_folder(name, descriptor))
        yield descriptor


def names(home: Home, path: Path) -> list[str]:
    """What a folder holds, sorted. A missing one holds nothing."""
    with suppress(FileNotFoundError), folder(home, path) as descriptor:
        return sorted(os.listdir(descriptor))
    return []


def status(home: Home, path: Path) -> os.stat_result:
    """Of the thing itself, even if that is a link."""
    with folder(home, path.parent) as parent, _naming(path):
        return os.lstat(path.name, dir_fd=parent)


def open_file(home: Home, path: Path) -> BinaryIO:
    with folder(home, path.parent) as parent, _naming(path):
        return open(open_under(parent, path.name)[0], "rb")


def read(home: Home, path: Path, limit: int = MAX_RECORD_BYTES) -> bytes:
    with open_file(home, path) as file:
        try:
            return read_bounded(file, limit)
        except TooLong:
            raise BadTree(f"{str(path)!r} is longer than {limit} bytes") from None


def give_to_worker(home: Home, descriptor: int) -> None:
    """The worker is whoever owns `state/`. A file with a second name may be anyone's, and is left alone."""
    found, worker = os.fstat(descriptor), home.state.stat()
    if stat.S_ISDIR(found.st_mode) or found.st_nlink == 1:
        os.fchown(descriptor, worker.st_uid, worker.st_gid)


def make_folder(home: Home, path: Path) -> None:
    """Make a folder for the worker, unless it is there."""
    with suppress(FileExistsError):
        with folder(home, path.parent) as parent:
            os.mkdir(path.name, 0o755, dir_fd=parent)
            os.fsync(parent)
        with folder(home, path) as made:
            give_to_worker(home, made)


def touch(home: Home, path: Path) -> None:
    """Make an empty file for the worker, unless it is there, and put it on disk."""
    with folder(home, path.parent) as parent:
        with _naming(path), suppress(FileExistsError):
            os.close(os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent))
        with open_file(home, path) as file:
            give_to_worker(home, file.fileno())
        os.fsync(parent)


def write(home: Home, path: Path, data: bytes) -> None:
    """Put a file of the worker's in place, whole or not at all."""
    with private_folder(home, path.parent) as private, folder(home, path.parent) as parent:
        write_atomic(draft := private / path.name, data)
        with draft.open("rb") as file:
            give_to_worker(home, file.fileno())
        os.rename(draft, path.name, dst_dir_fd=parent)
        os.fsync(parent)


def discard(home: Home, path: Path) -> None:
    """Delete a file, a link or a whole folder. What is already gone is fine."""
    with suppress(FileNotFoundError), folder(home, path.parent) as parent:
        remove(path.name, parent)


def scratch_name() -> str:
    """A new name for something that `sweep` may delete."""
    return _SCRATCH + os.urandom(8).hex()


@contextmanager
def private_folder(home: Home, inside: Path) -> Iterator[Path]:
    """A temporary folder that nobody else can enter or swap, in which plain paths are safe.

    If this process dies, the next `sweep` or `private_folder` in the same place deletes it.
    """
    sweep(home, inside)
    name = scratch_name()
    with folder(home, inside) as parent, ExitStack() as stack:
        # A file, since NFS shares no lock on a folder. It comes first, so the folder is never seen unlocked.
        lock = os.open(name + _LOCK, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        stack.callback(os.close, lock)
        stack.callback(remove, name + _LOCK, parent)
        fcntl.flock(lock, fcntl.LOCK_EX)
        stack.callback(remove, name, parent)
        os.mkdir(name, 0o700, dir_fd=parent)
        with folder(home, inside / name) as made:
            if (found := os.fstat(made)).st_uid != os.geteuid() or found.st_mode & 0o077:
                raise BadTree(f"{str(inside / name)!r} was swapped for another folder")
            yield path_of(made)


def sweep(home: Home, inside: Path) -> None:
    """Delete the private folders in `inside` whose processes have died, as far as that can be done."""
    # Earlier versions named them `.tmp-`, which in the queue is a job that is being submitted.
    prefixes = (_SCRATCH, ".tmp-") if inside.is_relative_to(home.datasets) else (_SCRATCH,)
    with suppress(OSError, BadTree):
        for name in names(home, inside):
            if name.startswith(prefixes) and not name.endswith(_LOCK):
                with suppress(OSError, BadTree):
                    if not _is_locked(home, inside / (name + _LOCK)):
                        discard(home, inside / name)
                        discard(home, inside / (name + _LOCK))


def _is_locked(home: Home, path: Path) -> bool:
    try:
        with suppress(FileNotFoundError), open_file(home, path) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False
