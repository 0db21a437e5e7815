"""A pinned image outlives its name and a prune, and is let go when nothing needs it."""

import os
import shutil

import pytest

from appliance.core.holds import holder, holders_under, tag_in
from appliance.home.layout import Home
from appliance.sandbox.docker import Docker
from appliance.worker.holds import Holds
from scripts.base import is_present
from scripts.host import run
from tests.climb.climber import Climber
from tests.sandbox.images import Images, program
from tests.support.home import IMAGE, Appliance, engine, eventually

pytestmark = pytest.mark.engine


class Named:
    """One name, given to one tiny image after another. They have a label of their own, for a prune."""

    def __init__(self, images):
        self.tag, self._images = f"appliance-test-{os.urandom(8).hex()}", images
        self.rebuild()
        self.first = engine().images.get(self.tag).id

    def rebuild(self):
        files = program("/bin/sh") | {"/salt": os.urandom(8)}
        engine().api.tag(self._images.make(files, f"LABEL {self.tag}=1"), self.tag)

    def prune(self):
        engine().api.prune_images({"dangling": True, "label": self.tag})

    def names(self):
        return set(engine().images.get(self.first).tags)


@pytest.fixture
def named():
    with Images() as images:
        yield Named(images)


@pytest.fixture
def pinned(named, idle):
    """A home with the route `own` to the first image of `named`."""
    idle.add_route("own", ["sh", "-c", "echo ran"], named.tag)
    return idle


@pytest.fixture
def holds(idle):
    return Holds(idle.home, Docker())


@pytest.fixture
def old(pinned, holds):
    """The same, as the first release left it: with nothing held."""
    holds.let_go(holds.held())
    assert holds.held() == set()
    return pinned


def tend_twice(holds):
    holds.tend()
    holds.tend()


def test_a_job_runs_in_its_image_after_a_rebuild_and_a_prune(pinned, named):
    named.rebuild()
    named.prune()
    pinned.start()
    assert pinned.stdout(pinned.run(route="own").job_id) == "ran\n"
    pinned.stop()  # Killed as its pool refills, it could leave a container that keeps the image in use.


def test_without_its_hold_the_image_is_lost_and_doctor_says_so_first(old, named, succeeds):
    assert "a rebuild could delete the image of the route own" in succeeds(old.home, "doctor")
    named.rebuild()
    named.prune()
    assert not is_present(named.first)


def test_a_worker_holds_the_images_of_old_routes(old, named, holds):
    old.start()
    eventually(lambda: named.first in holds.held(), "the hold")


def test_a_restore_holds_the_images_for_its_own_home(pinned, named, succeeds, tmp_path):
    succeeds(pinned.home, "backup", tmp_path / "backup")
    succeeds(restored := Home(tmp_path / "restored"), "restore", tmp_path / "backup")
    succeeds(pinned.home, "image", "release")
    named.rebuild()
    named.prune()
    assert is_present(named.first)
    succeeds(restored, "image", "release")
    assert not is_present(named.first)


def test_a_release_says_how_many_images_it_let_go(idle, holds, command):
    holds.tend()
    assert command(idle.home, "image", "release") == (0, "", "let go of 1 image\n")
    assert command(idle.home, "image", "release") == (0, "", "let go of 0 images\n")


def test_an_update_lets_go_of_the_old_image_only_with_its_last_route_in_its_last_home(
    pinned, named, succeeds, tmp_path
):
    shutil.copy(pinned.home.route("own"), twin := pinned.home.route("twin"))
    twin.write_text(twin.read_text().replace('name = "own"', 'name = "twin"'))
    with Appliance(tmp_path / "other") as other:
        other.add_route("own", ["sh"], named.tag)
        named.rebuild()
        for home, route, holders in (pinned, "own", 2), (pinned, "twin", 1):
            succeeds(home.home, "route", "update", route)
            assert len(named.names()) == holders
        succeeds(other.home, "route", "update", "own")
        assert not is_present(named.first)


def test_an_image_that_its_user_still_names_stays_when_its_route_goes(pinned, named, holds):
    pinned.home.route("own").unlink()
    holds.tend()
    assert named.first in holds.held()
    holds.tend()
    assert named.names() == {f"{named.tag}:latest"}


def test_an_image_is_let_go_only_once_no_container_uses_it(pinned, named, holds, fails):
    container = engine().containers.run(named.first, "/bin/sh", detach=True, stdin_open=True, network="none")
    try:
        named.rebuild()
        pinned.home.route("own").unlink()
        tend_twice(holds)
        assert named.first in holds.held()
        assert f"containers still use {named.first}" in fails(pinned.home, "image", "release")
    finally:
        container.remove(force=True)
    holds.tend()
    assert not is_present(named.first)


@pytest.mark.parametrize("harm", ["a typo", "no folder"])
def test_nothing_is_let_go_while_the_routes_cannot_be_read(pinned, named, holds, harm):
    if harm == "a typo":
        pinned.home.route("own").write_text("argv = [\n")
    else:
        shutil.rmtree(pinned.home.routes)
    tend_twice(holds)
    assert named.first in holds.held()


def test_an_open_climb_keeps_its_image_and_a_serving_home_is_not_released(appliance, holds, fails):
    Climber(appliance).open()
    assert "stop it first" in fails(appliance.home, "image", "release")
    for route in appliance.home.routes.iterdir():
        route.unlink()
    assert holds.spare({engine().images.get(IMAGE).id, "sha256:other"}) == {"sha256:other"}


def test_image_build_first_holds_its_homes_old_routes(old, named, holds, succeeds):
    succeeds(old.home, "image", "build", named.tag)
    try:
        assert (named.first in holds.held(), len(named.names())) == (True, 1)
    finally:
        engine().api.remove_image(named.tag)


@pytest.mark.parametrize("folder", ["/srv/My Home", "/srv/é\udcff/_", "/" + "long-name/" * 99])
def test_any_path_gives_a_tag_that_the_engine_takes(named, folder):
    config = f"{folder}/config"
    assert holder(config).startswith(holders_under(folder))
    assert holder(config) != holder(config.upper())
    run("docker", "tag", named.first, tag_in(holder(config), named.first))
