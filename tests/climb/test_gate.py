import decimal
import math
import pickle
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.climb import Gauge, Guard, Plan, judge
from appliance.climb.gate import decide

ONE = Plan(gauges={"a": Gauge()})
TWO = Plan(gauges={"a": Gauge(), "b": Gauge()})


def test_one_gauge_scores_its_share_of_headroom():
    judged = judge(Plan(gauges={"a": Gauge(floor=0.5, target=0.9)}), {"a": 0.8})
    assert (judged.gate, judged.score, judged.shares) == ("TRUE", 0.75, {"a": 0.75})


def test_the_score_is_the_geometric_mean():
    assert judge(TWO, {"a": 0.2, "b": 0.8}).score == 0.4


def test_weights_tilt_the_mean():
    plan = Plan(gauges={"a": Gauge(weight=3), "b": Gauge()})
    assert judge(plan, {"a": 0.0625, "b": 1}).score == 0.125
    assert judge(plan, {"a": 1, "b": 0.0625}).score == 0.5


@pytest.mark.parametrize(("value", "gate", "score"), [(4, "TRUE", 0.75), (1, "TRUE", 1), (11, "ZERO", 0)])
def test_a_target_below_the_floor_means_lower_is_better(value, gate, score):
    judged = judge(Plan(gauges={"loss": Gauge(floor=10, target=2)}), {"loss": value})
    assert (judged.gate, judged.score) == (gate, score)


def test_overshooting_one_gauge_buys_nothing_for_another():
    assert judge(TWO, {"a": 100, "b": 0.25}).score == 0.5


@pytest.mark.parametrize("value", [0, -0.0, -3])
def test_a_zero_or_negative_gauge_is_zero(value):
    judged = judge(TWO, {"a": 1, "b": value})
    assert (judged.gate, repr(judged.score), repr(judged.shares["b"])) == ("ZERO", "0.0", "0.0")


def test_a_missing_gauge_abstains_even_beside_a_zero():
    judged = judge(TWO, {"a": 0})
    assert (judged.gate, judged.score) == ("ABSTAIN", None)
    assert judged.reason.endswith(": b")


@pytest.mark.parametrize(
    "value",
    [
        math.nan,
        math.inf,
        -math.inf,
        True,
        False,
        None,
        "1",
        10**400,
        1j,
        {},
        [],
        [1, math.nan],
        [1, None],
        [[1]],
        [math.inf, -math.inf],
        [1e308, 1e308],
        [10**400],
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_is_not_a_finite_number_abstains(value):
    assert judge(ONE, {"a": value}).gate == "ABSTAIN"


@pytest.mark.parametrize("value", [[1, 0, 0, 0], (0.5, 0), Fraction(1, 4), decimal.Decimal("0.25")])
def test_a_list_counts_as_its_mean_and_any_real_number_counts(value):
    assert judge(ONE, {"a": value}).score == 0.25


def test_tiny_shares_do_not_underflow():
    plan = Plan(gauges={f"g{n}": Gauge() for n in range(50)})
    judged = judge(plan, dict.fromkeys(plan.gauges, 1e-300))
    assert (judged.gate, judged.score) == ("TRUE", 1e-300)


def test_a_share_too_small_for_a_float_is_still_not_zero():
    judged = judge(Plan(gauges={"a": Gauge(target=1e300)}), {"a": 1e-300})
    assert (judged.gate, judged.score) == ("TRUE", 5e-324)


def test_the_widest_headroom_and_weights_do_not_overflow():
    wide = Gauge(floor=-1e308, target=1e308, weight=1e308)
    assert judge(Plan(gauges={"a": wide, "b": wide}), {"a": 0, "b": 0}).score == 0.5


@pytest.mark.parametrize(
    ("value", "gate"), [(0.29, "FALSE"), (0.3, "NEITHER"), (0.59, "NEITHER"), (0.6, "TRUE")]
)
def test_between_the_thresholds_is_neither(value, gate):
    plan = Plan(gauges={"a": Gauge()}, fail_below=0.3, pass_at=0.6)
    assert judge(plan, {"a": value}).gate == gate
    assert decide(plan, {"a": value}, None).accepted == (gate == "TRUE")


@pytest.mark.parametrize(("size", "gate"), [(0.5, "FALSE"), (1, "TRUE"), (5, "TRUE"), (6, "FALSE")])
def test_a_guard_can_fail_an_attempt_but_is_outside_the_mean(size, gate):
    plan = Plan(gauges={"a": Gauge()}, guards={"size": Guard(at_least=1, at_most=5)})
    judged = judge(plan, {"a": 0.5, "size": size})
    assert (judged.gate, judged.score) == (gate, 0.5)


def test_a_missing_guard_abstains():
    assert judge(Plan(gauges={"a": Gauge()}, guards={"size": Guard(at_most=5)}), {"a": 1}).gate == "ABSTAIN"


@pytest.mark.parametrize(("value", "accepted"), [(0.75, False), (0.8, False), (0.800001, True)])
def test_a_gain_must_exceed_min_improvement_as_a_person_would_add_it(value, accepted):
    decision = decide(Plan(gauges={"a": Gauge()}, min_improvement=0.1), {"a": value}, 0.7)
    assert (decision.accepted, decision.best) == (accepted, value if accepted else 0.7)


def test_the_first_true_has_no_best_to_beat():
    assert decide(Plan(gauges={"a": Gauge()}, min_improvement=0.5), {"a": 0.01}, None).accepted


def test_the_callers_decimal_context_changes_nothing():
    with decimal.localcontext(prec=2, rounding=decimal.ROUND_UP, traps=[decimal.Inexact]):
        assert judge(TWO, {"a": 0.5, "b": 1}).score == 0.7071067811865476


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.floats(1e-9, 1), st.floats(0.1, 10)), min_size=1, max_size=5))
def test_the_score_agrees_with_the_textbook_formula(pairs):
    plan = Plan(gauges={f"g{n}": Gauge(weight=weight) for n, (_, weight) in enumerate(pairs)})
    expected = math.exp(sum(w * math.log(share) for share, w in pairs) / sum(w for _, w in pairs))
    assert judge(plan, {f"g{n}": share for n, (share, _) in enumerate(pairs)}).score == pytest.approx(
        expected
    )


def test_a_plan_cannot_be_changed_even_through_the_dict_it_was_made_from():
    gauges = {"a": Gauge()}
    plan = Plan(gauges=gauges)
    gauges["b"] = Gauge()
    for change in (
        lambda: plan.gauges.update(b=Gauge()),
        lambda: plan.guards.setdefault("b"),
        plan.gauges.clear,
    ):
        with pytest.raises(TypeError, match="frozen"):
            change()
    with pytest.raises(ValueError, match="frozen"):
        plan.pass_at = 0.5
    assert pickle.loads(pickle.dumps(plan)) == plan == ONE


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gauges": {}}, "gauges: .*at least 1"),
        ({"gauges": {"a": {"floor": 1}}}, "gauges.a: floor and target must differ"),
        ({"gauges": {"a": {"weight": 0}}}, "gauges.a.weight"),
        ({"gauges": {"a": {"target": True}}}, "gauges.a.target"),
        ({"gauges": {"a": {"target": math.nan}}}, "gauges.a.target"),
        ({"guards": {"g": {}}}, "guards.g: a guard needs"),
        ({"guards": {"g": {"at_least": 2, "at_most": 1}}}, "guards.g: at_least is above"),
        ({"pass_at": 80}, "pass_at"),
        ({"min_improvement": -0.1}, "min_improvement"),
    ],
)
def test_a_senseless_plan_is_refused_by_field(fields, message):
    with pytest.raises(ValueError, match=message):
        Plan.parse({"gauges": {"a": {}}} | fields)
