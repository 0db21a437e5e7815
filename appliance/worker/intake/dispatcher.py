"""One thread that notices what arrives and hands it to free slots. File events only make it look sooner."""

import logging
import os
import select
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from inotify_simple import INotify, flags  # type: ignore[import-untyped]

from appliance.core.codes import Refusal, Unavailable
from appliance.core.settings import Settings
from appliance.home.layout import Home
from appliance.ledger.transaction import Spend
from appliance.worker.condition import Condition, storage_fault
from appliance.worker.intake.handlers import Handlers
from appliance.worker.intake.inbox import Inbox
from appliance.worker.intake.queue import Lane, Queue
from appliance.worker.intake.ration import Ration
from appliance.worker.intake.timetable import AFTER_THE_CLOSING, Timetable, TooLong
from appliance.worker.permits.slots import NotYet, Presentation, Ticket

POLL_SECONDS = 0.25
_SOON_SECONDS, _RETRY_SECONDS, _STUCK_SECONDS = 0.1, 1, 30
_QUEUE_SCAN_SHARE, _INBOX_SCAN_SHARE = 0.004, 0.1

log = logging.getLogger(__name__)

Handler = Callable[[Callable[[str], object]], None]
# By slot: the id of what runs there, or None until its spend.
Slots = dict[object, str | None]


def watch(home: Home) -> tuple[INotify, int] | None:
    """A source of file events, and the number that those of the queue carry."""
    try:
        events = INotify(nonblocking=True)
        events.add_watch(home.inbox, flags.CLOSE_WRITE | flags.MOVED_TO)
        return events, events.add_watch(home.queue, flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE)
    except OSError as error:
        log.info("no file events (%s), so arrivals are found by polling", error)
        return None


class Dispatcher:
    def __init__(
        self,
        home: Home,
        inbox: Inbox,
        queue: Queue,
        handlers: Handlers,
        timetable: Timetable,
        condition: Condition,
        settings: Settings,
    ) -> None:
        self.settings = settings
        self.stopping = False
        self.slots: Slots = {}
        # The one ticket in hand that can run nothing, and so is given no slot.
        self._slotless: Slots = {}
        self._home, self._inbox, self._queue = home, inbox, queue
        self._handlers, self._timetable, self._condition = handlers, timetable, condition
        self._threads = ThreadPoolExecutor(258, "slot")
        self._messages: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._bell = os.eventfd(0, os.EFD_NONBLOCK)
        self._events: INotify | None
        self._events, self._queue_watch = watch(home) or (None, 0)
        self._turns = deque(
            [self._start_likely, self._start_comparison, self._start_ticket, self._start_other]
        )
        # By climb: the next run of each comparison that waits for a slot, in turn, and of each that has one.
        self._comparisons: dict[str, Ticket] = {}
        self._comparing: dict[str, Ticket] = {}
        # The climbs whose comparisons were put off until after a timed closing.
        self._put_off: set[str] = set()
        # By claim: the runs that have been taken over, each with its ticket if it has one.
        self._resumed: dict[str, Ticket | None] = {}
        self._own_slotless: list[Ticket] = []
        self._other_is_busy = self._notice_is_busy = False
        self._inbox_scan_at = self._queue_scan_at = 0.0

    def tell(self, message: Callable[[], object]) -> None:
        """From any thread, or a signal handler: have the dispatcher's thread call this."""
        self._messages.put(message)
        os.eventfd_write(self._bell, 1)

    def stop(self) -> None:
        self.tell(lambda: setattr(self, "stopping", True))

    def run(self) -> None:
        """Returns once it has been stopped and the last running job has its verdict."""
        while not self._is_done():
            more = False
            with self._condition.probing("inbox"):
                self._hear_messages()
                self._reserve()
                # Reading takes CPU, so agents could slow whichever timed run they chose.
                if not self.is_timing():
                    self._look()
                    more = self._queue.read_some()
                if time.monotonic() >= self._inbox_scan_at:
                    self._inbox_scan_at = _scan(self._scan_inbox, _INBOX_SCAN_SHARE)
                more |= self._inbox.sort(self._queue.entries, self.settings.settle_seconds)
            self._start_notice()
            if not (self._condition.is_blocked() or self.is_draining()):
                self._fill_slots()
                self._start_slotless()
            if not more and not self._is_done():
                self._sleep()
        self._threads.shutdown()

    def _is_done(self) -> bool:
        return self.stopping and not (self.slots or self._slotless)

    def _sleep(self) -> None:
        waiting = select.poll()
        waiting.register(self._bell, select.POLLIN)
        if self._events and not self.is_timing():
            waiting.register(self._events, select.POLLIN)
        waiting.poll(1000 * (_SOON_SECONDS if self._inbox else POLL_SECONDS))

    def _hear_messages(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self._bell)
        with suppress(Empty):
            while True:
                self._messages.get_nowait()()

    def _look(self) -> None:
        events = self._events.read(timeout=0) if self._events else []
        self._queue.notice(event.name for event in events if event.wd == self._queue_watch)
        if time.monotonic() >= self._queue_scan_at or any(event.mask & flags.Q_OVERFLOW for event in events):
            self._queue_scan_at = _scan(self._queue.scan, _QUEUE_SCAN_SHARE)
        self._inbox.notice(
            (event.name for event in events if event.wd != self._queue_watch), self._queue.entries
        )

    def _scan_inbox(self) -> None:
        self._inbox.notice(os.listdir(self._home.inbox), self._queue.entries)

    def is_draining(self) -> bool:
        return self.stopping or os.path.lexists(self._home.drain_marker)

    def is_timing(self) -> bool:
        """From any thread: whether a timed closing has the worker to itself."""
        tickets = *self._comparing.copy().values(), *self._resumed.copy().values()
        return any(ticket and ticket.runs_alone for ticket in tickets)

    def waiting_closings(self) -> list[Ticket]:
        """From any thread: the next run of each timed closing that waits to have the worker to itself."""
        return [ticket for ticket in self._comparisons.copy().values() if ticket.runs_alone]

    def _reserve(self) -> None:
        self._timetable.is_reserved = self.is_timing() or bool(self.waiting_closings())
        if not self._timetable.is_reserved:
            self._inbox.resume()
            self._queue.resume()
            self._put_off.clear()

    def _fill_slots(self) -> None:
        if self.is_timing():
            return
        # Once a timed closing waits for no signed work, nothing is taken up, so junk cannot keep it waiting.
        if (timed := self.waiting_closings()) and not self._timetable.running():
            if not (self.slots or self._slotless):
                self._compare(timed[0])
            return
        idle = 0
        while idle < len(self._turns) and len(self.slots) < self.settings.slots:
            idle = 0 if self._turns[0]() else idle + 1
            self._turns.rotate(-1)

    def _start_notice(self) -> None:
        """Rejections and cancellations run nothing, so they need no slot. They are taken one at a time."""
        if self._notice_is_busy or not (name := self._inbox.next_notice()):
            return

        def done(retry: float | None) -> None:
            self._notice_is_busy = False
            self._file_done(name, retry)

        self._notice_is_busy = True
        self._threads.submit(
            lambda: self.tell(partial(done, self._try(partial(self._handlers.notice, name))))
        )

    def _start_slotless(self) -> None:
        """A climb's end, and a ticket whose permit has ended, run nothing. They go one at a time."""
        if self._slotless or self.is_timing() or os.path.lexists(self._home.pause_marker):
            return
        if self._own_slotless:
            # One that must wait is offered again.
            handler = partial(self._present_slotless, self._own_slotless.pop(0))
            self._start(self._slotless, handler, lambda retry: None)
        elif turn := self._queue.next_ticket(only_ended=True):
            self._present(*turn, self._slotless)

    def _present_slotless(self, ticket: Ticket, on_spent: Callable[[str], object]) -> None:
        if ticket.kind == "close":
            self._handlers.ticket(ticket, time.monotonic(), on_spent)
        else:
            # Only this very ticket, which is cancelled. Any other could start a sandbox.
            self._handlers.comparison(ticket, lambda run: run == ticket)
            self._handlers.climb_moved.set()

    def _start_likely(self) -> bool:
        if name := self._inbox.next_likely():
            self._start(self.slots, partial(self._handlers.receipt, name), partial(self._file_done, name))
        return name is not None

    def _start_other(self) -> bool:
        """What is probably junk gets one slot at most."""
        if self._other_is_busy or not (name := self._inbox.next_other()):
            return False

        def done(retry: float | None) -> None:
            self._other_is_busy = False
            self._file_done(name, retry)

        self._other_is_busy = True
        self._start(self.slots, partial(self._handlers.receipt, name), done)
        return True

    def _file_done(self, name: str, retry: float | None) -> None:
        if retry is None:
            self._inbox.forget(name)
        else:
            self._inbox.postpone(name, retry)

    def offer_own(self, tickets: list[Ticket]) -> None:
        """Take all the tickets that climbs now make for themselves."""
        # A deadline that was judged by a clock that has just jumped is not believed.
        if self._condition.is_blocked() or os.path.lexists(self._home.pause_marker):
            tickets = []
        runs, self._own_slotless = {}, []
        for ticket in tickets:
            if ticket.permit_id in self._comparing:
                continue
            if ticket.needs_slot:
                runs[ticket.permit_id] = ticket
            else:
                self._own_slotless.append(ticket)
        # Those that were waiting keep their places.
        self._comparisons = {name: runs[name] for name in (*self._comparisons, *runs) if name in runs}

    def resume(self, presentation: Presentation, spend: Spend) -> None:
        """Follow a run that has been taken over. It is running already, so it waits for no free slot."""
        if self.stopping or spend.claim in self._resumed:
            return
        slot, ticket = object(), presentation.ticket
        self._resumed[spend.claim] = ticket
        self.slots[slot] = ticket.permit_id if ticket and ticket.kind == "run" else spend.job_id

        def ended() -> None:
            del self._resumed[spend.claim], self.slots[slot]

        def work() -> None:
            self._try(
                partial(self._handlers.resume, presentation, spend)
            )  # If it must wait, it is found again.
            self.tell(ended)

        self._threads.submit(work)

    def _start_comparison(self) -> bool:
        untimed = (each for each in self._comparisons.values() if not each.runs_alone)
        if ticket := next((each for each in untimed if each.permit_id not in self._put_off), None):
            self._compare(ticket)
        return ticket is not None

    def _compare(self, ticket: Ticket) -> None:
        slot = object()
        del self._comparisons[ticket.permit_id]
        self._comparing[ticket.permit_id], self.slots[slot] = ticket, ticket.permit_id

        def goes_on(run: Ticket) -> bool:
            """With no slot free, an untimed comparison gives up its own after each pair."""
            if self.is_draining() or not run.needs_slot or run.runs_alone != ticket.runs_alone:
                return False
            begins_another_pair = run != ticket and not run.ends_pair
            is_crowded = len(self.slots) >= self.settings.slots
            return run.runs_alone or not (begins_another_pair and is_crowded)

        def ended(retry: float | None) -> None:
            del self._comparing[ticket.permit_id], self.slots[slot]
            if retry == AFTER_THE_CLOSING:
                self._put_off.add(ticket.permit_id)

        def work() -> None:
            retry = self._try(partial(self._handlers.comparison, ticket, goes_on))
            self.tell(partial(ended, retry))
            if retry is None:
                self._handlers.climb_moved.set()

        self._threads.submit(work)

    def _start_ticket(self) -> bool:
        if os.path.lexists(self._home.pause_marker) or not (turn := self._queue.next_ticket()):
            return False
        self._present(*turn, self.slots)
        return True

    def _present(self, lane: Lane, ticket: Ticket, place: Slots) -> None:
        handler = partial(self._handlers.ticket, ticket, time.monotonic())
        self._start(place, handler, partial(self._queue.done, lane, ticket), lane.ration)

    def _start(
        self,
        place: Slots,
        handler: Handler,
        done: Callable[[float | None], None],
        ration: Ration | None = None,
    ) -> None:
        """`done` is called once, at the spend or else at the end, with when to try again if at all."""
        slot = object()
        place[slot] = None

        def spent(job_id: str) -> None:
            place[slot] = job_id
            done(None)

        def ended(retry: float | None, cpu_seconds: float) -> None:
            if place.pop(slot) is None:
                if ration:
                    ration.charge(cpu_seconds)
                done(retry)

        def work() -> None:
            started = time.thread_time()
            retry = self._try(partial(handler, lambda job_id: self.tell(partial(spent, job_id))))
            self.tell(partial(ended, retry, time.thread_time() - started))

        self._threads.submit(work)

    def _try(self, handle: Callable[[], None]) -> float | None:
        """Returns the seconds after which to try again, or None if the arrival has its answer."""
        try:
            handle()
        except TooLong:
            return AFTER_THE_CLOSING
        except NotYet:
            return _SOON_SECONDS
        except Unavailable as error:
            self._condition.report(error)
            return _RETRY_SECONDS
        except OSError as error:
            self._condition.report(storage_fault(error))
            return _RETRY_SECONDS
        except Refusal:
            return _RETRY_SECONDS  # The ledger is damaged, which upkeep reports.
        except Exception:
            log.exception("a fault while handling an arrival; it is kept, and tried again")
            return _STUCK_SECONDS
        return None


def _scan(scan: Callable[[], None], share: float) -> float:
    """Returns when to scan again, so that however long a folder grows, it takes this share of a core."""
    started = time.thread_time()
    scan()
    return time.monotonic() + max(POLL_SECONDS * 0.9, (time.thread_time() - started) / share)
