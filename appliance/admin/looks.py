"""Looks at sealed sets that no climb of this ledger took: those that a restore carried over, or assumed.

Each is a row of `looks` whose `climb_id` holds a colon, as no climb's id can.
"""

import os
from collections import Counter
from dataclasses import dataclass, field

from appliance.admin.access import open_ledger
from appliance.admin.datasets import find_dataset
from appliance.core.codes import ApplianceError
from appliance.home.layout import Home
from appliance.ledger.transaction import Transaction
from appliance.trust.root import read_settings
from appliance.worker.permits.climb import store

_ASSUMED = "restore:assumed"


@dataclass
class Looks:
    """By each set's private digest."""

    recorded: Counter[str] = field(default_factory=Counter)
    assumed: set[str] = field(default_factory=set)


def read_looks(transaction: Transaction) -> Looks:
    looks = Looks()
    for content, climb_id in transaction.connection.run("SELECT content, climb_id FROM looks"):
        if climb_id == _ASSUMED:
            looks.assumed.add(content)
        else:
            looks.recorded[content] += 1
    return looks


def add_looks(transaction: Transaction, looks: Looks) -> None:
    """Make the ledger count at least these looks."""
    known = read_looks(transaction)
    for content in (looks.recorded - known.recorded).elements():
        store.add_look(transaction, content, f"restore:{os.urandom(8).hex()}")
    for content in looks.assumed:
        if not store.looks_at(transaction, content):
            store.add_look(transaction, content, _ASSUMED)


def count_as_unused(home: Home, name: str) -> None:
    """Take back the look that a restore assumed. One that is on record stays."""
    if not (stored := find_dataset(home, name)).sealed:
        raise ApplianceError(f"{name} is not sealed, so its uses are not counted")
    with open_ledger(home, read_settings(home).database_url) as ledger, ledger.writing() as transaction:
        if read_looks(transaction).recorded[stored.content]:
            raise ApplianceError(f"a climb is on record as having used {name}; add a fresh sealed set")
        transaction.connection.run(
            "DELETE FROM looks WHERE content = ? AND climb_id = ?", stored.content, _ASSUMED
        )
