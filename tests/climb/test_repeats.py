"""A candidate that was tried before runs nothing, spends nothing, and gets the earlier attempt's figures."""

import sys
from datetime import timedelta

import pytest

from appliance.core.codes import Code, Refusal
from appliance.evaluators import Evaluator
from appliance.evaluators.evaluation import read_evaluation
from appliance.experiment.results.audit import run_audit
from appliance.mcp.tools import Tools
from tests.climb.climber import Climber, solver

pytestmark = pytest.mark.engine


def figures(verdict):
    return verdict.gate, verdict.score, verdict.gauges


def test_a_repeat_has_the_earlier_figures_and_is_no_attempt_even_once_the_budget_is_spent(climber):
    climb = climber.open(attempts=2)
    first, again = climber.attempt(climb, solver(10)), climber.attempt(climb, solver(10))
    assert (again.code, again.repeat_of) == (Code.CANDIDATE_ALREADY_TRIED, first.job_id)
    assert figures(again) == figures(first) and again.score == 0.5
    assert (again.attempt, again.accepted, again.attempts_left, climber.ran(again)) == (None, False, 1, False)
    assert b"repeat_of" not in first.to_bytes()

    crashed, late = climber.attempt(climb, "1 / 0"), climber.attempt(climb, "1 / 0")
    assert (late.repeat_of, figures(late)) == (crashed.job_id, (None, None, {}))
    assert late.detail == f"these same files were tried as {crashed.job_id}, which ended in EXECUTION_FAILED"
    assert climber.attempt(climb, solver(12)).code is Code.CLIMB_BUDGET_SPENT

    overview = climber.overview(climb)
    assert ([each.job_id for each in overview.attempts], overview.findings) == (
        [first.job_id, crashed.job_id],
        [],
    )
    audit = run_audit(climber.client.climb_entries(climb), timedelta(hours=1))
    assert (audit.attempts, audit.findings, audit.resubmissions) == (2, [], [again.job_id, late.job_id])
    assert climber.close(climb).attempts == 2
    assert climber.attempt(climb, solver(10)).code is Code.CLIMB_CLOSED


def test_a_repeat_of_an_undecided_attempt_waits_for_what_its_rematch_makes_of_it(climber):
    climb = climber.plan(rematch=5, seed=2**40)
    lucky = solver(f"(20 if '{2**40}' in seed else 10)", "seed = sys.stdin.read()")
    frail = solver(20, f"assert '{2**40}' in sys.stdin.read()")
    ids = [climber.send(climb, code) for code in (lucky, lucky, frail, frail)]
    climber.admit(climb)
    first, again, lost, lost_again = (climber.client.wait(each, 300) for each in ids)
    assert (first.rematch.first_gauges["a"], first.score) == (1, 0.5)
    assert (again.repeat_of, figures(again)) == (first.job_id, figures(first))
    assert (lost_again.repeat_of, lost_again.score) == (lost.job_id, 1)
    assert read_evaluation(climber.client, lost_again).failure.startswith("rematch lost: one of its own runs")


def test_repeats_past_the_logs_allowance_are_answered_alike_and_so_is_a_spent_budget(idle):
    allowing_none = "from appliance.worker.permits import slots; slots.REFUSALS_LOGGED = 0"
    idle.start(command=[sys.executable, "-c", f"{allowing_none}; from appliance.cli import main; main()"])
    climber = Climber(idle)
    evaluator = Evaluator(climb := climber.open(attempts=1), home=climber.home.root)
    first, logged, unlogged = (evaluator(solver(10)) for _ in range(3))
    assert (logged.log_index is None, unlogged.log_index is None) == (False, True)
    assert (unlogged.repeat_of, figures(unlogged)) == (first.job_id, figures(first))
    with pytest.raises(Refusal, match="CLIMB_BUDGET_SPENT"):
        evaluator(solver(12))

    tools = Tools(climber.client, idle.folder, "agent")
    told = tools.try_candidate(climb, {"main.py": solver(10)})["verdict"]
    assert (told["repeat_of"], told["score"]) == (first.job_id, 0.5)
    assert [each.get("repeat_of") for each in tools.show_climb(climb)["attempts"]] == [None, first.job_id]
    shown = idle.cli("climb", "try", climb, climber.folder(solver(10)), "--wait", check=False).stdout
    assert "CANDIDATE_ALREADY_TRIED, score 0.5" in shown and f"tried as {first.job_id}" in shown
    assert climber.close(climb).refused == 1
    assert idle.cli("verify").stdout.startswith("verified: ")
