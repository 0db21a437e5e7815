"""One submitter's requests, from the queue and then from the log."""

import heapq
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from appliance.client.local import queue
from appliance.client.views import JobRow, JobState, NotFound
from appliance.climb.records import AttemptVerdict
from appliance.core.codes import Refusal
from appliance.core.job import Kind, Request
from appliance.core.model import format_time, is_name
from appliance.core.verdict import Admission, Record
from appliance.home.layout import Home
from appliance.home.queue import REQUEST_FILE, read_request


def _row(request: Request | Admission, kind: Kind, time: str, state: JobState) -> JobRow:
    climb_id = request.climb_id if isinstance(request, Admission) and kind != "climb" else None
    return JobRow(
        id=state.id,
        kind=kind,
        route=climb_id or request.route,
        submitter=request.submitter,
        phase=state.phase,
        waits_for=state.waits_for,
        code=state.verdict.code if state.verdict else None,
        time=time,
    )


def _queued(home: Home, submitter: str, state_of: Callable[[str], JobState]) -> Iterator[JobRow]:
    for job_id in filter(is_name, os.listdir(home.queue)):
        with suppress(Refusal, NotFound, FileNotFoundError):
            if (request := read_request(home.queue, job_id)).submitter == submitter:
                queued = datetime.fromtimestamp((home.queue / job_id / REQUEST_FILE).lstat().st_mtime, UTC)
                # An entry that is left under the id of another's admitted job is not that job.
                if (
                    not (admission := (state := state_of(job_id)).admission)
                    or admission.submitter == submitter
                ):
                    yield _row(request, request.kind, format_time(queued), state)


def _logged(home: Home, submitter: str, records: Iterable[Record]) -> Iterator[JobRow]:
    for record in records:
        if isinstance(record, Admission):
            if record.submitter == submitter and record.job_kind != "run" and record.job_kind != "release":
                state = queue.admitted_state(home, record.job_id, outputs=False)
                yield _row(
                    record, record.job_kind, record.time, state or JobState(id=record.job_id, phase="running")
                )
        elif (
            isinstance(record, AttemptVerdict)
            and record.submitter == submitter
            and record.admission_index is None
            and record.job_id
        ):
            yield JobRow(
                id=record.job_id,
                kind="candidate",
                route=record.climb_id,
                submitter=submitter,
                phase="finished",
                waits_for=None,
                code=record.code,
                time=record.time,
            )


def list_jobs(
    home: Home, submitter: str, state_of: Callable[[str], JobState], records: Iterable[Record]
) -> Iterator[JobRow]:
    """In the order of `Client.jobs`. `records` come newest first, and only as many are read as are needed."""
    # A request leaves the queue only once it has a verdict, so the queue holds all that have none.
    queued = sorted(_queued(home, submitter, state_of), key=lambda row: row.time, reverse=True)
    yield from (row for row in queued if not row.code)
    listed = {row.id for row in queued}
    logged = (row for row in _logged(home, submitter, records) if row.id not in listed)
    yield from heapq.merge(
        (row for row in queued if row.code), logged, key=lambda row: row.time, reverse=True
    )
