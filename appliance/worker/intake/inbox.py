"""The inbox: which receipts are waiting, and in what order they get their turn.

Nothing here decides anything. It only keeps a flood of junk from standing in front of a real receipt.
"""

import heapq
import itertools
import os
import time
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from appliance.core.canonical import digest_bytes
from appliance.core.codes import Code, Refusal
from appliance.core.receipt import MAX_RECEIPT_BYTES, Unfinished, parse_receipt
from appliance.home.bounded import TooLong, read_bounded
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.home.tree import open_folder, open_regular
from appliance.worker.intake.timetable import AFTER_THE_CLOSING

RECEIPT, REJECTION, CANCELLATION = ".receipt", ".rejection", ".cancellation"
KEPT_REFUSED = 1000
KEPT_REFUSED_BYTES = 64 << 20
_RECHECK_SECONDS, _FAULT_SECONDS = 0.25, 2
_SLICE_SECONDS = 0.02

Stamp = tuple[int, int, int]


@dataclass(frozen=True)
class Arrival:
    """A file as it was at one moment. `unreadable` is the refusal for one whose bytes cannot be had."""

    name: str
    stamp: Stamp
    data: bytes
    unreadable: Refusal | None
    arrived: float

    @property
    def shown_name(self) -> str:
        return os.fsencode(self.name).decode(errors="backslashreplace")

    @property
    def claim(self) -> str:
        """The same for every worker and after a restart, and different if the file is dropped again."""
        return digest_bytes(repr((self.name, self.stamp)).encode() + self.data)


class Inbox:
    """All but `read`, `discard`, `set_aside` and `trim` belong to the dispatcher's thread."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._arrived: dict[str, float] = {}
        self._unsorted: deque[str] = deque()
        self._likely: list[tuple[tuple[int, int], int, str]] = []
        self._rest: deque[str] = deque()
        self._notices: deque[str] = deque()
        # By file: the queued job that it names.
        self._named: dict[str, str] = {}
        self._later: list[tuple[float, str]] = []
        self._after_closing: list[str] = []
        self._growing: dict[str, tuple[Stamp, float]] = {}
        self._alike: Counter[int] = Counter()
        self._order = itertools.count()
        self._set_aside = itertools.count(1)

    def __len__(self) -> int:
        return len(self._arrived)

    def notice(self, names: Iterable[str], queued: Collection[str]) -> None:
        for name in names:
            is_ours = name.endswith((RECEIPT, REJECTION, CANCELLATION)) and not name.startswith(".")
            if is_ours and name not in self._arrived:
                self._arrived[name] = time.monotonic()
                stem = name.rpartition(".")[0]
                if stem in queued or stem.rpartition(".")[0] in queued:
                    self._unsorted.appendleft(name)
                else:
                    self._unsorted.append(name)

    def sort(self, queued: Collection[str], settle_seconds: int) -> bool:
        """Look at a few new files. Returns whether more are left."""
        while self._later and self._later[0][0] <= time.monotonic():
            self._unsorted.append(heapq.heappop(self._later)[1])
        end = time.monotonic() + _SLICE_SECONDS
        while self._unsorted and time.monotonic() < end:
            name = self._unsorted.popleft()
            try:
                if arrival := self.read(name):
                    self._place(arrival, queued, settle_seconds)
                else:
                    self.forget(name)
            except Exception:
                self.postpone(name, _FAULT_SECONDS)  # or nothing would ever look at it again
                raise
        return bool(self._unsorted)

    def _place(self, arrival: Arrival, queued: Collection[str], settle_seconds: int) -> None:
        name = arrival.name
        if not name.endswith(RECEIPT):
            return self._notices.append(name)
        try:
            signed = parse_receipt(arrival.data)
        except Refusal as refusal:
            if isinstance(refusal, Unfinished) and not arrival.unreadable:
                stamp, since = self._growing.get(name, (None, 0.0))
                if stamp != arrival.stamp:
                    self._growing[name] = stamp, since = arrival.stamp, time.monotonic()
                if time.monotonic() - since < settle_seconds:
                    return self.postpone(name, _RECHECK_SECONDS)
            return self._rest.append(name)
        self._growing.pop(name, None)
        job_id = signed.receipt.job_id
        if job_id in queued:
            self._named[name] = job_id
        elif not (signed.receipt.release and self._home.held_results(job_id).exists()):
            return self._rest.append(name)
        # Copies of one signature, and then receipts for one job, queue behind their own kind.
        keys = hash(signed.signatures), hash(job_id)
        self._alike.update(keys)
        return heapq.heappush(
            self._likely, ((self._alike[keys[0]], self._alike[keys[1]]), next(self._order), name)
        )

    def next_likely(self) -> str | None:
        """A file that looks like an answer to a queued job, or to held results."""
        if not self._likely:
            self._alike.clear()
            return None
        return heapq.heappop(self._likely)[2]

    def next_other(self) -> str | None:
        return self._rest.popleft() if self._rest else None

    def next_notice(self) -> str | None:
        return self._notices.popleft() if self._notices else None

    def signed_jobs(self) -> list[str]:
        """From any thread: the queued ids that waiting receipts name."""
        return list(dict.fromkeys(self._named.copy().values()))

    def postpone(self, name: str, seconds: float) -> None:
        if seconds == AFTER_THE_CLOSING:
            self._after_closing.append(name)
        else:
            heapq.heappush(self._later, (time.monotonic() + seconds, name))

    def resume(self) -> None:
        """Line up again what was put off until after a timed closing."""
        self._unsorted.extendleft(reversed(self._after_closing))
        self._after_closing.clear()

    def forget(self, name: str) -> None:
        self._arrived.pop(name, None)
        self._growing.pop(name, None)
        self._named.pop(name, None)

    def has_settled(self, arrival: Arrival) -> bool:
        """Whether an unfinished file is still the one that was waited for."""
        return self._growing.get(arrival.name, (None,))[0] == arrival.stamp

    def _stamp(self, name: str) -> Stamp | None:
        try:
            status = (self._home.inbox / name).lstat()
        except FileNotFoundError:
            return None
        return status.st_ino, status.st_size, status.st_ctime_ns

    def still_holds(self, arrival: Arrival) -> bool:
        return self._stamp(arrival.name) == arrival.stamp

    def read(self, name: str) -> Arrival | None:
        """None if it is gone."""
        data, unreadable = b"", None
        if not (stamp := self._stamp(name)):
            return None
        try:
            with open_regular(self._home.inbox / name) as file:
                data = read_bounded(file, MAX_RECEIPT_BYTES)
        except TooLong:
            data = bytes(MAX_RECEIPT_BYTES + 1)  # Only its size counts, and step 2 is what refuses that.
        except FileNotFoundError:
            return None
        except OSError as error:
            cause = f"it cannot be read ({error.strerror})"
            unreadable = Refusal(
                Code.RECEIPT_MALFORMED, cause, "drop a regular file that the worker may read"
            )
        return Arrival(name, stamp, data, unreadable, self._arrived.get(name, time.monotonic()))

    def discard(self, arrival: Arrival) -> None:
        """Delete a spent receipt. Whatever has taken its name meanwhile gets its own answer."""
        if self.still_holds(arrival):
            with suppress(OSError):
                os.unlink(self._home.inbox / arrival.name)

    def _hide(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.rename(self._home.inbox / name, self._home.inbox / f".refused-{os.urandom(8).hex()}")

    @contextmanager
    def _refused_folder(self) -> Iterator[int]:
        """The descriptor of `refused/`. Others can swap that name at any time, so its path is never used."""
        name = self._home.refused.name
        with open_folder(self._home.inbox) as inbox, ExitStack() as stack:
            try:
                refused = stack.enter_context(open_folder(name, inbox))
                if not os.access(".", os.W_OK | os.X_OK, dir_fd=refused):
                    raise PermissionError
            except OSError:
                self._hide(name)
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=inbox)
                refused = stack.enter_context(open_folder(name, inbox))
            yield refused

    def set_aside(self, arrival: Arrival) -> None:
        """Move a refused file to `refused/`, where nothing retries it."""
        if not self.still_holds(arrival):
            return
        try:
            with self._refused_folder() as refused:
                name = arrival.name
                if os.access(name, os.F_OK, dir_fd=refused, follow_symlinks=False):
                    name = f"{time.time_ns()}-{name[-50:]}"
                os.rename(self._home.inbox / arrival.name, name, dst_dir_fd=refused)
        except OSError:  # Another user's folder can be renamed, but not moved.
            self._hide(arrival.name)
        if next(self._set_aside) % 100 == 0 or arrival.stamp[1] > MAX_RECEIPT_BYTES:
            self.trim()

    def trim(self) -> None:
        """Keep only the latest refused files."""
        with suppress(OSError), self._refused_folder() as refused:
            found = [(entry.stat(follow_symlinks=False), entry.name) for entry in os.scandir(refused)]
            room = KEPT_REFUSED_BYTES
            for count, (status, name) in enumerate(sorted(found, key=lambda pair: -pair[0].st_ctime_ns)):
                if count < KEPT_REFUSED and status.st_size <= room:
                    room -= status.st_size
                else:
                    with suppress(OSError):
                        remove(name, refused)
