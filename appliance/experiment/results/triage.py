"""The monitor's findings by pair of climbs, with whatever explains each pair.

A finding's record names one earlier attempt, and a cheat can arrange which. So every earlier attempt that
fits the pattern is looked up again here, and a finding is explained only if all of them are.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from appliance.client import Client
from appliance.climb.records import AttemptVerdict, Finding, Pattern
from appliance.climb.signed_plan import Supersedes
from appliance.core.model import Model, Name
from appliance.core.verdict import Admission, Commitment, Record
from appliance.experiment.results.recorded import recorded_plan
from appliance.experiment.results.related import Declaration

Explanation = Literal["superseded", "never_scored"]


class Match(Model):
    """Two attempts, by id and by number, that fit a critical pattern."""

    pattern: Pattern
    attempt: str
    number: int | None
    earlier: str | None
    earlier_number: int | None


class ClimbPair(Model):
    """The matches between two climbs that share one explanation, or that have none.

    `declared` leads from `climb_id` to `earlier_climb_id`, where the one supersedes the other. It explains
    patterns B and C, and never A.
    """

    climb_id: Name
    earlier_climb_id: Name | None
    explanation: Explanation | None
    declared: list[Declaration]
    matches: list[Match]


class Triage(Model):
    """The grouped findings. `triple_shifts` counts attempts, and the other two numbers count findings."""

    critical: int
    unexplained: int
    triple_shifts: int
    # The unexplained ones come first.
    pairs: list[ClimbPair]

    @property
    def suspects(self) -> set[str]:
        """The ids of the attempts with an unexplained finding."""
        return {match.attempt for pair in self.pairs if not pair.explanation for match in pair.matches}


class _Earlier(NamedTuple):
    """What is kept of each attempt of a long log."""

    job_id: str | None
    climb_id: str
    number: int
    digests: Commitment
    score: float | None
    # An attempt with no score may still have published some gauges, a rematch or the scorer's message.
    told_nothing: bool


def _pattern_between(earlier: _Earlier, digests: Commitment, score: float | None) -> Pattern | None:
    """The critical pattern that a later attempt of the same method makes with this one, if any."""
    same_samples, same_gauges = (
        earlier.digests.samples == digests.samples,
        earlier.digests.gauges == digests.gauges,
    )
    if same_samples and same_gauges:
        is_rescored = None not in (earlier.score, score) and earlier.score != score
        return "resubmission-variance-farming" if is_rescored else None
    if same_samples:
        return "gauge-tuning-after-fail"
    return "sample-swap-to-hit-target" if same_gauges else None


class History:
    """The attempts of all climbs, and the plans that were signed for them. It is empty until it is fed."""

    def __init__(self, client: Client | None = None) -> None:
        self._client = client
        self._openings: dict[str, Admission] = {}
        self._superseded: dict[str, Supersedes | None] = {}
        self._by_method: dict[str, list[_Earlier]] = defaultdict(list)

    def feed(self, record: Record) -> None:
        """Take the next record of the log."""
        if isinstance(record, Admission) and record.job_kind == "climb":
            self._openings[record.job_id] = record
        elif isinstance(record, AttemptVerdict) and record.attempt is not None and record.digests:
            told_nothing = record.score is None and not (record.gauges or record.rematch or record.message)
            self._by_method[record.digests.method].append(
                _Earlier(
                    record.job_id, record.climb_id, record.attempt, record.digests, record.score, told_nothing
                )
            )

    def partners(self, attempt: AttemptVerdict, pattern: Pattern) -> Iterator[_Earlier]:
        """Every earlier attempt that fits the pattern with this one."""
        if not attempt.digests:
            return
        for other in self._by_method.get(attempt.digests.method, ()):
            if other.job_id == attempt.job_id:
                return
            if _pattern_between(other, attempt.digests, attempt.score) == pattern:
                yield other

    def _read_superseded(self, climb_id: str) -> Supersedes | None:
        """What the climb's signed plan supersedes. None also if that plan cannot be read back."""
        opening = self._openings.get(climb_id)
        signed = recorded_plan(self._client, opening) if self._client and opening else None
        return signed.supersedes if signed else None

    def declarations(self, climb_id: str, earlier_id: str) -> list[Declaration]:
        """The signed plans that lead from one climb back to the other, or none if they do not."""
        chain: dict[str, Declaration] = {}
        while climb_id != earlier_id:
            if climb_id not in self._superseded:
                self._superseded[climb_id] = self._read_superseded(climb_id)
            if climb_id in chain or not (said := self._superseded[climb_id]):
                return []
            chain[climb_id] = Declaration(climb_id=climb_id, supersedes=said.id, reason=said.reason)
            climb_id = said.id
        return list(chain.values())

    def explain(self, earlier: _Earlier, later: AttemptVerdict, pattern: Pattern) -> Explanation | None:
        """The innocent reason for two attempts to fit the pattern, if there is one."""
        # A new plan that changed neither samples nor gauges mended nothing: it only rolled again.
        if pattern == "resubmission-variance-farming":
            return None
        if earlier.told_nothing:
            return "never_scored"
        return "superseded" if self.declarations(later.climb_id, earlier.climb_id) else None


def _matches(
    attempt: AttemptVerdict, finding: Finding, history: History
) -> Iterator[tuple[str | None, Explanation | None, Match]]:
    """The finding's matches, each with the earlier attempt's climb and any explanation."""
    ours = {"pattern": finding.pattern, "attempt": attempt.job_id, "number": attempt.attempt}
    partners = list(history.partners(attempt, finding.pattern))
    for other in partners:
        match = Match.parse(ours | {"earlier": other.job_id, "earlier_number": other.number})
        yield other.climb_id, history.explain(other, attempt, finding.pattern), match
    if all(other.job_id != finding.earlier for other in partners):
        yield None, None, Match.parse(ours | {"earlier": finding.earlier, "earlier_number": None})


def triage(flagged: Iterable[AttemptVerdict], history: History) -> Triage:
    """Group the findings of these attempts by pair of climbs, and explain those that can be."""
    critical, triple_shifts = [], 0
    for attempt in flagged:
        critical += [(attempt, finding) for finding in attempt.findings if finding.severity == "critical"]
        triple_shifts += any(finding.pattern == "triple-shift" for finding in attempt.findings)
    groups: dict[tuple[str, str | None, Explanation | None], list[Match]] = defaultdict(list)
    unexplained = set()
    for attempt, finding in critical:
        for earlier_id, explanation, match in _matches(attempt, finding, history):
            groups[attempt.climb_id, earlier_id, explanation].append(match)
            if not explanation:
                unexplained.add((finding.attempt, finding.pattern))
    pairs = [
        ClimbPair(
            climb_id=climb_id,
            earlier_climb_id=earlier_id,
            explanation=why,
            declared=history.declarations(climb_id, earlier_id)
            if earlier_id and why != "never_scored"
            else [],
            matches=matches,
        )
        for (climb_id, earlier_id, why), matches in groups.items()
    ]
    return Triage(
        critical=len(critical),
        unexplained=len(unexplained),
        triple_shifts=triple_shifts,
        pairs=sorted(pairs, key=lambda pair: (None, "superseded", "never_scored").index(pair.explanation)),
    )
