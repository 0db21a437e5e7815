"""A real PostgreSQL server on loopback, started and stopped by whoever needs it."""

import itertools
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psycopg


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    assert found[-1], "PostgreSQL's server is not installed; `make test` brings it"
    return Path(found[-1]).parent


class Postgres:
    def __enter__(self):
        # Not under the tests' own folder, which only root may enter: the server refuses to run as root.
        # In TMPDIR, which `nobody` must be able to enter. A container's own root may be fuse-overlayfs, which
        # can list what is not there.
        self._scratch = tempfile.TemporaryDirectory(prefix="appliance-postgres-")
        self._folder = Path(self._scratch.name)
        shutil.chown(self._folder, "nobody")
        self._numbers = itertools.count()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._run("initdb", "--auth=trust", "--username=appliance", "--no-sync", "--encoding=UTF8")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._scratch.cleanup()

    def _run(self, program, *arguments):
        command = [_programs() / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user="nobody", cwd="/", check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        self._run("pg_ctl", "start", "--wait", "-l", self._folder / "log", "-o", options)

    def stop(self):
        """As a crash would: no checkpoint, and no goodbye to its clients."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database="postgres"):
        return f"postgresql://appliance@127.0.0.1:{self._port}/{database}"

    def new_database(self):
        name = f"ledger{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)
