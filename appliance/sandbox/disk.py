"""The files in a sandbox's folder that stand for its disk. They take room only once a job is to use them."""

import ctypes
import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from appliance.core.codes import Busy, Code, Refusal, Unavailable
from appliance.core.route import DISK_BYTES_PER_FILE, Manifest
from appliance.core.units import format_size
from appliance.home.room import is_full, require_room
from appliance.sandbox import policy

MKE2FS = "/usr/sbin/mke2fs"
IMAGE_FILE = "disk"
# Holds room for later: for a job's results once they are copied out, or for a slot's next sandbox.
_HELD_FILE = "room"


def no_disk(reason: str) -> Refusal:
    return Refusal(
        Code.ROUTE_MANIFEST_MISMATCH,
        f"this host cannot give a job a capped disk: {reason}",
        "leave out --disk",
    )


def make_disk(folder: Path, size: int) -> None:
    """An empty file system in a sparse file. A new file reads as zeros, so nothing needs clearing."""
    if not os.access(MKE2FS, os.X_OK):
        raise no_disk(f"{MKE2FS} is missing (e2fsprogs on Debian)")
    extended = f"root_owner={policy.USER}:{policy.USER},lazy_itable_init,lazy_journal_init,nodiscard"
    options = f"-q -t ext4 -b 4096 -i {DISK_BYTES_PER_FILE} -m 0 -e remount-ro -O ^resize_inode -E {extended}"
    with (folder / IMAGE_FILE).open("xb") as file:
        file.truncate(size)
        command = [MKE2FS, *options.split(), f"/dev/fd/{file.fileno()}"]
        made = subprocess.run(command, pass_fds=[file.fileno()], capture_output=True, text=True)
    if made.returncode:
        raise Unavailable("disk", f"a job's disk could not be made: {made.stderr.strip()[-300:]}")


def room_needed(manifest: Manifest) -> int:
    """For the disk, and for what may be copied out of it."""
    limits = manifest.limits
    return limits.disk_bytes + min(limits.disk_bytes, limits.output_bytes)


def require_free_room(work: Path, manifests: Collection[Manifest]) -> None:
    """For one sandbox of each. Raises `Busy` if the room may come back when another job ends."""
    try:
        if needed := sum(map(room_needed, manifests)):
            require_room(work, needed)
    except OSError as error:
        if not is_full(error):
            raise
        names = " and ".join(dict.fromkeys(each.name for each in manifests if each.limits.disk_bytes))
        waits = f"a job on {names} waits for {format_size(needed)} of free disk"
        if any(work.glob(f"*/*/*/{_HELD_FILE}")):
            raise Busy("disk", f"{waits}, which other jobs hold") from None
        raise Unavailable("disk", f"{waits}; make room, as with `appliance prune`") from None


def reserve(folder: Path, manifest: Manifest) -> None:
    """Take every block that the job may need, so that no two jobs are promised the same. Raises OSError."""
    size, needed = manifest.limits.disk_bytes, room_needed(manifest)
    require_room(folder, needed)
    _allocate(folder / IMAGE_FILE, size)
    hold(folder, needed - size)


def hold(folder: Path, size: int) -> None:
    """Keep room from other jobs until it is let go, or `folder` is removed. Raises OSError."""
    if size:
        require_room(folder, size)
        _allocate(folder / _HELD_FILE, size)
        require_room(folder, 0)


def held(folder: Path) -> int:
    return path.stat().st_size if (path := folder / _HELD_FILE).exists() else 0


def let_go(folder: Path, size: int) -> None:
    """Give up so much of what is held. An empty file stays, to show that a job still has its disk."""
    if before := held(folder):
        os.truncate(folder / _HELD_FILE, max(before - size, 0))


def check_can_reserve(folder: Path) -> None:
    try:
        _allocate(folder / IMAGE_FILE, 1)
    except OSError as error:
        if is_full(error):
            raise
        raise no_disk(f"the file system of state/ cannot set blocks aside ({error.strerror})") from None


def _allocate(path: Path, size: int) -> None:
    """Where this call is lacking, `os.posix_fallocate` would write into a disk that is already mounted."""
    fallocate = ctypes.CDLL(None, use_errno=True).fallocate64
    with path.open("ab") as file:
        if fallocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(size)):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
