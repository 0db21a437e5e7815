"""With a disk, a job's files are outside its memory and under a hard cap, and nothing of the disk is left."""

import hashlib
import os
import shutil
import signal
from pathlib import Path

import pytest

from appliance.core.codes import Code
from appliance.home.room import MIN_FREE_BYTES
from appliance.sandbox import policy, results
from tests.climb.climber import Climber, solver
from tests.support.home import eventually, write_files
from tests.survival.faulty import HELD, FaultyAppliance, filled, small_disk
from tests.survival.mortal import lose_at

pytestmark = pytest.mark.engine

MIB = 1 << 20
DISK = 64 * MIB


def loop_devices(size):
    """Those of this many bytes."""
    return [path for path in Path("/sys/block").glob("loop*/size") if int(path.read_text()) == size // 512]


def test_a_job_writes_more_than_its_memory_and_gets_it_back(run):
    code = """
    open('main.py', 'a').write('#'); os.rename('main.py', 'moved')
    for name in 'big', '/tmp/scratch':
        with open(name, 'wb') as file:
            for n in range(80): file.write(bytes([n]) * (1 << 20))
    print([os.statvfs(at).f_flag & (os.ST_NOSUID | os.ST_NODEV) for at in ('.', '/tmp', '/output')])
    """.replace("\n    ", "\n")
    ran = run(code, memory_bytes=48 * MIB, disk_bytes=200 * MIB)
    assert (ran.code, ran.stdout) == ("EXECUTION_COMPLETED", b"[6, 6, 6]\n")
    expected = hashlib.sha256(b"".join(bytes([n]) * MIB for n in range(80))).hexdigest()
    assert [each.path for each in ran.outputs[2:]] == ["output/big", "output/moved"]
    assert ran.outputs[2].digest == f"sha256:{expected}"


def test_no_way_of_writing_passes_the_cap(run, monkeypatch):
    monkeypatch.setattr(policy, "spare_bytes", lambda limits: 0)  # So that only the cap stops it.
    code = """
import mmap, tempfile
def plain(at, block):
    with open(at + '/x', 'ab', 0) as file: return file.write(block)
def deleted(at, block):
    held.append(file := tempfile.TemporaryFile(dir=at, buffering=0)); return file.write(block)
def allocated(at, block):
    held.append(file := tempfile.TemporaryFile(dir=at)); os.posix_fallocate(file.fileno(), 0, len(block))
    return len(block)
def mapped(at, block):
    held.append(file := tempfile.TemporaryFile(dir=at)); file.truncate(len(block))
    if not os.fork():
        mmap.mmap(file.fileno(), 0).write(block); os._exit(0)
    if os.wait()[1]: raise OSError
    return len(block)
for way in plain, deleted, allocated, mapped:
    held, total = [], 0
    try:
        while total < 1 << 28: total += way(['/work', '/output', '/tmp'][len(held) % 3], b'x' * (1 << 20))
    except OSError:
        print(total)
    [file.close() for file in held]; os.system('rm -f /work/x; sync -f .')
"""
    ran = run(code, disk_bytes=DISK)
    totals = list(map(int, ran.stdout.split()))
    assert len(totals) == 4 and all(DISK * 3 // 4 < total < DISK for total in totals), (totals, ran.stderr)


def test_the_files_on_a_full_disk_are_marked(run):
    ran = run("os.system('echo whole >/output/early; cat /dev/zero >cut; true')", disk_bytes=DISK)
    assert (ran.code, ran.files, ran.unfinished.keys()) == ("EXECUTION_OUTPUT_LIMIT", {}, {"early", "cut"})


def test_the_files_of_a_job_that_fails_on_a_disk_are_marked(run):
    ran = run("open('/output/model', 'w').write('half'); sys.exit(1)", disk_bytes=DISK)
    assert (ran.code, ran.files, ran.unfinished.keys()) == ("EXECUTION_FAILED", {}, {"model"})


def test_a_disk_with_no_room_for_another_file_is_full(run):
    ran = run("os.system('cd /tmp; seq 9000 | xargs touch')", disk_bytes=DISK)
    assert (ran.code, ran.output_limit) == ("EXECUTION_OUTPUT_LIMIT", "bytes")


def test_the_room_for_a_jobs_results_is_held_until_they_are_stored(run, tmp_path, monkeypatch):
    def require_room(folder, size):
        (room,) = tmp_path.glob("*/*/room")
        totals.append(room.stat().st_size + sum(path.stat().st_size for path in folder.parent.glob(".*")))

    totals = []
    monkeypatch.setattr(results, "require_room", require_room)
    assert run("open('x', 'wb').write(bytes(9 << 20))", disk_bytes=DISK).files.keys() == {"x"}
    assert len(totals) > 9 and min(totals) > DISK - MIB


@pytest.fixture
def faulty(tmp_path, request):
    """On a small disk, with the route `disk`. No other test has a disk of its size."""
    size = DISK + (sum(request.node.name.encode()) % 1000 + 1) * 4096
    with small_disk() as folder, FaultyAppliance(folder, tmp_path / "log") as made:
        made.add_route("disk", disk_bytes=size, memory_bytes=128 * MIB)
        made.size = size
        made.revive()
        yield made
        made.audit()
        eventually(lambda: not loop_devices(size), "the loop devices to go")


def test_the_files_of_a_sandbox_that_has_died_come_back_as_unfinished(faulty):
    writes = "open('checkpoint', 'wb').write(bytes(9 << 20)); open('/output/log', 'w').write('so far')"
    writes += "; import os; os.chmod('checkpoint', 0o755)"
    for is_worker_lost in False, True:
        job_id = faulty.begin(writes + HELD, "disk")
        if is_worker_lost:
            faulty.stop(number=signal.SIGKILL)
        faulty.kill_sandbox(job_id)
        if is_worker_lost:
            faulty.revive()
        verdict = faulty.wait(job_id)
        sizes = {each.path: each.size for each in verdict.outputs[2:]}
        assert verdict.code is Code.EXECUTION_INDETERMINATE
        assert sizes == {"unfinished/checkpoint": 9 * MIB, "unfinished/log": 6}
        assert [each.executable for each in verdict.outputs[2:]] == [True, False]
        assert faulty.runs.counts()[job_id] == 1


def test_no_device_or_file_outlasts_a_crash_while_a_disk_is_mounted(faulty):
    faulty.configure(pool_size=0)
    faulty.stop()
    faulty.approve(job_id := faulty.submit(route="disk"))
    for moment in (
        "after sandbox.docker.mounting._hear",
        "before sandbox.docker.container.DockerContainer._start",
    ):
        faulty.revive(dying=moment)
        faulty.await_death(moment)
        eventually(lambda: not loop_devices(faulty.size), "the loop device to go")
    faulty.revive()
    assert faulty.wait(job_id).ok
    eventually(lambda: not any(faulty.home.work.rglob("disk")), "the disks' files to go")


def test_a_job_waits_unspent_until_the_room_for_its_disk_is_its_own(faulty):
    needed = 2 * faulty.size
    with filled(faulty.folder, but=MIN_FREE_BYTES + needed * 3 // 2):
        free = shutil.disk_usage(faulty.folder).free
        first = faulty.begin(HELD + "open('x', 'wb').write(bytes(40 << 20))", "disk")
        assert (
            len(loop_devices(faulty.size)) >= 1
            and shutil.disk_usage(faulty.folder).free <= free - needed + MIB
        )
        faulty.drop(faulty.sign(fields := faulty.fields(second := faulty.submit(route="disk"))))
        assert faulty.run().ok
        assert not faulty.is_spent(fields["nonce"]) and faulty.heartbeat().problems == {}

        faulty.let_go()

        assert faulty.wait(first).outputs[-1].size == 40 * MIB
    assert faulty.wait(second).ok


def test_an_attempt_takes_the_room_for_its_scorer_with_its_own(faulty):
    climb = (climber := Climber(faulty)).open(candidate_route="disk", scorer_route="disk")
    with filled(faulty.folder, but=MIN_FREE_BYTES + 5 * faulty.size):
        faulty.await_start(first := climber.send(climb, solver(15, HELD)))
        second = climber.send(climb, solver(20))
        assert faulty.run().ok and faulty.client.state(second).admission is None
        faulty.let_go()
        assert [faulty.wait(each).score for each in (first, second)] == [0.75, 1]


def test_a_salvage_that_breaks_off_keeps_the_mirror(faulty):
    job_id = faulty.begin("for name in 'ab': open(name, 'w').write(name)" + HELD, "disk")
    eventually((faulty.home.job(job_id).unfinished / "b").exists, "the mirror")
    faulty.worker.order(lose_at, "after sandbox.results._store_file")
    faulty.kill_sandbox(job_id)
    assert [each.path for each in faulty.wait(job_id).outputs[2:]] == ["unfinished/a", "unfinished/b"]


def test_a_file_that_was_stored_before_a_break_replaces_its_mirrored_copy(tmp_path):
    write_files(
        tmp_path, {"unfinished/a": "old", "unfinished/b": "old", "output/a": "final", ".file.tmp": "fi"}
    )
    found = {each.path: each.size for each in results.outputs_of_lost_run(tmp_path)}
    assert found == {"unfinished/a": 5, "unfinished/b": 3} and os.listdir(tmp_path) == ["unfinished"]


def test_a_job_that_waits_for_more_room_than_there_is_can_be_cancelled(faulty):
    faulty.add_route("vast", disk_bytes=1 << 34)
    faulty.approve(job_id := faulty.submit(route="vast"))
    eventually(lambda: "disk" in faulty.heartbeat().problems, "the wait")
    faulty.client.cancel(job_id)
    eventually(lambda: not (now := faulty.client.status()).waiting_receipts and not now.problems, "its end")
    faulty.cli("prune", job_id)
