"""What an admin's command leaves when a signal ends it, and how a later command sweeps that."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from appliance.admin.access import list_datasets
from appliance.admin.datasets import add_dataset
from appliance.admin.replaced import replaced_homes
from appliance.core.codes import Code
from appliance.trust.root import read_settings
from tests.support.folders import contents
from tests.support.home import IMAGE, write_files

pytestmark = pytest.mark.engine

# The real command, which sends itself a signal when it first calls a function.
CUT = """
import os, pkgutil, sys
from appliance.cli import main
owner, _, name = sys.argv.pop(1).rpartition(".")
owner, number = pkgutil.resolve_name(owner), int(sys.argv.pop(1))
real = getattr(owner, name)
def cut(*arguments, **options):
    setattr(owner, name, real)
    os.kill(os.getpid(), number)
    return real(*arguments, **options)
setattr(owner, name, cut)
main()
"""
COPIED = "appliance.admin.datasets.sync_file_system"
BACKED_UP = "appliance.admin.backup.take_stock"


def start(appliance, function, number, *words):
    command = [sys.executable, "-c", CUT, function, str(number), *map(str, words)]
    return subprocess.Popen(command, env=appliance.environment(), stdin=subprocess.DEVNULL)


def cut(appliance, function, number, *words):
    assert start(appliance, function, number, *words).wait() in (-number, 128 + number)


@contextmanager
def under_way(appliance, function, *words):
    process = start(appliance, function, signal.SIGSTOP, *words)
    assert os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED).si_code == os.CLD_STOPPED
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
        assert process.wait() == 0


def hidden(folder):
    return sorted(path.name for path in folder.glob(".*"))


@pytest.fixture
def data(tmp_path):
    return write_files(tmp_path / "data", {"rows": "private rows"})


def test_a_terminated_copy_leaves_nothing(idle, data, tmp_path):
    cut(idle, COPIED, signal.SIGTERM, "dataset", "add", "set", data)
    cut(idle, BACKED_UP, signal.SIGTERM, "backup", tmp_path / "backup")
    assert os.listdir(idle.home.datasets) == os.listdir(tmp_path / "backup") == []


@pytest.mark.parametrize("later", ["dataset add set DATA", "prune", "backup BACKUP"])
def test_a_killed_copy_is_swept_and_one_that_is_under_way_is_not(idle, data, tmp_path, later):
    home, other = idle.home, write_files(tmp_path / "other", {"rows": "others"})
    with under_way(idle, COPIED, "dataset", "add", "other", other):
        theirs = hidden(home.datasets)
        cut(idle, COPIED, signal.SIGKILL, "dataset", "add", "set", data)
        write_files(home.datasets / ".tmp-of-an-earlier-version", {"rows": ""})
        left = hidden(home.datasets)
        idle.cli("prune", "--dry-run")
        assert hidden(home.datasets) == left and len(left) == 2 * len(theirs) + 1

        idle.cli(*({"DATA": data, "BACKUP": tmp_path / "backup"}.get(word, word) for word in later.split()))

        assert hidden(home.datasets) == theirs
    assert (hidden(home.datasets), (home.datasets / "other/files/rows").read_text()) == ([], "others")


def test_a_killed_removal_of_a_data_set_or_trial_of_a_route_is_swept(idle, data):
    add_dataset(idle.home, "set", data, sealed=False)
    words = ["route", "add", "new", "--image", IMAGE, "--", "sh"]
    cut(idle, "appliance.admin.routes.list_packages", signal.SIGKILL, *words)
    assert hidden(idle.home.state)
    idle.cli("prune")
    cut(idle, "appliance.home.guarded.discard", signal.SIGKILL, "dataset", "remove", "set")
    assert list_datasets(idle.home) == {} and os.listdir(idle.home.datasets)
    idle.cli("prune")
    assert os.listdir(idle.home.datasets) == hidden(idle.home.state) == []


def test_a_killed_backup_is_swept_by_the_next_wherever_that_goes(idle, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    cut(idle, BACKED_UP, signal.SIGKILL, "backup", first)
    assert (first / "private/attestation.key").exists()
    (first / "notes").write_text("mine")
    cut(idle, BACKED_UP, signal.SIGKILL, "backup", second)
    assert os.listdir(first) == ["notes"]

    idle.cli("backup", second)

    assert hidden(second) == []
    idle.cli("restore", second)


def test_a_backup_that_was_copied_over_a_killed_one_is_kept_and_restores(idle, tmp_path):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    idle.cli("backup", whole)
    cut(idle, BACKED_UP, signal.SIGKILL, "backup", killed)
    subprocess.run(["sh", "-c", 'rm -r "$2"/* && cp -a "$1"/. "$2"', "sh", whole, killed], check=True)
    idle.cli("restore", killed)
    assert contents(killed) == contents(whole)


def test_a_whole_backup_is_never_swept(idle, tmp_path):
    cut(idle, "appliance.admin.leftovers.remove_config", signal.SIGKILL, "backup", tmp_path / "backup")
    before = contents(tmp_path / "backup")
    idle.cli("prune")
    assert contents(tmp_path / "backup") == before
    idle.cli("restore", tmp_path / "backup")


def test_what_a_killed_restore_unpacked_is_gone_once_a_restore_has_finished(idle, data, tmp_path):
    add_dataset(idle.home, "set", data, sealed=False)
    job_id = idle.submit()
    idle.cli("backup", backup := tmp_path / "backup")
    for function in ("os.utime", "appliance.admin.restore._record"):
        cut(idle, function, signal.SIGKILL, "restore", backup)

    idle.cli("restore", backup)

    (old,) = replaced_homes(idle.home)
    assert (old.datasets / "set/files/rows").exists() and os.listdir(idle.home.queue) == [job_id]


@pytest.mark.parametrize("function", ["appliance.admin.migrate.write_config", "pathlib.Path.rename"])
def test_a_killed_move_is_finished_by_running_it_again_after_more_work(idle, postgres, function):
    cut(idle, function, signal.SIGKILL, "migrate", url := postgres.new_database())
    idle.start()
    ran = idle.run()
    idle.stop()

    idle.cli("migrate", url)

    assert (read_settings(idle.home).database_url, idle.home.ledger.exists()) == (url, False)
    idle.start()
    assert idle.present(idle.home.job(ran.job_id).receipt.read_bytes()).code is Code.NONCE_ALREADY_SPENT


def test_a_killed_prune_is_finished_by_the_next(idle):
    idle.submit()
    cut(idle, "appliance.home.guarded.discard", signal.SIGKILL, "prune", "--older-than", "0")
    assert hidden(idle.home.queue)
    idle.cli("prune")
    assert os.listdir(idle.home.queue) == []


def test_killed_writes_of_the_config_do_not_pile_up(idle):
    before = hidden(idle.home.config)
    for _ in range(2):
        cut(idle, "os.replace", signal.SIGKILL, "pause")
    idle.cli("pause")
    assert hidden(idle.home.config) == before
