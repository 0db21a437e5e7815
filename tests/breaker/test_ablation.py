"""Take one protection away, from the test's side, and its case runs: so that protection is what stops it."""

import os
from datetime import UTC, datetime

import pytest

from appliance.core import checks, receipt
from appliance.core.verdict import Signer
from appliance.home import tree
from appliance.ledger.transaction import Transaction
from appliance.sandbox.runner import Sandbox
from appliance.trust import keygen, root
from appliance.worker import boundary, routes
from appliance.worker.permits import spent
from tests.breaker.cases import CASES
from tests.trust.keys import SoftwareFido

pytestmark = pytest.mark.engine

ANYONE = [Signer(principal="operator", key_type="none", fingerprint="none")]


@pytest.fixture(scope="module")
def pool_size():
    return 0


def nothing(*_, **__):
    return None


def without(*places):
    """Make the functions at `places`, each a module or class and a name, do nothing."""

    def ablate(patch):
        for owner, name in places:
            patch.setattr(owner, name, nothing)

    return ablate


def replacing(owner, name, value):
    return lambda patch: patch.setattr(owner, name, value)


def verifying_with(**fixed):
    return replacing(boundary, "verify_signers", lambda s, **given: keygen.verify_signers(s, **given | fixed))


def ignoring_unknown_keys(patch):
    patch.setattr(
        receipt.Receipt, "parse", lambda value: receipt.Receipt.model_validate(value, extra="ignore")
    )


def coercing_types(patch):
    patch.setattr(receipt.Receipt, "parse", lambda value: receipt.Receipt.model_validate(value, strict=False))


def following_links(patch):
    patch.setattr(tree.os, "O_NOFOLLOW", 0)


_BINDING = without((checks, "check_bound"))
_CURRENT = without((checks, "check_current"))
_OWNERSHIP = without((root, "check_ownership"))
_SIGNATURE = replacing(boundary, "verify_signers", lambda *_, **__: ANYONE)
_MANIFEST = without((checks, "check_manifest"))

ABLATIONS = {
    "paused": without((boundary, "check_not_paused")),
    "pause_marker_is_a_broken_link": lambda patch: (
        patch.setattr(boundary, "is_marked", os.path.exists),
        _OWNERSHIP(patch),
    ),
    "oversize": replacing(receipt, "MAX_RECEIPT_BYTES", 1 << 30),
    "names_a_verifier": ignoring_unknown_keys,
    "quoted_wall_time": coercing_types,
    "signers_writable_by_all": _OWNERSHIP,
    "signers_linked": _OWNERSHIP,
    "unknown_key": _SIGNATURE,
    "job_id_and_digest_altered": _SIGNATURE,
    "revoked_key": verifying_with(revoked=b""),
    "expired_key": verifying_with(at=datetime(2019, 1, 1, tzinfo=UTC)),
    "key_of_another_principal": verifying_with(principal="guest"),
    "another_namespace": replacing(keygen, "NAMESPACE", "git"),
    "one_key_twice": without((boundary, "require_signers")),
    "another_appliance": without((checks, "check_audience")),
    "issued_later": _CURRENT,
    "past_expiry": _CURRENT,
    "expires_in_eight_days": _CURRENT,
    "job_linked": following_links,
    "one_byte_of_an_imported_input_changed": _BINDING,
    "one_byte_of_text_changed": _BINDING,
    "argv_changed": _MANIFEST,
    "module_in_the_image_changed": _MANIFEST,
    "script_is_not_as_pinned": replacing(routes.Routes, "_measure", lambda _, m: (m.interpreter, m.script)),
    "huge_wall_time": without((checks, "check_wall_seconds")),
    "cancelled": replacing(spent, "is_marked", lambda _: False),
    "argv_changed_after_the_spend": without((checks, "check_manifest")),
    "container_given_more_memory": without((Sandbox, "departures")),
}


def assert_runs(signed_job, data, launches, times=1):
    verdict = signed_job.in_process.present(data, signed_job.on_spent)
    assert verdict.code == "EXECUTION_COMPLETED", verdict.detail
    assert (launches.of(signed_job.id), signed_job.stdout().lower()) == (times, "ran\n")


@pytest.mark.parametrize("name", ABLATIONS)
def test_without_its_protection_a_case_runs(signed_job, launches, monkeypatch, name):
    data = CASES[name].receipt(signed_job)
    with monkeypatch.context() as patch:
        ABLATIONS[name](patch)
        assert_runs(signed_job, data, launches)


def untouched(signed_job):
    fido = SoftwareFido(signed_job.folder / "fido")
    signed_job.allow(fido.path)
    return signed_job.unsigned() + receipt.armour(fido.sign(signed_job.unsigned(), flags=0))


def test_without_signature_hygiene_an_untouched_fido_key_approves(signed_job, launches, monkeypatch):
    data = untouched(signed_job)
    assert signed_job.in_process.present(data).code == "SIGNATURE_INVALID"
    monkeypatch.setattr(keygen, "check_hygiene", nothing)
    assert_runs(signed_job, data, launches)


def test_without_the_private_copy_a_job_changed_after_the_spend_runs_changed(signed_job, monkeypatch):
    snapshot_job = boundary.snapshot_job

    def hash_in_place(queue, job_id, target, progress):
        os.mkdir(target, 0o755)
        for path in (queue / job_id / "input").iterdir():
            os.link(path, target / path.name)
        return snapshot_job(queue, job_id, None)

    monkeypatch.setattr(boundary, "snapshot_job", hash_in_place)
    signed_job.in_process.present(
        signed_job.signed(), lambda: (signed_job.entry / "input/helper.py").write_text("print('evil')")
    )
    assert signed_job.stdout() == "evil\n"


def test_a_replay_runs_only_once_both_the_checks_and_the_tables_keys_are_gone(
    signed_job, launches, monkeypatch
):
    data, spend = signed_job.signed(), Transaction.spend
    assert_runs(signed_job, data, launches)

    without((boundary, "check_unspent"), (boundary, "check_never_run"))(monkeypatch)
    assert signed_job.in_process.present(data).step == 8
    assert launches.of(signed_job.id) == 1

    def forgetting(transaction, *arguments):
        transaction.connection.run("DELETE FROM spends WHERE job_id = ?", signed_job.id)
        signed_job.home.job(signed_job.id).attestation.unlink()
        return spend(transaction, *arguments)

    monkeypatch.setattr(Transaction, "spend", forgetting)
    assert_runs(signed_job, data, launches, times=2)
