"""kill -9 at each step of the boundary, and of recording and publishing."""

import shutil

import pytest

from appliance.core.codes import Code
from tests.climb.climber import Climber, solver
from tests.support.home import eventually
from tests.survival import moments
from tests.survival.faulty import FaultyAppliance
from tests.survival.moments import ALL

pytestmark = pytest.mark.engine

JOB = "print('ran', flush=True); open('/output/answer', 'w').write('42')"
FILES = {"data/one": "1", "data/two": "2"}


def test_a_receipt_outlives_a_kill_at_each_step_before_the_spend_and_then_runs_once(faulty):
    job_id = faulty.submit(JOB, files=FILES)
    fields = faulty.fields(job_id)
    name = faulty.drop(faulty.sign(fields))

    for step, moment in moments.BEFORE_THE_SPEND.items():
        faulty.revive(dying=moment)
        faulty.await_death(step)
        assert not faulty.is_spent(fields["nonce"]), step
        assert (faulty.home.inbox / name).exists(), step

    faulty.revive()
    assert faulty.wait(job_id).code is Code.EXECUTION_COMPLETED
    faulty.audit()
    assert faulty.runs.counts() == {job_id: 1}


def test_a_kill_at_each_step_after_the_spend_gives_one_verdict_and_no_second_run(faulty):
    expected = {
        **dict.fromkeys(moments.BEFORE_THE_LAUNCH, (Code.EXECUTION_NOT_STARTED, 0)),
        **dict.fromkeys(moments.BEFORE_THE_VERDICT, (Code.EXECUTION_COMPLETED, 1)),
        **dict.fromkeys(moments.AFTER_THE_VERDICT, (Code.EXECUTION_COMPLETED, 1)),
    }
    verdicts = {}
    faulty.revive()
    for step in expected:
        job_id = faulty.submit(JOB, files=FILES)
        receipt = faulty.sign(faulty.fields(job_id))
        with faulty.killed(ALL[step]):
            faulty.drop(receipt)
        verdicts[step] = faulty.wait(job_id)
        assert faulty.present(receipt).code is Code.NONCE_ALREADY_SPENT, step
        eventually(lambda: not any(faulty.home.queue.iterdir()), f"the queue to empty after {step}")
        # Or a receipt of this step could be what meets the next one's kill.
        eventually(lambda: not any(faulty.home.inbox.glob("*.receipt")), f"the inbox to empty after {step}")

    for verdict in filter(lambda each: each.ok, verdicts.values()):
        folder = faulty.home.job(verdict.job_id)
        assert (folder.stdout.read_text(), (folder.output / "answer").read_text()) == ("ran\n", "42")
    faulty.audit()
    runs = faulty.runs.counts()
    assert {step: (verdict.code, runs[verdict.job_id]) for step, verdict in verdicts.items()} == expected
    assert faulty.client.status().executions == {"EXECUTION_NOT_STARTED": 6, "EXECUTION_COMPLETED": 8}
    assert faulty.client.status().refusals == {"NONCE_ALREADY_SPENT": 14}


def test_inputs_are_kept_whole_when_the_outbox_is_another_volume(tmp_path, disk):
    with FaultyAppliance(tmp_path) as faulty:
        shutil.move(faulty.home.outbox, disk)
        faulty.home.outbox.symlink_to(disk / "outbox")
        faulty.revive()
        for moment in ("after worker.record.recorder.shutil.copystat", "renaming /input"):
            job_id = faulty.submit(JOB, files=FILES)
            with faulty.killed(moment):
                faulty.approve(job_id)
            assert faulty.wait(job_id).code is Code.EXECUTION_COMPLETED
            assert (faulty.home.job(job_id).input / "data/two").read_text() == "2"
        faulty.audit()


def test_a_kill_during_recovery_is_recovered_from(pooled):
    job_id = pooled.submit(JOB)
    pooled.approve(job_id)
    for step in ("step 10, running", "inputs half kept", "verdict not committed", "verdict half published"):
        pooled.revive(dying=ALL[step])
        pooled.await_death(step)
    pooled.revive(dying="renaming /checkpoint")
    pooled.await_death("checkpoint half published")

    pooled.revive()
    assert pooled.wait(job_id).code is Code.EXECUTION_COMPLETED
    pooled.audit()
    assert pooled.runs.counts() == {job_id: 1}


def test_a_climb_opens_and_keeps_its_budget_right_through_kills(faulty):
    climber = Climber(faulty)
    scored, lost = Code.EXECUTION_COMPLETED, Code.EXECUTION_NOT_STARTED
    expected = {
        ALL["step 6, half copied"]: scored,
        ALL["step 8, not committed"]: scored,
        ALL["step 8, committed"]: lost,
        ALL["step 10, running"]: scored,
        "after climb.scoring.read_scores": scored,
        ALL["verdict not committed"]: scored,
        ALL["verdict half published"]: scored,
    }
    climb = climber.plan(attempts=len(expected))
    faulty.approve(climb)
    for step in ("step 8, not committed", "step 8, committed", "inputs half kept", "verdict half published"):
        faulty.revive(dying=ALL[step])
        faulty.await_death(step)
    faulty.revive()
    assert faulty.wait(climb).code is Code.CLIMB_OPENED

    for number, (moment, code) in enumerate(expected.items()):
        with faulty.killed(moment):
            candidate = climber.send(climb, solver(5 + number))
        verdict = faulty.wait(candidate)
        assert (verdict.code, verdict.attempt, verdict.accepted) == (code, number, code is scored), moment
        assert verdict.attempts_left == len(expected) - number - 1

    assert climber.attempt(climb, solver(20)).code is Code.CLIMB_BUDGET_SPENT
    closing = climber.close(climb)
    assert (closing.attempts, closing.winner_id) == (len(expected), candidate)
    faulty.audit()


def test_a_closing_that_is_cut_short_before_its_spend_or_after_it_confirms_with_one_look(faulty):
    climber = Climber(faulty)
    faulty.revive()
    climb = climber.open(sealed=(sealed := climber.sealed()))
    rival = climber.plan(sealed=sealed)
    assert climber.attempt(climb, solver(20)).accepted
    faulty.stop()
    request = faulty.client.submit(climb, kind="close")
    for step in "step 8, not committed", "step 8, committed", "verdict half published":
        faulty.revive(dying=ALL[step])
        faulty.await_death(step)
    faulty.revive()
    closing = faulty.wait(request)
    assert (closing.confirmation.result, closing.confirmation.look) == ("CONFIRMED", 1)
    assert climber.admit(rival).code is Code.SEALED_SET_ALREADY_USED
    shutil.rmtree(faulty.home.queue / rival)
    faulty.audit()


def test_the_count_of_double_runs_sees_one_that_the_ledger_cannot(pooled, tmp_path):
    """Rolling back the whole home, which is what `restore` exists to avoid, really does run a job twice."""
    job_id = pooled.submit(JOB)
    pooled.approve(job_id)
    shutil.copytree(pooled.home.root, tmp_path / "earlier")
    for _ in range(2):
        shutil.rmtree(pooled.home.root)
        shutil.copytree(tmp_path / "earlier", pooled.home.root)
        pooled.revive()
        assert pooled.wait(job_id).ok
        pooled.finish()

    assert pooled.misrecorded() == []
    assert pooled.doubled() == [job_id]
