"""Finish what a crash cut short. Recovery records and removes: it has no way to start a job."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from appliance.core.codes import ApplianceError, Refusal
from appliance.core.job import Job
from appliance.home.files import remove, sync, write_atomic
from appliance.home.layout import Home
from appliance.home.locks import locked
from appliance.home.queue import snapshot_job
from appliance.home.room import require_room, while_there_is_room
from appliance.home.tree import BadTree, snapshot
from appliance.ledger.transaction import Spend
from appliance.worker.condition import storage_fault
from appliance.worker.permits.slots import Settlement
from appliance.worker.record.recorder import Recorder

log = logging.getLogger(__name__)


def settle_orphans(
    home: Home, recorder: Recorder, is_orphan: Callable[[str, str], bool], is_peer: Callable[[str], bool]
) -> None:
    """Give a verdict to each spend that nobody is working on. `is_orphan` is given its worker and claim.

    A worker of which `is_peer` holds is known only to be silent, and may still be at work.
    """
    with recorder.ledger.reading() as transaction:
        unfinished = transaction.unfinished_spends()
    for spend in unfinished:
        admission = spend.admission
        if not is_orphan(admission.worker, spend.claim):
            continue
        # Asked again, because a run that has just ended also looks like nobody's.
        with recorder.ledger.reading() as transaction:
            if transaction.spend_of(admission.job_id) != spend:
                continue
        log.warning("%s was cut short on the worker %s", admission.job_id, admission.worker)
        folder = home.job_copy(admission.worker, spend.claim)
        cause = f"its worker, {admission.worker!r}, was cut off after the spend"
        if not _rescue_input(home, spend, folder / "input"):
            cause += ", and no whole copy of the input is left"
        try:
            settlement = Settlement.read(home.kept_settlement(admission.job_id).read_bytes())
        except FileNotFoundError:
            settlement = recorder.lost(spend, cause, interrupted=True)
        try:
            verdict = recorder.try_settle(spend, settlement, folder / "input")
        except OSError as error:
            if admission.job_kind != "release":
                raise
            # Its files may need far more room than any other work does, so it alone waits.
            recorder.report(storage_fault(error, "a release waits to be published"))
            continue
        if not is_peer(admission.worker):
            remove(folder)  # A peer could load its copy half deleted. That is left to `clear_dead_worker`.
        elif verdict.log_index is not None or _awaits_its_turn(recorder, admission.job_id, settlement):
            _detach_outputs(home.job(admission.job_id).path, settlement)


def _awaits_its_turn(recorder: Recorder, job_id: str, settlement: Settlement) -> bool:
    """Whether this is the result that an attempt's verdict will give, once its turn comes."""
    with recorder.ledger.reading() as transaction:
        spend = transaction.spend_of(job_id)
    return bool(spend and spend.result and Settlement.read(spend.result) == settlement)


def _detach_outputs(folder: Path, settlement: Settlement) -> None:
    """Put a copy of what the verdict covers in each output's place: its worker may still be adding to it."""
    draft = folder / ".output"
    for output in settlement.outputs or ():
        try:
            require_room(folder, output.size)
            shutil.copyfile(folder / output.path, draft)
            os.truncate(draft, output.size)
            sync(draft)
            draft.replace(folder / output.path)
        finally:
            remove(draft)


def _rescue_input(home: Home, spend: Spend, copy: Path) -> bool:
    """Leave the admitted files in the outbox or at `copy`. A power cut may have emptied either."""
    job = Job.read(spend.job)
    published = home.job(job.id)
    for place in (published.input, copy):
        with suppress(BadTree):
            if snapshot(place) == job.files:
                return True
        remove(place)
    copy.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Refusal, OSError):
        room = while_there_is_room(copy.parent)
        if not job.files or snapshot_job(home.queue, job.id, copy, room).files == job.files:
            return True
    remove(copy)
    published.path.mkdir(exist_ok=True)
    write_atomic(published.pruned, b"")
    return False


def clear_leftovers(home: Home, worker: str) -> None:
    """Delete the files of a worker that is not running. Its spends must have their verdicts first."""
    remove(home.work / worker / "cases")
    for draft in (*home.outbox.glob(".*.tmp"), *home.state.glob(".*.tmp"), *home.results.glob("*/.*.tmp")):
        remove(draft)
    for draft in home.queue.glob(".spent-*"):
        with suppress(OSError):
            remove(draft)


def clear_dead_worker(home: Home, worker: str) -> None:
    """Delete what another worker of a shared home left, unless its lock shows that it still runs."""
    folder = home.work / worker
    if (folder / "sandboxes").exists():
        with suppress(ApplianceError), locked(folder / "lock", "it is only cut off"):
            for name in ("cases", "tmp", "sandboxes"):
                remove(folder / name)
