"""Sealed confirmation in the appliance."""

import sys

import pytest

from appliance.admin import control
from appliance.core.codes import Code, Refusal
from tests.climb.climber import Climber, solver
from tests.support.home import eventually

pytestmark = pytest.mark.engine


def finish(climber, climb, *candidates):
    for code in candidates:
        assert climber.attempt(climb, code).gate == "TRUE"
    return climber.close(climb)


@pytest.mark.parametrize(
    ("sealed_right", "result", "gain", "p_value", "answer"),
    [(14, "CONFIRMED", 0.3, 0.01563, "YES"), (9, "NOT_CONFIRMED", 0.05, 0.5, "NOT_SHOWN")],
    ids=["real", "lucky"],
)
def test_show_gives_the_result_with_both_gains_and_the_p_value(
    climber, sealed_right, result, gain, p_value, answer
):
    climb = climber.open(sealed=climber.sealed())
    closing = finish(climber, climb, solver(18, when_sealed=sealed_right))
    found, test = closing.confirmation, closing.confirmation.gauges["a"]
    assert (closing.code, found.result, found.look) == (Code.CLIMB_CONCLUDED, result, 1)
    assert (test.open_gain, test.sealed_gain, test.p_value) == (0.5, gain, p_value)
    assert climber.overview(climb).answer.word == answer
    shown = climber.appliance.cli("climb", "show", climb).stdout
    assert all(str(figure) in shown for figure in ("+0.5", f"+{gain}", p_value, found.claim or result))


def test_a_winner_that_fails_the_gate_on_the_sealed_set_is_not_confirmed(climber):
    climb = climber.open(pass_at=0.8, sealed=climber.sealed())
    found = finish(climber, climb, solver(18, when_sealed=15)).confirmation
    assert (found.result, found.sealed_gate, found.gauges["a"].passed) == ("NOT_CONFIRMED", "NEITHER", True)


def test_the_baselines_own_files_tie_as_an_attempt_and_raise_no_finding(climber):
    climb = climber.open(sealed=climber.sealed())
    same = climber.attempt(climb, solver(8))
    assert (same.attempt, same.score, same.accepted) == (0, 0.4, False)
    assert finish(climber, climb, solver(18)).confirmation.result == "CONFIRMED"
    assert [finding for finding in climber.overview(climb).findings if finding.severity == "critical"] == []


def test_an_agent_cannot_close_before_min_attempts(climber):
    climb = climber.open(sealed=climber.sealed(min_attempts=2))
    early = finish(climber, climb, solver(20))
    assert (early.code, climber.ran(early), climber.overview(climb).status) == (
        Code.CLIMB_TOO_FEW_ATTEMPTS,
        False,
        "open",
    )
    assert finish(climber, climb, solver(1)).confirmation.result == "CONFIRMED"


def test_with_nothing_to_test_the_sealed_set_stays_unspent(climber):
    sealed = climber.sealed(min_attempts=0)
    closings = [
        finish(climber, climber.open(sealed=sealed)),
        finish(climber, climber.open(sealed=sealed), solver(8)),
        finish(climber, climber.open(sealed=sealed), solver(7)),
    ]
    assert [(each.confirmation.result, each.confirmation.look) for each in closings] == [
        ("NOT_CONFIRMED", None)
    ] * 3
    assert finish(climber, climber.open(sealed=sealed), solver(19)).confirmation.look == 1


def test_a_second_look_is_refused_at_every_stage_unless_the_signed_plan_declares_it(climber):
    sealed = climber.sealed()
    first, rival, unsigned = (
        climber.open(sealed=sealed),
        climber.open(sealed=sealed),
        climber.plan(sealed=sealed),
    )
    failed = finish(climber, first, solver(20, "assert not data['marker']")).confirmation
    assert (failed.result, failed.look) == ("NOT_CONFIRMED", 1)

    with pytest.raises(Refusal, match=f"SEALED_SET_ALREADY_USED: sealed.dataset: .* {first}"):
        climber.plan(sealed=sealed)
    refused = climber.admit(unsigned)
    assert (refused.code, climber.appliance.is_spent(refused.nonce)) == (Code.SEALED_SET_ALREADY_USED, False)
    late = finish(climber, rival, solver(19))
    assert (late.code, late.confirmation.result, late.confirmation.gauges) == (
        Code.SEALED_SET_ALREADY_USED,
        "NOT_CONFIRMED",
        {},
    )

    declared = climber.open(sealed=sealed | {"reuse": True}, supersedes={"id": first, "reason": "it crashed"})
    again = finish(climber, declared, solver(18)).confirmation
    assert (again.result, again.look, again.gauges["a"].passed) == ("NOT_CONFIRMED", 2, True)


def test_a_cancelled_climb_stops_its_attempt_and_closes_with_the_sealed_set_unspent(climber):
    climb = climber.open(sealed=climber.sealed())
    winner, running = climber.attempt(climb, solver(19)), climber.send(climb, solver(20, "time.sleep(50)"))
    eventually(climber.home.job(running).admission.exists)
    control.cancel(climber.home, climb)
    closing = eventually(lambda: climber.overview(climb).closing, "the closing")
    assert climber.appliance.wait(running).code is Code.EXECUTION_CANCELLED
    assert (closing.winner_id, closing.attempts) == (winner.job_id, 2)
    assert (closing.confirmation.result, closing.confirmation.look) == ("NOT_CONFIRMED", None)


STUMBLING_WORKER = """
import os
from appliance.cli import main
from appliance.core.codes import Unavailable
from appliance.sandbox.runner import Sandbox

def park(sandbox, real=Sandbox.park):
    if sandbox.spec.is_pooled or not os.path.exists(os.environ["STUMBLE"]):
        return real(sandbox)
    Sandbox.park = real
    print("stumbled", flush=True)
    raise Unavailable("engine", "a sandbox did not start")

Sandbox.park = park
main()
"""


def test_an_engine_that_cannot_start_the_first_sealed_sandbox_does_not_cost_the_set(idle):
    climber = Climber(idle)
    idle.start(
        command=[sys.executable, "-c", STUMBLING_WORKER], env={"STUMBLE": str(idle.folder / "stumble")}
    )
    climb = climber.open(sealed=climber.sealed())
    (idle.folder / "stumble").touch()
    found = finish(climber, climb, solver(20)).confirmation
    assert (found.result, found.look, found.replaced) == ("CONFIRMED", 1, 0)
    assert "stumbled" in idle.worker_log()
