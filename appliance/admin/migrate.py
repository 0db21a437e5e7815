"""Moving a home's ledger from SQLite to PostgreSQL."""

from pathlib import Path

import tomli_w

from appliance.admin.access import open_ledger, require_admin, unserved
from appliance.core.codes import ApplianceError
from appliance.core.settings import Settings
from appliance.home.config import editing, write_config
from appliance.home.files import sync
from appliance.home.layout import Home
from appliance.home.tree import Progress
from appliance.ledger.copy import copy_ledger, extends
from appliance.ledger.peers import Peers
from appliance.ledger.store import Ledger
from appliance.trust.root import read_settings


def _settings_with(home: Home, url: str) -> bytes:
    """`appliance.toml` as it is now, with the database's address added."""
    if read_settings(home).database_url:
        raise ApplianceError("this home's ledger is already in PostgreSQL")
    text = home.settings.read_text("utf-8-sig").rstrip() + "\n\n" + tomli_w.dumps({"database_url": url})
    try:
        Settings.parse_toml(text.encode())
    except ValueError as error:
        raise ApplianceError(str(error)) from None
    return text.encode()


def _copy(old: Ledger, new: Ledger, progress: Progress | None) -> None:
    with old.reading():  # refuses a ledger that is behind its checkpoint
        pass
    # A move that was cut short may have left a copy, which has since fallen behind.
    copy_ledger(old.database, new.database, progress, extends(old.database, new.database))
    if not extends(new.database, old.database):
        raise ApplianceError("the copy differs from the ledger, which is kept")
    with new.reading() as transaction:
        unfinished = transaction.unfinished_spends()
    # Only a worker that has beaten can fall silent, and have its runs settled by one of another name.
    for name in {spend.admission.worker for spend in unfinished}:
        Peers(new.database, name).beat(None, lease_seconds=0)


def move_ledger(home: Home, url: str, progress: Progress | None = None) -> tuple[int, Path]:
    """Returns the number of entries, and where the old file now is. If it is cut short, call it again."""
    require_admin(home)
    is_switched = read_settings(home).database_url == url and home.ledger.exists()
    if not is_switched:
        _settings_with(home, url)  # A bad address is refused before anything is copied.
    with unserved(home):
        with open_ledger(home, None) as old, open_ledger(home, url) as new:
            new.database.create()
            if not (is_switched and extends(new.database, old.database)):
                _copy(old, new, progress)
            with new.reading() as transaction:
                size = transaction.size
        if not is_switched:
            with editing(home):
                write_config(home, home.settings, _settings_with(home, url))
        # Two live ledgers with one audience could each spend the same nonce.
        kept = home.ledger.rename(home.ledger.with_name("ledger.moved.db"))
        sync(home.state)
    return size, kept
