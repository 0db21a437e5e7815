"""A climb that another supersedes, or whose sealed set another needs."""

import html

import pytest

from appliance.experiment.requests import request_closing
from appliance.experiment.results.listing import list_climbs
from appliance.mcp.tools import Tools
from tests.climb.climber import solver
from tests.support.gateway import Gateway
from tests.support.home import eventually

pytestmark = pytest.mark.engine

REASON = "<b>a wrong floor</b>\x1b[2J"


def test_only_a_signed_and_opened_plan_supersedes_and_then_every_place_says_so(climber, monkeypatch):
    old, cli = climber.open(), climber.appliance.cli
    new = climber.plan(supersedes={"id": old, "reason": REASON})
    assert climber.overview(old).superseded_by == [] and not any(
        row.superseded for row in list_climbs(climber.client)
    )
    climber.admit(new)
    with Gateway(climber.home) as gateway:
        pages = [gateway.http().get(gateway.url + path).text for path in ("/", "/climbs", f"/climbs/{old}")]
        assert list_climbs(gateway.client("viewer")) == list_climbs(climber.client)
    assert not any("<b>a wrong" in page for page in pages)
    for text in cli("climb", "show", old).stdout, cli("climb", "list").stdout, *map(html.unescape, pages):
        assert text.count(f"superseded by {new}: <b>a wrong floor</b>\\x1b[2J (its author's word)") == 1
    assert climber.overview(new).superseded_by == []

    read = climber.client.read_input
    monkeypatch.setattr(climber.client, "read_input", lambda job, path: [*read(job, path), b" "])
    assert climber.overview(old).superseded_by == []


def test_a_close_warns_of_a_shared_sealed_set_and_each_ending_names_its_next_step(climber):
    sealed, cli = climber.sealed(), climber.appliance.cli
    first, second, apart = (
        climber.open(sealed=sealed),
        climber.open(sealed=sealed),
        climber.open(sealed=climber.sealed()),
    )
    assert request_closing(climber.client, apart, "").warnings == []
    climber.attempt(first, solver(20, "assert not data['marker']"))
    climber.attempt(second, solver(19))

    done = cli("climb", "close", first)
    assert f"also named by the open {second}; the admin's `appliance cancel {first}`" in done.stderr
    assert f"`appliance scorer-log {first} --sealed`" in done.stdout
    shown = cli("scorer-log", first, "--sealed")
    assert "AssertionError" in shown.stdout + shown.stderr

    late = cli("climb", "close", second, check=False)
    assert (late.returncode, "warning" in late.stderr) == (1, False)
    assert "The closing ended in the error SEALED_SET_ALREADY_USED." in late.stdout


def test_a_plan_says_that_it_waits_for_its_signature_until_it_is_rejected(climber):
    climb, tools = climber.plan(), Tools(climber.client, climber.appliance.folder, "agent")
    (row,) = (row for row in list_climbs(climber.client) if row.id == climb)
    waits = "Not started. The plan waits for its signature."
    assert row.answer == tools.show_climb(climb)["answer"]["headline"] == waits
    climber.client.reject(climb, "not tonight")
    climber.appliance.wait(climb)
    shown = climber.overview(climb)
    assert (shown.status, shown.answer.word, shown.answer.result) == (
        "not_opened",
        "NOT_OPENED",
        "JOB_REJECTED",
    )
    climber.appliance.approve(climb)
    eventually(lambda: climber.overview(climb).status == "open")
