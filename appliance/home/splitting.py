"""One file as lists of items: a table's rows, the elements of each array in its JSON, or its lines."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from appliance.home.files import digest_file
from appliance.home.tables import Table, lines

_LARGEST_JSON = 32 << 20
# An object with more members than this, all of one type, may be keyed by its items' ids.
_FEW_MEMBERS = 10
_LONGEST_KEY = 64
_NAMES_A_SPLIT = re.compile("train|test", re.IGNORECASE).search


class Part(Protocol):
    """A list of items. `fields` are the names that an item has values for, less the id."""

    fields: frozenset[str]

    def items(self, *, with_id: bool) -> Iterator[str]: ...

    def only(self, fields: Collection[str]) -> Iterator[str]: ...


class Texts:
    """Items that have no fields."""

    fields = frozenset[str]()

    def __init__(self, read: Callable[[], Iterator[str]]) -> None:
        self._read = read

    def items(self, *, with_id: bool) -> Iterator[str]:
        return self._read()

    def only(self, fields: Collection[str]) -> Iterator[str]:
        return self._read()


class Values:
    """JSON values, which `read` can give again and again. The first one says which fields they have."""

    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self._read = read
        first = next(iter(read()), None)
        self.fields = frozenset(map(str.lower, first if isinstance(first, dict) else ())) - {"id"}

    def items(self, *, with_id: bool) -> Iterator[str]:
        return self._texts(lambda name: with_id or name != "id")

    def only(self, fields: Collection[str]) -> Iterator[str]:
        return self._texts(fields.__contains__)

    def _texts(self, is_kept: Callable[[str], bool]) -> Iterator[str]:
        for value in self._read():
            if isinstance(value, dict):
                value = {key: inner for key, inner in value.items() if is_kept(key.lower())}
            # What was nested almost too deeply to read may be nested too deeply to write.
            with suppress(RecursionError):
                if value != {}:
                    yield json.dumps(value, sort_keys=True, ensure_ascii=False)


def _json_lines(path: Path) -> Iterator[Any]:
    """A line that is no JSON is taken as text."""
    for line in lines(path):
        try:
            yield json.loads(line)
        except (ValueError, RecursionError):
            yield line


def _holds_columns(members: dict[str, Any]) -> bool:
    """As {"x": [1, 2], "y": [3, 4]} does, and {"train": [1, 2], "test": [3, 4]} does not."""
    return (
        len(members) > 1
        and (len(members) <= _FEW_MEMBERS or "id" in map(str.lower, members))
        and not any(map(_NAMES_A_SPLIT, members))
        and all(isinstance(each, list) for each in members.values())
        and len({len(each) for each in members.values()}) == 1
        and not any(isinstance(cell, list | dict) for each in members.values() for cell in each[:1])
    )


def _is_keyed_by_id(members: dict[str, Any]) -> bool:
    """A member that is an array is then one item only if it is a vector of numbers."""
    return (
        len(members) > _FEW_MEMBERS
        and len({type(each) for each in members.values()} - {type(None)}) == 1
        and all(
            isinstance(cell, int | float)
            for each in members.values()
            if isinstance(each, list)
            for cell in each[:1]
        )
    )


def _arrays(value: Any, name: str) -> Iterator[tuple[str, list[Any]]]:
    """Every value in the JSON, in one list or another, and the keys that lead to each list."""
    if not isinstance(value, dict):
        yield name, value if isinstance(value, list) else [value]
    elif _holds_columns(value):
        yield name, [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    elif _is_keyed_by_id(value):
        yield name, list(value.values())
    else:
        inner = {key: each for key, each in value.items() if key.lower() != "id"}
        # With values of its own it may be one item, as where each has a file, or only hold the items.
        if not all(isinstance(each, list | dict) for each in inner.values()):
            yield name, [value]
        for key, each in inner.items():
            if isinstance(each, list | dict):
                yield from _arrays(each, f"{name}/{key[:_LONGEST_KEY]}")


class Split(NamedTuple):
    """A part is named by "" or by its keys, as in "/data/test". A file of no known form `is_rough`."""

    parts: list[tuple[str, Part]]
    is_rough: bool = False


def split(path: Path) -> Split:
    with path.open("rb") as file:
        if b"\0" in file.read(8192):
            return Split([("", Texts(lambda: iter([digest_file(path)])))], is_rough=True)
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return Split([("", Table(path))])
    if suffix not in (".json", ".jsonl", ".ndjson"):
        return Split([("", Texts(lambda: lines(path)))])
    if suffix == ".json" and path.stat().st_size <= _LARGEST_JSON:
        with suppress(ValueError, RecursionError):
            arrays = _arrays(json.loads(path.read_bytes()), "")
            return Split([(keys, Values(array.__iter__)) for keys, array in arrays])
    # JSON Lines are often saved as .json too.
    by_line = Values(lambda: _json_lines(path))
    return Split([("", by_line)], is_rough=suffix == ".json" and not by_line.fields)
