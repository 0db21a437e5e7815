"""Every climb of an appliance, a row each."""

from collections.abc import Sequence

from appliance.client import ApplianceError, Client
from appliance.client.views import ClimbOutline
from appliance.core.codes import Unavailable
from appliance.core.model import Model, Name, Time
from appliance.experiment.answer import WAITING, Word, headline, question
from appliance.experiment.overview import Status, fetch_protocol, status_of
from appliance.experiment.successors import successors_among, superseded
from appliance.experiment.triage import Declaration
from appliance.experiment.wording import brief


class ClimbRow(Model):
    """One climb at a glance. `answer` is the headline of `climb show`, and `word` its short form.

    `problem` says why a plan cannot be approved, or why a climb cannot be read. If it cannot, the row has no
    `state` or `answer`. The `hypothesis` is its author's words, cut to 300 characters. `superseded` names
    the latest climb that replaces this one, with its reason.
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


def row_of(client: Client, outline: ClimbOutline, successors: Sequence[Declaration] = ()) -> ClimbRow:
    opening, latest, closing = outline.opening, outline.latest, outline.closing
    row = ClimbRow(
        id=outline.id,
        submitter=outline.submitter,
        opened_at=opening.time if opening else None,
        problem=outline.problem,
        superseded=superseded(successors[0]) if successors else None,
    )
    if outline.is_damaged:
        return row
    try:
        plan = fetch_protocol(client, outline.id)
    except Unavailable:
        raise
    except ApplianceError as error:
        return row.model_copy(update={"problem": str(error)})
    attempts, best = 0, None
    if closing:
        attempts, best = closing.attempts, closing.best
    elif latest:
        attempts, best = (latest[-1].attempt or 0) + 1, latest[-1].best
    word, answer = headline(plan, attempts, closing, "" if opening else WAITING)
    known = {
        "state": status_of(plan, opening, latest, closing),
        "hypothesis": brief(plan.hypothesis),
        "attempts": attempts,
        "budget": plan.attempts,
        "best": best,
        "question": question(plan),
        "word": word,
        "answer": answer,
    }
    return row.model_copy(update=known)


def rows_of(client: Client, outlines: Sequence[ClimbOutline], limit: int | None = None) -> list[ClimbRow]:
    """The rows of the first `limit`. Their successors are looked for among them all."""
    successors = successors_among(client, outlines)
    return [row_of(client, outline, successors.get(outline.id, ())) for outline in outlines[:limit]]


def list_climbs(client: Client) -> list[ClimbRow]:
    """The plans that wait for a signature, then the open climbs, then the closed ones, newest first."""
    return rows_of(client, client.climbs())
