"""A data set as items, known by salted hashes: which files count, and what if one cannot be split.

Ledgers keep the hashes of sets whose files are gone, so the text of an item is a stored format.
"""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from appliance.climb.overlap import Fingerprint, Overlap, overlap
from appliance.home import splitting
from appliance.home.tables import Ids

MOST_NAMED = 5
USUAL_LABELS = ("label", "class", "target", "answer")
_FEW_FILES = 10
# What a file browser leaves behind is no item.
_STRAY = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")


def _files(folder: Path, part: str) -> list[str]:
    found = (Path(top, name) for top, _, names in os.walk(folder / part) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in found if not _STRAY.fullmatch(path.name))


class Place(NamedTuple):
    """A file of a set and, for an array in JSON, the keys that lead to it. Keys may be private data."""

    file: str
    keys: str = ""

    def __str__(self) -> str:
        return self.file + self.keys


def _is_shared(place: Place, shared: Sequence[str]) -> bool:
    """A shared file, folder or array is given from the top of its part, or from the top of the set."""
    top, *names = str(place).split("/")
    for path in shared:
        # Only `*` is special.
        wanted = os.path.normpath(path).replace("[", "[[]").replace("?", "[?]").split("/")
        for patterns in (wanted, wanted[1:]) if wanted[0] == top else (wanted,):
            if len(patterns) <= len(names) and all(map(fnmatchcase, names, patterns)):
                return True
    return False


def _hash(item: str, salt: bytes) -> int:
    data = unicodedata.normalize("NFC", item).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8, salt=salt[:16]).digest())


def _tables(folder: Path, top: str, ids: Ids) -> Iterator[tuple[Place, splitting.Part]]:
    for name in _files(folder, top):
        yield from ((Place(name, keys), part) for keys, part in splitting.tables(folder / name, ids))


def _ids(folder: Path) -> Ids:
    """A field such as `PassengerId` is the id if the first table of labels has no other such field."""
    for _, labels in _tables(folder, "labels", Ids(are_kept=True)):
        names = [name for name in labels.fields if name.endswith("id")]
        return Ids(joined_on=names[0] if len(names) == 1 else None)
    return Ids()


def _items_of(
    folder: Path, names: list[str], shared: Sequence[str], ids: Ids, unsplit: list[str]
) -> Iterator[tuple[Place, str]]:
    """A file whose form is not known, or that is a single item, is added to `unsplit`."""
    names = [name for name in names if not _is_shared(Place(name), shared)]
    for name in names:
        found, count, whole = splitting.split(folder / name, ids), 0, hashlib.sha256()
        for keys, part in found.parts:
            for item in () if _is_shared(place := Place(name, keys), shared) else part.items():
                count += 1
                whole.update(f"{item}\n".encode(errors="backslashreplace"))
                yield place, item
        if found.is_rough or count == 1:
            unsplit.append(name)
        # Among many files each may be one item, whose rows or elements repeat by nature.
        if count > 1 and len(names) > _FEW_FILES:
            yield Place(name), whole.hexdigest()


def _items(folder: Path, shared: Sequence[str], unsplit: list[str]) -> Iterator[tuple[Place, str]]:
    """Each item of `inputs/` with its place or, if there are none, each of `labels/`.

    Where there are inputs and they hold no item, as with a list of ids, an id is what tells one from another.
    """
    inputs, has_items = _files(folder, "inputs"), False
    for found in _items_of(folder, inputs, shared, _ids(folder), unsplit):
        has_items = True
        yield found
    if not has_items:
        yield from _items_of(folder, _files(folder, "labels"), shared, Ids(are_kept=bool(inputs)), unsplit)


def fingerprint(folder: Path, shared: Sequence[str], salt: bytes) -> Fingerprint:
    """Of the data set in `folder`, less the `shared` paths. Only those of one `salt` can be compared."""
    unsplit: list[str] = []
    found = Fingerprint.of(_hash(item, salt) for _, item in _items(folder, shared, unsplit))
    return found.model_copy(update={"unsplit": tuple(unsplit[:MOST_NAMED]), "unsplit_count": len(unsplit)})


def places_holding(folder: Path, shared: Sequence[str], salt: bytes, hashes: Collection[int]) -> list[Place]:
    """Where the data set holds any of these items, the places with the most first."""
    counts = Counter(place for place, item in _items(folder, shared, []) if _hash(item, salt) in hashes)
    return [place for place, _ in counts.most_common()]


class Training(NamedTuple):
    """A shared table of the set in `folder`, and what it has of the sealed set."""

    folder: Path
    place: Place
    overlap: Overlap


def training_tables(sealed: Path, open_set: Path, shared: Sequence[str], salt: bytes) -> Iterator[Training]:
    """Each shared table of either set in which a winner could look up the labels of the sealed rows it has.

    It has the sealed inputs' fields and a label, or just those fields, since its labels may be in another
    file. Any other may rightly describe the sealed items, as a table of users does.
    """

    def tested() -> Iterator[splitting.Part]:
        return (part for place, part in _tables(sealed, "inputs", ids) if not _is_shared(place, shared))

    def on(fields: frozenset[str], parts: Iterable[splitting.Part]) -> Fingerprint:
        return Fingerprint.of(_hash(row, salt) for part in parts for row in part.only(fields))

    @cache
    def ours(fields: frozenset[str]) -> Fingerprint:
        return on(fields, (part for part in tested() if part.fields == fields))

    if not any(shared):
        return
    ids = _ids(sealed)
    kinds = {part.fields for part in tested()}
    labels = {*USUAL_LABELS, *(field for _, part in _tables(sealed, "labels", ids) for field in part.fields)}
    for folder in (sealed, open_set):
        for place, table in _tables(folder, "inputs", ids):
            for fields in kinds if _is_shared(place, shared) else ():
                if fields == table.fields or (fields < table.fields and (table.fields - fields) & labels):
                    yield Training(folder, place, overlap(ours(fields), on(fields, [table])))
