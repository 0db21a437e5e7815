"""Data sets in `state/`: `NAME/dataset.json` and `NAME/files/`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


def _stamp(folder: Path) -> int:
    """Changes whenever a file under `folder` does: nobody can set a ctime."""
    paths = (os.path.join(top, name) for top, _, names in os.walk(folder) for name in (".", *names))
    return hash(tuple((path, os.lstat(path).st_ctime_ns) for path in paths))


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
        self._checked: dict[tuple[str, str], int] = {}

    def folder(self, name: str) -> Path:
        return self._home.datasets / require_name(name) / "files"

    def _stored(self, name: str) -> StoredDataset:
        return StoredDataset.read(self.folder(name).with_name("dataset.json").read_bytes())

    def check_privacy(self, pin: DatasetPin) -> None:
        """Refuse a set that was signed for as public, and has been made private since."""
        with _blaming(pin):
            if not pin.private and self._stored(pin.name).private:
                raise ValueError("it is private now, and what was signed would publish results made from it")

    def check(self, pin: DatasetPin, *, sealed: bool) -> StoredDataset:
        folder = self.folder(pin.name)
        with _blaming(pin):
            stored = self._stored(pin.name)
            if (stored.published.digest, stored.sealed) != (pin.digest, sealed):
                raise ValueError("it is not the one that was signed for")
            if self._checked.get((pin.name, stored.content)) != (stamp := _stamp(folder)):
                if digest_files(snapshot(folder, max_files=MAX_FILES, max_bytes=MAX_BYTES)) != stored.content:
                    raise ValueError("its stored files have changed")
                self._checked[pin.name, stored.content] = stamp
        return stored
