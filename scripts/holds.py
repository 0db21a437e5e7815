"""Keep a rebuild from deleting an image that a route pins, and take away the tags of a home that is gone.

A home holds its own images (appliance/worker/holds.py), unless an earlier version still serves it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from appliance.core.holds import HELD, UNCLAIMED, holder, tag_in
from scripts.base import BASE, is_present
from scripts.host import run, say, succeeds


def _inspect(image: str, template: str) -> str:
    return run("docker", "image", "inspect", "--format", template, image)


def holder_of(config_volume: str) -> str:
    return holder(run("docker", "volume", "inspect", "--format", "{{.Mountpoint}}", config_volume))


def _hold_for_stacks(image_id: str) -> None:
    """Hold the image for each Compose project on this engine that has a route to it."""
    volumes = run("docker", "volume", "ls", "--quiet", "--filter", "label=com.docker.compose.volume=config")
    for volume in volumes.split():
        look = ["--rm", "--network=none", f"--volume={volume}:/config:ro", BASE]
        if succeeds("docker", "run", *look, "grep", "-rqF", image_id, "/config/routes"):
            run("docker", "tag", image_id, tag_in(holder_of(volume), image_id))


@contextmanager
def replacing(image: str) -> Iterator[None]:
    """For a block that may give this name to another image."""
    if not is_present(image):
        yield
        return
    old = _inspect(image, "{{.Id}}")
    run("docker", "tag", old, unclaimed := tag_in(UNCLAIMED, old))
    try:
        yield
    finally:
        is_replaced = _inspect(image, "{{.Id}}") != old
        if is_replaced:
            _hold_for_stacks(old)
        if is_replaced and f"{HELD}/" not in _inspect(old, "{{.RepoTags}}"):
            say(f"The earlier {image} is kept. If no route needs it: docker rmi {unclaimed}")
        else:
            succeeds("docker", "rmi", unclaimed)


def let_go(holders: str) -> None:
    """Take away the tags of every home whose repository starts with `holders`."""
    for tag in run("docker", "images", "--format", "{{.Repository}}:{{.Tag}}", f"{holders}*").split():
        if tag.startswith(holders):
            succeeds("docker", "rmi", tag)
