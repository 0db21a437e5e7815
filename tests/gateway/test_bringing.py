"""`--from JOB[:PATH]`: earlier results are copied inside the appliance."""

import os

import pytest

from appliance.client import ApplianceError, Code, NotFound, Refusal, SubmitWarning, bringing
from appliance.core.canonical import digest_bytes
from appliance.core.job import FIXED_MTIME, MAX_DEPTH, MAX_INPUT_BYTES
from appliance.core.verdict import Output
from appliance.home.files import remove
from tests.gateway.support import END, SlowUpload, arriving, part, plant_run, publish, verdict_of
from tests.support.home import eventually, write_files

ODD = "output/a b\n%41:é"
RESULTS = {
    "stdout": b"out",
    "stderr": b"",
    "output/d/x": b"x",
    "output/d/y": b"y",
    "output/d.txt": b"text",
    "output/stdout": b"another",
    ODD: b"odd",
}


@pytest.fixture
def first(gateway):
    return plant_run(gateway.home, "first", RESULTS)


def post(gateway, references, name="alice", query=""):
    return gateway.http("agent", name).post(f"/jobs?route=python{query}", files={"from": (None, references)})


def refusal_of(gateway, client, error, **submission):
    with pytest.raises(error) as raised:
        client.submit("python", **submission)
    assert os.listdir(gateway.home.queue) == []
    return raised.value


@pytest.mark.parametrize(
    ("references", "paths"),
    [
        (["first"], RESULTS),
        (["first:stdout"], ["stdout"]),
        (["first:d"], ["output/d/x", "output/d/y"]),
        (["first:d/x", "first:output/d/", "first:d.txt"], ["output/d/x", "output/d/y", "output/d.txt"]),
        ([f"first:{ODD}"], [ODD]),
    ],
)
def test_the_named_results_become_inputs_and_are_never_downloaded(gateway, alice, first, references, paths):
    logged = len(gateway.log())
    job_id = alice.submit("python", from_jobs=references)
    assert "downloaded" not in gateway.log()[logged:]
    assert {file.path: (file.digest, file.mtime) for file in alice.job(job_id).files} == {
        f"from/first/{path}": (digest_bytes(RESULTS[path]), FIXED_MTIME) for path in paths
    }
    assert alice.submit("python", id=job_id, from_jobs=references, retry=True) == job_id


@pytest.mark.parametrize("path", ["", "x", "d.t", "verdict.json", "../first/stdout", "output/../job.json"])
def test_a_path_that_names_no_result_is_refused_with_some_that_exist(gateway, alice, first, path):
    assert "output/d.txt" in str(refusal_of(gateway, alice, NotFound, from_jobs=[f"first:{path}"]))
    assert post(gateway, f"first:{path}").status_code == 404


@pytest.mark.parametrize("content", [b"z", b"", b"xx"])
def test_a_result_that_has_changed_is_refused(gateway, alice, first, content):
    (first.output / "d/x").write_bytes(content)
    assert "digest on record" in str(refusal_of(gateway, alice, ApplianceError, from_jobs=["first"]))


def test_a_result_that_is_pruned_or_has_become_a_link_is_refused(gateway, alice, first, tmp_path):
    remove(first.output)
    assert "pruned" in str(refusal_of(gateway, alice, NotFound, from_jobs=["first"]))
    first.output.symlink_to(write_files(tmp_path, {"d.txt": "text"}))
    refusal_of(gateway, alice, NotFound, from_jobs=["first:d.txt"])


def test_another_agents_job_is_answered_as_if_it_did_not_exist(gateway):
    absent = post(gateway, "first", "bob")
    plant_run(gateway.home, "first", RESULTS)
    for reference in ("first", "first:stdout", "first:nothing"):
        hidden = post(gateway, reference, "bob")
        assert (hidden.status_code, hidden.json()) == (404, absent.json())


def test_only_a_plain_job_takes_results(gateway, first):
    assert post(gateway, "first", query="&kind=climb").json()["code"] == Code.JOB_MALFORMED


def test_the_bytes_count_against_the_queue_and_not_against_the_upload(gateway):
    plant_run(gateway.home, "big", {"output/data": bytes(1 << 20)})
    gateway.configure(limits={"upload_bytes": 1000, "upload_files": 1, "queue_bytes": 3 << 19})
    assert [post(gateway, "big").status_code for _ in range(2)] == [201, 429]
    assert len(os.listdir(gateway.home.queue)) == 1


@pytest.mark.parametrize("own", ["from", "from/first", "from/first/other"])
def test_an_input_that_is_in_the_way_is_refused(gateway, alice, first, tmp_path, own):
    folder = write_files(tmp_path, {own: ""})
    assert refusal_of(gateway, alice, Refusal, input=folder, from_jobs=["first"]).code is Code.JOB_MALFORMED
    assert (
        SlowUpload(gateway, "job", "alice").send(part(b"first", name="from") + part(b"", own)).finish() == 422
    )


@pytest.mark.parametrize(
    ("path", "size"), [("output/big", MAX_INPUT_BYTES + 1), ("output" + "/d" * (MAX_DEPTH - 1), 0)]
)
def test_results_that_pass_a_jobs_own_caps_are_refused(gateway, alice, first, path, size):
    publish(
        gateway.home, verdict_of("first", outputs=[Output(path=path, digest=digest_bytes(b""), size=size)])
    )
    gateway.configure(limits={"queue_bytes": 1 << 40})
    assert refusal_of(gateway, alice, Refusal, from_jobs=["first"]).code is Code.JOB_MALFORMED
    assert post(gateway, "first").json()["code"] == Code.JOB_MALFORMED


def test_folders_count_against_the_cap_on_files(gateway, alice, first, monkeypatch):
    monkeypatch.setattr(bringing, "MAX_FILES", len(RESULTS))
    assert refusal_of(gateway, alice, Refusal, from_jobs=["first"]).code is Code.JOB_MALFORMED


def test_a_copy_stops_when_its_sender_has_gone(gateway, first):
    os.truncate(first.stdout, size := 1 << 30)
    publish(
        gateway.home,
        verdict_of("first", outputs=[Output(path="stdout", digest=digest_bytes(b""), size=size)]),
    )
    upload = SlowUpload(gateway, "job", "alice").send(part(b"first", name="from") + END).send(b"")
    eventually(lambda: arriving(gateway.home) and list(gateway.home.queue.rglob("stdout")))
    with next(gateway.home.queue.rglob("stdout")).open("rb") as copy:
        upload.socket.close()
        eventually(lambda: not os.listdir(gateway.home.queue))
        assert os.fstat(copy.fileno()).st_size < size


def test_an_unfinished_file_comes_with_a_warning_and_never_for_a_whole_one(gateway, alice):
    plant_run(gateway.home, "cut", {"unfinished/model": b"half"}, Code.EXECUTION_INDETERMINATE)
    refusal_of(gateway, alice, NotFound, from_jobs=["cut:model"])
    with pytest.warns(SubmitWarning) as said:
        job_id = alice.submit("python", from_jobs=["cut"])
    assert any("unfinished/model" in str(each.message) for each in said)
    assert [file.path for file in alice.job(job_id).files] == ["from/cut/unfinished/model"]
