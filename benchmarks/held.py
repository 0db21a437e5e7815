"""Holding and releasing results: the time of each step, and the peak memory of each process."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.resources import MEGABYTE, peak_megabytes
from benchmarks.timing import appears, judge, seconds
from tests.support.gateway import Gateway
from tests.support.home import COMMAND, Appliance
from tests.support.private import add_private_route

MOST_MEGABYTES = 200
# Each is a job's code, after `import os`.
RESULTS = {
    "one line": "print('42')",
    "2,990 files of 1 kB": "for n in range(2990): open(f'{n}.txt', 'w').write(os.urandom(500).hex())",
    "1 GiB of binary": "open('a.bin', 'wb').writelines(bytes(512) + os.urandom(512) for _ in range(1 << 20))",
    "1 GiB of text": "open('a.csv', 'w').writelines(os.urandom(511).hex() + ',\\n' for _ in range(1 << 20))",
}
LIMITS = {"memory_bytes": 3 << 30, "output_bytes": 3 << 29, "wall_seconds": 600}
# The kernel counts a child's peak from its parent's size at the fork, so the command gets a small parent.
_MEASURED = (
    "import resource, subprocess, sys\n"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def to_verdict(appliance: Appliance, code: str, route: str) -> tuple[str, float]:
    job_id = appliance.submit(f"import os\n{code}", route=route)
    receipt, verdict = appliance.sign(appliance.fields(job_id)), appliance.home.job(job_id).verdict
    os.sync()
    taken = seconds(lambda: (appliance.drop(receipt), appears(verdict)))
    if not appliance.wait(job_id).ok:
        raise RuntimeError(f"{job_id} did not complete")
    return job_id, taken


def command(appliance: Appliance, env: dict[str, str], peaks: list[float], *words: object) -> None:
    done = subprocess.run(
        [sys.executable, "-c", _MEASURED, *COMMAND, *map(str, words)],
        env=appliance.environment(env),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    peaks.append(int(done.stdout) * 1024 / MEGABYTE)


def one_round(
    appliance: Appliance, code: str, places: list[dict[str, str]], peaks: list[float]
) -> list[float]:
    """Seconds to a public verdict and to a held one, and for `release` at each place."""
    public, to_public = to_verdict(appliance, code, "public")
    appliance.cli("prune", public)
    releases = []
    for env in places:
        job_id, to_held = to_verdict(appliance, code, "private")
        run = partial(command, appliance, env, peaks)
        releases.append(
            seconds(partial(run, "release", job_id, "--key", appliance.key, "--yes", "--timeout", 600))
        )
        run("fetch", job_id, "--out", fetched := appliance.folder / "fetched")
        shutil.rmtree(fetched)
        appliance.cli("prune", job_id)
    return [to_public, to_held, *releases]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with (
        tempfile.TemporaryDirectory() as scratch,
        Appliance(Path(scratch), pool_size=2) as appliance,
        Gateway(appliance.home) as gateway,
    ):
        appliance.add_route("public", **LIMITS)
        add_private_route(appliance, **LIMITS)
        worker, peaks = appliance.start(), []
        places = [{}, {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("operator")}]
        one_round(appliance, "pass", places, peaks)
        print(
            f"\n| Medians of {rounds} | public verdict | held verdict | `release` at the home | over HTTP |"
        )
        print("|---|--:|--:|--:|--:|")
        for name, code in RESULTS.items():
            times = zip(*(one_round(appliance, code, places, peaks) for _ in range(rounds)), strict=True)
            print(
                f"| {name} | {' | '.join(f'{statistics.median(each):.3f} s' for each in times)} |", flush=True
            )
        found = {
            "worker": peak_megabytes(worker),
            "gateway": peak_megabytes(gateway.process),
            "commands": max(peaks),
        }
    said = ", ".join(f"{name} {peak:.0f} MB" for name, peak in found.items())
    return judge(f"Peaks: {said}; target under {MOST_MEGABYTES} each", max(found.values()) < MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(not main())
