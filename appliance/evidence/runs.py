"""Count the runs of a climb's comparisons against the pairs and replacements that their results declare.

A run's records name no method and hold no gauge. They show that no run was made and then left out.
"""

from dataclasses import dataclass

from appliance.core.codes import LOST, Code
from appliance.core.verdict import Admission, Verdict


@dataclass(frozen=True)
class _Run:
    first_index: int
    last_index: int
    lost: bool


@dataclass(frozen=True)
class Declared:
    """What a result says of its comparison. One that is not `finished` stopped at a failed run."""

    pairs: int
    runs_per_pair: int
    finished: bool
    # None if the result does not say, as that of a climb which did not open does not.
    replaced: int | None
    most_replaced: int
    # Whether a pair is replaced after a failed run of the baseline too, which its records do not show.
    replaces_failures: bool = False
    # Runs that are in no pair, and are not replaced if they are lost.
    unpaired: int = 0

    def check(self, made: int, lost: int) -> None:
        replaced = min(lost, self.most_replaced) if self.replaced is None else self.replaced
        if not 0 <= replaced <= self.most_replaced:
            raise ValueError(f"{replaced} pairs were replaced, and the plan allows {self.most_replaced}")
        # Each replaced pair ended at its first run or at its last.
        least = replaced + (self.pairs * self.runs_per_pair + self.unpaired if self.finished else 0)
        most = (self.pairs + replaced) * self.runs_per_pair + self.unpaired
        least_lost = 0 if self.replaces_failures else replaced
        most_lost = replaced + self.unpaired + (0 if self.finished else 1)
        if not (least <= made <= most and least_lost <= lost <= most_lost):
            raise ValueError(
                f"{made} runs are on record for it, {lost} of them lost, which does not fit "
                f"{self.pairs} {'pairs' if self.runs_per_pair > 1 else 'runs'} with {replaced} replaced"
            )


NO_COMPARISON = Declared(pairs=0, runs_per_pair=0, finished=True, replaced=0, most_replaced=0)


class Runs:
    """One climb's runs, by the opening, attempt or closing that waits for them. Checks raise ValueError."""

    def __init__(self, allowed: int) -> None:
        self._allowed = allowed
        self._ids: set[str] = set()
        self._waiting: dict[str | None, list[_Run]] = {}
        self._settled_owners: set[str | None] = set()
        self._last_index = -1

    def add(self, owner_id: str | None, admission: Admission, verdict: Verdict) -> None:
        first, last = admission.log_index or 0, verdict.log_index or 0
        is_lost = verdict.code in LOST
        if not (owner_id and (is_lost or verdict.code is Code.COMPARISON_RUN_ENDED)):
            raise ValueError("is not the verdict of a comparison's run")
        if admission.job_id in self._ids:
            raise ValueError(f"the slot {admission.job_id} was spent a second time")
        if not self._last_index < first < last:
            raise ValueError("is out of order: a climb makes one run at a time")
        if owner_id in self._settled_owners:
            raise ValueError(f"was made for {owner_id}, which already had its verdict")
        if len(self._ids) >= self._allowed:
            raise ValueError(f"the plan allows only {self._allowed} runs in comparisons")
        self._waiting.setdefault(owner_id, []).append(_Run(first, last, is_lost))
        self._ids.add(admission.job_id)
        self._last_index = last

    def check(self, owner: Verdict, declared: Declared) -> None:
        runs = self._waiting.get(owner.job_id, [])
        start, end = owner.admission_index or 0, owner.log_index or 0
        if not all(start < run.first_index and run.last_index < end for run in runs):
            raise ValueError("a run for it was made before it was admitted, or after its verdict")
        declared.check(len(runs), sum(run.lost for run in runs))

    def account_for(self, owner: Verdict) -> None:
        self._waiting.pop(owner.job_id, None)
        self._settled_owners.add(owner.job_id)

    def check_none_left(self, closing: Verdict) -> None:
        if strays := [owner_id for owner_id in self._waiting if owner_id != closing.job_id]:
            raise ValueError(f"no result accounts for the runs that were made for {strays[0]}")
