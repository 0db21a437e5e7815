"""`prune ID`, and held results in a prune, a backup and a restore."""

import fcntl
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from appliance.admin import control
from appliance.admin.backup import back_up
from appliance.admin.datasets import add_dataset
from appliance.admin.erasing import erase
from appliance.admin.prune import prune
from appliance.admin.restore import restore
from appliance.core.codes import ApplianceError, Code
from appliance.home import guarded
from appliance.home.files import remove
from appliance.home.held import LOCK, publishing_from
from appliance.mcp import Tools
from tests.climb.climber import Climber, solver
from tests.support.folders import contents
from tests.support.home import eventually, write_files
from tests.survival.faulty import HELD, verify

pytestmark = pytest.mark.engine

SECRET = b"4111-1111-1111-1111"
LEAK = """
data = open("/input/secret").read()
print(data)
open("/output/copy", "w").write(data)
"""
ANALYSIS = """
rows = open("/data/rows").read()
print(rows, flush=True)
open("/output/rows", "w").write(rows)
open("/output/table", "w").write("the mean is 3")
"""


def places_of(marker, folder):
    return sorted(str(path) for path, data in contents(folder).items() if marker in data)


def submit_from(faulty, earlier, job_id, code="print('derived')"):
    faulty.submit(code, id=job_id, files={f"from/{earlier}/stdout": SECRET})


def release(faulty, job_id, path):
    faulty.cli("release", job_id, "--key", faulty.key, "--file", path, "--yes")


@pytest.fixture
def private(pooled):
    add_dataset(pooled.home, "rows", write_files(pooled.folder / "rows", {"rows": SECRET}), sealed=False)
    pooled.add_route("private", dataset="rows")
    pooled.revive()
    return pooled


def test_a_job_is_deleted_everywhere_and_no_restore_brings_it_back(pooled, tmp_path):
    faulty, home, backup = pooled, pooled.home, tmp_path / "backup"
    faulty.revive()
    assert faulty.run(LEAK, id="leak", files={"secret": SECRET}).ok
    faulty.cli(
        "submit",
        "python",
        "--id",
        "later",
        "--from",
        "leak",
        "--input",
        write_files(tmp_path / "in", {"main.py": "print('derived')"}),
    )
    faulty.approve("later")
    assert faulty.wait("later").ok and faulty.run(id="other").ok
    submit_from(faulty, "leak", "waiting")
    faulty.stop()
    back_up(home, backup)
    restore(home, backup)
    for leftover in (home.work / "dead/cases/a", home.work / "dead/sandboxes/b", home.queue / ".spent-c"):
        shutil.copytree(home.job("leak").input, leftover / "input")
    (home.work / "dead/lock").touch()
    write_files(
        home.queue / ".tmp-d",
        {"job.json": '{"schema_version":1,"id":"leak","route":"python"}', "input/secret": SECRET},
    )
    before, other = contents(home.root), contents(home.job("other").path)

    listed = faulty.cli("prune", "leak", "--dry-run", check=False)
    assert "outbox/jobs/later/input/from/leak\n" in listed.stdout and contents(home.root) == before
    done = faulty.cli("prune", "leak", check=False)

    assert (done.returncode, done.stdout) == (1, listed.stdout) and "appliance cancel waiting" in done.stderr
    assert places_of(SECRET, home.root) == ["queue/waiting/input/from/leak/stdout"]
    control.cancel(home, "waiting")
    faulty.cli("prune", "leak")
    assert places_of(SECRET, home.root) == [] and contents(home.job("other").path) == other
    (old,) = home.outbox.glob(".replaced-*")
    assert faulty.verify().pruned == verify(old).pruned == 2

    assert back_up(home, tmp_path / "second").damaged == [] and places_of(SECRET, tmp_path / "second") == []
    for each in (tmp_path / "second", backup, backup):
        restore(home, each)
        assert places_of(SECRET, home.root) == [] and faulty.verify().pruned == 2
        assert faulty.stdout("later") == "derived\n" and (home.job("later").input / "main.py").exists()


def test_a_job_that_only_a_replaced_home_has_can_be_pruned(pooled, tmp_path):
    back_up(pooled.home, tmp_path / "backup")
    pooled.revive()
    assert pooled.run(LEAK, id="leak", files={"secret": SECRET}).ok
    pooled.finish()
    restore(pooled.home, tmp_path / "backup")
    assert erase(pooled.home, ["leak"]).faults == [] and places_of(SECRET, pooled.home.root) == []


@pytest.mark.parametrize("fate", ["run", "cancelled", "cancelled by the admin"])
def test_no_restore_brings_back_a_pruned_job_that_the_backup_has_as_queued(pooled, tmp_path, fate):
    pooled.revive()
    pooled.submit(LEAK, id="leak", files={"secret": SECRET})
    back_up(pooled.home, tmp_path / "backup")
    if fate == "run":
        pooled.approve("leak")
        pooled.wait("leak")
    elif fate == "cancelled":
        pooled.client.cancel("leak")
    pooled.stop()
    if fate == "cancelled by the admin":
        control.cancel(pooled.home, "leak")
    erase(pooled.home, ["leak"])

    for _ in range(2):
        restored = restore(pooled.home, tmp_path / "backup")
        assert restored.gap.admitted + restored.not_queued == ["leak"]
        assert places_of(SECRET, pooled.home.root) == pooled.client.pending() == []


def test_what_the_worker_clears_during_a_prune_is_no_fault(pooled, monkeypatch):
    def clearing_first(home, path, real=guarded.status):
        remove(spent)
        return real(home, path)

    control.cancel(pooled.home, pooled.submit(id="leak"))
    spent = write_files(pooled.home.queue / ".spent-1", {"job.json": ""})
    monkeypatch.setattr(guarded, "status", clearing_first)
    assert erase(pooled.home, ["leak"]).faults == [] and os.listdir(pooled.home.queue) == []


def test_an_agent_is_told_that_held_results_were_pruned_and_not_to_fetch_them(private, tmp_path):
    for name in ("released", "waiting"):
        assert private.run(ANALYSIS, route="private", id=name).held
    release(private, "released", "output/table")
    private.await_clearing()
    assert not private.client.state("released").is_pruned
    erase(private.home, ["released", "waiting"])

    for name in ("released", "waiting"):
        eventually(lambda: private.client.state(name).is_pruned)  # noqa: B023 (called at once)
        assert Tools(private.client, tmp_path, "agent").wait_for_release(name, 0)["results"] == "pruned"
        for words in (["wait"], ["fetch", "--out", tmp_path / "out"], ["reject", "--reason", "no"]):
            done = private.cli(*words, name, check=False)
            assert "pruned" in done.stderr and "`appliance" not in done.stderr
            assert done.returncode == (0 if (*words, name) == ("wait", "released") else 1)


def test_what_is_still_needed_is_refused_and_a_closed_climb_can_go(pooled):
    faulty, home = pooled, pooled.home
    faulty.revive()
    assert faulty.run(id="done").ok
    climb = (climber := Climber(faulty)).open()
    winner, queued = climber.attempt(climb, solver(20)).job_id, faulty.submit()
    submit_from(faulty, "done", "running", HELD)
    faulty.approve("running")
    faulty.await_start("running")
    faulty.await_clearing()

    steps = {climb: climb, winner: climb, queued: queued, "running": "running"}
    for job_id, step in {name: f"appliance cancel {what}" for name, what in steps.items()}.items():
        with pytest.raises(ApplianceError, match=step):
            erase(home, ["done", job_id])
    for words, code in ("unknown", 1), ("../done", 1), ("done --older-than 0", 2):
        assert faulty.cli("prune", *words.split(), check=False).returncode == code
    assert faulty.verify().pruned == 0

    (fault,) = erase(home, ["done"]).faults
    assert "appliance cancel running" in fault and faulty.is_running("running")
    faulty.let_go()
    assert faulty.wait("running").ok and climber.close(climb).winner_id == winner
    faulty.await_clearing()
    assert erase(home, ["done", climb, winner]).faults == []
    assert not any(home.job(name).input.exists() for name in (climb, winner))
    assert faulty.verify().pruned == 4 and os.listdir(home.scoring) == []


def test_held_results_are_pruned_by_age_only_once_decided_and_by_id_at_any_time(private, monkeypatch):
    faulty, home = private, private.home
    for name in ("released", "rejected", "waiting"):
        assert faulty.run(ANALYSIS, route="private", id=name).held
    release(faulty, "released", "output/rows")
    faulty.client.reject("rejected", "no")
    eventually(home.job("rejected").rejection.exists)
    faulty.await_clearing()

    pruned = prune(home, 0, on_each=str)

    assert (pruned.runs, pruned.undecided, os.listdir(home.results)) == (2, ["waiting"], ["waiting"])
    assert home.job("waiting").encrypted.exists() and faulty.verify().pruned == 2

    def flock(file, how, real=fcntl.flock):
        if os.fstat(file.fileno()).st_ino == lock:
            arrived.set()
        real(file, how)

    lock, arrived = (home.held_results("waiting") / LOCK).stat().st_ino, threading.Event()
    with ThreadPoolExecutor(1) as admin:
        with publishing_from(home.held_results("waiting")):
            monkeypatch.setattr(fcntl, "flock", flock)
            (done := admin.submit(erase, home, ["waiting"])).add_done_callback(lambda _: arrived.set())
            arrived.wait()
            home.job("waiting").stdout.write_bytes(SECRET)  # as a release would
        assert done.result().faults == []
    faulty.finish()
    faulty.revive()
    assert faulty.run().ok
    faulty.finish()
    assert places_of(SECRET, home.root) == ["state/datasets/rows/files/rows"]
    assert (
        list(home.outbox.rglob("held.age")) == faulty.client.pending() == [] and faulty.verify().pruned == 3
    )


def test_held_results_are_backed_up_outside_its_outbox_and_can_be_released_after_a_restore(private, tmp_path):
    faulty, home, backup = private, private.home, tmp_path / "backup"
    for name in ("partly", "waiting"):
        assert faulty.run(ANALYSIS, route="private", id=name).held
    release(faulty, "partly", "output/table")
    faulty.approve(faulty.submit(ANALYSIS + HELD, route="private", id="running"))
    printed = home.held_results("running") / "stdout"
    eventually(lambda: printed.exists() and b"begun\n" in printed.read_bytes())

    assert back_up(home, backup).damaged == []

    assert places_of(SECRET, backup / "outbox") == list(backup.rglob("held.age")) == []
    assert (verify(backup).releases, verify(backup).unsettled) == (1, 1)
    for number, path in enumerate(
        [
            home.held_results("waiting") / "output/rows",
            home.job("partly").output / "table",
            home.job("partly").commitments,
        ]
    ):
        whole = path.read_bytes()
        path.write_bytes(whole.swapcase().replace(b"1", b"2"))
        assert back_up(home, tmp_path / f"damaged-{number}").damaged == ["partly" if number else "waiting"]
        path.write_bytes(whole)

    faulty.stop(number=signal.SIGKILL)
    restore(home, backup)
    faulty.revive()
    assert faulty.wait("running").code is Code.EXECUTION_INDETERMINATE
    assert sorted(each.id for each in faulty.client.pending()) == ["running", "waiting"]
    names = "partly", "waiting", "running"
    eventually(lambda: all(home.job(name).encrypted.exists() for name in names), "the encrypted copies")
    assert places_of(SECRET, home.outbox) == []
    for name in names:
        release(faulty, name, "stdout")
        assert home.job(name).stdout.read_bytes().startswith(SECRET)
    faulty.await_checkpoint()
    assert (
        home.job("partly").output / "table"
    ).read_text() == "the mean is 3" and faulty.verify().releases == 4

    faulty.stop()
    erase(home, ["partly", "waiting"])
    assert restore(home, backup).still_pruned == ["partly", "waiting"]
    assert (
        os.listdir(home.results) == os.listdir(home.undecided) == ["running"] and faulty.verify().pruned == 2
    )
