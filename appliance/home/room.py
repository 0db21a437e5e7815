"""Keeping room on the home's disk for verdicts, whatever jobs bring in or write."""

import errno
import os
import shutil
from collections.abc import Callable
from pathlib import Path

# No job's input or output is stored in the last of these free bytes.
MIN_FREE_BYTES = 16 << 20


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def require_room(folder: Path, size: int) -> None:
    """Raise the OSError of a full disk unless `size` more bytes would leave `MIN_FREE_BYTES` free."""
    if shutil.disk_usage(folder).free < size + MIN_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def while_there_is_room(folder: Path, copies: int = 1) -> Callable[[int, int], None]:
    """A `Progress` that stops a copy into `folder`, before its first byte if need be, that would not fit."""
    return lambda done, total: require_room(folder, copies * total - done)
