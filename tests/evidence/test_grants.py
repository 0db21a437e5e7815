"""The evidence for a job that no person read, and what a host that signs anything still cannot get past."""

import json
import shutil
from dataclasses import replace

import pytest

from appliance.core.canonical import canonical
from appliance.evidence import log, outbox, report
from appliance.evidence.export import export
from appliance.evidence.layout import Proof
from appliance.evidence.trusted import ApplianceKey
from appliance.home.layout import Home
from tests.evidence import keep, test_whole_log
from tests.evidence.keep import read_tree
from tests.evidence.test_bundle import command, edit, faults, faults_when_resealed, verify
from tests.evidence.test_whole_log import changed, entries, rewrite
from tests.support.gateway import Gateway
from tests.support.home import Appliance, stamp

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    """Its log: the opening (0, 1), two jobs (2 to 5) and the revocation (6)."""
    with Appliance(tmp_path_factory.mktemp("night")) as made:
        made.start()
        keep.run_grant(made)
        made.stop()
        keep.gather(made, made.folder / "handed", first="unread-0", job="unread-1", grant="night")
        yield made


@pytest.fixture
def handed(night, tmp_path):
    return shutil.copytree(night.folder / "handed", tmp_path / "handed")


@pytest.fixture
def home(night, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "CHECKPOINT_WAIT_SECONDS", 0)
    monkeypatch.setattr(outbox, "PATIENCE_SECONDS", 0)
    shutil.copytree(night.home.outbox, tmp_path / "outbox")
    return Home(tmp_path)


def read(path):
    return json.loads(path.read_bytes())


def test_a_granted_job_verifies_offline_and_is_said_to_be_unread(night, handed):
    result = command(night, handed, "job")
    assert result.returncode == 0, result.stderr
    assert "it ran under the grant night, and no person read the job" in result.stdout
    holder = night.client.grant("night").holder
    assert f"{holder} signed for this job, in slot 1" in result.stdout
    said = {"id": "night", "slot": 1, "holder": holder, "read_by_a_person": False}
    assert read(handed / "job/bundle.json")["grant"] == said
    assert read(handed / "job/grant/revoked.json")["code"] == "GRANT_REVOKED"
    assert verify(handed, "grant").grant.terms.purpose == "A night's work."


def test_a_grant_with_no_purpose_is_said_to_have_none(handed):
    proven = verify(handed, "job")
    grant = replace(proven.grant, terms=proven.grant.terms.model_copy(update={"purpose": ""}))
    _, rows = report.of_bundle(replace(proven, grant=grant))
    assert dict(rows)["purpose"] == "none is given"


def test_a_gateway_gives_the_same_bundle_and_a_log_that_verifies(night, handed, tmp_path):
    with Gateway(night.home) as gateway, gateway.client("viewer") as client:
        export(client, "unread-1", tmp_path / "fetched")
        summary = outbox.verify_outbox(client, ApplianceKey(client.identity()))
    assert read_tree(tmp_path / "fetched") == read_tree(handed / "job")
    assert (summary.grants, summary.granted_jobs) == (1, 2)


def test_each_file_about_the_grant_when_changed_or_dropped_is_named(handed):
    for name, data in read_tree(handed / "job").items():
        if name.startswith(("grant/", "receipt", "bundle.json")):
            (path := handed / "job" / name).write_bytes(data + b"\n")
            assert name in faults(handed, "job")
            path.unlink()
            assert name in faults(handed, "job")
            path.write_bytes(data)


def test_a_bundle_cannot_pass_a_granted_job_off_as_read(handed):
    for name in "bundle.json", "admission.json", "verdict.json":
        fields = read(handed / "job" / name)
        del fields["grant"]
        (handed / "job" / name).write_bytes(canonical(fields) + b"\n")
        assert "grant" in faults_when_resealed(handed, "job")


@pytest.mark.parametrize(
    ("forgery", "fault"),
    [
        ("another job's signature", "holder_signature: is not the holder's signature for this job"),
        ("no signature", "holder_signature: is missing"),
        ("another holder", "but the record names the holder"),
        ("slot", "slot 3 is not among the grant's 3"),
        ("late", "the grant ended at"),
        ("route", "route is other, but the grant gives python"),
        ("opened late", "grant/admission.json: its time"),
        ("revoked first", "the grant had been revoked"),
    ],
)
def test_a_job_that_its_grant_did_not_allow_fails_even_if_the_host_signs_it(handed, forgery, fault):
    job = handed / "job"
    admission, under = job / "admission.json", read(job / "bundle.json")["grant"]
    match forgery:
        case "another job's signature":
            edit(admission, holder_signature=read(handed / "first/admission.json")["holder_signature"])
        case "no signature":
            edit(admission, holder_signature=None)
        case "another holder" | "slot":
            for name in "bundle.json", "admission.json", "verdict.json":
                edit(job / name, grant=under | ({"slot": 3} if forgery == "slot" else {"holder": "SHA256:x"}))
        case "late":
            edit(admission, time=stamp(7200))
        case "route":
            edit(admission, route="other")
        case "opened late":
            edit(job / "grant/admission.json", time=stamp(1800))
        case "revoked first":
            edit(job / "grant/revoked.json", log_index=3)
            (job / "grant/revoked.proof.json").write_bytes(Proof(index=3, size=7, hashes=[]).to_file())
    assert fault in faults_when_resealed(handed, "job")


def test_a_holder_whose_key_the_auditor_has_revoked_fails(handed):
    (handed / "revoked").write_text(json.loads(read(handed / "job/grant/job.json")["text"])["holder"])
    assert "the holder's key is revoked" in faults(handed, "job", revoked=handed / "revoked")


def test_the_whole_log_verifies_and_counts_the_unread_jobs(night):
    assert (
        "1, with 2 jobs that no person read"
        in night.cli("verify", "--signers", night.home.allowed_signers).stdout
    )


@pytest.mark.parametrize(
    ("slot", "fault"), [(1, "slot 1 was spent a second time"), (2, "the grant had been revoked")]
)
def test_a_signed_log_with_a_slot_used_twice_or_after_the_revocation_fails(night, home, slot, fault):
    lines = entries(home)
    again = changed(lines[4], log_index=len(lines), grant=json.loads(lines[4])["grant"] | {"slot": slot})
    rewrite(home, [*lines, again], signer=night)
    assert fault in test_whole_log.faults(home)


def test_each_record_of_a_grant_when_dropped_or_swapped_is_named(home):
    files = read_tree(home.grants)
    assert len(files) == 4
    for name, data in files.items():
        (home.grants / name).unlink()
        assert f"grants/{name}" in test_whole_log.faults(home)
        (home.grants / name).write_bytes(entries(home)[0] + b"\n")
        assert f"grants/{name}" in test_whole_log.faults(home)
        (home.grants / name).write_bytes(data)
