"""Shared tables in which a winner could look up the labels of sealed rows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from appliance.climb.overlap import Fingerprint, Overlap, overlap
from appliance.home import splitting
from appliance.home.items import Place, files_in, hash_item, is_shared

USUAL_LABELS = ("label", "class", "target", "answer")

_Fields = frozenset[str]


class Training(NamedTuple):
    """What the training tables of the set in `folder` have of the sealed set.

    `leak` is None unless that is too much, and then the table that has the most.
    """

    folder: Path
    leak: Place | None
    overlap: Overlap


def _tables(folder: Path, top: str, is_wanted: Callable[[Place], bool]) -> dict[_Fields, list[Place]]:
    """Where the tables are that have each set of fields."""
    found = defaultdict(list)
    for name in files_in(folder, top):
        for keys, part in splitting.tables(folder / name):
            if is_wanted(place := Place(name, keys)):
                found[part.fields].append(place)
    return found


def _rows(folder: Path, places: list[Place], fields: _Fields, salt: bytes) -> Iterator[tuple[Place, int]]:
    wanted = set(places)
    for name in dict.fromkeys(place.file for place in places):
        for keys, part in splitting.tables(folder / name):
            if (place := Place(name, keys)) in wanted and fields <= part.fields:
                yield from ((place, hash_item(row, salt)) for row in part.only(fields))


def training_tables(sealed: Path, open_set: Path, shared: Sequence[str], salt: bytes) -> Iterator[Training]:
    """Those of each set together, for each kind of sealed table. A set that has none gives nothing.

    One has the sealed inputs' fields and a label, or just those fields, since its labels may be in another
    file. Any other shared table may rightly describe the sealed items, as a table of users does.
    """
    if not any(shared):
        return
    tested = _tables(sealed, "inputs", lambda place: not is_shared(place, shared))
    labels = set(USUAL_LABELS).union(*_tables(sealed, "labels", lambda place: True))
    for folder in (sealed, open_set):
        offered = _tables(folder, "inputs", lambda place: is_shared(place, shared))
        for fields, our_places in tested.items():
            kinds = [has for has in offered if has == fields or (has > fields and (has - fields) & labels)]
            if not (places := [place for has in kinds for place in offered[has]]):
                continue
            ours = Fingerprint.of(row for _, row in _rows(sealed, our_places, fields, salt))
            found = overlap(ours, Fingerprint.of(row for _, row in _rows(folder, places, fields, salt)))
            again = _rows(folder, places, fields, salt) if found.is_too_much else ()
            counts = Counter(place for place, row in again if row in found.hashes)
            yield Training(folder, max(counts, key=counts.__getitem__, default=None), found)
