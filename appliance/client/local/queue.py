"""Where each request in a home stands, from its queue entry, the inbox and the outbox."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from appliance.client.local.held import with_decisions
from appliance.client.local.outbox import read_heartbeats
from appliance.client.views import JobState, Pending, WaitsFor
from appliance.core.codes import TURNED_DOWN, Code, Refusal
from appliance.core.grant import GrantTerms
from appliance.core.job import Kind, Request
from appliance.core.model import is_name
from appliance.core.verdict import Admission, Verdict
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.published import read_published, standing_refusal
from appliance.home.queue import HOLDER_FILE, REQUEST_FILE, read_request

# The kinds that take a receipt of their own. The others run under a climb's.
SIGNED_KINDS = ("job", "climb", "grant")


Stamp = tuple[int, int, int]


# The next four are asked of every entry of a long queue, and so use no `Path`, which costs ten times as much.
def request_stamp(home: Home, job_id: str) -> Stamp | None:
    try:
        status = os.lstat(f"{home.queue}/{job_id}/{REQUEST_FILE}")
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def has_holder_file(home: Home, job_id: str) -> bool:
    return os.path.lexists(f"{home.queue}/{job_id}/{HOLDER_FILE}")


def is_admitted(home: Home, job_id: str) -> bool:
    return os.access(f"{home.jobs}/{job_id}/admission.json", os.F_OK)


def has_records(home: Home, job_id: str) -> bool:
    """Whether the outbox holds anything about the id."""
    return os.access(f"{home.jobs}/{job_id}", os.F_OK) or os.access(f"{home.refusals}/{job_id}.json", os.F_OK)


def read_heading(queue: Path, job_id: str) -> tuple[Kind | None, str]:
    """A queued request's kind and route, or no kind if it cannot be read."""
    with suppress(Refusal):
        request = read_request(queue, job_id)
        return request.kind, request.route
    return None, ""


@lru_cache(maxsize=1 << 14)
def _heading_at(queue: Path, job_id: str, _stamp: Stamp) -> tuple[Kind | None, str]:
    return read_heading(queue, job_id)


def heading(home: Home, job_id: str) -> tuple[Kind | None, str]:
    """`read_heading`, parsing each text only once."""
    stamp = request_stamp(home, job_id)
    return _heading_at(home.queue, job_id, stamp) if stamp else (None, "")


def _waiting_receipts(home: Home) -> dict[str, str]:
    """The id that each receipt in the inbox is named for. An agent cannot list the inbox, and finds none."""
    with suppress(OSError):
        return {name: name.rsplit(".", 2)[0] for name in os.listdir(home.inbox) if name.endswith(".receipt")}
    return {}


def _is_presented(home: Home, job_id: str, refusal: Verdict | None) -> bool:
    """Whether a receipt named for the job is seen waiting."""
    answered = refusal.receipt_name if refusal else None
    return os.path.lexists(home.inbox / f"{job_id}.receipt") or any(
        named == job_id and name != answered for name, named in _waiting_receipts(home).items()
    )


def _seen_signed(home: Home) -> set[str]:
    """The queued ids for which a live worker has seen a receipt that waits."""
    now, workers = datetime.now(UTC), read_heartbeats(home).values()
    return {job_id for worker in workers if worker and worker.is_alive(now) for job_id in worker.signed_jobs}


def signed_ids(home: Home) -> set[str]:
    """The ids for which a receipt is known to wait. No signature has been verified yet."""
    return _seen_signed(home).union(_waiting_receipts(home).values())


def _waits_for(home: Home, job_id: str) -> WaitsFor:
    """For a queued request whose receipt is not seen in the inbox."""
    kind, route = heading(home, job_id)
    if kind == "job" and has_holder_file(home, job_id):
        return "slot"
    if kind in ("candidate", "close"):
        return "person" if heading(home, route)[0] == "climb" and not is_admitted(home, route) else "slot"
    return "slot" if job_id in _seen_signed(home) else "person"


def admitted_state(home: Home, job_id: str, *, outputs: bool = True) -> JobState | None:
    folder = home.job(job_id)
    verdict = read_published(home, folder.verdict, Verdict, outputs=outputs)
    admission = read_published(home, folder.admission, Admission)
    if verdict and verdict.admission_index is not None:
        state = JobState(id=job_id, phase="finished", admission=admission, verdict=verdict)
        return with_decisions(home, state) if verdict.held else state
    return JobState(id=job_id, phase="running", admission=admission) if admission else None


def read_state(home: Home, job_id: str) -> JobState | None:
    """None if the home knows nothing of the id."""
    if state := admitted_state(home, job_id):
        return state
    # The queue and the inbox come before the outbox: the worker clears them only after it has published.
    waits_for = _waits_for(home, job_id) if os.path.lexists(home.queue / job_id) else None
    kind, route = heading(home, job_id)
    wants_receipt = kind in SIGNED_KINDS
    presented = _is_presented(home, job_id, standing_refusal(home, job_id))
    refusal = standing_refusal(home, job_id)
    if state := admitted_state(home, job_id):
        return state
    # The refusal of a candidate or a request to close is final, but not for a job that now has its id.
    if refusal and not wants_receipt and (refusal.kind == "attempt" or home.job(job_id).verdict.exists()):
        return JobState(id=job_id, phase="finished", verdict=refusal)
    # A receipt that waits may yet overturn any refusal but a cancellation.
    if presented and not (refusal and refusal.code is Code.JOB_CANCELLED):
        return JobState(id=job_id, phase="queued", waits_for="slot")
    if refusal:
        return JobState(id=job_id, phase="refused", verdict=refusal)
    plan = route if waits_for == "person" and kind in ("candidate", "close") else None
    return (
        JobState(id=job_id, phase="queued", waits_for=waits_for, waits_for_plan=plan) if waits_for else None
    )


def unadmitted(home: Home) -> list[tuple[float, str]]:
    """The time and id of each entry of the queue that has not been admitted, oldest first."""
    found = []
    with os.scandir(home.queue) as entries:
        for entry in entries:
            if is_name(entry.name) and not is_admitted(home, entry.name):
                with suppress(FileNotFoundError):
                    found.append((entry.stat(follow_symlinks=False).st_mtime, entry.name))
    return sorted(found)


def read_pending(home: Home, job_id: str, age_seconds: float = 0) -> Pending | None:
    """An entry of the queue, if it waits for a signature. A broken entry comes with its fault."""
    request: Request | None = None
    text, problem = "", None
    try:
        request = read_request(home.queue, job_id)
        if request.kind not in SIGNED_KINDS or (request.kind == "job" and has_holder_file(home, job_id)):
            return None
        text = GrantTerms.of(request).purpose if request.kind == "grant" else request.text
    except Refusal as fault:
        if fault.code is Code.NO_BOUND_JOB:
            return None
        problem = str(fault)
    try:
        if (is_known := has_records(home, job_id)) and admitted_state(home, job_id, outputs=False):
            return None
        if is_known and (refusal := standing_refusal(home, job_id)):
            if refusal.code in TURNED_DOWN:
                return None
            problem = problem or f"{refusal.code}: {refusal.detail}"
    except Damaged as damage:
        problem = str(damage)
    return Pending(
        id=job_id,
        kind=request.kind if request else "job",
        route=request.route if request else "",
        submitter=request.submitter if request else "",
        text=text[:200],
        age_seconds=age_seconds,
        problem=problem,
    )


def pending(home: Home, among: Iterable[tuple[float, str]] | None = None) -> Iterator[Pending]:
    """The requests that wait for a signature, oldest first. `among` takes the place of `unadmitted`."""
    for changed, job_id in unadmitted(home) if among is None else among:
        if request := read_pending(home, job_id, max(0.0, time.time() - changed)):
            yield request
