"""A data set as items, known by salted hashes: which files count, and what if one cannot be split.

Ledgers keep the hashes of sets whose files are gone, so the text of an item is a stored format.
"""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from appliance.climb.overlap import Fingerprint, Overlap, overlap
from appliance.home import splitting

MOST_NAMED = 5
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


@lru_cache(maxsize=8)
def _pattern(shared: tuple[str, ...]) -> re.Pattern[str]:
    paths = (re.escape(os.path.normpath(path)).replace(r"\*", "[^/]*") for path in shared)
    return re.compile(f"(?:inputs/|labels/)?(?:{'|'.join(paths)})/")


def _is_shared(place: Place, shared: Sequence[str]) -> bool:
    """A shared file, folder or array is given from the top of its part, or from the top of the set."""
    return bool(_pattern(tuple(shared)).match(f"{place}/"))


def _hash(item: str, salt: bytes) -> int:
    data = unicodedata.normalize("NFC", item).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8, salt=salt[:16]).digest())


def _items_of(
    folder: Path, name: str, shared: Sequence[str], unsplit: list[str], *, with_id: bool
) -> Iterator[tuple[Place, str]]:
    """If the file's form is not known, or it is a single item, its name is added to `unsplit`."""
    found, count = splitting.split(folder / name), 0
    for keys, part in found.parts:
        if not _is_shared(place := Place(name, keys), shared):
            for item in part.items(with_id=with_id):
                count += 1
                yield place, item
    if found.is_rough or count == 1:
        unsplit.append(name)


def _items(folder: Path, shared: Sequence[str], unsplit: list[str]) -> Iterator[tuple[Place, str]]:
    """Each item of `inputs/` with its place or, if there are none, each of `labels/`.

    Where there are inputs and they hold no item, as with a list of ids, an id is what tells one from another.
    """
    inputs, has_items = _files(folder, "inputs"), False
    for names, with_id in (inputs, False), (_files(folder, "labels"), bool(inputs)):
        for name in names:
            if not _is_shared(Place(name), shared):
                for found in _items_of(folder, name, shared, unsplit, with_id=with_id):
                    has_items = True
                    yield found
        if has_items:
            return


def fingerprint(folder: Path, shared: Sequence[str], salt: bytes) -> Fingerprint:
    """Of the data set in `folder`, less the `shared` paths. Only those of one `salt` can be compared."""
    unsplit: list[str] = []
    found = Fingerprint.of(_hash(item, salt) for _, item in _items(folder, shared, unsplit))
    return found.model_copy(update={"unsplit": tuple(unsplit[:MOST_NAMED]), "unsplit_count": len(unsplit)})


def places_holding(folder: Path, shared: Sequence[str], salt: bytes, hashes: Collection[int]) -> list[Place]:
    """Where the data set holds any of these items, the places with the most first."""
    counts = Counter(place for place, item in _items(folder, shared, []) if _hash(item, salt) in hashes)
    return [place for place, _ in counts.most_common()]


def _tables(folder: Path, top: str) -> Iterator[tuple[Place, splitting.Part]]:
    for name in _files(folder, top):
        yield from ((Place(name, keys), part) for keys, part in splitting.tables(folder / name))


class Leak(NamedTuple):
    """A table of the set in `folder`, and what it shares with the sealed set."""

    folder: Path
    place: Place
    overlap: Overlap


def given_away(sealed: Path, open_set: Path, shared: Sequence[str], salt: bytes) -> Leak | None:
    """A shared table of either set, such as a training set, that has the sealed rows together with labels."""

    def tested() -> Iterator[splitting.Part]:
        return (part for place, part in _tables(sealed, "inputs") if not _is_shared(place, shared))

    def on(fields: frozenset[str], parts: Iterable[splitting.Part]) -> Fingerprint:
        return Fingerprint.of(_hash(row, salt) for part in parts for row in part.only(fields))

    @cache
    def ours(fields: frozenset[str]) -> Fingerprint:
        return on(fields, (part for part in tested() if part.fields == fields))

    if not any(shared):
        return None
    kinds = {part.fields for part in tested()}
    labels = {field for _, part in _tables(sealed, "labels") for field in part.fields}
    for folder in (sealed, open_set):
        for place, training in _tables(folder, "inputs"):
            for fields in kinds if _is_shared(place, shared) else ():
                has_labels = fields <= training.fields and (training.fields - fields) & labels
                if has_labels and (found := overlap(ours(fields), on(fields, [training]))).is_too_much:
                    return Leak(folder, place, found)
    return None
