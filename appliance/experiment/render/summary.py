"""Climbs as lines for a terminal."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from appliance.climb.description import privacy
from appliance.climb.plan import Plan
from appliance.climb.records import AttemptVerdict, Confirmation, Finding
from appliance.core.text import printable
from appliance.experiment.render import findings
from appliance.experiment.render.rows import candidate_rows
from appliance.experiment.render.wording import (
    ALL_DIGITS,
    brief,
    describe_rematch,
    digits_in,
    figure,
    gain_in_words,
    interval,
    label,
    outcome,
    sender,
    some,
    why,
    with_logs,
)
from appliance.experiment.results.audit import Audit
from appliance.experiment.results.figures import Figure, in_one_line
from appliance.experiment.results.listing import ClimbRow
from appliance.experiment.results.overview import Overview
from appliance.experiment.results.triage import Triage


def table(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Indented rows in aligned columns, with every cell made safe to show."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield ("  " + "  ".join(map(str.ljust, row, widths))).rstrip()


def _finding(finding: Finding) -> list[str]:
    pair = finding.attempt + (f" with {finding.earlier}" if finding.earlier else "")
    return [finding.severity, finding.pattern, pair, finding.detail]


def quoted(whose: str, text: str) -> Iterator[str]:
    """Someone else's words, with every line marked as theirs."""
    return (f"  {whose} | {printable(line)}" for line in text.splitlines())


def standing(overview: Overview) -> str:
    """Who leads, safe to show."""
    score = figure(overview.best, digits=overview.digits)
    if not overview.accepted:
        return f"the baseline, score {score}" if overview.baseline else "none"
    leader = overview.accepted[-1]
    name = printable(sender(leader.submitter))
    return f"{label(leader.attempt)} ({leader.job_id}), score {score}, sent by {name}"


def _remarks(
    reason: str | None, rematch: str, said: Mapping[str, str | None], *, in_full: bool
) -> Iterator[str]:
    """`said` is other people's words, by whose they are."""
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


def _test_table(confirmation: Confirmation) -> Iterator[str]:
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


def _figure_table(figures: Sequence[Figure]) -> Iterator[str]:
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
    """What `close` prints, and `show` begins with."""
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


def _candidate_lines(overview: Overview, limit: int | None) -> Iterator[str]:
    """With a `limit`: every accepted attempt, and that many of the latest rows."""
    rows, names = list(candidate_rows(overview, fold=limit is not None)), overview.plan.plan.names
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
    yield from itertools.islice(lines, 1 + len(first))
    for row, line in zip(shown, lines, strict=True):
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
    """The answer first. With a `limit`, fewer candidates are listed, and briefly."""
    yield from answer_lines(overview)
    yield ""
    plan = overview.plan
    facts = [
        ("Climb", f"{overview.climb_id} ({'closing' if overview.closing_id else overview.status})"),
        ("Hypothesis", plan.hypothesis),
        ("Attempts", f"{len(overview.attempts)} of {plan.attempts}, until {plan.deadline}"),
        ("Winner" if overview.closing else "Leader", standing(overview)),
    ]
    if plan.is_private:
        facts.append(("Open set", privacy(plan)))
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
