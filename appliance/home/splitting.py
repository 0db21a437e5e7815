"""One file as items: a table's rows less their id, the elements of its JSON, or its lines.

Line ends, blank lines and a BOM do not count. Nor, in a table, do quoting, the separator, the order of named
columns, the decimal mark and a number's trailing zeros.
"""

import csv
import json
import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

# A longer line or cell, and a larger JSON file, cannot be split.
_LONGEST_LINE, _LARGEST_JSON = 16 << 20, 32 << 20
_LATEST_HEADER = 10
_TRAILING_ZEROS = re.compile(r"\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)")
# What a header holds, unlike the first row of a table that has none.
_COLUMN_NAME = re.compile(r"(?![-+.]?\d).{0,40}")
# The last three are what pandas calls a table's index.
_ID_COLUMNS = {"id", "row", "row_id", "", "index", "unnamed: 0"}

csv.field_size_limit(_LONGEST_LINE)


def lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        yield from filter(None, map(str.rstrip, iter(partial(file.readline, _LONGEST_LINE), "")))


def _header(path: Path) -> tuple[list[str], str, int]:
    """A table's column names, its separator, and how many lines come before its rows.

    The header is the first line, unless one soon after it has an id, as under a title.
    """
    found = []
    for number, line in enumerate(islice(lines(path), _LATEST_HEADER), start=1):
        separator = max(",;\t|", key=line.count)
        names = [name.strip().lower() for name in next(csv.reader([line], delimiter=separator))]
        found.append((names, separator, number))
        # A later line is a row, and not the header, if it has no more cells than the first.
        if "id" in names and (number == 1 or len(names) > len(list(filter(None, found[0][0])))):
            return found[-1]
    return found[0] if found else ([], ",", 0)


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def columns_of(path: Path) -> frozenset[str]:
    return frozenset(_header(path)[0]) - _ID_COLUMNS


def rows(path: Path, columns: Collection[str] | None = None) -> Iterator[str]:
    """Each row after the header, with only these columns if any are given."""
    names, separator, skipped = _header(path)
    order = [at for at, name in enumerate(names) if columns is None or name in columns]
    if set(names) & _ID_COLUMNS or (
        len(set(names)) == len(names) and all(map(_COLUMN_NAME.fullmatch, names))
    ):
        order.sort(key=names.__getitem__)
    for row in csv.reader(islice(lines(path), skipped, None), delimiter=separator, strict=True):
        if (cells := "\x1f".join([row[at].strip() for at in order if at < len(row)])).strip("\x1f"):
            yield _TRAILING_ZEROS.sub(r"\1", cells.replace(",", "."))


def _elements(value: Any) -> list[Any]:
    """Those of an array or an object, or of the one part of an object that makes up most of it."""
    while isinstance(value, dict) and value:
        parts = list(value.values())
        if len(parts) > 1 and all(
            isinstance(part, list) and len(part) == len(parts[0]) > len(parts) for part in parts
        ):
            return [
                dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)
            ]  # It holds columns.
        sizes = [len(json.dumps(part)) for part in parts]
        if 2 * max(sizes) <= sum(sizes):
            return parts
        value = parts[sizes.index(max(sizes))]
    return value if isinstance(value, list) else [value]


def _as_text(value: Any, *, with_id: bool) -> str:
    if isinstance(value, dict) and not with_id:
        value = {key: inner for key, inner in value.items() if key.lower() != "id"}
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def split(path: Path, *, with_id: bool) -> Iterator[str]:
    """A text file's items. Raises ValueError, csv.Error or RecursionError at a fault in its form."""
    suffix = path.suffix.lower()
    if is_table(path):
        yield from rows(path, None if with_id else columns_of(path))
    elif suffix in (".jsonl", ".ndjson"):
        yield from (_as_text(json.loads(line), with_id=with_id) for line in lines(path))
    elif suffix == ".json":
        if path.stat().st_size > _LARGEST_JSON:
            raise ValueError("it is too large to parse")
        yield from (_as_text(each, with_id=with_id) for each in _elements(json.loads(path.read_bytes())))
    else:
        yield from lines(path)
