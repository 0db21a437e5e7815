"""Fresh sandboxes, parked ahead of need and destroyed off the path to the verdict."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Container, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError, Unavailable
from appliance.core.route import Manifest
from appliance.home.files import remove
from appliance.sandbox import protocol
from appliance.sandbox.backend import SANDBOX_LABEL, Backend
from appliance.sandbox.runner import Sandbox, require_free_device
from appliance.sandbox.work import Spec

IDLE_SECONDS = 900
MAX_PARKED = 32
_COMING_SECONDS = 1
_HOME_LABEL, _WORKER_LABEL = "appliance.home", "appliance.worker"

log = logging.getLogger(__name__)


@dataclass
class _Shelf:
    spec: Spec
    used_at: float = 0.0
    parked: deque[Sandbox] = field(default_factory=deque)
    coming: int = 0


class Pool:
    """`size` sandboxes for each spec in use. With a size of 0, each is made when it is asked for."""

    def __init__(self, backend: Backend, work: Path, worker: str, size: int) -> None:
        self.size = size
        self._backend, self._work, self._worker = backend, work, worker
        self._folder = work / worker / "sandboxes"
        self._lock = threading.Condition()
        self._shelves: dict[object, _Shelf] = {}
        # Whatever carries our labels and is not in here has been left behind.
        self._live: set[str] = set()
        self._leased: set[Sandbox] = set()
        # Or two jobs that want one device could each see the other, and both wait.
        self._device_turn = threading.Lock()
        self._backlog = threading.Semaphore(MAX_PARKED)
        # Jobs wait for makers, so there are enough to keep the cores busy. Removals at once only cost more.
        cores = len(os.sched_getaffinity(0))
        self._makers = ThreadPoolExecutor(2 * cores, "make")
        self._removers = ThreadPoolExecutor(MAX_PARKED, "remove")
        self._removal_turns = threading.Semaphore(max(cores // 2, 1))
        self._unfinished: set[Future[None]] = set()

    @cached_property
    def _labels(self) -> dict[str, str]:
        home = digest_bytes(os.fsencode(self._backend.host_path(self._work)))[-16:]
        return {_HOME_LABEL: home, _WORKER_LABEL: self._worker}

    @contextmanager
    def labels(self) -> Iterator[dict[str, str]]:
        """Labels for a short-lived container, so that a sweep finds it if we die before removing it."""
        self._live.add(name := os.urandom(8).hex())
        try:
            yield {**self._labels, SANDBOX_LABEL: name}
        finally:
            self._live.discard(name)

    @contextmanager
    def lease(self, spec: Spec) -> Iterator[Sandbox]:
        """A sandbox that no job has touched, just seen to have no departures. It never returns to the pool.

        It has its device and its room on disk. Raises `Unavailable` if not even a fresh one is right.
        """
        with self._lock:
            shelf = self._shelf(spec)
        with self._device_turn if spec.manifest.device else nullcontext():
            sandbox = self._take(shelf) or self._make_vetted(spec)
            try:
                sandbox.reserve()
            except BaseException:
                self._destroy(sandbox)
                raise
        try:
            with self._lent(sandbox):
                yield sandbox
        finally:
            # Refilled only now, so that starting containers takes no CPU from a short job.
            self._fill(shelf)

    def adopt(
        self, worker: str, sandbox_id: str, boot_id: str, manifest: Manifest
    ) -> AbstractContextManager[Sandbox]:
        """A sandbox that `worker` parked, in its present life or an earlier one. It can never be launched."""
        folder = self._work / worker / "sandboxes" / sandbox_id
        (sandbox := Sandbox(self._backend, Spec(manifest), folder, self._labels)).adopt(boot_id)
        self._live.add(sandbox.id)
        return self._lent(sandbox)

    @contextmanager
    def _lent(self, sandbox: Sandbox) -> Iterator[Sandbox]:
        self._leased.add(sandbox)
        try:
            yield sandbox
        finally:
            self._leased.discard(sandbox)
            if sandbox.is_handed_over:
                sandbox.link.hang_up()
                self._live.discard(sandbox.id)
            else:
                sandbox.acknowledge()
                self._discard(sandbox)

    def _make_vetted(self, spec: Spec) -> Sandbox:
        require_free_device(self._backend, spec.manifest)
        if faults := self._vet(sandbox := self._make(spec)):
            raise Unavailable("engine", f"the engine did not apply the sandbox policy: {faults}")
        return sandbox

    def _take(self, shelf: _Shelf) -> Sandbox | None:
        """The first sandbox, parked or about to be, that is still right. Those before it are discarded."""
        with self._lock:
            self._lock.wait_for(lambda: shelf.parked or not shelf.coming, _COMING_SECONDS)
            most = len(shelf.parked)
        for _ in range(most):
            with self._lock:
                if not shelf.parked:
                    return None
                sandbox = shelf.parked.popleft()
            if not (faults := self._vet(sandbox)):
                return sandbox
            log.warning("the parked sandbox %s is discarded: %s", sandbox.id, faults)
        return None

    def _vet(self, sandbox: Sandbox) -> str:
        """What is wrong with a sandbox. It is discarded unless the answer is that nothing is."""
        try:
            faults = sandbox.faults()
        except BaseException:
            self._discard(sandbox)
            raise
        if faults:
            self._discard(sandbox)
        return ", ".join(faults)

    def warm(self, spec: Spec) -> None:
        with self._lock:
            shelf = self._shelf(spec)
        self._fill(shelf)

    def _shelf(self, spec: Spec) -> _Shelf:
        # A sandbox that is not to be pooled gets a shelf that nobody keeps.
        shelf = self._shelves.setdefault(spec.key, _Shelf(spec)) if spec.is_pooled else _Shelf(spec)
        shelf.used_at = time.monotonic()
        return shelf

    def _make(self, spec: Spec) -> Sandbox:
        sandbox = Sandbox.fresh(self._backend, spec, self._folder, self._labels)
        self._live.add(sandbox.id)
        try:
            sandbox.park()
        except BaseException:
            self._discard(sandbox)
            raise
        return sandbox

    def _fill(self, shelf: _Shelf) -> None:
        with self._lock:
            if self._shelves.get(shelf.spec.key) is shelf:
                room = MAX_PARKED - sum(len(each.parked) + each.coming for each in self._shelves.values())
                for _ in range(min(room, self.size - len(shelf.parked) - shelf.coming)):
                    shelf.coming += 1
                    self._later(self._makers, partial(self._stock, shelf))

    def _later(self, threads: ThreadPoolExecutor, action: Callable[[], None]) -> Future[None]:
        self._unfinished.add(future := threads.submit(action))
        future.add_done_callback(self._unfinished.discard)
        return future

    def wait_until_idle(self) -> None:
        """Until every sandbox that is now being parked or destroyed has been."""
        wait(self._unfinished.copy())

    def _stock(self, shelf: _Shelf) -> None:
        sandbox = None
        try:
            sandbox = self._make(shelf.spec) if self.size else None
        except (ApplianceError, OSError) as error:
            log.warning("no sandbox could be parked for %s: %s", shelf.spec.manifest.name, error)
            shelf.used_at = float("-inf")
        finally:
            with self._lock:
                shelf.coming -= 1
                if sandbox and self._shelves.get(shelf.spec.key) is shelf:
                    shelf.parked.append(sandbox)
                    sandbox = None
                self._lock.notify_all()
        if sandbox:
            self._destroy(sandbox)

    def _discard(self, sandbox: Sandbox) -> None:
        # Past a backlog the caller does the work, which slows admissions to the pace of clean-up.
        if self._backlog.acquire(blocking=False):
            with suppress(RuntimeError):  # the pool is closing
                self._later(self._removers, partial(self._destroy_in_turn, sandbox))
                return
        self._destroy(sandbox)

    def _destroy_in_turn(self, sandbox: Sandbox) -> None:
        try:
            with nullcontext() if sandbox.may_still_run else self._removal_turns:
                self._destroy(sandbox)
        finally:
            self._backlog.release()

    def _destroy(self, sandbox: Sandbox) -> None:
        try:
            sandbox.destroy()
        except (ApplianceError, OSError) as error:
            log.warning("sandbox %s is left for the next sweep: %s", sandbox.id, error)
        finally:
            self._live.discard(sandbox.id)

    def tend(self, current: Collection[Manifest]) -> None:
        """Drop what is dead, surplus, idle or for a route that has changed, and replace what is missing."""
        unwanted: list[Sandbox] = []
        with self._lock:
            for key, shelf in list(self._shelves.items()):
                if time.monotonic() - shelf.used_at > IDLE_SECONDS or shelf.spec.manifest not in current:
                    unwanted += self._shelves.pop(key).parked
                else:
                    kept = [sandbox for sandbox in shelf.parked if sandbox.is_parked()][: self.size]
                    unwanted += [sandbox for sandbox in shelf.parked if sandbox not in kept]
                    shelf.parked = deque(kept)
            shelves = list(self._shelves.values())
        for sandbox in unwanted:
            self._discard(sandbox)
        for shelf in shelves:
            self._fill(shelf)

    def show_jobs(self) -> None:
        for sandbox in self._leased.copy():
            sandbox.show_job()

    def beat(self) -> None:
        """Tell each supervisor that its worker lives. One that is being followed knows that already."""
        with self._lock:
            parked = [sandbox for shelf in self._shelves.values() for sandbox in shelf.parked]
        for sandbox in (*parked, *self._leased.copy()):
            sandbox.link.tell(protocol.HEARTBEAT)

    def is_here(self, sandbox_id: str) -> bool:
        """Whether this engine has anything of a sandbox, running or not."""
        return bool(self._backend.parts({_HOME_LABEL: self._labels[_HOME_LABEL], SANDBOX_LABEL: sandbox_id}))

    def sweep(
        self, recorded: Callable[[], Container[str | None]], is_dead: Callable[[str], bool] = lambda _: False
    ) -> None:
        """Remove what this worker, or a dead one, has left, but for the `recorded` sandboxes.

        Those are asked for last, so that one which is launched or handed over meanwhile is among them.
        """
        parts = self._backend.parts({_HOME_LABEL: self._labels[_HOME_LABEL]})
        owners = {part.labels[_WORKER_LABEL] for part in parts if _WORKER_LABEL in part.labels}
        swept = {owner for owner in owners if owner == self._worker or is_dead(owner)}
        parts = [part for part in parts if part.labels.get(_WORKER_LABEL) in swept]
        parts = [part for part in parts if part.labels.get(SANDBOX_LABEL) not in self._live]
        folders = [path for path in self._folder.glob("*/") if path.is_dir() and path.name not in self._live]
        spared = recorded() if parts or folders else ()
        faults: dict[str | None, Unavailable] = {}
        for part in parts:
            if (name := part.labels.get(SANDBOX_LABEL)) not in spared:
                try:
                    part.remove()
                except Unavailable as fault:  # One that is stuck must not keep the others.
                    faults[name] = fault
                    self._backend.ping()
        for folder in folders:
            if folder.name not in spared and folder.name not in faults:
                remove(folder)
        if faults:
            raise faults.popitem()[1]

    def hurry(self) -> None:
        """Let removals take no more turns, so that an engine that hangs is not waited for once for each."""
        self._removal_turns.release(MAX_PARKED)

    def close(self) -> None:
        self.size = 0
        self.hurry()
        self.tend(())
        self._makers.shutdown()
        self._removers.shutdown()
