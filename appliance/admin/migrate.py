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
from appliance.ledger.copy import copy_ledger
from appliance.ledger.peers import Peers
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


def move_ledger(home: Home, url: str, progress: Progress | None = None) -> tuple[int, Path]:
    """Returns the number of entries moved, and where the old file now is."""
    require_admin(home)
    _settings_with(home, url)  # A bad address is refused before anything is copied.
    with unserved(home):
        with open_ledger(home, None) as old, open_ledger(home, url) as new:
            with old.reading() as before:
                pass
            new.database.create()
            copy_ledger(old.database, new.database, progress)
            with new.reading() as after:
                if (after.audience, after.root_at(before.size)) != (
                    before.audience,
                    before.root_at(before.size),
                ):
                    raise ApplianceError("the copy differs from the ledger, which stays in use")
                unfinished = after.unfinished_spends()
            # Only a worker that has beaten can fall silent, and have its runs settled by one of another name.
            for name in {spend.admission.worker for spend in unfinished}:
                Peers(new.database, name).beat(None, lease_seconds=0)
        with editing(home):
            write_config(home, home.settings, _settings_with(home, url))
        # Two live ledgers with one audience could each spend the same nonce.
        kept = home.ledger.rename(home.ledger.with_name("ledger.moved.db"))
        sync(home.state)
    return before.size, kept
