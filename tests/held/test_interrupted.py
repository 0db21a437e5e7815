"""The admin's commands, between a worker's death and the end of its work on held results."""

import os

import pytest

from appliance.admin.backup import back_up
from appliance.admin.prune import prune
from appliance.admin.restore import restore
from appliance.core.codes import Code
from appliance.core.held import release_id
from appliance.core.receipt import Receipt
from appliance.evidence import outbox
from appliance.evidence.files import BadEvidence
from appliance.home.room import MIN_FREE_BYTES
from appliance.ledger.store import Ledger
from appliance.worker.record import releasing
from appliance.worker.record.encryption import EncryptedCopies
from tests.support.home import eventually
from tests.support.private import (
    ANALYSIS,
    add_private_route,
    published_results,
    release_fields,
    run_held,
)
from tests.survival.faulty import FaultyAppliance, filled, small_disk
from tests.survival.mortal import kill_at

pytestmark = pytest.mark.engine

SPENT = "after worker.boundary.Boundary._spend"


@pytest.fixture
def faulty(tmp_path):
    with small_disk() as folder, FaultyAppliance(folder, tmp_path / "log") as made:
        add_private_route(made)
        made.revive()
        yield made


def die_releasing(faulty, fields, moment):
    faulty.worker.order(kill_at, moment)
    faulty.drop(faulty.sign(fields))
    faulty.await_death(moment)


@pytest.mark.parametrize("moment", ["before worker.boundary.Boundary._spend", "renaming /commitments.json"])
def test_age_does_not_prune_results_whose_release_is_signed_and_not_yet_published(faulty, moment):
    job_id = run_held(faulty)
    assert faulty.present(faulty.sign(release_fields(faulty.home, job_id, "stdout"))).ok
    die_releasing(faulty, fields := release_fields(faulty.home, job_id, "output/table.csv"), moment)

    assert prune(faulty.home, 0, on_each=str).undecided == [job_id]

    faulty.revive()
    eventually(faulty.home.job(release_id(fields["nonce"])).verdict.exists)
    assert faulty.wait(release_id(fields["nonce"])).code is Code.RESULTS_RELEASED
    assert published_results(faulty.home, job_id).keys() == {"stdout", "output/table.csv"}
    faulty.finish()
    assert prune(faulty.home, 0, on_each=str).runs == 1


def test_a_restore_finishes_a_spent_release_and_does_not_call_it_indeterminate(faulty, tmp_path):
    job_id = run_held(faulty)
    die_releasing(faulty, release_fields(faulty.home, job_id, "stdout"), SPENT)
    back_up(faulty.home, tmp_path / "backup")

    assert restore(faulty.home, tmp_path / "backup").indeterminate == []
    assert list(published_results(faulty.home, job_id)) == ["stdout"]


def test_the_whole_log_finds_results_in_the_folder_of_a_private_job_that_never_ran(faulty, monkeypatch):
    monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0)
    with faulty.killed(SPENT):
        faulty.approve(job_id := faulty.submit(ANALYSIS, route="private"))
    verdict = faulty.wait(job_id)
    assert (verdict.code, verdict.held) == (Code.EXECUTION_NOT_STARTED, False)
    faulty.finish()
    assert faulty.verify().settled == 1

    faulty.home.job(job_id).stdout.write_text("planted")
    with pytest.raises(BadEvidence, match=f"jobs/{job_id}/stdout"):
        faulty.verify()


def test_a_release_that_cannot_fit_copies_nothing(faulty, monkeypatch):
    job_id = run_held(faulty, "for name in 'abc': open(name, 'wb').write(bytes(4 << 20))")
    receipt = Receipt.parse(release_fields(faulty.home, job_id, "output/a", "output/b", "output/c"))
    faulty.finish()
    read, ledger = [], Ledger(faulty.home, None)
    monkeypatch.setattr(releasing, "read_held", lambda _, file: read.append(file.path) or [bytes(file.size)])

    with filled(faulty.folder, but=MIN_FREE_BYTES + (10 << 20)), pytest.raises(OSError):
        releasing.publish_release(faulty.home, ledger, receipt)

    ledger.close()
    assert read == []


@pytest.mark.parametrize("by", ["the command", "the worker"])
def test_a_copy_that_a_crash_left_unfinished_goes_when_its_readers_do(faulty, by):
    moment, leaving = "after worker.record.encryption._encrypt", faulty.add_signer("leaving")
    faulty.worker.order(kill_at, moment)
    faulty.approve(job_id := faulty.submit(ANALYSIS, route="private"))
    faulty.await_death(moment)
    folder = faulty.home.job(job_id)
    assert folder.encrypted_draft.exists()

    if by == "the command":
        faulty.cli("signer", "revoke", f"{leaving}.pub")
    else:
        EncryptedCopies(faulty.home).tend([], lambda: True)

    assert sorted(os.listdir(folder.path)) == ["admission.json", "job.json", "receipt"]
