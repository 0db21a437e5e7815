"""A fault of the appliance costs the user nothing: no receipt, no attempt, no sealed set and no result."""

import os
import shutil
import subprocess

import pytest

from appliance.core.codes import Code
from appliance.home.files import write_atomic
from appliance.home.room import MIN_FREE_BYTES
from appliance.sandbox.backend import SANDBOX_LABEL
from tests.climb.climber import Climber, solver
from tests.climb.test_comparisons import runs_of
from tests.support.home import eventually, launched_under
from tests.survival.faulty import HELD, FaultyAppliance, filled
from tests.survival.moments import ALL
from tests.survival.mortal import fail_at, run_at, write_at

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("faults")) as made:
        made.revive()
        yield made
        made.audit()


def await_problem(faulty, part, words=""):
    """A problem is shown for some seconds after it has passed, so `words` tell it from an earlier test's."""
    eventually(
        lambda: part in (now := faulty.heartbeat().problems) and words in now[part], f"the {part}'s problem"
    )


def test_candidates_wait_out_a_typo_in_another_route(faulty):
    climb, typo = (climber := Climber(faulty)).open(), faulty.home.route("unrelated")
    write_atomic(typo, b"name = ")
    candidates = [climber.send(climb, solver(right)) for right in (10, 15)]
    await_problem(faulty, "trust_root")
    job = faulty.submit()
    assert faulty.present(faulty.sign(faulty.fields(job))).code is Code.TRUST_ROOT_MALFORMED
    assert {faulty.client.state(candidate).phase for candidate in candidates} == {"queued"}

    typo.unlink()
    faulty.approve(job)

    assert [faulty.wait(candidate).accepted for candidate in candidates] == [True, True]
    assert faulty.wait(job).ok


@pytest.mark.parametrize("revoked_meanwhile", [False, True])
def test_a_closing_waits_out_a_typo_between_its_runs_and_then_checks_everything_again(
    faulty, revoked_meanwhile
):
    climber, typo = Climber(faulty), faulty.home.route("unrelated")
    climb = climber.open(sealed=climber.sealed())
    assert climber.attempt(climb, solver(20)).accepted
    faulty.worker.order(write_at, "after climb.scoring.read_scores", typo, b"name = ")
    request = faulty.client.submit(climb, kind="close")
    eventually(typo.exists)
    await_problem(faulty, "trust_root")
    assert faulty.client.state(request).phase == "running"

    if revoked_meanwhile:
        write_atomic(faulty.home.revoked_keys, faulty.key.with_suffix(".pub").read_bytes())
    typo.unlink()

    result = faulty.wait(request).confirmation.result
    write_atomic(faulty.home.revoked_keys, b"")
    counts = faulty.runs.counts()
    launched = sum(counts[run.job_id] for run, _ in runs_of(climber, climb) if run.run_for == request)
    assert (result, launched) == (("NOT_CONFIRMED", 2) if revoked_meanwhile else ("CONFIRMED", 4))


def test_a_job_waits_out_a_typo_made_just_after_its_spend(faulty):
    typo = faulty.home.route("unrelated")
    faulty.worker.order(write_at, "after worker.boundary.Boundary._spend", typo, b"name = ")
    faulty.approve(job := faulty.submit())
    eventually(typo.exists)
    await_problem(faulty, "trust_root")
    typo.unlink()
    assert faulty.wait(job).ok


def test_paused_sandboxes_cost_no_receipt(faulty):
    assert faulty.run().ok

    launched = launched_under(faulty.folder)

    def pause_a_parked_one():
        for container in faulty.containers():
            if container["State"] == "running" and container["Labels"][SANDBOX_LABEL] not in launched:
                subprocess.run(["docker", "pause", container["Id"]], capture_output=True)
        return any(container["State"] == "paused" for container in faulty.containers())

    eventually(pause_a_parked_one, "a parked sandbox")
    assert faulty.run().ok


def test_a_sandbox_that_is_paused_between_the_spend_and_the_launch_costs_no_receipt(faulty, tmp_path):
    assert faulty.run().ok
    home = eventually(faulty.containers)[0]["Labels"]["appliance.home"]
    running = f"docker ps --quiet --filter status=running --filter label=appliance.home={home}"
    pause = f"{running} | xargs docker pause >{tmp_path}/paused || true"
    faulty.worker.order(run_at, "after worker.boundary.Boundary._spend", pause)

    verdict = faulty.run()

    assert (tmp_path / "paused").read_text() and verdict.code is Code.EXECUTION_COMPLETED
    assert faulty.runs.counts()[verdict.job_id] == 1


def test_an_engine_that_stumbles_before_the_scorer_costs_no_attempt(faulty):
    climb = (climber := Climber(faulty)).open()
    slow = climber.send(climb, solver(10, HELD))
    faulty.await_start(slow)
    faulty.worker.order(fail_at, "before sandbox.runner.Sandbox.departures", "engine")
    faulty.let_go()
    assert faulty.wait(slow).accepted


def test_a_disk_that_fails_as_a_sandbox_is_loaded_costs_no_receipt(faulty):
    faulty.worker.order(fail_at, "before sandbox.runner._link_tree", "disk")
    verdict = faulty.run()
    assert (verdict.code, faulty.runs.counts()[verdict.job_id]) == (Code.EXECUTION_COMPLETED, 1)


def test_a_known_result_outlasts_a_ledger_that_is_away_when_it_is_to_be_recorded(faulty):
    job = faulty.begin(HELD)
    faulty.home.ledger.rename(aside := faulty.folder / "ledger")
    faulty.let_go()
    eventually(faulty.home.kept_settlement(job).exists, "the result to be kept")
    aside.rename(faulty.home.ledger)

    assert (faulty.wait(job).code, faulty.wait(job).exit_code) == (Code.EXECUTION_COMPLETED, 0)


def test_while_nothing_can_be_published_receipts_wait_unspent(faulty):
    receipts = [faulty.fields(faulty.submit()) for _ in range(2)]
    faulty.await_checkpoint()  # Until then the worker may have a draft of its own there.
    (obstacle := faulty.home.outbox / ".draft").mkdir()
    for fields in receipts:
        faulty.drop(faulty.sign(fields))
    await_problem(faulty, "disk", "nothing can be published")
    assert not any(faulty.is_spent(fields["nonce"]) for fields in receipts)

    obstacle.rmdir()
    assert all(faulty.wait(fields["job_id"]).ok for fields in receipts)


def test_a_spend_that_cannot_be_published_yet_waits_and_then_runs(faulty):
    # Before the commit, after which the worker's upkeep could publish the spend first.
    faulty.worker.order(write_at, ALL["step 8, not committed"], faulty.home.job("blocked").path, b"")
    faulty.approve(job := faulty.submit(id="blocked"))
    await_problem(faulty, "disk", "jobs/blocked")
    assert faulty.home.job(job).path.is_file()
    assert faulty.runs.counts()[job] == 0

    faulty.home.job(job).path.unlink()
    assert faulty.wait(job).ok


@pytest.mark.parametrize("change", [("/input/main.py", "/input/other.py"), ("signers = 1", "signers = 2")])
def test_a_stranded_climb_shows_in_status_and_closes_with_its_sealed_set_unspent(faulty, change):
    climber, route = Climber(faulty), faulty.home.route("python")
    climb = climber.open(sealed=climber.sealed(min_attempts=5))
    assert climber.attempt(climb, solver(20)).accepted
    write_atomic(route, (signed := route.read_text()).replace(*change).encode())
    try:
        eventually(
            lambda: any(climb in problem for problem in faulty.client.status().problems), "status to say so"
        )
        closing = climber.close(climb)
    finally:
        write_atomic(route, signed.encode())

    assert (closing.code, closing.attempts) == (Code.CLIMB_CONCLUDED, 1)
    assert (closing.confirmation.result, closing.confirmation.look) == ("NOT_CONFIRMED", None)
    assert not any(climb in problem for problem in faulty.client.status().problems)


def test_a_job_that_would_fill_the_disk_waits_for_room_and_a_full_disk_holds_no_verdict_back(disk, tmp_path):
    with FaultyAppliance(disk, tmp_path / "log") as faulty:
        faulty.revive()
        with (disk / "ballast").open("wb") as ballast:
            os.posix_fallocate(
                ballast.fileno(), 0, shutil.disk_usage(disk).free - MIN_FREE_BYTES - (20 << 20)
            )
        large = "open('/output/large', 'wb').write(bytes(60 << 20))"
        faulty.approve(unwanted := faulty.submit(large))
        await_problem(faulty, "disk", unwanted)
        assert faulty.run().ok
        assert faulty.client.cancel(unwanted)
        assert faulty.wait(unwanted).code is Code.EXECUTION_INDETERMINATE
        faulty.approve(wanted := faulty.submit(large))
        await_problem(faulty, "disk", wanted)
        (disk / "ballast").unlink()
        assert faulty.wait(wanted).outputs[-1].size == 60 << 20
        faulty.await_clearing()
        faulty.cli("prune", "--older-than", "0")

        quiet = faulty.begin(HELD)
        with filled(disk):
            faulty.let_go()
            assert faulty.wait(quiet).ok
        eventually(faulty.home.reserves[0].exists, "the reserve to be made again")
        faulty.audit()
