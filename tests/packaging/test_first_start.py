"""A fresh clone, from a bare `docker compose up` to a signed job."""

import os
import re
import secrets
import shutil
import subprocess

import pytest

from scripts import holds
from scripts.host import ROOT, run, succeeds
from scripts.prepare import project_name
from scripts.stack import apart
from tests.packaging.stacks import COMPOSES, require
from tests.support.home import eventually, make_key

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

    def run_hello(self, job_id):
        self.run("appliance", "submit", "python", "--id", job_id, "--input", "examples/hello")
        self.run("appliance", "approve", job_id, "--yes")
        return self.run("appliance", "logs", job_id, "-f")


@pytest.fixture(scope="module", params=COMPOSES, ids=" ".join)
def clone(request, host_settings, tmp_path_factory):
    clone = Clone(tmp_path_factory.mktemp("clone"), require(request.param), host_settings)
    try:
        clone.compose("up", "--detach")
        clone.first_log = clone.compose("logs", "admin")
        key = make_key(clone.root.parent / "my key")
        clone.run("./admin", "enroll", f"{key}.pub")
        yield clone
    finally:
        config = f"{clone.name}_config"
        holder = holds.holder_of(config) if succeeds("docker", "volume", "inspect", config) else None
        clone.compose("down", "--volumes")
        if holder:
            holds.let_go(holder)
        succeeds("docker", "rmi", *(f"appliance-{name}:{clone.name}" for name in BUILT))


def test_the_log_names_the_command_that_leads_to_a_signed_job(clone):
    assert "./admin enroll" in clone.first_log
    assert clone.run_hello("hello") == "Hello from the sandbox!\n"
    assert not (clone.root / ".env").exists()


def test_make_up_keeps_the_home_of_a_bare_start(clone):
    assert project_name(clone.root) == clone.name
    assert project_name(clone.root.with_name(f"{clone.name}-never-started")) == "appliance"


def test_a_rebuilt_job_image_leaves_the_route_as_it_was(clone):
    def image_id():
        return run("docker", "inspect", "--format={{.Id}}", f"appliance-python:{clone.name}")

    pinned = image_id()
    with (clone.root / "images/python/Dockerfile").open("a") as recipe:
        recipe.write("ENV REBUILT=1\n")
    clone.compose("build", "python")
    clone.compose("up", "--detach")
    assert image_id() != pinned
    assert re.findall(
        r'^image = "(.*)"', clone.run("./admin", "config", "show", "routes/python.toml"), re.M
    ) == [pinned]
    assert f"{holds.holder_of(f'{clone.name}_config')}:" in run(
        "docker", "inspect", "--format={{.RepoTags}}", pinned
    )
    assert clone.run_hello("rebuilt") == "Hello from the sandbox!\n"


def test_a_removed_route_does_not_come_back(clone):
    clone.run("./admin", "route", "remove", "python", "--yes")
    clone.compose("down")
    clone.compose("up", "--detach")
    log = eventually(lambda: "already a home" in (text := clone.compose("logs", "admin")) and text)
    assert "enroll" not in log
    assert "routes/python.toml" not in clone.run("./admin", "config", "list").split()
