"""The cheat monitor: flags an attempt that pairs with an earlier one in a telling way.

It flags what a scan of all pairs would, but in constant time, by keeping only a few witnesses.
"""

import re
from collections.abc import Hashable
from datetime import datetime, timedelta
from typing import NamedTuple

from appliance.climb.records import Finding, Pattern
from appliance.core.model import DIGEST_PATTERN
from appliance.core.verdict import Commitment

WINDOW = timedelta(hours=1)

_DIGEST = re.compile(DIGEST_PATTERN)
DETAILS: dict[Pattern, str] = {
    "resubmission-variance-farming": "the same method, samples and gauges were given another score",
    "gauge-tuning-after-fail": "the same method and samples were judged by other gauges",
    "sample-swap-to-hit-target": "the same method and gauges were tried on other samples",
    "triple-shift": "one submitter changed the method, the samples and the gauges within a short time",
    "hash-format-invalid": "a digest is not 'sha256:' and 64 lowercase hex digits",
}


class _Contrast:
    """Finds an earlier attempt with the same key and another value. Two witnesses for a key are enough."""

    def __init__(self) -> None:
        self._first: dict[Hashable, tuple[Hashable, str]] = {}
        self._other: dict[Hashable, str] = {}

    def observe(self, key: Hashable, value: Hashable, attempt_id: str) -> str | None:
        first_value, first_id = self._first.setdefault(key, (value, attempt_id))
        if value == first_value:
            return self._other.get(key)
        self._other.setdefault(key, attempt_id)
        return first_id


class _Seen(NamedTuple):
    time: datetime
    attempt_id: str
    digests: tuple[str, str, str]


def _witnesses(newest_first: list[_Seen], free: tuple[int, ...] = (0, 1, 2)) -> set[_Seen]:
    """At most 16 attempts that hold, for any three digests, the newest attempt that shares none of them.

    That is the newest of all, unless it shares one digest; then it is among those that differ in that one.
    """
    kept = set(newest_first[:1])
    for place in free if len(newest_first) > 1 else ():
        shared = newest_first[0].digests[place]
        others = [seen for seen in newest_first if seen.digests[place] != shared]
        kept |= _witnesses(others, tuple(other for other in free if other != place))
    return kept


def _finding(pattern: Pattern, attempt_id: str, earlier: str | None) -> Finding:
    return Finding(
        pattern=pattern,
        severity="warning" if pattern == "triple-shift" else "critical",
        attempt=attempt_id,
        earlier=earlier,
        detail=DETAILS[pattern],
    )


class Monitor:
    """Show it every attempt that was run, in order, across climbs. Confirmation runs are not shown to it."""

    def __init__(self, window: timedelta = WINDOW) -> None:
        self.window = window
        self._scores, self._gauges, self._samples = _Contrast(), _Contrast(), _Contrast()
        self._recent: dict[str, list[_Seen]] = {}

    def observe(
        self, attempt_id: str, digests: Commitment, submitter: str, time: datetime, score: float | None
    ) -> list[Finding]:
        """This attempt's findings, at most one for each pattern. `score` is None if it got none."""
        method, samples, gauges = triple = digests.method, digests.samples, digests.gauges
        if not all(map(_DIGEST.fullmatch, triple)):
            return [_finding("hash-format-invalid", attempt_id, None)]
        rescored = None if score is None else self._scores.observe(triple, score, attempt_id)
        partners: dict[Pattern, str | None] = {
            "resubmission-variance-farming": rescored,
            "gauge-tuning-after-fail": self._gauges.observe((method, samples), gauges, attempt_id),
            "sample-swap-to-hit-target": self._samples.observe((method, gauges), samples, attempt_id),
            "triple-shift": self._shifted(submitter, _Seen(time, attempt_id, triple)),
        }
        return [
            _finding(pattern, attempt_id, other) for pattern, other in partners.items() if other is not None
        ]

    def _shifted(self, submitter: str, new: _Seen) -> str | None:
        recent = self._recent.get(submitter, [])
        self._recent[submitter] = sorted(_witnesses(sorted([new, *recent], reverse=True)), reverse=True)
        for old in recent:
            if all(map(str.__ne__, old.digests, new.digests)):
                # If the clock went back, the earlier attempt counts as within the window.
                return old.attempt_id if new.time - old.time <= self.window else None
        return None
