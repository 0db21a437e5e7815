"""The parts of a replay that depend on the plan's version. Each check raises ValueError."""

from appliance.climb.baseline import baseline_fault, first_leader
from appliance.climb.comparison import MIN_RUNS
from appliance.climb.confirmation import OpenGauges
from appliance.climb.records import ClosingVerdict, Rematch
from appliance.climb.rematch import Ruling, rule
from appliance.climb.scores import Scores
from appliance.climb.signed_plan import SignedPlan
from appliance.core.codes import Code
from appliance.core.verdict import Admission, Verdict
from appliance.evidence.confirmation import check_sealed
from appliance.evidence.runs import NO_COMPARISON, Declared


class Rules:
    """Those of the version that the worker runs."""

    def __init__(self, signed_plan: SignedPlan) -> None:
        self._signed_plan = signed_plan

    def allowed_runs(self) -> int:
        """Every sandbox on the scorer's route is an attempt's own or a run's."""
        return self._signed_plan.most_runs()[1] - self._signed_plan.attempts

    def owner_of(self, admission: Admission, verdict: Verdict) -> str | None:
        """The id of the opening, attempt or closing that a run was made for."""
        return admission.run_for

    def check_opening(self, opening: Verdict) -> Declared:
        """Returns the runs that it stands for: the baseline's on the open set, and one on the sealed set."""
        signed_plan, baseline = self._signed_plan, opening.baseline
        if (baseline is not None) != (signed_plan.sealed is not None and opening.code is Code.CLIMB_OPENED):
            raise ValueError("needs a baseline if and only if it opens a climb whose plan has one")
        if not signed_plan.sealed:
            return NO_COMPARISON
        wanted = signed_plan.rematch or 1
        if baseline:
            if len(baseline.runs) != wanted:
                raise ValueError(f"its baseline has {len(baseline.runs)} runs, and should have {wanted}")
            for gauges in baseline.runs:
                fault = baseline_fault(signed_plan, Scores(gauges, {}), sealed=False)
                # Whether a gauge was a list is not on record.
                if fault and fault.code is not Code.GAUGE_NOT_PER_UNIT:
                    raise ValueError(f"should have been {fault.code}: {fault.words}")
            leader = first_leader(signed_plan, baseline.runs)
            if (baseline.score, baseline.gauges) != (leader.score, leader.gauges):
                raise ValueError("its baseline's score and gauges do not follow from its runs")
        return Declared(
            pairs=wanted + 1,
            runs_per_pair=1,
            finished=baseline is not None,
            replaced=baseline.replaced if baseline else None,
            most_replaced=MIN_RUNS,
        )

    def rule(
        self, gauges: dict[str, float] | None, best: float | None, fresh: Rematch | None, *, was_rounded: bool
    ) -> Ruling:
        return rule(self._signed_plan, gauges, best, fresh, was_rounded=was_rounded)

    def scores_baseline(self, method: str) -> bool:
        """Whether an attempt of this method gives the baseline its open gauges. Only the opening does."""
        return False

    def check_sealed(self, closing: ClosingVerdict, baseline: OpenGauges, winner: OpenGauges) -> None:
        check_sealed(self._signed_plan, closing, baseline, winner)

    def closing_runs(self, closing: ClosingVerdict, baseline: OpenGauges) -> Declared:
        signed_plan, found = self._signed_plan, closing.confirmation
        if found and signed_plan.exact and closing.winner:
            return Declared(
                pairs=1,
                runs_per_pair=1,
                finished=bool(found.pairs),
                replaced=found.replaced,
                most_replaced=MIN_RUNS,
            )
        if found and found.look:
            return Declared(
                pairs=len(found.pairs) or signed_plan.runs,
                runs_per_pair=2,
                finished=bool(found.pairs),
                replaced=found.replaced,
                most_replaced=signed_plan.runs,
                replaces_failures=True,
            )
        return NO_COMPARISON
