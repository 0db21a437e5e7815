"""What may go ahead of a timed closing, which waits until it has the worker to itself.

Work goes ahead only if its signed time limit ends before that of something which is already running. So the
latest of those limits does not move back, and only work that has been spent for can set it.
"""

import math
import time
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NoReturn

from appliance.core.codes import Refusal
from appliance.core.model import format_time, parse_time
from appliance.core.published import Awaited
from appliance.core.receipt import Receipt, parse_receipt
from appliance.core.verdict import Verdict
from appliance.home.clock import now
from appliance.ledger.transaction import Spend
from appliance.sandbox.pool import Pool
from appliance.sandbox.work import Spec
from appliance.worker.boundary import Boundary
from appliance.worker.permits.slots import NotYet, Presentation, Ticket

# As the seconds after which to try again: once no timed closing waits or runs.
AFTER_THE_CLOSING = math.inf


class TooLong(NotYet):
    """It could outlast all that a timed closing waits for, so it comes after that closing."""


class EmptyPool(Pool):
    """A boundary takes its first sandbox before the spend. With this pool it can refuse, and run nothing."""

    def lease(self, spec: Spec) -> NoReturn:
        raise TooLong


@dataclass(frozen=True)
class _Running:
    # When its limit ends, by `time.monotonic`.
    ends: float
    shown: Awaited


class Timetable:
    """Stands before the boundary, and knows the time limit of all that runs. Any thread may call it."""

    def __init__(self, boundary: Boundary, refusing: Boundary) -> None:
        """`refusing` has an `EmptyPool`."""
        # Whether a timed closing waits or runs. The dispatcher sets it.
        self.is_reserved = False
        self._boundary, self._refusing = boundary, refusing
        self._running: dict[str, _Running] = {}

    def running(self) -> list[Awaited]:
        """What has been spent for and may run a sandbox, the latest limit first."""
        return [each.shown for each in sorted(self._running.copy().values(), key=lambda each: -each.ends)]

    def present(self, presentation: Presentation) -> Verdict:
        """`Boundary.present`. The limit is in the bytes that it verifies, so a false one runs nothing."""
        try:
            receipt, ticket = parse_receipt(presentation.data).receipt, presentation.ticket
        except Refusal:
            return self._boundary.present(presentation)  # It says why.
        if (seconds := most_seconds(receipt, ticket)) <= 0:
            return self._boundary.present(presentation)
        ends = time.monotonic() + seconds
        if not self._may_start(ticket, ends):
            return self._refusing.present(presentation)

        def spent() -> None:
            self._running[presentation.claim] = _Running(ends, _shown(receipt, ticket, seconds))
            presentation.on_spent()

        try:
            return self._boundary.present(replace(presentation, on_spent=spent))
        finally:
            self._running.pop(presentation.claim, None)

    def resume(self, presentation: Presentation, spend: Spend) -> Verdict:
        """`Boundary.resume`. What runs already is waited for, whatever its limit."""
        receipt, ticket = parse_receipt(spend.receipt).receipt, presentation.ticket
        gone = int((now() - parse_time(spend.admission.time)).total_seconds())
        seconds = max(most_seconds(receipt, ticket) - max(gone, 0), 0)
        self._running[spend.claim] = _Running(time.monotonic() + seconds, _shown(receipt, ticket, seconds))
        try:
            return self._boundary.resume(presentation, spend)
        finally:
            del self._running[spend.claim]

    def _may_start(self, ticket: Ticket | None, ends: float) -> bool:
        if not self.is_reserved or (ticket and (ticket.runs_alone or ticket.ends_pair)):
            return True
        return any(ends <= each.ends for each in self._running.copy().values())


def most_seconds(receipt: Receipt, ticket: Ticket | None) -> int:
    """The sum of the time limits of the sandboxes that it would run. A pair's first run counts for both."""
    kind = ticket.kind if ticket else receipt.kind
    if kind not in ("job", "candidate", "run"):
        return 0
    seconds = sum(min(receipt.max_wall_seconds, each.limits.wall_seconds) for each in receipt.routes.values())
    return 2 * seconds if ticket and kind == "run" and not ticket.ends_pair else seconds


def _shown(receipt: Receipt, ticket: Ticket | None, seconds: int) -> Awaited:
    """A run goes by its climb's id. The time says no more than the minute in which it began."""
    name = ticket.id if ticket and ticket.kind != "run" else receipt.job_id
    until = now().replace(second=0, microsecond=0) + timedelta(minutes=1 + math.ceil(seconds / 60))
    return Awaited(id=name, until=format_time(until))
