"""The comparison of two methods: its numbers against SciPy's, its rules, and its words."""

import math
import random

import numpy as np
import pytest
from scipy import stats

from appliance import scorekit
from appliance.climb import Gauge, Guard, Plan, compare
from appliance.climb.answer import Setting
from appliance.climb.comparison import difference
from appliance.climb.confirmation import confirm
from appliance.climb.distributions import t_beyond, t_tail
from appliance.climb.records import Novelty
from appliance.climb.scores import gather
from appliance.climb.tally import Tally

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


def designs_test(d, level):
    """The documented formula, on all the gains at once. Returns the gain, the lower bound and the t tail."""
    pairs, units = (np.append(means, means.min()) for means in (d.mean(axis=1), d.mean(axis=0)))
    a, b = pairs.var(ddof=1) / len(pairs), units.var(ddof=1) / len(units)
    g, freedom = pairs.mean() + units.mean() - d.mean(), d.shape[1]
    if freedom >= 40 and (c := d.mean(axis=0).reshape(20, -1).mean(axis=1).var(ddof=1) / 20) > b:
        longer = d.mean(axis=0).reshape(10, -1).mean(axis=1).var(ddof=1) / 10
        b, freedom = (longer, 9) if c > 2 * b and longer > c else (c, 19)
    t = stats.t((a + b) ** 2 / (a**2 / len(d) + b**2 / freedom), scale=math.sqrt(a + b))
    return d.mean(), g - t.isf(level), t.sf(g)


@pytest.mark.parametrize("drift", [0, 1])
@pytest.mark.parametrize(("pairs", "items", "level"), [(30, 200, 0.05), (12, 40, 0.01), (5, 39, 0.05)])
def test_the_statistic_and_its_lower_bound_are_the_designs(pairs, items, level, drift):
    rng = np.random.default_rng(pairs)
    d = 0.3 + rng.normal(0, 0.3, (pairs, 1)) + rng.normal(size=items) + rng.normal(size=(pairs, items))
    d += drift * np.linspace(-2, 2, items)
    baseline = rng.normal(size=d.shape)
    _, test = compared(baseline.tolist(), (baseline + d).tolist(), level=level)
    gain, low, p_value = designs_test(d, level)
    assert (test.sealed_gain, test.low) == pytest.approx((gain, low), rel=2e-5)
    assert p_value <= test.p_value <= p_value * 1.001 and test.low < test.sealed_gain < test.high


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_the_unit_of_a_gauge_changes_no_p_value(scale):
    d = np.random.default_rng(0).normal(0.3, 1, (5, 60))
    found = [difference((each.mean(1)).tolist(), each.mean(0).tolist(), 0.05) for each in (d, d * scale)]
    assert found[1].p_value == pytest.approx(found[0].p_value)


def test_one_collapse_among_the_runs_or_the_units_is_not_averaged_away():
    """A plain paired t-test passes both."""
    gains = [0.022 + run / 1e4 for run in range(29)] + [-0.2]
    assert stats.ttest_1samp(gains, 0, alternative="greater").pvalue < 0.05
    by_run = compared([[0] * 100] * 30, [[gain] * 100 for gain in gains])
    by_unit = compared([[0] * 30] * 5, [gains] * 5)
    assert [found.result for found, _ in (by_run, by_unit)] == ["NOT_CONFIRMED"] * 2


def test_a_gain_that_lies_in_one_stretch_of_the_units_is_not_confirmed():
    gains = [1] * 50 + [0] * 950
    assert compared([[0] * 1000], [gains])[0].result == "NOT_CONFIRMED"
    assert compared([[0] * 1000], [([1] + [0] * 19) * 50])[0].result == "CONFIRMED"


def test_a_tally_does_not_grow_with_pairs_times_units_and_reads_back_at_every_step():
    rng, tally, sizes = np.random.default_rng(0), Tally(names=("a",)), []
    for run in range(60):
        scores = gather(PLAN, {"a": rng.normal(size=5000).tolist()})
        tally = tally.with_run(PLAN, scores, is_winner=run % 4 in (0, 3))
        stored = tally.model_dump_json()
        assert Tally.read(stored) == tally
        sizes.append(len(stored))
    assert tally.pairs == 30 and max(sizes) < 24 * 5000 + 20_000


def test_values_too_large_to_subtract_fail_and_say_so():
    found, _ = compared([[-1.7e308, 0]], [[1.7e308, 0]])
    assert (found.result, found.gauges, "too large to subtract" in found.reason) == (
        "NOT_CONFIRMED",
        {},
        True,
    )


@pytest.mark.parametrize(("differing", "p_value"), [(3, 0.125), (4, 0.0625), (5, 0.03125)])
def test_a_few_items_are_a_few_tosses_of_a_coin_however_large_their_gains(differing, p_value):
    _, test = compared([[0] * differing], [[10 + item / 10 for item in range(differing)]])
    assert (test.test, test.p_value) == ("sign", p_value)
    assert test.passed == (test.low > 0) == (differing == 5)


@pytest.mark.parametrize("pairs", [1, 5])
def test_gains_of_one_size_in_every_pair_get_the_sign_test(pairs):
    # 0.3 - 0.2 and 0.4 - 0.3 differ in their last bits.
    baseline, winner = [0.2] * 5 + [0.3] * 5, [0.3] * 5 + [0.4] * 4 + [0.2]
    _, test = compared([baseline] * pairs, [winner] * pairs)
    assert (test.p_value >= 0.01075, test.passed) == (True, True)
    _, test = compared([baseline[:-1]] * pairs, [winner[:-1]] * pairs)
    assert (test.test, test.p_value) == ("sign", 0.001954)


@pytest.mark.parametrize("metric", [scorekit.accuracy, scorekit.balanced_accuracy, scorekit.f1("a")])
@pytest.mark.parametrize(
    ("changed", "result"), [(3, "NOT_CONFIRMED"), (4, "NOT_CONFIRMED"), (12, "CONFIRMED")]
)
def test_a_jackknife_does_not_make_many_differing_units_of_a_few_changed_items(metric, changed, result):
    for seed in range(5):
        rng = random.Random(seed)
        labels = rng.choices("ab", k=400)
        before = [label if rng.random() < 0.8 else "ba"[label == "b"] for label in labels]
        mended = rng.sample([at for at, label in enumerate(labels) if before[at] != label], changed)
        after = [labels[at] if at in mended else answer for at, answer in enumerate(before)]
        lists = ([scorekit.jackknife(metric, labels, answers)] * 5 for answers in (before, after))
        assert compared(*lists)[0].result == result


def test_a_yes_on_items_that_were_often_seen_before_says_so_in_its_claim():
    tally = Tally(names=("a",))
    for value in 0, 1:
        tally = tally.with_run(PLAN, gather(PLAN, {"a": [value] * 9}), is_winner=bool(value))
    claims = []
    for shared in 49, 490:
        overlap = Novelty(items=1000, shared=shared, is_estimate=False, unsplit=[], unsplit_count=0)
        claims.append(confirm(PLAN, tally, Setting(0.05, 1, overlap=overlap)).claim)
    assert ["seen before" in claim for claim in claims] == [False, True] and "49%" in claims[1]


def test_one_lucky_run_is_not_confirmed_however_many_items_it_wins():
    baseline, lucky = [0, 0, 0, 1, 1] * 200, [0, 0, 1, 1, 1] * 200
    assert compared([baseline], [lucky])[0].result == "CONFIRMED"
    assert compared([baseline] * 5, [lucky] + [baseline] * 4)[0].result == "NOT_CONFIRMED"


def test_the_size_of_a_gain_counts_and_not_how_many_items_have_it():
    found, test = compared([[0] * 1000], [[0.01] * 600 + [-0.05] * 400])
    assert (found.result, test.sealed_gain) == ("NOT_CONFIRMED", -0.014)
    assert compared([[0] * 1000], [([5] + [-0.001] * 49) * 20])[0].result == "CONFIRMED"


@pytest.mark.parametrize(
    ("odd", "fault"),
    [([1] * 8, "lists of one length"), (1, "lists of one length"), ([1] * 8 + [math.nan], "not finite")],
)
def test_one_run_that_cannot_be_paired_fails_for_either_method(odd, fault):
    for baseline, winner in ([[0] * 9] * 5, [[1] * 9] * 4 + [odd]), ([odd] + [[0] * 9] * 4, [[1] * 9] * 5):
        found, test = compared(baseline, winner)
        assert (found.result, test) == ("NOT_CONFIRMED", None)
        assert fault in found.reason


@pytest.mark.parametrize("winner", [[90], [90] * 5, [90, 91, 92, 93, 94] * 6])
def test_one_number_that_is_not_a_time_confirms_nothing_however_it_varies(winner):
    found, test = compared([1] * len(winner), winner)
    assert (found.result, test.p_value, found.claim, "scorekit" in found.reason) == (
        "NOT_CONFIRMED",
        None,
        None,
        True,
    )


def test_a_time_that_the_scorer_measures_is_a_ratio_whether_one_number_or_a_list():
    plan = Plan(gauges={"a": Gauge(floor=1, target=0, time=True)})
    slow = np.random.default_rng(0).uniform(1e-7, 1e-2, (5, 50))
    for before in slow, slow.mean(axis=1):
        found, test = compared(before.tolist(), (before / 2).tolist(), plan)
        assert (found.result, test.speed_up) == ("CONFIRMED", 2)
    assert compared([0.5] * 5, [0] * 5, plan)[0].gauges == {}
    with pytest.raises(ValueError, match="target must be below its floor"):
        Gauge(time=True)


def test_a_tested_gain_is_no_yes_if_the_score_fell_and_every_gauge_is_shown():
    plan = Plan(gauges={"a": Gauge(), "recall": Gauge()}, guards={"size": Guard(at_most=9)})
    baseline = {"a": [1, 1, 1, 1, 0] * 40, "recall": 0.85, "size": 1}

    def closed(recall):
        return compare(plan, ["a"], [baseline] * 30, [{"a": [1] * 200, "recall": recall, "size": 2}] * 30)

    found = closed(0.08)
    assert (found.result, found.gauges["a"].passed, found.claim) == ("NOT_CONFIRMED", True, None)
    assert found.score.winner < found.score.baseline
    assert {name: (both.baseline, both.winner) for name, both in found.values.items()} == {
        "a": (0.8, 1),
        "recall": (0.85, 0.08),
        "size": (1, 2),
    }
    found = closed(0.84)
    assert (found.result, found.worse, "recall" in found.reason) == ("CONFIRMED", ["recall", "size"], True)


def test_times_are_compared_as_log_ratios_and_published_coarsely():
    rng = np.random.default_rng(1)
    slow, fast = 3.2 * rng.lognormal(0, 0.15, 10), rng.lognormal(0, 0.15, 10)
    found, test = compared(slow.tolist(), fast.tolist(), TIMED, "wall_seconds")
    logs = np.log(slow / fast)
    low = np.exp(stats.ttest_1samp(np.append(logs, logs.min()), 0).confidence_interval(0.9).low)
    wanted = [float(f"{each:.3g}") for each in (math.exp(logs.mean()), slow.mean(), fast.mean())]
    assert [test.speed_up, test.baseline, test.winner] == wanted
    assert (found.result, test.low, test.items) == ("CONFIRMED", math.floor(100 * low) / 100, None)


def test_a_better_ratio_does_not_excuse_a_worse_mean_time():
    found, test = compared([1] * 30, [0.5] * 29 + [30], TIMED, "wall_seconds")
    assert (found.result, test.p_value <= 0.05) == ("NOT_CONFIRMED", True)


def test_a_guard_must_hold_in_every_run_and_not_only_on_average():
    plan = Plan(gauges=PLAN.gauges, guards={"right": Guard(at_least=0.5)})
    winner = [{"a": [1] * 9, "right": right} for right in (1, 1, 0, 1, 1)]
    found = compare(plan, ["a"], runs([[0] * 9] * 5), winner)
    assert (found.result, found.sealed_gate, found.gauges["a"].passed) == ("NOT_CONFIRMED", "FALSE", True)
    assert found.reason.endswith("past the guard's limit: right.")


@pytest.mark.parametrize(("pairs", "could_fail"), [(1, "95%"), (5, "45%"), (29, "10%"), (30, None)])
def test_a_yes_claims_its_lower_bound_and_with_few_pairs_says_how_often_it_could_fail(pairs, could_fail):
    found, test = compared([[0] * 15 + [1] * 5] * pairs, [[0] * 2 + [1] * 18] * pairs)
    assert f"at least {math.floor(1000 * test.low) / 1000} in a" in found.claim
    assert could_fail in found.claim if could_fail else "%" not in found.claim
    assert any(
        "3 units in 20" in note and (pairs == 1 or f"3 runs in {pairs}" in note) for note in found.notes
    )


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
