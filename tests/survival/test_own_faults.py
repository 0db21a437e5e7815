"""A fault of the appliance costs the user nothing: no receipt, no attempt, no sealed set and no result."""

import os
import shutil
import subprocess

import pytest

from appliance.core.codes import Code
from appliance.home.files import write_atomic
from appliance.home.room import MIN_FREE_BYTES
from appliance.sandbox.runner import SANDBOX_LABEL
from tests.climb.lab import Lab, solver
from tests.climb.test_comparisons import runs_of
from tests.support.home import eventually, launched_under
from tests.survival.moments import ALL
from tests.survival.mortal import fail_at, run_at, write_at
from tests.survival.rig import HELD, Rig, filled


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("faults")) as made:
        made.revive()
        yield made
        made.audit()


def await_problem(rig, part, words=""):
    """A problem is shown for some seconds after it has passed, so `words` tell it from an earlier test's."""
    eventually(
        lambda: part in (now := rig.heartbeat().problems) and words in now[part], f"the {part}'s problem"
    )


def test_candidates_wait_out_a_typo_in_another_route(rig):
    climb, typo = (lab := Lab(rig)).open(), rig.home.route("unrelated")
    write_atomic(typo, b"name = ")
    candidates = [lab.send(climb, solver(right)) for right in (10, 15)]
    await_problem(rig, "trust_root")
    job = rig.submit()
    assert rig.present(rig.sign(rig.fields(job))).code is Code.TRUST_ROOT_MALFORMED
    assert {rig.client.state(candidate).phase for candidate in candidates} == {"queued"}

    typo.unlink()
    rig.approve(job)

    assert [rig.wait(candidate).accepted for candidate in candidates] == [True, True]
    assert rig.wait(job).ok


@pytest.mark.parametrize("revoked_meanwhile", [False, True])
def test_a_closing_waits_out_a_typo_between_its_runs_and_then_checks_everything_again(rig, revoked_meanwhile):
    lab, typo = Lab(rig), rig.home.route("unrelated")
    climb = lab.open(sealed=lab.sealed())
    assert lab.attempt(climb, solver(20)).accepted
    rig.worker.order(write_at, "after climb.scoring.read_scores", typo, b"name = ")
    request = rig.client.submit(climb, kind="close")
    eventually(typo.exists)
    await_problem(rig, "trust_root")
    assert rig.client.state(request).phase == "running"

    if revoked_meanwhile:
        write_atomic(rig.home.revoked_keys, rig.key.with_suffix(".pub").read_bytes())
    typo.unlink()

    result = rig.wait(request).confirmation.result
    write_atomic(rig.home.revoked_keys, b"")
    counts = rig.runs.counts()
    launched = sum(counts[run.job_id] for run, _ in runs_of(lab, climb) if run.run_for == request)
    assert (result, launched) == (("NOT_CONFIRMED", 2) if revoked_meanwhile else ("CONFIRMED", 4))


def test_a_job_waits_out_a_typo_made_just_after_its_spend(rig):
    typo = rig.home.route("unrelated")
    rig.worker.order(write_at, "after worker.boundary.Boundary._spend", typo, b"name = ")
    rig.approve(job := rig.submit())
    eventually(typo.exists)
    await_problem(rig, "trust_root")
    typo.unlink()
    assert rig.wait(job).ok


def test_paused_sandboxes_cost_no_receipt(rig):
    assert rig.run().ok

    launched = launched_under(rig.folder)

    def pause_a_parked_one():
        for container in rig.containers():
            if container["State"] == "running" and container["Labels"][SANDBOX_LABEL] not in launched:
                subprocess.run(["docker", "pause", container["Id"]], capture_output=True)
        return any(container["State"] == "paused" for container in rig.containers())

    eventually(pause_a_parked_one, "a parked sandbox")
    assert rig.run().ok


def test_a_sandbox_that_is_paused_between_the_spend_and_the_launch_costs_no_receipt(rig, tmp_path):
    assert rig.run().ok
    home = eventually(rig.containers)[0]["Labels"]["appliance.home"]
    running = f"docker ps --quiet --filter status=running --filter label=appliance.home={home}"
    pause = f"{running} | xargs docker pause >{tmp_path}/paused || true"
    rig.worker.order(run_at, "after worker.boundary.Boundary._spend", pause)

    verdict = rig.run()

    assert (tmp_path / "paused").read_text() and verdict.code is Code.EXECUTION_COMPLETED
    assert rig.runs.counts()[verdict.job_id] == 1


def test_an_engine_that_stumbles_before_the_scorer_costs_no_attempt(rig):
    climb = (lab := Lab(rig)).open()
    slow = lab.send(climb, solver(10, HELD))
    rig.await_start(slow)
    rig.worker.order(fail_at, "before sandbox.runner.Sandbox.departures", "engine")
    rig.let_go()
    assert rig.wait(slow).accepted


def test_a_disk_that_fails_as_a_sandbox_is_loaded_costs_no_receipt(rig):
    rig.worker.order(fail_at, "before sandbox.runner._link_tree", "disk")
    verdict = rig.run()
    assert (verdict.code, rig.runs.counts()[verdict.job_id]) == (Code.EXECUTION_COMPLETED, 1)


def test_a_known_result_outlasts_a_ledger_that_is_away_when_it_is_to_be_recorded(rig):
    job = rig.begin(HELD)
    rig.home.ledger.rename(aside := rig.folder / "ledger")
    rig.let_go()
    eventually(rig.home.kept_settlement(job).exists, "the result to be kept")
    aside.rename(rig.home.ledger)

    assert (rig.wait(job).code, rig.wait(job).exit_code) == (Code.EXECUTION_COMPLETED, 0)


def test_while_nothing_can_be_published_receipts_wait_unspent(rig):
    receipts = [rig.fields(rig.submit()) for _ in range(2)]
    rig.await_checkpoint()  # Until then the worker may have a draft of its own there.
    (obstacle := rig.home.outbox / ".draft").mkdir()
    for fields in receipts:
        rig.drop(rig.sign(fields))
    await_problem(rig, "disk", "nothing can be published")
    assert not any(rig.is_spent(fields["nonce"]) for fields in receipts)

    obstacle.rmdir()
    assert all(rig.wait(fields["job_id"]).ok for fields in receipts)


def test_a_spend_that_cannot_be_published_yet_waits_and_then_runs(rig):
    # Before the commit, after which the worker's upkeep could publish the spend first.
    rig.worker.order(write_at, ALL["step 8, not committed"], rig.home.job("blocked").path, b"")
    rig.approve(job := rig.submit(id="blocked"))
    await_problem(rig, "disk", "jobs/blocked")
    assert rig.home.job(job).path.is_file()
    assert rig.runs.counts()[job] == 0

    rig.home.job(job).path.unlink()
    assert rig.wait(job).ok


@pytest.mark.parametrize("change", [("/input/main.py", "/input/other.py"), ("signers = 1", "signers = 2")])
def test_a_stranded_climb_shows_in_status_and_closes_with_its_sealed_set_unspent(rig, change):
    lab, route = Lab(rig), rig.home.route("python")
    climb = lab.open(sealed=lab.sealed(min_attempts=5))
    assert lab.attempt(climb, solver(20)).accepted
    write_atomic(route, (signed := route.read_text()).replace(*change).encode())
    try:
        eventually(
            lambda: any(climb in problem for problem in rig.client.status().problems), "status to say so"
        )
        closing = lab.close(climb)
    finally:
        write_atomic(route, signed.encode())

    assert (closing.code, closing.attempts) == (Code.CLIMB_CONCLUDED, 1)
    assert (closing.confirmation.result, closing.confirmation.look) == ("NOT_CONFIRMED", None)
    assert not any(climb in problem for problem in rig.client.status().problems)


def test_a_job_that_would_fill_the_disk_gets_its_verdict_and_a_full_disk_holds_none_back(disk, tmp_path):
    with Rig(disk, tmp_path / "log") as rig:
        rig.revive()
        with (disk / "ballast").open("wb") as ballast:
            os.posix_fallocate(
                ballast.fileno(), 0, shutil.disk_usage(disk).free - MIN_FREE_BYTES - (20 << 20)
            )
        verdict = rig.run("open('/output/large', 'wb').write(bytes(60 << 20))")
        assert (verdict.code, "No space left" in verdict.detail) == (Code.EXECUTION_INDETERMINATE, True)
        rig.await_clearing()
        rig.cli("prune", "--older-than", "0")

        quiet = rig.begin(HELD)
        with filled(disk):
            rig.let_go()
            assert rig.wait(quiet).ok
        eventually(rig.home.reserves[0].exists, "the reserve to be made again")
        rig.audit()
