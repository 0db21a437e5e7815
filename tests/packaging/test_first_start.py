"""A fresh clone, from a bare `docker compose up` to a signed job."""

import json
import re

import pytest

from scripts import holds
from scripts.host import run
from scripts.prepare import project_name
from tests.packaging.clones import Clone
from tests.packaging.stacks import COMPOSES, require
from tests.support.home import eventually, make_key

pytestmark = pytest.mark.engine


def run_hello(clone, job_id):
    clone.run("appliance", "submit", "python", "--id", job_id, "--input", "examples/hello")
    clone.run("appliance", "approve", job_id, "--yes")
    return clone.run("appliance", "logs", job_id, "-f")


@pytest.fixture(scope="module", params=COMPOSES, ids=" ".join)
def clone(request, host_settings, tmp_path_factory):
    with Clone(tmp_path_factory.mktemp("clone"), require(request.param), host_settings) as clone:
        clone.compose("up", "--detach")
        clone.first_log = clone.compose("logs", "admin")
        key = make_key(clone.root.parent / "my key")
        clone.run("./admin", "enroll", f"{key}.pub")
        yield clone


def test_the_log_names_the_command_that_leads_to_a_signed_job(clone):
    assert "./admin enroll" in clone.first_log
    assert run_hello(clone, "hello") == "Hello from the sandbox!\n"
    assert not (clone.root / ".env").exists()


def test_enrolling_again_keeps_the_login(clone):
    before = clone.run("./admin", "token", "list")
    for key in (clone.root.parent / "my key", make_key(clone.root.parent / "next key")):
        clone.run("./admin", "enroll", f"{key}.pub")
        assert json.loads(clone.run("appliance", "login", "--json"))["key"] == str(key)
    assert clone.run("./admin", "token", "list") == before
    assert run_hello(clone, "again") == "Hello from the sandbox!\n"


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
    assert run_hello(clone, "rebuilt") == "Hello from the sandbox!\n"


def test_a_removed_route_does_not_come_back(clone):
    clone.run("./admin", "route", "remove", "python", "--yes")
    clone.compose("down")
    clone.compose("up", "--detach")
    log = eventually(lambda: "already a home" in (text := clone.compose("logs", "admin")) and text)
    assert "enroll" not in log
    assert "routes/python.toml" not in clone.run("./admin", "config", "list").split()
