"""The users of a Compose stack."""

import json
import os
import subprocess

from scripts.host import ROOT
from tests.support.home import COMMAND, make_key, write_files


class Remote:
    """An agent and an operator outside the stack, who have only its address, their tokens and a key."""

    def __init__(self, stack, folder):
        self.folder, self.key = folder, make_key(folder / "key")
        stack.start(self.key.with_suffix(".pub").read_text())
        self.url = stack.url("gateway")
        self.tokens = {
            role: stack.admin("token", "add", role, "--role", role) for role in ("agent", "operator")
        }

    def command(self, role, *arguments):
        env = os.environ | {"APPLIANCE_URL": self.url, "APPLIANCE_TOKEN": self.tokens[role]}
        command = [*COMMAND, *map(str, arguments)]
        return subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)

    def must(self, role, *arguments):
        done = self.command(role, *arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start_job(self, job_id, program):
        files = write_files(self.folder / job_id, {"main.py": program})
        self.must("agent", "submit", "python", "--id", job_id, "--input", files)
        self.must("operator", "approve", job_id, "--key", self.key, "--yes", "--out", self.receipt(job_id))
        self.must("operator", "drop", self.receipt(job_id))

    def receipt(self, job_id):
        return self.folder / f"{job_id}.receipt"

    def verdict(self, job_id):
        return json.loads(self.command("agent", "wait", job_id, "--json", "--timeout", 120).stdout)

    def replay(self, job_id):
        """The code that a second presentation of the job's receipt gets."""
        assert self.command("operator", "drop", self.receipt(job_id)).returncode == 1
        return json.loads(self.must("agent", "log", "--json", "--limit", 1))["code"]
