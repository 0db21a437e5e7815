"""Does any cost grow faster than the work? Each part is measured at one size and at ten times it.

Costs are CPU time, peak memory and counts, so that a busy machine changes them little. Large states repeat
one real run's records under new ids, through the real ledger and publisher.
"""

import argparse
import json
import math
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from appliance.admin import control
from appliance.admin.prune import prune
from appliance.client import TimedOut
from appliance.core.verdict import Admission, Output, Verdict
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.home.records import read_record
from appliance.ledger.store import Ledger
from appliance.worker.boundary import forfeit
from appliance.worker.permits.climb.endings import end_restored_climbs
from appliance.worker.record.recorder import Recorder
from benchmarks.gateway import home_with_verdicts, milliseconds, peak_megabytes
from benchmarks.timing import judge, side_by_side
from tests.climb.climber import Climber, solver
from tests.gateway.support import DIGEST
from tests.support.gateway import Gateway
from tests.support.home import COMMAND, Appliance, eventually, write_files
from tests.survival.faulty import HELD, FaultyAppliance
from tests.survival.mortal import believe_clock, shift_clock

MAX_MEGABYTES = 200
# How long something that needs no slot may take before it is taken to be waiting for one.
PATIENCE_SECONDS = 30
# Enough requests for the kernel's coarse count of CPU time.
BURST = 30


@dataclass(frozen=True)
class Options:
    waiting: int
    rounds: int
    idle_seconds: int


def cpu_seconds(pid: int) -> float:
    return float(sum(psutil.Process(pid).cpu_times()[:2]))


def idle_percent(pid: int, seconds: int) -> float:
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return 100 * (cpu_seconds(pid) - before) / seconds


def repeat_run(home: Home, model: Verdict, changes: Iterable[dict[str, object]]) -> list[str]:
    """Record a finished run again for each of `changes`, under a new id. The worker must be stopped."""
    ids = []
    with closing(Ledger(home)) as ledger:
        with ledger.writing() as transaction:
            first = transaction.spend_of(str(model.job_id))
            for change in changes:
                ids.append(job_id := f"copy-{transaction.size}")
                admission = first.admission.model_copy(update={"job_id": job_id})
                spend = transaction.spend(job_id, admission, job_id, first.receipt, first.job)
                change |= {"job_id": job_id, "admission_index": spend.admission.log_index}
                transaction.settle(model.model_copy(update=change), job_id)
        Recorder(home, ledger).publisher.publish()
    return ids


def closed_climb(folder: Path, attempts: int) -> Home:
    with Appliance(folder, pool_size=0) as appliance:
        appliance.start()
        climb, home = (climber := Climber(appliance)).open(), appliance.home
        model = climber.attempt(climb, solver(10))
        appliance.stop()
    for job_id in repeat_run(home, model, ({} for _ in range(attempts))):
        write_files(home.job(job_id).path, {"input/main.py": "pass", "stdout": "", "stderr": ""})
        write_files(home.scoring / job_id, {"open/stdout": "{}"})
    with closing(Ledger(home)) as ledger:
        Recorder(home, ledger).write(lambda transaction: end_restored_climbs(transaction, forfeit))
    return home


def prune_seconds(home: Home, attempts: int) -> float:
    started = time.process_time()
    pruned = prune(home, 0, on_each=lambda name: None)
    taken = time.process_time() - started
    if pruned.runs != attempts:
        raise RuntimeError(f"{pruned.runs} of {attempts} attempts were pruned")
    return taken


def pruning(folder: Path, options: Options) -> bool:
    """The small climb is pruned before and after the large one, so that drift hits both alike."""
    sizes = 300, 3000, 300
    homes = [closed_climb(folder / f"climb-{number}", size) for number, size in enumerate(sizes)]
    os.sync()
    before, large, after = map(prune_seconds, homes, sizes)
    small = (before + after) / 2
    said = f"`prune` of a closed climb: {small:.2f} s of CPU for 300 attempts, {large:.2f} s for 3,000"
    return judge(f"{said}, {large / small:.1f} times; target at most 15", large / small <= 15)


def fill_queue(home: Home, count: int, kind: str = "job", route: str = "python") -> None:
    for number in range(count):
        request = {"schema_version": 1, "kind": kind, "id": f"{kind}-x{number}", "route": route}
        files = {"job.json": json.dumps(request), "input/main.py": f"# {number}"}
        write_files(home.queue / f"{kind}-x{number}", files)


def long_queue(folder: Path, options: Options) -> bool:
    held, gateways = True, {}
    with ExitStack() as stack:
        for count in (0, options.waiting, 10 * options.waiting):
            fill_queue(home := home_with_verdicts(folder / f"queue-{count}", 100), count)
            stack.callback(remove, home.root)
            gateway = gateways[count] = stack.enter_context(Gateway(home))
            # This waits for its first count, which parses every request.
            if (counted := gateway.client("viewer").status().pending) != count:
                raise RuntimeError(f"{counted} of {count} requests were counted")
            first = cpu_seconds(gateway.process.pid)
            idle = idle_percent(gateway.process.pid, options.idle_seconds)
            print(f"\nThe gateway's start and first count of {count:,} jobs: {first:.1f} s of CPU.", end=" ")
            print(f"Idle: {idle:.1f}% of a core. Peak: {peak_megabytes(gateway):.0f} MB.", flush=True)
        for label, path in (("A scrape", "/metrics"), ("The first page", "/")):
            ways = {str(count): partial(request_cost, gateway, path) for count, gateway in gateways.items()}
            costs = list(map(statistics.mean, side_by_side(ways, math.ceil(options.rounds / BURST)).values()))
            for count, cost in zip(gateways, costs, strict=True):
                said = (
                    f"{label} with {count:,} jobs waiting: {cost:.1f} ms of CPU, {cost / costs[0]:.2f} times"
                )
                held &= judge(f"{said}; target at most 2", cost <= 2 * costs[0])
    return held


def request_cost(gateway: Gateway, path: str) -> float:
    """In milliseconds of the gateway's CPU."""
    http, before = gateway.http("viewer"), cpu_seconds(gateway.process.pid)
    for _ in range(BURST):
        http.get(gateway.url + path).raise_for_status()
    return 1000 * (cpu_seconds(gateway.process.pid) - before) / BURST


def idle_worker(folder: Path, options: Options) -> bool:
    held = True
    for count in (0, options.waiting, 10 * options.waiting):
        with Appliance(folder / f"idle-{count}") as appliance:
            fill_queue(appliance.home, count)
            pid = appliance.start().pid
            # A ticket is answered only once the whole queue has been read.
            appliance.wait(appliance.client.submit("no-climb", kind="close"), 600)
            time.sleep(3)
            idle = idle_percent(pid, options.idle_seconds)
        held &= judge(f"The idle worker with {count:,} jobs waiting: {idle:.1f}%; target under 2%", idle < 2)
        remove(appliance.folder)
    return held


def strangers(folder: Path, options: Options) -> bool:
    held = True
    fill_queue(home := home_with_verdicts(folder / "strangers", 100), 5000)
    with Gateway(home) as gateway:
        client, address = gateway.client("viewer"), ("127.0.0.1", gateway.port)
        client.status()
        quiet = statistics.median(milliseconds(client.identity) for _ in range(20))
        for count in (48, 480):
            with ExitStack() as stack:
                halves = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(count)]
                for half in halves:
                    half.sendall(b"GET /metrics HTTP/1.1\r\nHost: gate")
                for _ in range(count):
                    with socket.create_connection(address, 60) as scrape:
                        scrape.sendall(b"GET /metrics HTTP/1.1\r\nHost: gateway\r\n\r\n")
                before = cpu_seconds(gateway.process.pid)
                waited = milliseconds(client.identity)
                ahead = cpu_seconds(gateway.process.pid) - before
                said = (
                    f"After {count} abandoned scrapes a request with a token took {waited:.0f} ms "
                    f"({quiet:.0f} ms with none), in which the gateway used {ahead:.2f} s of CPU"
                )
                held &= judge(f"{said}; target under 0.5 s of CPU", ahead < 0.5)
                held &= judge(f"{count} half-sent heads were closed", all(map(is_closed, halves)))
    return held


def is_closed(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1)
    except ConnectionResetError:
        return True
    except TimeoutError:
        return False


def command_megabytes(arguments: list[str], environment: dict[str, str], lines: int) -> float:
    """The peak of a command that must print so many lines. A child's `ru_maxrss` would count its parent's."""
    program = (
        "import atexit, sys\nfrom appliance.cli import main\n"
        "atexit.register(lambda: print(open('/proc/self/status').read(), file=sys.stderr))\nmain()"
    )
    with tempfile.TemporaryFile() as printed:
        command = [COMMAND[0], "-c", program, *arguments]
        done = subprocess.run(command, env=environment, stdout=printed, stderr=subprocess.PIPE, check=True)
        printed.seek(0)
        if sum(1 for _ in printed) != lines:
            raise RuntimeError(f"{arguments} did not print {lines} lines")
    return int(done.stderr.partition(b"VmHWM:")[2].split()[0]) * 1024 / 1e6


def large_verdicts(folder: Path, options: Options) -> bool:
    held = True
    for files in (1000, 10_000):
        outputs = [Output(path=f"output/{number}.txt", digest=DIGEST, size=1) for number in range(files)]
        with Appliance(folder / f"outputs-{files}", pool_size=0) as appliance:
            appliance.start()
            model = appliance.run()
            appliance.stop()
            repeat_run(appliance.home, model, ({"outputs": outputs} for _ in range(100)))
            with Gateway(appliance.home) as gateway:
                reach = {"APPLIANCE_URL": gateway.url, "APPLIANCE_TOKEN": gateway.token("viewer")}
                environment = appliance.environment(reach)
                del environment["APPLIANCE_HOME"]
                for command in ("log -n 100", "log -n 100 --json"):
                    client = command_megabytes(command.split(), environment, 100)
                    peak = peak_megabytes(gateway)
                    said = (
                        f"`{command}`, {files:,} outputs a job: gateway {peak:.0f} MB, client {client:.0f} MB"
                    )
                    held &= judge(f"{said}; target under {MAX_MEGABYTES}", max(peak, client) < MAX_MEGABYTES)
                http = gateway.http("viewer")
                for url in (gateway.url, "/status", "/verdicts?limit=100", "/log/entries"):
                    with http.stream("GET", url) as response:
                        sum(map(len, response.raise_for_status().iter_raw()))
                peak = peak_megabytes(gateway)
                said = f"Then the page, the status, whole verdicts and the whole log: gateway {peak:.0f} MB"
                held &= judge(f"{said}; target under {MAX_MEGABYTES}", peak < MAX_MEGABYTES)
            (appliance.home.state / "published.json").unlink(missing_ok=True)
            worker = appliance.start(wait=False)
            appliance.wait(appliance.client.submit("no-climb", kind="close"), 900)
            status = Path(f"/proc/{worker.pid}/status").read_text()
            peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
            said = f"A worker that publishes that log again: {peak:.0f} MB"
            held &= judge(f"{said}; target under {MAX_MEGABYTES}", peak < MAX_MEGABYTES)
        remove(appliance.folder)
    return held


def turns(folder: Path, options: Options) -> bool:
    held = True
    for count in (61, 610):
        with FaultyAppliance(folder / f"turns-{count}", slots=1) as faulty:
            faulty.revive()
            crowded, other = (climber := Climber(faulty)).open(attempts=count), climber.open()
            start = faulty.client.state(faulty.begin(HELD)).admission.log_index + 1
            fill_queue(faulty.home, count, "candidate", crowded)
            time.sleep(5)  # They were not renamed into place, so they are found by a scan.
            late = climber.send(other, solver(20))
            faulty.let_go()
            end = faulty.wait(late, 900).admission_index
            records = map(read_record, faulty.client.entries(start))
            ahead = sum(isinstance(record, Admission) and record.log_index < end for record in records)
        said = f"With one slot, a climb's candidate waited behind {ahead} of another's {count}"
        held &= judge(f"{said}; target at most 1", ahead <= 1)
    return held


def no_slot(folder: Path, options: Options) -> bool:
    results = [ends_with_no_slot(folder / f"slots-{count}", count) for count in (61, 610)]
    return all(results)


def ends_with_no_slot(folder: Path, count: int) -> bool:
    with FaultyAppliance(folder, slots=1) as faulty:
        faulty.add_route("long", wall_seconds=900)
        faulty.revive()
        climber, client = Climber(faulty), faulty.client
        crowded, cancelled, due = climber.open(attempts=count, deadline="9h"), climber.open(), climber.open()
        faulty.approve(blocker := faulty.submit(HELD, route="long"))
        faulty.await_start(blocker)
        fill_queue(faulty.home, count, "candidate", crowded)
        rejected, withdrawn = faulty.submit(), faulty.submit()

        def closes(climb: str) -> None:
            eventually(faulty.home.climb_attestation(climb).exists, climb, PATIENCE_SECONDS)

        def pass_deadline() -> None:
            faulty.worker.order(believe_clock)
            faulty.worker.order(shift_clock, 3700)

        ends: dict[str, Callable[[], object]] = {
            "a rejection": lambda: (client.reject(rejected, "no"), client.wait(rejected, PATIENCE_SECONDS)),
            "a job's cancellation": lambda: client.cancel(withdrawn, PATIENCE_SECONDS),
            "a climb's cancellation": lambda: (control.cancel(faulty.home, cancelled), closes(cancelled)),
            "a deadline": lambda: (pass_deadline(), closes(due)),
        }
        held = True
        for name, end in ends.items():
            try:
                answer, has_ended = f"took {milliseconds(end) / 1000:.1f} s", True
            except (AssertionError, TimedOut):
                answer, has_ended = f"had not come in {PATIENCE_SECONDS} s", False
            is_busy = client.state(blocker).phase == "running"
            held &= judge(f"With the slot busy and {count} waiting, {name} {answer}", has_ended and is_busy)
    return held


PARTS = {
    part.__name__: part
    for part in (pruning, long_queue, idle_worker, strangers, large_verdicts, turns, no_slot)
}


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--waiting", type=int, default=5000, help="the shorter of the long queues")
    parser.add_argument("--rounds", type=int, default=300, help="scrapes and pages for each queue")
    parser.add_argument("--idle-seconds", type=int, default=120)
    given = parser.parse_args()
    os.environ.pop("APPLIANCE_URL", None)
    with tempfile.TemporaryDirectory() as scratch:
        options = Options(given.waiting, given.rounds, given.idle_seconds)
        results = [PARTS[name](Path(scratch), options) for name in given.only]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main())
