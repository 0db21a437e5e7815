import math
from datetime import UTC, datetime
from fractions import Fraction

import pytest

from appliance.climb import Explorer, Gauge, Guard, Plan, sign_test

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PLAN = Plan(gauges={"a": Gauge()})


def exact(wins, losses):
    tosses = wins + losses
    return float(Fraction(sum(math.comb(tosses, k) for k in range(wins, tosses + 1)), 2**tosses))


def test_the_sign_test_is_the_binomial_tail():
    for wins, losses in [(w, n) for w in range(25) for n in range(25)] + [(560, 500), (900, 100), (3, 900)]:
        assert sign_test(wins, losses) == exact(wins, losses)


def test_an_overwhelming_win_has_a_p_value_above_zero():
    assert 0 < sign_test(100_000, 0) < 1e-300


def explorer(plan=PLAN):
    """Each candidate is a table of what it scores on each set."""
    return Explorer(plan, "open", lambda candidate, samples: candidate[samples], scorer_id="v1")


def close(baseline, winner, plan=PLAN, gauges=("a",), open_winner=None, **options):
    climb = explorer(plan)
    first = {"open": dict.fromkeys(plan.names, 0.5), "sealed": baseline}
    climb.attempt(first, now=NOW)
    assert climb.attempt({"open": open_winner or {"a": 0.75}, "sealed": winner}, now=NOW).accepted
    return climb.confirm(first, "sealed", gauges, **options).confirmation


@pytest.mark.parametrize(
    ("wins", "losses", "result", "p_value"),
    [
        (5, 0, "CONFIRMED", 0.03125),
        (4, 0, "NOT_CONFIRMED", 0.0625),
        (8, 2, "NOT_CONFIRMED", 0.05469),
        (1, 9, "NOT_CONFIRMED", 0.9991),
        (0, 0, "NOT_CONFIRMED", 1),
    ],
)
def test_the_p_value_is_never_below_the_sign_tests_and_is_rounded_up(wins, losses, result, p_value):
    ties = [1] * (20 - wins - losses)
    found = close({"a": [0] * wins + [1] * losses + ties}, {"a": [1] * wins + [0] * losses + ties})
    test = found.gauges["a"]
    assert (found.result, found.look) == (result, 1) and test.p_value >= p_value
    assert (test.open_gain, test.sealed_gain) == (0.25, (wins - losses) / 20)


def test_a_stricter_level_is_honoured():
    assert close({"a": [0] * 5}, {"a": [1] * 5}, level=0.01).result == "NOT_CONFIRMED"


def test_where_lower_is_better_a_fall_is_a_gain():
    plan = Plan(gauges={"a": Gauge(floor=1, target=0)})
    found = close({"a": [0.75] * 6}, {"a": [0.25] * 6}, plan, open_winner={"a": 0.25})
    assert (found.result, found.gauges["a"].sealed_gain, found.gauges["a"].open_gain) == (
        "CONFIRMED",
        0.5,
        0.25,
    )


def test_every_named_gauge_must_pass():
    plan, tied = Plan(gauges={"a": Gauge(), "b": Gauge()}), {"b": [1] * 9}
    found = close({"a": [0] * 9} | tied, {"a": [1] * 9} | tied, plan, ["a", "b"], {"a": 1, "b": 1})
    assert (found.result, found.gauges["a"].passed, found.gauges["b"].passed) == (
        "NOT_CONFIRMED",
        True,
        False,
    )


def test_the_winner_must_also_pass_the_gate_on_the_sealed_set():
    plan = Plan(gauges={"a": Gauge()}, guards={"size": Guard(at_most=1)})
    found = close({"a": [0] * 9}, {"a": [1] * 9, "size": 2}, plan, open_winner={"a": 1, "size": 1})
    assert (found.result, found.sealed_gate, found.gauges["a"].passed) == ("NOT_CONFIRMED", "FALSE", True)


@pytest.mark.parametrize("winner", [{"a": 1}, {"a": [1] * 8}, {}, {"a": [1] * 8 + [None]}, "raises"])
def test_a_sealed_run_that_cannot_be_paired_is_not_confirmed(winner):
    found = close({"a": [0] * 9}, winner)
    assert (found.result, found.gauges, found.look) == ("NOT_CONFIRMED", {}, 1)


@pytest.mark.parametrize(
    ("wins", "note"), [(1, "The open gain in a did not"), (8, "Only part of the open gain")]
)
def test_the_answer_says_when_the_open_gain_did_not_carry_over(wins, note):
    found = close({"a": [0] * 100}, {"a": [n % 12 == 0 and n < 12 * wins for n in range(100)]})
    assert found.notes[0].startswith(note)
    assert f"0.25 on the open set, {wins / 100} on the sealed one. The open figure has no" in found.notes[0]


def test_in_a_comparison_the_methods_take_turns_to_go_first():
    order = []

    def scorer(method, samples):
        order.append(method)
        return {"a": [method == "w"] * 9}

    climb = Explorer(PLAN, "open", scorer, scorer_id="v1")
    climb.attempt("w", now=NOW)
    found = climb.compare("b", "sealed", ["a"]).confirmation
    assert (found.result, found.runs, "".join(order[1:])) == ("CONFIRMED", 30, "bwwb" * 15)


def test_a_comparison_stops_after_ten_pairs_with_no_gain_whatever_would_have_followed():
    calls = []

    def scorer(method, samples):
        calls.append(method)
        return {"a": [0.5 + (method == "w") * (len(calls) > 21) / 2] * 9}

    climb = Explorer(PLAN, "open", scorer, scorer_id="v1")
    climb.attempt("w", now=NOW)
    found = climb.compare("b", "sealed", ["a"]).confirmation
    assert (found.result, found.runs, len(calls)) == ("NOT_CONFIRMED", 10, 21)


def test_with_no_winner_the_sealed_set_is_not_spent():
    found = explorer().confirm({}, "sealed", ["a"]).confirmation
    assert (found.result, found.look) == ("NOT_CONFIRMED", None)


def test_a_closed_climb_takes_no_attempt_and_no_second_look():
    climb, method = explorer(), {"open": {"a": 1}, "sealed": {"a": [1]}}
    climb.attempt(method, now=NOW)
    assert climb.confirm(method, "sealed", ["a"]).findings == []
    for again in lambda: climb.attempt(method, now=NOW), lambda: climb.confirm(method, "sealed", ["a"]):
        with pytest.raises(ValueError, match="closed"):
            again()


@pytest.mark.parametrize(
    ("sealed", "gauges", "message"),
    [("open", ["a"], "is the open set"), ("sealed", [], "at least one"), ("sealed", ["z"], "'z' is not one")],
)
def test_a_confirmation_that_could_prove_nothing_is_refused(sealed, gauges, message):
    with pytest.raises(ValueError, match=message):
        explorer().confirm({}, sealed, gauges)
