"""Work that no caller can make the gateway do more of."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

import anyio
from anyio.to_thread import run_sync

_T = TypeVar("_T")

_LONGEST_REST_SECONDS = 30


class Pace:
    """Holds work that grows with the queue to a share of a core, but puts it off for at most 30 seconds."""

    def __init__(self, share: float) -> None:
        self._share, self._due_at = share, 0.0

    def run(self, work: Callable[[], _T]) -> _T:
        started = time.thread_time()
        try:
            return work()
        finally:
            rest = (time.thread_time() - started) / self._share
            self._due_at = time.monotonic() + min(rest, _LONGEST_REST_SECONDS)

    def rest_left(self) -> float:
        return max(0.0, self._due_at - time.monotonic())


class Shared(Generic[_T]):
    """Work for callers with no token. It has a thread of its own, and all who wait share its next result."""

    def __init__(self, work: Callable[[], _T]) -> None:
        self._work = work
        self._turn, self._thread = anyio.Lock(), anyio.CapacityLimiter(1)
        self._begun = 0
        self._latest: tuple[int, _T] | None = None

    async def get(self) -> _T:
        """A result that was begun after this call."""
        asked_after = self._begun
        async with self._turn:
            if not self._latest or self._latest[0] <= asked_after:
                self._begun += 1
                self._latest = self._begun, await run_sync(self._work, limiter=self._thread)
            return self._latest[1]
