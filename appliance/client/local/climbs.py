"""The climbs of a home in outline, and their candidates' notes."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from appliance.client.local import queue
from appliance.client.local.outbox import read_climb
from appliance.client.views import MAX_NOTE_CHARACTERS, ClimbOutline
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.job import Job
from appliance.core.model import is_name
from appliance.core.verdict import Admission, Record
from appliance.home.layout import Home
from appliance.home.log import Damaged, Heading
from appliance.home.published import read_published


def admitted_ids(home: Home) -> list[str]:
    """The climbs that have been opened: those not closed first, then by their latest record, newest first."""
    found = []
    with suppress(FileNotFoundError), os.scandir(home.climbs) as folders:
        for folder in folders:
            if is_name(folder.name) and home.job(folder.name).admission.exists():
                is_closed = home.climb_attestation(folder.name).exists()
                found.append((is_closed, -folder.stat().st_mtime_ns, folder.name))
    return [climb_id for *_, climb_id in sorted(found)]


def newest_first(home: Home, climb_id: str) -> Iterator[Record | None]:
    folder = home.climb(climb_id)
    names = sorted((name for name in os.listdir(folder) if name[0].isdigit()), reverse=True)
    return (read_published(home, folder / name, Record, outputs=False) for name in names)


def _read_end(home: Home, climb_id: str) -> tuple[list[AttemptVerdict], ClosingVerdict | None]:
    """The closing, or else the attempts back to the last one scored before the newest was admitted.

    A suspended climb admits none, so the failures that suspended it are all among those.
    """
    # Asked first, because the worker writes it after the closing.
    is_closed = home.climb_attestation(climb_id).exists()
    latest: list[AttemptVerdict] = []
    has_passed_admission = False
    for record in newest_first(home, climb_id):
        if isinstance(record, ClosingVerdict):
            return [], record
        if isinstance(record, Admission) and record.job_kind == "candidate":
            has_passed_admission = True
        elif isinstance(record, AttemptVerdict) and record.attempt is not None:
            latest.append(record)
            if has_passed_admission and record.gate:
                break
    if is_closed:
        raise Damaged(home, home.climb(climb_id), "it lacks the closing")
    return latest[::-1], None


def read_outline(home: Home, climb_id: str) -> ClimbOutline:
    """An admitted climb. Damage is told in `problem`, so that it hides no other climb."""
    try:
        opening = read_published(home, home.job(climb_id).admission, Admission)
        latest, closing = _read_end(home, climb_id)
    except Damaged as damage:
        return ClimbOutline(id=climb_id, problem=str(damage), is_damaged=True)
    submitter = opening.submitter if opening else ""
    return ClimbOutline(id=climb_id, submitter=submitter, opening=opening, latest=latest, closing=closing)


def read_outlines(home: Home, is_wanted: Callable[[str], bool] = bool) -> list[ClimbOutline]:
    # The queue is read first, so that a plan which is admitted meanwhile is not missed.
    plans = (job_id for _, job_id in queue.unadmitted(home) if queue.heading(home, job_id)[0] == "climb")
    found = {
        plan.id: ClimbOutline(id=plan.id, submitter=plan.submitter, problem=plan.problem)
        for plan in (queue.read_pending(home, job_id) for job_id in filter(is_wanted, plans))
        if plan
    }
    found.update(
        (climb_id, read_outline(home, climb_id)) for climb_id in filter(is_wanted, admitted_ids(home))
    )
    return list(found.values())


def read_notes(home: Home, climb_id: str) -> dict[str, str]:
    notes = {}
    for entry in map(Heading.read, read_climb(home, climb_id)):
        is_attempt = entry.job_kind == "candidate"
        job = read_published(home, home.job(str(entry.job_id)).job, Job) if is_attempt else None
        if job and job.text.strip():
            is_long = len(job.text) > MAX_NOTE_CHARACTERS
            notes[job.id] = job.text[: MAX_NOTE_CHARACTERS - 1] + "…" if is_long else job.text
    return notes
