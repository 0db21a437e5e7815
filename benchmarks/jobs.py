"""A no-op job in memory and on a disk, writing to that disk, and large inputs and results."""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil

from benchmarks.rivals import docker_run
from benchmarks.speed import DOCKER_RUN, completed
from benchmarks.timing import appears, compare, judge, seconds, side_by_side
from tests.support.home import IMAGE, Appliance, write_files

MIB, GIB = 1 << 20, 1 << 30
# Enough for the pool to make another sandbox with a disk.
REST_SECONDS = 1.5
# Prints the seconds until so many MiB are on the disk.
WRITE = """
import os, time
block, started = os.urandom(1 << 20), time.perf_counter()
with open({path!r}, "wb") as file:
    for _ in range({mebibytes}):
        file.write(block)
    file.flush()
    os.fsync(file.fileno())
print(time.perf_counter() - started)
"""


def receipt_to_verdict(appliance: Appliance, job_id: str) -> float:
    receipt = appliance.sign(appliance.fields(job_id))
    time.sleep(0.1)  # nobody signs in the instant of the submission
    taken = seconds(lambda: (appliance.drop(receipt), appears(appliance.home.job(job_id).verdict)))
    completed(appliance, job_id)
    return taken


def latency(appliance: Appliance, scratch: Path, rounds: int) -> bool:
    def no_op(route: str) -> float:
        return receipt_to_verdict(appliance, appliance.submit("pass", route=route))

    manifest, files = (
        appliance.client.identity().routes["python"],
        write_files(scratch / "no-op", {"main.py": ""}),
    )
    ways = {
        DOCKER_RUN: partial(seconds, partial(docker_run, manifest, files)),
        "in memory": partial(no_op, "python"),
        "with `--disk 6g`": partial(no_op, "disk"),
    }
    times = side_by_side(ways, rounds, REST_SECONDS)
    return compare("No-op job", times, DOCKER_RUN, {"in memory": 0.16, "with `--disk 6g`": 0.3})


def writing(appliance: Appliance, rounds: int) -> bool:
    code = WRITE.format(path="/tmp/file", mebibytes=2048)

    def to_a_volume() -> float:
        limits = "--memory=256m --memory-swap=256m --cpus=1 --network=none --volume=/tmp"
        return float(
            subprocess.check_output(["docker", "run", "--rm", *limits.split(), IMAGE, "python3", "-c", code])
        )

    def to_the_disk() -> float:
        receipt_to_verdict(appliance, job_id := appliance.submit(code, route="disk"))
        return float(appliance.stdout(job_id))

    times = side_by_side({"a plain volume": to_a_volume, "`--disk`": to_the_disk}, rounds, 2, warm_up=False)
    return compare("Writing and syncing 2 GiB", times, "a plain volume", {"`--disk`": 1.5})


def large(appliance: Appliance, scratch: Path) -> bool:
    small_files = "import os; os.mkdir('new')\nfor n in range(9999): open(f'new/{n}', 'w').write('x')"
    shapes = {
        "10,000 inputs": ("python", "", 10_000, 1),
        "10,000 outputs": ("python", small_files, 0, 0),
        "1 GiB of inputs, with `--disk`": ("disk", "", 16, 64 * MIB),
        "5 GiB of output, with `--disk`": ("disk", WRITE.format(path="file", mebibytes=5120), 0, 0),
    }
    print("\n| On 256 MiB of memory | to the verdict | of which the job | comes back |\n|---|--:|--:|--:|")
    for name, (route, code, count, size) in shapes.items():
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            files = dict.fromkeys(map("data/{}".format, range(count)), bytes(size)) | {"main.py": code}
            job_id = appliance.client.submit(route, input=write_files(Path(folder), files))
        taken, verdict = receipt_to_verdict(appliance, job_id), appliance.wait(job_id)
        back = sum(output.size for output in verdict.outputs[2:])
        print(f"| {name} | {taken:.1f} s | {verdict.wall_seconds:.1f} s | {back:,} B |", flush=True)
    memory = psutil.Process(appliance.workers["worker"].pid).memory_info().rss
    print(f"\nThe worker then has {memory / 1e6:.0f} MB.")
    return judge("All of the 5 GiB comes back", back == 5 * GIB)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name, Appliance((scratch := Path(name)) / "appliance") as appliance:
        appliance.add_route("disk", memory_bytes=256 * MIB, disk_bytes=6 * GIB)
        appliance.start()
        writes = max(rounds // 4, 1)
        return all(
            [latency(appliance, scratch, rounds), writing(appliance, writes), large(appliance, scratch)]
        )


if __name__ == "__main__":
    sys.exit(not main())
