"""A no-op Python job, a climb attempt and `submit`, against their floors and rivals."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from appliance.sandbox.docker import Docker
from appliance.sandbox.pool import Pool
from appliance.sandbox.runner import Sandbox
from appliance.sandbox.work import Spec, Work
from benchmarks.rivals import docker_run, llm_sandbox
from benchmarks.timing import appears, compare, judge, p95, ratio_interval, seconds, side_by_side
from tests.climb.climber import Climber
from tests.support.home import Appliance, eventually, launched_under, write_files

SLOTS = 4
ENGINE = Docker()
# Enough for a pool to refill and for the engine to finish removing, so that each round starts idle.
REST_SECONDS = 0.6
DOCKER_RUN = "`docker run --rm` (fresh container)"
FLOOR = "import typer, pydantic\nclass Model(pydantic.BaseModel):\n    field: int\n"


def completed(appliance: Appliance, job_id: str) -> None:
    if not (verdict := appliance.wait(job_id)).ok:
        raise RuntimeError(f"{verdict.code}: {verdict.detail}")


def receipt_to_verdict(appliance: Appliance) -> float:
    job_id = appliance.submit("pass")
    (receipt := appliance.folder / f"{job_id}.receipt").write_bytes(appliance.sign(appliance.fields(job_id)))
    dropped, verdict = appliance.home.inbox / receipt.name, appliance.home.job(job_id).verdict
    time.sleep(0.1)  # nobody signs in the instant of the submission
    taken = seconds(lambda: (receipt.rename(dropped), appears(verdict)))
    completed(appliance, job_id)
    return taken


def latency(pooled: Appliance, plain: Appliance, files: Path, rounds: int) -> bool:
    manifest = pooled.client.identity().routes["python"]
    with_pool, without = "appliance (fresh container)", "appliance, `pool_size = 0` (fresh container)"
    with llm_sandbox(manifest) as (llm_fresh, llm_pooled):
        ways = {
            DOCKER_RUN: partial(seconds, partial(docker_run, manifest, files)),
            with_pool: partial(receipt_to_verdict, pooled),
            without: partial(receipt_to_verdict, plain),
            "llm-sandbox (fresh container)": partial(seconds, llm_fresh),
            "llm-sandbox with its pool (container reused)": partial(seconds, llm_pooled),
            "the bare process (no container)": partial(
                seconds, partial(subprocess.run, ["/usr/bin/python3", files / "main.py"], check=True)
            ),
        }
        times = side_by_side(ways, rounds, REST_SECONDS)
    met = compare("No-op job, receipt to verdict", times, DOCKER_RUN, {with_pool: 0.16, without: 0.8})
    verdicts = pooled.client.log(rounds)
    before = 1000 * statistics.median(verdict.start_seconds for verdict in verdicts)
    inside = 1000 * statistics.median(verdict.wall_seconds for verdict in verdicts)
    print(f"\nWith the pool, steps 1 to 9 take {before:.0f} ms and the job itself {inside:.0f} ms (medians).")
    return met


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.softirq)


def await_restocking(appliance: Appliance) -> None:
    """Until the used sandboxes are gone and the pool is full. The folders are far cheaper to watch."""
    used, folder = launched_under(appliance.folder), appliance.home.work / "worker" / "sandboxes"

    def fresh() -> list[str]:
        names = [path.name for path in folder.glob("*/")]
        return names if len(names) == SLOTS and used.keys().isdisjoint(names) else []

    for name in eventually(fresh, "the clean-up"):
        eventually(partial(is_running, f"appliance-{name}"), "the pool to fill")


def is_running(container: str) -> bool:
    return bool((found := ENGINE.inspect(container)) and found["State"]["Running"])


def throughput(appliance: Appliance, files: Path, jobs: int, rounds: int) -> bool:
    manifest = appliance.client.identity().routes["python"]
    cpu: dict[str, list[float]] = defaultdict(list)

    def timed(name: str, batch: Callable[[], object]) -> float:
        before, taken = busy_seconds(), seconds(batch)
        cpu[name].append(busy_seconds() - before)
        return taken

    def in_threads(job: Callable[[], object]) -> None:
        with ThreadPoolExecutor(SLOTS) as threads:
            list(threads.map(lambda _: job(), range(jobs)))

    def run_in(sandbox: Sandbox) -> None:
        with tempfile.TemporaryDirectory() as folder:
            outcome = sandbox.run(Work("alone", files, b"", 60, Path(folder)))
        if outcome.exit_code != 0:
            raise RuntimeError(outcome.detail)

    def sandbox_alone() -> None:
        sandbox = Sandbox.fresh(ENGINE, Spec(manifest), appliance.folder / "alone", {})
        sandbox.park()
        run_in(sandbox)
        sandbox.destroy()

    def by_pool(name: str) -> float:
        def job() -> None:
            with pool.lease(Spec(manifest)) as sandbox:
                run_in(sandbox)

        with closing(Pool(ENGINE, appliance.folder, "pool", SLOTS)) as pool:
            pool.warm(Spec(manifest))
            pool.wait_until_idle()
            return timed(name, lambda: (in_threads(job), pool.wait_until_idle()))

    def by_appliance(name: str) -> float:
        ids = [appliance.submit("pass") for _ in range(jobs)]
        receipts = [appliance.sign(appliance.fields(job_id)) for job_id in ids]

        def batch() -> None:
            for receipt in receipts:
                appliance.drop(receipt)
            for job_id in reversed(ids):
                appears(appliance.home.job(job_id).verdict)
            # The clock runs until the pool is as it was, or work that is only put off would not be counted.
            await_restocking(appliance)

        taken = timed(name, batch)
        for job_id in ids:
            completed(appliance, job_id)
        return taken

    ways = {
        DOCKER_RUN: partial(timed, batch=partial(in_threads, partial(docker_run, manifest, files))),
        "appliance (fresh container)": by_appliance,
        "the sandbox alone, with no worker (fresh container)": partial(
            timed, batch=partial(in_threads, sandbox_alone)
        ),
        "the sandbox and the pool, with no worker (fresh container)": by_pool,
    }
    times = side_by_side({name: partial(way, name) for name, way in ways.items()}, rounds, 1, warm_up=False)
    print(f"\n| {jobs} no-op jobs, {SLOTS} at a time ({rounds} rounds) | median | p95 | ratio | CPU a job |")
    print("|---|--:|--:|--:|--:|")
    theirs, ours, alone, _ = map(statistics.median, times.values())
    for name, taken in times.items():
        median, cost = statistics.median(taken), 1000 * statistics.median(cpu[name]) / jobs
        rates = f"{jobs / median:.1f} jobs/s | {jobs / p95(taken):.1f} jobs/s"
        print(f"| {name} | {rates} | {theirs / median:.2f} | {cost:.0f} ms |")
    if rounds > 1:
        _, our_rounds, alone_rounds, _ = times.values()
        low, high = ratio_interval(alone_rounds, our_rounds)
        print(f"\nRound by round, a 95% interval for the ratio below is {low:.3f} to {high:.3f}.")
    return judge(
        f"{alone / ours:.3f} of the rate of the sandbox alone, against at least 0.9", alone / ours >= 0.9
    )


def attempts(appliance: Appliance, files: Path, rounds: int) -> bool:
    manifest, climber = appliance.client.identity().routes["python"], Climber(appliance)
    climb = climber.open(scorer="""print('{"gauges": {"a": 1, "spy": 1}}')""", attempts=rounds + 1)

    def attempt() -> float:
        folder, job_id = climber.folder(f"# {time.time()}"), f"try-{time.time_ns()}"
        send = partial(appliance.client.submit, climb, id=job_id, input=folder, kind="candidate")
        taken = seconds(lambda: (send(), appears(appliance.home.job(job_id).verdict)))
        completed(appliance, job_id)
        return taken

    base, ours = "two `docker run --rm` calls", "appliance (two fresh containers)"
    ways = {base: partial(seconds, lambda: [docker_run(manifest, files) for _ in range(2)]), ours: attempt}
    return compare(
        "Climb attempt, submission to verdict",
        side_by_side(ways, rounds, 2 * REST_SECONDS),
        base,
        {ours: 0.3},
    )


def submitting(appliance: Appliance, files: Path, rounds: int) -> bool:
    def process(*arguments: str | Path) -> float:
        command = [sys.executable, "-c", *arguments]
        return seconds(
            lambda: subprocess.run(command, env=appliance.environment(), check=True, capture_output=True)
        )

    base, ours = "import Typer and define one pydantic model", "`appliance submit`"
    ways = {
        base: partial(process, FLOOR),
        ours: partial(
            process, "from appliance.cli import main; main()", "submit", "python", "--input", files
        ),
    }
    return compare("Whole process", side_by_side(ways, rounds), base, {ours: 1.4})


def main() -> bool:
    parts = ("latency", "throughput", "attempts", "submit")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--batches", type=int, default=3)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        Appliance(Path(scratch, "pooled"), slots=SLOTS, pool_size=SLOTS) as pooled,
        Appliance(Path(scratch, "plain"), slots=SLOTS, pool_size=0) as plain,
    ):
        files = write_files(Path(scratch, "files"), {"main.py": "pass"})
        pooled.start()
        plain.start()
        runs = (
            partial(latency, pooled, plain, files, options.rounds),
            partial(throughput, pooled, files, options.jobs, options.batches),
            partial(attempts, pooled, files, options.rounds),
            partial(submitting, plain, files, options.rounds),
        )
        results = [run() for name, run in zip(parts, runs, strict=True) if name in (options.only or parts)]
        return all(results)


if __name__ == "__main__":
    sys.exit(not main())
