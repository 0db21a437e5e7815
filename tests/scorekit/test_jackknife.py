"""The metrics against scikit-learn's, and the lists against the jackknife's definition."""

import math
from functools import partial
from random import Random
from statistics import correlation, fmean, stdev

import pytest
from sklearn import metrics

from appliance import scorekit
from appliance.scorekit import jackknife


def classes(rng, count):
    labels = rng.choices("abc", [6, 3, 1], k=count)
    return labels, [label if rng.random() < 0.6 else rng.choice("abc") for label in labels]


def tied_scores(rng, count):
    labels = classes(rng, count)[0]
    return labels, [round(rng.gauss(label == "b", 1)) for label in labels]


def numbers(rng, count):
    labels = [rng.gauss(0, 10) for _ in range(count)]
    return labels, [label + rng.gauss(0, 30) for label in labels]


def of_b(function):
    return partial(function, labels=["b"], average="macro", zero_division=0)


def auc_of_b(labels, answers):
    return metrics.roc_auc_score([label == "b" for label in labels], answers)


METRICS = {
    "accuracy": (scorekit.accuracy, metrics.accuracy_score, classes),
    "balanced": (scorekit.balanced_accuracy, metrics.balanced_accuracy_score, classes),
    "recall": (scorekit.recall("b"), of_b(metrics.recall_score), classes),
    "precision": (scorekit.precision("b"), of_b(metrics.precision_score), classes),
    "f1": (scorekit.f1("b"), of_b(metrics.f1_score), classes),
    "auc": (scorekit.auc("b"), auc_of_b, tied_scores),
    "mae": (scorekit.mae, metrics.mean_absolute_error, numbers),
    "rmse": (scorekit.rmse, metrics.root_mean_squared_error, numbers),
}


@pytest.mark.parametrize("name", METRICS)
def test_each_group_gets_the_value_that_the_definition_gives(name):
    metric, reference, draw = METRICS[name]
    labels, answers = draw(rng := Random(1), 150)
    groups = rng.choices(range(7), [1, 1, 1, 2, 3, 5, 9], k=150)
    without = [
        reference(
            *(
                [value for value, own in zip(column, groups, strict=True) if own != group]
                for column in (labels, answers)
            )
        )
        for group in range(7)
    ]
    expected = sorted(reference(labels, answers) + 6 * (fmean(without) - value) for value in without)
    for way in metric, reference:
        assert sorted(jackknife(way, labels, answers, groups)) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("count", [23, 100, 1234])
@pytest.mark.parametrize("name", METRICS)
def test_without_groups_there_are_up_to_100_blocks_whose_mean_is_the_metric(name, count):
    metric, reference, draw = METRICS[name]
    labels, answers = draw(Random(count), count)
    values = jackknife(metric, labels, answers)
    assert len(values) == min(count, 100)
    assert fmean(values) == pytest.approx(reference(labels, answers), rel=1e-12)


@pytest.mark.parametrize("name", METRICS)
def test_leaving_an_answer_out_never_helps(name):
    metric, _, draw = METRICS[name]
    labels, answers = draw(Random(2), 40)
    sign = -1 if draw is numbers else 1
    if draw is numbers:
        answers = [min(max(answer, min(labels)), max(labels)) for answer in answers]
    whole = sign * fmean(jackknife(metric, labels, answers))
    skipping = [
        sign * fmean(jackknife(metric, labels, [*answers[:row], None, *answers[row + 1 :]]))
        for row in range(40)
    ]
    assert min(skipping) < whole - 1e-6 and max(skipping) <= whole + 1e-12


def test_the_blocks_of_a_series_are_consecutive():
    errors = [float(row // 10) for row in range(1000)]
    assert jackknife(scorekit.mae, [0.0] * 1000, errors) == pytest.approx(list(range(100)), abs=1e-9)


@pytest.mark.parametrize("metric", [scorekit.balanced_accuracy, metrics.balanced_accuracy_score])
@pytest.mark.parametrize("groups", [None, [row // 2 for row in range(200)]])
def test_a_rare_class_at_the_end_of_a_file_is_spread_through_the_list(metric, groups):
    labels = ["well"] * 192 + ["sick"] * 8
    values = jackknife(metric, labels, ["well"] * 192 + ["sick", "sick", "well", "well"] * 2, groups)
    assert all(stdev(values[start : start + 25]) > 0.5 for start in range(0, 100, 25))


@pytest.mark.parametrize(
    ("metric", "right", "wrong"),
    [(scorekit.balanced_accuracy, "b", "a"), (scorekit.f1("b"), "b", "a"), (scorekit.auc("b"), 1, -1)],
)
def test_a_gain_on_a_class_that_lies_in_one_unit_is_that_units_alone(metric, right, wrong):
    labels, rest = ["a"] * 49 + ["b"], ["a" if right == "b" else 0] * 49
    better, worse = (jackknife(metric, labels, [*rest, last]) for last in (right, wrong))
    gains = [one - other for one, other in zip(better, worse, strict=True)]
    assert 0 < fmean(gains) < 1.1 * stdev(gains) / math.sqrt(50)


def test_one_huge_error_leaves_the_list_finite_and_its_mean_right():
    values = jackknife(scorekit.rmse, [0.0] * 4, [1e100, 1.0, 1.0, 1.0])
    assert fmean(values) == pytest.approx(5e99)


@pytest.mark.parametrize("answers", [[1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 2.0], [1.0, 2.0, 3.0, None]])
def test_a_function_that_the_answers_leave_undefined_gives_no_number(answers, capsys):
    assert all(map(math.isnan, jackknife(correlation, [1.0, 2.0, 3.0, 5.0], answers)))
    assert "correlation" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("metric", "labels", "groups", "cause"),
    [
        (scorekit.accuracy, "a", None, "two items"),
        (scorekit.accuracy, "ab", "gg", "two groups"),
        (scorekit.accuracy, "ab", "g", "for each label"),
        (scorekit.f1("high"), ["High", "low"], None, "no label is 'high'.*'High'"),
        (scorekit.auc("a"), "aa", None, "two classes"),
    ],
)
def test_labels_that_cannot_be_scored_are_refused(metric, labels, groups, cause):
    with pytest.raises(ValueError, match=cause):
        jackknife(metric, labels, labels, groups)
