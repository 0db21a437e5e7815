"""The queue as the worker sees it: which ids wait, and each permit's tickets in the order they came.

Nothing here decides anything. An entry is read again only once it has changed.
"""

import heapq
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from appliance.core.codes import Code, Refusal
from appliance.core.grant import HolderSignature
from appliance.core.model import is_name
from appliance.home.files import is_marked, remove
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.published import standing_refusal
from appliance.home.queue import HOLDER_FILE, REQUEST_FILE, open_entry, read_holder_file, read_request
from appliance.worker.intake.ration import Ration
from appliance.worker.intake.timetable import AFTER_THE_CLOSING
from appliance.worker.permits.slots import Ticket

_SMALL_BYTES = 64 << 10
_SLICE_SECONDS = 0.02
_STRAYS = ""

log = logging.getLogger(__name__)


@dataclass
class _Entry:
    """`kind` is None until it has been read. Only an entry that could not be read has a `request_stamp`."""

    stamp: tuple[int, int]
    kind: str | None = None
    ticket: Ticket | None = None
    request_stamp: tuple[int, int] | None = None


@dataclass
class Lane:
    """One permit's tickets. They are admitted one at a time, so that their order is that of submission."""

    tickets: list[tuple[float, int, Ticket]] = field(default_factory=list)
    # How many there were when the dead ones were last dropped.
    live_tickets: int = 0
    rests_until: float = 0.0
    # Whether its first ticket was put off until after a timed closing.
    is_put_off: bool = False
    # Charged for each presentation that spends nothing.
    ration: Ration = field(default_factory=Ration)


class Queue:
    """Belongs to the dispatcher's thread."""

    def __init__(self, home: Home, on_job: Callable[[str], object]) -> None:
        """`on_job` is told the route of each job that appears."""
        self._home, self._on_job = home, on_job
        self.entries: dict[str, _Entry] = {}
        self._unread: dict[str, None] = {}
        self._large: dict[str, None] = {}
        self._large_ration = Ration()
        self._lanes: dict[str, Lane] = {}
        # The lanes of plans that are not opened yet. Each is left alone until it or its plan changes,
        # or a scan finds the plan rejected or cancelled.
        self._early: dict[str, Lane] = {}
        # Anyone can queue a plan and reject it, so the lanes of all unopened plans share one ration.
        self._unopened_ration = Ration()
        self._order = itertools.count()

    def scan(self) -> None:
        self.notice({*os.listdir(self._home.queue), *self.entries})
        for name in [name for name in self._early if plan_called_off(self._home, name)]:
            self._wake(name)

    def notice(self, names: Iterable[str]) -> None:
        """Look at entries that may have come, changed or gone."""
        for name in filter(is_name, names):
            try:
                status = (self._home.queue / name).lstat()
            except FileNotFoundError:
                self.entries.pop(name, None)
                self._wake(name)
                continue
            stamp, known = (status.st_ino, status.st_ctime_ns), self.entries.get(name)
            mended = known and known.request_stamp and known.request_stamp != self._request_stamp(name)
            if not known or known.stamp != stamp or mended:
                self.entries[name], self._unread[name] = _Entry(stamp), None

    def _request_stamp(self, name: str) -> tuple[int, int]:
        """The size of an entry's `job.json`, and the time that is its place in line."""
        with suppress(Refusal, OSError), open_entry(self._home.queue, name) as entry:
            status = os.lstat(REQUEST_FILE, dir_fd=entry)
            return status.st_size, status.st_mtime_ns
        return 0, 0

    def read_some(self) -> bool:
        """Read new entries for a moment, the large ones within a ration. Returns whether more are left."""
        end = time.monotonic() + _SLICE_SECONDS
        while self._unread and time.monotonic() < end:
            name, _ = self._unread.popitem()
            if (stamp := self._request_stamp(name))[0] > _SMALL_BYTES:
                self._large[name] = None
            else:
                self._read(name, stamp)
        if self._large and not self._large_ration.is_used_up():
            del self._large[name := next(iter(self._large))]
            started = time.thread_time()
            self._read(name, self._request_stamp(name))
            self._large_ration.charge(time.thread_time() - started)
        return bool(self._unread)

    def _read(self, name: str, stamp: tuple[int, int]) -> None:
        if not (entry := self.entries.get(name)):
            return
        self._wake(name)
        try:
            request = read_request(self._home.queue, name)
            holder_file = read_holder_file(self._home.queue, name) if request.kind == "job" else None
        except (Refusal, OSError):
            entry.kind, entry.request_stamp = "unreadable", stamp
            return
        entry.kind = request.kind
        if request.kind in ("job", "grant"):
            self._on_job(request.route)
        if request.kind in ("candidate", "close"):
            entry.ticket = Ticket(name, request.kind, request.route, request.submitter)
        elif holder_file is not None:
            entry.ticket = Ticket(name, "job", _grant_named_in(holder_file), holder_file=holder_file)
        if entry.ticket:
            self._line_up(entry.ticket, stamp[1])

    def _line_up(self, ticket: Ticket, submitted: float) -> None:
        self._wake(name := self._lane_of(ticket))
        lane = self._lanes.setdefault(name, Lane())
        heapq.heappush(lane.tickets, (submitted, next(self._order), ticket))
        # An entry that is renamed away and back leaves a dead ticket, which may never reach the head.
        if len(lane.tickets) > 2 * lane.live_tickets:
            lane.tickets = sorted(each for each in lane.tickets if self._is_live(each[2]))
            lane.live_tickets = len(lane.tickets)

    def _wake(self, name: str) -> None:
        if name in self._early:
            self._lanes[name] = self._early.pop(name)

    def _lane_of(self, ticket: Ticket) -> str:
        """Tickets for permits that do not exist share one lane, or each invented name would have a ration."""
        name = ticket.permit_id
        return name if name and (self._is_plan(name) or self._was_opened(name)) else _STRAYS

    def _is_plan(self, name: str) -> bool:
        return name in self.entries and self.entries[name].kind in ("climb", None)

    def _was_opened(self, name: str) -> bool:
        return self._home.climb(name).exists() or self._home.grant(name).opened.exists()

    def _is_unopened_plan(self, name: str) -> bool:
        return self._is_plan(name) and not self._was_opened(name)

    def _has_ended(self, name: str) -> bool:
        """Whether its tickets can run nothing: it is a called-off plan, a closed climb or a revoked grant."""
        home = self._home
        if self._is_unopened_plan(name):
            return plan_called_off(home, name) is not None
        return name != _STRAYS and (
            home.climb_attestation(name).exists() or home.grant(name).revoked.exists()
        )

    def _is_live(self, ticket: Ticket) -> bool:
        entry = self.entries.get(ticket.id)
        return entry is not None and entry.ticket is ticket

    def next_ticket(self, *, only_ended: bool = False) -> tuple[Lane, Ticket] | None:
        """The oldest ticket of the permit whose turn it is. Its lane then rests until `done`."""
        if self._unread:  # One of them may be older.
            return None
        for name, lane in list(self._lanes.items()):
            if lane.rests_until > time.monotonic() or (lane.is_put_off and not self._has_ended(name)):
                continue
            if not (ticket := self._head_of(name, lane)):
                if lane.ration.is_whole() or lane.ration is self._unopened_ration:
                    del self._lanes[name]
                continue
            if is_unopened := self._is_unopened_plan(name):
                lane.ration = self._unopened_ration
            elif lane.ration is self._unopened_ration:
                lane.ration = Ration()
            if is_unopened and (lane.ration.is_used_up() or not self._has_ended(name)):
                self._early[name] = self._lanes.pop(name)
            elif not lane.ration.is_used_up() and (not only_ended or self._has_ended(name)):
                self._lanes[name] = self._lanes.pop(name)  # to the back of the line
                lane.rests_until = float("inf")
                return lane, ticket
        return None

    def _head_of(self, name: str, lane: Lane) -> Ticket | None:
        """A lane's first ticket, less those that are gone, or whose plan has come or gone since."""
        while lane.tickets:
            submitted, _, ticket = lane.tickets[0]
            if self._is_live(ticket) and self._lane_of(ticket) == name:
                return ticket
            heapq.heappop(lane.tickets)
            if self._is_live(ticket):
                self._line_up(ticket, submitted)
        return None

    def done(self, lane: Lane, ticket: Ticket, retry: float | None) -> None:
        """The ticket has been answered, or else is to be tried again in `retry` seconds."""
        lane.is_put_off = retry == AFTER_THE_CLOSING
        lane.rests_until = 0 if lane.is_put_off else time.monotonic() + (retry or 0)
        if retry is None and self._is_live(ticket):
            self.entries[ticket.id].ticket = None

    def resume(self) -> None:
        """Give their turns again to the lanes that were put off until after a timed closing."""
        for lane in self._lanes.values():
            lane.is_put_off = False


def plan_called_off(home: Home, plan_id: str) -> Code | None:
    """JOB_CANCELLED or JOB_REJECTED, if that is where a queued plan stands."""
    if is_marked(home.cancelled / plan_id):
        return Code.JOB_CANCELLED
    if home.job(plan_id).admission.exists():
        return None  # The id is that of something that ran, whose verdict may be too large to read here.
    with suppress(Damaged):  # The patrol mends it.
        if (latest := standing_refusal(home, plan_id)) and latest.code is Code.JOB_REJECTED:
            return latest.code
    return None


def _grant_named_in(holder_file: bytes) -> str:
    try:
        return HolderSignature.parse(holder_file).statement.grant_id
    except Refusal:
        return ""


def clear_if_finished(home: Home, job_id: str) -> None:
    """Delete a queue entry whose id has its final verdict. The outbox holds the copy that counted."""
    folder = home.job(job_id)
    if not os.path.exists(folder.verdict):
        return
    if folder.admission.exists():
        _discard(home, job_id)
    else:
        _discard_ticket(home, job_id)


def clear_refused(home: Home, ticket: Ticket) -> None:
    """A job that its grant refused stays, to wait for a person. A climb's ticket goes."""
    if ticket.permit_kind == "climb":
        _discard_ticket(home, ticket.id)
    else:
        drop_holder_file(home, ticket.id)


def drop_holder_file(home: Home, job_id: str) -> None:
    with suppress(Refusal, OSError), open_entry(home.queue, job_id) as entry:
        os.unlink(HOLDER_FILE, dir_fd=entry)


def _discard_ticket(home: Home, name: str) -> None:
    """Unless something that an operator could sign has taken its place."""
    with suppress(Refusal):
        if read_request(home.queue, name).kind not in ("candidate", "close"):
            return
    _discard(home, name)


def _discard(home: Home, name: str) -> None:
    # Moved out of sight first, so that nobody reads half of it, even if its owner left it undeletable.
    spent = home.queue / f".spent-{os.urandom(8).hex()}"
    with suppress(FileNotFoundError):
        os.rename(home.queue / name, spent)
    try:
        remove(spent)
    except OSError as error:
        log.warning("queue/%s is left for `appliance prune`: %s", spent.name, error)
