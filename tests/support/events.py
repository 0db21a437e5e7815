"""Count runs from the engine's own events, asking nothing of the ledger.

A worker logs which job a sandbox is for just before its launch, and its supervisor exits with 100 if it was
never launched. So each other death of such a sandbox is a run of that job. The engine remembers only its last
256 events, so they are read as they happen.
"""

import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

import docker

from appliance.sandbox.backend import SANDBOX_LABEL
from appliance.sandbox.docker import Docker
from appliance.sandbox.docker.policy import HELPER_LABEL
from appliance.sandbox.pool import Pool
from tests.support.home import IMAGE, eventually, launched_under

NEVER_LAUNCHED = "100"
# What a supervisor exits with once it has started a job.
LAUNCHED = ("0", "101")


class Runs:
    """`with Runs(home) as runs:` before the first worker starts. Workers log to `*.log` beside the home."""

    def __init__(self, home):
        with Pool(Docker(), home.work, "nobody", 0).labels() as labels:
            self._labels = {"appliance.home": labels["appliance.home"]}
        self._api = docker.from_env().api
        self._logs = home.root.parent
        self._roles = {}
        self._destroyed = set()
        self._deaths = []

    def __enter__(self):
        filters = {"type": "container", "label": "appliance.home=" + self._labels["appliance.home"]}
        self._events = self._api.events(since=f"{time.time():.6f}", filters=filters, decode=True)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        return self

    def __exit__(self, *_):
        self._events.close()
        self._listener.join()
        self._api.close()

    def _listen(self):
        for event in self._events:
            container, about = event["Actor"]["ID"], event["Actor"]["Attributes"]
            if event["Action"] == "create":
                with suppress(docker.errors.NotFound):
                    mounts = {m["Destination"] for m in self._api.inspect_container(container)["Mounts"]}
                    self._roles[container] = "scorer" if "/answers" in mounts else "job"
            elif event["Action"] == "destroy":
                self._destroyed.add(container)
            elif (
                event["Action"] == "die" and about["exitCode"] != NEVER_LAUNCHED and HELPER_LABEL not in about
            ):
                self._deaths.append((about[SANDBOX_LABEL], about["exitCode"], self._roles.get(container)))

    def _runs(self):
        """By job id and role, once no launched sandbox is alive and every event so far has been read."""
        alive = {"label": "appliance.home=" + self._labels["appliance.home"], "status": "running"}

        def running():
            return {each["Labels"][SANDBOX_LABEL] for each in self._api.containers(filters=alive)}

        eventually(lambda: not running() & launched_under(self._logs).keys(), "launched sandboxes to end")
        marker = self._api.create_container(IMAGE, ["/never-started"], labels=self._labels)["Id"]
        self._api.remove_container(marker)
        eventually(lambda: marker in self._destroyed, "the engine's events")
        deaths, launched, runs = list(self._deaths), launched_under(self._logs), defaultdict(Counter)
        for sandbox, exit_code, role in deaths:
            if sandbox in launched:
                runs[launched[sandbox]][role] += 1
            else:
                assert exit_code not in LAUNCHED, f"the sandbox {sandbox} ran, and no worker's log says so"
        return runs

    def counts(self):
        """How many sandboxes were launched, by job id."""
        return Counter({job_id: roles.total() for job_id, roles in self._runs().items()})

    def doubled(self, scored=(), timed=()):
        """The ids that ran more than they may.

        A job has one sandbox. A scored run has its own and a scorer's, and a timed one a warm-up besides.
        """
        return sorted(
            job_id
            for job_id, roles in self._runs().items()
            if roles.total() > 1 + (job_id in scored) + (job_id in timed)
            or roles["job"] > 1 + (job_id in timed)
            or roles["scorer"] > 1
        )
