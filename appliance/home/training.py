"""Shared tables in which a winner could look up the labels of sealed rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from appliance.climb.overlap import Fingerprint, Overlap, overlap
from appliance.home import splitting
from appliance.home.items import Place, files_in, hash_item, is_shared

USUAL_LABELS = ("label", "class", "target", "answer")
# Of the tables with the most sealed rows. Each costs time, and is one more chance of a false alarm.
_TESTED_ALONE = 10

_Fields = frozenset[str]


class Training(NamedTuple):
    """What the training tables of the set in `folder` have of the sealed set.

    `leak` is None unless they, or one of them alone, have too much. Then it is a table with sealed rows.
    """

    folder: Path
    leak: Place | None
    overlap: Overlap


def _tables(folder: Path, top: str) -> list[tuple[Place, _Fields]]:
    return [
        (Place(name, keys), part.fields)
        for name in files_in(folder, top)
        for keys, part in splitting.tables(folder / name)
    ]


def _by_fields(tables: Iterable[tuple[Place, _Fields]]) -> dict[_Fields, list[Place]]:
    found = defaultdict(list)
    for place, fields in tables:
        found[fields].append(place)
    return found


def _rows(folder: Path, places: list[Place], fields: _Fields, salt: bytes) -> Iterator[tuple[Place, int]]:
    wanted = set(places)
    for name in dict.fromkeys(place.file for place in places):
        for keys, part in splitting.tables(folder / name):
            if (place := Place(name, keys)) in wanted and fields <= part.fields:
                yield from ((place, hash_item(row, salt)) for row in part.only(fields))


def _search(folder: Path, places: list[Place], fields: _Fields, salt: bytes, ours: Fingerprint) -> Training:
    """Test the tables together, since a leak may be spread over many, and then alone.

    Rows that two of them have in common would otherwise pass for data that repeats by nature.
    """

    def compare(some: list[Place]) -> Overlap:
        return overlap(ours, Fingerprint.of(row for _, row in _rows(folder, some, fields, salt)))

    together = compare(places)
    again = _rows(folder, places, fields, salt) if together.hashes else ()
    counts = Counter(place for place, row in again if row in together.hashes)
    most = (place for place, _ in counts.most_common(_TESTED_ALONE))
    leak = next((place for place in most if together.is_too_much or compare([place]).is_too_much), None)
    return Training(folder, leak, together)


def training_tables(sealed: Path, open_set: Path, shared: Sequence[str], salt: bytes) -> Iterator[Training]:
    """Those of each set together, for each kind of sealed table. A set that has none gives nothing.

    One has the sealed inputs' fields and a label, or just those fields, since its labels may be in another
    file. Any other shared table may rightly describe the sealed items, as a table of users does.
    """
    if not any(shared):
        return
    inputs = {folder: _tables(folder, "inputs") for folder in (sealed, open_set)}
    tested = _by_fields((place, has) for place, has in inputs[sealed] if not is_shared(place, shared))
    labels = set(USUAL_LABELS).union(*(has for _, has in _tables(sealed, "labels")))

    @cache
    def ours(fields: _Fields) -> Fingerprint:
        return Fingerprint.of(row for _, row in _rows(sealed, tested[fields], fields, salt))

    for folder, tables in inputs.items():
        offered = _by_fields((place, has) for place, has in tables if is_shared(place, shared))
        for fields in tested:
            kinds = [has for has in offered if has == fields or (has > fields and (has - fields) & labels)]
            if places := [place for has in kinds for place in offered[has]]:
                yield _search(folder, places, fields, salt, ours(fields))
