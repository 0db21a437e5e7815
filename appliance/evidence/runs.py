"""Count the runs of a climb's comparisons against the pairs and replacements that their results declare.

A run's records name no method and hold no gauge. They show that no run was made and then left out.
"""

from dataclasses import dataclass

from appliance.climb.protocol import RUNS, Protocol
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import Code
from appliance.core.verdict import Admission, Verdict

_OWNER_PREFIX = "a run for "


@dataclass(frozen=True)
class _Run:
    first_index: int
    last_index: int
    lost: bool


@dataclass(frozen=True)
class _Declared:
    """What a result says of its comparison. One that is not `finished` stopped at a failed run."""

    pairs: int
    runs_per_pair: int
    finished: bool
    replaced: int
    most_replaced: int
    # The baseline's run on the open set, which is in no pair, and is not replaced if it is lost.
    unpaired: int = 0

    def check(self, runs: list[_Run]) -> None:
        if not 0 <= self.replaced <= self.most_replaced:
            raise ValueError(f"{self.replaced} pairs were replaced, and the plan allows {self.most_replaced}")
        # Each replaced pair ended at a lost run, which was its first or its last.
        least = self.replaced + (self.pairs * self.runs_per_pair + self.unpaired if self.finished else 0)
        most = (self.pairs + self.replaced) * self.runs_per_pair + self.unpaired
        lost, most_lost = sum(run.lost for run in runs), self.replaced + self.unpaired
        if not self.finished:
            most_lost += 1
        if not (least <= len(runs) <= most and self.replaced <= lost <= most_lost):
            raise ValueError(
                f"{len(runs)} runs are on record for it, {lost} of them lost, which does not fit "
                f"{self.pairs} pairs with {self.replaced} replaced"
            )


_NO_COMPARISON = _Declared(pairs=0, runs_per_pair=0, finished=True, replaced=0, most_replaced=0)


class Runs:
    """One climb's runs, by the attempt or closing that waits for them. Each check raises ValueError."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._ids: set[str] = set()
        self._waiting: dict[str | None, list[_Run]] = {}
        self._last_index = -1

    def add(self, admission: Admission, verdict: Verdict) -> None:
        protocol, first, last = self._protocol, admission.log_index or 0, verdict.log_index or 0
        is_lost = verdict.code is Code.EXECUTION_INDETERMINATE
        if not (
            (is_lost or verdict.code is Code.COMPARISON_RUN_ENDED)
            and verdict.detail.startswith(_OWNER_PREFIX)
        ):
            raise ValueError("is not the verdict of a comparison's run")
        if admission.job_id in self._ids:
            raise ValueError(f"the slot {admission.job_id} was spent a second time")
        if not self._last_index < first < last:
            raise ValueError("is out of order: a climb makes one run at a time")
        # Every sandbox on the scorer's route is an attempt's own or a run's.
        allowed = protocol.most_runs()[1] - protocol.attempts if protocol.schema_version > 1 else 0
        if len(self._ids) >= allowed:
            raise ValueError(f"the plan allows only {allowed} runs in comparisons")
        owner = verdict.detail.removeprefix(_OWNER_PREFIX).partition(",")[0]
        self._waiting.setdefault(owner, []).append(_Run(first, last, is_lost))
        self._ids.add(admission.job_id)
        self._last_index = last

    def _check(self, owner: Verdict, declared: _Declared) -> None:
        runs = self._waiting.get(owner.job_id, [])
        start, end = owner.admission_index or 0, owner.log_index or 0
        if not all(start < run.first_index and run.last_index < end for run in runs):
            raise ValueError("a run for it was made before it was admitted, or after its verdict")
        declared.check(runs)

    def check_rematch(self, attempt: AttemptVerdict) -> None:
        pairs, declared = self._protocol.rematch, _NO_COMPARISON
        if rematch := attempt.rematch:
            declared = _Declared(
                pairs=pairs,
                runs_per_pair=2 if rematch.leader_id else 1,
                finished=not rematch.failure,
                replaced=rematch.replaced,
                most_replaced=pairs,
            )
        self._check(attempt, declared)

    def account_for(self, attempt: AttemptVerdict) -> None:
        self._waiting.pop(attempt.job_id, None)

    def check_closing(self, closing: ClosingVerdict, *, baseline_was_scored: bool) -> None:
        protocol, found, declared = self._protocol, closing.confirmation, _NO_COMPARISON
        if found and protocol.exact and closing.winner:
            declared = _Declared(
                pairs=1,
                runs_per_pair=1,
                finished=bool(found.pairs),
                replaced=found.replaced,
                most_replaced=RUNS,
            )
        elif found and found.look and protocol.schema_version > 1:
            declared = _Declared(
                pairs=protocol.runs,
                runs_per_pair=2,
                finished=bool(found.pairs),
                replaced=found.replaced,
                most_replaced=protocol.runs,
                unpaired=0 if baseline_was_scored else 1,
            )
        if found and found.pairs and len(found.pairs) != declared.pairs:
            raise ValueError(f"it has {len(found.pairs)} pairs of runs, and should have {declared.pairs}")
        self._check(closing, declared)
        if strays := [owner for owner in self._waiting if owner != closing.job_id]:
            raise ValueError(f"no result accounts for the runs that were made for {strays[0]}")
