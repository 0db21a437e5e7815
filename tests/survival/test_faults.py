"""The engine, the disk, the clock or the power fails. The worker says so, and recovers by itself."""

import signal
import subprocess

import pytest

from appliance.core.codes import Code
from appliance.gateway.metrics import render
from tests.climb.lab import Lab, solver
from tests.support.folders import walk
from tests.support.home import COMMAND, eventually, stamp
from tests.survival.moments import ALL
from tests.survival.mortal import believe_clock, shift_clock, shift_clock_at
from tests.survival.rig import HELD, Rig, filled

STUBBORN = """
import signal
for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
    signal.signal(number, signal.SIG_IGN)
print("begun", flush=True)
while True:
    signal.pause()
"""
DAY = 86400


def assert_reported(rig, part, words=""):
    eventually(
        lambda: part in (now := rig.heartbeat().problems) and words in now[part], f"the {part}'s problem"
    )
    assert any(f"{part}: " in problem and words in problem for problem in rig.client.status().problems)
    assert f'appliance_worker_problem{{part="{part}",worker="worker"}} 1.0' in render(rig.home).decode()
    health = rig.cli("health", check=False)
    assert health.returncode == 1 and words in health.stderr


def assert_waiting(rig, job_id):
    eventually(lambda: rig.heartbeat().waiting_receipts == 1, "the receipt to be noticed")
    assert rig.client.state(job_id).phase == "queued"


def assert_well(rig):
    eventually(lambda: not rig.client.status().problems, "the problem to pass")


def test_a_job_ends_at_its_wall_time_while_the_worker_is_stopped_or_dead(rig):
    seconds = 5  # For the job to start, and for the test to see that and harm the worker.
    rig.revive()
    stopped = rig.begin(STUBBORN, max_wall_seconds=seconds)
    rig.worker.send_signal(signal.SIGSTOP)
    eventually(lambda: not rig.is_running(stopped), "the job to end")
    rig.worker.send_signal(signal.SIGCONT)
    assert rig.wait(stopped).code is Code.EXECUTION_TIMED_OUT
    assert rig.wait(stopped).wall_seconds < seconds + 3

    # The hung proxy hides the worker's death from the sandbox, so only its own deadline can end it.
    dead = rig.begin(STUBBORN, max_wall_seconds=seconds)
    rig.proxy.hang()
    rig.stop(number=signal.SIGKILL)
    eventually(lambda: not rig.is_running(dead), "the job to end", 15)
    rig.proxy.mend()

    rig.revive()
    noticed = rig.begin(STUBBORN)
    rig.stop(number=signal.SIGKILL)
    eventually(lambda: not rig.is_running(noticed), "the job to end long before its wall time", 30)

    rig.revive()
    assert {rig.wait(job_id).code for job_id in (dead, noticed)} == {Code.EXECUTION_INDETERMINATE}
    assert rig.stdout(dead) == "begun\n"
    rig.audit()


def test_while_the_engine_is_gone_a_running_job_is_recorded_and_receipts_wait(rig):
    rig.revive()
    running = rig.begin(STUBBORN)
    rig.proxy.cut()
    assert rig.wait(running).code is Code.EXECUTION_INDETERMINATE
    rig.approve(waiting := rig.submit())
    assert_reported(rig, "engine", "cannot be reached")

    rig.stop(number=signal.SIGKILL)
    rig.revive()
    assert "engine" in rig.heartbeat().problems
    assert_waiting(rig, waiting)

    rig.proxy.mend()
    assert rig.wait(waiting).ok
    eventually(lambda: not rig.containers_of(running), "the sweep")
    assert_well(rig)
    rig.audit()


def test_while_the_engine_hangs_receipts_wait_and_a_result_is_only_late(rig):
    rig.revive()
    running = rig.begin(HELD)
    rig.proxy.hang()
    rig.let_go()
    rig.approve(waiting := rig.submit())
    assert_reported(rig, "engine", "does not answer")
    assert_waiting(rig, waiting)

    rig.proxy.mend()
    assert rig.wait(running).ok and rig.stdout(running) == "begun\nended\n"
    assert rig.wait(waiting).ok
    assert_well(rig)
    rig.audit()


def test_on_a_full_disk_receipts_wait_and_a_verdict_is_held_until_there_is_room(disk, tmp_path, pool_size):
    with Rig(disk, tmp_path / "log", pool_size=pool_size) as rig:
        rig.revive()
        waiting = rig.submit()
        (receipt := rig.home.inbox / ".early").write_bytes(rig.sign(rig.fields(waiting)))
        (junk := rig.home.inbox / ".junk").write_bytes(b"junk")
        quiet, loud = rig.begin(HELD), rig.begin(HELD + "print('x' * 100_000)")
        with filled(disk):
            # Dropped before the worker can have noticed, so that the steps themselves meet the full disk.
            receipt.rename(rig.home.inbox / "early.receipt")
            junk.rename(rig.home.inbox / "junk.receipt")
            rig.let_go()
            assert_reported(rig, "disk")
            eventually(lambda: not (rig.is_running(quiet) or rig.is_running(loud)), "the jobs to end")
            eventually(rig.home.job(loud).input.exists, "the worker to be done with the job's output")
            assert rig.client.state(waiting).phase == "queued"

        assert rig.wait(quiet).ok and rig.wait(waiting).ok
        assert rig.wait(loud).code is Code.EXECUTION_INDETERMINATE
        assert "No space left" in rig.wait(loud).detail
        assert_well(rig)
        rig.audit()
        assert rig.client.status().refusals == {"RECEIPT_MALFORMED": 1}


def test_a_worker_starts_on_a_full_disk_and_prune_makes_room(disk, tmp_path):
    with Rig(disk, tmp_path / "log") as rig:
        rig.revive()
        assert rig.run("open('/output/large', 'wb').write(bytes(24 << 20))").ok
        rig.stop()
        rig.approve(waiting := rig.submit())
        with filled(disk):
            rig.revive()
            assert_reported(rig, "disk")
            assert rig.client.state(waiting).phase == "queued"

            rig.cli("prune", "--older-than", "0")

            assert rig.wait(waiting).ok
        rig.audit()


def test_a_clock_that_jumps_and_comes_back_expires_nothing_and_ends_no_job(rig):
    rig.revive()
    climb = (lab := Lab(rig)).open()
    running = rig.begin(HELD)
    rig.worker.order(shift_clock, DAY)
    rig.let_go()
    rig.approve(waiting := rig.submit())
    candidate = lab.send(climb, solver(10))
    assert rig.wait(running).ok
    eventually(lambda: "jumped by +86400 s" in rig.heartbeat().problems.get("clock", ""))
    assert any("ahead of this one" in problem for problem in rig.client.status().problems)
    assert_waiting(rig, waiting)

    rig.worker.order(shift_clock, 0)
    assert rig.wait(waiting).ok and rig.wait(candidate).accepted
    assert_well(rig)
    rig.audit()


def test_a_deadline_that_was_judged_just_after_a_jump_closes_nothing_once_the_clock_is_back(pooled):
    pooled.revive()
    climb = (lab := Lab(pooled)).open()
    pooled.worker.order(shift_clock_at, "before worker.permits.climb.closing.due_closings", DAY)
    eventually(lambda: "clock" in pooled.heartbeat().problems)

    pooled.worker.order(shift_clock, 0)
    assert lab.attempt(climb, solver(10)).accepted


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


def test_sigterm_finishes_running_jobs_and_leaves_new_receipts_to_the_next_worker(rig):
    rig.revive()
    running = rig.begin(HELD)
    rig.worker.send_signal(signal.SIGTERM)
    eventually(lambda: rig.heartbeat().phase == "draining")
    rig.approve(waiting := rig.submit())
    assert_waiting(rig, waiting)
    rig.let_go()
    assert rig.worker.wait(60) == 0
    assert rig.client.state(running).verdict.ok and rig.stdout(running) == "begun\nended\n"
    assert rig.client.state(waiting).phase == "queued"
    assert rig.containers() == []

    rig.revive()
    assert rig.wait(waiting).ok
    rig.audit()


def test_drain_returns_once_running_jobs_have_ended_and_holds_across_a_restart(pooled):
    pooled.revive()
    climb = (lab := Lab(pooled)).open()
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
    candidate = lab.send(climb, solver(10))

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
    assert (lab := Lab(pooled)).attempt(lab.open(), solver(10)).accepted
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
