"""Where a climb stands: the records that decide its status and its answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from appliance.client.views import ClosingProgress
from appliance.climb import earlier
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.climb.signed_plan import VERSION, SignedPlan
from appliance.core.codes import TURNED_DOWN, Code
from appliance.core.verdict import Baseline, Verdict

Status = Literal["pending", "opening", "not_opened", "open", "suspended", "closed"]


def runs_baseline_first(signed: SignedPlan) -> bool:
    """Whether the climb opens only once its baseline has been run, which then leads."""
    return signed.sealed is not None and signed.schema_version == VERSION


@dataclass(frozen=True)
class Standing:
    """A climb's status, count of attempts and best score.

    `latest` are its attempts, or enough of the last ones to tell whether it is suspended. `verdict` is the
    plan's own: that of its opening, or its refusal if it is not admitted.
    """

    signed: SignedPlan
    is_admitted: bool
    verdict: Verdict | None
    latest: Sequence[AttemptVerdict]
    closing: ClosingVerdict | None
    is_closing: bool = False
    progress: ClosingProgress | None = None

    @property
    def attempts(self) -> int:
        if self.closing:
            return self.closing.attempts
        return (self.latest[-1].attempt or 0) + 1 if self.latest else 0

    @property
    def baseline(self) -> Baseline | None:
        return self.verdict.baseline if self.verdict else None

    @property
    def best(self) -> float | None:
        if last := self.closing or (self.latest[-1] if self.latest else None):
            return last.best
        return self.baseline.score if self.baseline else None

    @property
    def status(self) -> Status:
        if self.verdict and not self.verdict.ok and (self.is_admitted or self.verdict.code in TURNED_DOWN):
            return "not_opened"
        if self.closing:
            return "closed"
        failures = 0
        for attempt in self.latest:
            failures = 0 if attempt.gate else failures + (attempt.code is Code.SCORER_FAILED)
            if failures >= self.signed.max_scorer_failures:
                return "suspended"
        if not (self.is_admitted or self.latest):
            return "pending"
        return "opening" if runs_baseline_first(self.signed) and not (self.verdict or self.latest) else "open"

    @property
    def ended_by(self) -> Literal["restore", "upgrade"] | None:
        return earlier.ended_by(self.closing) if self.closing else None
