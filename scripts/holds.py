"""Take away the tags with which a home held its images (appliance/worker/holds.py), once it is gone."""

from appliance.core.holds import holder
from scripts.host import run, succeeds


def holder_of(config_volume: str) -> str:
    return holder(run("docker", "volume", "inspect", "--format", "{{.Mountpoint}}", config_volume))


def let_go(holders: str) -> None:
    """Take away the tags of every home whose repository starts with `holders`."""
    for tag in run("docker", "images", "--format", "{{.Repository}}:{{.Tag}}", f"{holders}*").split():
        if tag.startswith(holders):
            succeeds("docker", "rmi", tag)
