"""What the worker says about itself in the outbox."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from appliance.core.codes import Code
from appliance.core.model import Digest, Model, Name, Time, added_later, parse_time
from appliance.core.route import Manifest

HEARTBEAT_SECONDS = 2
SILENT_AFTER_SECONDS = 15
# Upper bounds of the histogram buckets; one more bucket takes the rest.
SECONDS_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800, 7200)

State = Literal["ARMED", "PARKED", "TAMPERED", "PAUSED_BLOCKED"]
Part = Literal["engine", "database", "disk", "clock", "ledger", "trust_root", "worker"]


class Dataset(Model):
    digest: Digest
    sealed: bool
    # Which of a climb's `inputs` and `labels` it has no files in.
    lacks: list[str] = added_later([])
    private: bool = added_later(False)


class Identity(Model):
    """`outbox/appliance.json`. The key signs attestations and checkpoints, and outlives a restore."""

    schema_version: int = 1
    audience: str
    public_key: str  # PEM
    verifier_key: str  # C2SP signed-note form; its name is the log's origin
    principal: str
    max_receipt_lifetime_seconds: int
    routes: dict[str, Manifest]
    datasets: dict[str, Dataset]
    # The routes on which the admin allows grants.
    grant_routes: list[str] = added_later([])
    # The fingerprints of the keys in `revoked_keys`, unless that is a KRL.
    revoked_keys: list[str] = added_later([])
    # By route, then by name: the version of each Python package in its image.
    packages: dict[str, dict[str, str]] = added_later({})


class Health(Model):
    """What steps 1 to 7 would say now. It grants nothing."""

    schema_version: int = 1
    allow: Literal[False] = False
    state: State
    code: Code | None = None
    step: int | None = None
    detail: str


class Awaited(Model):
    """A running job or attempt, or the climb of a running comparison. Its time limit ends by `until`."""

    id: Name
    until: Time


class WorkerStatus(Model):
    """`outbox/workers/NAME.json`, rewritten at each heartbeat."""

    schema_version: int = 1
    name: str
    time: Time
    phase: Literal["serving", "paused", "draining", "stopped"]
    problems: dict[Part, str]
    slots: int
    running: list[str]
    waiting_receipts: int
    # Some of the queued ids that a waiting receipt names. Its signature has not been verified yet.
    signed_jobs: list[str] = Field(default_factory=list)
    # The climbs whose timed closings wait to have this worker to themselves.
    waiting_closings: list[Name] = added_later([])
    # What they wait for, the latest limit first.
    awaited: list[Awaited] = added_later([])
    # Whether its `trust_root` problem is that no key has been added yet.
    awaits_first_key: bool = added_later(False)
    # How many more slots are busy with receipts that are not spent yet, and so speak for no job.
    checking: int = added_later(0)

    @property
    def busy_slots(self) -> int:
        return len(self.running) + self.checking

    def is_alive(self, now: datetime) -> bool:
        age = abs((now - parse_time(self.time)).total_seconds())
        return self.phase != "stopped" and age < SILENT_AFTER_SECONDS


class Histogram(Model):
    """Counts for each of `SECONDS_BUCKETS` and then the rest, not cumulative."""

    counts: list[int] = [0] * (len(SECONDS_BUCKETS) + 1)
    sum: float = 0.0


class Metrics(Model):
    """`outbox/metrics.json`: totals over the first `log_size` records and all unsigned refusals."""

    schema_version: int = 1
    log_size: int = 0
    executions: dict[str, int] = Field(default_factory=dict)
    refusals: dict[str, int] = Field(default_factory=dict)
    grants_opened: int = 0
    granted_jobs: int = 0
    releases: int = added_later(0)
    acceptances: int = 0
    attempts: dict[str, int] = Field(default_factory=dict)
    findings: dict[str, int] = Field(default_factory=dict)
    # By climb id, for the climbs that improved most recently.
    best_scores: dict[str, float] = Field(default_factory=dict)
    run_seconds: Histogram = Field(default_factory=Histogram)
    start_seconds: Histogram = Field(default_factory=Histogram)
