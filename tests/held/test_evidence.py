"""Evidence shows who released what, and verifies without the files that stayed held."""

import shutil

import pytest

from appliance.evidence.bundle import verify_bundle
from appliance.evidence.export import export
from appliance.evidence.files import BadEvidence, Files
from appliance.evidence.trusted import ApplianceKey, Operators
from appliance.home.files import remove
from tests.climb.climber import Climber, solver
from tests.support.folders import contents
from tests.support.gateway import Gateway
from tests.support.home import eventually, write_files
from tests.support.private import await_held, release_fields, run_held, traces
from tests.survival.faulty import verify

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def job_id(private):
    job_id = run_held(private, submitter="agent")
    second = private.add_signer("second")
    private.present(private.sign(release_fields(private.home, job_id, "output/table.csv")))
    private.present(private.sign(release_fields(private.home, job_id, "stdout"), second))
    return job_id


@pytest.fixture(scope="module")
def bundle(private, job_id):
    with Gateway(private.home) as gateway:
        export(gateway.client("agent"), job_id, private.folder / "bundle")
    return private.folder / "bundle"


def check(private, folder):
    key, operators = (
        ApplianceKey(private.client.identity()),
        Operators.from_files(private.home.allowed_signers),
    )
    return verify_bundle(Files.in_folder(folder), key, operators)


def test_a_bundle_names_each_release_s_signer_and_files(private, bundle):
    first, second = check(private, bundle).releases
    assert [[file.path for file in each.files] for each in (first, second)] == [
        ["output/table.csv"],
        ["stdout"],
    ]
    assert first.signers != second.signers
    shown = private.cli(
        "verify", bundle, "--appliance", private.home.identity, "--signers", private.home.allowed_signers
    )
    assert second.signers[0].fingerprint in shown.stdout and "output/table.csv" in shown.stdout
    everything = b"".join(contents(bundle).values())
    assert [trace for trace in (*traces(private.home), b"output/rows.csv") if trace in everything] == []


def test_a_job_with_no_release_has_a_bundle_too(private, tmp_path):
    export(private.client, run_held(private), tmp_path / "bundle")
    proven = check(private, tmp_path / "bundle")
    assert (proven.verdict.held, proven.releases) == (True, [])


def test_any_file_of_a_bundle_that_is_changed_removed_or_added_is_found(private, bundle, tmp_path):
    shutil.copytree(bundle, copy := tmp_path / "copy")
    for path, data in contents(copy).items():
        (copy / path).write_bytes(data[:-2] + bytes([data[-2] ^ 1]) + data[-1:])
        with pytest.raises(BadEvidence):
            check(private, copy)
        (copy / path).unlink()
        with pytest.raises(BadEvidence):
            check(private, copy)
        (copy / path).write_bytes(data)
    check(private, copy)
    write_files(copy, {"output/rows.csv": "a row"})
    with pytest.raises(BadEvidence, match=r"output/rows\.csv"):
        check(private, copy)


@pytest.mark.parametrize("name", ["output/rows.csv", "stderr", "output/table.csv", "commitments.json"])
def test_the_whole_log_finds_a_file_that_no_release_accounts_for(private, job_id, name):
    path = private.home.job(job_id).path / name
    before = path.read_bytes() if path.exists() else None
    path.write_text("other")
    try:
        with pytest.raises(BadEvidence, match=name):
            verify(private.home.root)
    finally:
        path.unlink() if before is None else path.write_bytes(before)
    assert verify(private.home.root).releases >= 2


def test_a_private_climb_s_bundle_has_the_releases_of_its_attempts(private, tmp_path, monkeypatch):
    climber = Climber(private)
    climb = climber.open(dataset=climber.add_dataset(public=False))
    attempt = await_held(private, climber.send(climb, solver(20, before="print('hello')"))).job_id
    climber.close(climb)
    private.await_checkpoint()
    lagging = [private.client.checkpoint()]
    private.cli("release", attempt, "--file", "stdout", "--key", private.key, "--yes")
    # As just after a release, the first checkpoint that is read does not cover it.
    current = private.client.checkpoint
    monkeypatch.setattr(private.client, "checkpoint", lambda: lagging.pop() if lagging else current())
    export(private.client, climb, tmp_path / "bundle")
    assert [each.job_id for each in check(private, tmp_path / "bundle").releases] == [attempt]
    assert (tmp_path / "bundle/attempts/0/stdout").read_text() == "hello\n"
    verify(private.home.root)


def test_a_running_job_may_show_unfinished_files_unless_it_is_held(private):
    sleeper = "import time\ntime.sleep(60)"
    for route in ("python", "private"):
        private.approve(job_id := private.submit(sleeper, route=route))
        eventually(private.home.job(job_id).admission.exists)
        private.await_checkpoint()
        planted = write_files(private.home.job(job_id).path / "unfinished", {"loss.csv": "0.9"})
        if route == "python":
            assert verify(private.home.root).unsettled == 1
        else:
            with pytest.raises(BadEvidence) as raised:
                verify(private.home.root)
            assert [fault.split(":")[0] for fault in raised.value.faults] == [
                f"jobs/{job_id}/unfinished/loss.csv"
            ]
        remove(planted)
        private.client.cancel(job_id, 120)
        private.wait(job_id)
