"""The admin is root, and nothing that others leave in the home's folders turns that against the host."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from appliance.admin import backup as backing_up
from appliance.admin import control, doctor, health, setup
from appliance.admin import restore as restoring
from appliance.admin.access import hand_over, republish
from appliance.admin.backup import back_up
from appliance.admin.check import check_receipt
from appliance.admin.datasets import add_dataset
from appliance.admin.migrate import move_ledger
from appliance.admin.prune import prune
from appliance.admin.restore import restore
from appliance.core.codes import ApplianceError
from appliance.gateway.tokens import add_token, list_tokens, revoke_token
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.home.tree import open_folder
from tests.support.folders import contents
from tests.support.home import Appliance, write_files

pytestmark = pytest.mark.engine

SECRET = b"root's alone"
WORKER = (1234, 5678)


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A stopped home that has run the job `early` and holds the data set `set`."""
    with Appliance(folder := tmp_path_factory.mktemp("used"), pool_size=0) as made:
        made.start()
        assert made.run("open('/output/answer', 'w').write('42')", id="early").ok
        made.stop()
        add_dataset(made.home, "set", write_files(folder / "set", {"a": "1"}), sealed=False)
        made.submit(id="queued")
        back_up(made.home, folder / "backup")
    return folder


@pytest.fixture
def home(used, tmp_path):
    """A copy of it that belongs to a worker who is not root."""
    shutil.copytree(used / "home", tmp_path / "home")
    setup.make_folders(home := Home(tmp_path / "home"), WORKER)
    hand_over(home, home.state, home.outbox)
    return home


@pytest.fixture
def outside(tmp_path):
    """A folder of root's, with names that the admin's commands use. It must end the test as it began."""
    names = ("precious", "answer", "stdout", "early/precious", "input/precious", "reserve", "worker.json")
    folder = write_files(tmp_path / "outside", dict.fromkeys(names, SECRET))

    def look():
        found = {path: path.lstat() for path in (folder, *folder.rglob("*"))}
        return contents(folder), {path: (s.st_uid, s.st_gid, s.st_mode) for path, s in found.items()}

    before = look()
    yield folder
    assert look() == before


def link(path, target):
    remove(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def pipe(path):
    remove(path)
    os.mkfifo(path)


def run_prune(home):
    return prune(home, 0, on_each=str)


def add_set(home):
    add_dataset(home, "new", write_files(home.root.parent / "new", {"b": "2"}), sealed=False)


def run_backup(home):
    return back_up(home, home.root.parent / "copy")


@pytest.mark.parametrize(
    ("path", "target", "command"),
    [
        ("state/cancelled", ".", lambda home: control.cancel(home, "queued")),
        ("state/cancelled/queued", "precious", lambda home: control.cancel(home, "queued")),
        ("state/datasets", ".", add_set),
        ("state/datasets", ".", run_backup),
        ("state/cancelled", ".", run_backup),
        ("state/attestation.key", "precious", run_backup),
        ("state/ledger.db", "precious", lambda home: check_receipt(home, None)),
        ("state/upkeep.lock", "nologin", run_prune),
        (
            "state/serve.lock",
            "nologin",
            lambda home: move_ledger(home, "postgresql://nobody@127.0.0.1:1/none"),
        ),
        ("outbox/jobs", ".", run_prune),
        ("outbox/appliance.json", "precious", republish),
        ("state/identity.lock", "nologin", republish),
    ],
)
def test_a_link_where_the_admin_works_is_refused_by_name(home, outside, path, target, command):
    link(home.root / path, outside / target)
    with pytest.raises(ApplianceError, match=rf"{path}'?:? is (a link|not a regular file)"):
        command(home)


@pytest.mark.parametrize(
    "path", ["state/attestation.key", "outbox/log/checkpoint", "state/datasets/set/dataset.json"]
)
def test_a_pipe_or_a_vast_file_stops_a_backup_at_once(home, path):
    pipe(home.root / path)
    with pytest.raises(ApplianceError, match="is not a regular file"):
        run_backup(home)
    remove(home.root / path)
    with (home.root / path).open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(ApplianceError, match=r"too long|is longer than"):
        run_backup(home)


def test_a_pipe_does_not_hang_doctor_or_drain(home):
    for path in (home.workers / "worker.json", home.key):
        pipe(path)
    assert health.workers(home) == []
    assert [f.level for f in doctor.examine(home) if "attestation.key is not a regular" in f.text] == ["FAIL"]


def test_prune_deletes_and_marks_nothing_through_a_link_and_goes_on(home, outside):
    link(home.scoring, outside)
    link(home.queue / "link", outside)
    pruned = run_prune(home)
    assert "state/scoring': is a link" in pruned.faults[0] and os.listdir(home.queue) == []

    remove(home.scoring)
    link(home.job("early").pruned, outside / "nologin")
    assert "pruned': is a link" in run_prune(home).faults[0]

    remove(home.job("early").pruned)
    link(home.job("early").input, outside)
    pipe(home.job("early").stdout)
    assert run_prune(home).runs == 1 and not os.path.lexists(home.job("early").input)


def test_prune_deletes_nothing_outside_when_a_runs_folder_is_swapped_as_it_works(home, outside, monkeypatch):
    def swap_then_sync(descriptor, sync=os.fsync):
        if home.job("early").pruned.exists():
            home.job("early").path.rename(home.jobs / ".moved")
            link(home.job("early").path, outside)
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", swap_then_sync)
    assert "early': is a link" in run_prune(home).faults[0]


@pytest.mark.parametrize(
    ("path", "target", "damaged"),
    [
        ("outbox/jobs/early/output", ".", ["early"]),
        ("outbox/jobs/early/input", "input", ["early"]),
        ("state/scoring/early", "early", ["early"]),
        ("state/datasets/set/files", ".", ["the data set set"]),
        ("outbox/log/unsigned.jsonl", "precious", []),
        ("outbox/refusals/queued.json", "precious", []),
        ("queue/queued/input", "input", []),
    ],
)
def test_a_backup_copies_nothing_through_a_link(home, outside, path, target, damaged):
    link(home.root / path, outside / target)
    assert run_backup(home).damaged == damaged
    assert SECRET not in contents(home.root.parent / "copy").values()


def test_sparse_files_neither_fill_a_backup_nor_stop_it(home, monkeypatch):
    monkeypatch.setattr(backing_up, "MAX_INPUT_BYTES", 3 << 20)
    for name in ("sparse-1", "sparse-2"):
        shutil.copytree(home.queue / "queued", entry := home.queue / name)
        (entry / "job.json").write_text((entry / "job.json").read_text().replace('"queued"', f'"{name}"'))
        os.truncate(entry / "input/main.py", 2 << 20)
    os.truncate(home.job("early").output / "answer", 1 << 40)

    made = run_backup(home)

    assert (made.left_out, made.damaged) == (["sparse-2"], ["early"])
    assert sorted(os.listdir(home.root.parent / "copy/queue")) == ["queued", "sparse-1"]


def test_hand_over_gives_away_no_file_that_has_another_name(home, outside):
    os.link(outside / "precious", home.state / "second-name")
    link(home.outbox / "link", outside)
    (made := home.state / "made").touch()
    hand_over(home, home.state, home.outbox)
    assert made.stat().st_uid == WORKER[0]


@pytest.mark.parametrize("path", ["outbox/log", "state/datasets", "state/publish.lock"])
def test_init_writes_through_no_link_in_a_home_that_its_worker_has_emptied(home, outside, path):
    for each in (home.identity, home.checkpoint, home.ledger):
        each.unlink()
    link(home.root / path, outside)
    with pytest.raises(ApplianceError, match=f"{path}' is a link"):
        setup.init(home, WORKER)


@pytest.mark.parametrize("path", ["state/identity.lock", "state/publish.lock"])
def test_a_restore_sets_aside_a_link_in_the_place_of_a_publishers_lock(used, home, outside, path):
    link(home.root / path, outside / "precious")
    restored = restore(home, used / "backup", WORKER)
    assert restored.audience in home.identity.read_text()
    assert not (home.root / path).is_symlink()


def test_no_home_is_made_where_others_could_have_put_its_parts(used, outside, tmp_path):
    (root := tmp_path / "sticky").mkdir()
    root.chmod(0o1777)
    link(root / "queue", outside)
    for command in (lambda home: setup.init(home, WORKER), lambda home: restore(home, used / "backup")):
        with pytest.raises(ApplianceError, match="can be written by others than root"):
            command(Home(root))


def test_the_worker_can_change_nothing_while_a_restore_writes(used, home, outside, monkeypatch):
    pipe(home.entries)
    link(home.state / ".replaced-planted/config", outside)
    (home.state / ".replaced-piped/config").mkdir(parents=True)
    pipe(home.state / ".replaced-piped/config/revoked_keys")
    planted = []

    def plant_then_unpack(*arguments, unpack=restoring._unpack):
        for part in (home.state, home.outbox):
            with open_folder(part) as held:
                command = ["ln", "-s", outside, f"/proc/self/fd/{held}/log"]
                done = subprocess.run(command, user=WORKER[0], group=WORKER[1], pass_fds=[held])
            planted.append(done.returncode == 0)
        unpack(*arguments)

    monkeypatch.setattr(restoring, "_unpack", plant_then_unpack)
    restore(home, used / "backup", WORKER)

    assert planted == [False, False]
    assert {path.stat().st_uid for path in (home.queue, home.state, home.ledger, home.entries)} == {WORKER[0]}


def test_a_backup_that_changes_after_its_check_is_not_restored(used, home, tmp_path, monkeypatch):
    copy = shutil.copytree(used / "backup", tmp_path / "copy")

    def change_then_unpack(*arguments, unpack=restoring._unpack):
        (copy / "config/allowed_signers").write_text("another key")
        unpack(*arguments)

    monkeypatch.setattr(restoring, "_unpack", change_then_unpack)
    with pytest.raises(ApplianceError, match="allowed_signers' changed while it was being restored"):
        restore(home, copy)
    assert not home.allowed_signers.exists() and not home.ledger.exists()


def test_a_data_set_is_written_nowhere_else_when_its_folder_is_swapped_midway(home, outside, tmp_path):
    def swap(done, total):
        if not done:
            (draft,) = filter(Path.is_dir, home.datasets.glob(".*"))
            draft.rename(home.state / "moved")
            draft.symlink_to(outside)

    source = write_files(tmp_path / "source", {"b": "2"})
    add_dataset(home, "new", source, sealed=False, progress=swap)
    stored = home.datasets / "new/files/b"
    assert (stored.read_text(), stored.stat().st_uid) == ("2", WORKER[0])


def test_no_reader_of_the_config_can_hold_up_a_revocation(home):
    add_token(home, "agent", "agent")
    readable = [path for path in (home.config, *home.config.iterdir()) if path.stat().st_mode & 0o044]
    held = [os.open(path, os.O_RDONLY) for path in readable]
    for descriptor in held:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    revoke_token(home, "agent")
    assert list_tokens(home) == []
    for descriptor in held:
        os.close(descriptor)
