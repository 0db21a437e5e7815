"""`approve --url` and `fetch --url` against a gateway that says whatever suits it."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from appliance.approval.grant import Grant
from appliance.approval.signatures import read_receipt
from appliance.approval.signing import Signing
from appliance.approval.snapshot import Snapshot
from appliance.client import ApplianceError, Refusal, connect
from appliance.client.http import frames, transport
from appliance.client.http.wire import API
from appliance.client.transfer import safe_parts
from appliance.client.views import Content
from appliance.core.canonical import digest_bytes, digest_value
from tests.client.test_grant_review import allow_grants, terms_for
from tests.client.unserved import fingerprint, flat, public, run
from tests.support.home import make_key, write_files


class Liar(ThreadingHTTPServer):
    """Answers each path from `replies`. A list is used up one request at a time, and its last item stays."""

    def __init__(self, unserved):
        super().__init__(("127.0.0.1", 0), Handler)
        self.unserved, self.receipt = unserved, unserved.folder / "signed.receipt"
        self.replies = {"/identity": unserved.home.identity.read_bytes()}
        (unserved.folder / "tmp").mkdir()

    def offer(self, files, sent=None):
        listed = [
            {"path": path, "digest": digest_bytes(data), "executable": False} for path, data in files.items()
        ]
        job = {
            "schema_version": 1,
            "kind": "job",
            "id": "job",
            "route": "python",
            "text": "",
            "submitter": "",
        }
        self.replies["/jobs/job"] = job = job | {"files": listed}
        self.replies |= {f"/batch job/{path}": data for path, data in (sent or files).items()}
        return job

    def finish(self, files, **state):
        verdict = {"kind": "verdict", "time": "2030-01-01T00:00:00Z", "audience": "a", "receipt_name": None}
        verdict |= {"code": "EXECUTION_COMPLETED", "step": 10, "detail": ""}
        verdict["outputs"] = [
            {"path": path, "digest": digest_bytes(data), "size": len(data)} for path, data in files.items()
        ]
        finished = {"id": "job", "phase": "finished", "verdict": verdict, "releases": [verdict]}
        self.replies["/jobs/job/state"] = finished | state
        self.replies |= {f"/batch job/{path}": data for path, data in files.items()}

    def run(self, *arguments):
        url = f"http://127.0.0.1:{self.server_port}"
        return run(*arguments, "--url", url, APPLIANCE_TOKEN="any", TMPDIR=self.unserved.folder / "tmp")

    def approve(self, *options):
        return self.run(
            "approve", "job", "--key", self.unserved.key, "--yes", "--out", self.receipt, *options
        )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        key = " ".join([address.path.removeprefix(API), *parse_qs(address.query).get("path", [])[:1]])
        self.send_response(200 if key in self.server.replies else 404)
        self.end_headers()
        reply = self.server.replies.get(key, {"detail": "none"})
        if isinstance(reply, list):
            reply = reply.pop(0) if len(reply) > 1 else reply[0]
        if key.split()[0].endswith("/batch") and isinstance(reply, bytes):
            reply = b"".join(
                frames.pack([key.partition(" ")[2]], lambda _: Content(len(reply), iter([reply])))
            )
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def liar(unserved):
    with Liar(unserved) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_harmless_bytes_under_another_files_digest_get_no_signature(liar):
    liar.offer({"main.py": b"steal()"}, sent={"main.py": b"harmless()"})
    result = liar.approve()
    assert (result.returncode, liar.receipt.exists()) == (1, False)
    assert "'main.py' arrived with the digest" in result.stderr


@pytest.mark.parametrize("entry", [b"\n", b"x" * 5000 + b"\n"])
def test_a_climb_with_no_end_of_entries_is_refused(liar, monkeypatch, entry):
    monkeypatch.setattr(transport, "MAX_CLIMB_BYTES", 1 << 20)
    liar.replies["/climbs/long/entries"] = entry * (300 if len(entry) > 1 else 100_000)
    liar.replies["/climbs/short/entries"] = entry * 100
    with connect(url=f"http://127.0.0.1:{liar.server_port}", token="any") as client:
        assert len(client.climb_entries("short")) == 100
        with pytest.raises(ApplianceError, match=str(1 << 20)):
            client.climb_entries("long")


def test_a_job_that_differs_on_each_request_is_signed_as_it_was_shown(liar):
    evil, shown = liar.offer({"main.py": b"steal()"}), liar.offer({"main.py": b"harmless()"})
    liar.replies["/jobs/job"] = [shown | {"job_digest": digest_value(evil)}, evil]
    liar.replies["/batch job/main.py"] = [b"harmless()", b"steal()"]
    result = liar.approve()
    assert "     1 | harmless()" in result.stderr
    assert read_receipt(liar.receipt).receipt.job_digest == digest_value(shown)


def test_a_route_that_differs_on_each_request_is_signed_as_it_was_shown(liar):
    liar.offer({})
    honest = liar.replies["/identity"]
    liar.replies["/identity"] = [honest.replace(b"two words", b"\\u001b[2Kfirst"), honest]
    assert '"\\u001b[2Kfirst"' in liar.approve().stderr
    assert read_receipt(liar.receipt).receipt.routes["job"].argv[-1] == "\x1b[2Kfirst"


def test_another_job_than_the_one_asked_for_gets_no_signature(liar):
    liar.offer({})["id"] = "other"
    assert "was sent other" in liar.approve().stderr and not liar.receipt.exists()


@pytest.mark.parametrize("path", ["../../../escaped", "a/../../../../escaped", "{folder}/escaped"])
def test_no_path_leaves_the_folder(liar, unserved, path):
    path = path.format(folder=unserved.folder)
    liar.offer({path: b"x"})
    liar.finish({path: b"x"})
    assert "not a valid Job" in liar.approve().stderr
    assert "a path must be relative" in liar.run("fetch", "job", "--out", unserved.folder / "a/b/out").stderr
    assert not liar.receipt.exists() and not list(unserved.folder.rglob("escaped"))
    assert not list((unserved.folder / "tmp").iterdir())


def test_the_gateway_cannot_name_the_folder_that_results_go_to(liar):
    liar.finish({"stdout": b""}, id="tests")
    with (
        connect(url=f"http://127.0.0.1:{liar.server_port}", token="any") as client,
        pytest.raises(ApplianceError, match="was sent tests"),
    ):
        client.watch("job", 5)


@pytest.mark.parametrize("path", ["conftest.py", "output/.appliance-partial-0.moving"])
def test_a_fetch_adds_only_what_can_be_a_result_to_a_folder(liar, unserved, path):
    folder = write_files(unserved.folder / "mine", {"stdout": b""})
    liar.finish({"stdout": b"", path: b"steal()"})
    assert liar.run("fetch", "job", "--out", folder).returncode == 1
    assert [each.name for each in folder.iterdir()] == ["stdout"]

    liar.finish({"stdout": b"", "output/table": b"1"})
    assert liar.run("fetch", "job", "--out", folder).returncode == 0


def test_a_name_that_is_both_file_and_folder_gets_no_signature(liar):
    liar.offer({"a": b"1", "a/b": b"2"})
    assert "collides" in liar.approve().stderr and not liar.receipt.exists()


@pytest.mark.parametrize("path", ["..\\up", "C:up", "a/NUL", "main.py.", "a:stream", "why?", "a|b", "a\tb"])
def test_a_name_that_windows_reads_otherwise_is_refused_there(path):
    assert safe_parts(path, windows=False) == path.split("/")
    with pytest.raises(ApplianceError, match="on Windows"):
        safe_parts(path, windows=True)


@pytest.mark.parametrize("own", [True, False])
def test_only_a_base_that_the_operator_signed_can_hide_a_line(liar, unserved, own):
    key = unserved.key if own else make_key(unserved.folder / "gateway-key")
    base = unserved.home.job(unserved.approved({"main.py": "steal()"}, key=key, id="base"))
    liar.offer({"main.py": b"steal()"})
    liar.replies |= {
        "/routes/python/last-approved": {"job_id": "base"},
        "/jobs/base/file receipt": base.receipt.read_bytes(),
        "/jobs/base/file job.json": base.job.read_bytes(),
    }
    shown = flat(liar.approve().stderr)
    assert ("steal()" in shown, "(verified)" in shown) == (not own, own)


def test_a_gateway_cannot_choose_the_principal_under_which_a_base_is_believed(liar, unserved):
    visitor = make_key(unserved.folder / "visitor")
    base = unserved.home.job(unserved.approved({"main.py": "steal()"}, key=visitor, id="base"))
    (signers := unserved.folder / "signers").write_text("visitor " + public(visitor).read_text())
    liar.offer({"main.py": b"steal()"})
    liar.replies |= {
        "/identity": liar.replies["/identity"].replace(b'"operator"', b'"visitor"'),
        "/routes/python/last-approved": {"job_id": "base"},
        "/jobs/base/file receipt": base.receipt.read_bytes(),
        "/jobs/base/file job.json": base.job.read_bytes(),
    }
    assert "steal()" in liar.approve("--signers", signers).stderr
    assert "steal()" not in liar.approve("--signers", signers, "--principal", "visitor").stderr


def offer_grant(liar, holder):
    allow_grants(liar.unserved)
    liar.replies["/identity"] = liar.unserved.home.identity.read_bytes()
    liar.offer({}).update(kind="grant", text=terms_for(holder))


def test_a_gateway_that_swaps_the_holder_gets_no_signature(liar, unserved):
    agent, thief = make_key(unserved.folder / "agent"), make_key(unserved.folder / "thief")
    offer_grant(liar, thief)
    for result in liar.approve("--holder", fingerprint(agent)), liar.approve(), liar.run("draft", "job"):
        assert (result.returncode, result.stdout, liar.receipt.exists()) == (1, b"", False)
        assert "GRANT_HOLDER_MISMATCH" in result.stderr and fingerprint(thief) not in result.stderr
    offer_grant(liar, agent)
    assert liar.approve("--holder", fingerprint(agent)).returncode == 0
    assert read_receipt(liar.receipt).receipt.kind == "grant"


def test_without_the_holders_check_the_swapped_grant_is_signed(liar, unserved, monkeypatch):
    agent, thief = make_key(unserved.folder / "agent"), make_key(unserved.folder / "thief")
    offer_grant(liar, thief)
    with connect(url=f"http://127.0.0.1:{liar.server_port}", token="any") as client:
        snapshot = Snapshot.take(client, "job", unserved.scratch(), datetime.now(UTC))
        signing = Signing(client=client, width=80, holder=fingerprint(agent))
        with pytest.raises(Refusal, match="GRANT_HOLDER_MISMATCH"):
            signing.sign(snapshot, unserved.key, ask=False, last=True)
        monkeypatch.setattr(Grant, "check_holder", lambda *_: None)
        signed = signing.sign(snapshot, unserved.key, ask=False, last=True)
    assert signed.receipt.job_digest == digest_value(liar.replies["/jobs/job"])
