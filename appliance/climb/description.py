"""A plan in words, for the operator who is asked to sign it."""

import math
from collections.abc import Iterator

from appliance.climb.plan import WALL_SECONDS, Gauge, Guard
from appliance.climb.protocol import Protocol, Sealed
from appliance.core.text import printable


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def describe_gauge(gauge: Gauge) -> str:
    way = "higher" if gauge.direction > 0 else "lower"
    span = f"from {_number(gauge.floor)} to {_number(gauge.target)}"
    beyond = ", and counts beyond its target" if gauge.beyond_target else ""
    return f"{span} ({way} is better), weight {_number(gauge.weight)}{beyond}"


def describe_guard(guard: Guard) -> str:
    limits = (("at least", guard.at_least), ("at most", guard.at_most))
    return " and ".join(f"{words} {_number(limit)}" for words, limit in limits if limit is not None)


def fewest_wins(level: float) -> int:
    """How many tosses of a coin must all be won for a p-value of at most `level`."""
    return math.ceil(-math.log2(level))


def _shuts_out(guard: Guard, gauge: Gauge) -> bool:
    """Whether the guard allows no value that is better than the gauge's floor."""
    limit = guard.at_most if gauge.direction > 0 else guard.at_least
    return limit is not None and (limit - gauge.floor) * gauge.direction <= 0


def _sealed_flaws(protocol: Protocol, sealed: Sealed) -> Iterator[str]:
    runs, level = protocol.runs, _number(sealed.level)
    if set(protocol.candidates) == {sealed.baseline}:
        yield "NOTHING CAN BE CONFIRMED: the only listed candidate is the baseline."
    if runs == 1:
        yield (
            "ONE RUN: with runs = 1 a run's own luck is not allowed for, so a method that varies can be "
            "confirmed by chance, and a gauge that is one number can confirm nothing."
        )
    elif runs < (needed := fewest_wins(sealed.level)):
        yield (
            f"LEVEL OUT OF REACH: the same gain in all {runs} pairs has p = {2.0**-runs:g}, above the level "
            f"{level}, so a gauge that is one number may confirm nothing. That level takes {needed} runs."
        )
    if sealed.level > 0.1:
        yield f"LOOSE LEVEL: at {level}, luck alone is confirmed up to {sealed.level:.0%} of the time."


def flaws(protocol: Protocol) -> Iterator[str]:
    """What in the plan's terms would waste the signature, weaken the answer or leak labels."""
    plan = protocol.plan
    for name, gauge in plan.gauges.items():
        if name in plan.guards and _shuts_out(plan.guards[name], gauge):
            yield f"NOTHING CAN BE ACCEPTED: the guard on {name} allows no value better than its floor."
    if WALL_SECONDS in plan.gauges and plan.gauges[WALL_SECONDS].direction > 0:
        yield f"SLOWER COUNTS AS BETTER: the target of {WALL_SECONDS} is above its floor."
    if protocol.sealed:
        yield from _sealed_flaws(protocol, protocol.sealed)
    if protocol.feedback:
        yield (
            "FEEDBACK CAN LEAK LABELS: the scorer sees the open labels, and its message on each attempt is "
            "published. Read what it writes."
        )


def warnings(protocol: Protocol) -> list[str]:
    """What a signer must not miss, the gravest first."""
    found = []
    if protocol.open_candidates:
        found.append(
            f"OPEN CANDIDATES: any agent may spend the {protocol.attempts} attempts on code that is not yet "
            "written, and that you will not be shown."
        )
    if protocol.is_private and protocol.open_candidates:
        found.append(
            "UNREAD CODE ON PRIVATE DATA: holding stops mistakes and bulk copying, but a candidate that "
            "means to can still signal what it reads, slowly: through its gauges, how it ends, its timing or "
            "a job that runs beside it."
        )
    elif protocol.dataset and not protocol.is_private:
        found.append(
            f"PUBLIC DATA: a candidate can print the inputs of {protocol.dataset.name}, and what it prints "
            "is published. Do not sign if they are secret."
        )
    if protocol.sealed and protocol.sealed.reuse:
        found.append("SEALED SET REUSED: the plan declares a further look at it, and each look proves less.")
    if not (protocol.sealed or protocol.exact):
        found.append("NOTHING CAN BE CONFIRMED: the plan has no sealed set, so any gain may be luck.")
    return [*found, *flaws(protocol)]


def _closing_terms(protocol: Protocol) -> Iterator[tuple[str, str]]:
    if protocol.exact:
        yield "Exact", "accepted answers are published, and closing scores the winner's again"
        return
    if not (sealed := protocol.sealed):
        yield "Sealed set", "none, so no gain can be confirmed"
        return
    how = "1 pair of runs" if protocol.runs == 1 else f"{protocol.runs} pairs of runs"
    if protocol.schema_version == 1:
        how = "a sign test"
    yield "Sealed set", f"{sealed.dataset.name} {sealed.dataset.digest}"
    yield "Baseline", sealed.baseline
    yield "Confirms", f"{', '.join(sealed.confirm_gauges)}, by {how} at level {sealed.level}"
    if protocol.is_timed:
        yield "Timing", "the closing holds the worker for itself: no other job runs there during its runs"
    yield "May close", f"once it has {sealed.min_attempts} or more attempts"


def privacy(protocol: Protocol) -> str:
    """Whether the open set is private, and what follows."""
    if protocol.is_private:
        return "private: what candidates print is held until a person releases it; gauges are published"
    return "public: what candidates print is published"


def terms(protocol: Protocol) -> list[tuple[str, str]]:
    """Every field of the plan as a label and one line of text that is safe to show."""
    plan, dataset = protocol.plan, protocol.dataset
    candidate_runs, scorer_runs = protocol.most_runs()
    rematch = f"a would-be leader must also win {protocol.rematch} fresh pairs of runs"
    thresholds = {"fail_below": plan.fail_below, "pass_at": plan.pass_at}
    rows = [
        ("Hypothesis", protocol.hypothesis),
        ("Budget", f"{protocol.attempts} attempts, until {protocol.deadline}"),
        ("Most runs", f"{candidate_runs} of candidates and {scorer_runs} of the scorer"),
        ("Routes", f"candidate {protocol.candidate_route}, scorer {protocol.scorer_route}"),
        ("Data set", f"{dataset.name} {dataset.digest}" if dataset else "none"),
        *([("Privacy", privacy(protocol))] if dataset else []),
        ("Seed", str(protocol.seed)),
        *(("Gauge", f"{name}: {describe_gauge(gauge)}") for name, gauge in plan.gauges.items()),
        *(("Guard", f"{name}: {describe_guard(guard)}") for name, guard in plan.guards.items()),
        ("Thresholds", ", ".join(f"{name} {_number(value)}" for name, value in thresholds.items())),
        ("Accepts", f"a score more than {_number(plan.min_improvement)} above the best"),
        ("Rematch", rematch if protocol.rematch else "none, so one run decides an attempt"),
        ("Digits", f"open gauges are published and decided on to {protocol.digits} significant digits"),
        ("Feedback", "the scorer's message on each attempt is published" if protocol.feedback else "none"),
        ("Suspends", f"after {protocol.max_scorer_failures} scorer failures in a row"),
        *(("Candidate", digest) for digest in protocol.candidates or ["any (open)"]),
        *_closing_terms(protocol),
    ]
    if protocol.supersedes:
        rows.append(("Supersedes", f"{protocol.supersedes.id}: {protocol.supersedes.reason}"))
    return [(label, printable(text)) for label, text in rows]


def describe(protocol: Protocol) -> list[str]:
    """The warnings and then the terms, a line each."""
    return [*warnings(protocol), *(f"{label:<12}{text}" for label, text in terms(protocol))]
