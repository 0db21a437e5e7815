"""The appliance's state, worked out from heartbeats, totals, the queue and the end of the log."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice

from appliance.client.backlog import Count
from appliance.client.closings import read_closings
from appliance.client.grant_states import LiveGrants
from appliance.client.held import undecided
from appliance.client.outbox import read_heartbeats
from appliance.client.views import ClosingProgress, GrantState, Status
from appliance.core.codes import ApplianceError
from appliance.core.model import format_time, parse_time
from appliance.core.published import Identity, Metrics, WorkerStatus
from appliance.core.units import format_duration
from appliance.home import permits
from appliance.home.layout import Home
from appliance.home.log import check_log, unsigned_backwards

_CHECKED_REFUSALS = 25
_PHASES = {
    "paused": "the appliance is paused, so every receipt is refused; `appliance resume` ends that",
    # A heartbeat does not tell the two apart.
    "draining": "the appliance is draining or a worker is stopping, so receipts wait unspent; "
    "`appliance resume` ends a drain, and a worker stops once its running jobs have ended",
}
NO_WORKER = "no worker is alive, so receipts wait unspent; run `docker compose up -d` or `appliance serve`"


def worker_problems(worker: WorkerStatus, now: datetime) -> list[str]:
    if worker.is_alive(now):
        faults = [f"worker {worker.name}: {part}: {detail}" for part, detail in worker.problems.items()]
        return [_PHASES[worker.phase], *faults] if worker.phase in _PHASES else faults
    if worker.phase == "stopped":
        return []
    silence = (now - parse_time(worker.time)).total_seconds()
    if silence < 0:
        return [f"the clock of worker {worker.name} is {format_duration(-silence)} ahead of this one"]
    return [f"worker {worker.name} has been silent for {format_duration(silence)}"]


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    """Damage in the outbox is one more problem, and hides none of the others."""
    try:
        yield
    except ApplianceError as error:
        problems.append(str(error))


def _stranded_climbs(home: Home, identity: Identity) -> Iterator[str]:
    for receipt in permits.open_climbs(home):
        name = receipt.job_id
        if changed := permits.changed_routes(receipt, identity.routes):
            yield (
                f"the climb {name} is stranded: its route {' and '.join(changed)} has changed since it was "
                f"signed, so no candidate can run; `appliance climb close {name}` ends it"
            )


def stranded_grants(grants: list[GrantState]) -> list[str]:
    return [
        f"the grant {grant.id} is stranded: {grant.detail}; `appliance cancel {grant.id}` ends it"
        for grant in grants
        if grant.phase == "void"
    ]


def read_status(
    home: Home, identity: Identity, live_grants: LiveGrants, waiting: Count, now: datetime
) -> Status:
    heartbeats, metrics = read_heartbeats(home), Metrics()
    workers = [worker for worker in heartbeats.values() if worker]
    problems = [
        f"the heartbeat outbox/workers/{name} cannot be read" for name in heartbeats if not heartbeats[name]
    ]
    try:
        metrics = Metrics.read(home.metrics.read_bytes())
    except (OSError, ValueError):
        problems.append("outbox/metrics.json cannot be read, so the totals are missing")
    problems += [problem for worker in workers for problem in worker_problems(worker, now)]
    grants: list[GrantState] = []
    with _noting(problems):
        check_log(home)
        list(islice(unsigned_backwards(home), _CHECKED_REFUSALS))
    with _noting(problems):
        problems += _stranded_climbs(home, identity)
    with _noting(problems):
        grants = live_grants.read(identity, now)
    held_ages = [max(0.0, now.timestamp() - ended) for ended, _ in undecided(home)]
    closings = read_closings(home, workers, now)
    return summarize(identity, now, problems, workers, waiting, held_ages, metrics, grants, closings)


def summarize(
    identity: Identity,
    now: datetime,
    problems: list[str],
    workers: list[WorkerStatus],
    waiting: Count,
    held_ages: list[float],
    metrics: Metrics,
    grants: list[GrantState],
    closings: list[ClosingProgress],
) -> Status:
    """It reads nothing, so it says no more than its caller may see. The oldest held job comes first."""
    alive = [worker for worker in workers if worker.is_alive(now)]
    problems = ([] if alive else [NO_WORKER]) + problems + stranded_grants(grants)
    return Status(
        time=format_time(now),
        audience=identity.audience,
        problems=list(dict.fromkeys(problems)),
        workers=workers,
        workers_alive=len(alive),
        running=[job_id for worker in alive for job_id in worker.running],
        # Workers share the inbox, so each counts the same receipts.
        waiting_receipts=max((worker.waiting_receipts for worker in alive), default=0),
        pending=len(waiting.pending),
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
