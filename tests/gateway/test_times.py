"""A plain job's modification times, from the sender's folder to the copy that runs."""

import os

import pytest

from appliance.client import Code, Refusal
from appliance.core.job import FIXED_MTIME, MAX_MTIME, Job, Request, digest_files
from appliance.home.queue import snapshot_job
from appliance.home.tree import snapshot
from appliance.mcp import Tools
from tests.gateway.support import END, MULTIPART, part
from tests.support.home import write_files

GIVEN = {"far": 2**33, "in/new": 1_700_003_600.9, "old": 1_700_000_000, "past": -5}
KEPT = {"far": MAX_MTIME, "in/new": 1_700_003_600, "old": 1_700_000_000, "past": 0}


@pytest.fixture
def project(tmp_path):
    folder = write_files(tmp_path / "project", dict.fromkeys(GIVEN, "x"))
    for path, mtime in GIVEN.items():
        os.utime(folder / path, (mtime, mtime))
    return folder


def listed(job):
    return {file.path: file.mtime for file in job.files}


def on_disk(folder):
    return {path: (folder / path).stat().st_mtime for path in GIVEN}


def test_a_jobs_copies_have_the_senders_times_which_its_digest_binds(gateway, alice, project, tmp_path):
    alice.submit("python", id="job", input=project)
    job = snapshot_job(gateway.home.queue, "job", tmp_path / "copy")
    assert (job.schema_version, listed(job), on_disk(tmp_path / "copy")) == (2, KEPT, KEPT)
    assert alice.download("job", tmp_path / "reviewed") == job and on_disk(tmp_path / "reviewed") == KEPT

    os.utime(gateway.home.queue / "job/input/old", (1, 1))
    touched = snapshot_job(gateway.home.queue, "job", None)
    assert touched.to_digest() != job.to_digest()
    assert digest_files(touched.files) == digest_files(job.files) == digest_files(snapshot(project))


@pytest.mark.parametrize("kind", ["job", "climb"])
def test_a_request_of_version_1_lists_no_times_and_its_copy_gets_the_fixed_one(
    gateway, alice, project, tmp_path, kind
):
    alice.enqueue(Request(schema_version=1, kind=kind, id="job", route="python"), project)
    job = snapshot_job(gateway.home.queue, "job", tmp_path / "copy")
    assert job.schema_version == 1 and b"mtime" not in job.to_bytes()
    assert on_disk(tmp_path / "copy") == dict.fromkeys(GIVEN, FIXED_MTIME)


def test_a_retry_with_only_other_times_is_the_same_job(alice, project):
    alice.submit("python", id="job", input=project)
    os.utime(project / "old")
    assert alice.submit("python", id="job", input=project, retry=True) == "job"
    assert listed(alice.job("job")) == KEPT


def test_inline_files_get_the_fixed_time(alice, tmp_path):
    job_id = Tools(alice, tmp_path, "alice").submit_job("python", {"main.py": "pass"})["id"]
    assert listed(alice.job(job_id)) == {"main.py": FIXED_MTIME}


@pytest.mark.parametrize(
    ("query", "parts", "mtime"),
    [
        ("", [part(b"", "a")], FIXED_MTIME),
        ("", [part(b"", "a", mtime=7)], 7),
        ("", [part(b"", "a", mtime=-7)], 0),
        ("", [part(b"", "a", mtime=10**19)], MAX_MTIME),
        ("", [part(b"", "a"), part(b"signed", name="holder")], None),
        ("&schema_version=2", [part(b"", "a", mtime=7), part(b"signed", name="holder")], 7),
    ],
)
def test_an_upload_by_hand_may_give_times(gateway, query, parts, mtime):
    body = b"".join(parts) + END
    gateway.http().post(f"/jobs?route=python&id=job{query}", content=body, headers=MULTIPART)
    assert listed(gateway.client().job("job")) == {"a": mtime}


@pytest.mark.parametrize(
    ("query", "mtime"),
    [("", "1.5"), ("", "now"), ("&schema_version=3", 1), ("&kind=climb&schema_version=2", 1)],
)
def test_an_upload_with_a_bad_time_or_version_is_refused(gateway, query, mtime):
    body = part(b"", "a", mtime=mtime) + END
    reply = gateway.http().post(f"/jobs?route=python{query}", content=body, headers=MULTIPART)
    assert (reply.json()["code"], os.listdir(gateway.home.queue)) == (Code.JOB_MALFORMED, [])


def test_only_a_plain_job_of_version_2_has_times(gateway, project):
    client = gateway.client()
    job = client.job(client.submit("python", id="job", input=project))
    for changes in ({"schema_version": 1}, {"files": snapshot(project)}):
        with pytest.raises(ValueError, match="mtime"):
            Job.parse(dict(job) | changes)
    request = gateway.home.queue / "job/job.json"
    request.write_text(request.read_text().replace('"kind":"job"', '"kind":"climb"'))
    with pytest.raises(Refusal) as refusal:
        client.job("job")
    assert refusal.value.code is Code.JOB_MALFORMED
