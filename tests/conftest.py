"""Fixtures for every area: real homes, real keys, a real worker and the real engine."""

import os
from contextlib import suppress

import pytest
from hypothesis import settings

from appliance.core.codes import Unavailable
from appliance.core.holds import holders_under
from appliance.sandbox.docker import Docker
from appliance.sandbox.docker.image import untag
from tests.support.home import Appliance
from tests.support.postgres import Postgres

# `make test-guest` names it.
collect_ignore = ["guest"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Each process must give a test the same id, even if its bytes hold a fresh key."""
    return argname if isinstance(val, bytes) and len(val) > 32 else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share a process, for their fixtures' sake. All of packaging builds the same tags."""
    for item in items:
        file = item.path.relative_to(item.config.rootpath).as_posix()
        item.add_marker(
            pytest.mark.xdist_group("packaging" if item.path.parent.name == "packaging" else file)
        )


@pytest.fixture(autouse=True, scope="session")
def _nothing_ambient(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    for name in ("APPLIANCE_HOME", "APPLIANCE_URL", "APPLIANCE_TOKEN", "APPLIANCE_WORKER", "SSH_AUTH_SOCK"):
        os.environ.pop(name, None)
    # Tests fill the small disk, so of two processes the second has its own.
    if os.environ.get("PYTEST_XDIST_WORKER", "gw0") != "gw0" and "SMALL_DISK" in os.environ:
        os.environ["SMALL_DISK"] += "-" + os.environ["PYTEST_XDIST_WORKER"]


@pytest.fixture(autouse=True, scope="module")
def _own_config(tmp_path_factory):
    """A holder's key is kept there, and changes what every later `submit` does."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(autouse=True, scope="session")
def _no_tags_left(tmp_path_factory):
    """For the homes that tests make by hand, as by `restore`. A run of pure tests may have no engine."""
    yield
    engine = Docker()
    with suppress(Unavailable), engine.calling() as api:
        ours = holders_under(engine.host_path(tmp_path_factory.getbasetemp()))
        for image in api.images(name=f"{ours}*"):
            for tag in image["RepoTags"]:
                if tag.startswith(ours):
                    untag(engine, tag)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def idle(tmp_path):
    """A home with a key and the route `python`. No worker serves it until `start()`."""
    with Appliance(tmp_path) as made:
        yield made


@pytest.fixture
def appliance(idle):
    """The same, with a worker process serving."""
    idle.start()
    return idle


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One serving appliance for a whole module, for tests that leave its config alone."""
    with Appliance(tmp_path_factory.mktemp("shared")) as made:
        made.start()
        yield made
