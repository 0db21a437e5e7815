"""`climb list`, on a home and through a gateway."""

import json

import pytest

from appliance.client import climbs
from appliance.experiment.results.listing import list_climbs
from appliance.mcp.tools import Tools
from tests.climb.lab import Lab, answering, solver
from tests.support.gateway import Gateway

HOSTILE = "<b>first\x1b[2J\nsecond\u202e"


@pytest.fixture(scope="module")
def lab(shared):
    """A climb in each state, named after it."""
    lab = Lab(shared)
    lab.ids = {
        "closed": lab.open(sealed=lab.sealed()),
        "suspended": lab.open(max_scorer_failures=2),
        "open": lab.open(),
        "pending": lab.plan(hypothesis=HOSTILE),
    }
    lab.attempt(lab.ids["closed"], solver(19))
    lab.close(lab.ids["closed"])
    for code in solver(3), answering('"crash"'), answering('"crash"', "# again"):
        lab.attempt(lab.ids["suspended"], code)
    for right in 5, 9, 12, 7, 7:
        lab.attempt(lab.ids["open"], solver(right))
    return lab


def rows_by_id(client):
    return {row.id: row for row in list_climbs(client)}


def test_each_row_says_what_show_says_at_a_home_and_over_http(lab):
    rows = rows_by_id(lab.client)
    for state, climb in lab.ids.items():
        row, overview = rows[climb], lab.overview(climb)
        assert (row.state, row.attempts, row.best) == (state, len(overview.attempts), overview.best)
        assert (row.word, row.answer) == (overview.answer.word, overview.answer.headline)
        assert row.figures == overview.answer.figures and bool(row.figures) == (state == "closed")
    assert [(row.attempts, row.best) for row in map(rows.get, lab.ids.values())] == [
        (1, 0.95),
        (3, 0.15),
        (4, 0.6),
        (0, None),
    ]
    assert list(rows) == list(lab.ids.values())[::-1] and rows[lab.ids["closed"]].word == "YES"
    with Gateway(lab.home) as gateway:
        assert rows_by_id(gateway.client("viewer")) == rows


def test_the_command_and_mcp_list_both_methods_sealed_figures(lab):
    figures = "score 0.4 to 0.95, a 0.4 to 0.95, spy 0.459137 to 0.459137"
    rows = {row["id"]: row for row in Tools(lab.client, lab.appliance.folder, "").list_climbs()["climbs"]}
    assert rows[lab.ids["closed"]]["sealed_baseline_to_winner"] == figures
    assert figures in lab.appliance.cli("climb", "list").stdout


def test_only_the_last_attempts_are_read(lab):
    outline = climbs.read_outline(lab.home, lab.ids["open"])
    assert [attempt.attempt for attempt in outline.latest] == [2, 3]


def test_the_command_shows_a_hypothesis_as_text(lab):
    assert "    hypothesis | <b>first\\x1b[2J\\nsecond\\u202e\n" in lab.appliance.cli("climb", "list").stdout
    rows = json.loads(lab.appliance.cli("climb", "list", "--json").stdout)
    assert rows[0]["hypothesis"] == HOSTILE and len(rows) == len(lab.ids)


def test_a_plan_that_cannot_be_read_is_listed_with_its_problem_and_hides_no_other(lab):
    lab.client.submit("python", id="junk", kind="climb", input=lab.folder({"plan.json": "{"}))
    rows = rows_by_id(lab.client)
    lab.client.reject("junk", "it is junk")
    lab.appliance.wait("junk")
    assert (rows["junk"].answer, rows["junk"].problem) == (None, "the plan.json of junk is not a valid plan")
    assert rows.keys() - {"junk"} == set(lab.ids.values()) == rows_by_id(lab.client).keys()
