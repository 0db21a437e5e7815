"""With one slot: climbs, grants and jobs take turns at it, and what runs nothing does not wait for it."""

import itertools
import json
from unittest.mock import Mock

import pytest

from appliance.admin import control
from appliance.admin.access import republish
from appliance.core.codes import Code
from appliance.core.verdict import Admission
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.home.records import read_record
from appliance.worker.intake import queue
from tests.breaker.grants import Grant
from tests.breaker.in_process import InProcessAppliance
from tests.breaker.signed_job import public
from tests.climb.climber import Climber, solver
from tests.support.home import eventually, write_files
from tests.survival.faulty import HELD, FaultyAppliance
from tests.survival.mortal import believe_clock, shift_clock

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def _faulty(tmp_path_factory):
    with FaultyAppliance(tmp_path_factory.mktemp("turns"), slots=1) as made:
        made.audience = made.client.identity().audience
        made.revive()
        yield made
        assert not made.doubled() and not made.misrecorded()


@pytest.fixture
def faulty(_faulty):
    yield _faulty
    _faulty.let_go()
    eventually(lambda: not _faulty.heartbeat().busy_slots, "the slot to be free")


def admissions_after(faulty, job_id):
    start = faulty.client.state(job_id).admission.log_index + 1
    return [each for each in map(read_record, faulty.client.entries(start)) if isinstance(each, Admission)]


def await_sight(faulty):
    """The worker has read the queue once it has answered a notice, and then another."""
    for _ in range(2):
        faulty.client.cancel(faulty.submit())


def test_a_latecomer_waits_behind_at_most_one_of_each_of_the_others(faulty):
    climber, grant = Climber(faulty), Grant(faulty, jobs=4).open()
    crowded, late = climber.open(), climber.open()
    blocker = faulty.begin(HELD)
    waiting = [climber.send(crowded, solver(right)) for right in range(4)]
    for _ in range(4):
        # Renamed into place, or it would be seen only at the next scan.
        (job := grant.job()).entry.rename(faulty.home.queue / ".draft").rename(job.entry)
        waiting.append(job.id)
        waiting.append(faulty.submit())
        faulty.approve(waiting[-1])
    waiting.append(climber.send(late, solver(20)))
    await_sight(faulty)

    faulty.let_go()

    for job_id in waiting:
        assert faulty.wait(job_id).admission_index
    order = [each.climb_id or (each.grant and each.grant.id) for each in admissions_after(faulty, blocker)]
    assert set(order[:6]) == {crowded, late, grant.id, None}
    assert set([name for name in order if name][:3]) == {crowded, late, grant.id}


def test_a_comparison_gives_up_the_slot_between_pairs_and_never_within_one(faulty):
    climber = Climber(faulty)
    climb = climber.open(sealed=climber.sealed(runs=5))
    climber.attempt(climb, solver(20))
    blocker, closing = faulty.begin(HELD), faulty.client.submit(climb, kind="close")
    for job_id in (jobs := [faulty.submit() for _ in range(8)]):
        faulty.approve(job_id)
    await_sight(faulty)

    faulty.let_go()

    assert faulty.wait(closing).confirmation.result == "CONFIRMED" and all(
        faulty.wait(each).ok for each in jobs
    )
    kinds = [each.job_kind for each in admissions_after(faulty, blocker)]
    stretches = [len(list(runs)) for kind, runs in itertools.groupby(kinds) if kind == "run"]
    assert sum(stretches) == 10 and stretches[0] == 2 and all(length % 2 == 0 for length in stretches)


def test_a_rejection_and_the_admins_cancellation_of_a_climb_need_no_slot(faulty):
    climb = (climber := Climber(faulty)).open()
    blocker, rejected, candidate = faulty.begin(HELD), faulty.submit(), climber.send(climb, solver(20))

    faulty.client.reject(rejected, "no")
    control.cancel(faulty.home, climb)

    assert (faulty.wait(rejected).code, faulty.wait(candidate).code) == (Code.JOB_REJECTED, Code.CLIMB_CLOSED)
    assert "the admin cancelled" in faulty.client.climb_records(climb)[-2].detail
    assert faulty.client.state(blocker).phase == "running"


def test_a_signed_job_that_waits_is_marked_cannot_be_rejected_and_is_cancelled_with_no_slot(faulty):
    blocker, unsigned, signed = faulty.begin(HELD), faulty.submit(), faulty.submit()
    faulty.approve(signed)
    eventually(lambda: signed in faulty.heartbeat().signed_jobs, "the worker to see the receipt")

    rows = faulty.cli("pending").stdout.splitlines()
    noted = [
        rows[number - 1].split()[0] for number, row in enumerate(rows) if "a receipt for it waits" in row
    ]
    assert noted == [signed] and any(row.startswith(unsigned) for row in rows)
    rejected = faulty.cli("reject", signed, "--reason", "no", check=False)
    assert rejected.returncode == 1 and not faulty.home.job(signed).refusal.exists()

    faulty.client.cancel(signed)

    assert (faulty.wait(signed).code, faulty.client.state(blocker).phase) == (Code.JOB_CANCELLED, "running")
    faulty.let_go()
    eventually(lambda: not any(faulty.home.inbox.glob("*.receipt")), "its receipt to be refused")
    assert faulty.client.state(signed).admission is None


def test_a_revoked_grants_waiting_job_is_refused_with_no_slot(faulty):
    grant, blocker = Grant(faulty).open(), faulty.begin(HELD)
    waiting = grant.job()

    faulty.client.cancel(grant.id)

    assert (faulty.wait(waiting.id).code, faulty.client.state(blocker).phase) == (
        Code.GRANT_REVOKED,
        "running",
    )


def test_a_deadline_needs_no_slot_but_its_sealed_runs_do_unless_they_are_cancelled(tmp_path):
    with FaultyAppliance(tmp_path, slots=1) as faulty:
        faulty.revive()
        climber = Climber(faulty)
        plain = climber.open()
        sealed, cancelled = (climber.open(sealed=climber.sealed()) for _ in range(2))
        for climb in (sealed, cancelled):
            assert climber.attempt(climb, solver(20)).accepted
        blocker, late = faulty.begin(HELD), climber.send(plain, solver(20))

        faulty.worker.order(believe_clock)
        faulty.worker.order(shift_clock, 3700)

        assert faulty.wait(late).code is Code.CLIMB_CLOSED
        eventually(lambda: len(admissions_after(faulty, blocker)) == 3, "three closings to be spent")
        control.cancel(faulty.home, cancelled)
        eventually(faulty.home.climb_attestation(cancelled).exists, "the cancelled comparison to end")
        spent = {(each.job_kind, each.climb_id) for each in admissions_after(faulty, blocker)}
        assert spent == {("close", climb) for climb in (plain, sealed, cancelled)}
        assert faulty.client.state(blocker).phase == "running"

        faulty.let_go()

        eventually(faulty.home.climb_attestation(sealed).exists, "the sealed runs")
        assert faulty.client.climb_records(sealed)[-1].confirmation.result == "CONFIRMED"


def test_candidates_for_an_unsigned_plan_are_looked_at_once_and_again_when_it_is_opened(
    tmp_path, monkeypatch
):
    home = Home(tmp_path)
    for name, kind, route in (("plan", "climb", "python"), ("try", "candidate", "plan")):
        request = {"schema_version": 1, "kind": kind, "id": name, "route": route}
        write_files(home.queue / name, {"job.json": json.dumps(request)})
    seen = queue.Queue(home, lambda route: None)
    seen.scan()
    while seen.read_some():
        pass
    assert seen.next_ticket() is None
    monkeypatch.setattr(seen, "_head_of", looks := Mock(wraps=seen._head_of))
    seen.scan()
    assert (seen.next_ticket(), looks.call_count) == (None, 0)

    home.climb("plan").mkdir(parents=True)
    remove(home.queue / "plan")
    seen.scan()

    assert seen.next_ticket(only_ended=True) is None
    assert seen.next_ticket()[1].id == "try"


def test_a_grant_whose_signer_is_revoked_shows_as_void(tmp_path):
    with InProcessAppliance(tmp_path, pool_size=0) as in_process:
        grant = Grant(in_process).open()
        republish(in_process.home)
        assert in_process.client.grant(grant.id).phase == "open"

        in_process.home.revoked_keys.write_text(public(in_process.key))
        republish(in_process.home)

        assert (in_process.client.grant(grant.id).phase, in_process.client.status().grants) == ("void", [])
