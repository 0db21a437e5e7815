"""The data sets that climbs have had open or have spent, and whether a sealed set is new beside them."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from appliance.climb.overlap import Fingerprint, Overlap, overlap
from appliance.climb.records import Novelty
from appliance.climb.signed_plan import Sealed, SignedPlan
from appliance.core.codes import Code, Refusal
from appliance.home.datasets import Datasets, stored_datasets
from appliance.home.items import MOST_NAMED, fingerprint, places_holding
from appliance.home.layout import Home
from appliance.home.training import Training, training_tables
from appliance.ledger.store import Ledger
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.climb import data
from appliance.worker.permits.slots import Site

_ADVICE = {
    Code.SEALED_SET_NOT_NEW: "is or was a climb's open set; store a sealed set with other items",
    Code.SEALED_SET_ALREADY_USED: "has been spent; store a fresh one, or say `reuse = true` for figures only",
}


class DataSet(NamedTuple):
    """A stored set by its private digest, less the `shared` paths, one to a line."""

    content: str
    shared: str
    name: str
    sealed: bool


class History(NamedTuple):
    """The sets that have fingerprints, and the looks at each sealed one."""

    sets: frozenset[DataSet]
    looks: Counter[str]


def history(transaction: Transaction) -> History:
    rows = transaction.connection.run("SELECT content, shared, name, sealed FROM fingerprints")
    looks = Counter(content for (content,) in transaction.connection.run("SELECT content FROM looks"))
    sets = frozenset(DataSet(content, shared, name, bool(sealed)) for content, shared, name, sealed in rows)
    return History(sets, looks)


def remember(transaction: Transaction, data_set: DataSet, found: Fingerprint) -> None:
    transaction.connection.run(
        "INSERT INTO fingerprints (content, shared, name, sealed, data) VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT DO NOTHING",
        *data_set,
        found.model_dump_json().encode(),
    )


def _salt(ledger: Ledger) -> bytes:
    """From the appliance's key, which is private and outlives a restore."""
    return hashlib.sha256(b"fingerprints" + ledger.key.private_bytes_raw()).digest()


@lru_cache(maxsize=8)
def _measure(folder: Path, data_set: DataSet, salt: bytes) -> Fingerprint:
    """Kept for a while, since a large set can take longer than its first receipt lasts."""
    return fingerprint(folder, data_set.shared.split("\n"), salt)


@lru_cache(maxsize=8)
def _files_holding(folder: Path, data_set: DataSet, salt: bytes, hashes: frozenset[int]) -> list[str]:
    """Kept too, since whoever has seen a refused receipt can present it again."""
    places = places_holding(folder, data_set.shared.split("\n"), salt, hashes)
    return list(dict.fromkeys(place.file for place in places))


@lru_cache(maxsize=8)
def _training(sets: Datasets, ours: DataSet, open_set: DataSet, salt: bytes) -> list[Training]:
    return list(
        training_tables(sets.folder(ours.name), sets.folder(open_set.name), ours.shared.split("\n"), salt)
    )


def _fingerprint(home: Home, ledger: Ledger, data_set: DataSet) -> Fingerprint:
    with ledger.reading() as transaction:
        stored = transaction.connection.value(
            "SELECT data FROM fingerprints WHERE content = ? AND shared = ?",
            data_set.content,
            data_set.shared,
        )
    if stored:
        return Fingerprint.read(stored)
    return _measure(Datasets(home).folder(data_set.name), data_set, _salt(ledger))


def remember_earlier_sets(home: Home, ledger: Ledger) -> None:
    """Fingerprint each stored set that was open or spent and has none, as after an upgrade or a restore."""
    with ledger.reading() as transaction:
        known = history(transaction)
        opened = {digest for (digest,) in transaction.connection.run("SELECT DISTINCT open_set FROM plans")}
    remembered = {each.content for each in known.sets}
    for name, stored in stored_datasets(home).items():
        if stored.content not in remembered and (
            known.looks[stored.content] or stored.published.digest in opened
        ):
            found = _fingerprint(home, ledger, data_set := DataSet(stored.content, "", name, stored.sealed))
            with ledger.writing() as transaction:
                remember(transaction, data_set, found)


@dataclass(frozen=True)
class Look:
    """The next look at a plan's sealed set, for as long as `history` stays as it is."""

    content: str
    number: int
    novelty: Novelty
    history: History
    # Of the plan's own two sets.
    fingerprints: dict[DataSet, Fingerprint]


def next_look(site: Site, signed_plan: SignedPlan, sealed: Sealed) -> Look:
    """Refuse unless both sets are stored as they were signed for, and the sealed one is new by its items."""
    assert signed_plan.dataset and sealed.dataset
    shared = "\n".join(sorted(sealed.shared))
    open_set = DataSet(
        data.check(site, signed_plan.dataset, sealed=False), shared, signed_plan.dataset.name, False
    )
    ours = DataSet(data.check(site, sealed.dataset, sealed=True), shared, sealed.dataset.name, True)
    remember_earlier_sets(site.home, site.ledger)
    with site.ledger.reading() as transaction:
        known = history(transaction)
    if known.looks[ours.content] and not sealed.reuse:
        code = Code.SEALED_SET_ALREADY_USED
        raise Refusal(code, f"the sealed set {ours.name} {_ADVICE[code]}")
    own = {each: _fingerprint(site.home, site.ledger, each) for each in (open_set, ours)}
    if not own[ours].items:
        raise Refusal(Code.SEALED_SET_NOT_NEW, f"the sealed set {ours.name} has no items but the shared ones")

    spent, overlaps = {ours.content}, []
    others = (each for each in known.sets - {open_set} if not each.sealed or known.looks[each.content])
    for other in [open_set, *sorted(others)]:
        found = overlap(own[ours], own.get(other) or _fingerprint(site.home, site.ledger, other))
        if found.is_too_much and not (other.sealed and sealed.reuse):
            raise _not_new(site, ours, other, found)
        if found.is_too_much:
            spent.add(other.content)
        overlaps.append((found.shared, found.is_estimate))
    for folder, leak, found in _training(site.routes.datasets, ours, open_set, _salt(site.ledger)):
        if leak:
            holder = ours if folder == site.routes.datasets.folder(ours.name) else open_set
            raise Refusal(
                Code.SEALED_SET_NOT_NEW,
                f"training data such as {leak.file!r} of {holder.name} has {found.count} items of the sealed "
                f"set {ours.name}, so a winner could look up their labels",
                "take them out of it",
            )
        overlaps.append((found.shared, found.is_estimate))
    most, is_estimate = max(overlaps)
    novelty = Novelty(
        items=own[ours].items,
        shared=most,
        is_estimate=is_estimate,
        unsplit=list(own[ours].unsplit),
        unsplit_count=own[ours].unsplit_count,
        open_unsplit_count=own[open_set].unsplit_count,
    )
    return Look(ours.content, 1 + sum(known.looks[content] for content in spent), novelty, known, own)


def _not_new(site: Site, ours: DataSet, other: DataSet, found: Overlap) -> Refusal:
    code = Code.SEALED_SET_ALREADY_USED if other.sealed else Code.SEALED_SET_NOT_NEW
    files = _files_holding(site.routes.datasets.folder(ours.name), ours, _salt(site.ledger), found.hashes)
    names = ", ".join(map(repr, files[:MOST_NAMED])) + (" and more files" if files[MOST_NAMED:] else "")
    return Refusal(
        code,
        f"{found.count} items of the sealed set {ours.name}, in {names}, are also in {other.name}, which "
        f"{_ADVICE[code]}. If a file or a JSON array is meant to be in both, as a training set is, list it "
        "in `shared` under [sealed]",
    )
