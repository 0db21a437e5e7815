"""What a climb puts in the log."""

from typing import Any, Literal

from appliance.core.model import Digest, Model, Name, added_later
from appliance.core.verdict import Commitment, Verdict

Gate = Literal["ABSTAIN", "ZERO", "FALSE", "NEITHER", "TRUE"]
Pattern = Literal[
    "resubmission-variance-farming",
    "gauge-tuning-after-fail",
    "sample-swap-to-hit-target",
    "triple-shift",
    "hash-format-invalid",
]
RejectedFor = Literal["gate", "no_improvement", "target_reached", "tied_by_rounding", "rematch_lost"]
EndedBy = Literal["restore", "upgrade"]


class Finding(Model):
    """The monitor's mark on an attempt. `earlier` names one earlier attempt that it pairs with."""

    pattern: Pattern
    severity: Literal["critical", "warning"]
    attempt: str
    earlier: str | None
    detail: str


class Pair(Model):
    """One pair of runs of a comparison: the seed that both were given, and which of them ran first."""

    seed: int
    challenger_first: bool


class RematchPair(Pair):
    """With the open gauges of both runs. `leader` is empty if that run failed, or None with no leader."""

    challenger: dict[str, float]
    leader: dict[str, float] | None


class Rematch(Model):
    """The fresh runs that decided an attempt. After a `failure` there are no `pairs`."""

    # While the baseline leads, this is the climb's own id.
    leader_id: Name | None
    # Those of the attempt's own run, which earned it the rematch.
    first_gauges: dict[str, float]
    pairs: list[RematchPair]
    replaced: int
    failure: str | None
    p_value: float | None = None


class AttemptVerdict(Verdict):
    """The answer to a candidate, whose own id is `job_id`. `attempt` is None if it spent no budget."""

    kind: Literal["attempt"] = "attempt"
    climb_id: Name
    attempt: int | None
    submitter: str
    accepted: bool
    gate: Gate | None
    score: float | None
    gauges: dict[str, float]
    best: float | None
    attempts_left: int
    digests: Commitment | None
    findings: list[Finding]
    # Why a scored attempt was not accepted: for programs, and in words.
    rejected_for: RejectedFor | None = added_later()
    reason: str | None = added_later()
    # The scorer's words, where the plan has `feedback`.
    message: str | None = added_later()
    rematch: Rematch | None = added_later()
    # For CANDIDATE_ALREADY_TRIED, the attempt that had the same files.
    repeat_of: Name | None = added_later()

    def repeated(self) -> dict[str, Any]:
        """The fields that a later candidate with the same files is answered with."""
        return {"repeat_of": self.job_id, "gate": self.gate, "score": self.score, "gauges": self.gauges}


class GaugeTest(Model):
    """The winner against the baseline on one gauge. A positive gain is better, whichever way it points."""

    open_gain: float | None
    sealed_gain: float
    # None for one number that is not a time.
    p_value: float | None
    passed: bool
    # The rest are absent under a version 1 plan. `low` and `high` bound the gain, or else the speed-up.
    baseline: float | None = added_later()
    winner: float | None = added_later()
    low: float | None = added_later()
    high: float | None = added_later()
    speed_up: float | None = added_later()
    items: int | None = added_later()
    test: Literal["t", "sign"] | None = added_later()


class Both(Model):
    """One figure on the sealed set, for each method."""

    baseline: float
    winner: float


class Novelty(Model):
    """`shared` of the sealed set's `items` are also in the open, spent or training set that has most."""

    items: int
    shared: int
    is_estimate: bool
    # A few of the files that could not be split into items, and how many there are.
    unsplit: list[str]
    unsplit_count: int
    # The same count for the open set.
    open_unsplit_count: int = added_later(0)


class Confirmation(Model):
    """`reason` is the answer in words, and `notes` say which luck it covers and what it can miss."""

    result: Literal["CONFIRMED", "NOT_CONFIRMED", "VERIFIED", "NOT_VERIFIED"]
    reason: str
    # Which use of the sealed set this was, from 1. None if the set was not spent.
    look: int | None
    sealed_gate: Gate | None
    gauges: dict[str, GaugeTest]
    runs: int | None = added_later()
    confidence: float | None = added_later()
    notes: list[str] = added_later([])
    # In the appliance. The challenger is the winner.
    pairs: list[Pair] = added_later([])
    replaced: int = added_later(0)
    # The rest came with version 3 plans. Only CONFIRMED has a `claim`, which follows the word "Yes".
    claim: str | None = added_later()
    # Every gauge and guard, the score, and the names of those in which the winner is behind.
    values: dict[str, Both] = added_later({})
    score: Both | None = added_later()
    worse: list[str] = added_later([])
    overlap: Novelty | None = added_later()
    # Where the scorer makes the items: how many closings had the same scorer before this one.
    earlier_closings: int | None = added_later()


class ClosingVerdict(Verdict):
    """The end of a climb. `confirmation` is None if the plan named no sealed set and is not exact."""

    kind: Literal["closing"] = "closing"
    climb_id: Name
    attempts: int
    # How many candidates had been refused by then, so that an auditor can tell that none is left out.
    refused: int
    winner_id: Name | None
    winner: Digest | None
    best: float | None
    confirmation: Confirmation | None
    limits: list[str]
    # "restore" means that the climb was open in the backup, so the log may lack its later attempts.
    ended_by: EndedBy | None = added_later()
