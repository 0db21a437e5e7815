"""The files in a sandbox's folder that stand for its disk. They take room only once a job is to use them."""

import ctypes
import os
import subprocess
from pathlib import Path

from appliance.core.codes import Busy, Code, Refusal, Unavailable
from appliance.core.route import DISK_BYTES_PER_FILE, Manifest
from appliance.core.units import format_size
from appliance.home.room import is_full, require_room
from appliance.sandbox import policy

MKE2FS = "/usr/sbin/mke2fs"
IMAGE_FILE = "disk"
# Holds the room that the job's results will need once they are copied out.
_RESULTS_FILE = "room"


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


def require_free_room(folder: Path, manifest: Manifest) -> None:
    """Raises `Busy` if the room may come back when another job ends, and otherwise `Unavailable`."""
    try:
        require_room(folder, room_needed(manifest))
    except OSError as error:
        if not is_full(error):
            raise
        waits = (
            f"a job on the route {manifest.name} waits for {format_size(room_needed(manifest))} of free disk"
        )
        if any(folder.glob(f"*/sandboxes/*/{_RESULTS_FILE}")):
            raise Busy("disk", f"{waits}, which other jobs hold") from None
        raise Unavailable("disk", f"{waits}; make room, as with `appliance prune`") from None


def reserve(folder: Path, manifest: Manifest) -> None:
    """Take every block that the job may need, so that no two jobs are promised the same. Raises OSError."""
    size, needed = manifest.limits.disk_bytes, room_needed(manifest)
    require_room(folder, needed)
    _allocate(folder / IMAGE_FILE, size)
    _allocate(folder / _RESULTS_FILE, needed - size)
    require_room(folder, 0)


def free_results_room(folder: Path) -> None:
    """The empty file stays, to show that a job still holds its disk."""
    if (path := folder / _RESULTS_FILE).exists():
        os.truncate(path, 0)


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
