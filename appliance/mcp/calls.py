"""One call of a tool: how long it may wait, what it waits for, and whether the client still listens."""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar

from appliance.client import ApplianceError, JobState, advice
from appliance.client.held import held_standing
from appliance.mcp.sizes import Result

# Clients give up on a call after 60 seconds or more. Both times count from the start of the call: a tool
# stops waiting at the first, and at the second the server replies for a tool that is still at work.
WAIT_SECONDS, REPLY_SECONDS = 40, 45


class Cancelled(ApplianceError):
    """The client no longer waits for the reply."""


class Call:
    def __init__(self, wait_seconds: float = math.inf) -> None:
        self.reply_id = f"reply-{os.urandom(4).hex()}"
        self.outcome: Future[Result | Exception] = Future()
        self.is_cancelled = False
        # The job, grant or climb that the call is about, and whether the call itself has queued it.
        self.id: str | None = None
        self.has_queued = False
        self.standing = "the call is at work"
        # What to do once the client has been given the outcome.
        self.on_delivery: list[Callable[[], None]] = []
        self._start, self._wait_seconds = time.monotonic(), wait_seconds

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def may_wait(self, seconds: float) -> float:
        """As many of `seconds` as the call has left."""
        return max(0, min(seconds, self._wait_seconds - self.elapsed))

    def tell(self, id: str, doing: str) -> None:
        self.id, self.standing = id, f"{id} {doing}"

    def stop_if_cancelled(self, *_progress: object) -> None:
        if self.is_cancelled:
            raise Cancelled("the call was cancelled")

    def watch(self, state: JobState) -> None:
        self.stop_if_cancelled()
        self.standing = held_standing(state) if state.verdict and state.waits_for else advice.standing(state)

    def unfinished(self) -> Result:
        """The reply while the tool is still at work, as on a long upload."""
        return {
            "id": self.id,
            "phase": "working",
            "verdict": None,
            "reply_id": self.reply_id,
            "next": f"Not done yet: {self.standing}. The work goes on, so do not repeat the call. "
            f"Call read_reply with reply_id={self.reply_id!r} for its reply.",
        }


CURRENT: ContextVar[Call] = ContextVar("call")


def current_call() -> Call:
    """The call that this thread serves. A tool that is called outside the server has no time limit."""
    return CURRENT.get(None) or Call()
