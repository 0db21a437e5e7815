"""`climb list`, on a home and through a gateway."""

import json

import pytest

from appliance.client.local import climbs
from appliance.experiment.results.listing import list_climbs
from appliance.mcp.tools import Tools
from tests.climb.climber import Climber, answering, solver
from tests.support.gateway import Gateway

pytestmark = pytest.mark.engine

HOSTILE = "<b>first\x1b[2J\nsecond\u202e"


@pytest.fixture(scope="module")
def climber(shared):
    """A climb in each state, named after it."""
    climber = Climber(shared)
    climber.ids = {
        "closed": climber.open(sealed=climber.sealed()),
        "suspended": climber.open(max_scorer_failures=2),
        "open": climber.open(),
        "pending": climber.plan(hypothesis=HOSTILE),
    }
    climber.attempt(climber.ids["closed"], solver(19))
    climber.close(climber.ids["closed"])
    for code in solver(3), answering('"crash"'), answering('"crash"', "# again"):
        climber.attempt(climber.ids["suspended"], code)
    for right in 5, 9, 12, 7, 7:
        climber.attempt(climber.ids["open"], solver(right))
    return climber


def rows_by_id(client):
    return {row.id: row for row in list_climbs(client)}


def test_each_row_says_what_show_says_at_a_home_and_over_http(climber):
    rows = rows_by_id(climber.client)
    for state, climb in climber.ids.items():
        row, overview = rows[climb], climber.overview(climb)
        assert (row.state, row.attempts, row.best) == (state, len(overview.attempts), overview.best)
        assert (row.word, row.answer) == (overview.answer.word, overview.answer.headline)
        assert row.figures == overview.answer.figures and bool(row.figures) == (state == "closed")
    assert [(row.attempts, row.best) for row in map(rows.get, climber.ids.values())] == [
        (1, 0.95),
        (3, 0.15),
        (4, 0.6),
        (0, None),
    ]
    assert list(rows) == list(climber.ids.values())[::-1] and rows[climber.ids["closed"]].word == "YES"
    with Gateway(climber.home) as gateway:
        assert rows_by_id(gateway.client("viewer")) == rows


def test_the_command_and_mcp_list_both_methods_sealed_figures(climber):
    figures = "score 0.4 to 0.95, a 0.4 to 0.95, spy 0.459137 to 0.459137"
    rows = {
        row["id"]: row for row in Tools(climber.client, climber.appliance.folder, "").list_climbs()["climbs"]
    }
    assert rows[climber.ids["closed"]]["sealed_baseline_to_winner"] == figures
    assert figures in climber.appliance.cli("climb", "list").stdout


def test_only_the_last_attempts_are_read(climber):
    outline = climbs.read_outline(climber.home, climber.ids["open"])
    assert [attempt.attempt for attempt in outline.latest] == [2, 3]


def test_the_command_shows_a_hypothesis_as_text(climber):
    assert (
        "    hypothesis | <b>first\\x1b[2J\\nsecond\\u202e\n" in climber.appliance.cli("climb", "list").stdout
    )
    rows = json.loads(climber.appliance.cli("climb", "list", "--json").stdout)
    assert rows[0]["hypothesis"] == HOSTILE and len(rows) == len(climber.ids)


def test_a_plan_that_cannot_be_read_is_listed_with_its_problem_and_hides_no_other(climber):
    climber.client.submit("python", id="junk", kind="climb", input=climber.folder({"plan.json": "{"}))
    rows = rows_by_id(climber.client)
    climber.client.reject("junk", "it is junk")
    climber.appliance.wait("junk")
    assert (rows["junk"].answer, rows["junk"].problem) == (None, "the plan.json of junk is not a valid plan")
    assert rows.keys() - {"junk"} == set(climber.ids.values()) == rows_by_id(climber.client).keys()
