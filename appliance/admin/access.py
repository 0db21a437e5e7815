"""The admin acts as root, and what it leaves in `state/` and `outbox/` must belong to the worker."""

import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from appliance.core.codes import ApplianceError
from appliance.core.published import Identity
from appliance.home import guarded
from appliance.home.config import keep_reserve, with_room
from appliance.home.datasets import StoredDataset
from appliance.home.layout import Home
from appliance.home.locks import locked, without_workers
from appliance.home.tree import BadTree, blaming, open_folder, open_under
from appliance.ledger.store import Ledger
from appliance.worker.record.identity import publish_identity

# The start of the name under which a restore sets the earlier content aside.
REPLACED = ".replaced-"
SERVE_LOCK, UPKEEP_LOCK = "serve.lock", "upkeep.lock"

_MAX_SMALL_FILE_BYTES = 1 << 20
_MAX_DEPTH = 100


def require_root() -> None:
    if os.geteuid() != 0:
        raise ApplianceError("this is the admin's command; run it with sudo, or under Compose with ./admin")
    os.umask(0o022)


def require_home(home: Home) -> None:
    if not (home.config.is_dir() and home.state.is_dir()):
        raise ApplianceError(f"{home.root} is not a home; make one with `appliance init --signer KEY.pub`")


def require_admin(home: Home) -> None:
    require_root()
    require_home(home)
    keep_reserve(home)


@contextmanager
def alone(home: Home) -> Iterator[None]:
    """Hold the home against other upkeep: nothing may take files from under a backup."""
    with_room(home, partial(guarded.touch, home, home.state / UPKEEP_LOCK))
    with locked(home.state / UPKEEP_LOCK, f"a backup, restore or prune of {home.root} is under way"):
        yield


@contextmanager
def unserved(home: Home) -> Iterator[None]:
    """Hold the home against every worker."""
    guarded.touch(home, home.state / SERVE_LOCK)
    with without_workers(home):
        yield


def open_ledger(home: Home, url: str | None) -> closing[Ledger]:
    """The ledger opens its files by name, so each must first be seen to be a plain file."""
    for path in (home.key, home.checkpoint, home.ledger, home.entries, home.hashes):
        with suppress(FileNotFoundError):
            found = guarded.status(home, path)
            if not stat.S_ISREG(found.st_mode):
                raise BadTree(f"{path} is not a regular file; put the real one there")
            if path in (home.key, home.checkpoint) and found.st_size > _MAX_SMALL_FILE_BYTES:
                raise BadTree(f"{path} is too long to be what it should; put the real one there")
    return closing(Ledger(home, url))


def read_dataset(home: Home, path: Path) -> StoredDataset:
    try:
        return StoredDataset.read(guarded.read(home, path, _MAX_SMALL_FILE_BYTES))
    except ValueError:
        raise ApplianceError(f"{path} is damaged; put it back from a backup") from None


def list_datasets(home: Home) -> dict[str, StoredDataset]:
    found = {}
    for name in guarded.names(home, home.datasets):
        if not name.startswith(".") and (home.datasets / name).is_dir():
            with suppress(FileNotFoundError):
                found[name] = read_dataset(home, home.datasets / name / "dataset.json")
    return found


def hand_over(home: Home, *paths: Path) -> None:
    """Give the worker these folders, and the plain files and folders that root has made in them."""
    for path in paths:
        with open_folder(path) as folder:
            _hand_over(home, folder)


def _hand_over(home: Home, folder: int) -> None:
    """A folder goes after its content, so that the worker cannot change what is still to be walked."""
    for entry in list(os.scandir(folder)):
        with blaming(entry.name):
            if entry.is_file(follow_symlinks=False):
                with open(open_under(folder, entry.name)[0], "rb") as file:
                    guarded.give_to_worker(home, file.fileno())
            elif entry.is_dir(follow_symlinks=False) and not entry.name.startswith(REPLACED):
                with open_folder(entry.name, folder) as inner:
                    if os.fstat(inner).st_uid == 0:
                        _hand_over(home, inner)
    guarded.give_to_worker(home, folder)


def take_over(folder: int, path: Path, depth: int = 0) -> None:
    """Make a folder and all folders in it root's alone. Raises `BadTree` unless plain paths are then safe."""
    os.fchown(folder, 0, -1)
    os.fchmod(folder, os.fstat(folder).st_mode & 0o755)
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(REPLACED):
            continue
        if entry.is_dir(follow_symlinks=False) and depth < _MAX_DEPTH:
            with open_folder(entry.name, folder) as inner:
                take_over(inner, path / entry.name, depth + 1)
        elif not entry.is_file(follow_symlinks=False) or entry.stat().st_nlink > 1:
            raise BadTree(f"{str(path / entry.name)!r} is a link, a special file or too deep; move it away")


def republish(home: Home) -> None:
    """Show a changed route or data set in `appliance.json` at once, whether or not a worker is serving."""
    if os.path.lexists(home.identity):
        try:
            identity = Identity.read(guarded.read(home, home.identity))
        except ValueError:
            return  # A worker publishes it again.
        list_datasets(home)  # It refuses what `publish_identity` must not open.
        guarded.touch(home, home.identity_lock)
        publish_identity(home, identity.audience, identity.public_key, identity.verifier_key, wait=True)
        guarded.touch(home, home.identity)
