"""A file that holds room on the disk, and is given up when a verdict finds none."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from appliance.core.codes import Unavailable
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.home.room import MIN_FREE_BYTES, is_full

RESERVE_BYTES = 4 << 20


def keep_reserve(home: Home) -> None:
    """One reserve for each file system that records go to, made only while there is room to spare."""
    for path in {path.parent.stat().st_dev: path for path in reversed(home.reserves)}.values():
        if not path.exists() and shutil.disk_usage(path.parent).free > MIN_FREE_BYTES + RESERVE_BYTES:
            with path.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)


@contextmanager
def using_reserve(home: Home) -> Iterator[None]:
    """If the block fails on a full disk, free the reserve for its next try."""
    try:
        yield
    except (OSError, Unavailable) as error:
        if is_full(error) if isinstance(error, OSError) else error.part == "disk":
            for path in home.reserves:
                remove(path)
        raise
