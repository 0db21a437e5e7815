"""Making a home."""

import os
import pwd
from pathlib import Path

from appliance.admin.access import hand_over, require_root, take_over
from appliance.admin.leftovers import sweep_scratch
from appliance.admin.routes import RouteOptions, add_route
from appliance.core.codes import ApplianceError, Refusal
from appliance.home.config import editing, keep_reserve, write_config
from appliance.home.files import write_atomic
from appliance.home.layout import Home
from appliance.home.tree import open_folder
from appliance.ledger import keys
from appliance.ledger.store import Ledger
from appliance.sandbox.packages import PYTHON
from appliance.trust.root import check_ownership, path_faults, read_file, read_settings, route_files
from appliance.trust.signers import parse_allowed_signers
from appliance.worker.record.publisher import Publisher

_SETTINGS = b"""\
schema_version = 1

# Each setting below shows its default. All but database_url take effect without a restart.
# principal = "operator"
# slots = 4
# pool_size = 4
# max_receipt_lifetime_seconds = 604800
# clock_skew_seconds = 60
# settle_seconds = 5
# lease_seconds = 30
"""


def parse_owner(text: str | None) -> tuple[int, int]:
    """The worker's uid and gid, from `USER`, `UID` or `UID:GID`. By default, whoever ran sudo."""
    text = text or os.environ.get("SUDO_UID") or str(os.getuid())
    user, _, group = text.partition(":")
    if user.isdecimal() and group.isdecimal():
        return int(user), int(group)
    try:
        entry = pwd.getpwuid(int(text)) if text.isdecimal() else pwd.getpwnam(text)
    except KeyError:
        raise ApplianceError(f"there is no user {text!r}; give the worker as USER or as UID:GID") from None
    return entry.pw_uid, entry.pw_gid


def _make_part(folder: Path, owner: tuple[int, int]) -> None:
    """Anyone may queue and read. The worker's group may drop receipts."""
    folder.mkdir(exist_ok=True)
    os.chown(folder, *owner)
    folder.chmod({"queue": 0o3777, "inbox": 0o2770, "outbox": 0o755, "state": 0o700}[folder.name])


def claim_root(home: Home) -> None:
    """Make the home's own folder. Refuses unless root alone can replace its parts, so that they are safe."""
    home.config.mkdir(parents=True, exist_ok=True)
    # What is wrong inside `config/` does not count here, since a restore replaces that.
    for fault in path_faults(home.config):
        raise fault
    if home.root.stat().st_mode & 0o022:
        raise ApplianceError(
            f"{home.root} can be written by others than root; give the home a folder of its own"
        )


def make_parts(home: Home, owner: tuple[int, int]) -> None:
    for folder in (home.queue, home.inbox, home.outbox, home.state):
        _make_part(folder, owner)


def make_folders(home: Home, owner: tuple[int, int]) -> None:
    home.routes.mkdir(parents=True, exist_ok=True)
    check_ownership(home.config)
    make_parts(home, owner)
    for folder in (
        home.datasets,
        home.cancelled,
        home.work,
        home.scoring,
        home.results,
        home.jobs,
        home.workers,
    ):
        folder.mkdir(exist_ok=True)


def init(home: Home, owner: tuple[int, int], python_image: str | None = None) -> bool:
    """Make a home, with the route `python` if it is given an image, and return whether it is new.

    A home that has ever had an identity only regains a missing queue, inbox or reserve, and loses the
    temporary folders of killed commands.
    """
    require_root()
    if not _has_identity(home):
        claim_root(home)
        with editing(home):
            if not _has_identity(home):
                _make_home(home, owner, python_image)
                return True
    for folder in (home.queue, home.inbox):
        if home.state.is_dir() and not folder.exists():
            _make_part(folder, (home.state.stat().st_uid, home.state.stat().st_gid))
    sweep_scratch(home)
    keep_reserve(home)
    return False


def has_no_signer(home: Home) -> bool:
    """False too if the list is missing or damaged, which must not stop a start: `doctor` names that."""
    try:
        return not read_file(home.allowed_signers, parse_allowed_signers).lines
    except Refusal:
        return False


def _has_identity(home: Home) -> bool:
    return home.identity.exists() or home.checkpoint.exists() or home.ledger.exists()


def _make_home(home: Home, owner: tuple[int, int], python_image: str | None) -> None:
    # All is root's until the end. An earlier worker may have left anything here, or still be at work.
    for part in filter(Path.exists, (home.state, home.outbox)):
        with open_folder(part) as descriptor:
            take_over(descriptor, part)
    make_folders(home, (0, owner[1]))
    for path, content in (home.settings, _SETTINGS), (home.allowed_signers, b""), (home.revoked_keys, b""):
        if not path.exists():
            write_config(home, path, content)
    # Before the identity, so that a start that fails here is made again, and no later start adds the route.
    if python_image and not route_files(home):
        add_route(home, "python", RouteOptions(python_image, [PYTHON, "/input/main.py"]))
    if not home.key.exists():
        write_atomic(home.key, keys.generate(), mode=0o600)
    ledger = Ledger(home, read_settings(home).database_url)
    try:
        ledger.create()
        publisher = Publisher(home, ledger)
        publisher.publish()
        publisher.publish_identity()
    finally:
        ledger.close()
    keep_reserve(home)
    make_parts(home, owner)
    hand_over(home, home.state, home.outbox)
