"""A worker that is not root."""

import os
import pwd
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from appliance.admin.access import hand_over
from appliance.admin.setup import make_folders
from tests.support.home import Appliance

WORKER = pwd.getpwnam("daemon")
_SOCKET = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")


def command_as_worker():
    """The command, run with the engine's group. Root loads the code, which may be in a private folder."""
    code = f"""
import os, encodings.idna, encodings.utf_16_be, encodings.unicode_escape, encodings.utf_8_sig
import appliance.worker.permits.climb, appliance.worker.permits.grant, appliance.worker.permits.job
import ctypes, _strptime, netrc, importlib.resources.readers
import appliance.sandbox.docker
import appliance.cli.serve, appliance.worker.service, sqlalchemy.dialects.sqlite, importlib.readers
os.setgroups([{os.stat(_SOCKET).st_gid}]); os.setgid({WORKER.pw_gid}); os.setuid({WORKER.pw_uid})
os.environ['HOME'] = {WORKER.pw_dir!r}
appliance.cli.main()
"""
    return [sys.executable, "-c", code]


@contextmanager
def reachable_folder():
    """Only root may enter pytest's own folders."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@contextmanager
def unprivileged(**settings):
    """An appliance whose home is handed to `WORKER`. Start it with `command=command_as_worker()`."""
    with reachable_folder() as folder, Appliance(folder, **settings) as made:
        make_folders(made.home, (WORKER.pw_uid, WORKER.pw_gid))
        hand_over(made.home, made.home.state, made.home.outbox)
        yield made
