"""An appliance with the means to harm it, and to audit what is left afterwards."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import docker.errors

from appliance.client import connect
from appliance.core.model import format_time
from appliance.core.verdict import Admission, Verdict
from appliance.evidence.outbox import verify_outbox
from appliance.evidence.trusted import ApplianceKey
from appliance.experiment.results.recorded import read_plan
from appliance.home.records import read_record
from tests.support.events import Runs
from tests.support.folders import walk
from tests.support.home import Appliance, engine, eventually
from tests.support.proxy import EngineProxy
from tests.survival.mortal import Mortal, kill_at

# A job that runs until `FaultyAppliance.let_go`.
HELD = """
import os, time
print("begun", flush=True)
while not os.path.exists("/input/go"):
    time.sleep(0.02)
print("ended")
"""


@contextmanager
def small_disk():
    """A folder on a file system that may be filled: the one that `make test` lends, or else a new tmpfs."""
    with ExitStack() as stack:
        if not (disk := os.environ.get("SMALL_DISK")):
            disk = stack.enter_context(tempfile.TemporaryDirectory())
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512m", "tmpfs", disk], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        yield Path(stack.enter_context(tempfile.TemporaryDirectory(dir=disk)))


@contextmanager
def filled(folder, but=0):
    """Until the block ends, no more than `but` bytes can be had on the folder's file system."""
    assert shutil.disk_usage(folder).total <= 1 << 30, "only a small disk is to be filled"
    with tempfile.TemporaryFile(dir=folder, buffering=0) as ballast:
        with suppress(OSError):
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(folder).free - (but or 4 << 20))
        ballast.seek(0, os.SEEK_END)
        with suppress(OSError):
            while not but:
                ballast.write(bytes(1 << 16))
        yield


def _is_draft(path):
    """A closing's `.units` is kept until it is pruned."""
    return path.name.startswith(".") and path.name != ".units"


def verify(root):
    client = connect(root)
    return verify_outbox(client, ApplianceKey(client.identity()))


class FaultyAppliance(Appliance):
    """Its worker reaches the engine through `proxy`, and `runs` counts what the engine ran."""

    def __init__(self, folder, log=None, **settings):
        super().__init__(folder, **settings)
        # On a disk that will be filled, the log is kept elsewhere.
        self.log = self.folder / "worker.log"
        if log:
            self.log.symlink_to(log)
        self._stack = ExitStack()
        self.proxy = self._stack.enter_context(EngineProxy())
        self.runs = self._stack.enter_context(Runs(self.home))

    def __exit__(self, *error):
        with self._stack:
            self.proxy.mend()
            super().__exit__(*error)

    @property
    def worker(self):
        return self.workers["worker"]

    def revive(self, dying=None, clock=0, wait=True):
        """Start a worker. With `dying` it is killed at that moment, which may come at once."""
        started = format_time(datetime.now(UTC))
        environment = self.environment({"DOCKER_HOST": self.proxy.url})
        self.workers["worker"] = Mortal(["serve"], environment, self.log, dying, clock)
        self._names.add("worker")

        def beating():
            assert self.worker.poll() is None, self.worker_log()
            with suppress(ValueError):
                return (status := self.heartbeat()) and status.time > started and status.phase != "stopped"

        if wait and not dying:
            eventually(beating, "the worker's first heartbeat")

    @contextmanager
    def killed(self, moment):
        """The worker dies at `moment`, which the block brings about. Then another takes its place."""
        self.worker.order(kill_at, moment)
        yield
        self.await_death(moment)
        self.revive()

    def await_death(self, moment):
        assert self.worker.wait(60) == -signal.SIGKILL, f"it was not killed {moment}: {self.worker_log()}"

    def begin(self, code, route="python", **receipt):
        """The id of a job that has printed a line, and so is running."""
        self.approve(job_id := self.submit(code, route=route), **receipt)
        self.await_start(job_id)
        return job_id

    def await_start(self, job_id):
        """Until it has printed a whole line. The image's Python writes the newline separately."""
        stdout = self.home.job(job_id).stdout
        eventually(lambda: stdout.exists() and b"\n" in stdout.read_bytes(), "the job to start")

    def is_running(self, job_id):
        """Whether its sandbox has more processes than the supervisor."""
        with suppress(docker.errors.APIError):
            return any(engine().api.top(each["Id"])["Processes"][1:] for each in self.containers_of(job_id))
        return False

    def printing_runs(self):
        """The stdout of each method that has printed something, in a comparison's run that has not ended."""
        with suppress(FileNotFoundError):
            return {
                path for path in self.home.work.glob("*/cases/*/run-candidate/stdout") if path.stat().st_size
            }
        return set()

    def let_go(self):
        for program in self.home.work.glob("*/sandboxes/*/input/main.py"):
            with suppress(FileNotFoundError):
                program.with_name("go").touch()

    def records(self):
        return [read_record(entry) for entry in self.client.entries()]

    def misrecorded(self):
        """The spends that do not have exactly one verdict."""
        records = self.records()
        verdicts = Counter(r.admission_index for r in records if isinstance(r, Verdict))
        return [r.job_id for r in records if isinstance(r, Admission) and verdicts[r.log_index] != 1]

    def doubled(self):
        admissions = [record for record in self.records() if isinstance(record, Admission)]
        scored = {each.job_id for each in admissions if each.job_kind in ("candidate", "run")}
        # Only these plans are read, since a test may have pruned others.
        suspects, closings = (
            self.runs.doubled(scored),
            {a.job_id for a in admissions if a.job_kind == "close"},
        )
        runs = [each for each in admissions if each.job_id in suspects and each.run_for in closings]
        timed = {run.job_id for run in runs if read_plan(self.client, run.climb_id).is_timed}
        return self.runs.doubled(scored, timed)

    def leaks(self):
        """What a stopped worker has left, on the engine or in the home, once every job has its verdict."""
        home = self.home
        paths = [
            *home.queue.iterdir(),
            *(path for path in home.inbox.iterdir() if path != home.refused),
            *home.work.glob("*/cases/*"),
            *home.work.glob("*/tmp/*"),
            *home.work.glob("*/sandboxes/*/"),
            *(path for path in walk(home.outbox, home.state) if _is_draft(path)),
        ]
        return [*(c["Names"][0] for c in self.containers()), *map(str, paths)]

    def verify(self):
        return verify(self.home.root)

    def finish(self):
        """Stop the worker once it has nothing left to do."""
        eventually(lambda: not any(self.home.inbox.glob("*.receipt")), "the inbox to empty")
        with suppress(AssertionError):  # then it shows as a leak
            eventually(lambda: not any(self.home.queue.iterdir()), "the queue to empty", 20)
        assert self.stop() == 0, self.worker_log()

    def audit(self):
        """What must hold after any harm at all."""
        self.finish()
        found = {"run twice": self.doubled(), "misrecorded": self.misrecorded(), "left": self.leaks()}
        assert not any(found.values()), found
        self.verify()
