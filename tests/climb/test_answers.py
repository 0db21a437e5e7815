"""Every place that gives a climb's answer gives the record's own words."""

import base64
import html
import json

import pytest

from appliance.core.codes import ApplianceError, Code
from appliance.mcp.tools import Tools
from tests.climb.climber import SCORER, solver
from tests.support.gateway import Gateway

pytestmark = pytest.mark.engine

MESSAGE = "<b>try harder</b>\x1b[2J"
DRAWING = '<svg xmlns="http://www.w3.org/2000/svg"><script>alert(1)</script></svg>'


@pytest.fixture(scope="module")
def gateway(shared):
    with Gateway(shared.home) as gateway:
        yield gateway


def places(climber, gateway, climb):
    """Close the climb, and return its record and what each place then says."""
    cli, tools = climber.appliance.cli, Tools(climber.client, climber.appliance.folder, "agent")
    said = {"close": cli("climb", "close", climb).stdout, "show": cli("climb", "show", climb).stdout}
    shown = json.loads(cli("climb", "show", climb, "--json").stdout)
    closing, answer = shown["closing"], shown["answer"]
    assert tools.show_climb(climb)["answer"] == tools.wait_for_job(closing["job_id"])["answer"] == answer
    said["json and mcp"] = json.dumps(answer, ensure_ascii=False)
    report = cli("climb", "report", climb, "--out", "-").stdout
    assert gateway.http().get(f"/climbs/{climb}/report").text == report
    said["report"] = html.unescape(report)
    said["page"] = html.unescape(gateway.http().get(f"{gateway.url}/climbs/{climb}").text)
    confirmation = closing["confirmation"]
    for words in answer["headline"], confirmation["result"], confirmation["reason"], *confirmation["notes"]:
        assert [place for place, text in said.items() if words not in text] == [], words
    assert [each["name"] for each in answer["figures"]] == (
        ["score", "a", "spy"] if confirmation["look"] else []
    )
    return confirmation, said, report


def test_an_open_gain_that_did_not_carry_over_reads_the_same_everywhere(climber, gateway):
    climb = climber.open(sealed=climber.sealed())
    climber.attempt(climb, solver(20, when_sealed=9))
    confirmation, said, _ = places(climber, gateway, climb)
    assert "is 0.45 against the baseline's 0.4: a gain of 0.05 (" in confirmation["reason"]
    assert "did not carry over" in said["close"] and "NOT allow for a run's own luck" in said["close"]
    assert said["close"].startswith("Is the gain real? Not shown.")

    runs = [
        verdict.job_id for verdict in climber.client.history() if verdict.code is Code.COMPARISON_RUN_ENDED
    ]
    assert len(runs) >= 3 and len(climber.overview(climb).attempts) == 1
    for text in (*said.values(), climber.appliance.cli("log").stdout, gateway.http().get(gateway.url).text):
        assert not any(run in text for run in runs)
    assert runs[-1] in climber.appliance.cli("log", "--all").stdout
    assert gateway.http().get(f"{gateway.url}/jobs/{runs[-1]}").status_code == 200


def test_an_attempt_shows_its_rematch_its_reason_and_the_scorers_message_as_text(climber):
    scorer = SCORER.replace('{"gauges":', f'{{"message": {MESSAGE!r}, "gauges":')
    climb, cli = climber.open(scorer=scorer, feedback=True, rematch=5), climber.appliance.cli
    tried = "".join(cli("climb", "try", climb, climber.folder(solver(n)), "--wait").stdout for n in (20, 10))
    report = cli("climb", "report", climb, "--out", "-").stdout
    listed = Tools(climber.client, climber.appliance.folder, "agent").show_climb(climb)["attempts"]
    rematch, reason = listed[0]["rematch_summary"], listed[1]["reason"]
    assert rematch.startswith("in 5 fresh runs") and reason == "its score is below the best"
    assert [attempt["message"] for attempt in listed] == [MESSAGE] * 2
    for text in tried, cli("climb", "show", climb).stdout, html.unescape(report):
        assert rematch in text and reason in text and "<b>try harder</b>\\x1b[2J" in text
    assert "<b>try" not in report


def test_an_exact_answer_is_verified_drawn_and_fetched(climber, gateway, tmp_path, tamper):
    scorer = "print('{\"gauges\": {\"a\": %s}}' % float(open('/answers/size').read()))"
    path = climber.plan_file(scorer, exact=True, digits=12, guards={}, gauges={"a": {"beyond_target": True}})
    path.write_text(path.read_text().replace(f'dataset = "{climber.dataset}"', ""))
    climber.admit(climb := climber.appliance.cli("climb", "plan", path).stdout.strip())
    code = f"open('/output/size', 'w').write('1.00000000123')\nopen('/output/a.svg', 'w').write({DRAWING!r})"
    winner = climber.attempt(climb, code, files={"output": "a file of the method"}).job_id
    confirmation, said, report = places(climber, gateway, climb)
    assert confirmation["result"] == "VERIFIED" and "score 1.00000000123" in said["close"]
    assert not any("unknown." in text.lower() for text in (said["close"], said["show"]))
    assert f'<img src="data:image/svg+xml;base64,{base64.b64encode(DRAWING.encode()).decode()}"' in report
    assert "<script" not in report
    assert (
        "img-src data:"
        in gateway.http().get(f"{gateway.url}/climbs/{climb}").headers["content-security-policy"]
    )

    paths = gateway.client().fetch(climb, tmp_path / "won")
    assert paths == ["main.py", "output", "output_/a.svg", "output_/size"]
    assert (tmp_path / "won/output_/size").read_text() == "1.00000000123"
    tamper(climber.home.job(winner).output / "size", "9.00000000123")
    with pytest.raises(ApplianceError, match="digest"):
        climber.client.fetch(climb, tmp_path / "changed")
    assert not (tmp_path / "changed").exists()
