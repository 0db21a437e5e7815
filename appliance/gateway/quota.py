"""How much the queue may hold, counting the uploads that are still arriving."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from appliance.client.local.backlog import SHORT_QUEUE
from appliance.core.grant import MAX_HOLDER_BYTES
from appliance.core.job import MAX_FILES, MAX_INPUT_BYTES, MAX_REQUEST_BYTES, check_path
from appliance.core.model import is_name
from appliance.gateway.pace import Pace
from appliance.gateway.problems import Denied
from appliance.gateway.settings import GatewayLimits
from appliance.home.tree import BadTree, open_folder, open_root, survey

# What each file and folder counts for besides its bytes, so that empty files are not free.
NAME_COST = 4096
_MAX_BYTES = MAX_INPUT_BYTES + MAX_REQUEST_BYTES + MAX_HOLDER_BYTES


def _check_entry_path(path: str) -> None:
    check_path(path.removeprefix("input/"))


def _measure(name: str, queue: int) -> int:
    """What an entry counts for. One that could never run, or that vanishes meanwhile, counts for its name.

    Whoever writes to the queue directly can put anything there, so the walk has a job's own caps.
    """
    try:
        with open_root(name, queue) as entry:
            # Beside a job's files there are `input/`, `job.json` and `holder.sig`.
            found = survey(entry, max_files=MAX_FILES + 3, max_bytes=_MAX_BYTES, check=_check_entry_path)
    except BadTree:
        return NAME_COST
    return found.size + (found.entries + 1) * NAME_COST


class Quota:
    """One lock covers every change, so two uploads can never both take the last of the room."""

    def __init__(self, queue: Path) -> None:
        self._queue = queue
        self._lock = threading.RLock()
        self._sizes: dict[tuple[str, int, int], int] = {}
        self._arriving: dict[object, int] = {}
        self._bytes = self._entries = 0
        self._pace = Pace(0.1)

    def _recount(self) -> None:
        sizes = {}
        with open_folder(self._queue) as queue, os.scandir(queue) as listing:
            for entry in listing:
                if is_name(entry.name):
                    with suppress(FileNotFoundError):
                        key = (entry.name, entry.inode(), entry.stat(follow_symlinks=False).st_mtime_ns)
                        sizes[key] = self._sizes.get(key) or _measure(entry.name, queue)
        self._sizes = sizes
        self._bytes = sum(sizes.values()) + sum(self._arriving.values())
        self._entries = len(sizes) + len(self._arriving)

    def _require(self, size: int, entries: int, limits: GatewayLimits) -> None:
        if self._entries + entries > limits.queue_entries:
            full = f"{limits.queue_entries} requests (queue_entries)"
        elif self._bytes + size > limits.queue_bytes:
            full = f"{limits.queue_bytes} bytes (queue_bytes)"
        else:
            return
        raise Denied(
            429, f"there is no room in the queue, which may hold {full}; try again once jobs have run"
        )

    def check(self, size: int, limits: GatewayLimits) -> None:
        """Refuse unless a request of `size` would fit. A long queue that has room is recounted at a pace."""
        with self._lock:
            is_full = self._entries >= limits.queue_entries or self._bytes + size > limits.queue_bytes
            if is_full or self._entries <= SHORT_QUEUE or not self._pace.rest_left():
                self._pace.run(self._recount)
            self._require(size, 1, limits)

    def begin(self, upload: object, expected: int, limits: GatewayLimits) -> None:
        """Take a place. Bytes are charged as they come, so that a promise of them holds no room."""
        with self._lock:
            self.check(expected, limits)
            self._arriving[upload] = 0
            self._entries += 1

    def charge(self, upload: object, size: int, limits: GatewayLimits, discard: Callable[[], None]) -> None:
        """An upload that does not fit is discarded at once, so that its rivals do not all fail with it."""
        with self._lock:
            if self._bytes + size > limits.queue_bytes:
                self._recount()
            try:
                self._require(size, 0, limits)
            except Denied:
                discard()
                self.release(upload)
                raise
            self._arriving[upload] += size
            self._bytes += size

    def keep(self, upload: object, publish: Callable[[], None]) -> None:
        """Publish an upload, with no recount between its rename and the end of its reservation."""
        with self._lock:
            publish()
            del self._arriving[upload]

    def release(self, upload: object) -> None:
        """Give back the room of an upload that was not kept."""
        with self._lock:
            if upload in self._arriving:
                self._bytes -= self._arriving.pop(upload)
                self._entries -= 1
