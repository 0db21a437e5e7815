"""A home that no worker serves, for all that happens before a receipt is dropped."""

import fcntl
import os
import pty
import select
import shutil
import struct
import subprocess
import termios
import time
from datetime import UTC, datetime

from appliance.approval.base import find_base
from appliance.approval.review import Review
from appliance.approval.signatures import Trust, add_signature
from appliance.approval.snapshot import Snapshot
from appliance.client import connect
from appliance.core.published import Identity, Metrics
from appliance.core.route import Limits, Manifest, Pin
from tests.support.home import COMMAND, make_key, write_files

MANIFEST = Manifest(
    schema_version=1,
    name="python",
    image="sha256:" + "1" * 64,
    platform="linux/amd64",
    argv=["/usr/bin/python3", "/input/main.py", "two words"],
    workdir="/input",
    env={"LANG": "C.UTF-8"},
    interpreter=Pin(path="/usr/bin/python3.11", digest="sha256:" + "2" * 64),
    runtime="runc",
    limits=Limits(
        wall_seconds=90,
        memory_bytes=256 << 20,
        cpu_millis=1500,
        processes=64,
        output_bytes=1 << 20,
        output_files=10,
        tmp_bytes=8 << 20,
        shm_bytes=0,
    ),
    signers=1,
    policy_version=1,
)


def environment(**extra):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("APPLIANCE_", "SSH_"))}
    return kept | {name: str(value) for name, value in extra.items()}


def run(*arguments, input=b"", cwd=None, **env):
    """The command as a process with no terminal. Its stdout is bytes, and its stderr text."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=input,
        capture_output=True,
        env=environment(**env),
        cwd=cwd,
        start_new_session=True,
    )
    result.stderr = result.stderr.decode()
    assert "Traceback" not in result.stderr, result.stderr
    return result


def converse(arguments, replies=(), columns=80, **env):
    """The command on a terminal. Each reply is a prompt to wait for, and a line or a function giving one."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    process = subprocess.Popen(
        ["setsid", "--ctty", "--wait", *COMMAND, *map(str, arguments)],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=environment(NO_COLOR=1, **env),
    )
    os.close(theirs)
    seen, answered, replies, deadline = b"", 0, list(replies), time.monotonic() + 90
    waiting = select.poll()
    waiting.register(ours, select.POLLIN)
    try:
        while True:
            assert waiting.poll(1000 * max(0, deadline - time.monotonic())), seen
            try:
                seen += os.read(ours, 1 << 16)
            except OSError:
                break
            if replies and replies[0][0].encode() in seen[answered:]:
                _, reply = replies.pop(0)
                os.write(ours, (reply() if callable(reply) else reply).encode() + b"\n")
                answered = len(seen)
        assert not replies, seen
        return process.wait(30), seen.decode().replace("\r\n", "\n")
    finally:
        process.kill()
        os.close(ours)


def in_queue(home):
    """The names in a served queue, less those of finished jobs that the worker is deleting."""
    return {name for name in os.listdir(home.queue) if not name.startswith(".spent-")}


def flat(text):
    return " ".join(text.split())


def keygen(*arguments):
    return subprocess.run(
        ["ssh-keygen", *map(str, arguments)], check=True, capture_output=True, text=True
    ).stdout


def public(key):
    return key.with_name(key.name + ".pub")


def fingerprint(key):
    return keygen("-l", "-f", public(key)).split()[1]


class UnservedHome:
    def __init__(self, folder):
        self.folder, self._count = folder, 0
        self.client = connect(folder / "home")
        self.home = home = self.client.home
        for part in (
            home.config,
            home.queue,
            home.inbox,
            home.jobs,
            home.workers,
            home.log,
            home.last_approved,
        ):
            part.mkdir(parents=True)
        home.metrics.write_bytes(Metrics().to_bytes())
        self.key = make_key(folder / "key")
        self.publish_routes(MANIFEST)

    def publish_routes(self, *manifests, datasets=None):
        identity = Identity(
            audience="desk-1",
            public_key="",
            verifier_key="",
            principal="operator",
            max_receipt_lifetime_seconds=86400,
            routes={manifest.name: manifest for manifest in manifests},
            datasets=datasets or {},
        )
        self.home.identity.write_bytes(identity.to_bytes())

    def scratch(self):
        self._count += 1
        return self.folder / f"scratch-{self._count}"

    def submit(self, files, **fields):
        return self.client.submit("python", input=write_files(self.scratch(), files), **fields)

    def run(self, *arguments, **options):
        return run("--home", self.home.root, *arguments, **options)

    def snapshot(self, job_id):
        return Snapshot.take(self.client, job_id, self.scratch(), datetime.now(UTC))

    def approved(self, files, key=None, **fields):
        """A job as the outbox holds it after its run, with a receipt that `key` really signed."""
        snapshot = self.snapshot(job_id := self.submit(files, **fields))
        folder = self.home.job(job_id)
        shutil.copytree(snapshot.folder, folder.input)
        folder.job.write_bytes(snapshot.job.to_bytes())
        folder.receipt.write_bytes(
            add_signature(snapshot.draft(datetime.now(UTC)), key or self.key).to_bytes()
        )
        shutil.rmtree(self.home.queue / job_id)
        (self.home.last_approved / "python").write_text(job_id + "\n")
        return job_id

    def review(self, job_id, width=80, key=None, **options):
        snapshot, trust = self.snapshot(job_id), Trust("operator")
        trust.add_own_key(key or self.key)
        review = Review(snapshot, find_base(self.client, snapshot, trust), trust, width, **options)
        return list(review.rows(snapshot.draft(datetime.now(UTC))))
