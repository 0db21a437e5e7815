"""What was recorded with the spend decides, through crashes, damage and later changes to the data set."""

import json
import shutil

import pytest

from appliance.core.held import release_id
from appliance.home.room import MIN_FREE_BYTES
from tests.climb.climber import Climber, solver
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
from tests.survival.faulty import HELD, FaultyAppliance, filled, small_disk
from tests.survival.mortal import kill_at

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("record")) as made:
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
def test_a_release_that_a_crash_cuts_short_is_finished_once(faulty, moment):
    job_id = run_held(faulty)
    fields = release_fields(faulty.home, job_id, "stdout", "output/table.csv")
    with faulty.killed(moment):
        faulty.drop(faulty.sign(fields))
    eventually(faulty.home.job(release_id(fields["nonce"])).verdict.exists)
    assert published_results(faulty.home, job_id) == {
        "stdout": b"counted 1\n",
        "output/table.csv": TABLE.encode(),
    }
    state = faulty.client.state(job_id)
    assert ([each.code for each in state.releases], state.waits_for) == (["RESULTS_RELEASED"], None)
    assert (leaks(faulty.home), list(faulty.home.job(job_id).path.glob(".*")), faulty.misrecorded()) == (
        [],
        [],
        [],
    )
    faulty.verify()


def test_lost_records_are_published_again_with_what_was_decided(faulty):
    waiting, released, rejected = (run_held(faulty) for _ in range(3))
    faulty.present(faulty.sign(release_fields(faulty.home, released, "stdout")))
    faulty.cli("reject", rejected, "--reason", "no")
    eventually(faulty.home.job(rejected).rejection.exists)
    states = [faulty.client.state(each) for each in (waiting, released, rejected)]
    faulty.stop()
    shutil.rmtree(faulty.home.undecided)
    shutil.rmtree(faulty.home.job(released).releases)
    faulty.home.job(rejected).rejection.unlink()
    faulty.revive()
    eventually(lambda: [faulty.client.state(each.id) for each in states] == states)
    # The marker is put back with the verdict, and goes again only after the rejection is in place.
    eventually(lambda: not (faulty.home.undecided / rejected).exists(), "the rejected job's marker to go")
    assert [each.id for each in faulty.client.pending() if each.id in (waiting, released, rejected)] == [
        waiting
    ]


def test_damaged_results_are_never_released(faulty):
    job_id = run_held(faulty)
    (faulty.home.held_results(job_id) / "output/table.csv").write_text(TABLE.upper())
    fields = release_fields(faulty.home, job_id, "stdout", "output/table.csv")
    assert faulty.present(faulty.sign(fields)).code == "NO_HELD_RESULTS"
    assert (faulty.is_spent(fields["nonce"]), published_results(faulty.home, job_id)) == (False, {})


def test_a_run_stays_held_when_its_set_is_made_public_and_can_still_be_released(faulty):
    faulty.approve(job_id := faulty.submit(READ + HELD + "print(secret)", route="private"))
    eventually(lambda: (path := faulty.home.held_results(job_id) / "stdout").exists() and path.read_bytes())
    faulty.cli("dataset", "update", "customers", "--public")
    faulty.let_go()
    await_held(faulty, job_id)
    assert leaks(faulty.home) == []
    assert faulty.run(route="private").held is False
    faulty.cli("dataset", "update", "customers", "--private")
    assert (
        faulty.present(faulty.sign(release_fields(faulty.home, job_id, "outcome.json"))).code
        == "RESULTS_RELEASED"
    )


def test_nothing_that_was_signed_as_public_runs_once_the_set_is_private(faulty):
    climber = Climber(faulty)
    climb = climber.open()
    faulty.add_route("open", dataset=climber.dataset)
    fields = faulty.fields(faulty.submit(route="open"))
    # As after a crash in `dataset update`, before any route is pinned again.
    stored = faulty.home.datasets / climber.dataset / "dataset.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"private": True}))

    for verdict in (faulty.present(faulty.sign(fields)), climber.attempt(climb, solver(20))):
        assert (verdict.code, verdict.admission_index) == ("ROUTE_MANIFEST_MISMATCH", None)
    assert climber.close(climb).code == "CLIMB_CONCLUDED"


def test_a_job_that_loses_only_what_it_took_from_a_pruned_one_can_still_be_released(faulty):
    earlier = faulty.run().job_id
    job_id = run_held(faulty, from_jobs=[earlier])
    faulty.await_clearing()
    faulty.cli("prune", earlier)
    faulty.home.job(job_id).encrypted.unlink()
    eventually(faulty.home.job(job_id).encrypted.exists)
    assert job_id in [each.id for each in faulty.client.pending()]

    faulty.cli("release", job_id, "--file", "stdout", "--key", faulty.key, "--yes")
    assert list(published_results(faulty.home, job_id)) == ["stdout"]
    fields = release_fields(faulty.home, job_id, "stderr")
    faulty.cli("prune", job_id)
    assert (faulty.present(faulty.sign(fields)).code, published_results(faulty.home, job_id)) == (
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
    with small_disk() as folder, FaultyAppliance(folder, tmp_path / "log") as faulty:
        add_private_route(faulty)
        faulty.revive()
        job_id = run_held(faulty, "open('large', 'wb').write(bytes(24 << 20))")
        fields = release_fields(faulty.home, job_id, "output/large")
        verdict = faulty.home.job(release_id(fields["nonce"])).verdict
        faulty.worker.order(kill_at, moment)
        faulty.drop(faulty.sign(fields))
        faulty.await_death(moment)
        with filled(folder, but=MIN_FREE_BYTES + (8 << 20)):
            faulty.revive()
            assert faulty.run().ok
            assert verdict.exists() != needs_room
        eventually(verdict.exists)
        assert list(published_results(faulty.home, job_id)) == ["output/large"]
