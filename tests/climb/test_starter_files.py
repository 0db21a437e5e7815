"""The starters as `climb init` writes them, run in this process and judged by their own plans."""

from pathlib import Path
from random import Random
from statistics import fmean

import pytest
from sklearn import metrics

from appliance import scorekit
from appliance.climb import Plan, compare, judge
from appliance.experiment.plan.planfile import PlanFile
from appliance.experiment.templates import write_template
from appliance.home.tree import snapshot
from tests.climb.starters import add_patients, edit, gauges_of, improve, run_here
from tests.support.home import write_files

SEALED_KINDS = ("classify", "regress", "speed")


def plan_of(folder):
    written = PlanFile.load(folder / "plan.toml")
    return Plan(gauges=written.gauges, guards=written.guards)


def judged(folder, method, part="dataset"):
    return judge(plan_of(folder), gauges_of(folder, method, part) | {"wall_seconds": 1})


def column(path, name, parse=str):
    return [row[name] for row in scorekit.read_rows(str(path), {name: parse})]


@pytest.mark.parametrize("kind", [None, *SEALED_KINDS, "exact"])
def test_every_program_has_the_packages_scorekit_and_the_plan_an_answered_guard(tmp_path, kind):
    write_template(tmp_path, kind)
    copies = {path.with_name("scorekit.py").read_bytes() for path in tmp_path.glob("*/main.py")}
    assert copies == {Path(scorekit.__file__).read_bytes()}
    assert plan_of(tmp_path).guards["answered"].at_least == 1
    improve(tmp_path)
    assert judged(tmp_path, "candidate").gate == "TRUE"


@pytest.mark.parametrize(
    ("kind", "metric", "reference", "answer"),
    [
        ("classify", None, metrics.balanced_accuracy_score, ("label", str)),
        (
            "classify",
            'scorekit.f1("high")',
            lambda *both: metrics.f1_score(*both, pos_label="high"),
            ("label", str),
        ),
        ("classify", 'scorekit.auc("low")', metrics.roc_auc_score, ("p_low", float)),
        ("regress", None, metrics.mean_absolute_error, ("value", float)),
        ("regress", "scorekit.rmse", metrics.root_mean_squared_error, ("value", float)),
    ],
)
def test_another_metric_is_one_line_and_the_suggested_change_is_confirmed(
    tmp_path, kind, metric, reference, answer
):
    write_template(tmp_path, kind, seed=1)
    improve(tmp_path)
    if metric:
        default = "balanced_accuracy" if kind == "classify" else "mae"
        edit(tmp_path / "scorer/main.py", f"METRIC = scorekit.{default}", f"METRIC = {metric}")
    baseline, winner = (gauges_of(tmp_path, method, "sealed") for method in ("baseline", "candidate"))
    (name,) = PlanFile.load(tmp_path / "plan.toml").sealed.confirm_gauges
    labels = column(tmp_path / "sealed/labels/test.csv", *(("label", str) if kind == "classify" else answer))
    assert fmean(winner[name]) == pytest.approx(
        reference(labels, column(tmp_path / "answers/answers.csv", *answer))
    )
    assert judge(plan_of(tmp_path), baseline).gate == "TRUE"
    assert compare(plan_of(tmp_path), [name], [baseline] * 30, [winner] * 30).result == "CONFIRMED"


@pytest.mark.parametrize(("kind", "name"), [("classify", "quality"), ("regress", "error")])
def test_groups_are_one_line(tmp_path, kind, name):
    write_template(tmp_path, kind)
    ungrouped = gauges_of(tmp_path, "baseline")[name]
    add_patients(tmp_path)
    grouped = gauges_of(tmp_path, "baseline")[name]
    assert (len(ungrouped), len(grouped)) == (100, 20) and fmean(grouped) == pytest.approx(fmean(ungrouped))


def test_semicolons_and_decimal_commas_are_read_only_when_the_programs_say_so(tmp_path):
    write_template(tmp_path, "regress")
    before = gauges_of(tmp_path, "candidate")
    for path in tmp_path.glob("dataset/*/*.csv"):
        path.write_text(path.read_text().replace(",", ";").replace(".", ","))
    done = run_here(tmp_path / "scorer", data=tmp_path / "dataset/labels", answers=tmp_path / "answers")
    assert done.gauges is None and "test.csv, line 1: " in done.failure and "FORM" in done.failure
    for role in "scorer", "candidate":
        edit(tmp_path / role / "main.py", 'separator=",", decimal="."', 'separator=";", decimal=","')
    assert gauges_of(tmp_path, "candidate") == before


def answering(folder, method, answer, header="label"):
    (folder / method / "main.py").write_text(
        "import scorekit\n"
        'rows = scorekit.read_rows("/data/test.csv", {"id": str, "x": float})\n'
        f"scorekit.write_answers(['id', '{header}'], ([row['id'], {answer}] for row in rows))\n"
    )


def test_always_giving_the_common_class_loses_to_a_baseline_that_finds_the_rare_one(tmp_path):
    write_template(tmp_path, "classify")
    rng, labels = Random(1), ["sick"] * 30 + ["well"] * 970
    inputs = "".join(f"{n},{rng.gauss(2.5 * (label == 'sick'), 1)}\n" for n, label in enumerate(labels))
    rows = "".join(f"{n},{label}\n" for n, label in enumerate(labels))
    write_files(
        tmp_path / "dataset", {"inputs/test.csv": f"id,x\n{inputs}", "labels/test.csv": f"id,label\n{rows}"}
    )
    answering(tmp_path, "baseline", "'sick' if row['x'] > 1.3 else 'well'")
    answering(tmp_path, "candidate", "'well'")
    baseline = judged(tmp_path, "baseline")
    assert baseline.gate == "TRUE" and baseline.score > 0.8
    assert judged(tmp_path, "candidate").score == pytest.approx(0.5)


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", 'f1("high")'])
def test_a_baseline_that_is_worse_than_a_constant_breaks_a_guard(tmp_path, metric):
    write_template(tmp_path, "classify", seed=1)
    edit(tmp_path / "scorer/main.py", "METRIC = scorekit.balanced_accuracy", f"METRIC = scorekit.{metric}")
    answering(tmp_path, "baseline", "'high' if row['x'] < 50 else 'low'")
    assert judged(tmp_path, "baseline").gate == "FALSE"


def test_answers_under_another_header_show_as_unanswered(tmp_path):
    write_template(tmp_path, "classify")
    answering(tmp_path, "baseline", "'high'", header="prediction")
    assert gauges_of(tmp_path, "baseline")["answered"] == 0 and judged(tmp_path, "baseline").gate == "ZERO"


def test_labels_in_another_case_keep_the_climb_shut(tmp_path):
    write_template(tmp_path, "classify")
    (labels := tmp_path / "sealed/labels/test.csv").write_text(labels.read_text().title())
    assert [judged(tmp_path, "baseline", part).gate for part in ("dataset", "sealed")] == ["TRUE", "ZERO"]


def test_skipping_one_item_breaks_the_guard(tmp_path):
    write_template(tmp_path, "regress")
    edit(tmp_path / "candidate/main.py", '"value"], answers)', '"value"], answers[1:])')
    assert judged(tmp_path, "candidate").gate == "FALSE"


@pytest.mark.parametrize(
    ("marks", "length", "answered", "message"),
    [
        ("0 1 6 10 23 26 34 41 53 55", 55, 1, ""),
        ("56.0 1 2 7 11 24 27 35 42 54", 55, 1, ""),
        ("0 1 6 10 23 26 34 41 53 54", None, 1, "1 apart"),
        ("0 1 6 10 23 26 34 41 53 53", None, 1, "apart"),
        ("0 1 6 10 23 26 34 41 53", None, 0, "10 marks"),
        ("0 1 6 10 23 26 34 41 53 " + "9" * 400, None, 0, "10 marks"),
        ("0 1 6 10 23 26 34 41 53 55 999", None, 0, "line 12"),
        ("0 1 6 10 23 26 34 41 53 54.5", None, 0, "line 11: the mark '54.5'"),
        ("0 one", None, 0, "line 3: the mark 'one'"),
    ],
    ids=range(9),
)
def test_a_ruler_is_measured_only_if_it_is_one(tmp_path, marks, length, answered, message):
    write_template(tmp_path, "exact")
    write_files(tmp_path, {"ruler.csv": "\r\n".join(["\ufeffmark", *marks.split(), ","])})
    done = run_here(tmp_path / "scorer", answers=tmp_path)
    assert (done.failure, done.gauges) == (None, {"length": length, "answered": answered})
    assert message in done.said


@pytest.mark.parametrize("kind", SEALED_KINDS)
def test_no_two_starters_share_a_name_or_a_data_set(tmp_path, kind):
    names, contents = set(), set()
    for folder in tmp_path / "one", tmp_path / "two":
        write_template(folder, kind)
        plan = PlanFile.load(folder / "plan.toml")
        names |= {plan.dataset, plan.sealed.dataset}
        contents |= {str(snapshot(folder / part)) for part in ("dataset", "sealed")}
    assert len(names) == len(contents) == 4
