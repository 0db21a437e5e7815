"""A climb whose baseline is being run, or has failed, as each reader of a real appliance sees it."""

import html
from datetime import UTC, datetime

import pytest

from appliance.client import Code, NotFound, Refusal
from appliance.core.verdict import Admission
from appliance.evaluators import Evaluator, SearchStopped
from appliance.experiment.plan.packing import submit_plan
from appliance.experiment.results.listing import list_climbs
from appliance.experiment.results.overview import read_overview
from appliance.gateway.webhook import Watcher
from appliance.home.records import read_record
from appliance.mcp.tools import Tools
from tests.climb.climber import Climber, solver
from tests.support.gateway import Gateway
from tests.support.home import eventually

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def gateway(shared):
    with Gateway(shared.home) as made:
        yield made


@pytest.fixture
def climber(shared):
    return Climber(shared)


def row_of(client, climb):
    return next(row for row in list_climbs(client) if row.id == climb)


def runs_in(records, climb):
    admissions = (each for each in records if isinstance(each, Admission))
    return [each.job_id for each in admissions if each.run_for == climb]


def test_the_runs_of_an_opening_are_seen_by_those_who_see_the_climb(climber, gateway):
    planner, other = gateway.client("agent"), gateway.client("agent", "other")
    listed = {"candidates": [str(climber.folder(solver(19)))]}
    for fields, is_shared in ({}, True), (listed, False):
        climb = submit_plan(planner, climber.plan_file(sealed=climber.sealed(), **fields), datetime.now(UTC))[
            0
        ]
        assert climber.admit(climb).code is Code.CLIMB_OPENED
        runs = runs_in(climber.client.climb_records(climb), climb)
        assert len(runs) == 2
        for client, sees in (planner, True), (other, is_shared):
            entries = list(client.entries())
            assert runs_in(map(read_record, entries), climb) == (runs if sees else [])
            for run in runs:
                assert sum(f'"job_id":"{run}"'.encode() in entry for entry in entries) == 2 * sees
                if sees:
                    assert client.state(run).verdict.code is Code.COMPARISON_RUN_ENDED
                else:
                    with pytest.raises(NotFound):
                        client.state(run)
        row = row_of(planner, climb)
        assert (row.state, row.attempts, row.best) == ("open", 0, 0.4)


def test_a_climb_reads_as_opening_while_its_baseline_runs(climber, gateway):
    slow = str(climber.folder(solver(8, before="time.sleep(600)")))
    climber.appliance.approve(climb := climber.plan(sealed=climber.sealed(baseline=slow)))
    eventually(lambda: climber.client.state(climb).admission, "the plan to be admitted")
    eventually(lambda: runs_in(climber.client.climb_records(climb), climb), "the baseline to be run")
    try:
        for client in climber.client, gateway.client("agent"):
            assert row_of(client, climb).state == read_overview(client, climb).status == "opening"
        assert gateway.http().get(f"{gateway.url}/climbs/{climb}").status_code == 200
    finally:
        climber.appliance.cli("cancel", climb)
    assert climber.appliance.wait(climb).code is Code.CLIMB_NOT_OPENED
    assert row_of(climber.client, climb).state == "not_opened"


def test_every_reader_is_told_which_check_kept_a_climb_from_opening(climber, gateway):
    watcher, broken = Watcher(climber.home), str(climber.folder("raise SystemExit(1)"))
    verdict = climber.admit(climb := climber.plan(sealed=climber.sealed(baseline=broken)))
    assert verdict.code is Code.BASELINE_FAILED
    eventually(lambda: climber.overview(climb).closing, "the worker to end the climb")

    row, answer = row_of(gateway.client("agent"), climb), climber.overview(climb).answer
    assert (row.state, row.word, row.problem) == ("not_opened", "NOT_OPENED", verdict.detail)
    told = Tools(climber.client, climber.appliance.folder, "agent").wait_for_job(climb)
    assert (told["ok"], told["answer"]) == (False, answer.model_dump(mode="json"))
    for path in "/climbs", f"/climbs/{climb}", f"/jobs/{climb}":
        assert verdict.code in html.unescape(gateway.http().get(gateway.url + path).text)
    assert (climb, verdict.code) in [(event.climb_id, event.code) for event in watcher.look()]

    evaluator = Evaluator(climb, url=gateway.url, token=gateway.token("agent"))
    with pytest.raises(Refusal) as refused:
        evaluator(solver(19))
    with pytest.raises(SearchStopped) as stopped:
        evaluator.for_gepa(solver(19))
    assert refused.value.code == stopped.value.code == verdict.code


def test_a_search_that_starts_from_the_baseline_waits_for_the_opening_and_gets_its_score(climber):
    climber.appliance.approve(climb := climber.plan(sealed=climber.sealed()))
    found = Evaluator(climb, home=climber.home.root)(solver(8))
    assert (found.score, found.accepted, found.failure, found.best) == (0.4, False, None, 0.4)
    climber.close(climb)
    row = row_of(climber.client, climb)
    assert (row.word, row.best, row.answer) == ("NO", 0.4, climber.overview(climb).answer.headline)
