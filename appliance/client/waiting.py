"""Waiting for the other side: the one loop that follows a job, and the wait for a cancellation."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from appliance.client.refused import is_lasting, never_opens
from appliance.client.transport import Transport
from appliance.client.views import JobState, NotFound, Stream, TimedOut
from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.verdict import Verdict

_LONGEST_HOLD = 2.0
# How long a gateway may hold back its answer while streams are followed, and so how far they can lag.
_STREAM_HOLD = 0.5


class Printed(NamedTuple):
    """The next bytes of one of a job's streams."""

    stream: Stream
    chunk: bytes


def poll(timeout: float | None) -> Iterator[float]:
    """Yield the seconds left (at most 2) at growing intervals of 2 to 200 ms, until `timeout` is over."""
    start = time.monotonic()
    end = start + (float("inf") if timeout is None else timeout)
    while True:
        yield max(0.0, min(end - time.monotonic(), _LONGEST_HOLD))
        now = time.monotonic()
        if now >= end:
            return
        time.sleep(min(max(0.002, (now - start) / 20), 0.2, end - now))


def read_stream(transport: Transport, job_id: str, stream: Stream, offset: int) -> Iterator[bytes]:
    """A stream from `offset` to its present end. One that has not begun is empty."""
    with suppress(NotFound):
        yield from transport.read(job_id, stream, offset)


def plan_refusal(transport: Transport, climb_id: str) -> Verdict | None:
    """The latest answer to a plan that is not admitted, if it is a refusal and the caller may see it."""
    with suppress(NotFound):
        if (state := transport.state(climb_id)).phase == "refused":
            return state.verdict
    return None


def follow(
    transport: Transport,
    job_id: str,
    timeout: float | None,
    streams: Sequence[Stream],
    *,
    until_released: bool = False,
) -> Iterator[JobState | Printed]:
    """What `streams` have gained and then the job's state, at each look. The last state has the verdict."""
    offsets = dict.fromkeys(streams, 0)
    for seconds in poll(timeout):
        # Asked first, so that the last read comes after the last write.
        state = transport.state(job_id, min(seconds, _STREAM_HOLD) if streams else seconds)
        is_over = state.verdict and not (until_released and state.waits_for)
        try:
            for stream in streams if is_over or (state.admission and not state.admission.held) else ():
                for chunk in read_stream(transport, job_id, stream, offsets[stream]):
                    offsets[stream] += len(chunk)
                    yield Printed(stream, chunk)
        except Unavailable:
            # The next look takes up the rest, or finds that the gateway is gone for good.
            if is_over:
                raise
        plan = state.waits_for_plan
        if plan and (refusal := plan_refusal(transport, plan)) and is_lasting(refusal):
            raise never_opens(plan, refusal.code, refusal.detail)
        yield state
        if is_over:
            return
    raise TimedOut(_gave_up(state, timeout), state)


def _gave_up(state: JobState, timeout: float | None) -> str:
    if state.verdict:
        return f"{state.id} has results that wait for a person after {timeout:g} seconds"
    words = f"{state.id} is still {state.phase} after {timeout:g} seconds"
    if state.waits_for_plan:
        return f"{words}: it waits for a person to approve its plan, {state.waits_for_plan}"
    if state.waits_for:
        return f"{words}: it waits for {'a slot' if state.waits_for == 'slot' else 'a person to approve it'}"
    return words


def cancel(transport: Transport, job_id: str, timeout: float, watch: Callable[[], object] | None) -> Verdict:
    """Ask for a cancellation, and return its record. Raises `Refusal` or `TimedOut` if there is none."""
    name = transport.drop_cancellation(job_id)
    for _ in poll(timeout):
        if isinstance(verdict := transport.answer(name), Verdict):
            if verdict.code in (Code.JOB_CANCELLED, Code.GRANT_REVOKED):
                return verdict
            raise Refusal(verdict.code, verdict.detail)
        if watch:
            watch()
    raise TimedOut(
        f"no worker has recorded the cancellation of {job_id} after {timeout:g} seconds, so it may still "
        "run. `appliance status` says what is wrong, and the admin's `appliance cancel` is the sure one"
    )
