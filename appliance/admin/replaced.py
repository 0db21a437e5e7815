"""What a restore sets aside: `state/.replaced-TIME/{config,state}` and `outbox/.replaced-TIME/outbox`."""

import os
import shutil
from pathlib import Path

from appliance.admin.access import REPLACED, SERVE_LOCK, UPKEEP_LOCK
from appliance.home import guarded
from appliance.home.clock import now
from appliance.home.config import LOCK, RESERVE, RESTORING, remove_config, write_config
from appliance.home.layout import Home

# The end of the name of what a restore that was cut short had unpacked.
_UNFINISHED = "-unfinished"


class Replaced(Home):
    """A home that was set aside. Its `root` is the present home's, so that `guarded` can read it."""

    def __init__(self, home: Home, name: str) -> None:
        # Each part stays on its own volume, but the trust root may hold nothing that the worker cannot check.
        super().__init__(home.state / name)
        published = Home(home.outbox / name)
        vars(self).update(
            (key, path)
            for key, path in vars(published).items()
            if isinstance(path, Path) and path.is_relative_to(published.outbox)
        )
        self.root, self.folders = home.root, [home.state / name, home.outbox / name]
        self.name, self.was_unfinished = name, name.endswith(_UNFINISHED)


def replaced_homes(home: Home) -> list[Replaced]:
    names = {*guarded.names(home, home.state), *guarded.names(home, home.outbox)}
    return [Replaced(home, name) for name in sorted(names) if name.startswith(REPLACED)]


def set_aside(home: Home) -> Replaced:
    """Empty the home, but for its queue and inbox, and return what it held before any restore began.

    Until `finish`, a marker names that home, so that a restore that is cut short is never taken for it.
    """
    marker = home.config / RESTORING
    name = f"{REPLACED}{now():%Y%m%dT%H%M%S}-{os.urandom(2).hex()}"
    if marker.exists():
        _move(home, Replaced(home, name + _UNFINISHED))
    else:
        _move(home, Replaced(home, name))
        write_config(home, marker, name.encode())
    return Replaced(home, marker.read_text())


def finish(home: Home) -> None:
    remove_config(home, home.config / RESTORING)


def _move(home: Home, old: Replaced) -> None:
    # Whoever holds a lock must go on holding the same file.
    staying = {home.state / SERVE_LOCK, home.state / UPKEEP_LOCK}
    staying |= {home.config / name for name in (LOCK, RESERVE, RESTORING)}
    for part, target in (home.state, old.state), (home.outbox, old.outbox), (home.config, old.config):
        for path in sorted(part.glob("*"), key=lambda path: not path.name.startswith(home.ledger.name)):
            if not path.name.startswith(REPLACED) and path not in staying:
                # Root's alone: nothing keeps the encrypted copies in it up to date with the readers.
                target.parent.mkdir(0o700, exist_ok=True)
                target.mkdir(exist_ok=True)
                # Only `config/`, which is root's, may have to be copied to another volume.
                move = shutil.move if part == home.config else os.rename
                move(path, target / path.name)
