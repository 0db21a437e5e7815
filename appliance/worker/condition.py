"""What is wrong with this worker just now, and whether receipts should wait because of it."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from appliance.core.codes import Busy, Code, Refusal, Unavailable
from appliance.core.published import Part, WorkerStatus
from appliance.home.files import write_atomic
from appliance.home.layout import Home
from appliance.home.room import MIN_FREE_BYTES

JUMP_SECONDS = 30
# How long after a jump the clock is distrusted, unless it jumps back.
JUMP_HOLD_SECONDS = 20
_REMEMBER_SECONDS = 4
_BLOCKING = {"engine", "database", "disk", "clock"}

log = logging.getLogger(__name__)


def storage_fault(error: OSError, what: str = "the worker's storage failed") -> Unavailable:
    """This is published, so a path is cut short inside `state/`, where a job may have chosen the name."""
    above, state, below = str(error.filename or "").partition("/state/")
    place = f": {above}{state}{below.partition('/')[0]}" if os.path.isabs(above) else ""
    return Unavailable("disk", f"{what}: {error.strerror or type(error).__name__}{place}")


def _clock_offset() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


class Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._offset = _clock_offset()
        self._jumped_at: float | None = None

    def check(self) -> None:
        """Expiry and deadlines cannot be undone, so they are not judged by a clock that has just leapt."""
        with self._lock:
            jump = _clock_offset() - self._offset
            if abs(jump) > JUMP_SECONDS:
                self._jumped_at = self._jumped_at or time.monotonic()
                if time.monotonic() - self._jumped_at < JUMP_HOLD_SECONDS:
                    raise Unavailable(
                        "clock", f"the clock jumped by {jump:+.0f} s; receipts wait until it has settled"
                    )
            self._offset, self._jumped_at = self._offset + jump, None


class Condition:
    def __init__(self, clock: Clock) -> None:
        self._lock, self._clock = threading.Lock(), clock
        self._found: dict[str, tuple[Part, str]] = {}
        self._reported: dict[Part, tuple[str, float]] = {}

    @contextmanager
    def probing(self, probe: str) -> Iterator[None]:
        """A failure in the block stands as a problem until the same probe next passes."""
        problem: tuple[Part, str] | None = None
        try:
            yield
        except Unavailable as error:
            problem = cast(Part, error.part), str(error)
        except Refusal as refusal:
            problem = "ledger" if refusal.code is Code.LEDGER_DAMAGED else "trust_root", str(refusal)
        except OSError as error:
            problem = "disk", str(storage_fault(error))
        except Exception as error:
            log.exception("a fault in the worker's %s", probe)
            problem = "worker", f"a fault ({type(error).__name__}) in its {probe}; see the worker's log"
        with self._lock:
            before = self._found.pop(probe, None)
            self._found |= {probe: problem} if problem else {}
        if problem and problem != before:
            log.warning("%s: %s", *problem)
        elif before and not problem:
            log.info("%s: well again", before[0])

    def report(self, error: Unavailable) -> None:
        """A failure met by one receipt. It is shown for a while, and holds no other receipt back."""
        if isinstance(error, Busy):
            return
        part = cast(Part, error.part)
        if self.problems().get(part) is None:
            log.warning("%s: %s", part, error)
        with self._lock:
            self._reported[part] = str(error), time.monotonic() + _REMEMBER_SECONDS

    def problems(self) -> dict[Part, str]:
        with self._lock:
            recent = {
                part: text for part, (text, until) in self._reported.items() if until > time.monotonic()
            }
            return recent | dict(self._found.values())

    def is_blocked(self) -> bool:
        with self.probing("clock"):
            self._clock.check()
        with self._lock:
            return any(part in _BLOCKING for part, _ in self._found.values())


def check_disk(home: Home) -> None:
    for folder in (home.inbox, home.outbox, home.state):
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            raise Unavailable(
                "disk", f"{folder} is missing or not writable; it must belong to the worker's user"
            )
    for folder in (home.state, home.outbox):
        if (free := shutil.disk_usage(folder).free) < MIN_FREE_BYTES:
            raise Unavailable(
                "disk", f"{folder} has {free >> 20} MiB free; make room, as with `appliance prune`"
            )


class Heartbeat:
    """One file of one size, rewritten in place if it cannot be replaced: a full disk must not silence it."""

    _SIZE = 4096

    def __init__(self, home: Home, name: str) -> None:
        self._path, self._draft = home.workers / f"{name}.json", home.workers / f".{name}.draft"

    def write(self, status: WorkerStatus) -> None:
        data = status.model_dump_json().encode()
        try:
            self._path.parent.mkdir(exist_ok=True)
            write_atomic(self._path, data.ljust(self._SIZE), durable=False, draft=self._draft)
        except OSError:
            data = status.model_copy(update={"signed_jobs": []}).model_dump_json().encode()
            with self._path.open("r+b") as file:
                file.write(data.ljust(os.fstat(file.fileno()).st_size))
