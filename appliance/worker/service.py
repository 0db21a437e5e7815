"""`appliance serve`: the worker's parts put together, and the upkeep that runs beside the dispatcher."""

import logging
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from appliance.core.codes import ApplianceError, NoSigners, Refusal, Unavailable
from appliance.core.model import format_time, require_name
from appliance.core.published import HEARTBEAT_SECONDS, WorkerStatus
from appliance.core.route import Manifest
from appliance.core.settings import Settings
from appliance.home.clock import now
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.home.locks import locked, without_workers
from appliance.ledger.peers import Peers
from appliance.ledger.store import Ledger
from appliance.sandbox import policy
from appliance.sandbox.backend import open_backend
from appliance.sandbox.pool import Pool
from appliance.trust.root import read_settings, read_trust_root
from appliance.worker.boundary import Boundary
from appliance.worker.condition import Clock, Condition, Heartbeat, check_disk
from appliance.worker.holds import Holds
from appliance.worker.intake.dispatcher import Dispatcher
from appliance.worker.intake.handlers import Handlers
from appliance.worker.intake.inbox import Inbox
from appliance.worker.intake.queue import Queue, clear_if_finished
from appliance.worker.intake.timetable import EmptyPool, Timetable
from appliance.worker.permits import climb_rules, resumed_presentation
from appliance.worker.permits.slots import Site
from appliance.worker.record.recorder import Recorder
from appliance.worker.record.recovery import Recovery
from appliance.worker.record.reserve import keep_reserve, using_reserve
from appliance.worker.routes import Routes

_SWEEP_SECONDS = 10
_HOLD_SECONDS = 30
_BEATS_IN_PATIENCE = 20
_LONGEST_REST_SECONDS = 60
_PING_TIMEOUT_SECONDS = 5
_MAX_SIGNED_JOBS = 1000
# The share of a core that upkeep may use where its work grows with the log or the queue.
_CLEARING_SHARE, _PATROL_SHARE, _FIRST_PATROL_SHARE = 0.002, 0.005, 0.1

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, home: Home, name: str, settings: Settings) -> None:
        self._home, self._name, self._url = home, name, settings.database_url
        clock = Clock()
        self._condition, self._heartbeat = Condition(clock), Heartbeat(home, name)
        self._ledger = Ledger(home, settings.database_url)
        self._peers = Peers(self._ledger.database, name) if settings.database_url else None
        self._recorder = Recorder(home, self._ledger, self._condition.report)
        backend, self._impatient_backend = open_backend(), open_backend(_PING_TIMEOUT_SECONDS)
        self._pool = Pool(backend, home.work, name, settings.pool_size)
        self._holds = Holds(home, self._impatient_backend)
        self._routes = Routes(home, backend, self._pool.labels)
        site = Site(home, self._ledger, self._routes, self._condition.report)
        self._boundary = Boundary(site, name, self._pool, self._recorder, clock)
        refusing = Boundary(site, name, EmptyPool(backend, home.work, name, 0), self._recorder, clock)
        self._timetable = Timetable(self._boundary, refusing)
        self._inbox, self._queue = Inbox(home), Queue(home, self._expect)
        self._handlers = Handlers(home, self._inbox, self._timetable, self._recorder, self._peers)
        self._dispatcher = Dispatcher(
            home, self._inbox, self._queue, self._handlers, self._timetable, self._condition, settings
        )
        self._recovery = Recovery(
            home, self._recorder, name, self._peers, self._handlers.claims, self._pool.is_here
        )
        self._manifests: dict[str, Manifest] = {}
        self._awaits_first_key = False
        self._expected: set[str] = set()
        self._images: set[str] | None = None
        self._sweep_at = self._copies_at = 0.0
        self._readers: list[str] = []
        self._patrol_share = _FIRST_PATROL_SHARE
        self._done = threading.Event()

    def serve(self) -> None:
        """Until SIGTERM, SIGINT or SIGHUP, and then until every running job has its verdict."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: self._stop())
        self._read_config()
        self._watch_engine()
        self._greet_peers()
        with self._condition.probing("ledger"):
            self._recover()
            self._recovery.clear_leftovers()
        # Apart, so that an engine or a database that hangs does not silence the heartbeat that says so.
        rounds: list[tuple[Callable[[], None], float]] = [
            (self._beat, HEARTBEAT_SECONDS / 2),
            (self._watch_engine, HEARTBEAT_SECONDS),
            (self._keep_sandboxes, 0.25),
            (self._pool.beat, policy.PATIENCE_SECONDS / _BEATS_IN_PATIENCE),
            (self._keep_images, _HOLD_SECONDS),
            (self._keep_records, 2),
            (self._keep_climbs, 0),
            (self._clear_queue, 2),
            (self._keep_copies, 1),
            (self._patrol, 0),
            (self._flush, 10),
            (self._greet_peers, 1),
        ]
        threads = [threading.Thread(target=self._repeat, args=each, daemon=True) for each in rounds]
        for thread in threads:
            thread.start()
        log.info("serving %s as %s", self._home.root, self._name)
        self._dispatcher.run()
        self._done.set()
        self._handlers.climb_moved.set()
        for thread in threads:
            thread.join()
        self._pool.close()
        with suppress(Unavailable, Refusal):  # then the next worker sweeps
            self._pool.sweep(self._recorded_sandboxes)
        self._flush()
        self._beat()
        self._ledger.close()

    def _stop(self) -> None:
        self._dispatcher.stop()
        self._dispatcher.tell(self._boundary.stopping.set)
        self._dispatcher.tell(self._pool.hurry)

    def _repeat(self, work: Callable[[], None], seconds: float) -> None:
        while not self._done.is_set():
            work()
            self._done.wait(seconds)

    def _read_config(self) -> None:
        self._awaits_first_key = False
        with self._condition.probing("trust root"):
            try:
                root = read_trust_root(self._home)
            except NoSigners:
                self._awaits_first_key = True
                raise
            self._manifests, self._dispatcher.settings = root.routes, root.settings
            self._pool.size = 0 if self._done.is_set() else root.settings.pool_size
            if root.settings.database_url != self._url and not self._dispatcher.stopping:
                log.warning("database_url has changed; finishing running jobs, to be started again")
                self._stop()

    def _beat(self) -> None:
        self._read_config()
        phase: Literal["serving", "paused", "draining", "stopped"] = "serving"
        if self._done.is_set():
            phase = "stopped"
        elif self._dispatcher.is_draining():
            phase = "draining"
        elif os.path.lexists(self._home.pause_marker):
            phase = "paused"
        with self._condition.probing("disk"):
            check_disk(self._home)
        with self._condition.probing("heartbeat"):
            closings = [ticket.permit_id for ticket in self._dispatcher.waiting_closings()]
            busy = list(self._dispatcher.slots.values())
            status = WorkerStatus(
                name=self._name,
                time=format_time(now()),
                phase=phase,
                problems=self._condition.problems(),
                slots=self._dispatcher.settings.slots,
                running=[job_id for job_id in busy if job_id],
                checking=sum(not job_id for job_id in busy),
                waiting_receipts=len(self._inbox),
                signed_jobs=self._inbox.signed_jobs()[:_MAX_SIGNED_JOBS],
                waiting_closings=closings,
                awaited=self._timetable.running() if closings else [],
                awaits_first_key=self._awaits_first_key,
            )
            self._heartbeat.write(status)

    def _watch_engine(self) -> None:
        with self._condition.probing("engine"):
            self._impatient_backend.ping()
            if self._peers:
                present = self._impatient_backend.image_ids()
                self._images = present & {manifest.image for manifest in self._manifests.values()}

    def _expect(self, route: str) -> None:
        if route in self._manifests:
            self._expected.add(route)

    def _keep_sandboxes(self) -> None:
        """A job that waits for its signature is reason enough to have its route measured and parked."""
        if self._dispatcher.is_timing():
            return
        if "engine" in self._condition.problems():
            self._sweep_at = 0
            return
        with self._condition.probing("sandboxes"), suppress(Unavailable):
            manifests = self._manifests
            while self._expected:
                manifest = manifests.get(self._expected.pop())
                if manifest and self._routes.can_be_parked(manifest):
                    self._pool.warm(self._routes.spec(manifest))
            self._pool.tend(list(manifests.values()))
            self._pool.show_jobs()
            if time.monotonic() >= self._sweep_at:
                self._sweep_at = time.monotonic() + _SWEEP_SECONDS
                with suppress(Refusal):  # The ledger is damaged, which `_keep_records` reports.
                    self._pool.sweep(self._recorded_sandboxes, self._recovery.is_dead)

    def _recorded_sandboxes(self) -> set[str]:
        with self._ledger.reading() as transaction:
            unfinished = transaction.unfinished_spends()
        return {launch.sandbox for spend in unfinished for launch in (spend.launches or {}).values()}

    def _keep_images(self) -> None:
        if self._dispatcher.is_timing():
            return
        with self._condition.probing("images"), suppress(Unavailable):
            self._holds.tend()

    def _greet_peers(self) -> None:
        if self._peers:
            with self._condition.probing("peers"):
                self._peers.beat(self._images, self._dispatcher.settings.lease_seconds)
                self._peers.release_stale(self._handlers.claims())

    def _recover(self) -> None:
        with using_reserve(self._home):
            self._recorder.publisher.publish()
            for spend in self._recovery.recover():
                with self._ledger.reading() as transaction:
                    presentation = resumed_presentation(transaction, spend)
                self._dispatcher.tell(partial(self._dispatcher.resume, presentation, spend))
        keep_reserve(self._home)
        self._recorder.publisher.publish_identity()

    def _keep_records(self) -> None:
        with self._condition.probing("ledger"):
            dead = list(self._peers.dead.last_beats) if self._peers else []
            self._recover()
            for name in dead:
                self._recovery.clear_dead_worker(name)

    def _keep_climbs(self) -> None:
        self._handlers.climb_moved.clear()
        with self._condition.probing("climbs"):
            with self._ledger.reading() as transaction:
                own = (
                    climb_rules().own_tickets(self._home, transaction) if transaction.has_open_climb() else []
                )
            self._dispatcher.tell(partial(self._dispatcher.offer_own, own))
        if not self._done.is_set():
            self._handlers.climb_moved.wait(1)

    def _clear_queue(self) -> None:
        started = time.thread_time()
        with self._condition.probing("queue"):
            for job_id in list(self._queue.entries):
                clear_if_finished(self._home, job_id)
        self._done.wait(max((time.thread_time() - started) / _CLEARING_SHARE - 2, 0))

    def _keep_copies(self) -> None:
        """Go through the encrypted copies: at once when the readers change, and otherwise now and then."""
        copies, started = self._recorder.copies, time.thread_time()
        with self._condition.probing("copies"):
            if not self._home.results.is_dir():
                return
            if (readers := copies.readers()) != self._readers or time.monotonic() >= self._copies_at:
                copies.tend(readers, lambda: not (self._done.is_set() or self._dispatcher.is_timing()))
                rest = min((time.thread_time() - started) / _PATROL_SHARE, _LONGEST_REST_SECONDS)
                self._readers, self._copies_at = readers, time.monotonic() + rest

    def _patrol(self) -> None:
        """Go through the outbox's records for damage: briskly once, and from then on in the background."""
        started, share, pause = time.thread_time(), self._patrol_share, 1.0
        with self._condition.probing("outbox"):
            if self._recorder.publisher.patrol():
                self._patrol_share = _PATROL_SHARE
            else:
                pause = 0
        self._done.wait(max((time.thread_time() - started) / share, pause))

    def _flush(self) -> None:
        with self._condition.probing("flush"):
            self._recorder.publisher.flush()


def serve(home: Home, name: str) -> None:
    if not home.state.is_dir():
        raise ApplianceError(f"{home.root} is not a home; make one with `appliance init --signer KEY.pub`")
    os.umask(0o022)
    try:
        settings = read_settings(home)
    except Refusal:
        # Every receipt is refused at step 3 until the config is mended, and the heartbeat says why.
        settings = Settings(schema_version=1)
    folder = home.work / require_name(name)
    folder.mkdir(parents=True, exist_ok=True)
    shared, advice = settings.database_url is not None, ", or move the ledger to PostgreSQL to have several"
    taken = f"a worker named {name} is already serving {home.root}; give this one another --name"
    with without_workers(home, shared=shared, advice=advice), locked(folder / "lock", taken):
        remove(folder / "tmp")
        (folder / "tmp").mkdir()
        home.sandboxes(name).mkdir(exist_ok=True)
        # The last life's supervisor may be of another version. Its sandboxes' folders are left to the sweep.
        for stale in filter(Path.is_file, list(home.sandboxes(name).iterdir())):
            remove(stale)
        tempfile.tempdir = str(folder / "tmp")
        Worker(home, name, settings).serve()
