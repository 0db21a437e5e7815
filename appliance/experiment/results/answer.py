"""A climb's question and its answer, in the words that every command and page uses."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import Field

from appliance.client.advice import closing_words
from appliance.client.refused import is_lasting
from appliance.climb.records import AttemptVerdict, ClosingVerdict, Confirmation
from appliance.climb.signed_plan import VERSION, SignedPlan
from appliance.core.codes import Code
from appliance.core.model import Model
from appliance.core.text import some
from appliance.experiment.results.related import Declaration
from appliance.experiment.results.standing import Standing, runs_baseline_first
from appliance.experiment.results.triage import Triage
from appliance.experiment.text import label

Word = Literal[
    "YES", "NO", "NOT_SHOWN", "UNKNOWN", "NOT_OPENED", "VERIFIED", "NOT_VERIFIED", "NOT_YET_VERIFIED"
]

_WHY_NOT_OPENED = {
    Code.JOB_REJECTED: "The plan was rejected",
    Code.JOB_CANCELLED: "The plan was cancelled",
    Code.BASELINE_FAILED: "The baseline could not be scored",
    Code.BASELINE_AT_FLOOR: "The baseline is no better than a gauge's floor",
    Code.BASELINE_AT_TARGET: "The baseline already reaches every target",
    Code.BASELINE_BREAKS_GUARD: "The baseline breaks a guard",
    Code.GAUGE_NOT_PER_UNIT: "A gauge that is to be confirmed has too few units",
}
_NAMED = 5


class Figure(Model):
    """One figure of both methods. `is_worse` compares their means, and is no test."""

    name: str
    role: Literal["score", "gauge", "guard"]
    baseline: float
    winner: float
    is_worse: bool


def sealed_figures(signed: SignedPlan, confirmation: Confirmation | None) -> list[Figure]:
    """The score, gauges and guards on the sealed set. Empty before plan version 3, or if a run failed."""
    if confirmation is None:
        return []
    figures = [
        Figure(
            name=name,
            role="gauge" if name in signed.plan.gauges else "guard",
            is_worse=name in confirmation.worse,
            **dict(confirmation.values[name]),
        )
        for name in signed.plan.names
        if name in confirmation.values
    ]
    if score := confirmation.score:
        is_worse = score.winner < score.baseline
        figures.insert(0, Figure(name="score", role="score", is_worse=is_worse, **dict(score)))
    return figures


class Answer(Model):
    """What a climb has shown: `word` for programs, and `headline` for people.

    `result`, `reason` and `notes` come from the closing, or from the plan's verdict if it did not open.
    `cautions` are reasons for doubt, and `remarks` are next steps. `figures` compare both methods on the
    sealed set.
    """

    question: str
    word: Word
    headline: str
    cautions: list[str]
    remarks: list[str] = Field(default_factory=list)
    result: str | None = None
    reason: str | None = None
    notes: list[str] = Field(default_factory=list)
    figures: list[Figure] = Field(default_factory=list)


def question(signed: SignedPlan) -> str:
    return "Does the best answer hold?" if signed.exact else "Is the gain real?"


def _exact_headline(closing: ClosingVerdict | None) -> tuple[Word, str]:
    if closing is None:
        return "NOT_YET_VERIFIED", "Not verified yet. The best answer is scored again when the climb closes."
    if closing.confirmation and closing.confirmation.result == "VERIFIED":
        return "VERIFIED", "Verified. The scorer accepts the winner's stored answer."
    if closing.winner_id is None:
        return "NOT_VERIFIED", "Not verified. No answer was accepted."
    return "NOT_VERIFIED", "Not verified. The winner's stored answer did not get the same score again."


def _passed_by_count_alone(confirmation: Confirmation) -> list[str]:
    """The gauges that an old version's sign test passed, though the winner's mean was no better."""
    return [name for name, test in confirmation.gauges.items() if test.passed and test.sealed_gain <= 0]


def _why_not_shown(signed: SignedPlan, confirmation: Confirmation | None) -> str:
    assert signed.sealed
    if not (confirmation and confirmation.gauges.keys() == set(signed.sealed.confirm_gauges)):
        return "The sealed test could not be carried out."
    if signed.schema_version == VERSION:
        if (confirmation.look or 0) > 1:
            return f"This was look {confirmation.look} at the sealed set, and only the first can say yes."
        if (confirmation.runs or signed.runs) < signed.runs:
            return (
                f"The test was stopped after {confirmation.runs} of {signed.runs} pairs, with no gain so far."
            )
        if all(test.passed for test in confirmation.gauges.values()):
            if confirmation.sealed_gate != "TRUE":
                return "The winner did not pass the gate on sealed data."
            return "The winner's sealed score is not above the baseline's."
    return "The gain was not confirmed on sealed data."


def _sealed_headline(signed: SignedPlan, confirmation: Confirmation | None) -> tuple[Word, str]:
    if not (confirmation and confirmation.result == "CONFIRMED"):
        return "NOT_SHOWN", f"Not shown. {_why_not_shown(signed, confirmation)}"
    if confirmation.claim:
        return "YES", f"Yes: {confirmation.claim}."
    if _passed_by_count_alone(confirmation):
        return "NOT_SHOWN", "Not shown. The winner won more sealed items, but its mean is no better."
    return "YES", "Yes, under an earlier and weaker test. The winner beat the baseline on sealed data."


def _why_not_started(standing: Standing) -> str:
    if standing.is_admitted:
        return "The baseline is being run and checked, and candidates wait for that."
    if verdict := standing.verdict:
        then = "Another signature cannot mend that" if is_lasting(verdict) else "It can be signed again"
        return f"The plan was refused with {verdict.code}. {then}."
    if standing.signed.schema_version != VERSION:
        return f"The plan is of version {standing.signed.schema_version}, which can no longer run."
    return "The plan waits for its signature."


def headline(standing: Standing) -> tuple[Word, str]:
    """The answer as a word and as a sentence."""
    signed, closing, status = standing.signed, standing.closing, standing.status
    not_yet: Word = "NOT_YET_VERIFIED" if signed.exact else "UNKNOWN"
    if status in ("pending", "opening"):
        return not_yet, f"Not started. {_why_not_started(standing)}"
    if status == "not_opened" and (verdict := standing.verdict):
        why = _WHY_NOT_OPENED.get(verdict.code, "Its checks were cut short")
        return "NOT_OPENED", f"Not opened. {why} ({verdict.code})."
    if standing.ended_by == "upgrade":
        if signed.exact:
            return "NOT_VERIFIED", "Not verified. An upgrade ended this climb."
        return "UNKNOWN", "Unknown. An upgrade ended this climb."
    if standing.is_closing:
        far = f": {closing_words(standing.progress)}" if standing.progress else ""
        return not_yet, f"Not known yet. The climb is closing{far}."
    if signed.exact:
        return _exact_headline(closing)
    if closing and not standing.attempts:
        return "NO", "No. No candidate was tried."
    if closing and closing.winner_id is None:
        why = "Nothing beat the baseline" if runs_baseline_first(signed) else "No attempt was accepted"
        return "NO", f"No. {why}."
    if signed.sealed is None:
        return "UNKNOWN", "Unknown. The plan has no sealed set, so any gain may be luck."
    if closing is None:
        what = (
            "The winner is tested on fresh seeds" if signed.sealed.generated else "The sealed set is scored"
        )
        return "UNKNOWN", f"Too early to say. {what} when the climb closes."
    if closing.winner == signed.sealed.baseline:
        return "NO", "No. Nothing beat the baseline."
    return _sealed_headline(signed, closing.confirmation)


def _earlier_test(signed: SignedPlan, confirmation: Confirmation) -> Iterator[str]:
    """Cautions about what the test of a plan before version 3 left out."""
    if (confirmation.look or 0) > 1:
        yield f"This was look {confirmation.look} at the sealed set, and each look proves less."
    for name in _passed_by_count_alone(confirmation):
        yield f"On {name} the winner is better on more items, but its mean is no better."
    if signed.schema_version == 1 and confirmation.gauges:
        yield (
            "This plan was signed under the older test: a sign test on one run, which counts items, "
            "ignores their size and does not allow for a run's own luck."
        )
    if confirmation.result == "CONFIRMED":
        yield (
            f"The test of a version {signed.schema_version} plan did not check that the baseline "
            "worked, that the sealed items were new, or that the winner's sealed score was above the "
            "baseline's."
        )


def _cautions(standing: Standing, monitor: Triage) -> list[str]:
    signed, closing, cautions = standing.signed, standing.closing, []
    if closing and closing.confirmation and (worse := closing.confirmation.worse):
        cautions.append(f"On sealed data the winner is worse than the baseline in {some(worse, _NAMED)}.")
    if standing.ended_by == "restore":
        cautions.append("A restore ended this climb. Attempts made after the backup are not on record.")
    is_explained = standing.status == "not_opened" or standing.ended_by == "upgrade"
    if closing and closing.confirmation and not (closing.ok or is_explained):
        cautions.append(f"The closing ended in the error {closing.code}.")
    if left := monitor.unexplained:
        cautions.append(
            f"Critical findings by the cheat monitor: {monitor.critical}, {left} of them unexplained."
        )
    if closing and closing.confirmation and signed.schema_version < VERSION:
        cautions += _earlier_test(signed, closing.confirmation)
    return cautions


def _unscored(attempts: Sequence[AttemptVerdict]) -> list[str]:
    """A caution if the scorer failed on some attempts, since a "no" reads as if all of them had lost."""
    if not (failed := [label(each.attempt) for each in attempts if each.code is Code.SCORER_FAILED]):
        return []
    return [
        f"The scorer failed on {len(failed)} of {len(attempts)} attempts ({some(failed, _NAMED)}). "
        "What was never scored may have been better."
    ]


def _remarks(standing: Standing, monitor: Triage) -> list[str]:
    closing, remarks = standing.closing, []
    if standing.verdict and standing.verdict.code is Code.JOB_REJECTED:
        remarks.append(
            "A receipt can still open it, until the admin cancels it. To ask again, mend the plan's folder "
            "and run `appliance climb start`."
        )
    elif standing.status == "not_opened":
        remarks.append("This climb has ended. `appliance climb start` on the plan's folder opens a new one.")
    if standing.ended_by == "upgrade":
        remarks.append(
            f"Only version {VERSION} plans run now. `appliance climb start` on the same folder opens a "
            "successor."
        )
    if (
        closing
        and (found := closing.confirmation)
        and found.look
        and not (found.sealed_gate or standing.ended_by == "restore")
    ):
        remarks.append(
            f"The admin can read any failed run with `appliance scorer-log {closing.climb_id} --sealed`, "
            "which can give the sealed set away."
        )
    if monitor.critical and not monitor.unexplained:
        remarks.append(f"Critical findings by the cheat monitor: {monitor.critical}, all explained.")
    return remarks


def answer_of(standing: Standing, monitor: Triage, successors: Sequence[Declaration] = ()) -> Answer:
    """The whole answer. `standing` must have all of the climb's attempts."""
    word, said = headline(standing)
    cautions = [f"This climb is {each.in_words}." for each in successors[:_NAMED]]
    if word in ("NO", "NOT_VERIFIED"):
        cautions += _unscored(standing.latest)
    confirmation = standing.closing.confirmation if standing.closing else None
    recorded = confirmation.model_dump(include={"result", "reason", "notes"}) if confirmation else {}
    if standing.status in ("pending", "not_opened") and standing.verdict:
        recorded = {"result": standing.verdict.code.value, "reason": standing.verdict.detail}
    return Answer(
        question=question(standing.signed),
        word=word,
        headline=said,
        cautions=cautions + _cautions(standing, monitor),
        remarks=_remarks(standing, monitor),
        figures=sealed_figures(standing.signed, confirmation),
        **recorded,
    )
