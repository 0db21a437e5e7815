"""A climb's question and its answer, in the words that every command and page uses."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from appliance.climb.protocol import Protocol
from appliance.climb.records import AttemptVerdict, ClosingVerdict, Confirmation
from appliance.core.codes import Code
from appliance.core.model import Model
from appliance.experiment.successors import superseded
from appliance.experiment.triage import Declaration, Triage
from appliance.experiment.wording import label, some

Word = Literal["YES", "NO", "NOT_SHOWN", "UNKNOWN", "VERIFIED", "NOT_VERIFIED", "NOT_YET_VERIFIED"]

WAITING = "The plan waits for its signature."
_NAMED = 5


class Answer(Model):
    """`result`, `reason` and `notes` are the closing's own words. `cautions` qualify them.

    `remarks` are worth knowing, and no cause for doubt.
    """

    question: str
    word: Word
    headline: str
    cautions: list[str]
    remarks: list[str] = Field(default_factory=list)
    result: str | None = None
    reason: str | None = None
    notes: list[str] = Field(default_factory=list)


def question(plan: Protocol) -> str:
    return "Does the best answer hold?" if plan.exact else "Is the gain real?"


def _exact_headline(closing: ClosingVerdict | None) -> tuple[Word, str]:
    if closing is None:
        return "NOT_YET_VERIFIED", "Not verified yet. The best answer is scored again when the climb closes."
    if closing.confirmation and closing.confirmation.result == "VERIFIED":
        return "VERIFIED", "Verified. The scorer accepts the winner's stored answer."
    if closing.winner_id is None:
        return "NOT_VERIFIED", "Not verified. No answer was accepted."
    return "NOT_VERIFIED", "Not verified. The winner's stored answer did not get the same score again."


def _passed_by_count_alone(confirmation: Confirmation) -> list[str]:
    """The gauges that an old release's sign test passed, though the winner's mean was no better."""
    return [name for name, test in confirmation.gauges.items() if test.passed and test.sealed_gain <= 0]


def headline(
    plan: Protocol, attempts: int, closing: ClosingVerdict | None, unopened: str = ""
) -> tuple[Word, str]:
    """`unopened` says why the climb has not begun, if it has not."""
    if unopened:
        return "NOT_YET_VERIFIED" if plan.exact else "UNKNOWN", f"Not started. {unopened}"
    if plan.exact:
        return _exact_headline(closing)
    if closing and closing.winner_id is None:
        return "NO", f"No. {'No attempt was accepted' if attempts else 'No candidate was tried'}."
    if plan.sealed is None:
        return "UNKNOWN", "Unknown. The plan has no sealed set, so any gain may be luck."
    if closing and closing.winner == plan.sealed.baseline:
        return "NO", "No. Nothing beat the baseline."
    if closing is None:
        return "UNKNOWN", "Too early to say. The sealed set is scored when the climb closes."
    confirmation = closing.confirmation
    if confirmation and confirmation.result == "CONFIRMED":
        if _passed_by_count_alone(confirmation):
            return "NOT_SHOWN", "Not shown. The winner won more sealed items, but its mean is no better."
        return "YES", "Yes. The winner beat the baseline on sealed data."
    if confirmation and confirmation.gauges:
        return "NOT_SHOWN", "Not shown. The gain was not confirmed on sealed data."
    return "NOT_SHOWN", "Not shown. The sealed test could not be carried out."


def _cautions(plan: Protocol, monitor: Triage, closing: ClosingVerdict | None) -> list[str]:
    cautions = []
    if closing and closing.has_gap:
        cautions.append("A restore ended this climb. Attempts made after the backup are not on record.")
    if closing and closing.confirmation and not closing.ok:
        cautions.append(f"The closing ended in the error {closing.code}.")
    if left := monitor.unexplained:
        cautions.append(
            f"Critical findings by the cheat monitor: {monitor.critical}, {left} of them unexplained."
        )
    if closing and (confirmation := closing.confirmation):
        if (confirmation.look or 0) > 1:
            cautions.append(
                f"This was look {confirmation.look} at the sealed set, and each look proves less."
            )
        cautions += [
            f"On {name} the winner is better on more items, but its mean is no better."
            for name in _passed_by_count_alone(confirmation)
        ]
        if plan.schema_version == 1 and confirmation.gauges:
            cautions.append(
                "This plan was signed under the older test: a sign test on one run, which counts items, "
                "ignores their size and does not allow for a run's own luck."
            )
    return cautions


def _unscored(attempts: Sequence[AttemptVerdict]) -> list[str]:
    """A caution for a "no", which reads as if every challenger had lost."""
    if not (failed := [label(each.attempt) for each in attempts if each.code is Code.SCORER_FAILED]):
        return []
    return [
        f"The scorer failed on {len(failed)} of {len(attempts)} attempts ({some(failed, _NAMED)}). "
        "What was never scored may have been better."
    ]


def _remarks(monitor: Triage, closing: ClosingVerdict | None) -> list[str]:
    remarks = []
    if closing and closing.confirmation and closing.confirmation.reason == "a run on the sealed set failed":
        remarks.append(
            f"The admin can read the failed run with `appliance scorer-log {closing.climb_id} --sealed`, "
            "which can give the sealed set away."
        )
    if monitor.critical and not monitor.unexplained:
        remarks.append(f"Critical findings by the cheat monitor: {monitor.critical}, all explained.")
    return remarks


def answer_of(
    plan: Protocol,
    attempts: Sequence[AttemptVerdict],
    monitor: Triage,
    closing: ClosingVerdict | None,
    successors: Sequence[Declaration] = (),
    unopened: str = "",
) -> Answer:
    word, said = headline(plan, len(attempts), closing, unopened)
    cautions = [f"This climb is {superseded(each)}." for each in successors[:_NAMED]]
    if word in ("NO", "NOT_VERIFIED"):
        cautions += _unscored(attempts)
    confirmation = closing.confirmation if closing else None
    recorded = confirmation.model_dump(include={"result", "reason", "notes"}) if confirmation else {}
    return Answer(
        question=question(plan),
        word=word,
        headline=said,
        cautions=cautions + _cautions(plan, monitor, closing),
        remarks=_remarks(monitor, closing),
        **recorded,
    )
