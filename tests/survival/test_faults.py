"""The engine, the disk, the clock or the power fails. The worker says so, and recovers by itself."""

import signal
import subprocess

import pytest

from appliance.core.codes import Code
from appliance.gateway.metrics import render
from tests.climb.climber import Climber, solver
from tests.support.folders import walk
from tests.support.home import COMMAND, eventually, stamp
from tests.survival.faulty import HELD, FaultyAppliance, filled
from tests.survival.moments import ALL
from tests.survival.mortal import believe_clock, run_at, shift_clock, shift_clock_at

pytestmark = pytest.mark.engine

STUBBORN = """
import signal
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, signal.SIG_IGN)
print("begun", flush=True)
while True:
    signal.pause()
"""
DAY = 86400


def assert_reported(faulty, part, words=""):
    eventually(
        lambda: part in (now := faulty.heartbeat().problems) and words in now[part], f"the {part}'s problem"
    )
    assert any(f"{part}: " in problem and words in problem for problem in faulty.client.status().problems)
    assert f'appliance_worker_problem{{part="{part}",worker="worker"}} 1.0' in render(faulty.home).decode()
    health = faulty.cli("health", check=False)
    assert health.returncode == 1 and words in health.stderr


def assert_waiting(faulty, job_id):
    eventually(lambda: faulty.heartbeat().waiting_receipts == 1, "the receipt to be noticed")
    assert faulty.client.state(job_id).phase == "queued"


def assert_well(faulty):
    eventually(lambda: not faulty.client.status().problems, "the problem to pass")


def test_a_job_ends_at_its_wall_time_while_the_worker_is_stopped_or_dead(pooled):
    faulty, seconds = pooled, 5  # For the job to start, and for the test to see that and harm the worker.
    faulty.add_route("curt", grace_seconds=0)
    faulty.revive()
    stopped = faulty.begin(STUBBORN, "curt", max_wall_seconds=seconds)
    faulty.worker.send_signal(signal.SIGSTOP)
    eventually(lambda: not faulty.is_running(stopped), "the job to end")
    faulty.worker.send_signal(signal.SIGCONT)
    assert faulty.wait(stopped).code is Code.EXECUTION_TIMED_OUT
    assert faulty.wait(stopped).wall_seconds < seconds + 3

    dead = faulty.begin(STUBBORN, "curt", max_wall_seconds=seconds)
    faulty.stop(number=signal.SIGKILL)
    eventually(lambda: not faulty.is_running(dead), "the job to end")
    faulty.revive()
    assert (faulty.wait(dead).code, faulty.stdout(dead)) == (Code.EXECUTION_TIMED_OUT, "begun\n")
    faulty.audit()


def test_while_the_engine_is_out_of_reach_a_running_job_goes_on_and_receipts_wait(faulty):
    faulty.revive()
    running = faulty.begin(HELD)
    faulty.proxy.cut()
    faulty.approve(waiting := faulty.submit())
    assert_reported(faulty, "engine", "cannot be reached")

    faulty.stop(number=signal.SIGKILL)
    faulty.revive()
    assert "engine" in faulty.heartbeat().problems
    assert_waiting(faulty, waiting)

    faulty.let_go()
    faulty.proxy.mend()
    assert faulty.wait(running).ok and faulty.stdout(running) == "begun\nended\n"
    assert faulty.wait(waiting).ok
    assert_well(faulty)
    faulty.audit()


def test_while_the_engine_hangs_receipts_wait_and_a_result_is_only_late(faulty):
    faulty.revive()
    running = faulty.begin(HELD)
    faulty.proxy.hang()
    faulty.let_go()
    faulty.approve(waiting := faulty.submit())
    assert_reported(faulty, "engine", "does not answer")
    assert_waiting(faulty, waiting)

    faulty.proxy.mend()
    assert faulty.wait(running).ok and faulty.stdout(running) == "begun\nended\n"
    assert faulty.wait(waiting).ok
    assert_well(faulty)
    faulty.audit()


def test_on_a_full_disk_receipts_wait_and_a_verdict_is_held_until_there_is_room(disk, tmp_path, pool_size):
    with FaultyAppliance(disk, tmp_path / "log", pool_size=pool_size) as faulty:
        faulty.revive()
        waiting = faulty.submit()
        (receipt := faulty.home.inbox / ".early").write_bytes(faulty.sign(faulty.fields(waiting)))
        (junk := faulty.home.inbox / ".junk").write_bytes(b"junk")
        quiet, loud = faulty.begin(HELD), faulty.begin(HELD + "print('x' * 100_000)")
        with filled(disk):
            # Dropped before the worker can have noticed, so that the steps themselves meet the full disk.
            receipt.rename(faulty.home.inbox / "early.receipt")
            junk.rename(faulty.home.inbox / "junk.receipt")
            faulty.let_go()
            assert_reported(faulty, "disk")
            eventually(lambda: not (faulty.is_running(quiet) or faulty.is_running(loud)), "the jobs to end")
            assert faulty.client.state(waiting).phase == "queued"

        assert faulty.wait(quiet).ok and faulty.wait(waiting).ok
        assert faulty.wait(loud).ok and faulty.stdout(loud).endswith("x" * 100_000 + "\n")
        assert_well(faulty)
        faulty.audit()
        assert faulty.client.status().refusals == {"RECEIPT_MALFORMED": 1}


def test_a_worker_starts_on_a_full_disk_and_prune_makes_room(disk, tmp_path):
    with FaultyAppliance(disk, tmp_path / "log") as faulty:
        faulty.revive()
        assert faulty.run("open('/output/large', 'wb').write(bytes(24 << 20))").ok
        faulty.stop()
        faulty.approve(waiting := faulty.submit())
        with filled(disk):
            faulty.revive()
            assert_reported(faulty, "disk")
            assert faulty.client.state(waiting).phase == "queued"

            faulty.cli("prune", "--older-than", "0")

            assert faulty.wait(waiting).ok
        faulty.audit()


def test_a_clock_that_jumps_and_comes_back_expires_nothing_and_ends_no_job(faulty):
    faulty.revive()
    climb = (climber := Climber(faulty)).open()
    running = faulty.begin(HELD)
    faulty.worker.order(shift_clock, DAY)
    faulty.let_go()
    faulty.approve(waiting := faulty.submit())
    candidate = climber.send(climb, solver(10))
    assert faulty.wait(running).ok
    eventually(lambda: "jumped by +86400 s" in faulty.heartbeat().problems.get("clock", ""))
    assert any("ahead of this one" in problem for problem in faulty.client.status().problems)
    assert_waiting(faulty, waiting)

    faulty.worker.order(shift_clock, 0)
    assert faulty.wait(waiting).ok and faulty.wait(candidate).accepted
    assert_well(faulty)
    faulty.audit()


def test_a_deadline_that_was_judged_just_after_a_jump_closes_nothing_once_the_clock_is_back(pooled):
    pooled.revive()
    climb = (climber := Climber(pooled)).open()
    pooled.worker.order(shift_clock_at, "before worker.permits.climb.closing.due_closings", DAY)
    eventually(lambda: "clock" in pooled.heartbeat().problems)

    pooled.worker.order(shift_clock, 0)
    assert climber.attempt(climb, solver(10)).accepted


@pytest.mark.parametrize("seconds", [DAY, -DAY])
def test_a_jump_in_the_middle_of_the_boundary_refuses_nothing_and_is_reported(pooled, seconds):
    pooled.revive()
    pooled.worker.order(shift_clock_at, ALL["step 4"], seconds)
    pooled.approve(job_id := pooled.submit())
    eventually(lambda: "clock" in pooled.heartbeat().problems)
    assert_waiting(pooled, job_id)

    pooled.worker.order(shift_clock, 0)
    assert pooled.wait(job_id).ok
    pooled.audit()


def test_a_clock_that_stays_where_it_jumped_is_reported_and_then_believed(pooled):
    """The worker's clock starts a day behind and is set right, so its readers agree with it."""
    pooled.revive(clock=-DAY, wait=False)
    eventually(pooled.heartbeat)
    pooled.worker.order(shift_clock, 0)
    pooled.approve(job_id := pooled.submit(), issued_at=stamp(-DAY), expires_at=stamp(-60))
    assert_reported(pooled, "clock", "the clock jumped by +86400 s")
    assert_waiting(pooled, job_id)

    pooled.worker.order(believe_clock)
    assert pooled.wait(job_id).code is Code.RECEIPT_EXPIRED
    assert pooled.runs.counts() == {}


def test_sigterm_finishes_running_jobs_and_leaves_new_receipts_to_the_next_worker(faulty):
    faulty.revive()
    running = faulty.begin(HELD)
    faulty.worker.send_signal(signal.SIGTERM)
    eventually(lambda: faulty.heartbeat().phase == "draining")
    faulty.approve(waiting := faulty.submit())
    assert_waiting(faulty, waiting)
    faulty.let_go()
    assert faulty.worker.wait(60) == 0
    assert faulty.client.state(running).verdict.ok and faulty.stdout(running) == "begun\nended\n"
    assert faulty.client.state(waiting).phase == "queued"
    assert faulty.containers() == []

    faulty.revive()
    assert faulty.wait(waiting).ok
    faulty.audit()


def test_a_receipt_that_is_being_checked_fills_a_slot_and_names_no_job(pooled, tmp_path):
    pooled.revive()
    wait = f"until [ -e {tmp_path / 'go'} ]; do sleep 0.05; done"
    pooled.worker.order(run_at, "before worker.boundary.Boundary._spend", wait)
    pooled.drop(pooled.sign(pooled.fields(job_id := pooled.submit())))
    try:
        eventually(lambda: pooled.heartbeat().busy_slots == 1, "the slot to be busy")
        assert pooled.client.status().running == []
    finally:
        (tmp_path / "go").touch()
    assert pooled.wait(job_id).ok


def test_drain_returns_once_running_jobs_have_ended_and_holds_across_a_restart(pooled):
    pooled.revive()
    climb = (climber := Climber(pooled)).open()
    running = pooled.begin(HELD)
    eventually(lambda: pooled.heartbeat().running == [running], "the heartbeat to name the job")
    with subprocess.Popen([*COMMAND, "drain"], env=pooled.environment(), stderr=subprocess.PIPE) as drain:
        try:
            assert b"waiting for " + running.encode() in drain.stderr.readline()
        finally:
            pooled.let_go()
        drain.communicate()
    assert drain.returncode == 0
    assert pooled.client.state(running).verdict.ok
    pooled.approve(waiting := pooled.submit())
    candidate = climber.send(climb, solver(10))

    pooled.stop()
    pooled.revive()
    assert_waiting(pooled, waiting)
    assert pooled.client.state(candidate).phase == "queued"
    assert any("draining" in problem for problem in pooled.client.status().problems)

    pooled.cli("resume")
    assert pooled.wait(waiting).ok and pooled.wait(candidate).accepted
    pooled.audit()


def projected(home):
    """The outbox's files that are written without waiting for the disk, because the ledger has them."""
    runs_own = {"input", "output", "stdout", "stderr", "appliance.json"}
    # A name with a dot first is a draft, which a running worker renames at any moment.
    files = (path for path in walk(home.outbox) if path.is_file() and not path.name.startswith("."))
    return [path for path in files if not runs_own & set(path.relative_to(home.outbox).parts)]


HARMS = {
    "empty": lambda path: path.write_bytes(b""),
    "all zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "missing": lambda path: path.unlink(),
}


def test_an_outbox_that_a_power_cut_left_stale_or_blank_is_published_again(pooled):
    home, flushed = pooled.home, pooled.home.state / "published.json"
    pooled.revive()
    assert pooled.run().ok
    pooled.stop()
    on_disk = {path: path.read_bytes() for path in [*projected(home), flushed]}
    pooled.revive()
    receipt = home.job(pooled.run().job_id).receipt.read_bytes()
    assert (climber := Climber(pooled)).attempt(climber.open(), solver(10)).accepted
    pooled.present(b"junk")
    pooled.finish()
    lossy = {home.metrics, home.unsigned, home.workers / "worker.json"}
    whole = {path: path.read_bytes() for path in projected(home) if path not in lossy}

    stale = {"stale": lambda path: path.write_bytes(on_disk[path]) if path in on_disk else path.unlink()}
    for name, harm in (HARMS | stale).items():
        for path in projected(home):
            if path.read_bytes() != on_disk.get(path):
                harm(path)
        # These two are appended to, so what was flushed of them stays.
        for path in (home.entries, home.hashes):
            path.write_bytes(
                on_disk[path] + (path.read_bytes()[len(on_disk[path]) :] if path.exists() else b"")
            )
        flushed.write_bytes(on_disk[flushed])
        if name == "empty":
            assert "is not running" in pooled.cli("health", check=False).stderr
            pooled.cli("drain")
            pooled.cli("resume")

        pooled.revive()
        assert {path: path.read_bytes() for path in whole} == whole, name
        assert pooled.present(b"junk").code is Code.RECEIPT_MALFORMED, name
        assert pooled.client.status().executions == {"EXECUTION_COMPLETED": 3}, name
        pooled.stop()

    pooled.revive()
    assert pooled.present(receipt).code is Code.NONCE_ALREADY_SPENT
    pooled.audit()


def test_a_job_copy_that_a_power_cut_emptied_is_never_published_as_the_input(pooled):
    verdicts = []
    for folders in ([pooled.home.work], [pooled.home.work, pooled.home.queue]):
        pooled.approve(job_id := pooled.submit("print('ran')"))
        pooled.revive(dying=ALL["step 8, committed"])
        pooled.await_death("the spend")
        for path in (path for folder in folders for path in folder.rglob("main.py")):
            path.write_bytes(b"")
        pooled.revive()
        verdicts.append(pooled.wait(job_id))
        pooled.finish()

    rescued, lost = (pooled.home.job(verdict.job_id) for verdict in verdicts)
    assert (rescued.input / "main.py").read_text() == "print('ran')"
    assert not lost.input.exists() and "no whole copy of the input is left" in verdicts[1].detail
    assert pooled.verify().pruned == 1
