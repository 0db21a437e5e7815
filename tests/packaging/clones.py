"""A fresh clone of the checkout, with a stack of its own."""

import os
import secrets
import shutil
import subprocess

from scripts import holds
from scripts.host import ROOT, succeeds
from scripts.stack import apart

BUILT = ("python", "admin", "worker", "gateway")
NOT_IN_A_CLONE = (".env", "compose.override.yaml", ".git", ".venv", ".*cache", "__pycache__", "bin", "tests")


class Clone:
    """A copy of the checkout with no `.env`, whose images have tags of their own."""

    def __init__(self, folder, command, host_settings):
        self.name, self.command = f"appliance-test-{secrets.token_hex(4)}", command
        self.root = shutil.copytree(ROOT, folder / self.name, ignore=shutil.ignore_patterns(*NOT_IN_A_CLONE))
        compose = self.root / "compose.yaml"
        compose.write_text(compose.read_text().replace(":local", f":{self.name}"))
        # Only what stands in for a registry, and ports that are free.
        settings = host_settings | apart(self.name) | {"XDG_CONFIG_HOME": str(folder / "config")}
        self.environment = os.environ | {k: v for k, v in settings.items() if not k.startswith("COMPOSE_")}

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.root, env=self.environment, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def compose(self, *arguments):
        return self.run(*self.command, *arguments)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        config = f"{self.name}_config"
        holder = holds.holder_of(config) if succeeds("docker", "volume", "inspect", config) else None
        self.compose("down", "--volumes")
        if holder:
            holds.let_go(holder)
        succeeds("docker", "rmi", *(f"appliance-{name}:{self.name}" for name in BUILT))
