"""A data set as items, known by salted hashes: which files count, and what if one cannot be split."""

import csv
import hashlib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from appliance.climb.overlap import Fingerprint, Overlap, overlap
from appliance.home import splitting
from appliance.home.files import digest_file

MOST_NAMED = 5
# What a file browser leaves behind is no item.
_STRAY = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")


def _files(folder: Path, part: str) -> list[str]:
    found = (Path(top, name) for top, _, names in os.walk(folder / part) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in found if not _STRAY.fullmatch(path.name))


def _is_shared(name: str, shared: Sequence[str]) -> bool:
    """A shared file or folder is given from the top of its part, or from the top of the set."""
    prefixes = tuple(f"{os.path.normpath(path)}/" for path in shared)
    return f"{name}/".startswith(prefixes) or f"{name.partition('/')[2]}/".startswith(prefixes)


def _hash(item: str, salt: bytes) -> int:
    data = unicodedata.normalize("NFC", item).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8, salt=salt[:16]).digest())


def _items_of(folder: Path, name: str, unsplit: list[str], *, with_id: bool) -> Iterator[str]:
    """If the file is binary, damaged or a single item, its name is added to `unsplit`."""
    path, count = folder / name, 0
    with path.open("rb") as file:
        is_binary = b"\0" in file.read(8192)
    try:
        for item in [digest_file(path)] if is_binary else splitting.split(path, with_id=with_id):
            count += 1
            yield item
    except (csv.Error, ValueError, RecursionError):
        # From the fault on, the file is taken by its lines.
        yield from (line for number, line in enumerate(splitting.lines(path)) if number >= count)
        count = 1
    if count == 1:
        unsplit.append(name)


def _items(folder: Path, shared: Sequence[str], unsplit: list[str]) -> Iterator[tuple[str, str]]:
    """Each item of `inputs/` with its file or, if there are none, each of `labels/`.

    Where there are inputs and they hold no item, as with a list of ids, an id is what tells one from another.
    """
    inputs, has_items = _files(folder, "inputs"), False
    for names, with_id in (inputs, False), (_files(folder, "labels"), bool(inputs)):
        for name in names:
            for item in () if _is_shared(name, shared) else _items_of(folder, name, unsplit, with_id=with_id):
                has_items = True
                yield name, item
        if has_items:
            return


def fingerprint(folder: Path, shared: Sequence[str], salt: bytes) -> Fingerprint:
    """Of the data set in `folder`, less the `shared` paths. Only those of one `salt` can be compared."""
    unsplit: list[str] = []
    found = Fingerprint.of(_hash(item, salt) for _, item in _items(folder, shared, unsplit))
    return found.model_copy(update={"unsplit": tuple(unsplit[:MOST_NAMED]), "unsplit_count": len(unsplit)})


def files_holding(folder: Path, shared: Sequence[str], salt: bytes, hashes: Collection[int]) -> list[str]:
    """The files of the data set that hold any of these items, those with the most first."""
    counts = Counter(name for name, item in _items(folder, shared, []) if _hash(item, salt) in hashes)
    return [name for name, _ in counts.most_common()]


def _tables(folder: Path, part: str) -> dict[str, frozenset[str]]:
    """The columns of each table."""
    found = {}
    for name in _files(folder, part):
        with suppress(csv.Error):
            if splitting.is_table(folder / name):
                found[name] = splitting.columns_of(folder / name)
    return found


def _readable_rows(path: Path, columns: frozenset[str]) -> Iterator[str]:
    with suppress(csv.Error):
        yield from splitting.rows(path, columns)


class Leak(NamedTuple):
    """A table of the set in `folder`, and what it shares with the sealed set."""

    folder: Path
    name: str
    overlap: Overlap


def given_away(
    sealed: Path, open_set: Path, shared: Sequence[str], salt: bytes, ours: Fingerprint
) -> Leak | None:
    """A shared table of either set, such as a training set, that has the sealed rows together with labels.

    `ours` is the sealed set's fingerprint.
    """
    tested = {columns for name, columns in _tables(sealed, "inputs").items() if not _is_shared(name, shared)}
    labels = frozenset().union(*_tables(sealed, "labels").values())
    for folder in (sealed, open_set):
        for name, has in _tables(folder, "inputs").items():
            for columns in tested if _is_shared(name, shared) else ():
                if columns <= has and (has - columns) & labels:
                    theirs = Fingerprint.of(
                        _hash(row, salt) for row in _readable_rows(folder / name, columns)
                    )
                    if (found := overlap(ours, theirs)).is_too_much:
                        return Leak(folder, name, found)
    return None
