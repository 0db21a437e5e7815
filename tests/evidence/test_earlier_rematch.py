"""Version 2's rematch still gives what the release 0.3.0 gave. The expected figures are that release's."""

import pytest

from appliance.climb.records import Rematch, RematchPair
from appliance.climb.signed_plan import SignedPlan
from appliance.evidence.earlier.rematch import rule

PLAN = {
    "schema_version": 2,
    "hypothesis": "It can be bettered.",
    "candidate_route": "python",
    "scorer_route": "python",
    "attempts": 3,
    "open_candidates": True,
    "rematch": 5,
    "dataset": {"name": "open", "digest": "sha256:" + "0" * 64},
    "plan": {"gauges": {"a": {}}},
    "deadline": "2030-01-01T00:00:00Z",
}


def ruling(ours, theirs):
    def gauges(value):
        return {} if value is None else {"a": value}

    pairs = [
        RematchPair(seed=1, challenger_first=True, challenger=gauges(new), leader=gauges(old))
        for new, old in zip(ours, theirs, strict=True)
    ]
    rematch = Rematch(leader_id="leader", first_gauges={}, pairs=pairs, replaced=0, failure=None)
    found = rule(SignedPlan.parse(PLAN), {"a": 0.9}, 0.5, rematch)
    return found.decision.accepted, found.decision.score, found.p_value


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([0.61, 0.58, 0.64, 0.55, 0.6], [0.5, 0.52, 0.49, 0.53, 0.5], (True, 0.596, 0.008344)),
        ([0.7, 0.4, 0.64, 0.45, 0.6], [0.5, 0.52, 0.49, 0.53, 0.5], (False, 0.558, 0.2378)),
        ([0.625, 0.875, 0.625, 0.875, 0.625], [0.5, 0.75, 0.5, 0.75, 0.5], (True, 0.725, 0.03125)),
        ([0.6] * 5, [0.5] * 5, (True, 0.6, None)),
        ([0.6] * 5, [0.5, 0.5, None, 0.5, 0.5], (False, None, None)),
    ],
    ids=["t-test", "luck", "equal gains", "neither varies", "the leader lacks a gauge"],
)
def test_a_rematch_is_decided_as_it_was(ours, theirs, expected):
    assert ruling(ours, theirs) == expected
