"""One file as lists of items: a table's rows, the elements of each array in its JSON, or its lines."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from appliance.home.arrays import arrays
from appliance.home.files import digest_file
from appliance.home.tables import Table, as_texts, lines

_LARGEST_JSON = 32 << 20
_SAMPLED = 10
_JSON = (".json", ".jsonl", ".ndjson")


def _as_json(value: Any) -> str:
    try:
        return json.dumps(value, sort_keys=True, ensure_ascii=False)
    except RecursionError:  # It was nested almost too deeply to read.
        return "..."


class Values:
    """Texts or JSON values, which `read` can give again and again."""

    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self._read = read

    @cached_property
    def fields(self) -> frozenset[str]:
        """Those of the first few objects, less the id."""
        objects = (each for each in islice(self._read(), _SAMPLED) if isinstance(each, dict))
        return frozenset(key.lower() for each in objects for key in each) - {"id"}

    def items(self, *, with_id: bool) -> Iterator[str]:
        for value in self._read():
            if isinstance(value, dict) and not with_id:
                value = {key: inner for key, inner in value.items() if key.lower() != "id"}
            if value != {}:
                yield value if isinstance(value, str) else _as_json(value)

    def only(self, fields: Collection[str]) -> Iterator[str]:
        """Each object's values of these fields, as a table's row would give them."""
        order = sorted(fields)

        def cells(value: dict[str, Any]) -> list[str]:
            found = {key.lower(): inner for key, inner in value.items() if inner is not None}
            inners = (found.get(name, "") for name in order)
            return [each.replace("\n", "") if isinstance(each, str) else _as_json(each) for each in inners]

        return as_texts(cells(each) for each in self._read() if isinstance(each, dict))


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


def split(path: Path) -> Split:
    with path.open("rb") as file:
        if b"\0" in file.read(8192):
            return Split([("", Values(lambda: [digest_file(path)]))], is_rough=True)
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return Split([("", Table(path))])
    if suffix not in _JSON:
        return Split([("", Values(lambda: lines(path)))])
    if suffix == ".json" and path.stat().st_size <= _LARGEST_JSON:
        with suppress(ValueError, RecursionError):
            found = arrays(json.loads(path.read_bytes()))
            return Split([(keys, Values(array.__iter__)) for keys, array in found])
    # JSON Lines are often saved as .json too.
    by_line = Values(lambda: _json_lines(path))
    is_unparsed = next(_json_lines(path), None) == next(lines(path), "")
    return Split([("", by_line)], is_rough=is_unparsed or (suffix == ".json" and not by_line.fields))


def tables(path: Path) -> list[tuple[str, Part]]:
    """The parts whose items have named fields."""
    parts = split(path).parts if path.suffix.lower() in (".csv", ".tsv", *_JSON) else []
    return [(keys, part) for keys, part in parts if part.fields]
