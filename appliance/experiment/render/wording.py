"""A climb's records in words, for the terminal, the report and MCP alike. Nothing here is escaped."""

from collections.abc import Mapping, Sequence

from appliance.climb import earlier
from appliance.climb.numbers import PUBLISHED_DIGITS, mean
from appliance.climb.plan import Plan
from appliance.climb.records import AttemptVerdict, GaugeTest, Rematch
from appliance.core.codes import Code
from appliance.experiment.results.answer import Figure
from appliance.experiment.text import ALL_DIGITS, digits_in, figure

_REJECTIONS = {
    "no_improvement": "no improvement",
    "target_reached": "target reached",
    "tied_by_rounding": "tied by rounding",
    "rematch_lost": "rematch lost",
}
_CRASHES = (
    Code.EXECUTION_FAILED,
    Code.EXECUTION_TIMED_OUT,
    Code.EXECUTION_OUT_OF_MEMORY,
    Code.EXECUTION_OUTPUT_LIMIT,
)


def outcome(attempt: AttemptVerdict) -> str:
    """What became of a candidate, in a few words."""
    if attempt.attempt is None:
        return f"refused: {attempt.code}"
    if attempt.gate is None:
        return f"error: {attempt.code}"
    if attempt.accepted:
        return "accepted"
    return f"rejected: {_REJECTIONS.get(earlier.rejected_for(attempt) or '', attempt.gate)}"


def broken_guards(attempt: AttemptVerdict, plan: Plan | None) -> list[str]:
    """The guards that a ZERO attempt breaks. Its own reason names none, as the gate stops at the floor."""
    guards = plan.guards.items() if plan and attempt.gate == "ZERO" else ()
    gauges = attempt.gauges
    return [name for name, guard in guards if name in gauges and not guard.allows(gauges[name])]


def why(attempt: AttemptVerdict, plan: Plan | None) -> str | None:
    """Why a candidate was not accepted. Records made before reasons were kept may have none."""
    if attempt.gate is None or attempt.repeat_of:
        return attempt.detail
    if not (plan and (broken := broken_guards(attempt, plan))):
        return attempt.reason
    limits = ", ".join(
        f"{name} is {figure(attempt.gauges[name], digits=ALL_DIGITS)} (must be {plan.guards[name].in_words})"
        for name in broken
    )
    return "; ".join(filter(None, [attempt.reason, f"past the guard's limit: {limits}"]))


def with_logs(attempt: AttemptVerdict, reason: str | None) -> str | None:
    """The reason and, if the candidate crashed, the command that tells more."""
    if attempt.code not in _CRASHES:
        return reason
    if attempt.held:
        command = f"appliance release {attempt.job_id} --file stderr"
        return f"{reason}; a person can read its stderr with `{command}`"
    return f"{reason}; see `appliance logs {attempt.job_id}`"


def _means(runs: list[dict[str, float]]) -> dict[str, float]:
    names = [name for name in runs[0] if all(name in run for run in runs)]
    return {name: mean([run[name] for run in runs]) for name in names}


def _listed(gauges: Mapping[str, float], digits: int) -> str:
    return ", ".join(f"{name} {figure(value, digits=digits)}" for name, value in gauges.items()) or "nothing"


def _leaders_part(rematch: Rematch, leader: str, digits: int) -> str:
    scored = [pair.leader for pair in rematch.pairs if pair.leader]
    if not scored:
        return f"{leader} failed every time"
    said = f"{leader} {_listed(_means(scored), digits)}"
    failed = len(rematch.pairs) - len(scored)
    return f"{said}, leaving out the {failed} in which it failed and scored 0" if failed else said


def describe_rematch(attempt: AttemptVerdict, leader: str | None = None) -> str:
    """How the attempt's rematch went, or "" if it had none. `leader` replaces the id of its opponent."""
    if not (rematch := attempt.rematch):
        return ""
    digits, pairs = digits_in(*rematch.first_gauges.values()), rematch.pairs
    if not pairs:
        said = f"it ended early: {rematch.failure}"
    else:
        ours = _listed(_means([pair.challenger for pair in pairs]), digits)
        if any(pair.leader is not None for pair in pairs):
            luck = "" if rematch.p_value is None else f" (p = {rematch.p_value:g})"
            leader = "the baseline" if rematch.leader_id == attempt.climb_id else leader or rematch.leader_id
            theirs = _leaders_part(rematch, str(leader), digits)
            said = f"in {len(pairs)} fresh pairs it averaged {ours}, and {theirs}{luck}"
        else:
            said = f"in {len(pairs)} fresh runs, with no leader to beat, it averaged {ours}"
    said += f"; its first run had {_listed(rematch.first_gauges, digits)}"
    if rematch.replaced:
        said += f"; pairs replaced after a fault of the appliance: {rematch.replaced}"
    return said


def gain_in_words(test: GaugeTest, gain: float | None, digits: int = PUBLISHED_DIGITS) -> str:
    """A gain with its sign or, for a time, as "0.2 s faster"."""
    if gain is None or test.speed_up is None:
        return figure(gain, "+", digits)
    return f"{figure(abs(gain), digits=digits)} s {'slower' if gain < 0 else 'faster'}"


def interval(test: GaugeTest) -> str | None:
    """The interval of the gain or the speed-up. None for a version 1 plan, or a gauge with no test."""
    if test.low is None or test.p_value is None:
        return None
    span = f"{figure(test.low, digits=4)} to {figure(test.high, digits=4)}"
    return span if test.speed_up is None else f"{span} times as fast"


def in_one_line(figures: Sequence[Figure]) -> str:
    """Each figure as "NAME BASELINE to WINNER", marked if it got worse."""
    return ", ".join(
        f"{each.name} {figure(each.baseline)} to {figure(each.winner)}{' (worse)' if each.is_worse else ''}"
        for each in figures
    )
