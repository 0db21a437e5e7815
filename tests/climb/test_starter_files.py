"""The starters' programs as `climb init` writes them, on files as people and spreadsheets save them."""

import io
import json
import re
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest

from appliance.experiment.planfile import PlanFile
from appliance.experiment.starter import write_starter
from appliance.home.tree import snapshot
from tests.climb.starters import improve
from tests.support.home import write_files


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
    "whole numbers as 1.0": each_row(lambda cells: ",".join(c + ".0" if c.isdigit() else c for c in cells)),
    "spaces and quotes": each_row(lambda cells: ", ".join(f'"{cell}" ' for cell in cells)),
    "reordered rows": reordered,
    "reordered columns": each_row(lambda cells: ",".join(reversed(cells))),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ",") + ";\n",
    "tabs": lambda text: text.replace(",", "\t"),
    "capitals in the header": lambda text: re.sub(".*", lambda top: top[0].upper(), text, count=1),
}
LABELS = {
    "classify": "id,label\n1,low\n2,high\n3,0\n",
    "regress": "id,value\n1,1.5\n2,11.5\n3,4\n",
    "speed": "id,factor\n1,7\n2,3\n3,2\n",
}
# The second item is wrong.
ANSWERS = {
    "classify": ("id,label\n1,low\n2,low\n3,0\n", {"accuracy": [1, 0, 1]}),
    "regress": ("id,value\n1,1.5\n2,9.25\n3,4\n", {"absolute_error": [0, 2.25, 0]}),
    "speed": ("id,factor\n1,7\n2,9\n3,2\n", {"correct": [True, False, True]}),
}


@pytest.fixture(scope="module")
def starters(tmp_path_factory):
    root = tmp_path_factory.mktemp("starters")
    for kind in (*LABELS, "exact"):
        write_starter(root / kind, kind, seed=1)
        improve(root / kind)
    return root


@pytest.fixture
def run(starters, tmp_path):
    """Runs a program here, with the sandbox's folders under `tmp_path`."""

    def run(kind, role, files):
        (write_files(tmp_path, files) / "output").mkdir(exist_ok=True)
        source = (starters / kind / role / "main.py").read_text()
        source = re.sub(r'"/(data|answers|output)/', rf'"{tmp_path}/\1/', source)
        out, err, failure = io.StringIO(), io.StringIO(), None
        try:
            with redirect_stdout(out), redirect_stderr(err):
                exec(source, {"__name__": "__main__"})
        except SystemExit as stop:
            failure = stop.code and stop.code.replace(str(tmp_path), "")
        gauges = json.loads(out.getvalue())["gauges"] if out.getvalue() else None
        return SimpleNamespace(gauges=gauges, said=err.getvalue().replace(str(tmp_path), ""), failure=failure)

    return run


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", LABELS)
def test_labels_and_answers_mean_the_same_however_they_were_saved(run, kind, form):
    (answers, gauges), labels, saved = ANSWERS[kind], LABELS[kind], FORMS[form]
    for pair in (saved(labels), answers), (labels, saved(answers)):
        done = run(kind, "scorer", dict(zip(("data/test.csv", "answers/answers.csv"), pair, strict=True)))
        assert done.gauges == gauges and "line" not in done.said


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("kind", "inputs", "expected"),
    [
        (
            "classify",
            {"train.csv": "x,y,label\n1,1.5,0\n1,9.5,1\n", "test.csv": "id,x,y\n7,1,2\n8,1,8.25\n"},
            ["7,0", "8,1"],
        ),
        ("regress", {"train.csv": "x,value\n1,1.5\n2.5,3\n", "test.csv": "id,x\n7,1.25\n"}, ["7,2.25"]),
        ("speed", {"test.csv": "id,number\n7,49\n8,13\n"}, ["7,7", "8,13"]),
    ],
)
def test_a_candidate_reads_its_inputs_however_they_were_saved(run, tmp_path, kind, inputs, expected, form):
    run(kind, "candidate", {f"data/{name}": FORMS[form](text) for name, text in inputs.items()})
    assert sorted((tmp_path / "output/answers.csv").read_text().splitlines()[1:]) == expected


@pytest.mark.parametrize(
    ("kind", "labels", "message"),
    [
        ("classify", "id,label\n1,a\n\n1.0,a\n", ", line 4: the id '1' comes twice"),
        ("classify", "id,label\n1,a\n2,\n", ", line 3: the label '' is missing"),
        ("classify", "id,label\n1,#N/A\n", ", line 2: the label '#N/A' is missing"),
        ("classify", "id,label\n,a\n", ", line 2: the id '' is missing"),
        (
            "classify",
            'id,label\n1,"a\n2,b\n',
            ", line 3: the label 'a\\n2,b' is missing, is not UTF-8, or has a",
        ),
        (
            "classify",
            "id,label\n1,café\n".encode("cp1252"),
            ", line 2: the label 'caf\ufffd' is missing, is not",
        ),
        ("classify", "id,label\n1,a\n".encode("utf-16"), ", line 1: the header should name ['id', 'label']"),
        ("classify", "Results\nid,label\n1,a\n", ", line 1: the header should name"),
        ("classify", "id,label,label\n1,a,b\n", ", line 1: the header should name"),
        ("classify", "id,label\n,\n", " has no items"),
        ("regress", "id,value\n1,2,5\n", ", line 2: ['1', '2', '5'] has more cells than the header"),
        ("regress", "id;value\n1;1,234\n", ", line 2: the value '1,234' should be a number such as 1234.5"),
        ("regress", "id,value\n1,2\nTotal,2\n", ", line 3: 'Total' looks like a sum"),
        ("regress", "id,value\n1,nan\n", ", line 2: the value 'nan' should be a number"),
        ("regress", "id,value\n1,1e999\n", ", line 2: the value '1e999' is too large"),
    ],
)
def test_labels_that_cannot_be_read_fail_the_scorer_by_line_and_value(run, kind, labels, message):
    done = run(kind, "scorer", {"data/test.csv": labels, "answers/answers.csv": ANSWERS[kind][0]})
    assert done.gauges is None and done.failure.startswith(f"/data/test.csv{message}")


@pytest.mark.parametrize(
    ("answers", "correct", "message"),
    [
        ("id,label\n1,high\n1,low\n1,low\n2,high\n", [0, 1, 0], "csv, line 3: the id '1' comes twice"),
        ("id,label\n9,low\n2,high\n", [0, 1, 0], "csv, line 2: no item has the id '9'"),
        ("id,label\n1,low,high\n2,high\n", [0, 1, 0], "csv, line 2: ['1', 'low', 'high'] has more cells"),
        ("id,label\n1,low\n2," + "x" * 200_000, [1, 0, 0], "csv, line 3: field larger"),
        ("id,label\n" + "x,\x1b\n" * 9999, [0, 0, 0], "no usable answer: 3, such as the ids ['1', '2', '3']"),
        (bytes(range(256)), [0, 0, 0], "the header should name"),
        ("\n" * 2_000_000, [0, 0, 0], "far too long"),
        (None, [0, 0, 0], "answers.csv is missing"),
    ],
    ids=range(8),
)
def test_answers_that_cannot_be_read_are_wrong_and_named(run, answers, correct, message):
    files = {"answers/answers.csv": answers} if answers else {"answers/answers.csv/folder": ""}
    done = run("classify", "scorer", {"data/test.csv": LABELS["classify"], **files})
    assert (done.failure, done.gauges) == (None, {"accuracy": correct})
    assert message in done.said and len(done.said) < 5000


def test_a_class_that_is_spelt_another_way_is_named(run):
    files = {"data/test.csv": "id,label\n1,Low\n2,low\n", "answers/answers.csv": "id,label\n1,low\n2,low\n"}
    done = run("classify", "scorer", files)
    assert done.gauges == {"accuracy": [0, 1]} and "misspelt: ['Low']" in done.said


def test_leaving_an_item_out_of_a_regression_is_no_better_than_any_answer(run):
    files = {"data/test.csv": LABELS["regress"], "answers/answers.csv": "id,value\n1,-1e308\n2,inf\n"}
    done = run("regress", "scorer", files)
    assert done.gauges == {"absolute_error": [10, 10, 10]} and "line 3: the value 'inf'" in done.said


@pytest.mark.parametrize(
    ("marks", "length", "message"),
    [
        ("0 1 6 10 23 26 34 41 53 55", 55, ""),
        ("56.0 1 2 7 11 24 27 35 42 54", 55, ""),
        ("0 1 6 10 23 26 34 41 53 54", None, "two pairs of marks are 1 apart"),
        ("0 1 6 10 23 26 34 41 53", None, "has 9 marks, not 10"),
        ("0 1 6 10 23 26 34 41 53 53", None, "line 11: the mark 53 comes twice"),
        ("0 1 6 10 23 26 34 41 53 54.5", None, "line 11: the mark 54.5"),
        ("0 one", None, "line 3: the mark 'one'"),
    ],
)
def test_a_ruler_is_measured_only_if_it_is_one(run, marks, length, message):
    done = run("exact", "scorer", {"answers/ruler.csv": "\r\n".join(["\ufeffmark", *marks.split(), ","])})
    assert (bool(done.failure), done.gauges) == (False, {"length": length}) and message in done.said


@pytest.mark.parametrize("kind", LABELS)
def test_no_two_starters_share_a_name_or_a_data_set(tmp_path, kind):
    names, contents = set(), set()
    for folder in tmp_path / "one", tmp_path / "two":
        write_starter(folder, kind)
        plan = PlanFile.load(folder / "plan.toml")
        names |= {plan.dataset, plan.sealed.dataset}
        contents |= {str(snapshot(folder / part)) for part in ("dataset", "sealed")}
    assert len(names) == len(contents) == 4
