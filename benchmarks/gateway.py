"""Does the gateway stay quick as the log grows, small during an upload, and fair to many waiters?

The long logs are written directly into an outbox, with an expired grant for each 100 verdicts. The waiters'
jobs run on a real worker and engine.
"""

import argparse
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from appliance.client import Code
from appliance.client.http.wire import API
from appliance.core.job import Request
from appliance.core.published import Metrics
from appliance.home.layout import Home
from appliance.home.tree import snapshot
from tests.gateway.support import admission_of, bare_home, open_grant, verdict_of
from tests.support.gateway import Gateway
from tests.support.home import Appliance, write_files

SMALL_LOG, ROUNDS, MAX_MEGABYTES = 1000, 200, 200
VERDICTS_PER_GRANT = 100


def home_with_verdicts(root: Path, count: int) -> Home:
    home = bare_home(root)
    run = verdict_of("JOB_ID", log_index=-1, detail="exit code 0", exit_code=0, wall_seconds=0.05)
    template = run.to_bytes() + b"\n"
    for number in range(count // VERDICTS_PER_GRANT):
        open_grant(home, f"grant-{number}", ends_at="2000-01-01T00:00:00Z")
    with home.entries.open("wb") as log:
        for number in range(count):
            line, folder = template.replace(b"JOB_ID", b"job-%d" % number), home.job(f"job-{number}")
            line = line.replace(b'"log_index":-1', b'"log_index":%d' % number)
            log.write(line)
            folder.path.mkdir()
            folder.verdict.write_bytes(line)
    home.metrics.write_bytes(Metrics(log_size=count, executions={Code.EXECUTION_COMPLETED: count}).to_bytes())
    return home


def milliseconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - started)


def growth(folder: Path, count: int) -> bool:
    homes = [home_with_verdicts(folder / f"log-{size}", size) for size in (SMALL_LOG, count)]
    held = True
    with ExitStack() as stack:
        gateways = [stack.enter_context(Gateway(home)) for home in homes]
        for label, path in (("First page", "/"), ("Scrape", "/metrics")):
            gets = [partial(each.http("viewer").get, each.url + path) for each in gateways]
            for get in gets:
                get().raise_for_status()
            rounds = [[milliseconds(get) for get in gets] for _ in range(ROUNDS)]
            small, large = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{label}, median of {ROUNDS}: {small:.1f} ms with {SMALL_LOG:,} verdicts, "
                f"{large:.1f} ms with {count:,}. The ratio is {large / small:.2f} (target: at most 2)."
            )
            held &= large / small <= 2
    return held


def busy_home(root: Path, runs: int, queued: int) -> Home:
    """One in 100 of the runs and of the queued jobs is the agent's own."""
    home = bare_home(root)
    with home.entries.open("wb") as log:
        for number in range(runs):
            job_id, submitter = f"job-{number}", f"agent-{number % 100}"
            admission = admission_of(job_id, log_index=2 * number).model_copy(update={"submitter": submitter})
            verdict = verdict_of(job_id, log_index=2 * number + 1, admission_index=2 * number)
            log.writelines(record.model_dump_json().encode() + b"\n" for record in (admission, verdict))
    for number in range(queued):
        request = Request(
            schema_version=1, id=f"new-{number}", route="python", submitter=f"agent-{number % 100}"
        )
        write_files(home.queue / request.id, {"job.json": request.to_bytes()})
    return home


def views(folder: Path, runs: int, queued: int) -> bool:
    paths = [f"{API}/{path}" for path in ("status", "verdicts", "pending?limit=50", "jobs/new-0/state")] + [
        "/"
    ]
    held = True
    with Gateway(busy_home(folder / "busy", runs, queued)) as gateway:
        callers = gateway.http("agent", "agent-0"), gateway.http("operator")
        callers[1].get("/status").raise_for_status()
        first = milliseconds(lambda: callers[0].get("/verdicts").raise_for_status())
        print(f"With {runs:,} runs and {queued:,} queued, the first agent's list takes {first:.0f} ms. Then:")
        for path in paths:
            gets = [partial(each.get, gateway.url + path) for each in callers]
            for get in gets:
                get().raise_for_status()
            rounds = [[milliseconds(get) for get in gets] for _ in range(ROUNDS // 10)]
            agent, operator = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"  {path}: {agent:.1f} ms for an agent, {operator:.1f} for an operator (target: at most 2x)."
            )
            held &= agent <= 2 * operator
        print(f"  The gateway's peak memory is {peak_megabytes(gateway):.0f} MB.")
    return held


def peak_megabytes(gateway: Gateway) -> float:
    """The kernel's own high-water mark, which no sampling can miss."""
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6


def upload(folder: Path, mebibytes: int) -> bool:
    source, block = folder / "upload", os.urandom(1 << 20)
    source.mkdir()
    with (source / "data").open("wb") as file:
        file.writelines([block] * mebibytes)
    with Gateway(bare_home(folder / "upload-home")) as gateway:
        client, before = gateway.client("agent"), peak_megabytes(gateway)
        seconds = milliseconds(lambda: client.submit("python", id="big", input=source)) / 1000
        peak, intact = peak_megabytes(gateway), client.job("big").files == snapshot(source, timed=True)
    print(
        f"Upload of {mebibytes:,} MiB: {seconds:.1f} s, {'intact' if intact else 'DAMAGED'}. "
        f"The gateway's peak memory is {peak:.0f} MB, from {before:.0f} MB (target: under {MAX_MEGABYTES})."
    )
    return intact and peak < MAX_MEGABYTES


def waiters(folder: Path, count: int) -> bool:
    with Appliance(folder / "waiters") as appliance, Gateway(appliance.home) as gateway:
        appliance.start()
        agents = {f"job-{number}": gateway.client("agent", f"agent-{number}") for number in range(count)}
        for job_id, agent in agents.items():
            appliance.submit(f"print({job_id!r})", id=job_id, submitter=agent.transport.bearer().name)
        operator = gateway.client("operator")

        def is_answered(job_id: str) -> bool:
            verdict = agents[job_id].wait(job_id, 300)
            return verdict.ok and agents[job_id].read_bytes(job_id, "stdout") == f"{job_id}\n".encode()

        with ThreadPoolExecutor(count) as pool:
            answers = pool.map(is_answered, agents)
            time.sleep(1)
            busy = statistics.median(milliseconds(operator.identity) for _ in range(ROUNDS))
            for job_id in agents:
                operator.drop(appliance.sign(appliance.fields(job_id)))
            answered = sum(answers)
    print(f"{answered} of {count} agents waiting at once got their own verdicts (target: all).")
    print(f"While they waited, another request took a median of {busy:.1f} ms.")
    return answered == count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verdicts", type=int, default=100_000, help="the longer log")
    parser.add_argument("--queued", type=int, default=5000, help="the long queue")
    parser.add_argument("--mebibytes", type=int, default=1024, help="the upload's size")
    parser.add_argument("--agents", type=int, default=50, help="how many wait at once")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        results = [
            growth(root, options.verdicts),
            views(root, options.verdicts, options.queued),
            upload(root, options.mebibytes),
            waiters(root, options.agents),
        ]
    sys.exit(0 if all(results) else 1)
