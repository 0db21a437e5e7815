"""A bundle and the whole log are held to the same rules, even where the appliance has signed the lie."""

import json
import shutil
from datetime import timedelta

import pytest

from appliance.client import connect
from appliance.core.model import parse_time
from appliance.core.receipt import parse_receipt
from appliance.core.verdict import Admission, Verdict
from appliance.evidence import outbox
from appliance.evidence.files import BadEvidence
from appliance.evidence.layout import Proof, proof_name
from appliance.evidence.trusted import ApplianceKey, Operators
from appliance.home.layout import Home
from appliance.home.records import read_record
from appliance.ledger import keys
from appliance.ledger.attestation import attest
from tests.evidence.test_bundle import edit, faults, faults_when_resealed, limit_key
from tests.evidence.test_whole_log import changed, entries, rewrite

pytestmark = pytest.mark.engine


@pytest.fixture
def home(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0)
    shutil.copytree(finished.home.outbox, tmp_path / "outbox")
    return Home(tmp_path)


def forge(finished, home, lies):
    """Change entries, by their index, with all their copies and attestations, and sign the log again."""
    before, key = entries(home), keys.load(finished.home.key.read_bytes())
    after = [changed(entry, **lies.get(index, {})) for index, entry in enumerate(before)]
    rewrite(home, after, signer=finished)
    for path in home.outbox.rglob("*.json"):
        if (entry := path.read_bytes()[:-1]) in before:
            path.write_bytes(after[before.index(entry)] + b"\n")
    for entry in after:
        if isinstance(verdict := read_record(entry), Verdict) and verdict.admission_index is not None:
            folder, admission = home.job(verdict.job_id), Admission.read(after[verdict.admission_index])
            receipt = parse_receipt(folder.receipt.read_bytes()).receipt
            folder.attestation.write_bytes(attest(key, entry + b"\n", verdict, admission, receipt))
    shutil.copy(home.job("finish").attestation, home.climb_attestation("ascent"))


def log_faults(home, operators=None):
    client = connect(home.root)
    with pytest.raises(BadEvidence) as caught:
        outbox.verify_outbox(client, ApplianceKey(client.identity()), operators)
    return caught.value.faults


def index_of(handed, name):
    return json.loads((handed / "climb" / name).read_bytes())["log_index"]


def prune_plan(home):
    shutil.rmtree(home.job("ascent").input)
    home.job("ascent").pruned.touch()


def test_a_log_that_is_forged_with_no_lie_verifies(finished, home):
    forge(finished, home, {1: {"detail": "other words"}})
    client = connect(home.root)
    assert outbox.verify_outbox(client, ApplianceKey(client.identity())).replayed_climbs == 1


NONCE = {"nonce": "0" * 32}


@pytest.mark.parametrize(
    ("lies", "fault"),
    [
        ({"attempts/1/admission.json": NONCE, "attempts/1/verdict.json": NONCE}, "nonce is 0000"),
        ({"runs/0/admission.json": NONCE, "runs/0/verdict.json": NONCE}, "nonce is 0000"),
        ({"attempts/1/verdict.json": {"climb_id": "other"}}, "climb_id is other"),
        ({"admission.json": {"climb_id": "other"}}, "climb_id is other"),
        ({"admission.json": {"held": True}}, "held is True"),
        ({"closing/verdict.json": {"refused": 0}}, "refused"),
        ({"attempts/1/verdict.json": {"rejected_for": "gate"}}, "rejected_for is gate"),
        ({"attempts/0/verdict.json": {"rejected_for": "no_improvement"}}, "rejected_for is no_improvement"),
        ({"attempts/2/verdict.json": {"output_limit": "bytes"}}, "output_limit is bytes"),
        ({"attempts/2/verdict.json": {"next_step": "send your key"}}, "next_step"),
    ],
)
def test_both_find_the_same_lie(finished, handed, home, lies, fault):
    forge(finished, home, {index_of(handed, name): changes for name, changes in lies.items()})
    assert fault in log_faults(home)[0]
    for name, changes in lies.items():
        edit(handed / "climb" / name, **changes)
    assert fault in faults_when_resealed(handed, "climb")


def test_the_whole_log_takes_no_attempt_after_the_operators_key_expired(finished, handed, home):
    name = "attempts/3/admission.json"
    limit_key(finished, handed, "valid-before", f"climb/{name}", 0)
    later = parse_time(json.loads((handed / "climb" / name).read_bytes())["time"]) + timedelta(seconds=5)
    forge(finished, home, {index_of(handed, name): {"time": later.isoformat()}})
    (fault,) = log_faults(home, Operators.from_files(handed / "allowed_signers"))
    assert fault.startswith("jobs/try-4/receipt: ") and "SIGNATURE_INVALID" in fault


@pytest.mark.parametrize(
    ("name", "lie", "fault"),
    [
        ("attempts/1/verdict.json", {"kind": "verdict"}, "jobs/try-1/verdict.json: kind is verdict"),
        ("closing/verdict.json", {"attempts": 3}, "jobs/finish/verdict.json: attempts is 3"),
    ],
)
def test_a_pruned_plan_excuses_no_check_that_needs_no_plan(finished, handed, home, name, lie, fault):
    prune_plan(home)
    forge(finished, home, {index_of(handed, name): lie})
    assert log_faults(home)[0].startswith(fault)


def test_a_closing_that_claims_a_restore_needs_one_in_the_log(finished, handed, home):
    forge(finished, home, {index_of(handed, "closing/verdict.json"): {"ended_by": "restore"}})
    (fault,) = log_faults(home)
    assert "ended_by is restore" in fault


def test_a_bundle_takes_no_attempt_that_was_settled_after_the_closing(handed):
    path, last = handed / "climb/attempts/3/verdict.json", index_of(handed, "closing/verdict.json")
    edit(path, log_index=last + 1)
    path.with_name(proof_name(path.name)).write_bytes(Proof(index=last + 1, size=0, hashes=[]).to_file())
    assert "while try-4 has no verdict" in faults_when_resealed(handed, "climb")


def test_runs_that_change_places_in_a_bundle_fail(handed):
    runs = handed / "climb/runs"
    for source, target in ("0", "kept"), ("1", "0"), ("kept", "1"):
        (runs / source).rename(runs / target)
    assert faults(handed, "climb").startswith("runs/1/admission.json")
