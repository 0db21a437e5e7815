"""What a client tells its caller: states, summaries and errors."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Discriminator, Field, Tag

from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import ApplianceError, Code
from appliance.core.job import FIXED_MTIME, FROM_FOLDER, File, Kind
from appliance.core.model import Model, Name, Nonce, Time, added_later, parse_time
from appliance.core.published import Awaited, WorkerStatus
from appliance.core.verdict import Admission, Output, Verdict

Phase = Literal["queued", "refused", "running", "finished"]
WaitsFor = Literal["person", "slot"]
GrantPhase = Literal["pending", "refused", "open", "spent", "expired", "revoked", "void"]
Stream = Literal["stdout", "stderr"]
FaultKind = Literal["no_worker", "paused", "draining", "worker", "silent", "clock", "damaged", "stranded"]

STREAMS: tuple[Stream, ...] = ("stdout", "stderr")
MAX_NOTE_CHARACTERS = 1000


class NotFound(ApplianceError):
    """There is no such job, climb, grant or file."""


class IdTaken(ApplianceError):
    """A job with this id is queued, or has been admitted."""


class TimedOut(ApplianceError):
    """The caller's patience ran out. The work itself goes on. Of a wait for a job, `state` is its last."""

    def __init__(self, message: str, state: "JobState | None" = None) -> None:
        super().__init__(message)
        self.state = state


def _kind(value: Any) -> Any:
    return value.get("kind") if isinstance(value, dict) else getattr(value, "kind", None)


# Keeps the fields of an attempt or a closing on the way through JSON.
AnyVerdict = Annotated[
    Annotated[Verdict, Tag("verdict")]
    | Annotated[AttemptVerdict, Tag("attempt")]
    | Annotated[ClosingVerdict, Tag("closing")],
    Discriminator(_kind),
]


class Bearer(Model):
    """Whose token made the request. `name` is the submitter of all that it queues."""

    name: Name
    role: str
    # The routes on which it may submit. None listed means all.
    routes: list[Name] = added_later([])
    expires_at: Time | None = added_later()


class Pending(Model):
    """A request that waits for a signature. Its words are the agent's own, and nothing here is hashed.

    The kind `release` stands for a finished job whose results are held.
    """

    id: Name
    kind: Literal[Kind, "release"]
    route: str
    submitter: str
    text: str  # the first 200 characters of the text, or of a grant's purpose
    age_seconds: float
    # Why it cannot be approved as it stands, or why its last receipt was refused.
    problem: str | None = None


class JobState(Model):
    """Where one job, plan, candidate or request to close stands."""

    id: Name
    phase: Phase
    admission: Admission | None = None
    # The final verdict when finished, and the latest refusal when refused.
    verdict: AnyVerdict | None = None
    # While queued: "slot" once a receipt, a grant or an open climb is seen to speak for it.
    # Once finished: "person" until a job's held results are released or rejected.
    waits_for: WaitsFor | None = None
    # Of a candidate or a request to close that waits for a person: the plan that they have to approve.
    waits_for_plan: Name | None = added_later()
    # Of held results: the verdict on each release, oldest first, and an operator's latest "no".
    releases: list[Verdict] = added_later([])
    rejection: Verdict | None = added_later()
    # Whether held results have been deleted, the released ones included.
    is_pruned: bool = added_later(False)

    @property
    def ok(self) -> bool:
        """Whether it succeeded and, if a job's results are held, some have been released."""
        verdict = self.verdict
        return bool(
            verdict and verdict.ok and (self.results or not verdict.held or verdict.kind == "attempt")
        )

    @property
    def shows_progress(self) -> bool:
        """Whether it is a running job whose small files are mirrored to `unfinished/`."""
        admission = self.admission
        return bool(admission and not self.verdict and admission.job_kind == "job" and not admission.held)

    @property
    def results(self) -> list[Output]:
        """The files that can be fetched: a run's outputs or, if those are held, the released ones."""
        if not (self.verdict and self.verdict.held):
            return (self.verdict and self.verdict.outputs) or []
        files = (file for each in self.releases if each.released for file in each.released.files)
        return sorted({file.path: file for file in files}.values(), key=lambda file: file.path)


class JobRow(Model):
    """One line of a list of requests. For a candidate or a request to close, `route` is the climb's id."""

    id: Name
    kind: Kind
    route: str
    submitter: str
    phase: Phase
    waits_for: WaitsFor | None
    # That of its verdict, if it has one.
    code: Code | None
    # When it was queued or, once it has left the queue, admitted.
    time: Time


class GrantState(Model):
    """Where one grant stands. `detail` explains the phase, and `purpose` is the agent's own words."""

    id: Name
    route: Name
    submitter: str
    purpose: str
    holder: str  # the key's fingerprint
    jobs: int
    used: int
    left: int  # of `jobs`; they can be used only while the phase is "open"
    ends_at: Time
    nonce: Nonce | None  # None until it is opened
    phase: GrantPhase
    detail: str


class ClimbOutline(Model):
    """A climb's first and last records. A plan that waits for a signature has no `opening`."""

    id: Name
    submitter: str = ""
    opening: Admission | None = None
    # Until it closes: enough of its last attempts to give its standing, oldest first, without `outputs`.
    latest: list[AttemptVerdict] = Field(default_factory=list)
    closing: ClosingVerdict | None = None
    # Why its last receipt was refused, or what is damaged.
    problem: str | None = None
    is_damaged: bool = False


class ClosingProgress(Model):
    """A closing under way. It may stop before the last of its planned pairs of runs."""

    climb_id: Name
    pairs_done: int
    pairs_planned: int
    # A timed one has a worker to itself, or is waiting for that.
    is_timed: bool
    is_waiting: bool = False
    # The part of that worker's work which the caller may see, the latest limit first.
    waits_for: list[Awaited] = Field(default_factory=list)


class Fault(Model):
    """Something that is wrong. `kind` and `subject` stay the same while it lasts, and `text` may not."""

    kind: FaultKind
    # The worker, part, file, climb or grant that it is about.
    subject: str = ""
    text: str


class Status(Model):
    """The appliance at a glance. `problems` says what is wrong: it has the text of each of `faults`."""

    schema_version: int = 1
    time: Time
    audience: str
    problems: list[str]
    workers: list[WorkerStatus]
    workers_alive: int
    running: list[str]
    waiting_receipts: int
    # Those that still need a signature: a request whose receipt waits is not counted.
    pending: int
    oldest_pending_seconds: float | None
    log_size: int
    executions: dict[str, int]
    refusals: dict[str, int]
    grants: list[GrantState] = Field(default_factory=list)  # the open ones
    # Jobs that wait for a slot under a grant.
    waiting_granted_jobs: int = added_later(0)
    # When the queue was counted, if a gateway did that before `time`, as it does with a long one.
    queue_counted_at: Time | None = added_later()
    # Finished jobs whose results wait to be released or rejected. `pending` does not count them.
    held: int = added_later(0)
    oldest_held_seconds: float | None = added_later()
    closings: list[ClosingProgress] = added_later([])
    faults: list[Fault] = added_later([])

    @property
    def blockers(self) -> list[str]:
        """The problems that can hold up any job. A stranded climb or grant holds up only its own."""
        return [fault.text for fault in self.faults if fault.kind != "stranded"]

    @property
    def signed_jobs(self) -> set[str]:
        """The queued ids for which a live worker has seen a receipt that waits."""
        now = parse_time(self.time)
        return {job_id for worker in self.workers if worker.is_alive(now) for job_id in worker.signed_jobs}


class PublishedFile(Model):
    """A file in `outbox/jobs/ID`, by its path from there."""

    path: str
    size: int


class Brought(NamedTuple):
    """A result of an earlier job, which a new job gets among its files at `path`."""

    job_id: str
    result: Output

    @property
    def path(self) -> str:
        return f"{FROM_FOLDER}/{self.job_id}/{self.result.path}"

    @property
    def size(self) -> int:
        return self.result.size

    def to_file(self) -> File:
        """As the new job lists it."""
        result = self.result
        return File(path=self.path, digest=result.digest, executable=result.executable, mtime=FIXED_MTIME)


class Content(NamedTuple):
    """An open file. `chunks` gives exactly `size` bytes, or raises."""

    size: int
    chunks: Iterator[bytes]
