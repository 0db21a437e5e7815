"""How much waits in the queue, for totals and overviews. Nothing that is signed comes from here."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice

from appliance.client import queue
from appliance.core.job import Kind
from appliance.core.model import is_name
from appliance.home.layout import Home

# A queue of at most this many entries is counted for each caller.
SHORT_QUEUE = 100
# A file can change and keep its stamp, so each is parsed again after this many counts.
REREAD_COUNTS = 16


@dataclass(frozen=True)
class Count:
    """The queue at `time`."""

    time: float
    # When each request that waits for a signature was queued, and its id, oldest first.
    pending: list[tuple[float, str]]
    # Jobs that wait for a slot under a grant.
    granted: int
    # Whether it was made earlier, and not for this caller.
    is_kept: bool

    @property
    def oldest_seconds(self) -> float | None:
        return max(0.0, time.time() - self.pending[0][0]) if self.pending else None


class Backlog:
    """Counts the queue for each caller or, if it is long and someone calls `keep`, once for them all."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._kinds: dict[tuple[str, queue.Stamp | None], Kind | None] = {}
        self._counts, self._lock = count(), threading.Lock()
        self._kept: Count | None = None

    def read(self) -> Count:
        if (kept := self._kept) and self._is_long():
            return kept
        with self._lock:  # The first count to be kept may be under way.
            return self._kept if self._kept and self._is_long() else self._count(is_kept=False)

    def keep(self) -> None:
        """Count a long queue anew. After a fault no count is kept, so that callers meet the fault too."""
        fresh = None
        with self._lock:
            try:
                if self._is_long():
                    fresh = self._count(is_kept=True)
            finally:
                self._kept = fresh

    def _is_long(self) -> bool:
        with os.scandir(self._home.queue) as entries:
            return any(islice(entries, SHORT_QUEUE, None))

    def _count(self, *, is_kept: bool) -> Count:
        """Of each entry only its kind is remembered. All else about it is looked up each time."""
        home, started, turn = self._home, time.time(), next(self._counts)
        kinds, pending, granted = {}, [], 0
        with os.scandir(home.queue) as entries:
            for entry in entries:
                if not is_name(name := entry.name) or queue.is_admitted(home, name):
                    continue
                key = name, queue.request_stamp(home, name)
                is_known = key in self._kinds and (hash(name) + turn) % REREAD_COUNTS != 0
                kinds[key] = kind = self._kinds[key] if is_known else queue.read_heading(home.queue, name)[0]
                if kind == "job" and queue.has_holder_file(home, name):
                    granted += 1
                elif kind in (*queue.SIGNED_KINDS, None) and _is_pending(home, name):
                    with suppress(FileNotFoundError):
                        pending.append((entry.stat(follow_symlinks=False).st_mtime, name))
        self._kinds = kinds
        return Count(started, sorted(pending), granted, is_kept)


def _is_pending(home: Home, job_id: str) -> bool:
    return not queue.has_records(home, job_id) or queue.read_pending(home, job_id) is not None
