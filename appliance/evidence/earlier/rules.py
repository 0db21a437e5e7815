"""What a replay needs to know of versions 1 and 2."""

from appliance.climb import earlier
from appliance.climb.confirmation import OpenGauges
from appliance.climb.records import ClosingVerdict, Rematch
from appliance.climb.rematch import Ruling
from appliance.core.verdict import Admission, Verdict
from appliance.evidence.earlier import confirmation, rematch
from appliance.evidence.rules import Rules
from appliance.evidence.runs import NO_COMPARISON, Declared

# How often an exact problem's closing could be run again after a fault.
_EXACT_REPLACEMENTS = 5


class EarlierRules(Rules):
    def allowed_runs(self) -> int:
        """Version 1 made its runs within the closing's own slot."""
        signed_plan = self._signed_plan
        if signed_plan.schema_version == 1:
            return 0
        # A pair is two runs, and as many pairs again may be replaced. A baseline has one open run.
        sealed = 4 * signed_plan.runs + 1 if signed_plan.sealed else 0
        exact = 1 + _EXACT_REPLACEMENTS if signed_plan.exact else 0
        return signed_plan.attempts * 4 * signed_plan.rematch + sealed + exact

    def owner_of(self, admission: Admission, verdict: Verdict) -> str | None:
        return earlier.run_for(admission, verdict)

    def check_opening(self, opening: Verdict) -> Declared:
        if opening.baseline:
            raise ValueError("has a baseline, which a plan of this version never ran at its opening")
        return NO_COMPARISON

    def rule(
        self, gauges: dict[str, float] | None, best: float | None, fresh: Rematch | None, *, was_rounded: bool
    ) -> Ruling:
        return rematch.rule(self._signed_plan, gauges, best, fresh)

    def scores_baseline(self, method: str) -> bool:
        return self._signed_plan.sealed is not None and method == self._signed_plan.sealed.baseline

    def check_sealed(self, closing: ClosingVerdict, baseline: OpenGauges, winner: OpenGauges) -> None:
        confirmation.check_sealed(self._signed_plan, closing, baseline, winner)

    def closing_runs(self, closing: ClosingVerdict, baseline: OpenGauges) -> Declared:
        signed_plan, found = self._signed_plan, closing.confirmation
        if found and signed_plan.exact and closing.winner:
            return Declared(
                pairs=1,
                runs_per_pair=1,
                finished=bool(found.pairs),
                replaced=found.replaced,
                most_replaced=_EXACT_REPLACEMENTS,
            )
        if found and found.look and signed_plan.schema_version > 1:
            return Declared(
                pairs=signed_plan.runs,
                runs_per_pair=2,
                finished=bool(found.pairs),
                replaced=found.replaced,
                most_replaced=signed_plan.runs,
                # A baseline that no attempt had scored was first run on the open set.
                unpaired=0 if baseline else 1,
            )
        return NO_COMPARISON
