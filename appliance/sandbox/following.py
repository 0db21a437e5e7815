"""Following a launched job to its end, and bringing its results home.

A fault of the engine or of our own disk is waited out, since the supervisor keeps everything meanwhile.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from appliance.core.codes import ApplianceError, Code, Refusal, Unavailable
from appliance.core.results import UNFINISHED
from appliance.core.verdict import Output
from appliance.home.files import remove
from appliance.home.tree import OUR_FAULTS
from appliance.sandbox import disk, ending, policy, protocol
from appliance.sandbox.link import TICK_SECONDS, Gone
from appliance.sandbox.listing import JobFile, Listing, list_files
from appliance.sandbox.mirror import Mirror
from appliance.sandbox.protocol import Ending, Phase, Request, Status
from appliance.sandbox.results import OUTPUT, Streams, outputs_of_lost_run, store_files
from appliance.sandbox.work import Handover, Lost, Outcome, Work

if TYPE_CHECKING:
    from appliance.sandbox.runner import Sandbox

T = TypeVar("T")

# How long a supervisor may be silent before that counts as a fault.
_SILENT_SECONDS = 10
_RETRY_SECONDS, _LAST_TRIES_SECONDS = 0.5, 5

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, sandbox: "Sandbox", work: Work) -> None:
        self._sandbox, self._work, self._manifest = sandbox, work, sandbox.spec.manifest
        self._is_cancelled, self._asked_at = False, time.monotonic()
        # From when a silent supervisor is given up. A job that has been taken over may have less time left.
        self._due_at = time.monotonic() + work.wall_seconds + self._manifest.limits.grace_seconds
        self._engine_up_since: float | None = None
        self._give_up_at = math.inf

    def follow(self) -> Outcome:
        """How it ended, whatever goes wrong. Only `Handover` is raised."""
        work = self._work
        try:
            streams = self._retry_transient(lambda: Streams(work.results, self._manifest.limits.output_bytes))
            with closing(streams):
                status = self._watch(streams)
                if self._manifest.device:
                    self._retry_transient(self._sandbox.container.free_device)
                if status.phase is Phase.RETIRED:
                    detail = ending.not_started("its launch was cut off on the way to its sandbox")
                    return Outcome(Code.EXECUTION_NOT_STARTED, detail, outputs=streams.outputs())
                return self._collect(status, streams.outputs())
        except Handover:
            raise
        except Exception as error:
            return self._give_up(error)

    def _watch(self, streams: Streams) -> Status:
        mirror = Mirror(self._work.results, self._manifest) if self._work.is_mirrored else None
        while True:
            if self._is_cancelled:  # Again each time, since a connection may have broken.
                self._sandbox.link.tell(protocol.STOP)
            (body,) = self._ask([protocol.watch(*streams.sizes())])
            status = protocol.read_status(body)
            self._retry_transient(lambda: streams.add(status.streams))  # noqa: B023
            if status.is_over:
                return status
            if mirror and status.phase is Phase.RUNNING:
                mirror.tend(self._ask)

    def _collect(self, status: Status, printed: list[Output]) -> Outcome:
        manifest = self._manifest
        # Comparing /work with large inputs takes a supervisor some time, in which it is silent.
        self._due_at = time.monotonic() + policy.PATIENCE_SECONDS
        # A job that was stopped before its program began has only parts of its inputs in /work.
        found = list_files(self._ask, manifest, is_dead=True) if status.seconds else Listing()
        outputs = printed + self._store(
            found.files, are_whole=not ending.is_cut_short(status, manifest.limits)
        )
        code, detail, limit = ending.judge(status, found, manifest, self._work.wall_seconds)
        outcome = Outcome(code, detail, status.exit_code, status.seconds, outputs, output_limit=limit)
        return replace(outcome, was_cut_off=status.ending is Ending.ABANDONED)

    def _store(self, files: list[JobFile], *, are_whole: bool) -> list[Output]:
        """The mirror goes only once they are all stored."""
        work, room = self._work, self._sandbox.folder
        folder, shown_as = work.output or work.results / OUTPUT, OUTPUT if are_whole else UNFINISHED
        files = files if are_whole or not work.output else []
        outputs = self._retry_transient(partial(store_files, self._ask, files, folder, shown_as, room))
        remove(work.results / UNFINISHED)
        if files and not are_whole:
            self._retry_transient(partial(folder.rename, work.results / UNFINISHED))
        disk.let_go(room, disk.held(room))
        return outputs

    def _give_up(self, error: Exception) -> Outcome:
        sandbox, limits = self._sandbox, self._manifest.limits
        code, detail = Code.EXECUTION_INDETERMINATE, ending.unknown(_describe_fault(error))
        if isinstance(error, Gone):
            with suppress(Unavailable):
                if sandbox.container.was_out_of_memory():
                    code, detail = Code.EXECUTION_OUT_OF_MEMORY, ending.out_of_memory(limits)
        has_disk = isinstance(error, Lost) and limits.disk_bytes and not self._work.output
        salvaged = {output.path: output for output in self._salvage()} if has_disk else {}
        sandbox.may_still_run = True
        # Hanging up would leave it running, until its container is removed.
        sandbox.link.tell(protocol.ACKNOWLEDGE)
        outputs = [salvaged.get(output.path, output) for output in outputs_of_lost_run(self._work.results)]
        return Outcome(code, detail, outputs=outputs, was_cut_off=isinstance(error, Gone))

    def _salvage(self) -> list[Output]:
        """Take the files from the disk of a sandbox that has died. The mirror stays if there are none."""
        self._due_at = time.monotonic() + policy.PATIENCE_SECONDS
        try:
            self._retry_transient(self._sandbox.reopen)
            if files := list_files(self._ask, self._manifest, is_dead=True).files:
                return self._store(files, are_whole=False)
        except (Lost, ApplianceError, OSError) as error:
            log.warning("%s: its disk could not be read: %s", self._work.job_id, _describe_fault(error))
        return []

    def _ask(self, requests: Iterable[Request]) -> Iterator[bytes]:
        for body in self._sandbox.link.ask(requests, self._waiting):
            self._engine_up_since = None
            self._check_cancelled()
            yield body

    def _check_cancelled(self) -> None:
        if time.monotonic() - self._asked_at >= TICK_SECONDS / 2:
            self._asked_at = time.monotonic()
            if self._work.cancelled() and not self._is_cancelled:
                self._is_cancelled = True
                self._due_at = min(self._due_at, time.monotonic() + self._manifest.limits.grace_seconds)

    def _waiting(self) -> None:
        """Give a silent supervisor up only if its job should be over, and the engine is not to blame."""
        self._check_cancelled()
        if time.monotonic() - self._sandbox.link.heard_at < _SILENT_SECONDS:
            return
        try:
            self._sandbox.backend.ping()
        except Unavailable as fault:
            self._engine_up_since = None
            self._stall(fault)
            return
        self._engine_up_since = self._engine_up_since or time.monotonic()
        if time.monotonic() > max(self._due_at, self._engine_up_since + _SILENT_SECONDS):
            raise Lost("its sandbox stopped answering")

    def _stall(self, fault: Unavailable) -> None:
        """A cancellation ends any wait, but not so soon that a passing fault would cost what was saved."""
        if self._work.cancelled():
            self._give_up_at = min(self._give_up_at, time.monotonic() + _LAST_TRIES_SECONDS)
            if time.monotonic() > self._give_up_at:
                raise Lost(str(fault))
        self._work.stalled(fault)

    def _retry_transient(self, action: Callable[[], T]) -> T:
        while True:
            try:
                result = action()
                self._give_up_at = math.inf
                return result
            except Unavailable as fault:
                self._stall(fault)
            except OSError as error:
                if error.errno not in OUR_FAULTS:
                    raise
                job_id = self._work.job_id
                self._stall(
                    Unavailable("disk", f"the results of {job_id} cannot be stored: {error.strerror}")
                )
            time.sleep(_RETRY_SECONDS)


def _describe_fault(error: Exception) -> str:
    """Words that are safe to publish."""
    if isinstance(error, Lost | Refusal | Unavailable):
        return str(error)
    if isinstance(error, OSError):
        return f"its output could not be stored ({error.strerror})"
    log.error("a run could not be followed", exc_info=error)
    return f"a fault ({type(error).__name__})"
