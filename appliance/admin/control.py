"""Pausing, draining and cancelling. Each is an empty marker, so it holds with no worker and a full disk."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from appliance.admin.health import workers
from appliance.core.codes import ApplianceError
from appliance.core.model import is_name, parse_time
from appliance.core.verdict import Cancellation
from appliance.home import guarded
from appliance.home.clock import now
from appliance.home.config import editing, remove_config, with_room, write_config
from appliance.home.files import write_atomic
from appliance.home.layout import Home


def _mark(home: Home, marker: Path) -> None:
    with editing(home):
        if not os.path.lexists(marker):
            write_config(home, marker, b"")


def pause(home: Home) -> None:
    _mark(home, home.pause_marker)


def drain(home: Home) -> None:
    _mark(home, home.drain_marker)


def drain_and_wait(home: Home, waiting: Callable[[list[str]], object]) -> None:
    """Return once each live worker has seen the drain and is idle. `waiting` is told what is still busy."""
    asked = now()
    drain(home)
    while busy := [
        ", ".join(worker.running) or worker.name
        for worker in workers(home)
        if worker.is_alive(now())
        and (worker.busy_slots or worker.phase != "draining" or parse_time(worker.time) < asked)
    ]:
        waiting(busy)
        time.sleep(0.1)


def resume(home: Home) -> None:
    with editing(home):
        remove_config(home, home.pause_marker)
        remove_config(home, home.drain_marker)


def cancel(home: Home, job_id: str) -> str:
    """Stop a job, a climb or a grant for good. Returns what that means for this id, as a clause."""
    folder, grant = home.job(job_id), home.grant(job_id)
    # In this order: an entry leaves the queue only once it has been admitted or answered.
    is_queued, is_admitted = os.path.lexists(home.queue / job_id), folder.admission.exists()
    if grant.revoked.exists():
        meaning, tell_worker = "the grant was already revoked", False
    elif grant.opened.exists():
        meaning, tell_worker = "the grant is revoked, and its running jobs are being stopped", True
    elif home.climb(job_id).exists() and not folder.verdict.exists():
        meaning, tell_worker = "its baseline's runs are being stopped, and the climb will not open", False
    elif home.climb(job_id).exists() and not home.climb_attestation(job_id).exists():
        meaning, tell_worker = "its running attempts are being stopped, and the climb closed", False
    elif is_queued and not is_admitted:
        meaning, tell_worker = "it will never run", True
    elif folder.verdict.exists():
        raise ApplianceError(f"{job_id} already has its verdict")
    elif is_admitted:
        meaning, tell_worker = "it is being stopped", False
    else:
        raise ApplianceError(f"there is no job {job_id}")
    with_room(home, partial(guarded.touch, home, home.cancelled / job_id))
    if tell_worker:
        _tell_worker(home, job_id)
    _publish_cancelled(home, job_id)
    return meaning


def publish_cancelled(home: Home) -> None:
    """Show in the outbox each id that `state/` marks as cancelled, so that `submit` refuses it."""
    marked = {*guarded.names(home, home.cancelled), *guarded.names(home, home.withdrawn)}
    for job_id in filter(is_name, marked - {*guarded.names(home, home.cancelled_ids)}):
        _publish_cancelled(home, job_id)


def _publish_cancelled(home: Home, job_id: str) -> None:
    """The cancellation holds without this, so on a full disk it is left for the next `prune`."""
    with suppress(OSError):
        guarded.make_folder(home, home.cancelled_ids)
        guarded.touch(home, home.cancelled_ids / job_id)


def _tell_worker(home: Home, job_id: str) -> None:
    """Have the worker record the cancellation now, so that whoever waits hears of it."""
    notice = Cancellation(job_id=job_id, by="admin")
    path = home.inbox / f"{job_id}.{os.urandom(4).hex()}.cancellation"
    try:
        with_room(home, partial(write_atomic, path, notice.to_bytes()))
    except OSError as error:
        raise ApplianceError(
            f"{job_id} is cancelled, but the worker could not be told to record that: {error.strerror}"
        ) from None
