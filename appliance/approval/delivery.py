"""Taking a receipt to the worker, and saying what may hold it up. Nothing here decides what is signed."""

import time
from collections.abc import Callable, Iterator

from appliance.client.base import Client, poll
from appliance.client.views import Status
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.model import parse_time
from appliance.core.published import Identity, WorkerStatus
from appliance.core.receipt import Receipt, SignedReceipt
from appliance.core.units import format_duration
from appliance.core.verdict import Verdict

# How long a worker that cannot answer just now is given to come up, or to free a slot.
GRACE_SECONDS = 3


def _able(status: Status) -> list[WorkerStatus]:
    alive = [worker for worker in status.workers if worker.is_alive(parse_time(status.time))]
    return [worker for worker in alive if worker.phase == "serving" and not worker.problems]


def obstacles(client: Client) -> list[str]:
    """Why a receipt would get no answer just now."""
    status = client.status()
    if not (able := _able(status)):
        return status.problems
    if all(len(worker.running) >= worker.slots for worker in able):
        return [f"every slot is busy; receipts waiting: {status.waiting_receipts}"]
    return []


def expiry_warnings(client: Client, identity: Identity, receipt: Receipt) -> Iterator[str]:
    """A warning if the work ahead of a receipt could hold every slot until it has expired."""
    try:
        status = client.status()
    except ApplianceError:
        return
    able = _able(status)
    if not (slots := sum(worker.slots for worker in able)):
        return
    ahead = sum(len(worker.running) for worker in able) + status.waiting_receipts
    longest = ahead // slots * max(route.limits.wall_seconds for route in identity.routes.values())
    if longest >= (parse_time(receipt.expires_at) - parse_time(receipt.issued_at)).total_seconds():
        yield (
            f"Every slot is busy, for up to {format_duration(longest)}, so this receipt may expire before "
            "its turn. A longer --expires avoids that."
        )


def deliver(client: Client, signed: SignedReceipt, timeout: float, watch: Callable[[], None]) -> list[str]:
    """Drop a receipt. Returns why it still waits, or nothing once admitted. Raises the worker's refusal.

    `watch` is called from time to time meanwhile.
    """
    name = client.drop(signed.to_bytes())
    next_look = time.monotonic() + GRACE_SECONDS
    for _ in poll(timeout):
        if isinstance(answer := client.answer(name), Verdict):
            raise Refusal(answer.code, answer.detail, step=answer.step)
        if answer:
            return []
        if time.monotonic() >= next_look:
            if found := obstacles(client):
                return found
            next_look += GRACE_SECONDS
        watch()
    return obstacles(client) or [f"the worker has not answered in {timeout:g} seconds"]
