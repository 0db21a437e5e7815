"""What sandbox policy 2 adds to a no-op job, and whether large inputs start on a small route."""

import argparse
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from appliance.admin.routes import RouteOptions, add_route
from benchmarks.speed import REST_SECONDS, completed
from benchmarks.timing import appears, compare, judge, seconds, side_by_side
from tests.support.home import IMAGE, PYTHON, Appliance, write_files

MIB = 1 << 20
# Counts what the working directory shows, reading all of it, and then uses the whole of the route's output.
COUNT = """
import os
paths = [os.path.join(at, name) for at, _, names in os.walk('data') for name in names]
size = 0
for path in paths:
    with open(path, 'rb') as file:
        while chunk := file.read(1 << 20):
            size += len(chunk)
print(len(paths), size)
with open('result', 'wb') as file:
    for _ in range(64):
        file.write(bytes(1 << 20))
"""


def receipt_to_verdict(appliance: Appliance, job_id: str) -> float:
    receipt = appliance.sign(appliance.fields(job_id))
    time.sleep(0.1)  # nobody signs in the instant of the submission
    taken = seconds(lambda: (appliance.drop(receipt), appears(appliance.home.job(job_id).verdict)))
    completed(appliance, job_id)
    return taken


def latency(appliance: Appliance, rounds: int) -> bool:
    def no_op(route: str) -> float:
        return receipt_to_verdict(appliance, appliance.submit("pass", route=route))

    ways = {f"policy {version}": partial(no_op, f"policy-{version}") for version in (1, 2)}
    times = side_by_side(ways, rounds, REST_SECONDS)
    return compare("No-op job, receipt to verdict", times, "policy 1", {"policy 2": 1.1})


def large_inputs(appliance: Appliance, scratch: Path) -> bool:
    shapes = {
        "10,000 files": (10_000, 1, "data/{0}"),
        "10,000 files with long paths": (10_000, 1, "data/" + "n" * 200 + "/{0}"),
        "1 GiB in 16 files": (16, 64 * MIB, "data/{0}"),
    }
    print("\n| Inputs, on a route with 256 MiB | to the launch | to the verdict | all seen |")
    print("|---|--:|--:|---|")
    met = True
    for name, (count, size, pattern) in shapes.items():
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            files = dict.fromkeys(map(pattern.format, range(count)), bytes(size))
            files["main.py"] = COUNT.encode()
            job_id = appliance.client.submit("policy-2", input=write_files(Path(folder), files))
        taken = receipt_to_verdict(appliance, job_id)
        met &= (seen := appliance.stdout(job_id) == f"{count} {count * size}\n")
        print(
            f"| {name} | {appliance.wait(job_id).start_seconds:.1f} s | {taken:.1f} s | {seen} |", flush=True
        )
    return judge("Each starts, sees its inputs and returns 64 MiB", met)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Appliance(Path(scratch, "appliance")) as appliance:
        for version in (1, 2):
            chosen = RouteOptions(IMAGE, PYTHON, {"memory_bytes": 256 * MIB}, policy=version)
            add_route(appliance.home, f"policy-{version}", chosen)
        appliance.start()
        return all([latency(appliance, options.rounds), large_inputs(appliance, Path(scratch))])


if __name__ == "__main__":
    sys.exit(not main())
