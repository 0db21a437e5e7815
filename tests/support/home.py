"""A real appliance in a temporary folder, driven as its three kinds of user would drive it."""

import functools
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import docker
import tomli_w

from appliance.admin import routes, setup, signers
from appliance.admin.access import republish
from appliance.client import connect
from appliance.core.canonical import canonical
from appliance.core.model import format_time
from appliance.core.published import WorkerStatus
from appliance.core.receipt import NAMESPACE
from appliance.home.files import write_atomic
from appliance.home.layout import Home
from appliance.home.log import covered_size
from appliance.home.queue import snapshot_job
from appliance.ledger.store import Ledger
from appliance.sandbox.backend import SANDBOX_LABEL
from appliance.sandbox.docker import Docker
from appliance.sandbox.pool import Pool
from appliance.worker.holds import Holds

IMAGE = "appliance-python:local"
PYTHON = ["/usr/bin/python3", "/input/main.py"]
COMMAND = [sys.executable, "-m", "appliance.cli"]
CHECKOUT = Path(__file__).parents[2]

_route_files = {}


@functools.cache
def engine():
    return docker.from_env()


def eventually(condition, what="the condition", timeout=60):
    """The first true value of `condition()`. The timeout only ends a test that has already failed."""
    end = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def make_key(path, kind="ed25519", *options):
    subprocess.run(
        ["ssh-keygen", "-q", "-t", kind, "-N", "", "-C", path.name, *options, "-f", path], check=True
    )
    return path


def signature(fields, key, namespace=NAMESPACE):
    """An armoured signature over `fields`, made by plain ssh-keygen."""
    command = ["ssh-keygen", "-q", "-Y", "sign", "-n", namespace, "-f", key]
    return subprocess.run(command, input=canonical(fields), stdout=subprocess.PIPE, check=True).stdout


def stamp(seconds=0):
    return format_time(datetime.now(UTC) + timedelta(seconds=seconds), "seconds")


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def launched_under(*folders):
    """Job ids by sandbox, from the workers' logs in these folders."""
    text = "".join(log.read_text() for folder in folders for log in folder.glob("*.log"))
    return {box: job_id for job_id, box in re.findall(r"(\S+): launched in the sandbox (\w+)", text)}


class Appliance:
    """`home` is the layout, `client` a Client of it, and `key` a private key that may approve."""

    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.home = Home(self.folder / "home")
        self.workers = {}
        self._names = set()
        self._numbers = itertools.count(1)
        self._settings = {"schema_version": 1}
        self.home.config.mkdir(parents=True)
        self.configure(**{"pool_size": 1, "settle_seconds": 1} | settings)
        setup.init(self.home, (0, 0))
        self.client = connect(self.home.root)
        self.key = self.add_signer("operator")
        self.add_route("python", memory_bytes=256 << 20, wall_seconds=60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.workers):
            self.stop(name, signal.SIGKILL)
        if self._names:
            # A sandbox that was being created as its worker died can appear a moment later.
            pool = Pool(Docker(), self.home.work, "nobody", 0)
            for pause in (0.2, 0):
                self._sweep(pool)
                time.sleep(pause)
        holds = Holds(self.home, Docker())
        holds.let_go(holds.held())

    def _sweep(self, pool):
        def swept():
            try:
                pool.sweep(set, self._names.__contains__)
            except Exception:  # the engine is still removing one at its dead worker's request
                return False
            return True

        eventually(swept, "the sandboxes to go")

    # The admin

    def configure(self, **settings):
        self._settings |= settings
        write_atomic(self.home.settings, tomli_w.dumps(self._settings).encode())

    def add_signer(self, name, kind="ed25519"):
        key = make_key(self.folder / name, kind)
        signers.add_signers(self.home, signers.read_keys(Path(f"{key}.pub").read_bytes(), name))
        return key

    def add_route(
        self,
        name,
        argv=PYTHON,
        image=IMAGE,
        *,
        env=None,
        dataset=None,
        signers=None,
        runtime=None,
        device=None,
        **limits,
    ):
        """Limits go by their names in a manifest. Pinning is slow, so each distinct route is pinned once."""
        datasets = [dataset] if isinstance(dataset, str) else dataset
        wish = routes.RouteOptions(
            image, list(argv), limits, env or {}, None, datasets, runtime, signers, device=device
        )
        key = repr((name, wish, engine().images.get(image).id))
        if dataset or key not in _route_files:
            routes.add_route(self.home, name, wish)
            _route_files[key] = self.home.route(name).read_bytes()
        else:
            write_atomic(self.home.route(name), _route_files[key])
            republish(self.home)

    def cli(self, *arguments, check=True, env=None, **options):
        """Run the real command on this home. With `check`, anything but exit 0 fails the test."""
        options.setdefault("text", True)
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        result = subprocess.run(
            [*COMMAND, *map(str, arguments)], env=self.environment(env), capture_output=True, **options
        )
        assert not check or result.returncode == 0, f"{arguments}: {result.stdout}{result.stderr}"
        return result

    def environment(self, extra=None):
        return (
            os.environ | {"APPLIANCE_HOME": str(self.home.root), "PYTHONPATH": str(CHECKOUT)} | (extra or {})
        )

    # The worker

    def start(self, name="worker", *, command=COMMAND, env=None, wait=True):
        """`command` may be a wrapper of the test's own that ends by calling `appliance.cli.main`."""
        started = format_time(datetime.now(UTC))
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(
                [*command, "serve", "--name", name], env=self.environment(env), stdout=log, stderr=log
            )
        self.workers[name] = process
        self._names.add(name)

        def beating():
            assert process.poll() is None, self.worker_log(name)
            return (status := self.heartbeat(name)) and status.time > started and status.phase != "stopped"

        if wait:
            eventually(beating, "the worker's first heartbeat")
        return process

    def stop(self, name="worker", number=signal.SIGTERM):
        process = self.workers.pop(name)
        process.send_signal(number)
        return process.wait(120)

    def await_checkpoint(self):
        """The worker moves it last, so a verdict can be read before the checkpoint covers it."""

        def covered():
            return covered_size(self.home) == len(list(self.client.entries()))

        eventually(covered, "the checkpoint to cover the log")

    def await_clearing(self):
        """Until each job that has its verdict is out of the queue, which is later still."""

        def is_finished(name):
            return name.startswith(".spent-") or (self.home.jobs / name / "verdict.json").exists()

        self.await_checkpoint()
        eventually(lambda: not any(map(is_finished, os.listdir(self.home.queue))), "the queue to be cleared")

    def heartbeat(self, name="worker"):
        path = self.home.workers / f"{name}.json"
        return WorkerStatus.read(path.read_bytes()) if path.exists() else None

    def worker_log(self, name="worker"):
        return (self.folder / f"{name}.log").read_text()

    def containers(self):
        """This home's containers on the engine, parked ones included."""
        with Pool(Docker(), self.home.work, "nobody", 0).labels() as labels:
            wanted = f"appliance.home={labels['appliance.home']}"
        return engine().api.containers(all=True, filters={"label": wanted})

    def containers_of(self, job_id):
        """Those that are left of a job that has been launched."""
        launched = launched_under(self.folder)
        assert job_id in launched.values()
        return [each for each in self.containers() if launched.get(each["Labels"][SANDBOX_LABEL]) == job_id]

    def is_spent(self, nonce):
        ledger = Ledger(self.home, self._settings.get("database_url"))
        try:
            with ledger.reading() as transaction:
                return transaction.find_spend(nonce) is not None
        finally:
            ledger.close()

    # The agent

    def submit(self, code="print('ran')", *, route="python", files=None, **request):
        """Queue `code` as main.py, beside `files`. `request` may hold id, text, submitter and kind."""
        folder = write_files(self.folder / f"input-{next(self._numbers)}", {"main.py": code} | (files or {}))
        return self.client.submit(route, input=folder, **request)

    def wait(self, job_id, timeout=120):
        return self.client.wait(job_id, timeout)

    def stdout(self, job_id):
        return self.home.job(job_id).stdout.read_text()

    # The operator

    def fields(self, job_id, /, **changes):
        """The fields of a good receipt for a queued job or plan, with `changes`."""
        job, identity = snapshot_job(self.home.queue, job_id, None), self.client.identity()
        roles = {"job": job.route}
        if job.kind == "climb":
            plan = json.loads((self.home.queue / job_id / "input" / "plan.json").read_bytes())
            roles = {"candidate": plan["candidate_route"], "scorer": plan["scorer_route"]}
        manifests = {role: identity.routes[name] for role, name in roles.items()}
        return {
            "schema_version": 1,
            "kind": job.kind,
            "audience": identity.audience,
            "job_id": job_id,
            "job_digest": job.to_digest(),
            "routes": {role: manifest.model_dump() for role, manifest in manifests.items()},
            "max_wall_seconds": max(manifest.limits.wall_seconds for manifest in manifests.values()),
            "issued_at": stamp(),
            "expires_at": stamp(3600),
            "nonce": os.urandom(16).hex(),
        } | changes

    def sign(self, fields, *keys):
        """A receipt's bytes, signed by `keys` or else by `self.key`."""
        return canonical(fields) + b"\n" + b"".join(signature(fields, key) for key in keys or [self.key])

    def drop(self, data, name=None):
        """Put any bytes in the inbox, and return their name there."""
        name = name or f"drop-{next(self._numbers)}.receipt"
        write_atomic(self.home.inbox / name, data, durable=False)
        return name

    def verdicts(self, receipt_name):
        return [verdict for verdict in self.client.history() if verdict.receipt_name == receipt_name]

    def present(self, data):
        """Drop any bytes and return the verdict on them."""
        name = self.drop(data)
        verdict = eventually(lambda: self.verdicts(name), f"a verdict on {name}", 120)[0]
        if verdict.admission_index is not None:
            eventually(self.home.job(verdict.job_id).verdict.exists)
        return verdict

    def kill_sandbox(self, job_id):
        """As a restart of the engine does."""
        for container in self.containers_of(job_id):
            engine().api.kill(container["Id"])

    def approve(self, job_id, **changes):
        """Sign and drop a receipt without waiting."""
        return self.drop(self.sign(self.fields(job_id, **changes)), f"{job_id}.{next(self._numbers)}.receipt")

    def run(self, code="print('ran')", *, wall_seconds=None, **submission):
        """Submit, approve and wait. Returns the verdict."""
        job_id = self.submit(code, **submission)
        self.approve(job_id, **({"max_wall_seconds": wall_seconds} if wall_seconds else {}))
        return self.wait(job_id)
