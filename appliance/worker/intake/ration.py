"""A bound on the work that nobody has signed for."""

import time

_SHARE = 0.1
_BURST_SECONDS = 1


class Ration:
    """Holds some work to a tenth of a core, once it has used a first second."""

    def __init__(self) -> None:
        self._paid_at = 0.0

    def charge(self, cpu_seconds: float) -> None:
        self._paid_at = max(self._paid_at, time.monotonic()) + cpu_seconds / _SHARE

    def is_used_up(self) -> bool:
        return self._paid_at - time.monotonic() > _BURST_SECONDS / _SHARE

    def is_whole(self) -> bool:
        return self._paid_at <= time.monotonic()
