"""A real PostgreSQL server and a real PgBouncer on loopback, started and stopped by whoever needs it."""

import itertools
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.home import eventually


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    assert found[-1], "PostgreSQL's server is not installed; `make test` brings it"
    return Path(found[-1]).parent


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def execute(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


class Postgres:
    def __init__(self, standby_of=None):
        """A standby is a copy of another server as it is now, and does not follow it."""
        self._primary = standby_of

    def __enter__(self):
        # Not under the tests' own folder, which only root may enter: the server refuses to run as root.
        # In TMPDIR, which `nobody` must be able to enter. A container's own root may be fuse-overlayfs, which
        # can list what is not there.
        self._scratch = tempfile.TemporaryDirectory(prefix="appliance-postgres-")
        self._folder = Path(self._scratch.name)
        shutil.chown(self._folder, "nobody")
        self._numbers = itertools.count()
        self._port = _free_port()
        if self._primary:
            self._run("pg_basebackup", "--dbname", self._primary.url(), "--checkpoint=fast", "--no-sync")
            (self._folder / "data/standby.signal").touch()
        else:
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

    def promote(self):
        self._run("pg_ctl", "promote", "--wait")

    def url(self, database="postgres"):
        return f"postgresql://appliance@127.0.0.1:{self._port}/{database}"

    def new_database(self):
        name = f"ledger{next(self._numbers)}"
        execute(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def pooled(self, mode):
        """Yields the URL of a new database behind a PgBouncer with this `pool_mode`."""
        url, port = self.new_database(), _free_port()
        # Two sessions, used in turn, so that a client's transactions really move between them.
        (settings := self._folder / f"pgbouncer-{port}.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port} user=appliance\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = {mode}\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )

        def is_listening():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        with subprocess.Popen(["pgbouncer", "--quiet", settings], user="nobody", cwd="/") as pooler:
            try:
                eventually(is_listening, "PgBouncer")
                yield url.replace(f":{self._port}/", f":{port}/")
            finally:
                pooler.kill()
