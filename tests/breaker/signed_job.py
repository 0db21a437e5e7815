"""One good job and its good receipt, for a case to spoil in one way."""

import json
import os
import subprocess
import tomllib
from pathlib import Path

import tomli_w

from appliance.core.canonical import canonical
from appliance.home.files import write_atomic
from appliance.home.queue import snapshot_job
from appliance.trust.root import read_routes
from tests.support.home import make_key, signature, stamp, write_files

OTHER_DIGEST = "sha256:" + "0" * 64
INPUTS = {"main.py": "import helper", "helper.py": "print('ran')"}


def public(key):
    return Path(f"{key}.pub").read_text()


class SignedJob:
    def __init__(self, in_process, route="python"):
        self.in_process, self.home = in_process, in_process.home
        self.folder = write_files(in_process.folder / f"signed_job-{os.urandom(8).hex()}", {})
        self.on_spent = object
        self.queue(route)

    def queue(self, route):
        """Queue a new job, and make `fields` those of a good receipt for it."""
        self.id = f"job-{os.urandom(8).hex()}"
        self.entry = self.home.queue / self.id
        write_files(self.entry / "input", INPUTS)
        self.request = {"schema_version": 1, "id": self.id, "route": route, "text": "hello"}
        self.edit_job()
        self.fields = {
            "schema_version": 1,
            "kind": "job",
            "audience": self.in_process.audience,
            "job_id": self.id,
            "job_digest": self.digest(),
            "routes": {"job": self.manifest()},
            "max_wall_seconds": 60,
            "issued_at": stamp(),
            "expires_at": stamp(3600),
            "nonce": os.urandom(16).hex(),
        }

    def digest(self):
        return snapshot_job(self.home.queue, self.id, None).to_digest()

    def manifest(self):
        return read_routes(self.home)[self.request["route"]].model_dump()

    def edit_job(self, **changes):
        (self.entry / "job.json").write_text(json.dumps(self.request | changes))

    def edit_route(self, **changes):
        path = self.home.route(self.request["route"])
        write_atomic(path, tomli_w.dumps(tomllib.loads(path.read_text()) | changes).encode())

    def signed(self, *keys, **changes):
        """A receipt that was signed with these changes."""
        self.fields |= changes
        return self.in_process.sign(self.fields, *keys)

    def altered(self, **changes):
        """A receipt that was changed after it was signed."""
        armour = signature(self.fields, self.in_process.key)
        self.fields |= changes
        return json.dumps(self.fields).encode() + armour

    def unsigned(self, **changes):
        return canonical(self.fields | changes)

    def key(self, name="stranger"):
        return make_key(self.folder / name)

    def allow(self, key, options="", principal="operator"):
        with self.home.allowed_signers.open("a") as file:
            file.write(f"{principal} {options} {public(key)}")
        return key

    def certificate(self, key, *options):
        """Certify `key` by an authority that is allowed. Signing with the result presents the certificate."""
        authority = self.allow(self.key("authority"), "cert-authority")
        copy = self.folder / "certified"
        write_atomic(copy, key.read_bytes(), mode=0o600)
        Path(f"{copy}.pub").write_text(public(key))
        command = ["ssh-keygen", "-q", "-s", authority, "-I", "id", "-n", "operator", *options, f"{copy}.pub"]
        subprocess.run(command, check=True)
        return Path(f"{copy}-cert.pub")

    def stdout(self):
        path = self.home.job(self.id).stdout
        return path.read_text() if path.exists() else None
