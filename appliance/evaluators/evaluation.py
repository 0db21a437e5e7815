"""An attempt's record as a search needs it: a score to climb on, or else why there is none."""

from contextlib import suppress

from appliance.client import Client, NotFound
from appliance.client.advice import stderr_tail
from appliance.climb.records import AttemptVerdict
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.verdict import Verdict
from appliance.experiment.render.wording import with_logs


class Evaluation(AttemptVerdict):
    """An attempt's record and two more fields. A repeat has those, and `message`, from the earlier one."""

    # Why a search must not climb on `score`, which may still be a number. None for a sound attempt.
    failure: str | None
    # After a failure, the end of the candidate's stderr. Empty if that is held, or is another agent's.
    stderr: str

    def feedback(self) -> dict[str, str]:
        """Whichever of `failure`, `stderr` and the scorer's `message` it has: the words for a proposer."""
        words = {"failure": self.failure, "stderr": self.stderr, "message": self.message}
        return {name: text for name, text in words.items() if text}


def _failure(attempt: AttemptVerdict) -> str | None:
    if attempt.gate is None:
        return f"{attempt.code}: {attempt.detail}"
    # A candidate past a guard, such as one that is fast and wrong, can have the highest score of all.
    if attempt.gate in ("ABSTAIN", "FALSE"):
        return f"{attempt.gate}: {attempt.reason or 'the gate did not pass it'}"
    # Its score is then that of the one run which earned it the rematch.
    if attempt.rematch and attempt.rematch.failure:
        return attempt.reason
    return None


def read_evaluation(client: Client, verdict: Verdict) -> Evaluation:
    """The evaluation for a candidate's verdict. Raises its `Refusal` unless it is an attempt or a repeat."""
    if not isinstance(verdict, AttemptVerdict) or (verdict.attempt is None and not verdict.repeat_of):
        raise Refusal(verdict.code, verdict.detail, step=verdict.step)
    attempt = client.state(verdict.repeat_of).verdict if verdict.repeat_of else verdict
    if not isinstance(attempt, AttemptVerdict):
        raise ApplianceError(f"the record of {verdict.repeat_of}, which {verdict.job_id} repeats, is missing")
    failure, stderr = _failure(attempt), ""
    if failure:
        with suppress(NotFound):
            stderr = stderr_tail(client, client.state(str(attempt.job_id)))
    if attempt.held and not stderr:
        failure = with_logs(attempt, failure)
    words = {"message": attempt.message, "failure": failure, "stderr": stderr}
    return Evaluation.model_validate(dict(verdict) | words)
