"""A home with no worker, whose outbox a test writes by hand, and ways to misbehave on the wire."""

import json
import os
import socket
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from appliance.client.http.wire import API
from appliance.core.canonical import digest_bytes
from appliance.core.codes import Code
from appliance.core.grant import GrantTerms
from appliance.core.job import Job, Request
from appliance.core.model import format_time
from appliance.core.published import Identity, Metrics
from appliance.core.receipt import Receipt, SignedReceipt
from appliance.core.verdict import Admission, Output, UnderGrant, Verdict
from appliance.home.files import write_atomic
from appliance.home.layout import Home
from appliance.trust.sshsig import fingerprint
from tests.client.unserved import MANIFEST
from tests.support.home import stamp, write_files

WORKER = GID = 10001
# With no capability, modes bind uid 0 as they bind anyone. Another uid may be unable to read this Python.
UNPRIVILEGED = f"""
import ctypes, os
os.setgroups([{GID}])
os.umask(0o077)
assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
"""
DIGEST = "sha256:" + "0" * 64
HOLDER = fingerprint(b"key")
MULTIPART = {"Content-Type": "multipart/form-data; boundary=B"}
END = b"--B--\r\n"


def bare_home(root):
    """What the gateway sees under Compose: no `state/`, and only `queue/` and `inbox/` to write to."""
    home = Home(root)
    for folder in (home.root, home.config, home.outbox, home.jobs, home.log, home.workers):
        folder.mkdir(exist_ok=True)
        os.chown(folder, WORKER, GID)
        folder.chmod(0o755)
    for folder in (home.queue, home.inbox):
        folder.mkdir()
        os.chown(folder, WORKER, GID)
        folder.chmod(0o3775)
    write_atomic(home.metrics, Metrics().to_bytes())
    change_identity(home)
    return home


def change_identity(home, **changes):
    identity = Identity(
        audience="test",
        public_key="",
        verifier_key="",
        principal="operator",
        max_receipt_lifetime_seconds=600,
        routes={"python": MANIFEST},
        datasets={},
        grant_routes=["python"],
    )
    write_atomic(home.identity, identity.model_copy(update=changes).to_bytes())


def verdict_of(job_id, code=Code.EXECUTION_COMPLETED, kind=Verdict, **fields):
    return kind(
        time=format_time(datetime.now(UTC)),
        audience="test",
        code=code,
        step=code.step,
        job_id=job_id,
        **{"detail": "", "receipt_name": None, "admission_index": 0, **fields},
    )


def publish(home, verdict):
    folder = home.job(verdict.job_id)
    folder.path.mkdir(exist_ok=True)
    with home.entries.open("ab") as log:
        log.write(verdict.to_bytes() + b"\n")
    write_atomic(folder.verdict, verdict.to_bytes())


def well_formed_receipt(job_id, kind="job", audience="test"):
    """It parses, and its signature is junk."""
    now = format_time(datetime.now(UTC))
    receipt = Receipt(
        schema_version=1,
        kind=kind,
        audience=audience,
        job_id=job_id,
        job_digest=DIGEST,
        routes={"job": MANIFEST},
        max_wall_seconds=1,
        issued_at=now,
        expires_at=now,
        nonce="0" * 32,
    )
    return SignedReceipt(receipt, receipt.to_bytes(), (b"junk",)).to_bytes()


def admission_of(job_id, job_kind="job", **fields):
    return Admission(
        time=stamp(),
        audience="test",
        job_kind=job_kind,
        job_id=job_id,
        job_digest=DIGEST,
        route="python",
        submitter="alice",
        nonce="0" * 32,
        receipt_name="receipt",
        receipt_digest=DIGEST,
        signers=[],
        worker="worker",
        **fields,
    )


def grant_request(grant_id, **changes):
    terms = {"jobs": 3, "ends_at": stamp(3600), "purpose": "count the rows", "holder": "ssh-ed25519 a2V5"}
    text = GrantTerms(schema_version=1, **terms | changes).to_bytes().decode()
    return Request(schema_version=1, kind="grant", id=grant_id, route="python", text=text, submitter="alice")


def open_grant(home, grant_id, job_ids=(), audience="test", **terms):
    """Publish a grant of alice's, under which `job_ids` have run."""
    grant, folder = home.grant(grant_id), home.job(grant_id)
    grant.path.mkdir(parents=True)
    publish(home, opened := verdict_of(grant_id, Code.GRANT_OPENED))
    grant.opened.write_bytes(opened.to_bytes())
    folder.job.write_bytes(Job.of(grant_request(grant_id, **terms), []).to_bytes())
    folder.receipt.write_bytes(well_formed_receipt(grant_id, "grant", audience))
    folder.admission.write_bytes(admission_of(grant_id, "grant").to_bytes())
    for slot, job_id in enumerate(job_ids):
        under = UnderGrant(id=grant_id, slot=slot, holder=HOLDER)
        publish(home, verdict_of(job_id, grant=under))
        job = Job(schema_version=1, id=job_id, route="python", submitter="alice", files=[])
        home.job(job_id).job.write_bytes(job.to_bytes())
        for path in (grant.slot(slot), home.job(job_id).admission):
            path.write_bytes(admission_of(job_id, grant=under).to_bytes())
    return grant


def plant_run(home, job_id, results, code=Code.EXECUTION_COMPLETED, **admitted):
    """A job of alice's with these files in its folder. With no `code` it is still running."""
    folder = home.job(job_id)
    write_files(folder.path, results)
    folder.admission.write_bytes(admission_of(job_id, **admitted).to_bytes())
    job = Job(schema_version=1, id=job_id, route="python", submitter="alice", files=[])
    folder.job.write_bytes(job.to_bytes())
    if code:
        outputs = [
            Output(path=path, digest=digest_bytes(data), size=len(data)) for path, data in results.items()
        ]
        publish(home, verdict_of(job_id, code, outputs=outputs))
    return folder


def part(data, filename=None, name="file", mtime=None):
    names = f'name="{name}"' + ("" if filename is None else f'; filename="{filename}"')
    timed = "" if mtime is None else f"Mtime: {mtime}\r\n"
    return f"--B\r\nContent-Disposition: form-data; {names}\r\n{timed}\r\n".encode() + data + b"\r\n"


class SlowUpload:
    """A chunked upload, sent a piece at a time."""

    def __init__(self, gateway, job_id, name="agent", target="route=python"):
        self.socket = socket.create_connection(("127.0.0.1", gateway.port), timeout=30)
        self.socket.sendall(
            f"POST {API}/jobs?{target}&id={job_id} HTTP/1.1\r\nHost: gateway\r\n"
            f"Authorization: Bearer {gateway.token('agent', name)}\r\nTransfer-Encoding: chunked\r\n"
            f"Content-Type: {MULTIPART['Content-Type']}\r\n\r\n".encode()
        )

    def send(self, data):
        self.socket.sendall(b"%x\r\n%s\r\n" % (len(data), data))
        return self

    def finish(self):
        return self.send(END).send(b"").status()

    def status(self):
        with self.socket, self.socket.makefile("rb") as reply:
            return int(reply.readline().split()[1])


def arriving(home):
    """The files of uploads that are under way."""
    return list(home.queue.glob(".upload-*/input/*"))


@contextmanager
def listener(answer):
    """An HTTP server on loopback. `answer(call)` gives the status, headers and body for each call."""
    calls = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            calls.append(call := SimpleNamespace(path=self.path, json=json.loads(body or "null")))
            status, headers, content = answer(call)
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", calls=calls)
        finally:
            server.shutdown()
