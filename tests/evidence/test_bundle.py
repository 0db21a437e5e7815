import json
import os
import shutil
import subprocess
import sys
import zipfile
from datetime import timedelta

import pytest

from appliance.core.canonical import canonical, digest_bytes
from appliance.core.codes import ApplianceError
from appliance.core.model import parse_time
from appliance.core.receipt import parse_receipt
from appliance.evidence.bundle import verify_bundle
from appliance.evidence.files import BadEvidence, Files
from appliance.evidence.trusted import ApplianceKey, Operators
from fuzz import reseal
from tests.evidence.keep import read_tree
from tests.support.home import CHECKOUT, make_key, signature, write_files

pytestmark = pytest.mark.engine


def verify(handed, kind, key=None, revoked=None):
    key = key or ApplianceKey.from_file(handed / "appliance.json")
    operators = Operators.from_files(handed / "allowed_signers", revoked)
    return verify_bundle(Files.in_folder(handed / kind), key, operators)


def faults(handed, kind, **options):
    with pytest.raises(BadEvidence) as caught:
        verify(handed, kind, **options)
    return str(caught.value)


def command(finished, handed, kind, *more):
    keys = ["--appliance", handed / "appliance.json", "--signers", handed / "allowed_signers"]
    return finished.cli("verify", handed / kind, *keys, *more, check=False, env={"APPLIANCE_HOME": ""})


def edit(path, **changes):
    path.write_bytes(canonical(json.loads(path.read_bytes()) | changes) + b"\n")


def faults_when_resealed(handed, kind):
    write_files(handed / kind, reseal.reseal(read_tree(handed / kind)))
    return faults(handed, kind, key=reseal.KEY)


def test_a_job_verifies_with_no_home(finished, handed):
    result = command(finished, handed, "job")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("verified: job hello, 14 files")
    assert "EXECUTION_COMPLETED, exit code 0" in result.stdout
    assert (handed / "job/stdout").read_text() == "hello, auditor\n"
    assert (handed / "job/output/tables/größe.bin").read_bytes() == bytes(range(256))


def test_a_climb_verifies_with_its_winner_and_confirmation(finished, handed):
    result = command(finished, handed, "climb")
    assert result.returncode == 0, result.stderr
    for words in "4, none missing", "try-4, score 0.9", "sealed     CONFIRMED: ":
        assert words in result.stdout
    (refused,) = json.loads((handed / "climb/bundle.json").read_bytes())["refused"]
    assert b"CANDIDATE_ALREADY_TRIED" in (handed / f"climb/refused/{refused}.json").read_bytes()


def test_verifying_loads_neither_the_engines_nor_the_databases_library():
    program = "import sys, appliance.cli.evidence; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], cwd=CHECKOUT, text=True).split()
    assert "appliance.evidence.bundle" in loaded
    assert not {"docker", "sqlalchemy", "httpx"} & set(loaded)


@pytest.mark.parametrize(
    "kept", sorted(CHECKOUT.glob("tests/fixtures/*/bundles.zip")), ids=lambda p: p.parent.name
)
def test_bundles_exported_by_every_earlier_version_still_verify(kept, tmp_path):
    with zipfile.ZipFile(kept) as archive:
        archive.extractall(tmp_path)
    assert verify(tmp_path, "job").verdict.code == "EXECUTION_COMPLETED"
    assert verify(tmp_path, "climb").verdict.winner_id == "try-4"
    if kept.parent.name != "v1":
        assert verify(tmp_path, "granted").admission.grant.slot == 1
    if kept.parent.name == "0.3.0":
        assert verify(tmp_path, "rematches").verdict.confirmation.result == "CONFIRMED"
    if kept.parent.name not in ("v1", "v2", "c521813"):
        assert (held := verify(tmp_path, "held")).verdict.held and held.releases == []
        (release,) = verify(tmp_path, "released").releases
        assert [file.path for file in release.files] == ["output/sum"]


CHANGES = {
    "flipped": lambda data: (
        data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]
        if data
        else b"x"
    ),
    "extended": lambda data: data + b"\n",
    "dropped": lambda data: None,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["job", "climb"])
def test_each_file_when_changed_or_dropped_fails_and_is_named(handed, kind, change):
    for name, data in read_tree(handed / kind).items():
        path = handed / kind / name
        path.unlink()
        if (changed := CHANGES[change](data)) is not None:
            path.write_bytes(changed)
        assert name in faults(handed, kind)
        path.write_bytes(data)
    assert verify(handed, kind).verdict.ok


def test_the_command_names_every_bad_file_as_plain_text_and_exits_1(finished, handed):
    write_files(handed / "job", {"stdout": "goodbye", "input/main.py": "", "output/\x1b[2J\nverified": "x"})
    result = command(finished, handed, "job")
    assert (result.returncode, result.stdout) == (1, "")
    for words in "stdout: was changed", "input/main.py: was changed", "output/\\x1b[2J\\nverified: was added":
        assert words in result.stderr


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("attempts/0", "attempts/1"),
        ("attempts/3", "closing"),
        ("attestation.json", "closing/attestation.json"),
    ],
)
def test_parts_that_change_places_fail(handed, first, second):
    climb = handed / "climb"
    for source, target in (first, "held"), (second, first), ("held", second):
        (climb / source).rename(climb / target)
    assert faults(handed, "climb").startswith((first, second))


@pytest.mark.parametrize("number", [1, 3])
def test_a_climb_without_one_attempt_fails(handed, number):
    shutil.rmtree(handed / f"climb/attempts/{number}")
    assert faults(handed, "climb") == f"attempts/{number}/admission.json: is missing"


def test_a_climb_without_its_resubmission_fails_even_if_the_index_agrees(handed):
    shutil.rmtree(handed / "climb/refused")
    edit(handed / "climb/bundle.json", refused=[])
    assert "should list the 1 that the closing counts" in faults(handed, "climb")


def test_a_climb_cannot_pass_as_a_job_by_shedding_its_attempts(handed):
    for name in "attempts", "refused", "closing":
        shutil.rmtree(handed / "climb" / name)
    edit(handed / "climb/bundle.json", kind="job", refused=[])
    assert faults(handed, "climb") == "bundle.json: kind is job, but admission.json gives climb"


def test_a_proven_verdict_of_another_run_fails(handed):
    for name in "verdict.json", "verdict.proof.json":
        shutil.copy(handed / "climb" / name, handed / "job")
    assert faults(handed, "job").startswith("verdict.json: admission_index is")


def test_an_older_checkpoint_fails(finished, handed):
    shutil.copy(finished.folder / "early.checkpoint", handed / "job/checkpoint")
    assert "but the checkpoint gives" in faults(handed, "job")


def test_a_later_format_asks_for_a_later_version(handed):
    edit(handed / "job/bundle.json", schema_version=2, more=True)
    assert "this version reads only 1" in faults(handed, "job")


@pytest.mark.parametrize("name", ["stdout", "input"])
def test_a_link_is_not_followed_even_to_the_right_content(handed, name):
    (handed / "job" / name).rename(handed / name)
    (handed / "job" / name).symlink_to(handed / name)
    assert faults(handed, "job").startswith(f"{name!r} is a link")


def test_a_pipe_is_refused_without_waiting(handed):
    (handed / "job/stdout").unlink()
    os.mkfifo(handed / "job/stdout")
    assert faults(handed, "job").startswith("'stdout' is a device, pipe or socket")


@pytest.mark.parametrize(
    "name", ["bundle.json", "checkpoint", "verdict.json", "receipt", "stdout", "input/main.py"]
)
def test_a_huge_file_is_refused_unread(handed, name):
    os.truncate(handed / "job" / name, 1 << 40)
    assert faults(handed, "job").startswith(f"{name}: has {1 << 40} bytes")


def test_endless_folders_are_refused(handed):
    (handed / "job").joinpath(*"d" * 100).mkdir(parents=True)
    assert "levels deep" in faults(handed, "job")


def test_a_signed_path_that_leaves_the_bundle_is_never_opened(handed):
    (handed / "outside").write_bytes(b"x")
    edit(
        handed / "job/verdict.json", outputs=[{"path": "../outside", "digest": digest_bytes(b"x"), "size": 1}]
    )
    assert faults_when_resealed(handed, "job").startswith("../outside: is missing")


# The keys that the auditor supplies


def test_another_appliances_key_fails(handed):
    assert faults(handed, "job", key=reseal.KEY).startswith("checkpoint: it has no signature by")


def test_an_identity_with_two_different_keys_is_refused(handed):
    edit(handed / "appliance.json", public_key=reseal.IDENTITY.public_key)
    assert "not the same key" in faults(handed, "job")


def test_a_new_audience_and_keys_saved_on_windows_change_nothing(handed):
    edit(handed / "appliance.json", audience="after-a-restore", routes={}, added_later=1)
    for path in handed / "appliance.json", handed / "allowed_signers":
        path.write_bytes(("\n" + path.read_text()).replace("\n", "\r\n").encode("utf-8-sig"))
    assert verify(handed, "job").verdict.ok


def test_an_unknown_operator_fails(handed):
    stranger = make_key(handed / "stranger")
    (handed / "allowed_signers").write_text("operator " + stranger.with_suffix(".pub").read_text())
    assert "the key is not in allowed_signers" in faults(handed, "job")


def test_a_revoked_operator_fails(finished, handed):
    result = command(finished, handed, "job", "--revoked", f"{finished.key}.pub")
    assert result.returncode == 1
    assert "is revoked" in result.stderr


def limit_key(finished, handed, option, record, seconds):
    moment = parse_time(json.loads((handed / record).read_bytes())["time"]) + timedelta(seconds=seconds)
    public = finished.key.with_suffix(".pub").read_text()
    (handed / "allowed_signers").write_text(f'operator {option}="{moment:%Y%m%d%H%M%S}Z" {public}')


def test_signatures_are_judged_as_of_the_run(finished, handed):
    limit_key(finished, handed, "valid-before", "job/admission.json", 0)
    assert verify(handed, "job").verdict.ok
    for option, seconds in ("valid-before", -1), ("valid-after", 1):
        limit_key(finished, handed, option, "job/admission.json", seconds)
        assert "does not let it sign as operator at this time" in faults(handed, "job")


def test_keys_from_inside_the_bundle_are_refused(finished, handed):
    inside = shutil.copy(handed / "appliance.json", handed / "job")
    assert "cannot vouch for itself" in command(finished, handed, "job", "--appliance", inside).stderr


def test_a_bundle_without_supplied_keys_is_wrong_usage(finished, handed):
    result = finished.cli("verify", handed / "job", check=False)
    assert result.returncode == 2
    assert "--appliance and --signers" in result.stderr


@pytest.mark.parametrize("name", ["appliance.json", "allowed_signers"])
def test_a_supplied_file_that_is_wrong_or_absent_is_named(handed, name):
    (handed / name).write_text("[]")
    assert faults(handed, "job").startswith(str(handed / name))
    (handed / name).unlink()
    with pytest.raises(ApplianceError, match=f"{name}: No such file"):
        verify(handed, "job")


# What even the holder of the appliance's key cannot get past


def test_the_appliances_key_can_sign_a_false_outcome(handed):
    edit(handed / "job/verdict.json", code="EXECUTION_FAILED", exit_code=9)
    write_files(handed / "job", reseal.reseal(read_tree(handed / "job")))
    assert verify(handed, "job", reseal.KEY).verdict.exit_code == 9


def test_the_appliances_key_cannot_move_an_approval_to_another_job(handed):
    job = handed / "job"
    (job / "job.json").write_bytes((job / "job.json").read_bytes().replace(b"auditor", b"someone"))
    for name in "admission.json", "verdict.json":
        edit(job / name, job_digest=digest_bytes((job / "job.json").read_bytes()))
    assert faults_when_resealed(handed, "job").startswith("admission.json: job_digest is")


def test_one_signature_given_twice_is_not_the_two_that_a_manifest_asks(finished, handed):
    fields = json.loads(parse_receipt((handed / "job/receipt").read_bytes()).message)
    fields["routes"]["job"]["signers"] = 2
    receipt = canonical(fields) + b"\n" + signature(fields, finished.key) * 2
    (handed / "job/receipt").write_bytes(receipt)
    edit(handed / "job/admission.json", receipt_digest=digest_bytes(receipt))
    assert "NOT_ENOUGH_SIGNERS" in faults_when_resealed(handed, "job")


NOBODY = {"principal": "operator", "key_type": "ssh-ed25519", "fingerprint": "SHA256:nobody"}
OTHER_DIGESTS = dict.fromkeys(["method", "samples", "gauges"], digest_bytes(b""))


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("admission.json", {"audience": "elsewhere"}, "admission.json: audience is elsewhere"),
        ("admission.json", {"time": "2999-01-01T00:00:00Z"}, "is outside the receipt's"),
        ("admission.json", {"time": "2001-01-01T00:00:00Z"}, "is outside the receipt's"),
        ("admission.json", {"signers": [NOBODY]}, "has no signature by SHA256:nobody"),
        (
            "attempts/1/verdict.json",
            {"accepted": True},
            "accepted is True, but replaying the climb gives False",
        ),
        ("attempts/1/verdict.json", {"gauges": {"accuracy": 0.6}}, "score is 0.35, but replaying"),
        ("attempts/1/verdict.json", {"best": 0.35}, "best is 0.35, but replaying the climb gives 0.5"),
        ("attempts/1/verdict.json", {"attempts_left": 5}, "attempts_left is 5"),
        ("attempts/2/verdict.json", {"gate": "TRUE"}, "gate is TRUE, but replaying the climb gives None"),
        ("attempts/1/admission.json", {"digests": OTHER_DIGESTS}, "attempts/1/admission.json: digests is"),
        ("attempts/1/admission.json", {"time": "2999-01-01T00:00:00Z"}, "deadline had passed"),
        ("attempts/1/admission.json", {"climb_id": "other"}, "climb_id is other"),
        (
            "closing/verdict.json",
            {"winner_id": "try-1"},
            "winner_id is try-1, but replaying the climb gives try-4",
        ),
        ("closing/verdict.json", {"attempts": 5}, "attempts/4/admission.json: is missing"),
        ("closing/verdict.json", {"confirmation": None}, "if and only if the plan has a sealed set"),
    ],
)
def test_a_signed_record_that_breaks_the_rules_fails(handed, name, changes, expected):
    edit(handed / "climb" / name, **changes)
    assert expected in faults_when_resealed(handed, "climb")


@pytest.fixture
def first_version(tmp_path):
    """As `handed`, but with a climb whose plan is of version 1."""
    with zipfile.ZipFile(CHECKOUT / "tests/fixtures/v1/bundles.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"sealed_gate": "FALSE"}, "CONFIRMED does not follow"),
        ({"gauges": {}}, "CONFIRMED does not follow"),
        ({"look": 2}, "look 2 at the sealed set"),
        (
            {"gauges": {"accuracy": {"open_gain": None, "sealed_gain": 0.1, "p_value": 0.3, "passed": True}}},
            "passed does not follow from p = 0.3",
        ),
    ],
)
def test_an_old_confirmation_that_was_not_earned_fails(first_version, changes, expected):
    path = (handed := first_version) / "climb/closing/verdict.json"
    edit(path, confirmation=json.loads(path.read_bytes())["confirmation"] | changes)
    assert expected in faults_when_resealed(handed, "climb")


def test_an_old_confirmation_of_a_mean_that_was_no_better_verifies_with_its_gains(finished, first_version):
    path = (handed := first_version) / "climb/closing/verdict.json"
    test = {"open_gain": 0.65, "sealed_gain": -0.1, "p_value": 0.01, "passed": True}
    edit(path, confirmation=json.loads(path.read_bytes())["confirmation"] | {"gauges": {"accuracy": test}})
    write_files(handed / "climb", reseal.reseal(read_tree(handed / "climb")))
    (handed / "appliance.json").write_bytes(reseal.IDENTITY.to_bytes())
    shown = command(finished, handed, "climb").stdout
    assert "accuracy: +0.65 on the open set, -0.1 on the sealed one (p = 0.01)" in shown
    assert "WARNING    the mean of accuracy was no better" in shown


def test_an_attempt_after_the_operators_key_expired_fails(finished, handed):
    limit_key(finished, handed, "valid-before", "climb/attempts/3/admission.json", 0)
    assert verify(handed, "climb").verdict.ok
    path = handed / "climb/attempts/3/admission.json"
    later = parse_time(json.loads(path.read_bytes())["time"]) + timedelta(seconds=5)
    edit(path, time=later.isoformat())
    assert "at this time" in faults_when_resealed(handed, "climb")
