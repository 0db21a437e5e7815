"""A ledger that may have forgotten a spend refuses everything."""

import os
import shutil
from contextlib import contextmanager

import pytest

from appliance.home.files import remove
from appliance.ledger.store import Ledger
from appliance.worker.boundary import Boundary
from tests.breaker.bench import Bench, Parts
from tests.breaker.trial import Trial


@contextmanager
def stopped(bench):
    bench.parts.close()
    yield
    bench.parts = Parts(bench.home)


def put_back(bench, copy):
    with stopped(bench):
        for path in bench.home.state.glob("ledger.db*"):
            remove(path)
        shutil.copy(bench.folder / copy, bench.home.ledger)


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
    """A bench, a trial that has run on it, and copies of the ledger from before and after that."""
    with Bench(tmp_path_factory.mktemp("damage"), pool_size=pool_size) as bench:
        ran = Trial(bench)
        with stopped(bench):
            shutil.copy(bench.home.ledger, bench.folder / "before")
        assert bench.present(ran.signed()).ok
        with stopped(bench):
            shutil.copy(bench.home.ledger, bench.folder / "after")
        yield bench, ran


def assert_nothing_runs(bench, ran, launches):
    fresh = Trial(bench)
    try:
        verdicts = [bench.present(trial.signed()) for trial in (ran, fresh)]
    finally:
        if bench.workers:
            bench.stop()
        put_back(bench, "after")
    assert [(verdict.code, verdict.step) for verdict in verdicts] == [("LEDGER_DAMAGED", 8)] * 2
    assert "restore" in verdicts[0].detail
    assert (launches.of(ran.id), launches.of(fresh.id), fresh.stdout()) == (1, 0, None)
    assert (bench.is_spent(ran.fields["nonce"]), bench.is_spent(fresh.fields["nonce"])) == (True, False)


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_ledger_damaged_while_stopped_refuses_a_replay_and_a_new_receipt(used, launches, damage):
    bench, ran = used
    with stopped(bench):
        damage(bench.home)
    assert_nothing_runs(bench, ran, launches)


@pytest.mark.parametrize("name", ["deleted", "emptied", "truncated", "rolled back"])
def test_a_ledger_damaged_while_open_refuses_them_too(used, launches, name):
    bench, ran = used
    assert bench.parts.health(None).code is None
    DAMAGE[name](bench.home)
    assert_nothing_runs(bench, ran, launches)


def test_a_worker_starts_without_its_ledger_says_so_and_makes_no_new_one(used, launches):
    bench, ran = used
    with stopped(bench):
        bench.home.ledger.unlink()
    bench.start()
    assert "LEDGER_DAMAGED" in bench.heartbeat().problems["ledger"]
    assert not bench.home.ledger.exists()
    assert_nothing_runs(bench, ran, launches)


def test_without_the_published_checkpoint_a_rolled_back_ledger_runs_a_replay(tmp_path, launches, monkeypatch):
    with Bench(tmp_path, pool_size=0) as bench:
        trial = Trial(bench)
        shutil.copy(bench.home.ledger, tmp_path / "before")
        assert bench.present(trial.signed()).ok
        put_back(bench, "before")
        monkeypatch.setattr(Ledger, "_check_extends", lambda *_: None)
        monkeypatch.setattr(Boundary, "_is_settled", lambda *_: False)

        assert bench.present(trial.signed()).step == 10
        assert launches.of(trial.id) == 2
