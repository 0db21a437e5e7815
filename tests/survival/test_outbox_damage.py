"""Damaged records are published again, but never in a way that hides a ledger that was rolled back."""

import os
import shutil
from contextlib import closing

import pytest

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.verdict import Cancellation
from appliance.home.files import remove
from appliance.worker.record.refusals import Refusals
from tests.breaker.grants import Grant
from tests.breaker.in_process import InProcessAppliance, Parts
from tests.breaker.signed_job import SignedJob
from tests.climb.climber import Climber, solver
from tests.support.folders import contents
from tests.support.home import eventually
from tests.survival.faulty import FaultyAppliance
from tests.survival.test_faults import HARMS, projected

pytestmark = pytest.mark.engine


def flip_a_digit(path):
    data = path.read_bytes()
    path.write_bytes(data.replace(b"1", b"2", 1) if b"1" in data else data[::-1])


MORE_HARMS = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "edited": flip_a_digit,
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("damage")) as faulty:
        faulty.revive()
        faulty.audience = faulty.client.identity().audience
        faulty.present(faulty.home.job(faulty.run(id="ran").job_id).receipt.read_bytes())
        assert faulty.wait(Grant(faulty).open().job().id).ok
        assert (climber := Climber(faulty)).attempt(climb := climber.open(), solver(10)).accepted
        assert climber.close(climb).ok
        faulty.await_checkpoint()
        yield faulty
        assert faulty.run().ok
        faulty.audit()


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
    with InProcessAppliance(tmp_path, pool_size=0) as in_process:
        assert in_process.present(in_process.sign(in_process.fields(in_process.submit()))).ok
        publisher, whole = in_process.parts.recorder.publisher, in_process.home.entries.read_bytes()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                publisher, "_write_log", lambda *_, **__: in_process.home.entries.write_bytes(whole[:10])
            )
            publisher.publish()
        publisher.publish()
        assert in_process.home.entries.read_bytes() == whole


@pytest.mark.parametrize("name", ["entries", "hashes", "checkpoint", "metrics"])
def test_nothing_is_spent_once_a_file_of_the_log_cannot_be_mended(tmp_path, name):
    with InProcessAppliance(tmp_path, pool_size=0) as in_process:
        assert in_process.present(in_process.sign(in_process.fields(in_process.submit()))).ok
        receipt, path = (
            in_process.sign(in_process.fields(in_process.submit())),
            getattr(in_process.home, name),
        )
        path.unlink()
        path.mkdir()
        for _ in range(2):
            with pytest.raises(Unavailable):
                in_process.present(receipt)

        path.rmdir()
        assert in_process.present(receipt).ok


def test_nothing_is_spent_while_what_a_dead_worker_recorded_cannot_be_published(tmp_path):
    with (
        InProcessAppliance(tmp_path, pool_size=0) as in_process,
        closing(Parts(in_process.home, "dead")) as dead,
    ):
        assert in_process.present(in_process.sign(in_process.fields(in_process.submit()))).ok
        receipt, other = in_process.sign(in_process.fields(in_process.submit())), in_process.submit()
        (obstacle := in_process.home.job(other).path).touch()
        dead.recorder.publisher.publish = lambda: None
        dead.present(in_process.sign(in_process.fields(other, audience="elsewhere")))
        with pytest.raises(Unavailable, match="nothing can be published"):
            in_process.present(receipt)

        obstacle.unlink()
        assert in_process.present(receipt).ok


def test_a_job_that_runs_just_after_the_log_is_deleted_leaves_it_whole(served):
    log, receipt = served.home.entries.read_bytes(), served.sign(served.fields(served.submit()))
    # In one step, or the worker could be filling it again while it is emptied.
    served.home.log.rename(served.folder / "deleted")
    served.drop(receipt, "after.receipt")
    eventually(lambda: not (served.home.inbox / "after.receipt").exists())
    assert served.home.entries.read_bytes().startswith(log)


@pytest.fixture(scope="module")
def rolled_back(tmp_path_factory):
    """An appliance whose ledger has forgotten one run, that run's job, and the checkpoint from before it."""
    with InProcessAppliance(tmp_path_factory.mktemp("rollback"), pool_size=0) as in_process:
        assert in_process.present(SignedJob(in_process).signed()).ok
        in_process.parts.close()
        earlier, checkpoint = in_process.home.ledger.read_bytes(), in_process.home.checkpoint.read_bytes()
        in_process.parts = Parts(in_process.home)
        signed_job = SignedJob(in_process)
        assert in_process.present(signed_job.signed()).ok
        in_process.parts.close()
        in_process.home.ledger.write_bytes(earlier)
        shutil.copytree(in_process.home.outbox, in_process.folder / "outbox")
        in_process.parts = Parts(in_process.home)
        yield in_process, signed_job, checkpoint


@pytest.mark.parametrize("survivor", ["entries", "hashes", "jobs"])
@pytest.mark.parametrize("checkpoint", ["missing", "all zeros", "stale"])
def test_whatever_survives_exposes_a_rollback_and_nothing_is_rewritten(rolled_back, checkpoint, survivor):
    in_process, signed_job, stale = rolled_back
    home = in_process.home
    in_process.parts.close()
    remove(home.outbox)
    shutil.copytree(in_process.folder / "outbox", home.outbox)
    HARMS.get(checkpoint, lambda path: path.write_bytes(stale))(home.checkpoint)
    for part in {"entries", "hashes", "jobs"} - {survivor}:
        remove(getattr(home, part))
    before = {part: contents(part) for part in (home.log, home.jobs)}
    in_process.parts = Parts(home)

    for mend in (in_process.parts.recorder.publisher.publish, in_process.parts.recorder.publisher.patrol):
        with pytest.raises(Refusal, match="LEDGER_DAMAGED: the ledger does not extend"):
            mend()
    assert {part: contents(part) for part in before} == before
    assert in_process.present(signed_job.signed()).code is Code.LEDGER_DAMAGED


def test_a_revocation_that_the_ledger_has_forgotten_is_not_rebuilt_away(tmp_path):
    with InProcessAppliance(tmp_path, pool_size=0) as in_process:
        grant = Grant(in_process).open()
        in_process.parts.close()
        earlier, in_process.parts = in_process.home.ledger.read_bytes(), Parts(in_process.home)
        Refusals(in_process.home, in_process.parts.recorder).cancel(
            Cancellation(job_id=grant.id, by="x"), "x"
        )
        in_process.parts.close()
        in_process.home.ledger.write_bytes(earlier)
        remove(in_process.home.log)
        in_process.parts = Parts(in_process.home)
        with pytest.raises(Refusal, match=r"LEDGER_DAMAGED.*revoked\.json"):
            in_process.parts.recorder.publisher.publish()
