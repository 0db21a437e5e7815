"""A CSV or TSV file as rows of text that are the same however the table was saved.

Line ends, blank lines, a BOM, quoting, the separator, the order of named columns and the spelling of a number
do not count. No fault in the file's form ends the reading, and no cell is left out but an id.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path

# A longer line is read as several.
_LONGEST_LINE = 16 << 20
_LATEST_HEADER, _ROWS_SAMPLED, _ROWS_COUNTED = 10, 20, 1000
_TRAILING_ZEROS = re.compile(r"\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)")
_EXPONENT = re.compile(r"(?<![\w.])\d+(?:\.\d+)?[eE][-+]?\d\d?(?![\w.])")
_HAS_EXPONENT = re.compile(r"[eE][-+]?\d").search
_IS_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?").fullmatch
# The last is what pandas calls an index that it saved and read again.
_IDS = ("id", "row_id", "unnamed: 0")
# Such a column is an id only if no value repeats, since an input can have the name too.
_COUNTERS = ("row", "index")

csv.field_size_limit(_LONGEST_LINE)


def lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        yield from filter(None, map(str.rstrip, iter(partial(file.readline, _LONGEST_LINE), "")))


def _cells(line: str, separator: str) -> list[str]:
    """Of one line by itself. Quotes that are not well formed are part of the text."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return line.split(separator)


def _records(source: Iterator[str], separator: str) -> Iterator[list[str]]:
    """A quoted cell may span lines. Those that a stray quote swallowed are read one by one instead."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in source:
            taken.append(line)
            yield line

    reader = csv.reader(take(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        try:
            cells = next(reader)
            # Many programs write TSV with no quoting, so two stray quotes can look like a pair.
            is_sound = len(taken) == 1 or separator != "\t" or not all("\t" in line for line in taken)
        except csv.Error:
            is_sound = False
        except StopIteration:
            return
        yield from [cells] if is_sound else [_cells(line, separator) for line in taken]
        taken.clear()


def _as_names(line: str, separator: str) -> list[str]:
    return [cell.strip().lower() for cell in _cells(line, separator)]


def _separator(top: list[str]) -> str:
    """The one that shows an id, else one in the first line, else the one in most lines, else the rarest."""

    def merit(mark: str) -> tuple[bool, bool, int]:
        has_id = any("id" in _as_names(line, mark) for line in top[:_LATEST_HEADER] if mark in line)
        return has_id, mark in top[0], sum(mark in line for line in top)

    return max("\t;|,", key=merit)


def _is_header(names: list[str], below: list[list[str]]) -> bool:
    """Whether a line is surely no row: it names an id, or it has only words and a column of numbers below."""
    if _has_id(names):
        return True
    numbers = Counter(at for row in below for at, cell in enumerate(row) if _IS_NUMBER(cell))
    return not any(map(_IS_NUMBER, names)) and 2 * max(numbers.values(), default=0) > len(below)


def _has_id(names: list[str]) -> bool:
    return names[0] == "" or any(name in _IDS for name in names)


def _header_at(head: list[list[str]]) -> int | None:
    """Which line is the header, if any surely is. A title above it has fewer cells."""
    widths = [len(list(filter(None, cells))) for cells in head[:_LATEST_HEADER]]
    later = [] if _has_id(head[0]) else [at for at in range(1, len(widths)) if widths[at] > max(widths[:at])]
    return next((at for at in [*later, 0] if _is_header(head[at], head[at + 1 :])), None)


def _texts(rows: Iterator[list[str]]) -> Iterator[str]:
    for cells in rows:
        text = "\x1f".join(map(str.strip, cells)).rstrip("\x1f").replace(",", ".")
        if _HAS_EXPONENT(text):
            text = _EXPONENT.sub(lambda number: format(Decimal(number[0]), "f"), text)
        if text:
            yield _TRAILING_ZEROS.sub(r"\1", text)


class Table:
    """`fields` are the names of its columns, less the ids."""

    def __init__(self, path: Path) -> None:
        self._path = path
        top = list(islice(lines(path), _ROWS_SAMPLED)) or [","]
        self._separator = _separator(top)
        head = [_as_names(line, self._separator) for line in top]
        at = _header_at(head)
        self._is_named, self._names = at is not None, head[at or 0]
        # A first line of words is left out even if it may be a row.
        self._skipped = int(not any(map(_IS_NUMBER, head[0]))) if at is None else at + 1
        self._inputs = [at for at, name in enumerate(self._names) if not self._is_id(at, name)]
        self.fields = frozenset(self._names[at] for at in self._inputs) - {""}

    def _rows(self) -> Iterator[list[str]]:
        """Each has a cell for every name, and perhaps more."""
        for row in _records(islice(lines(self._path), self._skipped, None), self._separator):
            yield row + [""] * (len(self._names) - len(row))

    def _is_id(self, at: int, name: str) -> bool:
        if name in _COUNTERS:
            values = [row[at] for row in islice(self._rows(), _ROWS_COUNTED)]
            return len(set(values)) == len(values)
        return name in _IDS or (at, name) == (0, "")

    def items(self, *, with_id: bool) -> Iterator[str]:
        """Columns are put in the order of their names, unless the names may be a row's values."""
        width = len(self._names)
        order = list(range(width)) if with_id else self._inputs
        if self._is_named:
            order = sorted(order, key=self._names.__getitem__)
        return _texts([row[at] for at in order] + row[width:] for row in self._rows())

    def only(self, fields: Collection[str]) -> Iterator[str]:
        """Each row's values of these fields, which can be compared with the same of another table."""
        order = [self._names.index(name) for name in sorted(fields)]
        return _texts([row[at] for at in order] for row in self._rows())
