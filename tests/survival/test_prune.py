"""`prune`."""

import os
from unittest.mock import Mock

import pytest

from appliance.admin import control
from appliance.admin import prune as pruning
from appliance.admin.access import alone
from appliance.admin.backup import back_up
from appliance.admin.prune import prune
from appliance.admin.restore import restore
from appliance.core.codes import ApplianceError, Code
from appliance.home.layout import Home
from tests.climb.climber import Climber, solver
from tests.gateway.night import Night
from tests.support.folders import contents
from tests.support.home import eventually
from tests.survival.faulty import HELD, verify

pytestmark = pytest.mark.engine


def pruned_by(home, seconds=0):
    ids = []
    prune(home, seconds, on_each=ids.append)
    return set(ids)


def test_prune_frees_a_run_s_files_and_keeps_its_records_and_its_spend(pooled, tmp_path):
    pooled.revive()
    folder = pooled.home.job(job_id := pooled.run("open('/output/large', 'wb').write(bytes(1 << 20))").job_id)
    running = pooled.begin(HELD)
    pooled.await_clearing()
    before = contents(pooled.home.log), contents(folder.path)

    assert pooled.cli("prune").stdout == pooled.cli("prune", "--older-than", "1h").stdout == ""
    assert pooled.cli("prune", "--older-than", "1", check=False).returncode == 2
    rehearsal = pooled.cli("prune", "--older-than", "0", "--dry-run")
    assert (rehearsal.stdout, contents(folder.path)) == (f"{job_id}\n", before[1])
    assert "would free 1 MiB of 1 runs" in rehearsal.stderr
    assert pruned_by(pooled.home) == {job_id}
    assert pruned_by(pooled.home) == set()

    kept = {"admission.json", "attestation.json", "job.json", "pruned", "receipt", "verdict.json"}
    assert set(os.listdir(folder.path)) == kept and contents(pooled.home.log) == before[0]
    assert pooled.stdout(running) == "begun\n" and pooled.verify().pruned == 1
    assert pooled.present(folder.receipt.read_bytes()).code is Code.NONCE_ALREADY_SPENT
    assert back_up(pooled.home, tmp_path / "backup").damaged == []
    restore(Home(tmp_path / "new"), tmp_path / "backup")
    assert verify(tmp_path / "new").pruned == 1


def test_prune_leaves_an_open_climb_whole_and_of_a_closed_one_the_plan_and_the_winner(pooled, monkeypatch):
    home = pooled.home
    pooled.revive()
    climb = (climber := Climber(pooled)).open(sealed=climber.sealed())
    loser, winner = (climber.attempt(climb, solver(right)).job_id for right in (9, 20))
    pooled.finish()
    request = pooled.client.submit(climb, kind="close")
    assert pruned_by(home) == set()

    pooled.revive()
    assert pooled.wait(request).confirmation.result == "CONFIRMED"
    pooled.finish()
    monkeypatch.setattr(pruning, "_closing", search := Mock(wraps=pruning._closing))
    assert pruned_by(home, 3600) == set() and search.call_count == 1
    runs = {record.job_id for record in pooled.records() if getattr(record, "run_for", None)}
    assert (home.scoring / request / ".units").exists()
    assert len(runs) == 4 and pruned_by(home) == {loser, f"scoring/{winner}", f"scoring/{request}", *runs}

    assert not home.job(loser).input.exists() and os.listdir(home.scoring) == []
    assert pooled.client.fetch(climb, pooled.folder / "winner") == ["main.py"]
    assert "CONFIRMED" in pooled.cli("climb", "show", climb).stdout
    assert pooled.verify().pruned == 1 + len(runs)


def test_prune_clears_the_queue_of_all_but_what_the_worker_has_yet_to_answer(idle, tmp_path):
    queue = idle.home.queue
    stale, approved = idle.submit(), idle.submit()
    idle.approve(approved)
    os.utime(queue / stale, (2**33, 2**33))
    plan = (climber := Climber(idle)).plan()
    idle.approve(plan)
    candidate, stray = climber.send(plan, solver(1)), climber.send("no-such-climb", solver(1))
    (outside := tmp_path / "outside").mkdir()
    (outside / "precious").touch()
    (queue / "link").symlink_to(outside)
    for name in (".tmp-being-submitted", ".upload-the-gateway's", ".spent-undeletable"):
        (queue / name).mkdir()
    folder = os.open(queue / stale, os.O_RDONLY)
    for _ in range(3000):
        os.mkdir("deep", dir_fd=folder)
        folder, parent = os.open("deep", os.O_RDONLY, dir_fd=folder), folder
        os.close(parent)
    os.close(folder)

    assert pruned_by(idle.home, 3600) == {"queue/.spent-undeletable"}
    assert pruned_by(idle.home) == {f"queue/{name}" for name in (stale, stray, "link")}
    assert set(os.listdir(queue)) == {
        approved,
        plan,
        candidate,
        ".tmp-being-submitted",
        ".upload-the-gateway's",
    }
    assert (outside / "precious").exists()


def test_prune_does_not_run_under_a_backup(idle):
    with alone(idle.home), pytest.raises(ApplianceError, match="is under way"):
        pruned_by(idle.home)


def test_prune_leaves_a_job_that_waits_under_a_grant(idle):
    granted, pending = idle.submit(), idle.submit()
    (idle.home.queue / granted / "holder.sig").write_text("the worker's to judge")
    assert pruned_by(idle.home) == {f"queue/{pending}"}


def test_prune_frees_a_granted_job_and_keeps_the_grant_which_the_admin_can_still_revoke(pooled):
    home = pooled.home
    pooled.revive()
    night = Night(pooled, pooled.client, "night")
    assert pooled.wait(night.submit("first")).ok
    pooled.finish()
    records = contents(home.job("night").path), contents(home.grants)

    assert pruned_by(home) == {"first"}
    assert (contents(home.job("night").path), contents(home.grants)) == records

    assert "the grant is revoked" in control.cancel(home, "night")
    pooled.revive()
    eventually(home.grant("night").revoked.exists)
    assert pooled.wait(night.submit("late")).code is Code.GRANT_REVOKED
    assert control.cancel(home, "night") == "the grant was already revoked"
    assert pooled.verify().pruned == 1
