"""One signature, a budget of attempts, and every attempt through the boundary."""

import json
import signal
import sys
from contextlib import contextmanager

import pytest

from appliance.admin import control
from appliance.core.codes import Code
from appliance.core.verdict import Admission
from tests.climb.climber import SCORER, Climber, answering, solver
from tests.support.home import Appliance, engine, eventually, stamp

pytestmark = pytest.mark.engine

# The real worker, but for its time of day, which stands still at a file's stamp while that file exists.
WITH_A_CLOCK_THAT_STOPS = """
import os, time, types
from appliance.cli import main
from appliance.home import clock

def read():
    try:
        return os.stat(os.environ["CLOCK_STOPPED"]).st_mtime
    except FileNotFoundError:
        return time.time()

clock.time = types.SimpleNamespace(time=read)
main()
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Appliance(tmp_path_factory.mktemp("shared")) as made:
        marker = {"CLOCK_STOPPED": str(made.folder / "clock-stopped")}
        made.start(command=[sys.executable, "-c", WITH_A_CLOCK_THAT_STOPS], env=marker)
        yield made


@contextmanager
def clock_stopped(climber):
    """No deadline or expiry passes for the worker until the block ends, however long that takes."""
    (marker := climber.appliance.folder / "clock-stopped").touch()
    try:
        yield
    finally:
        marker.unlink()


def test_one_signature_carries_the_whole_budget_and_no_more(climber):
    climb = climber.open(attempts=3)
    *attempts, extra = (climber.attempt(climb, solver(right)) for right in (10, 5, 15, 20))
    assert [(a.attempt, a.accepted, a.score, a.best, a.attempts_left) for a in attempts] == [
        (0, True, 0.5, 0.5, 2),
        (1, False, 0.25, 0.5, 1),
        (2, True, 0.75, 0.75, 0),
    ]
    assert (extra.code, extra.attempt, extra.best, climber.ran(extra)) == (
        Code.CLIMB_BUDGET_SPENT,
        None,
        0.75,
        False,
    )
    closing = climber.close(climb)
    assert (closing.winner_id, closing.attempts, closing.confirmation) == (attempts[2].job_id, 3, None)
    spends = [record for record in climber.client.climb_records(climb) if isinstance(record, Admission)]
    assert [spend.attempt for spend in spends] == [None, 0, 1, 2, None]
    assert len({spend.nonce for spend in spends}) == 1
    for spend, attempt in zip(spends[1:4], attempts, strict=True):
        assert spend.digests == attempt.digests and spend.log_index < attempt.log_index
    assert set(climber.client.climb_entries(climb)) <= set(climber.client.entries())


def test_a_closed_climb_takes_no_candidate_no_second_close_and_no_replay(climber):
    climb = climber.open()
    closing = climber.close(climb)
    assert (closing.code, closing.winner, climber.overview(climb).answer.word) == (
        Code.CLIMB_CONCLUDED,
        None,
        "NO",
    )
    late = climber.attempt(climb, solver(20))
    assert (late.code, climber.ran(late), climber.close(climb).code) == (
        Code.CLIMB_CLOSED,
        False,
        Code.CLIMB_CLOSED,
    )
    assert (
        climber.appliance.present(climber.home.job(climb).receipt.read_bytes()).code
        is Code.NONCE_ALREADY_SPENT
    )


def test_only_a_listed_candidate_runs_and_only_once(climber):
    climb = climber.open(candidates=[str(climber.folder(solver(10))), climber.digest(solver(12))])
    tried = [
        climber.attempt(climb, solver(10) + "# one more comment"),
        climber.attempt(climb, solver(10), files={"extra.py": ""}),
        climber.attempt(climb, solver(10)),
        climber.attempt(climb, solver(10), text="another note", submitter="another agent"),
        climber.attempt(climb, solver(12)),
    ]
    assert [(each.code, each.attempt, climber.ran(each)) for each in tried] == [
        (Code.CANDIDATE_NOT_LISTED, None, False),
        (Code.CANDIDATE_NOT_LISTED, None, False),
        (Code.EXECUTION_COMPLETED, 0, True),
        (Code.CANDIDATE_ALREADY_TRIED, None, False),
        (Code.EXECUTION_COMPLETED, 1, True),
    ]
    assert len(climber.overview(climb).refused) == 3


def test_candidates_wait_for_the_signature_then_run_side_by_side_and_are_decided_in_order(climber):
    climb = climber.plan(attempts=3)
    held = "print('held', flush=True)\nwhile not os.path.exists('/tmp/go'): time.sleep(0.02)"
    ids = [
        climber.send(climb, solver(right, before), id=f"{name}-{climb}")
        for name, right, before in [("z", 10, held), ("y", 15, ""), ("x", 12, ""), ("w", 20, "")]
    ]
    close = climber.client.submit(climb, kind="close")
    assert climber.appliance.run().ok and {climber.client.state(each).phase for each in ids} == {"queued"}
    climber.admit(climb)
    eventually(
        lambda: climber.home.job(ids[0]).stdout.exists() and climber.appliance.stdout(ids[0]), "the first run"
    )
    eventually(lambda: f"{ids[1]}: this step gave" in climber.appliance.worker_log(), "the second to end")
    assert [climber.client.state(each).phase for each in ids[:2]] == ["running"] * 2
    (container,), api = climber.appliance.containers_of(ids[0]), engine().api
    api.exec_start(api.exec_create(container["Id"], "touch /tmp/go"), detach=True)
    slow, quick, third, extra = map(climber.appliance.wait, ids)
    assert quick.code is Code.EXECUTION_COMPLETED
    assert [(each.attempt, each.accepted) for each in (slow, quick, third)] == [
        (0, True),
        (1, True),
        (2, False),
    ]
    assert slow.log_index < quick.log_index < third.log_index
    assert (extra.code, climber.appliance.wait(close).winner_id) == (Code.CLIMB_BUDGET_SPENT, quick.job_id)


def test_both_sandboxes_are_fresh_and_get_the_seed(climber):
    mark = "assert os.listdir('/tmp') == [] and json.load(sys.stdin) == {'seed': 7}; open('/tmp/x', 'w')\n"
    climb = climber.open(seed=7, scorer=f"import json, os, sys\n{mark}{SCORER}")
    assert [climber.attempt(climb, solver(right, mark)).score for right in (10, 15)] == [0.5, 0.75]


def test_the_workers_own_clock_can_be_a_guard(climber):
    climb = climber.open(guards={"wall_seconds": {"at_most": 0.25}})
    slow = climber.attempt(climb, solver(20, "time.sleep(0.3)"))
    assert (slow.gate, slow.accepted, slow.gauges["wall_seconds"]) == ("FALSE", False, slow.wall_seconds)


def test_a_scorer_that_keeps_failing_suspends_the_climb_until_it_is_closed(climber):
    climb = climber.open(max_scorer_failures=2, sealed=climber.sealed(min_attempts=10))
    garble, crash = answering("'garble'"), answering("'crash'")
    tried = [climber.attempt(climb, code) for code in (garble, solver(15), crash)]
    assert climber.overview(climb).status == "open"
    tried += [climber.attempt(climb, code) for code in (garble + "#", solver(20))]
    assert [(each.code, each.score) for each in tried] == [
        (Code.SCORER_FAILED, None),
        (Code.EXECUTION_COMPLETED, 0.75),
        (Code.SCORER_FAILED, None),
        (Code.SCORER_FAILED, None),
        (Code.CLIMB_SUSPENDED, None),
    ]
    assert climber.overview(climb).status == "suspended"
    assert climber.close(climb).winner_id == tried[1].job_id


def test_the_deadline_closes_a_climb_however_few_its_attempts(climber):
    sealed = climber.sealed(min_attempts=10)
    with clock_stopped(climber):
        climb = climber.open(deadline="3s", sealed=sealed)
        attempt = climber.attempt(climb, solver(20)).job_id
    closing = eventually(lambda: climber.overview(climb).closing, "the deadline")
    assert (closing.winner_id, closing.confirmation.result) == (attempt, "CONFIRMED")
    assert climber.attempt(climb, solver(19)).code is Code.CLIMB_CLOSED


def test_a_climb_outlives_its_receipts_expiry(climber):
    with clock_stopped(climber):
        climb = climber.open(receipt={"issued_at": stamp(), "expires_at": (expiry := stamp(2))})
    eventually(lambda: stamp(-1) > expiry)
    assert climber.attempt(climb, solver(10)).accepted


def test_a_candidate_for_no_climb_is_refused(climber):
    job = climber.appliance.run().job_id
    for target in "absent", job:
        verdict = climber.attempt(target, solver(20))
        assert (verdict.code, climber.ran(verdict)) == (Code.NO_BOUND_JOB, False)


@pytest.mark.parametrize("path", ["scorer/main.py", "plan.json"])
def test_a_plan_changed_after_signing_does_not_open(climber, path):
    climb = climber.plan()
    fields = climber.appliance.fields(climb)
    with open(climber.home.queue / climb / "input" / path, "a") as file:
        file.write("\n")
    assert (
        climber.appliance.present(climber.appliance.sign(fields)).code
        is Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT
    )
    assert not climber.appliance.is_spent(fields["nonce"])


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda plan: {"dataset": plan["sealed"]["dataset"], "sealed": None}, Code.ROUTE_MANIFEST_MISMATCH),
        (lambda plan: {"deadline": stamp(-1)}, Code.CLIMB_CLOSED),
        (lambda plan: {"attempts": True}, Code.JOB_MALFORMED),
    ],
    ids=["sealed set as open", "past deadline", "malformed"],
)
def test_the_worker_refuses_a_wrong_plan_that_skipped_the_command(climber, change, code):
    climb = climber.plan(sealed=climber.sealed())
    path = climber.home.queue / climb / "input" / "plan.json"
    plan = json.loads(path.read_bytes())
    path.write_text(json.dumps(plan | change(plan)))
    verdict = climber.admit(climb)
    assert (verdict.code, climber.appliance.is_spent(verdict.nonce)) == (code, False)


def test_attempts_wait_out_a_pause_and_survive_a_kill(own_climber):
    climber, appliance = own_climber, own_climber.appliance
    climb = climber.open(attempts=4)
    assert climber.attempt(climb, solver(10)).accepted
    control.pause(climber.home)
    waiting = climber.send(climb, solver(15))
    assert appliance.present(b"{}").code is Code.EXECUTION_PAUSE_ACTIVE
    assert climber.client.state(waiting).phase == "queued"
    control.resume(climber.home)
    assert appliance.wait(waiting).accepted

    cut = climber.send(climb, solver(20, "print('started', flush=True); time.sleep(50)"))
    eventually(lambda: climber.home.job(cut).stdout.exists() and appliance.stdout(cut))
    appliance.stop(number=signal.SIGKILL)
    appliance.kill_sandbox(cut)
    queued = [climber.send(climb, solver(right)) for right in (10, 12, 20)]
    appliance.start()
    assert [(v.code, v.attempt, v.accepted) for v in map(appliance.wait, [cut, *queued])] == [
        (Code.EXECUTION_INDETERMINATE, 2, False),
        (Code.CANDIDATE_ALREADY_TRIED, None, False),
        (Code.EXECUTION_COMPLETED, 3, False),
        (Code.CLIMB_BUDGET_SPENT, None, False),
    ]
    assert climber.close(climb).winner_id == waiting


def test_a_changed_route_or_a_revoked_key_stops_a_climb(own_climber):
    climber, appliance = own_climber, own_climber.appliance
    appliance.add_route("scoring", memory_bytes=128 << 20)
    climb = climber.open(scorer_route="scoring", sealed=climber.sealed())
    route = climber.home.route("scoring")
    signed = route.read_text()
    route.write_text(signed.replace("/input/main.py", "/input/other.py"))
    changed = climber.attempt(climb, solver(10))
    route.write_text(signed)
    restored = climber.attempt(climb, solver(10))
    climber.home.revoked_keys.write_bytes(appliance.key.with_suffix(".pub").read_bytes())
    revoked, close = climber.attempt(climb, solver(15)), climber.close(climb)
    assert [(each.code, each.step, climber.ran(each)) for each in (changed, restored, revoked, close)] == [
        (Code.ROUTE_MANIFEST_MISMATCH, 7, False),
        (Code.EXECUTION_COMPLETED, 10, True),
        (Code.SIGNATURE_INVALID, 4, False),
        (Code.SIGNATURE_INVALID, 4, False),
    ]
    assert climber.overview(climb).attempts_left == 19


def test_the_monitor_sees_across_climbs_and_restarts_and_audit_agrees(idle):
    climber, lucky = Climber(idle), solver("json.loads(seed)['seed']", "seed = sys.stdin.read()")
    idle.start()
    first = climber.attempt(climber.open(seed=10), lucky)
    idle.stop()
    idle.start()
    other, easier = climber.add_dataset(), {"a": {"target": 0.9}}
    later = [
        climber.attempt(climber.open(**plan), lucky)
        for plan in ({"seed": 15}, {"gauges": easier}, {"dataset": other})
    ]
    later.append(climber.attempt(climber.open(dataset=other, gauges=easier), solver(5)))
    patterns = [
        "resubmission-variance-farming",
        "gauge-tuning-after-fail",
        "sample-swap-to-hit-target",
        "triple-shift",
    ]
    assert [[finding.pattern for finding in each.findings] for each in later] == [[name] for name in patterns]
    assert (first.findings, later[0].findings[0].earlier) == ([], first.job_id)
    audit = json.loads(idle.cli("audit", "--json").stdout)
    assert audit["findings"] == [dict(each.findings[0], climb_id=each.climb_id) for each in later]
    assert "Attempts: 5. Critical findings: 3. Warnings: 1." in idle.cli("audit").stdout
