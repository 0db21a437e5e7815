"""The appliance's state, worked out from heartbeats, totals, the queue and the end of the log."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice

from appliance.client.local.backlog import Count
from appliance.client.local.closings import read_closings
from appliance.client.local.grant_states import LiveGrants
from appliance.client.local.held import undecided
from appliance.client.local.outbox import read_heartbeats
from appliance.client.views import ClosingProgress, Fault, GrantState, Status
from appliance.core.codes import ApplianceError
from appliance.core.model import format_time, parse_time
from appliance.core.published import Identity, Metrics, WorkerStatus
from appliance.core.units import format_duration
from appliance.home import permits
from appliance.home.layout import Home
from appliance.home.log import check_log, unsigned_backwards

_CHECKED_REFUSALS = 25
_NO_WORKER = (
    "no worker is alive, so receipts wait unspent, and running jobs are stopped after 10 minutes; "
    "run `docker compose up -d` or `appliance serve`"
)
_PAUSED = "the appliance is paused, so every receipt is refused; `appliance resume` ends that"
# A heartbeat does not tell the two apart.
_DRAINING = (
    "the appliance is draining or a worker is stopping, so receipts wait unspent; "
    "`appliance resume` ends a drain, and a worker stops once its running jobs have ended"
)


def _worker_faults(workers: list[WorkerStatus], now: datetime) -> Iterator[Fault]:
    phases = {worker.phase for worker in workers if worker.is_alive(now)}
    if not phases:
        yield Fault(kind="no_worker", text=_NO_WORKER)
    elif "paused" in phases:
        yield Fault(kind="paused", text=_PAUSED)
    elif phases == {"draining"}:  # While another worker serves, it takes the receipts.
        yield Fault(kind="draining", text=_DRAINING)
    for worker in workers:
        name, silence = worker.name, (now - parse_time(worker.time)).total_seconds()
        if worker.is_alive(now):
            for part, detail in worker.problems.items():
                yield Fault(kind="worker", subject=f"{name}/{part}", text=f"worker {name}: {part}: {detail}")
        elif worker.phase != "stopped" and silence < 0:
            text = f"the clock of worker {name} is {format_duration(-silence)} ahead of this one"
            yield Fault(kind="clock", subject=name, text=text)
        elif worker.phase != "stopped":
            text = f"worker {name} has been silent for {format_duration(silence)}"
            yield Fault(kind="silent", subject=name, text=text)


@contextmanager
def _noting(faults: list[Fault], subject: str) -> Iterator[None]:
    """Damage in the outbox is one more fault, and hides none of the others."""
    try:
        yield
    except ApplianceError as error:
        faults.append(Fault(kind="damaged", subject=subject, text=str(error)))


def stranded(kind: str, name: str, cause: str, command: str) -> Fault:
    """A climb or a grant that is open, and under which nothing can run."""
    text = f"the {kind} {name} is stranded: {cause}; `appliance {command} {name}` ends it"
    return Fault(kind="stranded", subject=name, text=text)


def _stranded_climbs(home: Home, identity: Identity) -> Iterator[Fault]:
    for receipt in permits.open_climbs(home):
        if changed := " and ".join(permits.changed_routes(receipt, identity.routes)):
            cause = f"its route {changed} has changed since it was signed, so no candidate can run"
            yield stranded("climb", receipt.job_id, cause, "climb close")


def read_status(
    home: Home, identity: Identity, live_grants: LiveGrants, waiting: Count, now: datetime
) -> Status:
    heartbeats, metrics = read_heartbeats(home), Metrics()
    workers = [worker for worker in heartbeats.values() if worker]
    faults = [
        Fault(kind="damaged", subject=name, text=f"the heartbeat outbox/workers/{name} cannot be read")
        for name in heartbeats
        if not heartbeats[name]
    ]
    try:
        metrics = Metrics.read(home.metrics.read_bytes())
    except (OSError, ValueError):
        text = "outbox/metrics.json cannot be read, so the totals are missing"
        faults.append(Fault(kind="damaged", subject="metrics", text=text))
    grants: list[GrantState] = []
    with _noting(faults, "log"):
        check_log(home)
        list(islice(unsigned_backwards(home), _CHECKED_REFUSALS))
    with _noting(faults, "climbs"):
        faults += _stranded_climbs(home, identity)
    with _noting(faults, "grants"):
        grants = live_grants.read(identity, now)
    held_ages = [max(0.0, now.timestamp() - ended) for ended, _ in undecided(home)]
    closings = read_closings(home, workers, now)
    return summarize(identity, now, faults, workers, waiting, held_ages, metrics, grants, closings)


def summarize(
    identity: Identity,
    now: datetime,
    faults: list[Fault],
    workers: list[WorkerStatus],
    waiting: Count,
    held_ages: list[float],
    metrics: Metrics,
    grants: list[GrantState],
    closings: list[ClosingProgress],
) -> Status:
    """It reads nothing, so it says no more than its caller may see. The oldest held job comes first."""
    alive = [worker for worker in workers if worker.is_alive(now)]
    void = (stranded("grant", each.id, each.detail, "cancel") for each in grants if each.phase == "void")
    by_text = {fault.text: fault for fault in (*_worker_faults(workers, now), *faults, *void)}
    return Status(
        time=format_time(now),
        audience=identity.audience,
        problems=list(by_text),
        faults=list(by_text.values()),
        workers=workers,
        workers_alive=len(alive),
        running=[job_id for worker in alive for job_id in worker.running],
        # Workers share the inbox, so each counts the same receipts.
        waiting_receipts=max((worker.waiting_receipts for worker in alive), default=0),
        pending=len(waiting.unsigned),
        oldest_pending_seconds=waiting.oldest_seconds,
        waiting_granted_jobs=waiting.granted,
        queue_counted_at=format_time(datetime.fromtimestamp(waiting.time, UTC)) if waiting.is_kept else None,
        held=len(held_ages),
        oldest_held_seconds=held_ages[0] if held_ages else None,
        log_size=metrics.log_size,
        executions=metrics.executions,
        refusals=metrics.refusals,
        grants=[grant for grant in grants if grant.phase == "open"],
        closings=closings,
    )
