"""A no-op job under a grant, from the Python client's submit to its verdict, against `docker run --rm`."""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.rivals import docker_run
from benchmarks.speed import DOCKER_RUN, REST_SECONDS, SLOTS, completed
from benchmarks.timing import compare, seconds, side_by_side
from tests.support.home import IMAGE, PYTHON, Appliance, write_files

OURS = "appliance, under a grant (fresh container)"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    with (
        tempfile.TemporaryDirectory() as scratch,
        Appliance(Path(scratch, "appliance"), slots=SLOTS, pool_size=SLOTS) as appliance,
    ):
        os.environ["XDG_CONFIG_HOME"] = str(Path(scratch, "agent"))
        client, files = appliance.client, write_files(Path(scratch, "files"), {"main.py": "pass"})
        appliance.cli("route", "add", "granted", "--image", IMAGE, "--allow-grants", "--", *PYTHON)
        appliance.start()
        grant_id = client.request_grant("granted", jobs=rounds + 1, seconds=3600).id
        appliance.approve(grant_id)
        completed(appliance, grant_id)
        manifest = client.identity().routes["granted"]
        ways = {
            DOCKER_RUN: partial(seconds, partial(docker_run, manifest, files)),
            OURS: partial(seconds, lambda: completed(appliance, client.submit("granted", input=files))),
        }
        times = side_by_side(ways, rounds, REST_SECONDS)
    return compare("No-op job, submit to verdict", times, DOCKER_RUN, {OURS: 0.35})


if __name__ == "__main__":
    sys.exit(not main())
