"""Data sets in `state/`: `NAME/dataset.json` and `NAME/files/`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from appliance.core.canonical import digest_value
from appliance.core.codes import Code, Refusal
from appliance.core.job import digest_files
from appliance.core.model import Digest, Model, added_later, require_name
from appliance.core.published import Dataset
from appliance.core.route import DatasetPin
from appliance.home.layout import Home
from appliance.home.tree import BadTree, snapshot

MAX_FILES = 2_000_000
MAX_BYTES = 4 << 40
_QUICK_ENTRIES = 256


class StoredDataset(Model):
    """`content` stays private: without the salt, labels could be guessed and checked against it."""

    schema_version: int = 1
    content: Digest
    salt: str
    sealed: bool
    private: bool = added_later(False)

    @property
    def published(self) -> Dataset:
        digest = digest_value({"schema_version": 1, "content": self.content, "salt": self.salt})
        return Dataset(digest=digest, sealed=self.sealed, private=self.private)

    def pin(self, name: str) -> DatasetPin:
        return DatasetPin(name=name, digest=self.published.digest, private=self.private)


def stored_datasets(home: Home) -> dict[str, StoredDataset]:
    found = sorted(home.datasets.glob("[!.]*/dataset.json"))
    return {path.parent.name: StoredDataset.read(path.read_bytes()) for path in found}


def published_datasets(home: Home) -> dict[str, Dataset]:
    """What anyone may know of each: its salted digest, its sort, and what a climb would lack."""
    found = {}
    for name, stored in stored_datasets(home).items():
        lacks = [
            part for part in ("inputs", "labels") if not (home.datasets / name / "files" / part).is_dir()
        ]
        found[name] = stored.published.model_copy(update={"lacks": lacks})
    return found


def _ctimes(folder: str) -> Iterator[tuple[str, int]]:
    """These change whenever anything under `folder` does, and nobody can set them."""
    yield folder, os.lstat(folder).st_ctime_ns
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _ctimes(entry.path)
            else:
                yield entry.path, entry.stat(follow_symlinks=False).st_ctime_ns


def _stamp(folder: Path, most: int | None = None) -> int:
    return hash(tuple(islice(_ctimes(str(folder)), most)))


class _Checked(NamedTuple):
    """The stamps of a set's first entries and of all, and whether its files then had their digest."""

    quick_stamp: int
    stamp: int
    is_whole: bool


@contextmanager
def _blaming(pin: DatasetPin) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, BadTree):
        raise Refusal(
            Code.ROUTE_MANIFEST_MISMATCH, f"the data set {pin.name} is missing or damaged"
        ) from None
    except ValueError as error:
        raise Refusal(Code.ROUTE_MANIFEST_MISMATCH, f"the data set {pin.name}: {error}") from None


class Datasets:
    """Checks stored data against a pin, hashing it again only when something in it has been touched."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._checked: dict[tuple[str, str], _Checked] = {}

    def folder(self, name: str) -> Path:
        return self._home.datasets / require_name(name) / "files"

    def _stored(self, name: str) -> StoredDataset:
        return StoredDataset.read(self.folder(name).with_name("dataset.json").read_bytes())

    def check_privacy(self, pin: DatasetPin) -> None:
        """Refuse a set that was signed for as public, and has been made private since."""
        with _blaming(pin):
            if not pin.private and self._stored(pin.name).private:
                raise ValueError("it is private now, and what was signed would publish results made from it")

    def check(self, pin: DatasetPin, *, sealed: bool, quickly: bool = False) -> StoredDataset:
        """`quickly` looks at a fixed number of entries in a set that has been checked in full before."""
        folder = self.folder(pin.name)
        with _blaming(pin):
            stored = self._stored(pin.name)
            if (stored.published.digest, stored.sealed) != (pin.digest, sealed):
                raise ValueError("it is not the one that was signed for")
            last, quick_stamp = self._checked.get((pin.name, stored.content)), _stamp(folder, _QUICK_ENTRIES)
            if not (last and quickly and last.quick_stamp == quick_stamp):
                stamp = _stamp(folder)
                if not (last and last.stamp == stamp):
                    files = snapshot(folder, max_files=MAX_FILES, max_bytes=MAX_BYTES)
                    last = _Checked(quick_stamp, stamp, digest_files(files) == stored.content)
                    self._checked[pin.name, stored.content] = last
            if not last.is_whole:
                raise ValueError("its stored files have changed")
        return stored
