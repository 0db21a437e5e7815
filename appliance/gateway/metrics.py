"""`/metrics`: what the workers published, and what waits in the queue, in Prometheus's text format.

The gateway counts nothing itself, so the totals survive its restarts. A source that cannot be read has
its series left out: a zero would look like a counter reset, and the next good scrape like a burst.
"""

import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import accumulate, islice
from pathlib import Path
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from appliance.client.local.backlog import Backlog, Count
from appliance.client.local.grant_states import LiveGrants
from appliance.client.local.held import undecided
from appliance.climb.records import Gate, Pattern
from appliance.core.codes import EXECUTIONS, REFUSALS, ApplianceError
from appliance.core.model import parse_time
from appliance.core.published import SECONDS_BUCKETS, Histogram, Identity, Metrics, Part, WorkerStatus
from appliance.core.text import printable
from appliance.home.layout import Home

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_CLIMBS = 20

_GATES = (*get_args(Gate), "ERROR")
_PHASES = (*get_args(WorkerStatus.model_fields["phase"].annotation), "silent")
# Totals lack these only while they are truly 0.
_OPTIONAL_TOTALS = {"grants_opened", "granted_jobs", "releases"}
_UNREADABLE = (OSError, ValueError, ApplianceError)

logger = logging.getLogger(__name__)


def _counter(name: str, about: str, label: str, known: Iterable[str], counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"appliance_{name}", about, labels=[label])
    for value, count in {**dict.fromkeys(known, 0), **counts}.items():
        family.add_metric([str(value)], count)
    return family


def _gauge(name: str, about: str, *labels: str, value: float | None = None) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"appliance_{name}", about, value=value, labels=labels or None)


def _histogram(name: str, about: str, histogram: Histogram) -> Metric:
    if len(histogram.counts) != len(SECONDS_BUCKETS) + 1:
        raise ValueError(f"{name} should have {len(SECONDS_BUCKETS) + 1} counts")
    bounds = [*map(floatToGoString, SECONDS_BUCKETS), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"appliance_{name}", about, buckets=buckets, sum_value=histogram.sum)


def _totals(home: Home, name_climbs: bool) -> Iterator[Metric]:
    totals = Metrics.read(home.metrics.read_bytes())
    if missing := Metrics.model_fields.keys() - totals.model_fields_set - _OPTIONAL_TOTALS:
        raise ValueError(f"it lacks {', '.join(sorted(missing))}")

    yield _counter("executions", "Runs, by outcome.", "code", EXECUTIONS, totals.executions)
    yield _counter("refusals", "Refusals, by code.", "code", REFUSALS, totals.refusals)
    yield _counter("climb_attempts", "Attempts, by gate result or ERROR.", "gate", _GATES, totals.attempts)
    yield CounterMetricFamily(
        "appliance_climb_acceptances", "Attempts that became their climb's best.", value=totals.acceptances
    )

    yield CounterMetricFamily("appliance_grants_opened", "Grants opened.", value=totals.grants_opened)
    yield CounterMetricFamily(
        "appliance_granted_jobs", "Jobs run under a grant, which no person read.", value=totals.granted_jobs
    )
    yield CounterMetricFamily("appliance_releases", "Releases of held results.", value=totals.releases)

    findings = CounterMetricFamily(
        "appliance_climb_findings", "The cheat monitor's findings.", labels=["pattern", "severity"]
    )
    for pattern, count in {**dict.fromkeys(get_args(Pattern), 0), **totals.findings}.items():
        findings.add_metric([pattern, "warning" if pattern == "triple-shift" else "critical"], count)
    yield findings

    if name_climbs:
        best = _gauge("climb_best_score", "Best open score of each climb that improved recently.", "climb")
        for climb_id, score in islice(totals.best_scores.items(), MAX_CLIMBS):
            best.add_metric([climb_id], score)
        yield best

    yield _histogram("run_seconds", "Wall time of runs.", totals.run_seconds)
    yield _histogram("start_seconds", "Time that the worker took to start runs.", totals.start_seconds)
    yield _gauge("log_entries", "Records in the Merkle log.", value=totals.log_size)


def _workers(statuses: Mapping[str, WorkerStatus | None], now: datetime) -> Iterator[Metric]:
    up = _gauge("worker_up", "1 if the worker has not stopped and its heartbeat is fresh.", "worker")
    phases = _gauge("worker_phase", "1 for the phase that the worker is in.", "worker", "phase")
    age = _gauge("worker_heartbeat_age_seconds", "Time since the last heartbeat.", "worker")
    problems = _gauge(
        "worker_problem", "1 if a live worker reports a problem with the part.", "worker", "part"
    )
    slots = _gauge("worker_slots", "Runs that a live worker can have at once.", "worker")
    busy = _gauge("worker_busy_slots", "Runs that a live worker has now.", "worker")
    waiting = _gauge("worker_waiting_receipts", "Receipts that a live worker sees waiting.", "worker")

    for name, status in statuses.items():
        alive = status is not None and status.is_alive(now)
        current = status.phase if status and (alive or status.phase == "stopped") else "silent"
        up.add_metric([name], alive)
        for phase in _PHASES:
            phases.add_metric([name, phase], phase == current)
        if status:
            age.add_metric([name], (now - parse_time(status.time)).total_seconds())
        # What a dead worker last said about its load and problems is no longer so.
        if status and alive:
            for part in get_args(Part):
                problems.add_metric([name, part], part in status.problems)
            slots.add_metric([name], status.slots)
            busy.add_metric([name], status.busy_slots)
            waiting.add_metric([name], status.waiting_receipts)

    yield _gauge("workers_alive", "Workers that are up.", value=sum(sample.value for sample in up.samples))
    yield from (up, phases, age, problems, slots, busy, waiting)


def _queue(waiting: Count) -> Iterator[Metric]:
    yield _gauge(
        "pending_requests", "Jobs, plans and grants that wait for an operator.", value=len(waiting.unsigned)
    )
    yield _gauge(
        "oldest_pending_request_age_seconds",
        "The longest such wait, or 0.",
        value=waiting.oldest_seconds or 0,
    )


def _grants(home: Home, live_grants: LiveGrants) -> Iterator[Metric]:
    live = []
    # Listed, so that a missing outbox is a fault and not an outbox without grants.
    if home.grants.name in os.listdir(home.outbox):
        live = live_grants.read(Identity.read(home.identity.read_bytes()), datetime.now(UTC))
    left = [grant.left for grant in live if grant.phase == "open"]
    yield _gauge("open_grants", "Grants under which a job could run now.", value=len(left))
    yield _gauge("grant_jobs_left", "Jobs that the open grants still allow.", value=sum(left))


def _held(home: Home) -> Iterator[Metric]:
    # Listed, so that a missing outbox is a fault and not an outbox with nothing held.
    held = undecided(home) if home.undecided.name in os.listdir(home.outbox) else []
    age = max(0.0, time.time() - held[0][0]) if held else 0
    yield _gauge("held_jobs", "Jobs whose results wait to be released or rejected.", value=len(held))
    yield _gauge("oldest_held_job_age_seconds", "The longest such wait, or 0.", value=age)


class _Scrape(Collector):
    def __init__(self, home: Home, live_grants: LiveGrants, backlog: Backlog, name_climbs: bool) -> None:
        self.home, self.live_grants, self.backlog, self.name_climbs = home, live_grants, backlog, name_climbs
        self.readable = dict.fromkeys(("metrics", "workers", "queue", "grants", "held"), True)

    @contextmanager
    def reading(self, source: str, path: Path) -> Iterator[None]:
        try:
            yield
        except _UNREADABLE as error:
            self.readable[source] = False
            logger.warning("cannot read %s", printable(f"{path}: {error}"))

    def collect(self) -> list[Metric]:
        home = self.home
        families: list[Metric] = []
        # A source gives all of its series or none.
        with self.reading("metrics", home.metrics):
            families += list(_totals(home, self.name_climbs))
        with self.reading("queue", home.queue):
            families += list(_queue(self.backlog.read()))
        with self.reading("grants", home.grants):
            families += list(_grants(home, self.live_grants))
        with self.reading("held", home.undecided):
            families += list(_held(home))

        statuses: dict[str, WorkerStatus | None] = {}
        with self.reading("workers", home.workers):
            for path in sorted(home.workers.iterdir()):
                if path.suffix == ".json" and not path.name.startswith("."):
                    name = printable(path.stem)
                    statuses[name] = None
                    with self.reading("workers", path):
                        statuses[name] = WorkerStatus.read(path.read_bytes())
        families += _workers(statuses, datetime.now(UTC))

        sources = _gauge("source_readable", "1 if the gateway could read all of the source.", "source")
        for source, readable in self.readable.items():
            sources.add_metric([source], readable)
        return [*families, sources]


def render(
    home: Home,
    live_grants: LiveGrants | None = None,
    backlog: Backlog | None = None,
    *,
    name_climbs: bool = False,
) -> bytes:
    """One scrape. It reads neither the log nor any finished job, so its cost does not grow with them.

    Given the same `live_grants` each time, it does not read the grants that have ended either, and given
    a `backlog` that is being kept, it does not read a long queue. A climb's id and score can be hidden from
    an agent, so `name_climbs` is only for a caller that no agent can be.
    """
    return generate_latest(
        _Scrape(home, live_grants or LiveGrants(home), backlog or Backlog(home), name_climbs)
    )
