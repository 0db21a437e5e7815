"""Ordinary mistakes in the data, each of which would give a wrong answer at the closing."""

import math
from random import Random
from statistics import correlation, fmean

import pytest
from sklearn import metrics

from appliance import scorekit
from appliance.experiment.plan.overlap import shared_group_warnings
from tests.support.home import write_files

ROWS = range(400)
CLASSES = Random(1).choices(["well", "sick", "very sick"], [7, 2, 1], k=400)


def table(separator=",", **columns):
    rows = [("id", *columns), *zip(ROWS, *columns.values(), strict=False)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def score(tmp_path):
    def score(metric, labels, answers, others=None, **options):
        files = {
            "labels": table(label=labels, **others or {}),
            "answers": table(label=answers, p_sick=[int(answer == "sick") for answer in answers]),
        }
        write_files(tmp_path, files)
        return scorekit.score("label", {"q": metric}, **options, **{n: str(tmp_path / n) for n in files})

    return score


@pytest.mark.parametrize(("label", "answer"), [("sick", "Sick"), ("very sick", "very  sick")])
def test_an_answer_in_another_case_or_spacing_is_no_answer(score, capsys, label, answer):
    gauges = score(scorekit.accuracy, [label, "well", "well", "well"], [answer, "well", "ill", "well"])
    assert gauges["answered"] == 0.75
    assert any(repr(label) in line and repr(answer) in line for line in capsys.readouterr().err.splitlines())


@pytest.mark.parametrize(
    "metric",
    [
        scorekit.accuracy,
        scorekit.balanced_accuracy,
        *(make("sick") for make in (scorekit.f1, scorekit.recall, scorekit.precision, scorekit.auc)),
        metrics.cohen_kappa_score,
    ],
)
def test_over_constant_is_the_lead_over_the_best_constant_which_gets_exactly_0(score, metric):
    constants = [score(metric, CLASSES, [name] * 400) for name in set(CLASSES)]
    assert max(each["over_constant"] for each in constants) == 0
    gauges = score(metric, CLASSES, CLASSES[:300] + ["well"] * 100)
    best = max(fmean(each["q"]) for each in constants)
    assert gauges["over_constant"] == pytest.approx(fmean(gauges["q"]) - best)


def test_a_function_is_not_tried_on_each_of_many_classes(score):
    calls = []

    def finds_c200(labels, answers):
        calls.append(1)
        return answers.count("c200") / len(answers)

    assert score(finds_c200, [f"c{row}" for row in ROWS], ["c200"] * 400)["over_constant"] == 0
    assert len(calls) < 210


def test_a_function_need_not_have_a_value_for_a_constant(score):
    labels = [row % 3 for row in ROWS]
    assert score(correlation, labels, labels, parse=int)["over_constant"] == 0
    assert math.isnan(score(correlation, labels, [1] * 400, parse=int)["over_constant"])


@pytest.mark.parametrize("labels", [list(ROWS), [-(row // 50) for row in ROWS]])
def test_numbers_sorted_by_label_are_refused_unless_that_is_explained(score, labels):
    with pytest.raises(SystemExit, match="in_time_order=True"):
        score(scorekit.mae, labels, labels)
    assert "over_constant" not in score(scorekit.mae, labels, labels, in_time_order=True)
    assert len(score(scorekit.mae, labels, labels, {"g": [row % 7 for row in ROWS]}, group="g")["q"]) == 7


@pytest.mark.parametrize("labels", [[1, 2, 3, 4, 5, 6], [0] * 399 + [1], Random(1).sample(ROWS, 400)])
def test_an_order_that_chance_could_give_is_scored(score, labels):
    assert score(scorekit.mae, labels, labels)["answered"] == 1


def drawn(draw):
    rng = Random(2)
    return [draw(rng) for _ in ROWS]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("who", [f"P{row % 200}" for row in ROWS]),
        ("who", [row // 13 for row in ROWS]),
        ("who", [row % 40 for row in ROWS]),
        ("patient", drawn(lambda rng: rng.randrange(60))),
        ("SiteId", drawn(lambda rng: rng.randrange(6))),
    ],
)
def test_a_column_like_a_group_must_be_named_or_said_not_to_be_one(score, name, cells):
    given = scorekit.accuracy, CLASSES, CLASSES, {name: cells}
    with pytest.raises(SystemExit, match=f"'{name}'.*GROUP.*independent=True"):
        score(*given)
    assert len(score(*given, group=name)["q"]) == len(set(cells))
    assert len(score(*given, independent=True)["q"]) == 100


ORDINARY = {
    "sex": drawn(lambda rng: rng.choice("fm")),
    "group": drawn(lambda rng: rng.choice(["control", "low", "high"])),
    "sample_id": [f"s{row}" for row in ROWS],
    "age": drawn(lambda rng: rng.randrange(20, 80)),
    "bmi": drawn(lambda rng: rng.choice(["NA", round(rng.gauss(26, 1), 1)])),
    "visit": [row % 10 for row in ROWS],
    "note": [f"note {row}" if row % 9 == 0 else "none" for row in ROWS],
}


def test_ordinary_columns_and_many_classes_are_no_groups(score):
    labels = [f"c{row % 20}" for row in ROWS]
    assert score(scorekit.accuracy, labels, labels, ORDINARY)["answered"] == 1


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(("first", "count"), [(0, 1), (30, 1), (70, 0), (80, 0)])
def test_two_sets_with_mostly_the_same_groups_get_a_warning(tmp_path, separator, first, count):
    for part, start in ("open", 0), ("sealed", first):
        patients, labels = [f"P{start + row % 80}" for row in ROWS], [f"c{row % 20}" for row in ROWS]
        text = table(separator, patient=patients, label=labels, **ORDINARY)
        write_files(tmp_path / part, {"labels/test.csv": text})
    warnings = list(shared_group_warnings(tmp_path / "open", tmp_path / "sealed"))
    assert len(warnings) == count and all("'patient'" in each for each in warnings)


def test_a_decimal_comma_in_the_labels_but_not_in_the_answers_points_to_form(score, capsys):
    with pytest.raises(SystemExit, match="FORM"):
        score(scorekit.mae, ['"1,5"', 2], [1, 2])
    assert score(scorekit.mae, [1, 2], ['"1,5"', 2])["answered"] == 0.5
    assert "FORM" not in capsys.readouterr().err
