"""How an attempt is decided, with and without a rematch, and the reason that its record gives."""

import pytest

from appliance.climb.exact import verify_answer
from appliance.climb.records import Rematch, RematchPair
from appliance.climb.rematch import needs_rematch, rule
from tests.climb.samples import signed_plan

ONE, TWO = {"gauges": {"a": {}}}, {"gauges": {"a": {}, "b": {}}}


def terms(plan=ONE, **fields):
    return signed_plan(plan=plan, **fields)


@pytest.mark.parametrize(
    ("plan", "gauges", "best", "was_rounded", "cause", "reason"),
    [
        (ONE, {"a": 1.2}, 1.0, False, "target_reached", "target reached: a can gain no more"),
        (TWO, {"a": 1.2, "b": 0.25}, 0.5, False, "target_reached", "target reached: a can gain no more"),
        (
            TWO,
            {"a": 1.0, "b": 0.25},
            0.5,
            True,
            "tied_by_rounding",
            "tied by rounding: it equals the best at 6 digits",
        ),
        (ONE, {"a": 0.5}, 0.5, False, "no_improvement", "it ties with the best"),
        (ONE, {"a": 0.4}, 0.5, True, "no_improvement", "its score is below the best"),
        (
            ONE | {"min_improvement": 0.1},
            {"a": 0.6},
            0.5,
            False,
            "no_improvement",
            "it is not more than min_improvement, 0.1",
        ),
        (TWO, {"a": 0.5}, None, False, "gate", "missing or not a finite number: b"),
    ],
)
def test_a_rejection_says_why(plan, gauges, best, was_rounded, cause, reason):
    ruling = rule(terms(plan), gauges, best, was_rounded=was_rounded)
    assert (ruling.decision.accepted, ruling.decision.best) == (False, best)
    assert ruling.rejected_for == cause and ruling.reason.startswith(reason)


def test_beyond_target_lets_a_record_be_beaten():
    ruling = rule(terms({"gauges": {"a": {"beyond_target": True}}}), {"a": 1.2}, 1.0)
    assert (ruling.decision.accepted, ruling.decision.score, ruling.reason) == (True, 1.2, None)


def test_only_an_attempt_that_would_win_gets_a_rematch():
    wanted = [needs_rematch(terms(rematch=5), gauges, 0.5) for gauges in ({"a": 0.6}, {"a": 0.5}, {}, None)]
    assert wanted == [True, False, False, False]
    assert not needs_rematch(terms(), {"a": 0.6}, 0.5)


def rematched(ours, theirs, best, plan=ONE, failure=None):
    """The ruling on an attempt whose own lucky run scored 0.99."""

    def gauges(run):
        return {"a": run} if isinstance(run, float) else run

    pairs = [
        RematchPair(seed=0, challenger_first=True, challenger=gauges(new), leader=gauges(old))
        for new, old in zip(ours, theirs, strict=True)
    ]
    first = dict.fromkeys(terms(plan).plan.names, 0.99)
    rematch = Rematch(leader_id="leader", first_gauges=first, pairs=pairs, replaced=0, failure=failure)
    return rule(terms(plan, rematch=5), first, best, rematch)


NOISY = [0.5, 0.7, 0.6, 0.4, 0.8]


@pytest.mark.parametrize(
    ("ours", "theirs", "best", "score"),
    [
        (NOISY, [None] * 5, None, 0.6),
        (NOISY, [0.3] * 5, 0.3, 0.6),
        ([0.500001] * 5, [0.5] * 5, 0.5, 0.500001),
        (NOISY, [{}] * 5, 0.5, 0.6),
        ([0.6] * 5, [0.59] * 4 + [{}], 0.59, 0.6),
        ([0.6] * 5, [0.59, 0.591, 0.589, 0.59, {}], 0.59, 0.6),
    ],
    ids=[
        "the first",
        "a clear gain",
        "any gain where neither varies",
        "a leader that always fails",
        "a steady leader that fails once",
        "a noisy one that does",
    ],
)
def test_the_winner_of_a_rematch_scores_the_mean_of_its_fresh_runs(ours, theirs, best, score):
    ruling = rematched(ours, theirs, best)
    assert (ruling.decision.accepted, ruling.decision.best, ruling.gauges) == (True, score, {"a": score})


@pytest.mark.parametrize(
    ("ours", "theirs", "best", "reason"),
    [
        (NOISY, [0.55] * 5, 0.55, "it did not beat the leader in 5 fresh pairs (p = 0.4063)"),
        ([0.5] * 5, [0.5] * 5, 0.4, "it did not beat the leader in 5 fresh pairs"),
        (NOISY, [0.3] * 5, 0.7, "the mean score of its fresh runs is not enough above the best"),
        ([0.9] * 4 + [{}], [0.3] * 5, 0.3, "in one of its own runs, missing or not a finite number: a"),
        ([0.5] * 5, [0.7] * 4 + [{}], 0.4, "it did not beat the leader in 5 fresh pairs"),
    ],
)
def test_a_lost_rematch_leaves_the_best_alone_and_says_why(ours, theirs, best, reason):
    ruling = rematched(ours, theirs, best)
    assert (ruling.decision.accepted, ruling.decision.best) == (False, best)
    assert ruling.reason == f"rematch lost: {reason}"


def test_a_failed_run_or_one_broken_guard_loses_a_rematch():
    failed = rematched([], [], 0.3, failure="a run failed")
    assert (failed.decision.accepted, failed.decision.best) == (False, 0.3)
    ours = [{"a": 0.9, "right": right} for right in (1.0, 1.0, 0.0, 1.0, 1.0)]
    broken = rematched(ours, [None] * 5, None, ONE | {"guards": {"right": {"at_least": 0.5}}})
    assert (broken.decision.accepted, broken.reason) == (False, "rematch lost: past the guard's limit: right")


@pytest.mark.parametrize(
    ("again", "result"),
    [({"a": 2.5, "wall_seconds": 0}, "VERIFIED"), ({"a": 2.5000001}, "NOT_VERIFIED"), ({}, "NOT_VERIFIED")],
)
def test_an_exact_answer_is_verified_if_all_but_its_time_is_the_same(again, result):
    assert verify_answer({"a": 2.5, "wall_seconds": 3}, again).result == result
