"""A route on private data, and an operator who releases its results."""

from appliance.admin.datasets import add_dataset
from tests.support.home import eventually, write_files


def add_private_route(appliance):
    rows = write_files(appliance.folder / "rows", {"rows.csv": "1\n"})
    add_dataset(appliance.home, "rows", rows, sealed=False, public=False)
    appliance.add_route("private", dataset="rows", memory_bytes=256 << 20, wall_seconds=60)


def release(appliance, job_id, *paths):
    """Returns the verdict on the job's first release."""
    eventually(appliance.home.job(job_id).encrypted.exists)
    appliance.cli("release", job_id, "--key", appliance.key, "--yes", *(f"--file={path}" for path in paths))
    return eventually(lambda: appliance.client.state(job_id).releases)[0]
