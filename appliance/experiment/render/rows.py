"""A climb's candidates as the rows of a table, for the terminal and the report alike."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from appliance.climb.records import AttemptVerdict
from appliance.core.codes import Code
from appliance.core.text import some
from appliance.experiment import text
from appliance.experiment.render import wording
from appliance.experiment.results.overview import Overview

_NAMED_REPEATS = 5


@dataclass(frozen=True)
class Row:
    """An attempt, or `count` candidates in a row that were refused alike, of which `record` is the first.

    A refused candidate has no label, score or gauges, whatever its record repeats of an earlier attempt.
    """

    record: AttemptVerdict
    outcome: str
    why: str | None
    sender: str
    count: int = 1
    label: str = ""
    score: float | None = None
    gauges: dict[str, float] = field(default_factory=dict)
    note: str = ""
    rematch: str = ""
    message: str | None = None


def _refusal_row(run: list[AttemptVerdict], labels: dict[str, str]) -> Row:
    first, outcome = run[0], wording.outcome(run[0]) + (f", {len(run)} in a row" if run[1:] else "")
    senders = some(list(dict.fromkeys(text.sender(each.submitter) for each in run)), 2)
    if first.code is not Code.CANDIDATE_ALREADY_TRIED:
        return Row(first, outcome, first.detail, senders, len(run))
    # The attempt that it repeats has no record while it runs.
    tried = (labels.get(each.digests.method if each.digests else "", "one under way") for each in run)
    why = f"the same files as {some(list(dict.fromkeys(tried)), _NAMED_REPEATS)}"
    return Row(first, outcome, why, senders, len(run))


def candidate_rows(overview: Overview, *, fold: bool = True) -> Iterator[Row]:
    """A row for each candidate, in the order of the log. With `fold`, like refusals in a row share one."""
    plan = overview.rules
    by_id = {each.job_id: text.label(each.attempt) for each in overview.attempts}
    by_method = {each.digests.method: by_id[each.job_id] for each in overview.attempts if each.digests}
    candidates = sorted(overview.attempts + overview.refused, key=lambda each: each.log_index or 0)
    for refusal, run in itertools.groupby(candidates, lambda each: each.attempt is None and each.code):
        if refusal:
            groups = [list(run)] if fold else [[each] for each in run]
            yield from (_refusal_row(group, by_method) for group in groups)
            continue
        for each in run:
            rematch = each.rematch
            yield Row(
                each,
                wording.outcome(each),
                wording.with_logs(each, wording.why(each, plan)),
                text.sender(each.submitter),
                label=by_id[each.job_id],
                score=each.score,
                gauges=each.gauges,
                note=overview.notes.get(each.job_id or "", ""),
                rematch=wording.describe_rematch(each, by_id.get(rematch.leader_id) if rematch else None),
                message=each.message,
            )
