"""The explorer: commits to each candidate, has it scored, and keeps it only if it is an improvement."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from typing import Any, Literal

from appliance.climb.answer import Setting
from appliance.climb.comparison import LEVEL, RUNS
from appliance.climb.confirmation import check_confirm_gauges, check_runs, confirm, not_confirmed
from appliance.climb.gate import decide
from appliance.climb.limits import LIMITS
from appliance.climb.monitor import Monitor
from appliance.climb.plan import Plan
from appliance.climb.records import Confirmation, Finding, Gate
from appliance.climb.scores import Scores, gather
from appliance.climb.tally import Tally
from appliance.core.canonical import digest_bytes, digest_value
from appliance.core.model import Model, Time, format_time
from appliance.core.text import printable
from appliance.core.verdict import Commitment

# Takes a candidate and the samples. Returns each gauge as a number, or as a list of per-item numbers.
Scorer = Callable[[Any, Any], Mapping[str, Any]]


class Attempt(Model):
    """Accepted, rejected and errored attempts all have this form. After an error, `gate` is None."""

    index: int
    time: Time
    digests: Commitment
    accepted: bool
    gate: Gate | None
    score: float | None
    gauges: dict[str, float]
    best: float | None
    error: str | None
    findings: list[Finding]


class Result(Model):
    """`winner` is the index of the last accepted attempt. `to_bytes()` gives the canonical form."""

    schema_version: int = 1
    outcome: Literal["NO_CANDIDATES", "NONE_ACCEPTED", "WINNER_FOUND"]
    plan: Plan
    attempts: list[Attempt]
    winner: int | None
    best: float | None
    confirmation: Confirmation | None
    findings: list[Finding]
    limits: list[str]


def _digest(what: str, value: Any) -> str:
    try:
        return digest_bytes(value) if isinstance(value, bytes) else digest_value(value)
    except ValueError as error:
        raise ValueError(f"{what} must be bytes or JSON data, so that it has a digest: {error}") from None


class Explorer:
    """One climb, a candidate at a time. Candidates and samples are bytes or JSON data.

    A function has no digest, so `scorer_id` stands for it: give its source, or a version that you keep true.
    Give several explorers one `monitor`, and each its own `name`, to find patterns across climbs.
    """

    def __init__(
        self,
        plan: Plan,
        samples: Any,
        scorer: Scorer,
        *,
        scorer_id: str,
        name: str = "climb",
        monitor: Monitor | None = None,
    ) -> None:
        self._plan, self._samples, self._scorer, self._name = plan, deepcopy(samples), scorer, name
        self._monitor = monitor or Monitor()
        self._samples_digest = _digest("the sample set", samples)
        self._gauges_digest = digest_value({"plan": plan.to_digest(), "scorer": scorer_id})
        self._commitments: list[Commitment] = []
        self._attempts: list[Attempt] = []
        self._winner: tuple[Attempt, Any] | None = None
        self._confirmation: Confirmation | None = None

    @property
    def commitments(self) -> tuple[Commitment, ...]:
        """The digests of every attempt so far, including one that is being scored."""
        return tuple(self._commitments)

    def _score(self, candidate: Any, samples: Any) -> Scores:
        # Copies, so that a scorer that changes its arguments changes nothing that a digest stands for.
        reported = self._scorer(deepcopy(candidate), deepcopy(samples))
        if not isinstance(reported, Mapping):
            raise TypeError(f"a scorer returns a mapping of gauges, not {type(reported).__name__}")
        return gather(self._plan, reported)

    def _require_open(self) -> None:
        if self._confirmation:
            raise ValueError("this climb is closed: a second look at the sealed set would prove less")

    def attempt(self, candidate: Any, *, now: datetime, submitter: str = "") -> Attempt:
        """Judge one candidate. A scorer that raises gives an error attempt."""
        self._require_open()
        if now.utcoffset() is None:
            raise ValueError("`now` needs a time zone, such as datetime.now(UTC)")
        method = _digest("a candidate", candidate)
        digests = Commitment(method=method, samples=self._samples_digest, gauges=self._gauges_digest)
        self._commitments.append(digests)
        gauges = error = None
        try:
            gauges = self._score(candidate, self._samples).gauges
        except Exception as raised:
            error = printable(f"{type(raised).__name__}: {raised}"[:500])
        decision = decide(self._plan, gauges, self._winner[0].score if self._winner else None)
        index = len(self._attempts)
        attempt = Attempt(
            index=index,
            time=format_time(now),
            digests=digests,
            accepted=decision.accepted,
            gate=decision.gate,
            score=decision.score,
            gauges=gauges or {},
            best=decision.best,
            error=error,
            findings=self._monitor.observe(f"{self._name}/{index}", digests, submitter, now, decision.score),
        )
        self._attempts.append(attempt)
        if attempt.accepted:
            self._winner = attempt, deepcopy(candidate)
        return attempt

    def confirm(self, baseline: Any, sealed: Any, gauges: Sequence[str], *, level: float = LEVEL) -> Result:
        """Close the climb: score `baseline` and the winner on the `sealed` samples, once each.

        One run cannot allow for a run's own luck. Where the scorer or a method varies, use `compare`.
        """
        return self.compare(baseline, sealed, gauges, runs=1, level=level)

    def compare(
        self, baseline: Any, sealed: Any, gauges: Sequence[str], *, runs: int = RUNS, level: float = LEVEL
    ) -> Result:
        """Close the climb: score `baseline` and the winner on the `sealed` samples, in `runs` pairs.

        It stops after 10 pairs that show no gain.
        """
        self._require_open()
        check_confirm_gauges(self._plan, gauges)
        check_runs(runs, level)
        if _digest("the sealed set", sealed) == self._samples_digest:
            raise ValueError("the sealed set is the open set, so it could confirm nothing")
        method = _digest("the baseline", baseline)
        if self._winner is None:
            self._confirmation = not_confirmed("no attempt was accepted", None)
            return self.result()
        # The sealed set is spent before it is scored, so an interruption buys no second look.
        self._confirmation = not_confirmed("the scorer failed on the sealed set", 1)
        tally, sides = Tally(names=tuple(gauges)), ((False, baseline), (True, self._winner[1]))
        try:
            while tally.pairs < runs and not tally.is_futile:
                # They take turns to go first, so that a warm cache or a drifting clock favours neither.
                for is_winner, candidate in reversed(sides) if tally.pairs % 2 else sides:
                    tally = tally.with_run(self._plan, self._score(candidate, sealed), is_winner=is_winner)
        except Exception:
            return self.result()
        tried = (each.gauges for each in self._attempts if each.digests.method == method and each.gauges)
        setting = Setting(level, runs, open_baseline=next(tried, None), open_winner=self._winner[0].gauges)
        self._confirmation = confirm(self._plan, tally, setting)
        return self.result()

    def result(self) -> Result:
        """The climb so far."""
        winner = self._winner[0] if self._winner else None
        return Result(
            outcome="WINNER_FOUND" if winner else "NONE_ACCEPTED" if self._attempts else "NO_CANDIDATES",
            plan=self._plan,
            attempts=self._attempts,
            winner=winner.index if winner else None,
            best=winner.score if winner else None,
            confirmation=self._confirmation,
            findings=[finding for attempt in self._attempts for finding in attempt.findings],
            limits=list(LIMITS),
        )


def explore(
    plan: Plan, candidates: Iterable[Any], samples: Any, scorer: Scorer, *, scorer_id: str, now: datetime
) -> Result:
    """Judge each candidate in turn. The same input and time give the same bytes."""
    explorer = Explorer(plan, samples, scorer, scorer_id=scorer_id)
    for candidate in candidates:
        explorer.attempt(candidate, now=now)
    return explorer.result()
