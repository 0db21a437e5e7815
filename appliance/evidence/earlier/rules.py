"""What a replay needs to know of versions 1 and 2."""

from appliance.climb.confirmation import OpenGauges
from appliance.climb.records import ClosingVerdict, Rematch
from appliance.climb.rematch import Ruling
from appliance.core.verdict import Admission, Verdict
from appliance.evidence.earlier import confirmation, rematch
from appliance.evidence.rules import Rules
from appliance.evidence.runs import NO_COMPARISON, Declared

_OWNER_PREFIX = "a run for "
# How often an exact problem's closing could be run again after a fault.
_EXACT_REPLACEMENTS = 5


class EarlierRules(Rules):
    def allowed_runs(self) -> int:
        """Version 1 made its runs within the closing's own slot."""
        protocol = self._protocol
        if protocol.schema_version == 1:
            return 0
        # A pair is two runs, and as many pairs again may be replaced. A baseline has one open run.
        sealed = 4 * protocol.runs + 1 if protocol.sealed else 0
        exact = 1 + _EXACT_REPLACEMENTS if protocol.exact else 0
        return protocol.attempts * 4 * protocol.rematch + sealed + exact

    def owner_of(self, admission: Admission, verdict: Verdict) -> str | None:
        """These records say it only in words."""
        if not verdict.detail.startswith(_OWNER_PREFIX):
            return None
        return verdict.detail.removeprefix(_OWNER_PREFIX).partition(",")[0]

    def check_opening(self, opening: Verdict) -> Declared:
        if opening.baseline:
            raise ValueError("has a baseline, which a plan of this version never ran at its opening")
        return NO_COMPARISON

    def rule(self, gauges: dict[str, float] | None, best: float | None, fresh: Rematch | None) -> Ruling:
        return rematch.rule(self._protocol, gauges, best, fresh)

    def scores_baseline(self, method: str) -> bool:
        return self._protocol.sealed is not None and method == self._protocol.sealed.baseline

    def check_sealed(self, closing: ClosingVerdict, baseline: OpenGauges, winner: OpenGauges) -> None:
        confirmation.check_sealed(self._protocol, closing, baseline, winner)

    def closing_runs(self, closing: ClosingVerdict, baseline: OpenGauges) -> Declared:
        protocol, found = self._protocol, closing.confirmation
        if found and protocol.exact and closing.winner:
            return Declared(
                pairs=1,
                runs_per_pair=1,
                finished=bool(found.pairs),
                replaced=found.replaced,
                most_replaced=_EXACT_REPLACEMENTS,
            )
        if found and found.look and protocol.schema_version > 1:
            return Declared(
                pairs=protocol.runs,
                runs_per_pair=2,
                finished=bool(found.pairs),
                replaced=found.replaced,
                most_replaced=protocol.runs,
                # A baseline that no attempt had scored was first run on the open set.
                unpaired=0 if baseline else 1,
            )
        return NO_COMPARISON
