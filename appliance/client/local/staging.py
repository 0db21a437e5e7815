"""A new entry of the queue: private and under a dot name while it fills, then renamed into place or removed.

Other users write to the queue, so every step is taken from a descriptor.
"""

import errno
import os
import shutil
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from typing import BinaryIO

from appliance.client.bringing import read_checked, require_fit
from appliance.client.transport import Transport
from appliance.client.views import Brought, IdTaken
from appliance.core.codes import Code, Refusal
from appliance.core.grant import MAX_HOLDER_BYTES
from appliance.core.job import FIXED_MTIME, Request
from appliance.home.layout import Home
from appliance.home.queue import HOLDER_FILE, REQUEST_FILE
from appliance.home.room import require_room
from appliance.home.tree import open_folder, survey


def _taken(job_id: str) -> IdTaken:
    return IdTaken(f"the id {job_id} is taken, and an id is used once; choose another, or give none")


def require_free(home: Home, job_id: str) -> None:
    """Raise `IdTaken` for an id that is queued or answered for good. A mere refusal takes no id."""
    folder = home.job(job_id)
    # The queue first: the worker clears an entry only after it has published the verdict.
    if any(
        map(
            os.path.lexists,
            (home.queue / job_id, folder.admission, folder.verdict, home.cancelled_ids / job_id),
        )
    ):
        raise _taken(job_id)


def check_holder_size(holder_file: bytes | bytearray) -> None:
    if len(holder_file) > MAX_HOLDER_BYTES:
        raise Refusal(Code.GRANT_HOLDER_MISMATCH, f"{HOLDER_FILE}: is longer than {MAX_HOLDER_BYTES} bytes")


class Staging:
    """Call `create` for each input, then `bring`, `seal` and `publish`, and always `close`."""

    def __init__(self, home: Home, prefix: str) -> None:
        self._home, self._name = home, prefix + os.urandom(8).hex()
        self._folders: set[str] = set()
        self._mtimes: dict[str, int] = {}
        self._published = False
        with ExitStack() as stack:
            self._queue = stack.enter_context(open_folder(home.queue))
            os.mkdir(self._name, 0o700, dir_fd=self._queue)
            stack.callback(self._remove)
            self.descriptor = stack.enter_context(open_folder(self._name, self._queue))
            self._make_folder("input")
            self._stack = stack.pop_all()

    def _make_folder(self, path: str) -> None:
        os.mkdir(path, 0o700, dir_fd=self.descriptor)
        self._folders.add(path)

    def _create(self, path: str, mode: int) -> BinaryIO:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self.descriptor)
        os.fchmod(descriptor, mode)
        return open(descriptor, "wb")

    def missing_folders(self, path: str) -> list[str]:
        """The folders that `create(path)` would have to make, outermost first."""
        parts = ["input", *path.split("/")]
        above = ("/".join(parts[:depth]) for depth in range(1, len(parts)))
        return [folder for folder in above if folder not in self._folders]

    def create(self, path: str, *, executable: bool = False, mtime: int = FIXED_MTIME) -> BinaryIO:
        """A new input file, at a path that has been checked. Raises FileExistsError if the name is in use."""
        for folder in self.missing_folders(path):
            self._make_folder(folder)
        self._mtimes[path] = mtime
        return self._create(f"input/{path}", 0o755 if executable else 0o644)

    def bring(self, transport: Transport, brought: Sequence[Brought]) -> Generator[int, None, None]:
        """Copy in earlier results, as `transport` gives them. Yields the bytes done, after each chunk."""
        if not brought:
            return
        with open_folder("input", self.descriptor) as folder:
            require_fit(survey(folder).files, brought)
        require_room(self._home.queue, sum(file.size for file in brought))
        done = 0
        for file in brought:
            # Made before its source is opened, so that `prune ID` either finds this copy or prevents it.
            with self.create(file.path, executable=file.result.executable) as copy:
                yield done
                for chunk in read_checked(transport, file):
                    yield (done := done + copy.write(chunk))

    def seal(self, request: Request, holder_file: bytes | None) -> None:
        """Write the request, and let the worker, another user in the queue's group, read and delete it.

        Each input file must have been closed, since it gets its time now.
        """
        for path, mtime in self._mtimes.items():
            os.utime(f"input/{path}", (mtime, mtime), dir_fd=self.descriptor)
        if holder_file is not None:
            with self._create(HOLDER_FILE, 0o644) as file:
                file.write(holder_file)
        with self._create(REQUEST_FILE, 0o644) as file:
            file.write(request.to_bytes() + b"\n")
            file.flush()
            # Its time is the entry's place in line. The kernel's own stamp is coarse, and two could tie.
            stamp = time.time_ns()
            for descriptor in (file.fileno(), self.descriptor):  # Lists go by the folder's.
                os.utime(descriptor, ns=(stamp, stamp))
            os.fsync(file.fileno())
        os.fsync(self.descriptor)
        group = os.fstat(self._queue).st_gid
        # The entry itself comes last, because from then on others can change what is inside.
        for folder in (*self._folders, "."):
            with suppress(PermissionError):
                os.chown(folder, -1, group, dir_fd=self.descriptor)
            os.chmod(folder, 0o775, dir_fd=self.descriptor)

    def publish(self, job_id: str) -> None:
        """Raises `IdTaken`."""
        require_free(self._home, job_id)
        try:
            os.rename(self._name, job_id, src_dir_fd=self._queue, dst_dir_fd=self._queue)
        except OSError as error:
            if error.errno in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EPERM):
                raise _taken(job_id) from None
            raise
        self._published = True
        os.fsync(self._queue)

    def _remove(self) -> None:
        if not self._published:
            # What others have made undeletable since `seal` is left for `appliance prune`.
            with suppress(OSError, RecursionError):
                shutil.rmtree(self._name, dir_fd=self._queue)

    def close(self) -> None:
        """Remove the entry, unless it was published."""
        self._stack.close()
