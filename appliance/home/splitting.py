"""One file as lists of items: a table's rows, the elements of each array in its JSON, or its lines.

A JSON object gives the same item as a table's row with the same values.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from appliance.home.arrays import Reader, arrays
from appliance.home.files import digest_file
from appliance.home.tables import Table, as_texts, ids_among, lines

_LARGEST_JSON = 32 << 20
_SAMPLED = 10
_TABLES, _JSON = (".csv", ".tsv"), (".json", ".jsonl", ".ndjson")


def _cell(value: Any) -> str:
    if isinstance(value, str):
        # A table is read by lines, so its cells lose their line ends too.
        return value if value.isprintable() else "".join(line.rstrip(" ") for line in value.splitlines())
    if not isinstance(value, list | dict):
        return "" if value is None else str(value)
    try:
        return json.dumps(value, sort_keys=True, ensure_ascii=False)
    except RecursionError:  # It was nested almost too deeply to read.
        return "..."


class Values:
    """Texts or JSON values."""

    def __init__(self, read: Reader, *, with_id: bool = False) -> None:
        self._read, self._with_id = read, with_id

    def _inputs(self, value: dict[str, Any]) -> dict[str, Any]:
        ids = [] if self._with_id else ids_among([key.lower() for key in value])
        return {key.lower(): each for at, (key, each) in enumerate(value.items()) if at not in ids}

    @cached_property
    def fields(self) -> frozenset[str]:
        """Those that most of the first few objects have, less the id."""
        objects = [self._inputs(each) for each in islice(self._read(), _SAMPLED) if isinstance(each, dict)]
        counts = Counter(name for each in objects for name in each)
        return frozenset(name for name, count in counts.items() if 2 * count > len(objects))

    def _cells(self, value: Any) -> list[str]:
        if isinstance(value, dict):
            value = [each for _, each in sorted(self._inputs(value).items())]
        return list(map(_cell, value)) if isinstance(value, list) else [_cell(value)]

    def items(self) -> Iterator[str]:
        return as_texts(map(self._cells, self._read()))

    def only(self, fields: Collection[str]) -> Iterator[str]:
        order = sorted(fields)
        objects = (self._inputs(each) for each in self._read() if isinstance(each, dict))
        return as_texts([_cell(each.get(name)) for name in order] for each in objects)


Part = Table | Values


def _json_lines(path: Path) -> Iterator[Any]:
    """A line that is no JSON is taken as text."""
    for line in lines(path):
        try:
            yield json.loads(line)
        except (ValueError, RecursionError):
            yield line


class Split(NamedTuple):
    """A part is named by "" or by its keys, as in "/data/test". A file of no known form `is_rough`."""

    parts: list[tuple[str, Part]]
    is_rough: bool = False


def split(path: Path, *, with_id: bool = False) -> Split:
    with path.open("rb") as file:
        if b"\0" in file.read(8192):
            return Split([("", Values(lambda: [digest_file(path)]))], is_rough=True)
    suffix = path.suffix.lower()
    if suffix in _TABLES:
        return Split([("", Table(path, with_id=with_id))])
    if suffix not in _JSON:
        return Split([("", Values(lambda: lines(path)))])
    if suffix == ".json" and path.stat().st_size <= _LARGEST_JSON:
        with suppress(ValueError, RecursionError):
            found = arrays(json.loads(path.read_bytes()), with_id=with_id)
            return Split([(keys, Values(read, with_id=with_id)) for keys, read in found])
    # JSON Lines are often saved as .json too.
    by_line = Values(lambda: _json_lines(path), with_id=with_id)
    is_unparsed = next(_json_lines(path), None) == next(lines(path), "")
    return Split([("", by_line)], is_rough=is_unparsed or (suffix == ".json" and not by_line.fields))


def tables(path: Path) -> list[tuple[str, Part]]:
    """The parts whose items have named fields."""
    parts = split(path).parts if path.suffix.lower() in _TABLES + _JSON else []
    return [(keys, part) for keys, part in parts if part.fields]
