import os
import resource
import stat

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from appliance.client import ApplianceError, Code, NotFound, Refusal
from appliance.core.job import MAX_TEXT_BYTES
from appliance.core.receipt import MAX_RECEIPT_BYTES
from appliance.gateway.upload import sweep
from appliance.home.queue import snapshot_job
from appliance.home.tree import snapshot
from tests.gateway.support import (
    END,
    GID,
    MULTIPART,
    UNPRIVILEGED,
    SlowUpload,
    arriving,
    part,
    publish,
    verdict_of,
    well_formed_receipt,
)
from tests.support.home import eventually

AWKWARD_NAMES = [
    'q"uote',
    "back\\slash",
    "C:\\x",
    "per%41cent",
    "new\nline",
    "é ü;=",
    ".hidden",
    "a/b/c/d",
    "-",
]


def post(gateway, body, headers=MULTIPART):
    return gateway.http("agent").post("/jobs?route=python&id=job", content=body, headers=headers)


def test_a_folder_arrives_byte_for_byte_and_comes_back_the_same(gateway, tmp_path):
    source = tmp_path / "source"
    for number, name in enumerate([*AWKWARD_NAMES, "/".join(["é" * 100] * 10)]):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(b"\r\n--" * number)
    (source / "big").write_bytes(os.urandom(3 << 20))
    (source / "big").chmod(0o700)
    client, seen = gateway.client("agent"), []
    client.submit("python", id="job", text="é\r\n\0", input=source, progress=lambda *step: seen.append(step))

    job = snapshot_job(gateway.home.queue, "job", None)
    assert (job.text, job.files) == ("é\r\n\0", snapshot(source, timed=True))
    assert seen[-1][0] == seen[-1][1] > 3 << 20
    assert client.download("job", tmp_path / "copy") == job
    assert snapshot(tmp_path / "copy", timed=True) == job.files


def test_an_upload_holds_one_file_open_at_a_time(gateway, tmp_path):
    for number in range(600):
        (tmp_path / str(number)).write_text("x")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 100, limits[1]))
    try:
        gateway.client("agent").submit("python", id="job", input=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert len(os.listdir(gateway.home.queue / "job/input")) == 600


def test_the_worker_can_read_and_delete_what_was_uploaded(gateway):
    assert post(gateway, part(b"", "a/b/data") + part(b"", "run", "executable") + END).status_code == 201
    entry = gateway.home.queue / "job"
    found = {str(path.relative_to(entry)): path.stat() for path in [entry, *entry.rglob("*")]}
    assert {path: stat.S_IMODE(status.st_mode) for path, status in found.items()} == {
        **dict.fromkeys([".", "input", "input/a", "input/a/b"], 0o775),
        **dict.fromkeys(["job.json", "input/a/b/data"], 0o644),
        "input/run": 0o755,
    }
    assert {status.st_gid for status in found.values()} == {GID}


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from([b"\r", b"\n", b"\r\n--", b"-", b"x", b"\xff"])).map(b"".join),
    st.integers(1, 40),
)
def test_a_file_is_the_same_however_its_upload_is_cut_into_chunks(gateway, content, step):
    body, job_id = part(content, "f"), os.urandom(4).hex()
    upload = SlowUpload(gateway, job_id)
    for start in range(0, len(body), step):
        upload.send(body[start : start + step])
    assert upload.finish() == 201
    assert (gateway.home.queue / job_id / "input/f").read_bytes() == content


GOOD = part(b"fine", "good")
BAD_BODIES = {
    "a parent": (part(b"x", "../escape") + END, 422, "'..'"),
    "an encoded parent": (part(b"x", "a/%2e%2e/%2e%2e/job.json") + END, 422, "'..'"),
    "an absolute path": (part(b"x", "/escape") + END, 422, "relative"),
    "a NUL": (part(b"x", "a%00b") + END, 422, "relative"),
    "an empty name": (part(b"x", "") + END, 422, "relative"),
    "no name": (part(b"x") + END, 422, "needs a filename"),
    "a name that is not UTF-8": (part(b"x", "%ff") + END, 422, "UTF-8"),
    "a long name": (part(b"x", "n" * 256) + END, 422, "255"),
    "a deep path": (part(b"x", "d/" * 64 + "f") + END, 422, "levels deep"),
    "a file twice": (GOOD + END, 422, "given twice"),
    "a file under a file": (part(b"x", "good/inner") + END, 422, "clashes"),
    "a file over a folder": (part(b"x", "d/f") + part(b"x", "d") + END, 422, "clashes"),
    "a submitter": (part(b"root", name="submitter") + END, 422, "not a known part"),
    "text twice": (part(b"a", name="text") * 2 + END, 422, "given twice"),
    "text that is not UTF-8": (part(b"\xff", name="text") + END, 422, "UTF-8"),
    "long text": (part(b"x" * (MAX_TEXT_BYTES + 1), name="text") + END, 413, "longer than"),
    "no end": (part(b"x", "cut"), 400, "cut off"),
    "a broken header": (b"--B\r\nno colon\r\n\r\nx\r\n" + END, 400, "broken"),
    "an endless header": (part(b"x", "n" * 20_000) + END, 400, "broken"),
    "base64": (b"--B\r\nContent-Transfer-Encoding: base64\r\n\r\neA==\r\n" + END, 400, "Transfer-Encoding"),
}


@pytest.mark.parametrize("case", BAD_BODIES)
def test_a_bad_upload_names_its_fault_and_leaves_nothing(gateway, case):
    body, status, cause = BAD_BODIES[case]
    response = post(gateway, GOOD + body)
    assert response.status_code == status
    assert cause in response.json()["detail"]
    assert os.listdir(gateway.home.queue) == []


@pytest.mark.parametrize(
    "headers", [{}, {"Content-Type": "text/plain"}, {"Content-Type": "multipart/form-data"}]
)
def test_a_body_of_another_type_is_not_taken_for_an_empty_job(gateway, headers):
    for body in (b"print(1)", iter([b"print(1)"])):
        assert post(gateway, body, headers).status_code == 415
    assert os.listdir(gateway.home.queue) == []


def test_an_unknown_route_and_a_used_id_are_refused_before_the_body(gateway):
    publish(gateway.home, verdict_of("used"))
    assert SlowUpload(gateway, "used").status() == 409
    assert gateway.http("agent").post("/jobs?route=ruby").json()["code"] == "ROUTE_UNKNOWN"
    assert os.listdir(gateway.home.queue) == []


def test_the_size_limit_holds_to_the_byte_whether_or_not_the_length_is_declared(gateway):
    body = part(b"x" * 1000, "f") + END
    gateway.configure(limits={"upload_bytes": len(body) - 1})
    for response in (post(gateway, body), post(gateway, iter([body]))):
        assert response.status_code == 413
        assert "upload_bytes" in response.json()["detail"]
    assert os.listdir(gateway.home.queue) == []
    gateway.configure(limits={"upload_bytes": len(body)})
    assert post(gateway, body).status_code == 201


def test_the_client_learns_that_a_big_upload_is_too_big_before_sending_it(gateway, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(8 << 20)
    gateway.configure(limits={"upload_bytes": 4 << 20})
    client, sent = gateway.client("agent"), []
    with pytest.raises(ApplianceError, match="upload_bytes"):
        client.submit("python", input=client.select(tmp_path), progress=lambda *step: sent.append(step))
    assert sent == []


def test_folders_count_towards_the_file_limit(gateway):
    gateway.configure(limits={"upload_files": 3})
    assert post(gateway, part(b"", "a/b/c/d") + END).status_code == 413
    assert os.listdir(gateway.home.queue) == []
    assert post(gateway, part(b"", "a/b") + part(b"", "a/c") + END).status_code == 201


def test_simultaneous_uploads_neither_overrun_the_quota_nor_all_fail(gateway):
    gateway.configure(limits={"queue_bytes": 1_200_000})
    uploads = [SlowUpload(gateway, f"job{number}").send(part(b"", "start")) for number in range(8)]
    eventually(lambda: len(arriving(gateway.home)) == 8)
    for upload in uploads:
        upload.send(part(b"x" * 300_000, "data"))
    statuses = [upload.finish() for upload in uploads]
    assert sorted(statuses) == [201] * 3 + [429] * 5
    assert len(os.listdir(gateway.home.queue)) == 3


def test_the_queue_counts_uploads_under_way_and_has_room_again_once_a_job_is_gone(gateway):
    gateway.configure(limits={"queue_entries": 2})
    client = gateway.client("agent")
    client.submit("python", id="first")
    second = SlowUpload(gateway, "second").send(part(b"x", "f"))
    eventually(lambda: arriving(gateway.home))
    with pytest.raises(ApplianceError, match="queue_entries"):
        client.submit("python")
    assert second.finish() == 201
    (gateway.home.queue / "first").rename(gateway.home.inbox / "gone")
    assert client.submit("python", id="third") == "third"


def test_the_quota_counts_what_was_queued_locally_but_no_link_and_nothing_that_cannot_run(gateway):
    gateway.configure(limits={"queue_bytes": 100_000})
    queue, elsewhere = gateway.home.queue, gateway.home.jobs / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "big").write_bytes(b"x" * 200_000)
    (queue / "link").symlink_to(elsewhere)
    os.mkfifo(queue / "pipe")
    (queue / "deep" / ("d/" * 200)).mkdir(parents=True)
    (queue / "sparse").mkdir()
    (queue / "sparse/job.json").touch()
    os.truncate(queue / "sparse/job.json", 1 << 40)
    gateway.client("agent").submit("python")
    elsewhere.rename(queue / "local")
    with pytest.raises(ApplianceError, match="queue_bytes"):
        gateway.client("agent").submit("python")


def test_a_dropped_or_stalled_upload_leaves_nothing_and_frees_its_room(gateway):
    gateway.configure(limits={"queue_entries": 1})
    dropped = SlowUpload(gateway, "job").send(part(b"x", "f"))
    eventually(lambda: arriving(gateway.home))
    dropped.socket.close()
    eventually(lambda: gateway.http("agent").get("/room?route=python").status_code == 204)
    assert os.listdir(gateway.home.queue) == []
    gateway.configure(limits={"queue_entries": 1, "upload_idle_seconds": 1})
    assert SlowUpload(gateway, "job").send(part(b"x", "f")).status() == 408
    assert os.listdir(gateway.home.queue) == []
    gateway.configure(limits={"queue_entries": 1})
    assert post(gateway, GOOD + END).status_code == 201


def test_a_restart_removes_what_a_killed_gateway_left_and_nothing_else(own_gateway):
    gateway, queue = own_gateway, own_gateway.home.queue
    for name in (".tmp-local", ".upload-foreign"):
        (queue / name).mkdir()
    os.chown(queue / ".upload-foreign", 12345, -1)
    upload = SlowUpload(gateway, "job").send(part(b"x", "f"))
    eventually(lambda: arriving(gateway.home))
    gateway.process.kill()
    gateway.process.wait()
    upload.socket.close()
    assert arriving(gateway.home)
    gateway.start()
    assert sorted(os.listdir(queue)) == [".tmp-local", ".upload-foreign"]


def test_a_second_gateways_start_spares_an_upload_under_way(gateway):
    upload = SlowUpload(gateway, "job").send(part(b"x", "f"))
    eventually(lambda: arriving(gateway.home))
    sweep(gateway.home)
    assert upload.finish() == 201
    assert (gateway.home.queue / "job/input/f").read_bytes() == b"x"


def test_sigterm_ends_uploads_and_waits_cleanly_and_leaves_nothing(own_gateway):
    gateway = own_gateway
    gateway.client("agent").submit("python", id="followed")
    upload = SlowUpload(gateway, "job").send(part(b"x", "f"))
    eventually(lambda: arriving(gateway.home))
    with gateway.http("viewer").stream("GET", "/jobs/followed/logs?follow=600") as follower:
        gateway.stop()
        assert follower.read() == b""
    assert (upload.status(), gateway.process.returncode) == (503, 0)
    assert os.listdir(gateway.home.queue) == ["followed"]
    assert "ERROR" not in gateway.log()


def test_a_failed_write_is_reported_and_leaves_nothing(own_gateway):
    own_gateway.stop()
    own_gateway.prelude = (
        f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50000, 50000)){UNPRIVILEGED}"
    )
    own_gateway.start()
    response = post(own_gateway, GOOD + part(b"x" * 100_000, "big") + END)
    assert response.status_code == 503
    assert "File too large" in response.json()["detail"]
    assert os.listdir(own_gateway.home.queue) == []
    assert post(own_gateway, GOOD + END).status_code == 201


def test_a_link_among_the_clients_files_is_refused(gateway, tmp_path):
    (tmp_path / "link").symlink_to(gateway.home.identity)
    with pytest.raises(ApplianceError, match="'link' is a link"):
        gateway.client("agent").submit("python", input=tmp_path)
    assert os.listdir(gateway.home.queue) == []


def test_a_file_that_grows_while_it_is_sent_queues_nothing(gateway, tmp_path):
    (tmp_path / "data").write_bytes(b"x" * (3 << 20))

    def grow(*_):
        eventually(lambda: os.listdir(gateway.home.queue), "the gateway to begin the upload")
        with (tmp_path / "data").open("ab") as file:
            file.write(b"more")

    client = gateway.client("agent")
    with pytest.raises(ApplianceError, match="changed while"):
        client.submit("python", input=client.select(tmp_path), progress=grow)
    eventually(lambda: os.listdir(gateway.home.queue) == [])


def test_links_and_pipes_planted_in_the_queue_are_not_served(gateway):
    client, home = gateway.client("agent"), gateway.home
    client.submit("python", id="job")
    inputs = home.queue / "job/input"
    (inputs / "file").symlink_to(home.config / "tokens.toml")
    (inputs / "folder").symlink_to(home.config)
    os.mkfifo(inputs / "pipe")
    (home.queue / "alias").symlink_to(home.queue / "job")
    (inputs / "plain").write_text("plain")
    assert b"".join(client.read_input("job", "plain")) == b"plain"
    for job_id, path in [("job", "file"), ("job", "folder/tokens.toml"), ("job", "pipe"), ("alias", "plain")]:
        with pytest.raises(NotFound):
            list(client.read_input(job_id, path))
    for job_id in ("job", "alias"):
        with pytest.raises(Refusal) as caught:
            gateway.client("viewer").job(job_id)
        assert caught.value.code is Code.JOB_MALFORMED
    assert SlowUpload(gateway, "alias").status() == 409


@pytest.mark.parametrize(
    "route", ["/api/v1/jobs/job/input", "/api/v1/jobs/job/file", "/api/v1/batch", "/jobs/job/file"]
)
@pytest.mark.parametrize(
    "path", ["../job.json", "../../../config/tokens.toml", "/job.json", "a//b", "\0", ""]
)
def test_a_path_that_leaves_the_jobs_folder_is_refused(gateway, route, path):
    gateway.client("agent").submit("python", id="job")
    path = f"job/{path}" if route.endswith("batch") else path
    assert gateway.http("viewer").get(gateway.url + route, params={"path": path}).status_code == 422


def test_a_bad_receipt_or_rejection_leaves_the_inbox_empty(gateway):
    gateway.client("agent").submit("python", id="job")
    http = gateway.http("operator")
    for body, status, code in [
        (b"", 422, "RECEIPT_MALFORMED"),
        (well_formed_receipt("job")[:-20], 422, "RECEIPT_MALFORMED"),
        (well_formed_receipt("job").ljust(MAX_RECEIPT_BYTES + 1), 413, "RECEIPT_TOO_LARGE"),
    ]:
        response = http.post("/receipts", content=body)
        assert (response.status_code, response.json()["code"]) == (status, code)
    for body, status in [
        (b'{"reason": 1}', 422),
        (b'{"reason": "a", "reason": "b"}', 422),
        (b" " * 70_000, 413),
    ]:
        assert http.post("/jobs/job/rejection", content=body).status_code == status
    assert http.post("/jobs/unknown/rejection", json={"reason": "no"}).status_code == 404
    assert os.listdir(gateway.home.inbox) == []


def test_the_inbox_holds_a_bounded_number_of_files(gateway):
    gateway.configure(limits={"inbox_entries": 2})
    client = gateway.client("operator")
    names = [client.drop(well_formed_receipt("job")) for _ in range(2)]
    with pytest.raises(ApplianceError, match="inbox_entries"):
        client.drop(well_formed_receipt("job"))
    assert sorted(os.listdir(gateway.home.inbox)) == sorted(names)
