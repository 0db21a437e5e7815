"""One worker settles another's spend, while that other lives on, or though it has never been heard from."""

import signal
import sys

import pytest

from appliance.core.codes import Code
from tests.climb.climber import Climber, solver
from tests.support.home import Appliance, eventually, launched_under
from tests.support.private import MARKER, READ, add_private_route, leaks
from tests.survival.faulty import HELD

pytestmark = pytest.mark.engine

# It beats once, and goes on working. If WAKE names a file, it loads no job until a moment after that exists.
SILENT = """
import os, time
from appliance.cli import main
from appliance.ledger.peers import Peers
from appliance.sandbox.runner import Sandbox
beat, load = Peers.beat, Sandbox.load
def beat_once(*arguments):
    beat(*arguments)
    Peers.beat = lambda *_: None
def load_late(sandbox, work):
    open(os.environ["LOADED"], "w").close()
    while not os.path.exists(os.environ["WAKE"]):
        time.sleep(0.05)
    time.sleep(1.5)
    return load(sandbox, work)
Peers.beat = beat_once
if "WAKE" in os.environ:
    Sandbox.load = load_late
main()
"""
# Put before SILENT, it commits to no held results until the file HOLD exists.
HOLDS_LATE = """
import os, time
from appliance.worker.record import recorder
def hold_late(*arguments, hold=recorder.hold):
    while not os.path.exists(os.environ["HOLD"]):
        time.sleep(0.05)
    return hold(*arguments)
recorder.hold = hold_late
"""
# As under Compose, its outbox is another volume than its state. It is also slow to delete.
APART = """
import errno, sys, time
from appliance.cli import main
def hook(event, about):
    if event == "os.rename" and "/cases/" in str(about[0]) and "/outbox/" in str(about[1]):
        raise OSError(errno.EXDEV, "another volume")
    if event == "os.remove" and str(about[0]).startswith("part-"):
        time.sleep(1)
sys.addaudithook(hook)
main()
"""
# It waits for a silent worker that still runs no longer than for any other.
IMPATIENT = """
from appliance.cli import main
from appliance.worker.record.recovery import Recovery
Recovery._is_given_up = lambda *_: True
main()
"""
CHATTY = "import time\nwhile True: print('tick', flush=True); time.sleep(0.01)"


@pytest.fixture
def cluster(tmp_path, postgres):
    with Appliance(tmp_path, database_url=postgres.new_database(), lease_seconds=5) as made:
        yield made


def start_chatty_job(appliance):
    appliance.approve(job_id := appliance.submit(CHATTY))
    eventually(lambda: appliance.home.job(job_id).stdout.exists() and appliance.stdout(job_id))
    return job_id


def test_a_worker_taken_for_dead_after_step_9_never_launches_the_job(cluster):
    parts, loaded = {f"part-{number}": "x" for number in range(4)}, cluster.folder / "loaded.json"
    job_id = cluster.submit(files=parts)
    signals = {"WAKE": str(cluster.home.job(job_id).verdict), "LOADED": str(loaded)}
    cluster.start("first", command=[sys.executable, "-c", SILENT], env=signals)
    cluster.approve(job_id)
    eventually(loaded.exists, "it to pass step 9")

    cluster.start("second", command=[sys.executable, "-c", APART])

    assert cluster.wait(job_id).code is Code.EXECUTION_NOT_STARTED
    eventually(lambda: f"{job_id} was already settled" in cluster.worker_log("first"), "it to give up")
    assert job_id not in launched_under(cluster.folder).values()
    eventually(lambda: not any((cluster.home.work / "first" / "cases").iterdir()), "its owner to delete it")


def test_what_a_worker_taken_for_dead_goes_on_storing_does_not_spoil_the_verdict(cluster):
    cluster.start("first", command=[sys.executable, "-c", SILENT])
    job_id = start_chatty_job(cluster)

    cluster.start("second", command=[sys.executable, "-c", IMPATIENT])

    assert cluster.wait(job_id).code is Code.EXECUTION_INDETERMINATE
    for name in ("first", "second"):
        cluster.stop(name)
    cluster.client.fetch(job_id, cluster.folder / "fetched")
    assert (cluster.folder / "fetched" / "stdout").read_text().startswith("tick\n")
    cluster.cli("verify")


def test_nor_does_it_leak_or_spoil_results_that_are_held(cluster):
    add_private_route(cluster)
    go = cluster.folder / "go"
    cluster.start("first", command=[sys.executable, "-c", HOLDS_LATE + SILENT], env={"HOLD": str(go)})
    cluster.approve(job_id := cluster.submit(READ + CHATTY.replace("'tick'", "secret"), route="private"))
    printed = cluster.home.held_results(job_id) / "stdout"
    eventually(lambda: printed.exists() and b"\n" in printed.read_bytes())

    cluster.start("second", command=[sys.executable, "-c", IMPATIENT])

    verdict = cluster.wait(job_id)
    assert (verdict.code, verdict.held) == (Code.EXECUTION_INDETERMINATE, True)
    copy = cluster.home.job(job_id).encrypted.read_bytes()
    go.touch()
    eventually(lambda: f"{job_id} was already settled" in cluster.worker_log("first"), "it to be stopped")
    cluster.stop("first")
    assert cluster.home.job(job_id).encrypted.read_bytes() == copy and leaks(cluster.home) == []
    cluster.cli("release", job_id, "--key", cluster.key, "--file", "stdout", "--yes")
    cluster.stop("second")
    cluster.client.fetch(job_id, cluster.folder / "fetched")
    assert (cluster.folder / "fetched" / "stdout").read_text().startswith(f"{MARKER}\n")
    cluster.cli("verify")


def test_nor_does_it_spoil_an_attempt_whose_verdict_waits_for_its_turn(cluster):
    second = cluster.start("second", command=[sys.executable, "-c", IMPATIENT])
    climb = (climber := Climber(cluster)).open()
    cluster.configure(slots=1, lease_seconds=3600)
    eventually(lambda: cluster.heartbeat("second").slots == 1)
    earlier = climber.send(climb, solver(10, HELD))
    eventually(lambda: cluster.home.job(earlier).stdout.exists() and cluster.stdout(earlier))
    later = climber.send(climb, CHATTY)

    cluster.start("first", command=[sys.executable, "-c", SILENT])
    eventually(lambda: cluster.home.job(later).stdout.exists() and cluster.stdout(later))
    cluster.configure(lease_seconds=5)
    eventually(lambda: f"{later} was cut short" in cluster.worker_log("second"), "it to be given up", 45)
    eventually(lambda: not any(cluster.home.work.glob("first/cases/*")), "its result to be recorded")
    assert second.poll() is None and not cluster.home.job(later).verdict.exists()
    for program in cluster.home.work.glob("second/sandboxes/*/input/main.py"):
        program.with_name("go").touch()

    assert cluster.wait(later).code is Code.EXECUTION_INDETERMINATE
    eventually(lambda: f"{later} was already settled" in cluster.worker_log("first"), "it to be stopped")
    cluster.client.fetch(later, cluster.folder / "fetched")
    assert (cluster.folder / "fetched" / "stdout").read_text().startswith("tick\n")


def test_a_spend_left_open_before_a_move_to_postgresql_is_taken_over_under_any_name(tmp_path, postgres):
    with Appliance(tmp_path, lease_seconds=5) as appliance:
        appliance.start("before")
        job_id = start_chatty_job(appliance)
        appliance.stop("before", signal.SIGKILL)
        appliance.cli("migrate", postgres.new_database())

        appliance.start("after")

        eventually(lambda: appliance.heartbeat("after").running == [job_id], "it to be taken over")
        appliance.client.cancel(job_id)
        assert appliance.wait(job_id).code is Code.EXECUTION_CANCELLED
