"""`backup` and `restore`."""

import json
import os
import shutil
import signal
import stat
import threading

import pytest

from appliance.admin.backup import back_up
from appliance.admin.restore import restore
from appliance.client import connect
from appliance.core.codes import ApplianceError, Code
from appliance.core.verdict import Restoration
from appliance.home.layout import Home
from appliance.trust.root import read_settings
from tests.climb.climber import Climber, solver
from tests.support.folders import contents
from tests.support.home import eventually, write_files
from tests.survival.faulty import HELD, FaultyAppliance, filled, verify

pytestmark = pytest.mark.engine

PARTS = ("config", "queue", "inbox", "outbox", "state")


@pytest.fixture
def saved(pooled, tmp_path):
    """A backup of a stopped home that has run one job."""
    pooled.revive()
    assert pooled.run("open('/output/answer', 'w').write('42')", id="early").ok
    pooled.finish()
    back_up(pooled.home, tmp_path / "backup")
    return tmp_path / "backup"


def test_a_restore_voids_every_earlier_receipt_settles_what_was_open_and_keeps_the_evidence(pooled, tmp_path):
    faulty, backup = pooled, tmp_path / "backup"
    faulty.revive()
    early = faulty.run().job_id
    climb = (climber := Climber(faulty)).open(sealed=climber.sealed())
    winner = climber.attempt(climb, solver(12)).job_id
    slow = climber.send(climb, solver(13, before=HELD))
    overtaking = climber.send(climb, solver(14))
    eventually(lambda: faulty.heartbeat().busy_slots == 1 and faulty.home.job(overtaking).input.exists())
    running = faulty.begin(HELD)
    in_the_gap, unspent = faulty.submit(), faulty.submit()
    receipts = [faulty.sign(faulty.fields(job_id)) for job_id in (in_the_gap, unspent)]
    before, checkpoint = faulty.client.identity(), tmp_path / "checkpoint"
    checkpoint.write_bytes(faulty.client.checkpoint())

    faulty.cli("backup", backup)
    assert faulty.present(receipts[0]).ok
    with pytest.raises(ApplianceError, match="a worker is already serving"):
        restore(faulty.home, backup)
    faulty.await_clearing()
    faulty.stop(number=signal.SIGKILL)
    said = faulty.cli("restore", backup).stdout

    after, restoration = faulty.client.identity(), faulty.records()[-1]
    assert after.audience != before.audience and after.public_key == before.public_key
    assert isinstance(restoration, Restoration)
    assert (restoration.previous_audience, restoration.audience) == (before.audience, after.audience)
    assert in_the_gap in restoration.detail and f"  {in_the_gap}\n" in said
    assert [faulty.wait(job_id).code for job_id in (running, slow)] == [Code.EXECUTION_INDETERMINATE] * 2
    assert faulty.stdout(running) == "begun\n"
    closing = faulty.client.climb_records(climb)[-1]
    assert faulty.wait(winner).accepted and (closing.attempts, closing.winner_id) == (3, overtaking)
    assert closing.confirmation.result == "NOT_CONFIRMED" and "a restore ended it" in closing.detail
    assert [request.id for request in faulty.client.pending()] == [unspent]

    faulty.revive()
    for receipt in (*receipts, faulty.home.job(early).receipt.read_bytes()):
        assert faulty.present(receipt).code is Code.RECEIPT_FOR_ANOTHER_APPLIANCE
    assert not climber.ran(climber.attempt(climb, solver(20)))
    faulty.approve(unspent)
    assert faulty.wait(unspent).ok
    faulty.finish()
    assert faulty.doubled() == faulty.misrecorded() == faulty.containers() == []
    assert "restored" in faulty.cli("verify", "--checkpoint", checkpoint).stdout
    (tmp_path / "appliance.json").write_bytes(before.to_bytes())
    trusted = ["--appliance", tmp_path / "appliance.json", "--signers", faulty.home.allowed_signers]
    (replaced,) = faulty.home.outbox.glob(".replaced-*")
    for subject, home in ((climb, faulty.home.root), (in_the_gap, replaced)):
        faulty.cli("export", subject, "--out", tmp_path / subject, "--home", home)
        faulty.cli("verify", tmp_path / subject, *trusted)


@pytest.mark.parametrize("database", ["SQLite", "PostgreSQL"])
def test_each_backup_taken_in_the_midst_of_traffic_verifies_and_restores(tmp_path, request, database):
    url = request.getfixturevalue("postgres").new_database() if database == "PostgreSQL" else None
    with FaultyAppliance(tmp_path, **({"database_url": url} if url else {})) as faulty:
        faulty.revive()
        code = "print('ran'); open('/output/answer', 'w').write('42')"
        jobs = [faulty.submit(code, files={f"data/{n}": str(n) for n in range(5)}) for _ in range(12)]
        backups = []

        def run_jobs():
            for job in jobs:
                if job == jobs[6]:  # However slow the first backup is, a second one meets traffic.
                    eventually(lambda: backups, "the first backup")
                faulty.approve(job)
                faulty.wait(job)

        traffic = threading.Thread(target=run_jobs)
        traffic.start()
        while traffic.is_alive():
            backups.append(back_up(faulty.home, tmp_path / f"backup-{len(backups)}"))
        faulty.audit()

    assert [backup.damaged for backup in backups] == [[]] * len(backups)
    distinct = {backup.log_size: number for number, backup in enumerate(backups)}
    assert len(distinct) > 1
    for size, number in distinct.items():
        assert verify(tmp_path / f"backup-{number}").checkpoint.size == size
        restored = restore(home := Home(tmp_path / f"home-{number}"), tmp_path / f"backup-{number}")
        summary = verify(home.root)
        assert summary.unsettled == 0 and summary.settled + len(os.listdir(home.queue)) == len(jobs)
        assert restored.left_postgres == bool(url) and read_settings(home).database_url is None


def test_a_backup_is_private_and_cannot_itself_be_served(pooled, saved):
    assert stat.S_IMODE(saved.stat().st_mode) == 0o700
    assert stat.S_IMODE((saved / "private" / "attestation.key").stat().st_mode) == 0o600
    assert "is not a home" in pooled.cli("serve", "--home", saved, check=False).stderr


def test_a_backup_that_is_refused_or_fails_leaves_nothing(pooled, saved, disk):
    before = contents(saved)
    for folder, cause in (
        (saved, "is not empty"),
        (pooled.home.outbox / "backup", "is inside the home"),
        (saved / "backup.json" / "backup", "cannot be made: Not a directory"),
    ):
        with pytest.raises(ApplianceError, match=cause):
            back_up(pooled.home, folder)
    with filled(disk), pytest.raises((ApplianceError, OSError), match=r"No space left|is full"):
        back_up(pooled.home, disk / "backup")
    shutil.copy(saved / "private" / "ledger.db", disk / "old.db")
    pooled.revive()
    assert pooled.run().ok
    pooled.stop()
    shutil.copy(disk / "old.db", pooled.home.ledger)
    with pytest.raises(ApplianceError, match="LEDGER_DAMAGED"):
        back_up(pooled.home, disk / "backup")

    assert contents(saved) == before and not any((disk / "backup").iterdir())


def test_a_backup_names_a_run_whose_files_were_already_damaged(pooled, saved, tmp_path):
    (pooled.home.job("early").output / "answer").write_text("43")
    result = pooled.cli("backup", tmp_path / "second", check=False)
    assert result.returncode == 1 and "the files of early were missing or changed" in result.stderr
    assert restore(Home(tmp_path / "new"), tmp_path / "second").backup.log_size == 2


def test_a_damaged_backup_is_refused_before_the_home_is_touched(pooled, saved, tmp_path):
    before, manifest = contents(pooled.home.root), json.loads((saved / "backup.json").read_bytes())
    outside = manifest["items"] | {"outbox/../../outside": manifest["items"]["outbox"]}
    for number, (name, data, cause) in enumerate(
        [
            ("private/ledger.db", b"", "'private/ledger.db' is missing or changed"),
            ("outbox/jobs/early/output/answer", None, "output/answer' is missing or changed"),
            ("config/allowed_signers", b"", "allowed_signers' is missing or changed"),
            ("backup.json", None, "was never finished"),
            ("backup.json", b"{", "is damaged"),
            ("backup.json", json.dumps(manifest | {"schema_version": 2}).encode(), "a later version"),
            ("backup.json", json.dumps(manifest | {"items": outside}).encode(), "outside' is missing"),
        ]
    ):
        copy = shutil.copytree(saved, tmp_path / f"copy-{number}")
        (copy / name).unlink() if data is None else (copy / name).write_bytes(data)
        with pytest.raises(ApplianceError, match=cause):
            restore(pooled.home, copy)
    assert contents(pooled.home.root) == before


def test_a_restore_over_a_damaged_home_destroys_nothing_and_replaces_no_mount_point(pooled, saved):
    home, late = pooled.home, pooled.submit()
    home.ledger.write_bytes(b"not a ledger")
    home.settings.write_bytes(b"\xff broken")
    home.entries.write_bytes(b"broken\n")
    (home.config / "link").symlink_to("/nowhere")
    before, inodes = set(contents(home.root).values()), [(home.root / part).stat().st_ino for part in PARTS]

    restored = restore(home, saved)

    assert before <= set(contents(home.root).values())
    assert [(home.root / part).stat().st_ino for part in PARTS] == inodes
    assert restored.changed_config == ["appliance.toml"] and restored.missing_images == {}
    pooled.revive()
    pooled.approve(late)
    assert pooled.wait(late).ok
    assert pooled.verify().settled == 2


def test_modes_owners_and_times_come_back_even_if_the_backup_lost_them(pooled, tmp_path):
    (script := pooled.folder / "script" / "run").parent.mkdir()
    script.touch(0o755)
    digest = pooled.client.job(pooled.client.submit("python", id="queued", input=script.parent)).to_digest()
    os.chown(pooled.home.settings, 0, 10002)
    back_up(pooled.home, backup := tmp_path / "backup")
    for path in sorted(backup.rglob("*"), reverse=True):
        os.utime(path)
        os.chown(path, 1234, 1234)
        path.chmod(0o777 if path.is_dir() else 0o666)
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()

    home = Home(tmp_path / "new")
    pooled.cli("restore", backup, "--home", home.root, "--worker", "10001:10002")

    for part in PARTS:
        owners = {
            (p.stat().st_uid, p.stat().st_gid) for p in (home.root / part, *(home.root / part).rglob("*"))
        }
        assert owners == ({(0, 0), (0, 10002)} if part == "config" else {(10001, 10002)}), part
    for path in (
        *PARTS,
        "state/ledger.db",
        "state/attestation.key",
        "config/allowed_signers",
        "queue/queued",
    ):
        modes = {(root / path).stat().st_mode & ~stat.S_ISGID for root in (home.root, pooled.home.root)}
        assert len(modes) == 1, path
    assert connect(home.root).job("queued").to_digest() == digest
    assert len({(each.queue / "queued/job.json").stat().st_mtime_ns for each in (home, pooled.home)}) == 1


def test_a_restored_queue_keeps_its_order_and_its_ages(idle, tmp_path):
    def listed(home):
        return [(each.id, (home.queue / each.id).stat().st_mtime_ns) for each in connect(home.root).pending()]

    ids = [idle.submit(id=name) for name in "zamk"]
    back_up(idle.home, tmp_path / "backup")
    restore(new := Home(tmp_path / "new"), tmp_path / "backup")
    assert listed(new) == listed(idle.home) and [name for name, _ in listed(new)] == ids


def test_a_restore_names_the_requests_that_were_called_off_since_and_wait_again(pooled, tmp_path):
    def reject(job_id):
        pooled.client.reject(job_id, "no")
        eventually(lambda: pooled.client.state(job_id).phase == "refused")

    pooled.revive()
    for name in ("cancelled", "cancelled-before", "rejected", "rejected-before", "untouched"):
        pooled.submit(id=name)
    receipt = pooled.sign(pooled.fields("cancelled-before"))
    pooled.client.cancel("cancelled-before")
    reject("rejected-before")
    pooled.await_checkpoint()
    back_up(pooled.home, tmp_path / "backup")
    pooled.client.cancel("cancelled")
    reject("rejected")
    assert pooled.present(receipt).code is Code.JOB_CANCELLED
    pooled.stop()

    said = pooled.cli("restore", tmp_path / "backup").stdout

    heading = "queued, though rejected or cancelled after the backup"
    assert f"{heading}:\n  cancelled\n  rejected\nwhat the home held" in said
    assert [request.id for request in pooled.client.pending()] == ["cancelled", "rejected", "untouched"]


def test_a_restore_lists_the_images_that_the_engine_lacks(pooled, tmp_path):
    route, absent = pooled.home.route("python"), "sha256:" + "0" * 64
    route.write_text(route.read_text().replace(pooled.client.identity().routes["python"].image, absent))
    back_up(pooled.home, tmp_path / "backup")
    assert f"{absent} (route python)" in pooled.cli("restore", tmp_path / "backup").stdout
    pooled.proxy.cut()
    result = pooled.cli("restore", tmp_path / "backup", env={"DOCKER_HOST": pooled.proxy.url})
    assert "the engine could not be asked" in result.stdout


def test_a_backup_holds_what_was_withdrawn_and_no_holders_signature_or_reserve(idle, tmp_path):
    home, backup = idle.home, tmp_path / "backup"
    (home.queue / idle.submit(id="granted") / "holder.sig").write_text("void after a restore")
    home.withdrawn.mkdir(exist_ok=True)
    for path in (home.withdrawn / "unwanted", *home.reserves):
        path.touch()

    back_up(home, backup)
    restore(new := Home(tmp_path / "new"), backup)

    assert [path.name for path in backup.rglob("*") if path.name.endswith(("reserve", ".sig"))] == []
    assert sorted(os.listdir(new.queue / "granted")) == ["input", "job.json"]
    assert os.listdir(new.withdrawn) == ["unwanted"]


def test_a_queued_job_keeps_its_times_and_so_its_digest(idle, tmp_path):
    os.utime(write_files(tmp_path / "project", {"main.py": ""}) / "main.py", (1234567, 1234567))
    job = idle.client.job(idle.client.submit("python", input=tmp_path / "project"))
    back_up(idle.home, tmp_path / "backup")
    restore(Home(tmp_path / "new"), tmp_path / "backup")
    assert connect(tmp_path / "new").job(job.id) == job and job.files[0].mtime == 1234567
