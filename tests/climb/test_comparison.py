"""The comparison of two methods: its numbers against SciPy's, its rules, and its words."""

import math

import numpy as np
import pytest
from scipy import stats

from appliance.climb import Gauge, Guard, Plan, compare
from appliance.climb.comparison import compare_items, compare_numbers
from appliance.climb.distributions import t_beyond, t_tail

PLAN = Plan(gauges={"a": Gauge(floor=-100, target=100)})
TIMED = Plan(gauges={"wall_seconds": Gauge(floor=100, target=0)})
DEGREES = [1, 4, 7.3, 999, 10_000.5, 8e6]


def runs(values, name="a"):
    return [{name: value} for value in values]


def compared(baseline, winner, plan=PLAN, name="a", **options):
    found = compare(plan, [name], runs(baseline, name), runs(winner, name), **options)
    return found, found.gauges.get(name)


@pytest.mark.parametrize("degrees", DEGREES)
def test_the_t_distribution_is_scipys(degrees):
    for t in -math.inf, -99, -2, 0, 1e-9, 1.7, 10, 37, 99, 1e6, math.inf:
        assert t_tail(t, degrees) == pytest.approx(stats.t.sf(t, degrees), rel=1e-9, abs=1e-300)
        assert t_tail(t, degrees) > 0
    for chance in 0.25, 0.05, 1e-30:
        assert t_beyond(chance, degrees) == pytest.approx(stats.t.isf(chance, degrees), rel=1e-9)


@pytest.mark.parametrize(("pairs", "items", "level"), [(5, 200, 0.05), (12, 40, 0.01), (5, 40, 1e-20)])
def test_the_statistic_and_its_interval_are_the_designs(pairs, items, level):
    rng = np.random.default_rng(pairs)
    d = 0.3 + rng.normal(0, 0.3, (pairs, 1)) + rng.normal(size=items) + rng.normal(size=(pairs, items))
    a, b = d.mean(axis=1).var(ddof=1) / pairs, d.mean(axis=0).var(ddof=1) / items
    t = stats.t((a + b) ** 2 / (a**2 / (pairs - 1) + b**2 / (items - 1)), scale=math.sqrt(a + b))
    found = compare_items(d.tolist(), level)
    wanted = d.mean(), d.mean() - t.isf(level), d.mean() + t.isf(level), t.sf(d.mean())
    assert (found.gain, found.low, found.high, found.p_value) == pytest.approx(wanted, rel=1e-9)


def test_one_run_or_one_number_is_a_plain_paired_t_test():
    gains = np.random.default_rng(0).normal(0.3, 1, 30).tolist()
    wanted = stats.ttest_1samp(gains, 0, alternative="greater")
    for found in compare_items([gains], 0.05), compare_numbers(gains, 0.05, varies=True):
        assert (found.p_value, found.low) == pytest.approx((wanted.pvalue, wanted.confidence_interval().low))


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_unit_of_a_gauge_changes_no_p_value(scale):
    gains = np.random.default_rng(0).normal(0.3, 1, (5, 30))
    wanted = compare_items(gains.tolist(), 0.05).p_value
    assert compare_items((gains * scale).tolist(), 0.05).p_value == pytest.approx(wanted)


def test_values_too_large_to_subtract_fail_and_say_so():
    found, _ = compared([[-1.7e308, 0]], [[1.7e308, 0]])
    assert (found.result, found.reason) == (
        "NOT_CONFIRMED",
        "It fails because a has values too large to subtract.",
    )


@pytest.mark.parametrize(("differing", "p_value"), [(3, 0.125), (4, 0.0625), (5, 0.03125)])
def test_a_few_items_are_a_few_tosses_of_a_coin_however_large_their_gains(differing, p_value):
    _, test = compared([[0] * differing], [[10 + item / 10 for item in range(differing)]])
    assert (test.test, test.p_value) == ("t", p_value)
    assert test.passed == (test.low > 0) == (differing == 5)


@pytest.mark.parametrize("pairs", [1, 5])
def test_gains_of_one_size_in_every_pair_get_the_sign_test(pairs):
    # 0.3 - 0.2 and 0.4 - 0.3 differ in their last bits.
    baseline, winner = [0.2] * 5 + [0.3] * 5 + [0] * 90, [0.3] * 5 + [0.4] * 4 + [0.2] + [0] * 90
    _, test = compared([baseline] * pairs, [winner] * pairs)
    assert (test.test, test.p_value, test.passed) == ("sign", 0.01075, True)


def test_one_lucky_run_is_not_confirmed_however_many_items_it_wins():
    baseline, lucky = [0] * 500 + [1] * 500, [0] * 300 + [1] * 700
    assert compared([baseline], [lucky])[0].result == "CONFIRMED"
    assert compared([baseline] * 5, [lucky] + [baseline] * 4)[0].result == "NOT_CONFIRMED"


def test_the_size_of_a_gain_counts_and_not_how_many_items_have_it():
    found, test = compared([[0] * 1000], [[0.01] * 600 + [-0.05] * 400])
    assert (found.result, test.sealed_gain) == ("NOT_CONFIRMED", -0.014)
    assert found.reason.endswith("On average it is no better.")
    assert compared([[0] * 1000], [[5] * 20 + [-0.001] * 980])[0].result == "CONFIRMED"


@pytest.mark.parametrize(
    ("odd", "fault"),
    [([1] * 8, "lists of one length"), (1, "lists of one length"), ([1] * 8 + [math.nan], "not finite")],
)
def test_one_run_that_cannot_be_paired_fails_for_either_method(odd, fault):
    for baseline, winner in ([[0] * 9] * 5, [[1] * 9] * 4 + [odd]), ([odd] + [[0] * 9] * 4, [[1] * 9] * 5):
        found, test = compared(baseline, winner)
        assert (found.result, test) == ("NOT_CONFIRMED", None)
        assert fault in found.reason


@pytest.mark.parametrize(("pairs", "words"), [(5, "that never varies"), (1, "from one run")])
def test_one_number_with_no_spread_confirms_nothing(pairs, words):
    found, test = compared([1] * pairs, [90] * pairs)
    assert (found.result, test.p_value, found.notes) == ("NOT_CONFIRMED", None, [])
    assert found.reason.endswith(
        f"One number {words} confirms nothing: have the scorer give per-item values."
    )


def test_the_same_gain_under_every_seed_is_five_wins():
    assert compared([1, 2, 3, 4, 5], [2, 3, 4, 5, 6])[1].p_value == 0.03125


def test_times_are_compared_as_log_ratios_and_published_coarsely():
    rng = np.random.default_rng(1)
    slow, fast = 3.2 * rng.lognormal(0, 0.15, 10), rng.lognormal(0, 0.15, 10)
    found, test = compared(slow.tolist(), fast.tolist(), TIMED, "wall_seconds")
    logs = np.log(slow / fast)
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval(0.9))
    ratio = math.exp(logs.mean())
    wanted = [float(f"{each:.3g}") for each in (ratio, low, high, slow.mean(), fast.mean())]
    assert [test.speed_up, test.low, test.high, test.baseline, test.winner] == wanted
    assert found.result == "CONFIRMED"
    assert found.reason.startswith(
        f"The winner runs {ratio:.1f} times as fast ({low:.1f} to {high:.1f}, with 90% confidence), in 10"
    )


def test_a_better_ratio_does_not_excuse_a_worse_mean_time():
    found, test = compared([1] * 20, [0.5] * 19 + [30], TIMED, "wall_seconds")
    assert (found.result, test.p_value <= 0.05) == ("NOT_CONFIRMED", True)


def test_a_guard_must_hold_in_every_run_and_not_only_on_average():
    plan = Plan(gauges=PLAN.gauges, guards={"right": Guard(at_least=0.5)})
    winner = [{"a": [1] * 9, "right": right} for right in (1, 1, 0, 1, 1)]
    found = compare(plan, ["a"], runs([[0] * 9] * 5), winner)
    assert (found.result, found.sealed_gate, found.gauges["a"].passed) == ("NOT_CONFIRMED", "FALSE", True)
    assert found.reason.endswith("past the guard's limit: right.")


def test_the_answer_gives_both_values_the_interval_and_the_luck_that_it_covers():
    found, _ = compared([[0] * 15 + [1] * 5] * 5, [[0] * 2 + [1] * 18] * 5)
    assert found.reason == (
        "The winner's a is 0.9 against the baseline's 0.25: a gain of 0.65 (0.461 to 0.839, with 90% "
        "confidence), in 5 pairs of runs on 20 sealed items. Luck is an unlikely cause (p = 0.0001221)."
    )
    covered, steady, rare, _ = found.notes
    assert covered.endswith("which items were drawn, and of how each run went.")
    assert steady.startswith("The baseline and the winner never varied between runs")
    assert "3 runs in 5, or 3 items in 20" in rare
    assert "NOT for a run's own luck" in compared([[0] * 9], [[1] * 9])[0].notes[0]
    assert "NOT for which items were drawn" in compared([1] * 5, [5, 6, 7, 6, 5])[0].notes[0]


def test_gauges_that_are_covered_alike_share_one_note():
    plan = Plan(gauges=dict.fromkeys("abcd", PLAN.gauges["a"]))
    baseline = [dict.fromkeys("abc", [0] * 9) | {"d": run / 100} for run in range(5)]
    winner = [dict.fromkeys("abc", [1] * 9) | {"d": 0.9} for _ in range(5)]
    notes = compare(plan, list("abcd"), baseline, winner).notes
    assert [note.partition(", this")[0] for note in notes if "allows for" in note] == [
        "For a, b and c",
        "For d",
    ]


def test_a_time_that_varies_does_not_hide_a_method_that_never_does():
    plan = Plan(gauges=PLAN.gauges | TIMED.gauges)
    baseline = [{"a": [run % 2] + [0] * 9, "wall_seconds": 9 + run} for run in range(5)]
    winner = [{"a": [1] * 10, "wall_seconds": 1 + run / 10} for run in range(5)]
    notes = compare(plan, ["a", "wall_seconds"], baseline, winner).notes
    assert any(note.startswith("The winner never varied") for note in notes)


@pytest.mark.parametrize(
    ("pairs", "level", "message"),
    [
        ((4, 4), 0.05, "at least 5"),
        ((0, 0), 0.05, "at least 5"),
        ((5, 6), 0.05, "in pairs"),
        ((5, 5), 0, "level"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused(pairs, level, message):
    with pytest.raises(ValueError, match=message):
        compared([1] * pairs[0], [2] * pairs[1], level=level)
