"""Every climb of an appliance, a row each."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from appliance.client import ApplianceError, Client
from appliance.client.views import ClimbOutline, ClosingProgress
from appliance.core.codes import Unavailable
from appliance.core.model import Model, Name, Time
from appliance.experiment.results.answer import Figure, Word, headline, question, sealed_figures
from appliance.experiment.results.recorded import read_plan
from appliance.experiment.results.related import Declaration, successors_among
from appliance.experiment.results.standing import Standing, Status, runs_baseline_first
from appliance.experiment.text import brief


class ClimbRow(Model):
    """One climb at a glance. `answer` is the headline of `climb show`, and `word` its short form.

    `problem` says why a plan cannot be approved, why a climb did not open, or why it cannot be read. If it
    cannot, the row has no `state` or `answer`. The `hypothesis` is its author's words, cut to 300 characters.
    `superseded` names the latest climb that replaces this one, with its reason. `figures` are those of both
    methods on the sealed set. While a closing makes its pairs, the row has its `closing_progress`.
    """

    id: Name
    submitter: str
    opened_at: Time | None
    state: Status | None = None
    hypothesis: str = ""
    attempts: int = 0
    budget: int | None = None
    best: float | None = None
    question: str | None = None
    word: Word | None = None
    answer: str | None = None
    problem: str | None = None
    superseded: str | None = None
    figures: list[Figure] = Field(default_factory=list)
    closing_progress: ClosingProgress | None = None


def _read_standing(client: Client, outline: ClimbOutline) -> Standing:
    plan, is_admitted = read_plan(client, outline.id), outline.opening is not None
    standing = Standing(plan, is_admitted, None, outline.latest, outline.closing)
    if not is_admitted and outline.problem:
        return replace(standing, verdict=client.plan_refusal(outline.id))
    # An outline lacks the opening's verdict, which matters only until there is an attempt.
    if is_admitted and runs_baseline_first(plan) and not standing.attempts:
        return replace(standing, verdict=client.state(outline.id).verdict)
    return standing


def _row_of(
    client: Client,
    outline: ClimbOutline,
    successors: Sequence[Declaration] = (),
    progress: ClosingProgress | None = None,
) -> ClimbRow:
    opening, closing = outline.opening, outline.closing
    row = ClimbRow(
        id=outline.id,
        submitter=outline.submitter,
        opened_at=opening.time if opening else None,
        problem=outline.problem,
        superseded=successors[0].in_words if successors else None,
    )
    if outline.is_damaged:
        return row
    try:
        standing = _read_standing(client, outline)
    except Unavailable:
        raise
    except ApplianceError as error:
        return row.model_copy(update={"problem": str(error)})
    if progress and not closing:
        standing = replace(standing, is_closing=True, progress=progress)
    plan, (word, answer) = standing.signed, headline(standing)
    known = {
        "state": standing.status,
        "hypothesis": brief(plan.hypothesis),
        "attempts": standing.attempts,
        "budget": plan.attempts,
        "best": standing.best,
        "question": question(plan),
        "word": word,
        "answer": answer,
        "closing_progress": standing.progress,
        "figures": sealed_figures(plan, closing.confirmation if closing else None),
    }
    if word == "NOT_OPENED" and standing.verdict:
        known["problem"] = standing.verdict.detail
    return row.model_copy(update=known)


def rows_of(
    client: Client,
    outlines: Sequence[ClimbOutline],
    closings: Sequence[ClosingProgress],
    limit: int | None = None,
) -> list[ClimbRow]:
    """A row for each of the first `limit` outlines. Any of the others can still supersede one."""
    successors = successors_among(client, outlines)
    progress = {each.climb_id: each for each in closings}
    return [
        _row_of(client, each, successors.get(each.id, ()), progress.get(each.id)) for each in outlines[:limit]
    ]


def list_climbs(client: Client) -> list[ClimbRow]:
    """The plans that wait for a signature, then the open climbs, then the closed ones, newest first."""
    outlines = client.climbs()
    is_any_open = any(each.opening and not each.closing for each in outlines)
    return rows_of(client, outlines, client.status().closings if is_any_open else [])
