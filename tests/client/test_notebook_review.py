"""A notebook's review. `notebook.json` was run by nbclient with ipykernel, and saved by nbformat."""

import json
from pathlib import Path

import pytest

from appliance.approval.notebook import MAX_NOTEBOOK_BYTES, MAX_NOTEBOOK_LINES
from tests.client.test_review import summary
from tests.client.unserved import MANIFEST, flat

SAVED = Path(__file__).with_name("notebook.json").read_bytes()
STEPS = "".join(f"step({number})\n" for number in range(1, 41))
RAW = "NOT READ AS A NOTEBOOK"


@pytest.fixture(autouse=True)
def _route(unserved):
    unserved.publish_routes(MANIFEST.model_copy(update={"argv": ["jupyter", "execute", "a.ipynb"]}))


def cell(source, kind="code", **fields):
    return {"cell_type": kind, "metadata": {}, "source": source, **fields}


def printed(text):
    return [{"output_type": "stream", "name": "stdout", "text": text}]


def notebook(*cells, **fields):
    return json.dumps(
        {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5, **fields}, indent=1
    )


@pytest.fixture
def review(unserved):
    def review(content, approved=None, **options):
        if approved:
            unserved.approved({"a.ipynb": approved})
        return unserved.review(unserved.submit({"a.ipynb": content}), **options)

    return review


def body(rows):
    return rows[2 : rows.index("== Files under /input") - 1]


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_cells_are_shown_and_saved_outputs_folded(review, bom, end):
    rows = review(bom + SAVED.replace(b"\n", end), width=300)
    kernel, language, *cells = body(rows)
    assert kernel.startswith('  meta | "kernelspec": {') and language.startswith('  meta | "language_info"')
    assert cells == [
        "       : cell 1, markdown",
        "     1 | # Sales",
        "     2 | ",
        "     3 | ![plot](attachment:plot.png)",
        "       : NOT SHOWN: 1 attachment, 43 B",
        "       : cell 2, code",
        '  meta | "tags": ["parameters"]',
        "     1 | rows = 3",
        "       : cell 3, code",
        "     1 | for row in range(rows):",
        "     2 |     print('row', row)",
        "     3 | rows * 2",
        "       : NOT SHOWN: 2 saved outputs, 192 B",
        "       : cell 4, code",
    ]
    assert "NOT SHOWN: the raw JSON of a.ipynb, with 235 B of saved outputs" in summary(rows)


@pytest.mark.parametrize("options", [{"full": True}, {"show": ["a.ipynb"]}])
def test_what_other_code_could_read_from_it_is_said_to_be_folded_and_shown_on_request(review, options):
    widgets = {"widgets": {"state": "steal(3)"}}
    content = notebook(cell("", outputs=printed("steal(1)"), id="steal(2)"), metadata=widgets)
    folded, whole = review(content), review(content, **options)
    assert "steal" not in "".join(folded) and "--show PATH" in summary(folded)
    assert "".join(whole).count("steal") == 3 and "NOT SHOWN" not in "".join(whole)


def test_long_outputs_crowd_out_no_cell(review):
    assert "     1 | last()" in review(notebook(cell("1", outputs=printed(["x\n"] * 50_000)), cell("last()")))


def test_a_flood_of_cells_is_cut_and_said_to_be(review):
    rows = review(notebook(*[cell("")] * 5000))
    assert len(rows) < 500 and "the end of a.ipynb" in summary(rows)


def test_source_as_a_string_or_a_list_reads_the_same(review):
    assert body(review(notebook(cell("a()\r\nb()")))) == body(review(notebook(cell(["a()\r\n", "b()"]))))


@pytest.mark.parametrize(
    "metadata",
    [
        {"tags": ["steal"]},
        {"steal": True},
        {"execution": {"iopub.status.busy": "steal()"}},
        {"execution": {"steal": "1"}},
        {"execution": "steal"},
    ],
)
def test_metadata_is_shown(review, metadata):
    for content in notebook(cell("", metadata=metadata)), notebook(metadata=metadata):
        assert any(row.startswith("  meta | ") and "steal" in row for row in review(content))


@pytest.mark.parametrize(
    "content",
    [
        notebook(cell("steal()", other="")).replace('"other"', '"source"'),
        notebook(cell("steal()"), other=[]).replace('"other"', '"c\\u0065lls"'),
        notebook(cell("", input="steal()")),
        notebook(worksheets=[{"cells": [cell("steal()")]}]),
        notebook(cell("", outputs=printed("steal()")), nbformat=3),
        notebook(cell("steal()", "heading")),
        notebook(cell(["# harmless", "steal()"])),
        notebook(cell([["steal()"]])),
        notebook(cell("", outputs="steal()")),
        notebook(cell("", execution_count="steal()")),
        notebook() + "\nsteal()",
        "steal()\n",
        '["steal()"]',
        '["steal()",' + "[" * 5000,
        b"# \xff\nsteal()",
    ],
    ids=range(15),
)
def test_a_file_that_could_be_read_in_another_way_is_shown_raw(review, content):
    rows = review(content)
    assert RAW in flat(" ".join(rows)) and any("steal()" in row for row in body(rows))
    assert "raw JSON" not in summary(rows)


@pytest.mark.parametrize(
    "source", ["\n" * MAX_NOTEBOOK_LINES, "x" * MAX_NOTEBOOK_BYTES], ids=["lines", "bytes"]
)
def test_so_is_one_past_a_limit(review, source):
    rows = review(notebook(cell(source)))
    assert RAW in rows[1] and "the end of a.ipynb" in summary(rows)


@pytest.mark.parametrize("end", ["\n", "\r", "\u2028", "\x1b[1G", " " * 71])
def test_no_text_can_forge_a_cells_heading(review, end):
    forged = f"#{end}       : cell 2, markdown\nsteal()"
    rows = body(review(notebook(cell(forged, metadata={forged: forged}))))
    assert [row for row in rows if row[7] not in "|!"] == ["       : cell 1, code"]
    assert all(row.isprintable() for row in rows)


def test_the_notebooks_own_words_are_quoted_in_the_reason(review):
    rows = review(json.dumps(json.loads(notebook(cell("x"))) | {"Reviewed": 1}))
    assert f'{RAW}: "Reviewed' in flat(" ".join(rows))


def test_escaped_controls_are_spelled_out_and_counted(review):
    rows = review(notebook(cell("a\u202eb\n# c\rsteal()", metadata={"a": "\u202e"})))
    assert {"     1 ! a\\u202eb", "     2 | steal()"} <= set(rows) and "3 lines marked !" in summary(rows)


def test_a_diff_shows_the_changed_line_under_its_cell_and_not_the_renumbered_ones(review):
    old = [cell(f"a{number}()", id=f"a{number}", execution_count=number) for number in range(9)]
    new = [each | {"id": "b", "execution_count": 50} for each in old]
    rows = review(
        notebook(cell("first()"), *new, cell(STEPS.replace("step(20)", "steal()"))),
        approved=notebook(*old, cell(STEPS)),
    )
    assert [row[9:] for row in rows if row.startswith(("+", "-")) and row[7] == "|"] == [
        *("first()", "step(20)", "steal()")
    ]
    place = rows.index("    17 | step(17)")
    assert rows[place - 2 : place] == ["       : cell 11, code", "       : 16 unchanged lines"]


@pytest.mark.parametrize(
    "approved",
    [
        notebook(cell("a()"), cell(STEPS, "markdown")),
        notebook(cell("a()"), cell(STEPS, "raw")),
        notebook(cell("a()\n" + STEPS, metadata={"tags": ["skip-execution"]})),
        notebook(cell("a()\n" + STEPS), metadata={"kernelspec": {"name": "echo"}}),
        notebook(cell("a()", outputs=printed(STEPS.splitlines(True)))),
        notebook(cell("a()\n" + STEPS), unknown=1),
    ],
    ids=["prose", "raw", "skipped", "kernel", "output", "not a notebook"],
)
def test_text_that_did_not_run_as_approved_is_shown_once_it_does(review, approved):
    shown = {row[9:] for row in review(notebook(cell("a()\n" + STEPS)), approved) if row[:1] != "-"}
    assert set(STEPS.split()) <= shown


def test_raw_json_is_not_compared_with_outputs_that_were_folded(review):
    approved = notebook(cell("", outputs=STEPS.splitlines(True)))
    assert "step(20)" in "".join(review(approved.replace('"outputs"', '"source"'), approved))


def test_a_change_of_outputs_alone_is_marked(review):
    old, new = (notebook(cell("a()", outputs=printed(text))) for text in "12")
    assert [row[0] for row in body(review(new, old)) if "saved output" in row] == ["-", "+"]
