"""Deleting what an admin's command left behind when it was killed, or the power was cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.admin.replaced import replaced_homes
from appliance.home import guarded
from appliance.home.config import BACKING_UP, RESTORING, editing, remove_config, write_config
from appliance.home.files import remove, sync
from appliance.home.layout import Home
from appliance.home.tree import BadTree, open_folder

# The start of the name of the file that marks a backup's folder until the backup is whole.
UNFINISHED = ".unfinished-"
_BACKUP_PARTS = ("backup.json", "private", "state", "outbox", "queue", "config")


def sweep_scratch(home: Home) -> None:
    """Delete the temporary folders of commands that have died. Those of running commands stay."""
    for folder in (home.state, home.datasets, home.queue):
        guarded.sweep(home, folder)


def sweep(home: Home) -> None:
    """`sweep_scratch`, and also what a backup or a restore left. Call it only inside `alone`."""
    sweep_scratch(home)
    if (home.config / RESTORING).exists():
        return  # The next restore needs what is there.
    with suppress(OSError, BadTree):
        for old in replaced_homes(home):
            for folder in old.folders if old.was_unfinished else ():
                guarded.discard(home, folder)
    # A backup's disk may not be mounted now, and then the note is kept.
    with suppress(OSError, BadTree):
        marker = Path(os.fsdecode((home.config / BACKING_UP).read_bytes()))
        with open_folder(marker.parent) as backup:
            os.lstat(marker.name, dir_fd=backup)  # Without its marker, the folder is not ours to empty.
            if "backup.json" in os.listdir(backup):
                # A backup is finished by renaming its marker, so this is another, which was copied here.
                remove(marker.name, backup)
            else:
                _clear_backup(backup, marker.name)
        _forget_backup(home)


@contextmanager
def unfinished_backup(home: Home, folder: Path) -> Iterator[Path]:
    """Mark a folder as this home's unfinished backup, and yield the marker, which the block must take away.

    The folder is emptied if the block fails, or by a later `sweep` if the process dies.
    """
    marker = folder.resolve() / (UNFINISHED + os.urandom(8).hex())
    with editing(home):
        write_config(home, home.config / BACKING_UP, os.fsencode(marker))
    try:
        marker.touch()
        sync(folder)
        yield marker
    except BaseException:
        with open_folder(marker.parent) as descriptor:
            _clear_backup(descriptor, marker.name)
        raise
    finally:
        _forget_backup(home)


def _clear_backup(folder: int, marker: str) -> None:
    """Only a backup's own parts are deleted, and the marker last."""
    for name in (*_BACKUP_PARTS, marker):
        remove(name, folder)


def _forget_backup(home: Home) -> None:
    with editing(home):
        remove_config(home, home.config / BACKING_UP)
