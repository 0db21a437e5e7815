"""An appliance whose boundary a test can call."""

import logging
import os
import shutil

from appliance.home.files import remove
from appliance.ledger.store import Ledger
from appliance.sandbox import runner
from appliance.sandbox.docker import Docker
from appliance.sandbox.pool import Pool
from appliance.trust.root import read_routes, read_settings
from appliance.worker.boundary import Boundary
from appliance.worker.condition import Clock
from appliance.worker.health import health_state
from appliance.worker.permits.slots import Presentation, Site
from appliance.worker.record.recorder import Recorder
from appliance.worker.routes import Routes
from tests.support.home import Appliance, eventually, launched_under

# Measuring an image is slow, and an ID names its content, so every boundary here shares one memory of it.
_measured = {}
_log_folders = set()


class Launches:
    """The jobs that were given a sandbox, by the line that is logged before each launch."""

    def of(self, job_id):
        return list(launched_under(*_log_folders).values()).count(job_id)


class Parts:
    """A worker's boundary, without its inbox or upkeep."""

    def __init__(self, home, name="in_process"):
        self.home, self.ledger, docker = home, Ledger(home), Docker()
        self._log = logging.FileHandler(home.root.parent / f"{name}.log")
        _log_folders.add(home.root.parent)
        runner.log.setLevel(logging.INFO)
        runner.log.addHandler(self._log)
        self.pool = Pool(docker, home.work, name, read_settings(home).pool_size)
        self.routes = Routes(home, docker, self.pool.labels)
        self.routes._pins = _measured
        self.recorder = Recorder(home, self.ledger)
        self.boundary = Boundary(
            Site(home, self.ledger, self.routes), name, self.pool, self.recorder, Clock()
        )

    def present(self, data, on_spent=object):
        claim = os.urandom(8).hex()
        return self.boundary.present(Presentation(f"{claim}.receipt", data, claim, on_spent=on_spent))

    def health(self, data):
        return health_state(self.home, self.ledger, self.routes, data)

    def warm(self, route):
        """Wait until the pool is full for a route."""
        spec = self.routes.spec(read_routes(self.home)[route])
        self.pool.warm(spec)
        eventually(lambda: len(self.pool._shelves[spec.key].parked) == self.pool.size, "the pool to fill")

    def close(self):
        self.pool.close()
        self.ledger.close()
        runner.log.removeHandler(self._log)
        self._log.close()


class InProcessAppliance(Appliance):
    """Receipts go straight to `parts`, or through the inbox once `start()` has given it a real worker."""

    def __init__(self, folder, **settings):
        super().__init__(folder, **settings)
        self.audience = self.client.identity().audience
        self.parts = Parts(self.home)
        self._names.add("in_process")

    def __exit__(self, *error):
        self.parts.close()
        super().__exit__(*error)

    def present(self, data, on_spent=object):
        return super().present(data) if self.workers else self.parts.present(data, on_spent)

    def remember_config(self):
        shutil.copytree(self.home.config, self.folder / "config")

    def reset(self):
        """Undo what a case did to the config and the queue."""
        self.home.root.chmod(0o755)
        os.chown(self.home.root, 0, 0)
        remove(self.home.config)
        shutil.copytree(self.folder / "config", self.home.config)
        for entry in self.home.queue.glob("[!.]*"):
            remove(entry)
        self.parts.pool.tend(list(read_routes(self.home).values()))
