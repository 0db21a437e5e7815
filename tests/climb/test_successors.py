"""A climb that another supersedes, or whose sealed set another needs."""

import html

from appliance.experiment.results.listing import list_climbs
from appliance.experiment.results.successors import closing_warnings
from appliance.mcp.tools import Tools
from tests.climb.lab import solver
from tests.support.gateway import Gateway

REASON = "<b>a wrong floor</b>\x1b[2J"


def test_only_a_signed_and_opened_plan_supersedes_and_then_every_place_says_so(lab, monkeypatch):
    old, cli = lab.open(), lab.appliance.cli
    new = lab.plan(supersedes={"id": old, "reason": REASON})
    assert lab.overview(old).superseded_by == [] and not any(
        row.superseded for row in list_climbs(lab.client)
    )
    lab.admit(new)
    with Gateway(lab.home) as gateway:
        pages = [gateway.http().get(gateway.url + path).text for path in ("/", "/climbs", f"/climbs/{old}")]
        assert list_climbs(gateway.client("viewer")) == list_climbs(lab.client)
    assert not any("<b>a wrong" in page for page in pages)
    for text in cli("climb", "show", old).stdout, cli("climb", "list").stdout, *map(html.unescape, pages):
        assert text.count(f"superseded by {new}: <b>a wrong floor</b>\\x1b[2J (its author's word)") == 1
    assert lab.overview(new).superseded_by == []

    read = lab.client.read_input
    monkeypatch.setattr(lab.client, "read_input", lambda job, path: [*read(job, path), b" "])
    assert lab.overview(old).superseded_by == []


def test_a_close_warns_of_a_shared_sealed_set_and_each_ending_names_its_next_step(lab):
    sealed, cli = lab.sealed(), lab.appliance.cli
    first, second, apart = lab.open(sealed=sealed), lab.open(sealed=sealed), lab.open(sealed=lab.sealed())
    assert closing_warnings(lab.client, apart) == []
    lab.attempt(first, solver(20, "assert not data['marker']"))
    lab.attempt(second, solver(19))

    done = cli("climb", "close", first)
    assert f"also named by the open {second}; the admin's `appliance cancel {first}`" in done.stderr
    assert f"`appliance scorer-log {first} --sealed`" in done.stdout
    shown = cli("scorer-log", first, "--sealed")
    assert "AssertionError" in shown.stdout + shown.stderr

    late = cli("climb", "close", second, check=False)
    assert (late.returncode, "warning" in late.stderr) == (1, False)
    assert "The closing ended in the error SEALED_SET_ALREADY_USED." in late.stdout


def test_a_plan_says_that_it_waits_for_its_signature_until_it_is_rejected(lab):
    climb, tools = lab.plan(), Tools(lab.client, lab.appliance.folder, "agent")
    (row,) = (row for row in list_climbs(lab.client) if row.id == climb)
    waits = "Not started. The plan waits for its signature."
    assert row.answer == tools.show_climb(climb)["answer"]["headline"] == waits
    lab.client.reject(climb, "not tonight")
    lab.appliance.wait(climb)
    assert lab.overview(climb).answer.headline == "Not started. The plan ended in JOB_REJECTED."
