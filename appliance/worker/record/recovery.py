"""Finish what a crash cut short. Recovery records, collects and removes: it has no way to start a job."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from appliance.core.codes import ApplianceError, Refusal
from appliance.core.job import Job, digest_files
from appliance.home.files import remove, sync, write_atomic
from appliance.home.layout import Home
from appliance.home.locks import locked
from appliance.home.queue import snapshot_job
from appliance.home.room import require_room, while_there_is_room
from appliance.home.tree import BadTree, snapshot
from appliance.ledger.peers import Peers
from appliance.ledger.store import Ledger
from appliance.ledger.transaction import Spend
from appliance.sandbox import policy
from appliance.worker.condition import storage_fault
from appliance.worker.permits.slots import Settlement
from appliance.worker.record.recorder import Recorder

log = logging.getLogger(__name__)


def find_orphans(ledger: Ledger, is_orphan: Callable[[Spend], bool]) -> Iterator[Spend]:
    """Each spend that has no verdict, and that nobody is working on."""
    with ledger.reading() as transaction:
        unfinished = transaction.unfinished_spends()
    for spend in filter(is_orphan, unfinished):
        # Asked again, because a run that has just ended also looks like nobody's.
        with ledger.reading() as transaction:
            is_unchanged = transaction.spend_of(spend.admission.job_id) == spend
        if is_unchanged:
            yield spend


class Recovery:
    """`claims` gives those that this worker has in hand, and `is_here` whether its engine has a sandbox."""

    def __init__(
        self,
        home: Home,
        recorder: Recorder,
        worker: str,
        peers: Peers | None,
        claims: Callable[[], set[str]],
        is_here: Callable[[str], bool],
    ) -> None:
        self._home, self._recorder, self._worker, self._peers = home, recorder, worker, peers
        self._claims, self._is_here = claims, is_here

    def recover(self) -> list[Spend]:
        """Give a verdict to each orphan that has no sandbox to follow. Returns the others, now ours."""
        to_follow = []
        for found in find_orphans(self._recorder.ledger, self._is_orphan):
            # Held until the spend is ours, or its keeper could start again and follow it too.
            with self._within_reach(found) as is_in_reach:
                spend = self._take_over(found) if is_in_reach or self._is_given_up(found) else None
            if not spend:
                continue
            if is_in_reach and spend.launches and not self._home.kept_settlement(spend.job_id).exists():
                to_follow.append(spend)
            else:
                self._settle(spend, found.keeper, may_still_write=not is_in_reach)
        return to_follow

    def _is_peer(self, worker: str) -> bool:
        return self._peers is not None and worker != self._worker

    def _is_orphan(self, spend: Spend) -> bool:
        if spend.claim in self._claims():
            return False
        return not (self._peers and self._is_peer(spend.keeper)) or spend.keeper in self._peers.dead

    def is_dead(self, worker: str) -> bool:
        """Whether a peer's process has ended. One that is only silent may yet launch what it has parked."""
        if not (self._peers and worker in self._peers.dead):
            return False
        with while_stopped(self._home, worker) as is_stopped:
            return is_stopped

    @contextmanager
    def _within_reach(self, spend: Spend) -> Iterator[bool]:
        """Whether we alone would follow its sandboxes. A silent peer may be slow, or on another engine."""
        if not (self._is_peer(spend.keeper) and spend.launches):
            yield True
            return
        with while_stopped(self._home, spend.keeper) as is_stopped:
            yield is_stopped and any(self._is_here(launch.sandbox) for launch in spend.launches.values())

    def _is_given_up(self, spend: Spend) -> bool:
        """Whether its keeper has been silent for as long as a sandbox waits for one."""
        return bool(self._peers and self._peers.silent_seconds(spend.keeper) > policy.PATIENCE_SECONDS)

    def _take_over(self, spend: Spend) -> Spend | None:
        if spend.keeper != self._worker:
            with self._recorder.ledger.writing() as transaction:
                if not transaction.take_over(spend, self._worker):
                    return None
        return replace(spend, keeper=self._worker)

    def _settle(self, spend: Spend, keeper: str, *, may_still_write: bool) -> None:
        home, recorder, admission = self._home, self._recorder, spend.admission
        log.warning("%s was cut short on the worker %s", spend.job_id, keeper)
        folder = home.job_copy(admission.worker, spend.claim)
        cause = f"its worker, {keeper!r}, was cut off after the spend"
        if not rescue_input(home, spend):
            cause += ", and no whole copy of the input is left"
        try:
            settlement = Settlement.read(home.kept_settlement(spend.job_id).read_bytes())
        except FileNotFoundError:
            settlement = recorder.lost(spend, cause, interrupted=True)
        if may_still_write:
            _detach_outputs(home.job(spend.job_id).path, settlement)
        try:
            recorder.try_settle(spend, settlement, folder / "input")
        except OSError as error:
            if admission.job_kind != "release":
                raise
            # Its files may need far more room than any other work does, so it alone waits.
            recorder.report(storage_fault(error, "a release waits to be published"))
        else:
            remove(folder)

    def clear_leftovers(self) -> None:
        """Delete what this worker's last life left, before it takes up any work."""
        home = self._home
        self._clear_cases(self._worker)
        for draft in (
            *home.outbox.glob(".*.tmp"),
            *home.state.glob(".*.tmp"),
            *home.results.glob("*/.*.tmp"),
        ):
            remove(draft)
        for draft in home.queue.glob(".spent-*"):
            with suppress(OSError):
                remove(draft)

    def clear_dead_worker(self, worker: str) -> None:
        """Delete what another worker of a shared home left, unless its lock shows that it still runs."""
        folder = self._home.work / worker
        if not (folder / "sandboxes").exists():
            return
        with while_stopped(self._home, worker) as is_stopped:
            if is_stopped and not self._clear_cases(worker):
                for name in ("cases", "tmp", "sandboxes"):
                    remove(folder / name)

    def _clear_cases(self, worker: str) -> bool:
        """Delete its copies of jobs, but for those still to be settled. Returns whether any is needed."""
        with self._recorder.ledger.reading() as transaction:
            unfinished = transaction.unfinished_spends()
        needed = {path for spend in unfinished for path in folders_of(self._home, spend)}
        for path in set((self._home.work / worker).glob("cases/*")) - needed:
            remove(path)
        return any(path.is_relative_to(self._home.work / worker) for path in needed)


@contextmanager
def while_stopped(home: Home, worker: str) -> Iterator[bool]:
    """Whether a worker's process is dead. If so, it cannot start again until the block ends."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home.work / worker / "lock", "it is only cut off"))
            is_stopped = True
        except (ApplianceError, FileNotFoundError):
            is_stopped = False
        yield is_stopped


def folders_of(home: Home, spend: Spend) -> list[Path]:
    """What a spend that has no verdict yet keeps in `state/work`."""
    sandboxes = (home.sandboxes(each.worker) / each.sandbox for each in (spend.launches or {}).values())
    return [home.job_copy(spend.admission.worker, spend.claim), *sandboxes]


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


def rescue_input(home: Home, spend: Spend) -> bool:
    """Leave the admitted files in the outbox or in the worker's copy. A power cut may have emptied either."""
    job, copy = Job.read(spend.job), home.job_copy(spend.admission.worker, spend.claim) / "input"
    published, admitted = home.job(job.id), digest_files(job.files)
    for place in (published.input, copy):
        with suppress(BadTree):
            if digest_files(snapshot(place)) == admitted:
                return True
        remove(place)
    copy.parent.mkdir(parents=True, exist_ok=True)
    with suppress(Refusal, OSError):
        room = while_there_is_room(copy.parent)
        if not job.files or digest_files(snapshot_job(home.queue, job.id, copy, room).files) == admitted:
            return True
    remove(copy)
    published.path.mkdir(exist_ok=True)
    write_atomic(published.pruned, b"")
    return False
