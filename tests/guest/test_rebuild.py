"""Rebuilds with BuildKit in the containerd store. The image is tiny, because the guest is slow."""

import os

import pytest

from scripts.base import is_present
from scripts.host import run
from scripts.images import build_image
from tests.sandbox.images import program
from tests.support.home import engine, write_files

SHOW_VERSION = ["/bin/sh", "/version"]


class Recipe:
    def __init__(self, folder):
        self.tag = f"rebuilt-{os.urandom(4).hex()}"
        files = {name.lstrip("/"): content for name, content in program("/bin/sh").items()}
        dockerfile = f"FROM scratch\nCOPY --chmod=755 . /\nLABEL {self.tag}=1\n"
        self.folder = write_files(folder, files | {"Dockerfile": dockerfile})

    def by_hand(self, version):
        write_files(self.folder, {"version": f"echo {version}"})
        run("docker", "build", "--tag", self.tag, self.folder)
        return engine().images.get(self.tag).id

    def by_make(self, version):
        write_files(self.folder, {"version": f"echo {version}"})
        build_image(self.tag, self.folder)
        return engine().images.get(self.tag).id


@pytest.fixture
def recipe(tmp_path):
    return Recipe(tmp_path / "context")


def test_a_pinned_image_outlives_rebuilds_and_a_prune_and_goes_with_its_route(recipe, idle):
    pinned = recipe.by_hand(1)
    idle.add_route("own", SHOW_VERSION, recipe.tag)
    unpinned = recipe.by_hand(1)
    assert len({pinned, unpinned, recipe.by_hand(2)}) == 3
    assert not is_present(unpinned)
    run("docker", "image", "prune", "--force")

    idle.start()
    assert idle.stdout(idle.run(route="own").job_id) == "1\n"

    idle.stop()
    idle.cli("route", "update", "own")
    assert not is_present(pinned)


def test_only_a_prune_of_all_deletes_a_pinned_image_that_make_has_replaced(recipe, idle):
    pinned = recipe.by_hand(1)
    idle.add_route("own", SHOW_VERSION, recipe.tag)

    assert recipe.by_make(1) != pinned
    run("docker", "system", "prune", "--force")
    assert is_present(pinned)

    run("docker", "image", "prune", "--force", "--all", f"--filter=label={recipe.tag}")
    assert not is_present(pinned)


def test_compose_restarts_a_service_only_when_make_has_changed_its_image(recipe, tmp_path):
    service = f"{{image: {recipe.tag}, command: /bin/sh, tty: true, network_mode: none, stop_signal: KILL}}"
    project = write_files(tmp_path / "project", {"compose.yaml": f"services: {{only: {service}}}"})
    compose = ("docker", "compose", f"--project-directory={project}")

    def up(version):
        recipe.by_make(version)
        run(*compose, "up", "--detach", "--no-build")
        return engine().containers.get("project-only-1").attrs["State"]["StartedAt"]

    try:
        assert up(1) == up(1) != up(2)
    finally:
        run(*compose, "down")
