"""Spoil a job under a grant in one way: it is refused and stays pending. Without the protection, it runs."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from appliance.admin.backup import back_up
from appliance.admin.restore import restore
from appliance.core import checks
from appliance.core.canonical import canonical
from appliance.core.verdict import Cancellation
from appliance.home.clock import now
from appliance.worker import boundary
from appliance.worker.boundary import Boundary
from appliance.worker.permits import grant as rules
from appliance.worker.record.refusals import Refusals
from tests.breaker.grants import Grant, plain
from tests.breaker.in_process import InProcessAppliance, Parts
from tests.breaker.signed_job import SignedJob, public
from tests.breaker.test_ablation import ANYONE, replacing, without
from tests.support.home import signature, stamp

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def pool_size():
    return 0


@pytest.fixture
def grant(in_process):
    yield Grant(in_process)
    in_process.reset()


def then(change):
    """A good job, and then a change to the grant, the job or the appliance."""

    def arrange(grant, patch):
        change(grant, job := grant.job(), patch)
        return job

    return arrange


def signed_for_its_other_grant(grant, _):
    return Grant(grant.in_process, holder=grant.holder).open().job()


def signature_of_another_job(grant, _):
    first, job = grant.job(), grant.job()
    (job.entry / "holder.sig").write_bytes((first.entry / "holder.sig").read_bytes())
    return job


def revoke_by_inbox(grant, *_):
    refusals = Refusals(grant.home, grant.in_process.parts.recorder)
    assert refusals.cancel(Cancellation(job_id=grant.id, by="x"), "x.cancellation").code == "GRANT_REVOKED"
    # The log's record is enough, once the marker has made way for later ones.
    (grant.home.withdrawn / grant.id).unlink()


def budget_spent(grant, _):
    assert grant.present(grant.job()).ok
    return grant.job()


_HOLDER = without((rules, "_check_holder"))
_REVOKED = without((rules, "_check_not_revoked"))
# By name: the code, its step, words of the cause, how to bring it about, and the ablation that lets it run.
CASES = {
    "a token with no holder key": (
        ("GRANT_HOLDER_MISMATCH", 5, "not a signature by SHA256:"),
        lambda g, _: g.job(key=g.key("token")),
        _HOLDER,
    ),
    "another grant's holder": (
        ("GRANT_HOLDER_MISMATCH", 5, "not a signature by SHA256:"),
        lambda g, _: g.job(key=Grant(g.in_process).open().holder),
        _HOLDER,
    ),
    "an operator in the holder's place": (
        ("GRANT_HOLDER_MISMATCH", 5, "not a signature by SHA256:"),
        lambda g, _: g.job(key=g.in_process.key),
        _HOLDER,
    ),
    "signed for the holder's other grant": (
        ("GRANT_HOLDER_MISMATCH", 5, "for another appliance, grant or job"),
        signed_for_its_other_grant,
        _HOLDER,
    ),
    "signed for another appliance": (
        ("GRANT_HOLDER_MISMATCH", 5, "for another appliance, grant or job"),
        lambda g, _: g.job(audience="elsewhere"),
        _HOLDER,
    ),
    "another job's signature": (
        ("GRANT_HOLDER_MISMATCH", 5, "for another appliance, grant or job"),
        signature_of_another_job,
        without((rules, "_check_holder"), (rules, "check_copy")),
    ),
    "another namespace": (
        ("GRANT_HOLDER_MISMATCH", 5, "not a signature by"),
        lambda g, _: g.job(namespace="appliance-receipt"),
        replacing(rules, "NAMESPACE", "appliance-receipt"),
    ),
    "the holder's key revoked": (
        ("GRANT_HOLDER_MISMATCH", 5, "revoked"),
        then(lambda g, *_: g.home.revoked_keys.write_text(public(g.holder))),
        _HOLDER,
    ),
    "the holder's key made an operator's": (
        ("GRANT_HOLDER_MISMATCH", 5, "is in allowed_signers"),
        then(lambda g, *_: g.allow(g.holder)),
        without((rules, "_check_holder_is_no_operator")),
    ),
    "a changed job": (
        ("GRANT_HOLDER_MISMATCH", 6, "job_digest"),
        then(lambda g, job, _: (job.entry / "input/helper.py").write_text("print('Ran')")),
        without((rules, "check_copy")),
    ),
    "another route": (
        ("GRANT_NOT_ALLOWED", 7, "for the route python, not tool"),
        lambda g, _: g.job("tool"),
        without((rules, "_check_route")),
    ),
    "the allowance withdrawn": (
        ("GRANT_NOT_ALLOWED", 7, "does not allow grants"),
        then(lambda g, *_: g.edit_route(allow_grants=False)),
        without((rules, "_check_allowed")),
    ),
    "the route changed": (
        ("ROUTE_MANIFEST_MISMATCH", 7, "voids the grant"),
        then(lambda g, *_: g.edit_route(argv=["/bin/false"])),
        without((checks, "check_manifest")),
    ),
    "past the end": (
        ("GRANT_EXPIRED", 8, "ended at"),
        then(lambda g, job, patch: patch.setattr(rules, "now", lambda: now() + timedelta(hours=2))),
        without((rules, "_check_end")),
    ),
    "revoked by the admin": (
        ("GRANT_REVOKED", 8, "revoked"),
        then(lambda g, *_: (g.home.cancelled / g.id).touch()),
        lambda patch: (_REVOKED(patch), without((Boundary, "_is_cancelled"))(patch)),
    ),
    "revoked through the inbox": (("GRANT_REVOKED", 8, "revoked"), then(revoke_by_inbox), _REVOKED),
    "its signer revoked": (
        ("SIGNATURE_INVALID", 4, "revoked"),
        then(lambda g, *_: g.home.revoked_keys.write_text(public(g.in_process.key))),
        replacing(boundary, "verify_signers", lambda *_, **__: ANYONE),
    ),
    "the budget spent": (
        ("GRANT_BUDGET_SPENT", 8, "all 1 jobs"),
        budget_spent,
        without((rules, "_check_budget")),
    ),
}


def assert_stopped_by(ablate, expected, grant, job, launches, monkeypatch):
    (code, step, cause), used, signed = expected, grant.used(), (job.entry / "holder.sig").read_bytes()

    refusal = grant.present(job)

    assert (refusal.code, refusal.step, cause in refusal.detail) == (code, step, True), refusal.detail
    assert (launches.of(job.id), job.stdout(), grant.used()) == (0, None, used)
    assert job.id in [request.id for request in grant.in_process.client.pending()]

    (job.entry / "holder.sig").write_bytes(signed)
    with monkeypatch.context() as patch:
        ablate(patch)
        verdict = grant.present(job)
    assert (verdict.code, launches.of(job.id)) == ("EXECUTION_COMPLETED", 1), verdict.detail


@pytest.mark.parametrize("name", CASES)
def test_a_spoiled_job_is_refused_and_runs_once_its_protection_is_gone(
    in_process, launches, monkeypatch, name
):
    expected, arrange, ablate = CASES[name]
    grant = Grant(in_process, jobs=1).open()
    try:
        assert_stopped_by(ablate, expected, grant, arrange(grant, monkeypatch), launches, monkeypatch)
    finally:
        in_process.reset()


def test_a_restore_voids_a_grant(tmp_path, launches, monkeypatch):
    with InProcessAppliance(tmp_path, pool_size=0) as in_process:
        grant = Grant(in_process).open()
        in_process.parts.close()
        back_up(in_process.home, tmp_path / "backup")
        restore(in_process.home, tmp_path / "backup")
        in_process.parts = Parts(in_process.home)
        expected, ablate = (
            ("RECEIPT_FOR_ANOTHER_APPLIANCE", 5, "audience"),
            without((checks, "check_audience")),
        )
        assert_stopped_by(ablate, expected, grant, grant.job(), launches, monkeypatch)


def test_each_job_spends_one_slot_and_its_records_say_that_nobody_read_it(grant, launches):
    jobs = [grant.open().job(), grant.job()]
    signed = (jobs[0].entry / "holder.sig").read_bytes()

    verdicts = [grant.present(job) for job in jobs]

    assert [(v.code, v.grant.id, v.grant.slot, v.grant.read_by_a_person) for v in verdicts] == [
        ("EXECUTION_COMPLETED", grant.id, slot, False) for slot in (0, 1)
    ]
    assert grant.in_process.client.last_approved("python") not in [job.id for job in jobs]
    jobs[0].entry.mkdir()
    jobs[0].edit_job()
    (jobs[0].entry / "holder.sig").write_bytes(signed)
    assert (grant.present(jobs[0]), launches.of(jobs[0].id), grant.used()) == (verdicts[0], 1, 2)


def test_a_job_that_its_grant_refused_can_be_approved_alone(grant):
    job = grant.open().job(key=grant.key("token"))
    assert grant.present(job).code == "GRANT_HOLDER_MISMATCH"
    verdict = grant.in_process.present(job.signed())
    assert (verdict.code, verdict.grant, grant.used()) == ("EXECUTION_COMPLETED", None, 0)


def test_the_receipts_expiry_bounds_only_the_opening(grant, monkeypatch):
    grant.fields["expires_at"] = stamp(60)
    job = grant.open().job()
    monkeypatch.setattr(boundary, "now", lambda: now() + timedelta(minutes=10))
    assert grant.present(job).ok


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda g: g.edit_route(allow_grants=False), "GRANT_NOT_ALLOWED"),
        (lambda g: g.home.revoked_keys.write_text(public(g.holder)), "GRANT_HOLDER_MISMATCH"),
        (lambda g: (g.home.cancelled / g.id).touch(), "GRANT_REVOKED"),
    ],
    ids=["allowance", "holder", "grant"],
)
def test_what_is_withdrawn_during_the_copy_is_not_spent(grant, monkeypatch, change, code):
    job, spend = grant.open().job(), Boundary._spend
    monkeypatch.setattr(Boundary, "_spend", lambda *arguments: (change(grant), spend(*arguments))[1])
    assert (grant.present(job).code, grant.used()) == (code, 0)


def swapped_holder(g):
    g.edit_job(text=json.dumps(g.terms | {"holder": plain(g.key("gateway"))}))


def with_terms(**changes):
    def arrange(g):
        g.edit_job(text=json.dumps(g.terms | {name: change(g) for name, change in changes.items()}))
        return g.signed(job_digest=g.digest())

    return arrange


def with_a_file(g):
    (g.entry / "input").mkdir()
    (g.entry / "input/main.py").touch()
    return g.signed(job_digest=g.digest())


OPENINGS = {
    "the holder swapped after the review": ("RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT", swapped_holder),
    "signed by its own holder": ("SIGNATURE_INVALID", lambda g: g.signed(g.holder)),
    "a job's receipt": ("RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT", lambda g: g.signed(kind="job")),
    "not allowed": ("GRANT_NOT_ALLOWED", lambda g: g.edit_route(allow_grants=False)),
    "held by an operator": ("GRANT_HOLDER_MISMATCH", with_terms(holder=lambda g: plain(g.in_process.key))),
    "held by a certificate": (
        "JOB_MALFORMED",
        with_terms(holder=lambda g: " ".join(g.certificate(g.holder).read_text().split()[:2])),
    ),
    "held by no key": ("JOB_MALFORMED", with_terms(holder=lambda g: "ssh-ed25519 AAAA")),
    "already ended": ("GRANT_EXPIRED", with_terms(ends_at=lambda g: stamp(-1))),
    "for true jobs": ("JOB_MALFORMED", with_terms(jobs=lambda g: True)),
    "with a file": ("JOB_MALFORMED", with_a_file),
}


@pytest.mark.parametrize("name", OPENINGS)
def test_a_spoiled_grant_does_not_open(grant, name):
    code, arrange = OPENINGS[name]
    verdict = grant.in_process.present(arrange(grant) or grant.signed())
    assert (verdict.code, grant.in_process.is_spent(grant.fields["nonce"])) == (code, False), verdict.detail


def test_without_the_binding_a_swapped_holder_gets_the_grant(grant, monkeypatch):
    swapped_holder(grant)
    without((checks, "check_bound"))(monkeypatch)
    assert grant.in_process.present(grant.signed()).code == "GRANT_OPENED"


@pytest.mark.parametrize("namespace", ["appliance-receipt", "appliance-grant"])
def test_the_holders_key_approves_nothing(grant, launches, monkeypatch, namespace):
    grant.open()
    job = SignedJob(grant.in_process)
    data = canonical(job.fields) + signature(job.fields, grant.holder, namespace)
    assert (grant.in_process.present(data).code, launches.of(job.id)) == ("SIGNATURE_INVALID", 0)
    monkeypatch.setattr(boundary, "verify_signers", lambda *_, **__: ANYONE)
    assert grant.in_process.present(data).ok


@pytest.mark.parametrize("checked_in_the_spend", [True, False], ids=["as it is", "ablated"])
def test_jobs_that_reach_the_last_slot_together_on_three_workers_give_one_run(
    in_process, launches, monkeypatch, checked_in_the_spend
):
    grant = Grant(in_process, jobs=1).open()
    jobs, gate, spend = [grant.job() for _ in range(6)], threading.Barrier(6), Boundary._spend

    def spend_together(*arguments):
        gate.wait(300)
        if not checked_in_the_spend:
            without((rules, "_check_budget"))(monkeypatch)
        return spend(*arguments)

    monkeypatch.setattr(Boundary, "_spend", spend_together)
    with (
        closing(Parts(in_process.home, "one")) as one,
        closing(Parts(in_process.home, "two")) as two,
        ThreadPoolExecutor(6) as threads,
    ):
        codes = Counter(v.code for v in threads.map(grant.present, jobs, [in_process.parts, one, two] * 2))

    runs = 1 if checked_in_the_spend else 6
    assert codes == Counter({"EXECUTION_COMPLETED": runs, "GRANT_BUDGET_SPENT": 6 - runs})
    assert (sum(launches.of(job.id) for job in jobs), grant.used()) == (runs, runs)
