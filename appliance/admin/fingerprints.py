"""Keeping the fingerprints of the sets that climbs have had open or have spent, when files or a ledger go.

A set that a restore knows to have been open is a row of `plans` with no plan, under an id with a colon.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from appliance.admin.access import open_ledger
from appliance.climb.overlap import Fingerprint
from appliance.core.codes import ApplianceError, Unavailable
from appliance.home import guarded
from appliance.home.config import with_room
from appliance.home.datasets import MAX_BYTES, MAX_FILES, StoredDataset
from appliance.home.layout import Home
from appliance.home.tree import survey
from appliance.ledger.store import Ledger
from appliance.ledger.transaction import Transaction
from appliance.trust.root import read_settings
from appliance.worker.permits.climb import seen


@dataclass
class Seen:
    # The published digest of each set that a climb has had open.
    opened: set[str] = field(default_factory=set)
    # They are salted by the appliance's key, so they mean nothing to a ledger that has another.
    fingerprints: dict[seen.DataSet, Fingerprint] = field(default_factory=dict)


def read_opened(transaction: Transaction) -> set[str]:
    return {digest for (digest,) in transaction.connection.run("SELECT open_set FROM plans") if digest}


def read_fingerprints(transaction: Transaction) -> dict[seen.DataSet, Fingerprint]:
    rows = transaction.connection.run("SELECT content, shared, name, sealed, data FROM fingerprints")
    return {
        seen.DataSet(content, shared, name, bool(sealed)): Fingerprint.read(data)
        for content, shared, name, sealed, data in rows
    }


def add_seen(transaction: Transaction, found: Seen) -> None:
    """Make the ledger know at least these sets."""
    for digest in sorted(found.opened - read_opened(transaction)):
        row = f"restore:{digest}", digest, b""
        transaction.connection.run("INSERT INTO plans (id, open_set, protocol) VALUES (?, ?, ?)", *row)
    for data_set, fingerprint in found.fingerprints.items():
        seen.remember(transaction, data_set, fingerprint)


def remember_sets_of(old: Home, ledger: Ledger) -> None:
    """Fingerprint what `ledger` lacks from the files of a home that nobody else can change."""
    # The files are then opened by their paths, so there must be no link among them.
    for name in guarded.names(old, old.datasets):
        with guarded.folder(old, old.datasets / name) as folder:
            survey(folder, max_files=MAX_FILES + 1, max_bytes=MAX_BYTES)
    seen.remember_earlier_sets(old, ledger)


def remember_before_removal(home: Home, name: str, stored: StoredDataset) -> None:
    """Raises unless the ledger has the set's fingerprint, or needs none. Only a missing one takes room."""
    try:
        with_room(home, partial(_remember, home, stored))
    except (ApplianceError, OSError) as error:
        raise ApplianceError(
            f"{name} was not removed, since its items must be on record first if a climb has used it: {error}"
        ) from None


def _remember(home: Home, stored: StoredDataset) -> None:
    try:
        with open_ledger(home, read_settings(home).database_url) as ledger:
            if _lacks_fingerprint(ledger, stored):
                with _as_the_worker(home):
                    seen.remember_earlier_sets(home, ledger)
            if _lacks_fingerprint(ledger, stored):
                raise ApplianceError(f"the worker's user cannot read {home.datasets}")
    except Unavailable as error:
        if error.part != "disk":
            raise
        raise OSError(errno.ENOSPC, f"{error}; make room, as with `appliance prune`") from None


def _lacks_fingerprint(ledger: Ledger, stored: StoredDataset) -> bool:
    with ledger.reading() as transaction:
        known = seen.history(transaction)
        was_used = known.looks[stored.content] > 0 or stored.published.digest in read_opened(transaction)
    return was_used and all(each.content != stored.content for each in known.sets)


@contextmanager
def _as_the_worker(home: Home) -> Iterator[None]:
    """The worker can swap a set's file for a link at any moment, which must lead to nothing but its own."""
    owner, group, groups = home.state.stat(), os.getegid(), os.getgroups()
    try:
        os.setgroups([])
        os.setegid(owner.st_gid)
        os.seteuid(owner.st_uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)
        os.setgroups(groups)
