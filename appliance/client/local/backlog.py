"""How much waits in the queue, for totals and overviews. Nothing that is signed comes from here."""

import os
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count, islice

from appliance.client.local import queue
from appliance.core.codes import Refusal
from appliance.core.job import Kind
from appliance.core.model import is_name
from appliance.home.layout import Home
from appliance.home.queue import read_request

# A queue of at most this many entries is counted for each caller.
SHORT_QUEUE = 100
# A file can change and keep its stamp, so each is parsed again after this many counts.
REREAD_COUNTS = 16


@dataclass(frozen=True)
class Count:
    """The queue at `time`."""

    time: float
    # When each request that takes a signature was queued, and its id, oldest first.
    pending: list[tuple[float, str]]
    # Jobs that wait for a slot under a grant.
    granted: int
    # Whether it was made earlier, and not for this caller.
    is_kept: bool
    pending_by: dict[str, list[tuple[float, str]]] = field(default_factory=dict)
    granted_by: Counter[str] = field(default_factory=Counter)
    # The ids for which a receipt waits now.
    signed: set[str] = field(default_factory=set)

    def of(self, submitter: str) -> "Count":
        """One submitter's part of it."""
        own = sorted(self.pending_by.get(submitter, []))
        return Count(self.time, own, self.granted_by[submitter], self.is_kept, signed=self.signed)

    @property
    def unsigned(self) -> list[float]:
        """When each of `pending` that has no receipt yet was queued."""
        return [queued for queued, job_id in self.pending if job_id not in self.signed]

    @property
    def oldest_seconds(self) -> float | None:
        return max(0.0, time.time() - unsigned[0]) if (unsigned := self.unsigned) else None


class Backlog:
    """Counts the queue for each caller or, if it is long and someone calls `keep`, once for them all."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._kinds: dict[tuple[str, queue.Stamp | None], tuple[Kind | None, str]] = {}
        self._counts, self._lock = count(), threading.Lock()
        self._kept: Count | None = None

    def read(self) -> Count:
        return replace(self._latest(), signed=queue.signed_ids(self._home))

    def _latest(self) -> Count:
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
        """Of each entry only its kind and its submitter are remembered. All else is looked up each time."""
        home, started, turn = self._home, time.time(), next(self._counts)
        kinds, pending, granted = {}, defaultdict(list), Counter[str]()
        with os.scandir(home.queue) as entries:
            for entry in entries:
                if not is_name(name := entry.name) or queue.is_admitted(home, name):
                    continue
                key = name, queue.request_stamp(home, name)
                is_known = key in self._kinds and (hash(name) + turn) % REREAD_COUNTS != 0
                kind, submitter = kinds[key] = self._kinds[key] if is_known else _read_kind(home, name)
                if kind == "job" and queue.has_holder_file(home, name):
                    granted[submitter] += 1
                elif kind in (*queue.SIGNED_KINDS, None) and _is_pending(home, name):
                    with suppress(FileNotFoundError):
                        pending[submitter].append((entry.stat(follow_symlinks=False).st_mtime, name))
        self._kinds = kinds
        return Count(started, sorted(chain(*pending.values())), granted.total(), is_kept, pending, granted)


def _read_kind(home: Home, job_id: str) -> tuple[Kind | None, str]:
    """With its submitter. A request that cannot be read has neither."""
    with suppress(Refusal):
        request = read_request(home.queue, job_id)
        return request.kind, request.submitter
    return None, ""


def _is_pending(home: Home, job_id: str) -> bool:
    return not queue.has_records(home, job_id) or queue.read_pending(home, job_id) is not None
