"""Damaged records are published again, but never in a way that hides a ledger that was rolled back."""

import os
import shutil
from contextlib import closing

import pytest

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.verdict import Cancellation
from appliance.home.files import remove
from appliance.worker.record.refusals import Refusals
from tests.breaker.bench import Bench, Parts
from tests.breaker.grants import Grant
from tests.breaker.trial import Trial
from tests.climb.lab import Lab, solver
from tests.support.folders import contents
from tests.support.home import eventually
from tests.survival.rig import Rig
from tests.survival.test_faults import HARMS, projected


def flip_a_digit(path):
    data = path.read_bytes()
    path.write_bytes(data.replace(b"1", b"2", 1) if b"1" in data else data[::-1])


MORE_HARMS = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "edited": flip_a_digit,
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("damage")) as rig:
        rig.revive()
        rig.audience = rig.client.identity().audience
        rig.present(rig.home.job(rig.run(id="ran").job_id).receipt.read_bytes())
        assert rig.wait(Grant(rig).open().job().id).ok
        assert (lab := Lab(rig)).attempt(climb := lab.open(), solver(10)).accepted
        assert lab.close(climb).ok
        rig.await_checkpoint()
        yield rig
        assert rig.run().ok
        rig.audit()


def read(path):
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


@pytest.mark.parametrize("name", HARMS | MORE_HARMS)
def test_a_running_worker_mends_every_record_byte_for_byte(served, name):
    home = served.home
    others = {home.metrics, home.unsigned, home.checkpoint, home.workers / "worker.json"}
    whole = {path: path.read_bytes() for path in projected(home) if path not in others}
    assert {home.entries, home.hashes, home.job("ran").verdict, home.job("ran").refusal} < whole.keys()

    for path in whole:
        (HARMS | MORE_HARMS)[name](path)

    eventually(lambda: {path: read(path) for path in whole} == whole, "the records to be mended", 120)


@pytest.mark.parametrize("name", ["empty", "all zeros", "missing", "cut short"])
def test_a_lost_checkpoint_is_signed_again(served, name):
    checkpoint = served.home.checkpoint.read_bytes()
    (HARMS | MORE_HARMS)[name](served.home.checkpoint)
    eventually(lambda: read(served.home.checkpoint) == checkpoint, "the checkpoint")


def test_a_log_that_is_cut_short_while_it_is_being_published_is_mended_by_the_next_publishing(tmp_path):
    with Bench(tmp_path, pool_size=0) as bench:
        assert bench.present(bench.sign(bench.fields(bench.submit()))).ok
        publisher, whole = bench.parts.recorder.publisher, bench.home.entries.read_bytes()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                publisher, "_write_log", lambda *_, **__: bench.home.entries.write_bytes(whole[:10])
            )
            publisher.publish()
        publisher.publish()
        assert bench.home.entries.read_bytes() == whole


@pytest.mark.parametrize("name", ["entries", "hashes", "checkpoint", "metrics"])
def test_nothing_is_spent_once_a_file_of_the_log_cannot_be_mended(tmp_path, name):
    with Bench(tmp_path, pool_size=0) as bench:
        assert bench.present(bench.sign(bench.fields(bench.submit()))).ok
        receipt, path = bench.sign(bench.fields(bench.submit())), getattr(bench.home, name)
        path.unlink()
        path.mkdir()
        bench.parts.boundary.stopping.set()  # Or after a spend it would wait for ever.
        for _ in range(2):
            with pytest.raises(Unavailable):
                bench.present(receipt)

        path.rmdir()
        assert bench.present(receipt).ok


def test_nothing_is_spent_while_what_a_dead_worker_recorded_cannot_be_published(tmp_path):
    with Bench(tmp_path, pool_size=0) as bench, closing(Parts(bench.home, "dead")) as dead:
        assert bench.present(bench.sign(bench.fields(bench.submit()))).ok
        receipt, other = bench.sign(bench.fields(bench.submit())), bench.submit()
        (obstacle := bench.home.job(other).path).touch()
        dead.recorder.publisher.publish = lambda: None
        dead.present(bench.sign(bench.fields(other, audience="elsewhere")))
        bench.parts.boundary.stopping.set()
        with pytest.raises(Unavailable, match="nothing can be published"):
            bench.present(receipt)

        obstacle.unlink()
        assert bench.present(receipt).ok


def test_a_job_that_runs_just_after_the_log_is_deleted_leaves_it_whole(served):
    log, receipt = served.home.entries.read_bytes(), served.sign(served.fields(served.submit()))
    # In one step, or the worker could be filling it again while it is emptied.
    served.home.log.rename(served.folder / "deleted")
    served.drop(receipt, "after.receipt")
    eventually(lambda: not (served.home.inbox / "after.receipt").exists())
    assert served.home.entries.read_bytes().startswith(log)


@pytest.fixture(scope="module")
def rolled_back(tmp_path_factory):
    """A bench whose ledger has forgotten one run, that run's trial, and the checkpoint from before it."""
    with Bench(tmp_path_factory.mktemp("rollback"), pool_size=0) as bench:
        assert bench.present(Trial(bench).signed()).ok
        bench.parts.close()
        earlier, checkpoint = bench.home.ledger.read_bytes(), bench.home.checkpoint.read_bytes()
        bench.parts = Parts(bench.home)
        trial = Trial(bench)
        assert bench.present(trial.signed()).ok
        bench.parts.close()
        bench.home.ledger.write_bytes(earlier)
        shutil.copytree(bench.home.outbox, bench.folder / "outbox")
        bench.parts = Parts(bench.home)
        yield bench, trial, checkpoint


@pytest.mark.parametrize("survivor", ["entries", "hashes", "jobs"])
@pytest.mark.parametrize("checkpoint", ["missing", "all zeros", "stale"])
def test_whatever_survives_exposes_a_rollback_and_nothing_is_rewritten(rolled_back, checkpoint, survivor):
    bench, trial, stale = rolled_back
    home = bench.home
    bench.parts.close()
    remove(home.outbox)
    shutil.copytree(bench.folder / "outbox", home.outbox)
    HARMS.get(checkpoint, lambda path: path.write_bytes(stale))(home.checkpoint)
    for part in {"entries", "hashes", "jobs"} - {survivor}:
        remove(getattr(home, part))
    before = {part: contents(part) for part in (home.log, home.jobs)}
    bench.parts = Parts(home)

    for mend in (bench.parts.recorder.publisher.publish, bench.parts.recorder.publisher.patrol):
        with pytest.raises(Refusal, match="LEDGER_DAMAGED: the ledger does not extend"):
            mend()
    assert {part: contents(part) for part in before} == before
    assert bench.present(trial.signed()).code is Code.LEDGER_DAMAGED


def test_a_revocation_that_the_ledger_has_forgotten_is_not_rebuilt_away(tmp_path):
    with Bench(tmp_path, pool_size=0) as bench:
        grant = Grant(bench).open()
        bench.parts.close()
        earlier, bench.parts = bench.home.ledger.read_bytes(), Parts(bench.home)
        Refusals(bench.home, bench.parts.recorder).cancel(Cancellation(job_id=grant.id, by="x"), "x")
        bench.parts.close()
        bench.home.ledger.write_bytes(earlier)
        remove(bench.home.log)
        bench.parts = Parts(bench.home)
        with pytest.raises(Refusal, match=r"LEDGER_DAMAGED.*revoked\.json"):
            bench.parts.recorder.publisher.publish()
