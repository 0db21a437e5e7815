"""Hold each refused candidate's gate, score and gauges to those of the attempt that it repeats."""

from typing import Any

from appliance.climb.records import AttemptVerdict
from appliance.core.codes import Code
from appliance.evidence.files import BadEvidence, agree


class Repeats:
    """Give it each attempt before the refusals that may repeat it. It needs no plan, which may be pruned."""

    def __init__(self) -> None:
        # By climb and id: the attempt's place in the log, and what a repeat of it must say.
        self._attempts: dict[tuple[str, str | None], tuple[int, dict[str, Any]]] = {}

    def add(self, attempt: AttemptVerdict) -> None:
        wanted = attempt.repeated() | {"digests": attempt.digests}
        self._attempts[attempt.climb_id, attempt.job_id] = attempt.log_index or 0, wanted

    def check(self, name: str, refusal: AttemptVerdict) -> None:
        agree(name, refusal, "a candidate that did not run", accepted=False, rejected_for=None)
        if not (earlier := refusal.repeat_of):
            agree(name, refusal, "a candidate that did not run", gate=None, score=None, gauges={})
            return
        found = self._attempts.get((refusal.climb_id, earlier))
        if not found or found[0] >= (refusal.log_index or 0):
            raise BadEvidence(f"{name}: repeats {earlier}, which is no earlier attempt of {refusal.climb_id}")
        agree(name, refusal, f"repeating {earlier}", code=Code.CANDIDATE_ALREADY_TRIED, **found[1])
