"""Taking a receipt to the worker, and saying what may hold it up. Nothing here decides what is signed."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from appliance.approval.terminal import tell
from appliance.client import Client
from appliance.client.views import Status
from appliance.client.waiting import poll
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.held import release_id
from appliance.core.model import parse_time
from appliance.core.published import Identity, WorkerStatus
from appliance.core.receipt import Receipt, SignedReceipt
from appliance.core.units import format_duration
from appliance.core.verdict import Verdict
from appliance.home.tree import Progress

# How long a worker that cannot answer just now is given to come up, or to free a slot.
GRACE_SECONDS = 3
ANSWER_SECONDS = 30
_NEXT_COMMANDS = {
    "job": "appliance logs {} -f",
    "climb": "appliance climb try {} DIR --wait",
    "grant": "appliance grant show {}",
    "release": "appliance fetch {}",
}


class Ticker(Protocol):
    def show(self, describe: Callable[[], str], /) -> None: ...


@dataclass(frozen=True)
class Meters:
    """How the caller shows slow work: a copy with this label, and a wait."""

    copying: Callable[[str], AbstractContextManager[Progress]]
    waiting: Callable[[], AbstractContextManager[Ticker]]


def _able(status: Status) -> list[WorkerStatus]:
    alive = [worker for worker in status.workers if worker.is_alive(parse_time(status.time))]
    return [worker for worker in alive if worker.phase == "serving" and not worker.problems]


def obstacles(client: Client) -> list[str]:
    """Why a receipt would get no answer just now."""
    status = client.status()
    if not (able := _able(status)):
        return status.problems
    if all(worker.busy_slots >= worker.slots for worker in able):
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
    ahead = sum(worker.busy_slots for worker in able) + status.waiting_receipts
    longest = ahead // slots * max(route.limits.wall_seconds for route in identity.routes.values())
    if longest >= (parse_time(receipt.expires_at) - parse_time(receipt.issued_at)).total_seconds():
        yield (
            f"Every slot is busy, for up to {format_duration(longest)}, so this receipt may expire before "
            "its turn. A longer --expires avoids that."
        )


def _present(client: Client, signed: SignedReceipt, timeout: float, ticker: Ticker) -> list[str]:
    """Returns why the receipt still waits, or nothing once it is admitted."""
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
        ticker.show(lambda: "Waiting for the worker")
    return obstacles(client) or [f"the worker has not answered in {timeout:g} seconds"]


def _await_success(client: Client, job_id: str, meters: Meters, describe: Callable[[], str]) -> None:
    with meters.waiting() as ticker:
        verdict = client.wait(job_id, watch=lambda _: ticker.show(describe))
    if not verdict.ok:
        raise Refusal(verdict.code, verdict.detail)


def await_opening(client: Client, meters: Meters, climb_id: str) -> None:
    """Wait for an admitted plan's verdict, for as long as its baseline runs. Raises unless it opened."""
    waiting = f"{climb_id} opens once its baseline has been run and checked"
    try:
        _await_success(client, climb_id, meters, lambda: "; ".join([waiting, *client.status().problems]))
    except KeyboardInterrupt:
        tell(f"The opening goes on. `appliance wait {climb_id}` gives its verdict.")
        raise


def deliver(client: Client, signed: SignedReceipt, timeout: float, meters: Meters) -> bool:
    """Drop a receipt. Returns False, having said why, if it still waits. Raises the worker's refusal.

    A plan counts as admitted once its climb has opened, and a release once its files are published.
    """
    receipt = signed.receipt
    with meters.waiting() as ticker:
        waits_for = _present(client, signed, timeout, ticker)
    if waits_for:
        tell(
            *(f"Not admitted yet: {obstacle}." for obstacle in waits_for),
            f"The receipt is in the inbox. It expires unspent unless its turn comes by {receipt.expires_at}.",
        )
    elif receipt.release:
        _await_success(client, release_id(receipt.nonce), meters, lambda: "Publishing")
    elif receipt.kind == "climb":
        await_opening(client, meters, receipt.job_id)
    return not waits_for


def drop(client: Client, signed: SignedReceipt, timeout: float, meters: Meters) -> None:
    """`deliver`, then print `ID admitted`, `ID released` or `ID waiting`, and say which command is next."""
    receipt = signed.receipt
    if not deliver(client, signed, timeout, meters):
        outcome, command = "waiting", "appliance wait {}"
    elif receipt.kind == "job" and receipt.routes["job"].is_private:
        outcome, command = "admitted", "appliance release {}   # once it has run, since its results are held"
    else:
        outcome, command = "released" if receipt.release else "admitted", _NEXT_COMMANDS[receipt.kind]
    print(receipt.job_id, outcome, flush=True)
    tell(f"Next: {command.format(receipt.job_id)}")
