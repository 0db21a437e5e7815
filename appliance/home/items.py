"""A data set as items, known by salted hashes: which files count, and what if one cannot be split.

Ledgers keep the hashes of sets whose files are gone, so the text of an item is a stored format.

The files are those under `inputs/`. If they hold no item, as with a list of ids, the rows of `labels/` are
used, ids and all. Each item may have a file to itself, so in a set of many files each file is one more item.
Where such files have lines that repeat, as a greeting does, the count of shared items is overstated.

Copies that are not seen: a table with no id and its columns out of alphabetical order, against one with an id
or as JSON; in a table with no header, row numbers, or a first row with `id` or an empty first cell; the row
names of R's `write.table`; and a JSON array of plain values named `id`, `ids` or `index`.
"""

import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from appliance.climb.overlap import Fingerprint
from appliance.home import splitting

MOST_NAMED = 5
_FEW_FILES = 10
# What a file browser leaves behind is no item.
_STRAY = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")


def files_in(folder: Path, part: str) -> list[str]:
    found = (Path(top, name) for top, _, names in os.walk(folder / part) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in found if not _STRAY.fullmatch(path.name))


class Place(NamedTuple):
    """A file of a set and, for an array in JSON, the keys that lead to it. Keys may be private data."""

    file: str
    keys: str = ""

    def __str__(self) -> str:
        return self.file + self.keys


def is_shared(place: Place, shared: Sequence[str]) -> bool:
    """A shared file, folder or array is given from the top of its part, or from the top of the set."""
    top, *names = str(place).split("/")
    for path in shared:
        # Only `*` is special.
        wanted = os.path.normpath(path).replace("[", "[[]").replace("?", "[?]").split("/")
        for patterns in (wanted, wanted[1:]) if wanted[0] == top else (wanted,):
            if len(patterns) <= len(names) and all(map(fnmatchcase, names, patterns)):
                return True
    return False


def hash_item(item: str, salt: bytes) -> int:
    data = unicodedata.normalize("NFC", item).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8, salt=salt[:16]).digest())


def _items_of(
    folder: Path, names: list[str], shared: Sequence[str], unsplit: list[str], *, with_id: bool
) -> Iterator[tuple[Place, str]]:
    """A file whose form is not known, or that is a single item, is added to `unsplit`."""
    names = [name for name in names if not is_shared(Place(name), shared)]
    # Among many files each may be one item, whose rows or elements repeat by nature.
    are_many = len(names) > _FEW_FILES
    for name in names:
        found, count, whole = splitting.split(folder / name, with_id=with_id), 0, hashlib.sha256()
        for keys, part in found.parts:
            for item in () if is_shared(place := Place(name, keys), shared) else part.items():
                count += 1
                if are_many:
                    whole.update(f"{item}\n".encode(errors="backslashreplace"))
                yield place, item
        if found.is_rough or count == 1:
            unsplit.append(name)
        if are_many and count > 1:
            yield Place(name), whole.hexdigest()


def _items(folder: Path, shared: Sequence[str], unsplit: list[str]) -> Iterator[tuple[Place, str]]:
    """Each item of `inputs/` with its place or, if there are none, each of `labels/`.

    Where there are inputs and they hold no item, as with a list of ids, an id is what tells one from another.
    """
    inputs, has_items = files_in(folder, "inputs"), False
    for found in _items_of(folder, inputs, shared, unsplit, with_id=False):
        has_items = True
        yield found
    if not has_items:
        yield from _items_of(folder, files_in(folder, "labels"), shared, unsplit, with_id=bool(inputs))


def fingerprint(folder: Path, shared: Sequence[str], salt: bytes) -> Fingerprint:
    """Of the data set in `folder`, less the `shared` paths. Only those of one `salt` can be compared."""
    unsplit: list[str] = []
    found = Fingerprint.of(hash_item(item, salt) for _, item in _items(folder, shared, unsplit))
    return found.model_copy(update={"unsplit": tuple(unsplit[:MOST_NAMED]), "unsplit_count": len(unsplit)})


def places_holding(folder: Path, shared: Sequence[str], salt: bytes, hashes: Collection[int]) -> list[Place]:
    """Where the data set holds any of these items, the places with the most first."""
    counts = Counter(place for place, item in _items(folder, shared, []) if hash_item(item, salt) in hashes)
    return [place for place, _ in counts.most_common()]
