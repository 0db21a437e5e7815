"""The monitor's grouped findings in words, for the terminal and the report alike. Nothing here is escaped."""

from collections.abc import Iterator

from appliance.climb.monitor import DETAILS
from appliance.core.text import some
from appliance.experiment.results.triage import ClimbPair, Match, Triage
from appliance.experiment.text import brief, label

_NAMED_MATCHES = 5
_VERDICTS = {None: "UNEXPLAINED", "superseded": "Declared", "never_scored": "Never scored"}


def verdict(pair: ClimbPair) -> str:
    """A word or two for what explains the pair's findings."""
    return _VERDICTS[pair.explanation]


def title(pair: ClimbPair) -> str:
    return f"{pair.climb_id} after {pair.earlier_climb_id}" if pair.earlier_climb_id else pair.climb_id


def _named(match: Match) -> str:
    earlier = match.earlier if match.earlier_number is None else label(match.earlier_number)
    return label(match.number) + (f" after {earlier}" if earlier else "")


def evidence(pair: ClimbPair) -> Iterator[str]:
    """For each pattern, what it means and which attempts of the two climbs fit it."""
    for pattern in dict.fromkeys(match.pattern for match in pair.matches):
        named = [_named(match) for match in pair.matches if match.pattern == pattern]
        yield f"{pattern}: {DETAILS[pattern]} ({some(named, _NAMED_MATCHES)})"


def explanation(pair: ClimbPair) -> Iterator[tuple[str, str]]:
    """Sentences, each with any words of a plan that it introduces."""
    if pair.explanation == "never_scored":
        yield "The earlier attempt never had a score, and published no gauge to learn from.", ""
    if pair.declared and not pair.explanation:
        yield "No declaration explains this: the samples and the gauges were the same as before.", ""
    for said in pair.declared:
        declares = f"The signed plan of {said.climb_id} declares that it supersedes {said.supersedes}."
        yield f"{declares} The reason is its author's word:", brief(said.reason)


def triple_shifts(monitor: Triage) -> str:
    count = "1 attempt" if monitor.triple_shifts == 1 else f"{monitor.triple_shifts} attempts"
    return f"triple-shift, a warning, on {count}. It fires whenever one submitter goes on to unrelated work."
