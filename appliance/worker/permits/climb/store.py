"""What the ledger keeps about climbs."""

import os
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from appliance.climb.records import AttemptVerdict, Novelty
from appliance.climb.signed_plan import VERSION, SignedPlan
from appliance.core.canonical import load_json
from appliance.core.model import Model
from appliance.core.route import POLICY_VERSION
from appliance.ledger.transaction import Transaction

_ATTEMPTS = "SELECT body FROM entries WHERE kind = 'attempt' AND position >= ? ORDER BY position LIMIT 1000"
# A plan can list 10,000 candidates, so each is parsed once. It is kept by its climb's random `closing_id`.
_PLANS: dict[str, SignedPlan] = {}
_MOST_PLANS = 64


class PlannedRun(Model):
    """One run of a comparison. Its id and seed are secret until it is spent, and its method until the end."""

    id: str = Field(default_factory=lambda: f"run-{os.urandom(8).hex()}")
    is_challenger: bool
    pair: int
    seed: int
    is_sealed: bool = False
    # Of a run on the open set that has been made, unless it failed.
    gauges: dict[str, float] = Field(default_factory=dict)


class Comparison(Model):
    """Runs that an opening, an attempt or a closing, the `owner`, waits for."""

    kind: Literal["opening", "rematch", "sealed", "exact"]
    owner: str
    todo: list[PlannedRun]
    done: list[PlannedRun] = Field(default_factory=list)
    replaced: int = 0


class Climb(Model):
    """Attempts below `started` have spent budget, and those below `decided` have their verdicts."""

    id: str
    nonce: str
    deadline: str
    budget: int
    # Of its plan. A state that does not say is of an earlier version.
    version: int = 0
    # Of its routes, likewise.
    policy_version: int = 0
    is_timed: bool = False
    # The id under which the appliance itself would close it. It is secret until then, so nobody can take it.
    closing_id: str = Field(default_factory=lambda: f"close-{os.urandom(8).hex()}")
    started: int = 0
    decided: int = 0
    refused: int = 0
    best: float | None = None
    winner_id: str | None = None
    winner: str | None = None
    winner_gauges: dict[str, float] = Field(default_factory=dict)
    baseline_gauges: dict[str, float] | None = None
    # How many per-unit values the baseline's run on the sealed set had.
    units: int = 0
    failed_to_open: bool = False
    scorer_failures: int = 0
    suspended: bool = False
    closed: bool = False
    look: int | None = None
    overlap: Novelty | None = None
    earlier_closings: int | None = None
    # In an exact problem, the digest of the files that the winner wrote.
    winner_answer: str | None = None
    comparison: Comparison | None = None

    @property
    def is_outdated(self) -> bool:
        return (self.version, self.policy_version) != (VERSION, POLICY_VERSION)

    @property
    def is_timing(self) -> bool:
        """Whether the comparison in hand is timed, and so must have a worker to itself."""
        return self.is_timed and self.comparison is not None and self.comparison.kind == "sealed"

    @property
    def leader_id(self) -> str | None:
        """The last accepted attempt or, while the baseline leads, the climb itself."""
        return self.winner_id or (self.id if self.best is not None else None)

    @property
    def is_settled(self) -> bool:
        """Whether its opening and all its attempts have their verdicts."""
        return self.decided == self.started and not self.comparison


def add(transaction: Transaction, climb: Climb, signed_plan: SignedPlan) -> None:
    run, open_set = transaction.connection.run, signed_plan.dataset.digest if signed_plan.dataset else None
    run("INSERT INTO climbs (id, state, open) VALUES (?, ?, TRUE)", climb.id, climb.to_bytes())
    run(
        "INSERT INTO plans (id, open_set, protocol) VALUES (?, ?, ?)",
        climb.id,
        open_set,
        signed_plan.to_bytes(),
    )


def get(transaction: Transaction, climb_id: str) -> tuple[Climb, SignedPlan]:
    if not (state := transaction.connection.value("SELECT state FROM climbs WHERE id = ?", climb_id)):
        raise LookupError(f"the ledger has no climb {climb_id}")
    climb = Climb.read(state)
    if not (signed_plan := _PLANS.get(climb.closing_id)):
        stored = transaction.connection.value("SELECT protocol FROM plans WHERE id = ?", climb_id)
        if len(_PLANS) >= _MOST_PLANS:
            _PLANS.clear()
        signed_plan = _PLANS[climb.closing_id] = SignedPlan.parse(load_json(stored))
    return climb, signed_plan


def change(transaction: Transaction, climb: Climb, **changes: object) -> Climb:
    climb = climb.model_copy(update=changes)
    state = climb.model_dump_json().encode()
    is_open = not climb.closed or climb.comparison is not None
    transaction.connection.run("UPDATE climbs SET state = ?, open = ? WHERE id = ?", state, is_open, climb.id)
    return climb


def all_open(transaction: Transaction) -> list[Climb]:
    """Each climb that is not closed, or whose closing still waits for its runs."""
    rows = transaction.connection.run("SELECT state FROM climbs WHERE open = TRUE")
    return [Climb.read(state) for (state,) in rows]


def tried_as(transaction: Transaction, climb_id: str, method: str) -> str | None:
    """The id of the candidate that spent an attempt of this climb on this method."""
    job_id: str | None = transaction.connection.value(
        "SELECT job_id FROM methods WHERE climb_id = ? AND method = ?", climb_id, method
    )
    return job_id


def add_method(transaction: Transaction, climb_id: str, method: str, job_id: str) -> None:
    transaction.connection.run(
        "INSERT INTO methods (climb_id, method, job_id) VALUES (?, ?, ?)", climb_id, method, job_id
    )


def looks_at(transaction: Transaction, content: str) -> int:
    count: int = transaction.connection.value("SELECT count(*) FROM looks WHERE content = ?", content)
    return count


def add_look(transaction: Transaction, content: str, climb_id: str) -> None:
    transaction.connection.run("INSERT INTO looks (content, climb_id) VALUES (?, ?)", content, climb_id)


def attempts_from(transaction: Transaction, start: int) -> Iterator[AttemptVerdict]:
    """The attempts of all climbs, from a place in the log."""
    while batch := transaction.connection.run(_ATTEMPTS, start):
        for (body,) in batch:
            yield (verdict := AttemptVerdict.read(body))
            start = (verdict.log_index or 0) + 1


def verdict_of(transaction: Transaction, attempt_id: str) -> AttemptVerdict | None:
    """The verdict on an admitted attempt, or None while it is undecided."""
    spend = transaction.spend_of(attempt_id)
    if not spend or spend.open:
        return None
    admitted = spend.admission.log_index or 0
    return next(each for each in attempts_from(transaction, admitted) if each.admission_index == admitted)
