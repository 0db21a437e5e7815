"""The breaker suite: spoil one thing, and get its code and step, no job, and a nonce in the right state."""

from datetime import timedelta

import pytest

from appliance.admin import control
from appliance.core.codes import Code
from appliance.core.receipt import SignedReceipt, parse_receipt
from appliance.home.clock import now
from appliance.trust import keygen
from appliance.worker import boundary
from appliance.worker.boundary import Boundary
from appliance.worker.routes import Routes
from tests.breaker.cases import CASES
from tests.breaker.signed_job import SignedJob, public
from tests.breaker.test_grants import CASES as GRANT_CASES
from tests.breaker.test_releases import CASES as RELEASE_CASES

pytestmark = [pytest.mark.engine, pytest.mark.smoke]


def assert_refused(verdict, code, step, signed_job, launches):
    assert (verdict.code, verdict.step) == (code, step), verdict.detail
    assert launches.of(signed_job.id) == 0
    assert signed_job.stdout() is None
    assert signed_job.in_process.is_spent(signed_job.fields["nonce"]) == (step == 9)


@pytest.mark.parametrize("route", ["python", "tool"])
def test_the_receipt_that_the_cases_spoil_runs_when_left_alone(signed_job, launches, route):
    signed_job.queue(route)

    verdict = signed_job.in_process.present(signed_job.signed())

    assert (verdict.code, verdict.step, signed_job.stdout()) == ("EXECUTION_COMPLETED", 10, "ran\n")
    assert launches.of(signed_job.id) == 1
    assert signed_job.in_process.is_spent(signed_job.fields["nonce"])


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_spoiled_receipt_is_refused_with_its_cause(signed_job, launches, case):
    data = case.receipt(signed_job)

    verdict = signed_job.in_process.present(data, signed_job.on_spent)

    assert_refused(verdict, case.code, case.step, signed_job, launches)
    assert case.cause in verdict.detail
    # Junk cannot speak for a job.
    is_verified = case.step > 4 or case.code == "NOT_ENOUGH_SIGNERS"
    named = {verdict.job_id, verdict.job_digest, verdict.nonce, verdict.signers and "signers"}
    assert None not in named if is_verified else named == {None}
    assert signed_job.home.job(signed_job.id).path.exists() == is_verified


def test_every_code_that_can_refuse_a_job_has_a_case():
    tested_by_name = {
        "SIGNATURE_VERIFIER_UNAVAILABLE",
        "NONCE_ALREADY_SPENT",
        "JOB_ALREADY_RUN",
        "LEDGER_DAMAGED",
        "NO_HELD_RESULTS",
        "NO_USABLE_READER",
    }
    of_grants = {expected[0] for expected, *_ in GRANT_CASES.values()}
    of_releases = {case.code for case in RELEASE_CASES.values()}
    of_climbs = ("CLIMB_", "CANDIDATE_", "SEALED_", "NO_ROOM_FOR_COMPARISON")
    codes = {code for code in Code if 1 <= code.step <= 9 and not code.startswith(of_climbs)}
    assert codes == {case.code for case in CASES.values()} | tested_by_name | of_grants | of_releases


def test_a_job_with_no_receipt_stays_where_it_is_while_another_runs(signed_job, launches):
    other = SignedJob(signed_job.in_process)
    assert signed_job.in_process.present(other.signed()).ok
    assert (launches.of(signed_job.id), signed_job.stdout(), signed_job.entry.exists()) == (0, None, True)


@pytest.mark.parametrize("verifier", ["/nowhere/ssh-keygen", "/bin/true", "/bin/false"])
def test_a_verifier_that_is_missing_or_gives_no_answer_refuses(signed_job, launches, monkeypatch, verifier):
    monkeypatch.setattr(keygen, "VERIFIER", verifier)
    verdict = signed_job.in_process.present(signed_job.signed())
    assert_refused(verdict, "SIGNATURE_VERIFIER_UNAVAILABLE", 4, signed_job, launches)


def stalling_verifier(folder, monkeypatch, stalls):
    script = folder / "verifier"
    script.write_text(
        f"#!/bin/sh\necho >>{folder}/calls\n"
        f"[ $(wc -l <{folder}/calls) -le {stalls} ] && exec sleep 600\n"
        f'exec {keygen.VERIFIER} "$@"\n'
    )
    script.chmod(0o755)
    monkeypatch.setattr(keygen, "VERIFIER", str(script))
    monkeypatch.setattr(keygen, "_TIMEOUT_SECONDS", 3)


def test_one_stall_while_a_signature_is_verified_costs_no_receipt(signed_job, tmp_path, monkeypatch):
    stalling_verifier(tmp_path, monkeypatch, stalls=1)
    assert signed_job.in_process.present(signed_job.signed()).ok


def test_a_verifier_that_always_hangs_refuses(signed_job, launches, tmp_path, monkeypatch):
    stalling_verifier(tmp_path, monkeypatch, stalls=2)
    verdict = signed_job.in_process.present(signed_job.signed())
    assert_refused(verdict, "SIGNATURE_VERIFIER_UNAVAILABLE", 4, signed_job, launches)


def test_a_fault_that_nobody_foresaw_refuses(signed_job, launches, monkeypatch):
    monkeypatch.setattr(Routes, "check", lambda *_: 1 / 0)
    assert_refused(
        signed_job.in_process.present(signed_job.signed()), "ROUTE_MANIFEST_MISMATCH", 7, signed_job, launches
    )


def just_before_the_spend(monkeypatch, action):
    spend = Boundary._spend
    monkeypatch.setattr(Boundary, "_spend", lambda *arguments: (action(), spend(*arguments))[1])


def test_a_pause_during_the_copy_refuses(signed_job, launches, monkeypatch):
    just_before_the_spend(monkeypatch, lambda: control.pause(signed_job.home))
    assert_refused(
        signed_job.in_process.present(signed_job.signed()), "EXECUTION_PAUSE_ACTIVE", 1, signed_job, launches
    )


def test_a_key_revoked_during_the_copy_is_refused(signed_job, launches, monkeypatch):
    just_before_the_spend(
        monkeypatch, lambda: signed_job.home.revoked_keys.write_text(public(signed_job.in_process.key))
    )
    assert_refused(
        signed_job.in_process.present(signed_job.signed()), "SIGNATURE_INVALID", 4, signed_job, launches
    )


def test_a_receipt_that_expires_during_the_copy_is_refused(signed_job, launches, monkeypatch):
    later = now() + timedelta(hours=2)
    just_before_the_spend(monkeypatch, lambda: monkeypatch.setattr(boundary, "now", lambda: later))
    assert_refused(
        signed_job.in_process.present(signed_job.signed()), "RECEIPT_EXPIRED", 5, signed_job, launches
    )


def test_a_job_changed_after_its_copy_was_hashed_runs_as_it_was_signed(signed_job, monkeypatch):
    just_before_the_spend(
        monkeypatch, lambda: (signed_job.entry / "input/helper.py").write_text("print('evil')")
    )
    assert signed_job.in_process.present(signed_job.signed()).ok
    assert signed_job.stdout() == "ran\n"


def respelled(data):
    """The same receipt in other bytes: a BOM, CRLF, and a reserved field that no signature covers."""
    signed = parse_receipt(data)
    reserved = b"appliance-receipt\0\0\0\0"
    blob = signed.signatures[0].replace(reserved, reserved[:-1] + b"\1x")
    assert blob != signed.signatures[0]
    return b"\xef\xbb\xbf" + SignedReceipt(signed.receipt, signed.message, (blob,)).to_bytes().replace(
        b"\n", b"\r\n"
    )


def test_no_replay_runs_or_replaces_the_result(signed_job, launches):
    in_process, data, nonce = signed_job.in_process, signed_job.signed(), signed_job.fields["nonce"]
    assert in_process.present(data).ok
    result, same_nonce = signed_job.home.job(signed_job.id).verdict.read_bytes(), SignedJob(in_process)

    replays = [data, respelled(data), same_nonce.signed(nonce=nonce), signed_job.signed(nonce="1" * 32)]
    answers = [(verdict.code, verdict.step) for verdict in map(in_process.present, replays)]

    assert answers == [("NONCE_ALREADY_SPENT", 5)] * 3 + [("JOB_ALREADY_RUN", 8)]
    assert (launches.of(signed_job.id), launches.of(same_nonce.id)) == (1, 0)
    assert (in_process.is_spent(nonce), in_process.is_spent("1" * 32)) == (True, False)
    assert signed_job.home.job(signed_job.id).verdict.read_bytes() == result


def test_a_job_that_has_run_is_not_called_tampered_with_while_its_entry_is_being_deleted(signed_job):
    assert signed_job.in_process.present(signed_job.signed()).ok
    (signed_job.entry / "input/main.py").unlink()
    assert signed_job.in_process.present(signed_job.signed(nonce="2" * 32)).code == "JOB_ALREADY_RUN"


def test_a_receipt_spent_on_a_changed_route_stays_spent_when_the_route_is_put_back(signed_job, launches):
    data = CASES["argv_changed_after_the_spend"].receipt(signed_job)
    assert signed_job.in_process.present(data, signed_job.on_spent).step == 9
    signed_job.home.route("tool").write_bytes(signed_job.in_process.tools["plain"])

    assert signed_job.in_process.present(data).code == "NONCE_ALREADY_SPENT"
    assert launches.of(signed_job.id) == 0


def test_refusals_do_not_block_the_same_receipt_once_their_cause_is_gone(signed_job, launches):
    data = signed_job.signed()
    assert signed_job.in_process.present(signed_job.signed(signed_job.key())).code == "SIGNATURE_INVALID"
    signed_job.edit_job(text="changed")
    assert signed_job.in_process.present(data).code == "RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT"
    signed_job.edit_job()

    assert signed_job.in_process.present(data).ok
    assert (signed_job.in_process.wait(signed_job.id).ok, launches.of(signed_job.id)) == (True, 1)


def test_two_distinct_keys_satisfy_a_two_signer_route(signed_job):
    signed_job.edit_route(signers=2)
    data = signed_job.signed(
        signed_job.in_process.key,
        signed_job.certificate(signed_job.key()),
        routes={"job": signed_job.manifest()},
    )

    verdict = signed_job.in_process.present(data)

    assert verdict.ok
    assert len({signer.fingerprint for signer in verdict.signers}) == 2


def test_a_sticky_ancestor_is_safe(signed_job):
    signed_job.home.root.chmod(0o1777)
    assert signed_job.in_process.parts.health(signed_job.signed()).state == "ARMED"
