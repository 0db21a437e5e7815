"""Climbs as lines for a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from appliance.client import Client, Verdict
from appliance.climb.description import privacy
from appliance.climb.plan import Plan
from appliance.climb.records import AttemptVerdict, ClosingVerdict, Confirmation, Finding
from appliance.core.text import printable, some
from appliance.experiment.render import findings
from appliance.experiment.render.rows import candidate_rows
from appliance.experiment.render.tables import quoted, table
from appliance.experiment.render.wording import (
    describe_rematch,
    gain_in_words,
    in_one_line,
    interval,
    outcome,
    why,
    with_logs,
)
from appliance.experiment.results.answer import Figure
from appliance.experiment.results.audit import Audit
from appliance.experiment.results.listing import ClimbRow
from appliance.experiment.results.overview import Overview, read_overview, read_plan_to_explain
from appliance.experiment.results.triage import Triage
from appliance.experiment.text import ALL_DIGITS, brief, digits_in, figure, label, sender


def _finding(finding: Finding) -> list[str]:
    pair = finding.attempt + (f" with {finding.earlier}" if finding.earlier else "")
    return [finding.severity, finding.pattern, pair, finding.detail]


def describe_leader(overview: Overview) -> str:
    """Who leads, with its score and sender, safe to show."""
    score = figure(overview.best, digits=overview.digits)
    if not overview.accepted:
        return f"the baseline, score {score}" if overview.baseline else "none"
    leader = overview.accepted[-1]
    name = printable(sender(leader.submitter))
    return f"{label(leader.attempt)} ({leader.job_id}), score {score}, sent by {name}"


def _remarks(
    reason: str | None, rematch: str, said: Mapping[str, str | None], *, in_full: bool
) -> Iterator[str]:
    """The lines under an attempt. `said` has other people's words, by whose they are."""
    if reason:
        yield f"  why: {printable(reason)}"
    if rematch:
        yield f"  rematch: {printable(rematch)}"
    for whose, text in said.items():
        if text and in_full:
            yield from quoted(whose, text)
        elif text:
            yield f"  {whose} | {printable(brief(text))}"


def attempt_lines(attempt: AttemptVerdict, plan: Plan | None = None) -> Iterator[str]:
    """What `try --wait` prints. With the `plan`, a ZERO attempt is told the guards that it breaks."""
    digits = digits_in(*attempt.gauges.values())
    if attempt.gate is None:
        yield printable(f"{attempt.job_id}  {outcome(attempt)}: {with_logs(attempt, attempt.detail)}")
    else:
        yield f"{attempt.job_id}  {outcome(attempt)}, score {figure(attempt.score, digits=digits)}"
        yield from _remarks(
            why(attempt, plan), describe_rematch(attempt), {"scorer": attempt.message}, in_full=True
        )
    yield from table(
        [
            *((name, figure(value, digits=digits)) for name, value in attempt.gauges.items()),
            *([] if attempt.attempt is None else [("attempt", label(attempt.attempt))]),
            ("best score", figure(attempt.best, digits=digits)),
            ("attempts left", str(attempt.attempts_left)),
        ]
    )
    # Pattern D fires on most attempts of a second climb, so `show` and `audit` count it instead.
    if critical := [finding for finding in attempt.findings if finding.severity == "critical"]:
        yield from table(map(_finding, critical))
        yield f"  `appliance climb show {attempt.climb_id}` tells what, if anything, explains this."


def _test_table(confirmation: Confirmation) -> list[str]:
    span = f"{100 * confirmation.confidence:.4g}% interval" if confirmation.confidence else "interval"
    heading = ["gauge", "baseline", "winner", "open gain", "sealed gain", span, "p-value", "test"]
    rows = [
        [
            name,
            figure(test.baseline),
            figure(test.winner),
            gain_in_words(test, test.open_gain),
            gain_in_words(test, test.sealed_gain),
            interval(test) or "-",
            figure(test.p_value),
            "passed" if test.passed else "failed",
        ]
        for name, test in confirmation.gauges.items()
    ]
    return table([heading, *rows] if rows else [])


def _figure_table(figures: Sequence[Figure]) -> list[str]:
    rows = [
        [
            each.name + (" (guard)" if each.role == "guard" else ""),
            figure(each.baseline),
            figure(each.winner),
            "WORSE" if each.is_worse else "",
        ]
        for each in figures
    ]
    return table([["on sealed data", "baseline", "winner", ""], *rows])


def answer_lines(overview: Overview) -> Iterator[str]:
    """The answer, its cautions and its figures: what `close` prints, and `show` begins with."""
    answer, closing = overview.answer, overview.closing
    confirmation = closing.confirmation if closing else None
    yield printable(f"{answer.question} {answer.headline}")
    yield from map(printable, answer.cautions)
    if answer.result:
        has_set = overview.plan.sealed and overview.plan.sealed.dataset
        look = confirmation.look if confirmation and has_set else None
        yield printable(
            f"{answer.result}{f' (look {look} at the sealed set)' if look else ''}: {answer.reason}"
        )
        yield from (f"  - {printable(note)}" for note in answer.notes)
    elif closing:
        yield printable(f"{closing.code}  {closing.detail}")
    if confirmation:
        yield from _test_table(confirmation)
    if answer.figures:
        yield ""
        yield from _figure_table(answer.figures)
    yield from map(printable, answer.remarks)
    if overview.who_read_it:
        yield overview.who_read_it


def verdict_lines(client: Client, verdict: Verdict) -> Iterator[str]:
    """The verdict on a candidate or a request to close, with what it takes from the climb to explain it."""
    if isinstance(verdict, AttemptVerdict):
        yield from attempt_lines(verdict, read_plan_to_explain(client, verdict))
    elif isinstance(verdict, ClosingVerdict):
        yield from answer_lines(overview := read_overview(client, verdict.climb_id))
        yield f"Winner: {describe_leader(overview)}"
    else:
        yield printable(f"{verdict.code}  {verdict.detail}")


def _candidate_lines(overview: Overview, limit: int | None) -> Iterator[str]:
    """The table of candidates. A `limit` keeps the accepted ones, and that many of the latest."""
    rows, names = list(candidate_rows(overview, fold=limit is not None)), overview.rules.names
    start = len(rows) - (limit or len(rows))
    shown = [row for place, row in enumerate(rows) if place >= start or row.record.accepted]
    is_cut = len(shown) < len(rows)
    yield "\nCandidates" + (
        f" (the accepted and the latest {limit}; --all lists every one)" if is_cut else ""
    )
    cells = [
        [row.label or "-", row.outcome, figure(row.score, digits=overview.digits)]
        + [figure(row.gauges.get(name), digits=ALL_DIGITS) for name in names]
        + [str(row.record.job_id) if row.count == 1 else "-", row.sender]
        for row in shown
    ]
    first = []
    if baseline := overview.baseline:
        gauges = [figure(baseline.gauges.get(name), digits=ALL_DIGITS) for name in names]
        first = [["-", "the baseline", figure(baseline.score, digits=overview.digits), *gauges, "-", "-"]]
    lines = table([["#", "outcome", "score", *names, "id", "sent by"], *first, *cells])
    yield from lines[: 1 + len(first)]
    for row, line in zip(shown, lines[1 + len(first) :], strict=True):
        yield line
        remarks = _remarks(row.why, row.rematch, {"note": row.note, "scorer": row.message}, in_full=not limit)
        yield from (f"   {remark}" for remark in remarks)


def _monitor_lines(monitor: Triage) -> Iterator[str]:
    for pair in monitor.pairs:
        yield f"  {findings.verdict(pair)}: {findings.title(pair)}"
        yield from (f"    {printable(line)}" for line in findings.evidence(pair))
        for sentence, reason in findings.explanation(pair):
            yield f"    {sentence}"
            if reason:
                yield f"      plan | {printable(reason)}"
    if monitor.triple_shifts:
        yield f"  {findings.triple_shifts(monitor)}"


def overview_lines(overview: Overview, limit: int | None) -> Iterator[str]:
    """What `show` prints. With a `limit`, fewer candidates are listed, and briefly."""
    yield from answer_lines(overview)
    yield ""
    plan = overview.plan
    facts = [
        ("Climb", f"{overview.climb_id} ({'closing' if overview.closing_id else overview.status})"),
        ("Hypothesis", plan.hypothesis),
        ("Attempts", f"{len(overview.attempts)} of {plan.attempts}, until {plan.deadline}"),
        ("Winner" if overview.closing else "Leader", describe_leader(overview)),
    ]
    if plan.is_private:
        facts.append(("Data" if plan.private_routes else "Open set", privacy(plan)))
    if overview.stored_answer:
        facts.append(("Its answer", f"appliance fetch {overview.climb_id}"))
    yield from table(facts)
    if overview.baseline or overview.attempts or overview.refused:
        yield from _candidate_lines(overview, limit)
    yield "\nFindings"
    yield from _monitor_lines(overview.monitor) if overview.findings else ["  none"]
    yield "\nLimits"
    yield from table([limit] for limit in overview.limits)


def list_lines(rows: Sequence[ClimbRow]) -> Iterator[str]:
    """Each climb's standing and answer on one line, with its author's hypothesis beneath."""
    cells = [
        [
            row.id,
            "closing" if row.closing_progress else row.state or "-",
            f"{row.attempts} of {row.budget}" if row.budget else "-",
            figure(row.best),
            row.answer or "-",
        ]
        for row in rows
    ]
    heading, *lines = table([["climb", "state", "attempts", "best score", "answer"], *cells])
    yield heading
    for row, line in zip(rows, lines, strict=True):
        yield line
        if row.hypothesis:
            yield f"    hypothesis | {printable(row.hypothesis)}"
        if row.figures:
            yield f"    sealed, baseline to winner: {in_one_line(row.figures)}"
        if row.superseded:
            yield f"    {printable(row.superseded)}"
        if row.problem:
            yield f"    problem: {printable(row.problem)}"


def audit_lines(audit: Audit) -> Iterator[str]:
    monitor = audit.monitor
    yield (
        f"Climbs: {audit.climbs}. Attempts: {audit.attempts}. Critical findings: {monitor.critical}. "
        f"Warnings: {monitor.triple_shifts}."
    )
    if monitor.critical:
        yield f"Unexplained critical findings: {monitor.unexplained}."
    yield from _monitor_lines(monitor)
    if audit.resubmissions:
        counts = [f"{count} in {climb_id}" for climb_id, count in audit.repeats.items()]
        yield printable(f"Refused as CANDIDATE_ALREADY_TRIED: {some(counts, 10)}")
