"""Changing `config/`: one admin at a time, each file whole or not at all, and on a full disk too."""

import fcntl
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.home import guarded
from appliance.home.files import remove, sync, write_atomic
from appliance.home.layout import Home
from appliance.home.room import is_full
from appliance.home.tree import BadTree

LOCK, RESERVE = ".lock", ".reserve"
# There until a restore has finished. It names the folder of what that restore replaced.
RESTORING = ".restoring"
# There until a backup has finished. It names the marker in that backup's folder.
BACKING_UP = ".backing-up"
RESERVE_BYTES = 1 << 20
# It is given up bit by bit, since whatever filled the disk may take each bit before we do.
_STEP_BYTES = 16 << 10

# Each thread that holds a lock, with the folder that it has locked.
_editors: set[tuple[int, Path]] = set()


def _editor(home: Home) -> tuple[int, Path]:
    return threading.get_ident(), home.config


@contextmanager
def editing(home: Home, *, restoring: bool = False) -> Iterator[None]:
    """The one lock on `config/`. Hold it from reading to writing, or a change made meanwhile could be lost.

    Ask nobody and wait for nothing inside it, since a revocation may be waiting. It may be nested. The lock
    is on a file that only root can open, for the same reason.
    """
    if (editor := _editor(home)) in _editors:
        yield
        return
    with_room(home, lambda: (home.config / LOCK).touch(0o600))
    with (home.config / LOCK).open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            _editors.add(editor)
            if not restoring and (home.config / RESTORING).exists():
                raise ApplianceError(
                    f"a restore of {home.root} was cut short, and would undo this; run `appliance restore` "
                    f"again first. To give that restore up, delete {home.config / RESTORING}"
                )
            yield
        finally:
            _editors.discard(editor)
            fcntl.flock(lock, fcntl.LOCK_UN)


def _require_lock(home: Home) -> None:
    if _editor(home) not in _editors:
        raise RuntimeError("config/ may be changed only inside `editing`")


def keep_reserve(home: Home) -> None:
    """Fill the reserve as far as there is room, with bytes that no file system can compress."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with suppress(OSError), open(os.open(home.config / RESERVE, flags, 0o644), "ab", buffering=0) as file:
        if (missing := RESERVE_BYTES - file.tell()) > 0:
            file.write(os.urandom(missing))


def _make_room(home: Home) -> Iterator[bool]:
    """Free a little more at each step: our reserve, the worker's, and last its heartbeats.

    The heartbeats are all that can be spared in a home that has never had a reserve.
    """
    ours = home.config / RESERVE
    with suppress(FileNotFoundError):
        for size in reversed(range(0, ours.stat().st_size, _STEP_BYTES)):
            os.truncate(ours, size)
            yield True
        ours.unlink()  # The disk may be out of inodes.
        yield True
    with suppress(BadTree):
        heartbeats = (home.workers / name for name in guarded.names(home, home.workers))
        for path in (*home.reserves, *heartbeats):
            if os.path.lexists(path) and path.lstat().st_dev == home.config.stat().st_dev:
                guarded.discard(home, path)
                yield True


def with_room(home: Home, write: Callable[[], object]) -> None:
    """Call `write` again, with more room each time, for as long as it finds the disk full."""
    steps = _make_room(home)
    try:
        while True:
            try:
                write()
                return
            except OSError as error:
                if not is_full(error) or not next(steps, False):
                    raise
    finally:
        keep_reserve(home)


def write_config(home: Home, path: Path, data: bytes, mode: int = 0o644) -> None:
    _require_lock(home)
    with_room(home, lambda: write_atomic(path, data, mode=mode, draft=path.with_name(".draft")))


def append_config(home: Home, path: Path, lines: list[str]) -> None:
    """Add lines to a file that a person may have edited, or start it."""
    _require_lock(home)
    if lines:
        write_config(home, path, with_lines(path.read_bytes() if path.exists() else b"", lines))


def with_lines(text: bytes, lines: list[str]) -> bytes:
    if text and not text.endswith(b"\n"):
        text += b"\n"
    return text + "".join(line + "\n" for line in lines).encode()


def remove_config(home: Home, path: Path) -> None:
    _require_lock(home)
    remove(path)
    sync(path.parent)
