"""File locks that say who is using a home. The kernel drops them when their process dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from appliance.core.codes import ApplianceError
from appliance.home.layout import Home


def open_lock(path: Path) -> BinaryIO:
    """A file and not a folder, since NFS shares a lock between hosts only on a file open for writing."""
    return open(path, "a+b", 0, opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW, 0o644))


@contextmanager
def locked(path: Path, complaint: str, *, shared: bool = False) -> Iterator[None]:
    with open_lock(path) as lock:
        try:
            fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ApplianceError(complaint) from None
        try:
            yield
        finally:
            # Closing is not enough: a child that another thread has just forked shares the lock.
            fcntl.flock(lock, fcntl.LOCK_UN)


def without_workers(home: Home, *, shared: bool = False, advice: str = "") -> AbstractContextManager[None]:
    """Hold the home against every worker or, with `shared`, against all but those that share a database."""
    complaint = f"a worker is already serving {home.root}; stop it first"
    return locked(home.state / "serve.lock", complaint + advice, shared=shared)
