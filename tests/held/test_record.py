"""What was recorded with the spend decides, through crashes, damage and later changes to the data set."""

import json
import shutil

import pytest

from appliance.core.held import release_id
from appliance.home.room import MIN_FREE_BYTES
from tests.climb.lab import Lab, solver
from tests.support.home import eventually
from tests.support.private import (
    READ,
    TABLE,
    add_private_route,
    await_held,
    leaks,
    published_results,
    release_fields,
    run_held,
)
from tests.survival.mortal import kill_at
from tests.survival.rig import HELD, Rig, filled, small_disk


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("record")) as made:
        add_private_route(made)
        made.revive()
        yield made


@pytest.mark.parametrize(
    "moment",
    [
        "after ledger.transaction.Transaction.spend",
        "after worker.boundary.Boundary._spend",
        "renaming /commitments.json",
        "renaming /stdout",
        "after ledger.transaction.Transaction.settle",
        "renaming /verdict.json",
    ],
)
def test_a_release_that_a_crash_cuts_short_is_finished_once(rig, moment):
    job_id = run_held(rig)
    fields = release_fields(rig.home, job_id, "stdout", "output/table.csv")
    with rig.killed(moment):
        rig.drop(rig.sign(fields))
    eventually(rig.home.job(release_id(fields["nonce"])).verdict.exists)
    assert published_results(rig.home, job_id) == {
        "stdout": b"counted 1\n",
        "output/table.csv": TABLE.encode(),
    }
    state = rig.client.state(job_id)
    assert ([each.code for each in state.releases], state.waits_for) == (["RESULTS_RELEASED"], None)
    assert (leaks(rig.home), list(rig.home.job(job_id).path.glob(".*")), rig.misrecorded()) == ([], [], [])
    rig.verify()


def test_lost_records_are_published_again_with_what_was_decided(rig):
    waiting, released, rejected = (run_held(rig) for _ in range(3))
    rig.present(rig.sign(release_fields(rig.home, released, "stdout")))
    rig.cli("reject", rejected, "--reason", "no")
    eventually(rig.home.job(rejected).rejection.exists)
    states = [rig.client.state(each) for each in (waiting, released, rejected)]
    rig.stop()
    shutil.rmtree(rig.home.undecided)
    shutil.rmtree(rig.home.job(released).releases)
    rig.home.job(rejected).rejection.unlink()
    rig.revive()
    eventually(lambda: [rig.client.state(each.id) for each in states] == states)
    # The marker is put back with the verdict, and goes again only after the rejection is in place.
    eventually(lambda: not (rig.home.undecided / rejected).exists(), "the rejected job's marker to go")
    assert [each.id for each in rig.client.pending() if each.id in (waiting, released, rejected)] == [waiting]


def test_damaged_results_are_never_released(rig):
    job_id = run_held(rig)
    (rig.home.held_results(job_id) / "output/table.csv").write_text(TABLE.upper())
    fields = release_fields(rig.home, job_id, "stdout", "output/table.csv")
    assert rig.present(rig.sign(fields)).code == "NO_HELD_RESULTS"
    assert (rig.is_spent(fields["nonce"]), published_results(rig.home, job_id)) == (False, {})


def test_a_run_stays_held_when_its_set_is_made_public_and_can_still_be_released(rig):
    rig.approve(job_id := rig.submit(READ + HELD + "print(secret)", route="private"))
    eventually(lambda: (path := rig.home.held_results(job_id) / "stdout").exists() and path.read_bytes())
    rig.cli("dataset", "update", "customers", "--public")
    rig.let_go()
    await_held(rig, job_id)
    assert leaks(rig.home) == []
    assert rig.run(route="private").held is False
    rig.cli("dataset", "update", "customers", "--private")
    assert rig.present(rig.sign(release_fields(rig.home, job_id, "outcome.json"))).code == "RESULTS_RELEASED"


def test_nothing_that_was_signed_as_public_runs_once_the_set_is_private(rig):
    lab = Lab(rig)
    climb = lab.open()
    rig.add_route("open", dataset=lab.dataset)
    fields = rig.fields(rig.submit(route="open"))
    # As after a crash in `dataset update`, before any route is pinned again.
    stored = rig.home.datasets / lab.dataset / "dataset.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"private": True}))

    for verdict in (rig.present(rig.sign(fields)), lab.attempt(climb, solver(20))):
        assert (verdict.code, verdict.admission_index) == ("ROUTE_MANIFEST_MISMATCH", None)
    assert lab.close(climb).code == "CLIMB_CONCLUDED"


def test_a_job_that_loses_only_what_it_took_from_a_pruned_one_can_still_be_released(rig):
    earlier = rig.run().job_id
    job_id = run_held(rig, from_jobs=[earlier])
    rig.await_clearing()
    rig.cli("prune", earlier)
    rig.home.job(job_id).encrypted.unlink()
    eventually(rig.home.job(job_id).encrypted.exists)
    assert job_id in [each.id for each in rig.client.pending()]

    rig.cli("release", job_id, "--file", "stdout", "--key", rig.key, "--yes")
    assert list(published_results(rig.home, job_id)) == ["stdout"]
    fields = release_fields(rig.home, job_id, "stderr")
    rig.cli("prune", job_id)
    assert (rig.present(rig.sign(fields)).code, published_results(rig.home, job_id)) == (
        "NO_HELD_RESULTS",
        {},
    )


@pytest.mark.parametrize(
    ("moment", "needs_room"),
    [
        ("after worker.record.recorder.publish_release", False),
        ("after worker.boundary.Boundary._spend", True),
    ],
)
def test_a_release_that_is_recovered_on_a_tight_disk_holds_up_no_other_work(tmp_path, moment, needs_room):
    with small_disk() as folder, Rig(folder, tmp_path / "log") as rig:
        add_private_route(rig)
        rig.revive()
        job_id = run_held(rig, "open('large', 'wb').write(bytes(24 << 20))")
        fields = release_fields(rig.home, job_id, "output/large")
        verdict = rig.home.job(release_id(fields["nonce"])).verdict
        rig.worker.order(kill_at, moment)
        rig.drop(rig.sign(fields))
        rig.await_death(moment)
        with filled(folder, but=MIN_FREE_BYTES + (8 << 20)):
            rig.revive()
            assert rig.run().ok
            assert verdict.exists() != needs_room
        eventually(verdict.exists)
        assert list(published_results(rig.home, job_id)) == ["output/large"]
