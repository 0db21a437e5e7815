"""A CSV or TSV file as rows of text that are the same however the table was saved.

The first few lines decide the header and the separator. Beyond that, a row's text depends on no other row, so
a copy is the same in both tables. No fault of form ends the reading, and of a row only its id is left out.
"""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal
from functools import partial
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import NamedTuple

# A longer line is read as several.
_LONGEST_LINE = 16 << 20
_LATEST_HEADER = 10
_TRAILING_ZEROS = re.compile(r"(?:\.|(\.\d*[1-9]))0+(?=\x1f|$)")
_EXPONENT = re.compile(r"(?<![\w.])\d+(?:\.\d+)?[eE][-+]?0?\d\d?(?![\w.])")
_HAS_EXPONENT = re.compile(r"[eE][-+]?\d").search
_IS_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?").fullmatch

csv.field_size_limit(_LONGEST_LINE)


def lines(path: Path) -> Iterator[str]:
    """Line ends, blank lines and a BOM do not count."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        yield from (
            line.rstrip(" \n") for line in iter(partial(file.readline, _LONGEST_LINE), "") if line.strip()
        )


def as_texts(rows: Iterable[list[str]]) -> Iterator[str]:
    """Of each row that is not empty. The decimal mark, trailing zeros and exponents do not count."""
    for cells in rows:
        text = "\x1f".join(map(str.strip, cells)).rstrip("\x1f").replace(",", ".")
        if _HAS_EXPONENT(text):
            text = _EXPONENT.sub(lambda number: format(Decimal(number[0]), "f"), text)
        if text:
            yield _TRAILING_ZEROS.sub(r"\1", text)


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


def ids_among(names: list[str]) -> list[int]:
    """The places of the ids. What pandas and spreadsheets put first is an input further right."""
    counters = ("", "index") if "col" in names or "column" in names else ("", "index", "row")
    leading = len(list(takewhile(counters.__contains__, names)))
    return [at for at, name in enumerate(names) if at < leading or name in ("id", "row_id", "unnamed: 0")]


class _Header(NamedTuple):
    """`end` is the number of lines before the rows."""

    names: list[str]
    separator: str
    end: int

    @property
    def width(self) -> int:
        return len(list(filter(None, self.names)))


def _as_header(top: list[str], at: int, usual: str) -> _Header:
    # Of the line's own marks, the one in most lines, and then the one that is least often inside a cell.
    marks = [mark for mark in "\t;|," if mark in top[at]]
    separator = max(marks, key=lambda mark: sum(mark in line for line in top[at:]), default=usual)
    names = [cell.strip().lower() for cell in _cells(top[at], separator)]
    while names[1:] and not names[-1]:
        names.pop()
    return _Header(names, separator, at + 1)


def _uncommented(path: Path) -> Iterator[str]:
    return dropwhile(lambda line: line.startswith("# "), lines(path))


def _header(path: Path) -> _Header:
    """The first line, unless it is a title: one that has fewer cells than a line soon after it."""
    usual = "\t" if path.suffix.lower() == ".tsv" else ","
    top = list(islice(_uncommented(path), _LATEST_HEADER)) or [usual]
    if ids_among((first := _as_header(top, 0, usual)).names):
        return first
    wider = []
    for at in range(1, len(top)):
        if top[at - 1].count('"') % 2:  # After an open quote, a line may be the inside of a cell.
            break
        if (later := _as_header(top, at, usual)).width > first.width:
            wider.append(later)
    headers = [each for each in wider if ids_among(each.names)]
    headers += [each for each in wider if first.width == 1 and each.separator == usual]
    if headers:
        return headers[0]
    # A first line of words is left out, even though it may be a row.
    return first._replace(end=0) if any(map(_IS_NUMBER, first.names)) else first


class Table:
    """`fields` are the names of its columns, less the id."""

    def __init__(self, path: Path, *, with_id: bool) -> None:
        self._path, self._header = path, _header(path)
        ids = ids_among(names := self._header.names)
        self._order = [at for at in range(len(names)) if with_id or at not in ids]
        # An id shows that the names are no row's values.
        if ids:
            self._order.sort(key=names.__getitem__)
        self.fields = frozenset(names[at] for at in self._order) - {""}

    def _rows(self) -> Iterator[list[str]]:
        """Each has a cell for every name, and perhaps more."""
        names, separator, end = self._header
        for row in _records(islice(_uncommented(self._path), end, None), separator):
            yield row + [""] * (len(names) - len(row))

    def items(self) -> Iterator[str]:
        width = len(self._header.names)
        return as_texts([row[at] for at in self._order] + row[width:] for row in self._rows())

    def only(self, fields: Collection[str]) -> Iterator[str]:
        """Each row's values of these fields, which can be compared with the same of another table."""
        order = [self._header.names.index(name) for name in sorted(fields)]
        return as_texts([row[at] for at in order] for row in self._rows())
