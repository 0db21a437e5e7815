"""Labels as people and spreadsheets save them, and answers as a hostile candidate writes them."""

import ast
import csv
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from appliance import scorekit
from tests.support.home import write_files

LABELS, ANSWERS = "id,label\n1,1.5\n2,11.5\ntotal,4\n", "id,label\n1,1.5\n2,9.25\ntotal,4\n"


@pytest.fixture(autouse=True)
def pythons_own_cell_limit():
    """A sandbox has it, and the appliance raises it for its own process."""
    raised = csv.field_size_limit(128 << 10)
    yield
    csv.field_size_limit(raised)


CLASSES = "id,label\n1,low\n2,high\n3,low\n"
EUROPEAN = scorekit.Form(separator=";", decimal=",")


def each_row(change):
    return lambda text: "".join(f"{change(row.split(','))}\n" for row in text.splitlines())


def reordered(text):
    header, *rows = text.splitlines(keepends=True)
    return "".join([header, *reversed(rows)])


FORMS = {
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "empty rows": lambda text: text + ",\n,,\n",
    "empty column": each_row(lambda cells: ",".join(cells) + ","),
    "an index from pandas": each_row(lambda cells: ",".join(["" if cells[0] == "id" else "7", *cells])),
    "whole numbers as 1.0": each_row(lambda cells: ",".join(c + ".0" if c.isdigit() else c for c in cells)),
    "spaces and quotes": each_row(lambda cells: ", ".join(f'"{cell}" ' for cell in cells)),
    "reordered rows": reordered,
    "reordered columns": each_row(lambda cells: ",".join(reversed(cells))),
    "capitals in the header": lambda text: re.sub(".*", lambda top: top[0].upper(), text, count=1),
}


@pytest.fixture
def paths(tmp_path):
    def paths(labels, answers):
        write_files(tmp_path, {"labels.csv": labels} | ({} if answers is None else {"answers.csv": answers}))
        return {name: str(tmp_path / f"{name}.csv") for name in ("labels", "answers")}

    return paths


@pytest.mark.parametrize("form", FORMS)
def test_labels_and_answers_mean_the_same_however_they_were_saved(paths, form, capsys):
    for pair in (FORMS[form](LABELS), ANSWERS), (LABELS, FORMS[form](ANSWERS)):
        items = scorekit.join("label", float, **paths(*pair))
        assert sorted(zip(items.labels, items.answers, strict=True)) == [(1.5, 1.5), (4, 4), (11.5, 9.25)]
    assert capsys.readouterr().err == ""


def test_an_accent_is_the_same_composed_or_not(paths):
    items = scorekit.join("label", **paths("id,label\n\xe9,e\u0301\n", "id,label\ne\u0301,\xe9\n"))
    assert items.labels == items.answers == ["\xe9"]


def test_a_stated_form_is_that_of_the_labels_alone(paths):
    files = paths("id;label\n1,0;1,248\n2;799\n", "id,label\n1,1.248\n2,5\n")
    assert scorekit.join("label", float, form=EUROPEAN, **files) == ([1.248, 799], [1.248, 5], None)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("id,label\n1,a\n\n1.0,a\n", {}, ", line 4: the id '1' comes twice"),
        ("id,label\n1,a\n2,\n", {}, ", line 3: the label '' is missing"),
        ("id,label\n1,#N/A\n", {}, ", line 2: the label '#N/A' is missing"),
        ("id,label\n,a\n", {}, ", line 2: the id '' is missing"),
        ('id,label\n1,"a\n2,b\n', {}, ", line 2: the label 'a\\n2,b'"),
        ("id,label\n1,café\n".encode("cp1252"), {}, ", line 2: the label 'caf\ufffd' is not UTF-8"),
        ("id,label\n1,a\n".encode("utf-16"), {}, ", line 1: the header"),
        ("Results\nid,label\n1,a\n", {}, ", line 1: the header"),
        ("id,label,label\n1,a,b\n", {}, ", line 1: the header should name 'label'"),
        ("id,label\n1,a\n", {"group": "patient"}, ", line 1: the header should name 'patient'"),
        ("id,label\n,\n", {}, " has no items"),
        ("id;label\n1;1.248\n2;799\n", {"parse": float}, ", line 1: the header"),
        ("id;label\n1;987,5\n2;1.248\n", {"parse": float, "form": EUROPEAN}, ", line 3: the label '1.248'"),
        (
            "id;label\n1;987,5\n",
            {"parse": float, "form": scorekit.Form(";", ".")},
            ", line 2: the label '987,5'",
        ),
        ("id,label\n1,2,5\n", {"parse": float}, ", line 2: ['1', '2', '5'] has more cells"),
        ("id,label,\n1,2,5\n", {"parse": float}, ", line 2: ['1', '2', '5'] has more cells"),
        ("id,label\n1,nan\n", {"parse": float}, ", line 2: the label 'nan'"),
        ("id,label\n1,1e999\n", {"parse": float}, ", line 2: the label '1e999' is too large"),
        ("id,label\n1,1.5\n", {"parse": int}, ", line 2: the label '1.5'"),
    ],
)
def test_labels_that_cannot_be_read_fail_the_scorer_by_line_and_value(paths, labels, options, message):
    files = paths(labels, ANSWERS)
    with pytest.raises(SystemExit) as stop:
        scorekit.join("label", **options, **files)
    assert stop.value.code.startswith(files["labels"] + message)


@pytest.mark.parametrize(
    ("answers", "kept", "message"),
    [
        ("id,label\n1,high\n1,low\n1,low\n2,high\n", [None, "high", None], "line 3: the id '1' comes twice"),
        ("id,label\n1,\n1,low\n", [None] * 3, "line 3: the id '1' comes twice"),
        ("id,label\n9,low\n2,high\n", [None, "high", None], "line 2: no item has the id '9'"),
        ("id,label\n1,low,high\n2,high\n", [None, "high", None], "line 2: ['1', 'low', 'high']"),
        ("id,prediction\n1,low\n2,high\n3,low\n", [None] * 3, "line 1: the header should name 'label'"),
        ("id,label\n1,low\n2," + "x" * 200_000, ["low", None, None], "line 3: field larger"),
        ("id,label\n1,low\n2," + '"\n",' * 1_000_000, ["low", None, None], "line 3: the row is far too long"),
        (b"id,label\n1,l\xffw\n2,a\0\n3,low\n", [None, None, "low"], "line 2: the label"),
        ("id,label\n" + "x,\x1b\n" * 9999, [None] * 3, "3 of 3 items"),
        (bytes(range(256)), [None] * 3, "the header"),
        ("\n" * 100_000, [None] * 3, "too many lines"),
        ("", [None] * 3, "the header"),
        (None, [None] * 3, "answers.csv is missing"),
    ],
    ids=range(13),
)
def test_answers_that_cannot_be_read_are_unanswered_and_named(paths, answers, kept, message, capsys):
    items = scorekit.join("label", **paths(CLASSES, answers))
    said = capsys.readouterr().err
    assert (items.answers, items.answered) == (kept, (3 - kept.count(None)) / 3)
    assert message in said and len(said) < 5000 and "\x1b" not in said


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: os.symlink("labels.csv", path)])
def test_only_a_plain_file_holds_answers(paths, make):
    files = paths(CLASSES, None)
    make(files["answers"])
    assert scorekit.join("label", **files).answered == 0


CELLS = st.sampled_from(["1", "2", "total", "nan", "inf", "-1e308", "9e99", "1_0", '"', "", "\0", "1.5", "4"])


@given(st.lists(st.lists(CELLS, max_size=4), max_size=6), st.binary(max_size=20))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
def test_any_answers_give_finite_gauges(paths, rows, junk):
    answers = "".join(",".join(row) + "\n" for row in [["id", "label", "p_4"], *rows]).encode() + junk
    metrics = {"a": scorekit.rmse, "b": scorekit.balanced_accuracy, "c": scorekit.auc("4")}
    gauges = scorekit.score("label", metrics, **paths(LABELS, answers))
    assert all(math.isfinite(value) for name in metrics for value in gauges[name])


def test_an_item_is_answered_only_in_every_column_that_is_scored(paths):
    files = paths(CLASSES, "id,label,p_high\n1,low,0.1\n2,high,nan\n3,,0.2\n")
    both = {"accuracy": scorekit.accuracy, "auc": scorekit.auc("high")}
    assert scorekit.score("label", both, **files)["answered"] == pytest.approx(1 / 3)


def test_a_class_that_is_spelt_another_way_is_named(paths, capsys):
    files = paths("id,label\n1,Low\n2,low\n", "id,label\n1,low\n2,low\n")
    gauges = scorekit.score("label", {"a": scorekit.accuracy}, **files)
    assert gauges == {"a": [0, 1], "over_constant": 0, "answered": 1}
    assert "['Low']" in capsys.readouterr().err


def test_a_positive_class_that_no_label_has_fails_the_scorer(paths):
    with pytest.raises(SystemExit, match=r"labels\.csv: no label is 'sick'"):
        scorekit.score("label", {"f1": scorekit.f1("sick")}, **paths(CLASSES, CLASSES))


def test_a_report_is_json_with_null_for_what_is_no_number(capsys):
    gauges = {"a": numpy.array([True, False]), "b": numpy.float32(2), "c": [1, math.nan], "d": math.inf}
    scorekit.report(gauges, "why")
    expected = {"gauges": {"a": [1, 0], "b": 2, "c": None, "d": None}, "message": "why"}
    assert json.loads(capsys.readouterr().out) == expected


def test_a_copy_works_with_no_package_installed(tmp_path):
    program = (
        "import scorekit as s\ns.write_answers(['id', 'a'], [['x,y', s.seed()], [2, s.seed()]], 'out.csv')"
    )
    write_files(tmp_path, {"scorekit.py": Path(scorekit.__file__).read_bytes(), "main.py": program})
    subprocess.run([sys.executable, "-S", "-E", "main.py"], input=b'{"seed":7}', cwd=tmp_path, check=True)
    rows = scorekit.read_rows(str(tmp_path / "out.csv"), {"id": str, "a": int})
    assert rows == [{"id": "x,y", "a": 7}, {"id": "2", "a": 7}]


def test_it_is_ascii_in_the_syntax_of_python_3_9():
    assert ast.parse(Path(scorekit.__file__).read_text("ascii"), feature_version=(3, 9)).body
