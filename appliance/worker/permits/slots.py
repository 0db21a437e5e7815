"""What the boundary is shown, and what each of its steps establishes."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from appliance.climb.records import Confirmation, EndedBy, Rematch
from appliance.core.canonical import digest_bytes
from appliance.core.codes import Code, Unavailable
from appliance.core.job import Job
from appliance.core.model import Model
from appliance.core.receipt import Receipt, SignedReceipt
from appliance.core.route import Manifest
from appliance.core.verdict import Admission, Baseline, Output, OutputLimit, Released, Signer, Verdict
from appliance.home.layout import Home
from appliance.ledger.store import Ledger
from appliance.ledger.transaction import Transaction
from appliance.sandbox.work import Outcome, Spec
from appliance.trust.root import TrustRoot
from appliance.worker.routes import Routes

# Prefixes of the claims in the ledger that stand for no file of the inbox.
CLIMB_CLAIM, GRANT_CLAIM, REVOCATION_CLAIM = "queue:", "grant:", "revoked:"
# The most refusals that the log takes about one receipt. A climb may have one more for each attempt.
REFUSALS_LOGGED = 100


class NotYet(Exception):
    """It is too soon to answer. The presentation waits, and nothing is recorded."""


@dataclass(frozen=True)
class Site:
    """What steps 1 to 7 may look at."""

    home: Home
    ledger: Ledger
    routes: Routes
    # Told of a fault that is being waited out.
    report: Callable[[Unavailable], object] = lambda fault: None


@dataclass(frozen=True)
class Ticket:
    """A queue entry that asks for a slot of an open permit.

    The worker makes its own, with no entry, for a climb's deadline and for each run of a comparison.
    """

    id: str
    kind: Literal["job", "candidate", "close", "run"]
    permit_id: str
    submitter: str = ""
    is_own: bool = False
    # Whether it is timed, and so must have the worker to itself.
    runs_alone: bool = False
    # Of the worker's own: whether it may start a sandbox, and whether it is the second run of a pair.
    needs_slot: bool = True
    ends_pair: bool = False
    holder_file: bytes = b""

    @property
    def permit_kind(self) -> Literal["grant", "climb"]:
        return "grant" if self.kind == "job" else "climb"

    @property
    def claim(self) -> str:
        return (GRANT_CLAIM if self.kind == "job" else CLIMB_CLAIM) + self.id

    def empty_job(self) -> Job:
        """The job on record for a ticket that has no queue entry, or a closing that runs nothing."""
        return Job(schema_version=1, kind=self.kind, id=self.id, route=self.permit_id, files=[])


@dataclass(frozen=True)
class Presentation:
    """A receipt's bytes, from the inbox or, with a ticket, from the ledger. `claim` is unique to it."""

    name: str
    data: bytes
    claim: str
    ticket: Ticket | None = None
    arrived: float = field(default_factory=time.monotonic)
    # Called once the spend is on disk and published.
    on_spent: Callable[[], object] = lambda: None


@dataclass(frozen=True)
class Permit:
    """A receipt whose signatures were verified against `root` (steps 1 to 4)."""

    signed: SignedReceipt
    root: TrustRoot
    signers: list[Signer]

    @property
    def receipt(self) -> Receipt:
        return self.signed.receipt


@dataclass(frozen=True)
class Copy:
    """The private copy of a job (step 6). `folder` is there for whatever else its slot needs."""

    job: Job
    folder: Path

    @property
    def input(self) -> Path:
        return self.folder / "input"

    @cached_property
    def data(self) -> bytes:
        return self.job.to_bytes()

    @cached_property
    def digest(self) -> str:
        return digest_bytes(self.data)


class Settlement(Model):
    """What came of a spend. The fields after `released` are a climb's."""

    code: Code
    detail: str
    next_step: str | None = None
    output_limit: OutputLimit | None = None
    exit_code: int | None = None
    wall_seconds: float | None = None
    start_seconds: float | None = None
    # Whether the appliance itself cut the work short, as by a restart, in a way that no job can bring about.
    interrupted: bool = False
    outputs: list[Output] | None = None
    held: bool = False
    commitments: str | None = None
    released: Released | None = None
    gauges: dict[str, float] | None = None
    was_rounded: bool = False
    message: str | None = None
    rematch: Rematch | None = None
    confirmation: Confirmation | None = None
    baseline: Baseline | None = None
    ended_by: EndedBy | None = None
    # How many per-unit values a comparison's run had.
    units: int = 0

    @classmethod
    def of(cls, outcome: Outcome, arrived: float) -> Self:
        return cls(
            code=outcome.code,
            detail=outcome.detail,
            output_limit=outcome.output_limit,
            exit_code=outcome.exit_code,
            wall_seconds=outcome.wall_seconds,
            start_seconds=round(outcome.launched_at - arrived, 4) if outcome.launched_at else None,
            outputs=outcome.outputs,
        )


# Each of a slot's sandboxes has a name of its own.
RunName = Literal["job", "warm-up", "candidate", "scorer"]


class Run(Protocol):
    """Steps 9 and 10, as the boundary lends them to a slot whose spend is on disk.

    A worker that takes a spend over performs its slot again, and is given the outcome of each run that was
    launched before. So a slot must come to the same result when it is performed twice.
    """

    def __call__(
        self,
        name: RunName,
        spec: Spec,
        input: Path,
        text: bytes,
        results: Path,
        *,
        answers: Path | None = None,
        output: Path | None = None,
    ) -> Outcome:
        """The later arguments are those of `Work`."""


# In step 8's transaction, at the moment given: refuse, or return the slot's name among the nonce's, and the
# fields that its admission has beyond the usual.
Take = Callable[[Transaction, datetime], tuple[str, dict[str, Any]]]
# The boundary's `forfeit`, which spends a ticket's slot and lends no `Run`.
Forfeit = Callable[[Transaction, Ticket, Take], Admission]
# Ends what a refused ticket was for, and returns the verdict that says so.
Ending = Callable[[Transaction, Forfeit], Verdict]


@dataclass(frozen=True)
class Slot:
    """One use of a permit that has passed steps 1 to 7. By itself it can spend and start nothing."""

    take: Take
    perform: Callable[[Run], Settlement]
    # Parked before the spend, so that an engine that cannot start it costs nothing.
    first_sandbox: Spec | None = None
    # Of its other sandboxes. Their room on disk is taken before the spend too, or slots could wait for ever.
    further_routes: tuple[Manifest, ...] = ()
    # Worth parking now, for the permit's later slots.
    later_sandboxes: tuple[Spec, ...] = ()
    # Whether it can read private data. That is recorded with the spend, and its results are then held.
    is_held: bool = False
    # Refuse if the trust root, read again, no longer allows it.
    confirm: Callable[[TrustRoot], None] = lambda root: None
