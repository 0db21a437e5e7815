"""A ledger that may have forgotten a spend refuses everything."""

import os
import shutil
from contextlib import contextmanager

import pytest

from appliance.home.files import remove
from appliance.ledger.store import Ledger
from appliance.worker.boundary import Boundary
from tests.breaker.in_process import InProcessAppliance, Parts
from tests.breaker.signed_job import SignedJob

pytestmark = pytest.mark.engine


@contextmanager
def stopped(in_process):
    in_process.parts.close()
    yield
    in_process.parts = Parts(in_process.home)


def put_back(in_process, copy):
    with stopped(in_process):
        for path in in_process.home.state.glob("ledger.db*"):
            remove(path)
        shutil.copy(in_process.folder / copy, in_process.home.ledger)


def new_and_empty(home):
    home.ledger.unlink()
    home.checkpoint.rename(aside := home.log / "aside")
    ledger = Ledger(home)
    ledger.create()
    ledger.close()
    aside.rename(home.checkpoint)


DAMAGE = {
    "deleted": lambda home: home.ledger.unlink(),
    "emptied": lambda home: os.truncate(home.ledger, 0),
    "truncated": lambda home: os.truncate(home.ledger, home.ledger.stat().st_size // 2),
    "overwritten": lambda home: home.ledger.write_bytes(b"junk" * 100),
    "rolled back": lambda home: os.replace(shutil.copy(home.root.parent / "before", home.state), home.ledger),
    "made anew": new_and_empty,
}


@pytest.fixture(scope="module")
def used(tmp_path_factory, pool_size):
    """An appliance, a job that has run on it, and copies of the ledger from before and after that."""
    with InProcessAppliance(tmp_path_factory.mktemp("damage"), pool_size=pool_size) as in_process:
        ran = SignedJob(in_process)
        with stopped(in_process):
            shutil.copy(in_process.home.ledger, in_process.folder / "before")
        assert in_process.present(ran.signed()).ok
        with stopped(in_process):
            shutil.copy(in_process.home.ledger, in_process.folder / "after")
        yield in_process, ran


def assert_nothing_runs(in_process, ran, launches):
    fresh = SignedJob(in_process)
    try:
        verdicts = [in_process.present(signed_job.signed()) for signed_job in (ran, fresh)]
    finally:
        if in_process.workers:
            in_process.stop()
        put_back(in_process, "after")
    assert [(verdict.code, verdict.step) for verdict in verdicts] == [("LEDGER_DAMAGED", 8)] * 2
    assert "restore" in verdicts[0].detail
    assert (launches.of(ran.id), launches.of(fresh.id), fresh.stdout()) == (1, 0, None)
    assert (in_process.is_spent(ran.fields["nonce"]), in_process.is_spent(fresh.fields["nonce"])) == (
        True,
        False,
    )


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_ledger_damaged_while_stopped_refuses_a_replay_and_a_new_receipt(used, launches, damage):
    in_process, ran = used
    with stopped(in_process):
        damage(in_process.home)
    assert_nothing_runs(in_process, ran, launches)


@pytest.mark.parametrize("name", ["deleted", "emptied", "truncated", "rolled back"])
def test_a_ledger_damaged_while_open_refuses_them_too(used, launches, name):
    in_process, ran = used
    assert in_process.parts.health(None).code is None
    DAMAGE[name](in_process.home)
    assert_nothing_runs(in_process, ran, launches)


def test_a_worker_starts_without_its_ledger_says_so_and_makes_no_new_one(used, launches):
    in_process, ran = used
    with stopped(in_process):
        in_process.home.ledger.unlink()
    in_process.start()
    assert "LEDGER_DAMAGED" in in_process.heartbeat().problems["ledger"]
    assert not in_process.home.ledger.exists()
    assert_nothing_runs(in_process, ran, launches)


def test_without_the_published_checkpoint_a_rolled_back_ledger_runs_a_replay(tmp_path, launches, monkeypatch):
    with InProcessAppliance(tmp_path, pool_size=0) as in_process:
        signed_job = SignedJob(in_process)
        shutil.copy(in_process.home.ledger, tmp_path / "before")
        assert in_process.present(signed_job.signed()).ok
        put_back(in_process, "before")
        monkeypatch.setattr(Ledger, "_check_extends", lambda *_: None)
        monkeypatch.setattr(Boundary, "_must_stop", lambda *_: False)

        assert in_process.present(signed_job.signed()).step == 10
        assert launches.of(signed_job.id) == 2
