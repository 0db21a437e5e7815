"""One suite for the client and its commands, over a home and over HTTP, with a real worker."""

import base64
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

import pytest

from appliance.approval.signatures import read_receipt
from appliance.client import ApplianceError, Client, Code, IdTaken, NotFound, Refusal, TimedOut
from appliance.core.verdict import Admission
from appliance.ledger import merkle, merkle_proofs
from tests.client.unserved import environment, in_queue, run
from tests.support.gateway import Gateway
from tests.support.home import CHECKOUT, Appliance, eventually, write_files

pytestmark = pytest.mark.engine

WRITER = """
import os, sys
sys.stdout.buffer.write(b"\\xff" + sys.stdin.buffer.read())
print("warned", file=sys.stderr)
os.mkdir("/output/deep")
open("/output/deep/a b#?%.txt", "w").write("saved")
"""


@dataclass
class Side:
    appliance: Appliance
    client: Client
    env: dict

    def run(self, *arguments, **options):
        return run(*arguments, **self.env, **options)

    def submit(self, code="print('ran')", route="python", **fields):
        folder = write_files(self.appliance.folder / os.urandom(8).hex(), {"main.py": code})
        return self.client.submit(route, input=folder, **fields)

    def approve(self, job_id, **changes):
        return self.client.drop(self.appliance.sign(self.appliance.fields(job_id, **changes)))

    def answer(self, name):
        return eventually(lambda: self.client.answer(name))


@pytest.fixture(scope="module", params=["home", "http"])
def side(request, shared):
    if request.param == "home":
        yield Side(shared, shared.client, {"APPLIANCE_HOME": shared.home.root})
        return
    with Gateway(shared.home) as gateway:
        env = {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("operator")}
        yield Side(shared, gateway.client(), env)


@pytest.fixture(scope="module")
def done(side):
    job_id = side.submit(WRITER, text="héllo")
    side.approve(job_id)
    assert side.client.wait(job_id, 120).ok
    return job_id


def test_a_job_is_pending_then_admitted_then_finished(side):
    client, job_id = side.client, side.submit(text="why", submitter="operator")
    (request,) = (request for request in client.pending() if request.id == job_id)
    assert (request.route, request.text, request.submitter) == ("python", "why", "operator")
    with pytest.raises(TimedOut, match="still queued"):
        client.wait(job_id, 0.05)
    admission = side.answer(side.approve(job_id))
    assert isinstance(admission, Admission) and admission.job_digest == client.job(job_id).to_digest()
    verdict = client.wait(job_id, 120)
    assert verdict.code is Code.EXECUTION_COMPLETED and client.log(1) == [verdict]
    assert client.state(job_id).phase == "finished" and client.last_approved("python") == job_id
    assert job_id not in [request.id for request in client.pending()]


def test_download_gives_the_same_job_before_and_after_its_run(side, tmp_path):
    files = write_files(tmp_path / "in", {"main.py": "1", "a/b/漢 %2F.bin": bytes(range(256)), "empty": ""})
    (files / "main.py").chmod(0o755)
    seen = []
    job_id = side.client.submit("python", input=files, progress=lambda *step: seen.append(step))
    before = side.client.download(job_id, tmp_path / "before")
    side.approve(job_id)
    assert side.client.wait(job_id, 120).job_digest == before.to_digest()
    assert side.client.download(job_id, tmp_path / "after") == before
    assert [file.executable for file in before.files] == [False, False, True]
    assert (tmp_path / "after/a/b/漢 %2F.bin").read_bytes() == bytes(range(256))
    assert seen[-1][0] == seen[-1][1] > 0


def test_outputs_are_listed_read_and_fetched_as_exact_bytes(side, done, tmp_path):
    client = side.client
    assert client.read_bytes(done, "stdout") == b"".join(client.follow(done)) == b"\xffh\xc3\xa9llo"
    assert [b"".join(client.read(done, "stdout", offset)) for offset in (4, 99)] == [b"llo", b""]
    assert {file.path: file.size for file in client.files(done)}["output/deep/a b#?%.txt"] == 5
    assert sorted(client.fetch(done, tmp_path)) == ["output/deep/a b#?%.txt", "stderr", "stdout"]
    assert (tmp_path / "output/deep/a b#?%.txt").read_text() == "saved"


def test_follow_gives_output_while_the_job_still_runs(side):
    job_id = side.submit("import time\nprint('early', flush=True)\ntime.sleep(60)")
    side.approve(job_id)
    chunks = side.client.follow(job_id)
    first = next(chunks)
    assert side.client.state(job_id).phase == "running"
    side.appliance.cli("cancel", job_id)
    assert first + b"".join(chunks) == b"early\n"
    assert side.client.wait(job_id, 0).code is Code.EXECUTION_CANCELLED


def test_a_refusal_is_reported_and_blocks_no_later_receipt(side):
    job_id = side.submit()
    refusal = side.answer(side.approve(job_id, job_digest="sha256:" + "0" * 64))
    assert refusal.code is Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT
    assert side.client.wait(job_id, 120) == refusal
    assert isinstance(side.answer(side.approve(job_id)), Admission)
    assert side.client.wait(job_id, 120).ok


def test_a_forged_receipt_is_answered_but_speaks_for_no_job(side):
    job_id = side.submit()
    forged = side.appliance.sign(side.appliance.fields(job_id)).replace(
        b'"max_wall_seconds":60', b'"max_wall_seconds":6'
    )
    refusal = side.answer(side.client.drop(forged))
    assert (refusal.code, refusal.job_id) == (Code.SIGNATURE_INVALID, None)
    assert refusal in side.client.unsigned_refusals() and side.client.state(job_id).phase == "queued"


def test_a_rejected_job_leaves_the_pending_list_with_its_reason(side, done):
    job_id = side.submit()
    assert side.run("reject", job_id, "--reason", "too slow").returncode == 0
    verdict = side.client.wait(job_id, 120)
    assert verdict.code is Code.JOB_REJECTED and "too slow" in verdict.detail
    assert job_id not in [request.id for request in side.client.pending()]
    with pytest.raises(Refusal, match="too late"):
        side.client.reject(done, "no")


def test_each_mistake_raises_its_own_error(side, done, tmp_path):
    client = side.client
    for taken in (done, side.submit()):
        with pytest.raises(IdTaken):
            side.submit(id=taken)
    for call in (
        client.state,
        client.files,
        client.climb_records,
        lambda name: client.read_bytes(done, name),
    ):
        with pytest.raises(NotFound):
            call("nothing")
    for code, call in [
        (Code.ROUTE_UNKNOWN, lambda: client.submit("ruby")),
        (Code.NO_BOUND_JOB, lambda: client.job("nothing")),
        (Code.RECEIPT_MALFORMED, lambda: client.drop(b"[]")),
    ]:
        with pytest.raises(Refusal) as refusal:
            call()
        assert refusal.value.code is code
    with pytest.raises(ApplianceError, match="must be relative"):
        client.read_bytes(done, "../../../config/allowed_signers")
    (tmp_path / "link").symlink_to("elsewhere")
    before = in_queue(side.appliance.home)
    with pytest.raises(ApplianceError, match="is a link"):
        client.submit("python", input=tmp_path)
    assert in_queue(side.appliance.home) <= before


def test_the_log_comes_with_proofs_that_verify(side, done):
    client, index = side.client, side.client.wait(done).log_index
    eventually(lambda: int(client.checkpoint().split(b"\n")[1]) > index)
    _, size, root = client.checkpoint().split(b"\n")[:3]
    leaf = merkle.leaf_hash(next(client.entries(index)))
    merkle_proofs.verify_inclusion(
        leaf, index, int(size), client.inclusion_proof(index, int(size)), base64.b64decode(root)
    )
    first = merkle.leaf_hash(next(client.entries()))
    merkle_proofs.verify_consistency(
        1, first, int(size), base64.b64decode(root), client.consistency_proof(1, int(size))
    )


def test_the_commands_take_a_job_from_submit_to_fetch(side, done, tmp_path):
    files = write_files(tmp_path / "in", {"main.py": "print('out'); raise SystemExit(3)"})
    job_id = side.run("submit", "python", "--input", files).stdout.decode().strip()
    assert job_id.encode() in side.run("pending").stdout
    approval = side.run("approve", job_id, "--key", side.appliance.key, "--yes")
    assert approval.stdout == f"{job_id} admitted\n".encode()
    assert "(verified)" in approval.stderr and "+    1 | print('out')" in approval.stderr
    assert side.run("logs", job_id, "-f").stdout == b"out\n"
    waited = side.run("wait", job_id, "--json")
    assert (waited.returncode, waited.stdout) == (1, side.appliance.home.job(job_id).verdict.read_bytes())
    assert waited.stdout in side.run("log", "--json").stdout
    assert side.run("fetch", job_id, cwd=tmp_path).returncode == 0
    assert (tmp_path / job_id / "stdout").read_text() == "out\n"
    status = json.loads(side.run("status", "--json").stdout)
    assert (status["problems"], status["workers_alive"]) == ([], 1)
    again = side.run("approve", job_id, "--key", side.appliance.key, "--yes")
    assert (again.returncode, again.stdout) == (1, b"")
    assert again.stderr.startswith("error: JOB_ALREADY_RUN")  # Before any review.


def test_openssh_alone_signs_a_draft_as_the_docs_say(side, tmp_path):
    job_id = side.submit()
    (tmp_path / "draft.json").write_bytes(side.run("draft", job_id).stdout)
    line = re.search(r"^ssh-keygen -Y sign.*", (CHECKOUT / "docs/approving.md").read_text(), re.M)[0]
    subprocess.run(line.replace("KEY", str(side.appliance.key)), shell=True, cwd=tmp_path, check=True)
    assert side.run("drop", tmp_path / "sales-2.receipt").stdout == f"{job_id} admitted\n".encode()
    replay = side.run("drop", tmp_path / "sales-2.receipt")
    assert replay.returncode == 1 and "NONCE_ALREADY_SPENT" in replay.stderr


def test_two_operators_sign_one_receipt(side, tmp_path):
    side.appliance.add_route("guarded", signers=2)
    second, path = side.appliance.add_signer(os.urandom(4).hex()), tmp_path / "first.receipt"
    job_id = side.submit(route="guarded")
    side.run("approve", job_id, "--key", side.appliance.key, "--yes", "--out", path)
    assert "NOT_ENOUGH_SIGNERS" in side.run("drop", path).stderr
    assert side.run("approve", "--receipt", path, "--key", second, "--yes").returncode == 0
    verdict = side.client.wait(job_id, 120)
    assert verdict.ok and len(verdict.signers) == 2 and verdict.nonce == read_receipt(path).receipt.nonce


def test_the_example_in_the_docs_runs(side, tmp_path):
    example = re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/client.md").read_text(), re.S)[1]
    job_id = f"report-{os.urandom(4).hex()}"
    write_files(tmp_path / "analysis", {"main.py": "print(input())"})
    command = [sys.executable, "-c", example.replace("report-1", job_id)]
    process = subprocess.Popen(command, cwd=tmp_path, env=environment(**side.env), stdout=subprocess.PIPE)
    try:
        eventually((side.appliance.home.queue / job_id).exists)
        side.approve(job_id)
        assert process.communicate(timeout=120)[0] == b"EXECUTION_COMPLETED b'March\\n'\n"
    finally:
        process.kill()
    assert (tmp_path / "results/stdout").read_text() == "March\n"
