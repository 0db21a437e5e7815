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
from appliance.home.log import read_record
from appliance.worker.intake import queue
from tests.breaker.bench import Bench
from tests.breaker.grants import Grant
from tests.breaker.trial import public
from tests.climb.lab import Lab, solver
from tests.support.home import eventually, write_files
from tests.survival.mortal import believe_clock, shift_clock
from tests.survival.rig import HELD, Rig


@pytest.fixture(scope="module")
def _rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("turns"), slots=1) as made:
        made.audience = made.client.identity().audience
        made.revive()
        yield made
        assert not made.doubled() and not made.misrecorded()


@pytest.fixture
def rig(_rig):
    yield _rig
    _rig.let_go()
    eventually(lambda: not _rig.heartbeat().running, "the slot to be free")


def admissions_after(rig, job_id):
    start = rig.client.state(job_id).admission.log_index + 1
    return [each for each in map(read_record, rig.client.entries(start)) if isinstance(each, Admission)]


def await_sight(rig):
    """The worker has read the queue once it has answered a notice, and then another."""
    for _ in range(2):
        rig.client.cancel(rig.submit())


def test_a_latecomer_waits_behind_at_most_one_of_each_of_the_others(rig):
    lab, grant = Lab(rig), Grant(rig, jobs=4).open()
    crowded, late = lab.open(), lab.open()
    blocker = rig.begin(HELD)
    waiting = [lab.send(crowded, solver(right)) for right in range(4)]
    for _ in range(4):
        # Renamed into place, or it would be seen only at the next scan.
        (job := grant.job()).entry.rename(rig.home.queue / ".draft").rename(job.entry)
        waiting.append(job.id)
        waiting.append(rig.submit())
        rig.approve(waiting[-1])
    waiting.append(lab.send(late, solver(20)))
    await_sight(rig)

    rig.let_go()

    for job_id in waiting:
        assert rig.wait(job_id).admission_index
    order = [each.climb_id or (each.grant and each.grant.id) for each in admissions_after(rig, blocker)]
    assert set(order[:6]) == {crowded, late, grant.id, None}
    assert set([name for name in order if name][:3]) == {crowded, late, grant.id}


def test_a_comparison_gives_up_the_slot_between_pairs_and_never_within_one(rig):
    lab = Lab(rig)
    climb = lab.open(sealed=lab.sealed(runs=5))
    lab.attempt(climb, solver(20))
    blocker, closing = rig.begin(HELD), rig.client.submit(climb, kind="close")
    for job_id in (jobs := [rig.submit() for _ in range(8)]):
        rig.approve(job_id)
    await_sight(rig)

    rig.let_go()

    assert rig.wait(closing).confirmation.result == "CONFIRMED" and all(rig.wait(each).ok for each in jobs)
    kinds = [each.job_kind for each in admissions_after(rig, blocker)]
    stretches = [len(list(runs)) for kind, runs in itertools.groupby(kinds) if kind == "run"]
    assert sum(stretches) == 10 and stretches[0] == 2 and all(length % 2 == 0 for length in stretches)


def test_a_rejection_and_the_admins_cancellation_of_a_climb_need_no_slot(rig):
    climb = (lab := Lab(rig)).open()
    blocker, rejected, candidate = rig.begin(HELD), rig.submit(), lab.send(climb, solver(20))

    rig.client.reject(rejected, "no")
    control.cancel(rig.home, climb)

    assert (rig.wait(rejected).code, rig.wait(candidate).code) == (Code.JOB_REJECTED, Code.CLIMB_CLOSED)
    assert "the admin cancelled" in rig.client.climb_records(climb)[-2].detail
    assert rig.client.state(blocker).phase == "running"


def test_a_signed_job_that_waits_is_marked_warns_whoever_rejects_it_and_is_cancelled_with_no_slot(rig):
    blocker, unsigned, signed = rig.begin(HELD), rig.submit(), rig.submit()
    rig.approve(signed)
    eventually(lambda: signed in rig.heartbeat().signed_jobs, "the worker to see the receipt")

    rows = rig.cli("pending").stdout.splitlines()
    noted = [
        rows[number - 1].split()[0] for number, row in enumerate(rows) if "a receipt for it waits" in row
    ]
    assert noted == [signed] and any(row.startswith(unsigned) for row in rows)
    rejected = rig.cli("reject", signed, "--reason", "no")
    assert "appliance cancel" in " ".join(rejected.stderr.split())
    eventually(rig.home.job(signed).refusal.exists, "the rejection to be recorded all the same")

    rig.client.cancel(signed)

    assert (rig.wait(signed).code, rig.client.state(blocker).phase) == (Code.JOB_CANCELLED, "running")
    rig.let_go()
    eventually(lambda: not any(rig.home.inbox.glob("*.receipt")), "its receipt to be refused")
    assert rig.client.state(signed).admission is None


def test_a_revoked_grants_waiting_job_is_refused_with_no_slot(rig):
    grant, blocker = Grant(rig).open(), rig.begin(HELD)
    waiting = grant.job()

    rig.client.cancel(grant.id)

    assert (rig.wait(waiting.id).code, rig.client.state(blocker).phase) == (Code.GRANT_REVOKED, "running")


def test_a_deadline_needs_no_slot_but_its_sealed_runs_do_unless_they_are_cancelled(tmp_path):
    with Rig(tmp_path, slots=1) as rig:
        rig.revive()
        lab = Lab(rig)
        plain = lab.open()
        sealed, cancelled = (lab.open(sealed=lab.sealed()) for _ in range(2))
        for climb in (sealed, cancelled):
            assert lab.attempt(climb, solver(20)).accepted
        blocker, late = rig.begin(HELD), lab.send(plain, solver(20))

        rig.worker.order(believe_clock)
        rig.worker.order(shift_clock, 3700)

        assert rig.wait(late).code is Code.CLIMB_CLOSED
        eventually(lambda: len(admissions_after(rig, blocker)) == 3, "three closings to be spent")
        control.cancel(rig.home, cancelled)
        eventually(rig.home.climb_attestation(cancelled).exists, "the cancelled comparison to end")
        spent = {(each.job_kind, each.climb_id) for each in admissions_after(rig, blocker)}
        assert spent == {("close", climb) for climb in (plain, sealed, cancelled)}
        assert rig.client.state(blocker).phase == "running"

        rig.let_go()

        eventually(rig.home.climb_attestation(sealed).exists, "the sealed runs")
        assert rig.client.climb_records(sealed)[-1].confirmation.result == "CONFIRMED"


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
    with Bench(tmp_path, pool_size=0) as bench:
        grant = Grant(bench).open()
        republish(bench.home)
        assert bench.client.grant(grant.id).phase == "open"

        bench.home.revoked_keys.write_text(public(bench.key))
        republish(bench.home)

        assert (bench.client.grant(grant.id).phase, bench.client.status().grants) == ("void", [])
