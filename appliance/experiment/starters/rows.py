"""Reading a CSV file. `climb init` writes this into each program that imports it."""

import csv
import math
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

Parse = Callable[[str], Any]


def word(cell: str) -> str:
    """An id or a class. Spreadsheets and pandas write 1 as 1.0."""
    if cell in ("", "#N/A") or re.search("[\r\n\ufffd]", cell):
        raise ValueError("is missing, is not UTF-8, or has a quote left open")
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", cell)


def number(cell: str) -> float:
    """With a decimal point or a decimal comma. 1,234 could mean either of two numbers."""
    plain = re.fullmatch(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?", cell)
    if not plain or re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        raise ValueError("should be a number such as 1234.5")
    if not math.isfinite(value := float(cell.replace(",", "."))):
        raise ValueError("is too large")
    return value


def read_rows(
    path: str, columns: dict[str, Parse], complain: Callable[[str], object] = sys.exit
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's place in the file, and its values. What cannot be read goes to `complain` instead."""
    with open(path, newline="", encoding="utf-8-sig", errors="replace") as file:
        delimiter = max(",;\t", key=next(filter(str.strip, file), "").count)
        file.seek(0)
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        rows = filter(any, ([cell.strip() for cell in row] for row in reader))
        try:
            header = [name.lower() for name in next(rows, [])]
            if any(header.count(name.lower()) != 1 for name in columns):
                raise csv.Error(f"the header should name {list(columns)} once, in UTF-8, not {header!r:.200}")
            for row in rows:
                place, cells = f"{path}, line {reader.line_num}", dict(zip(header, row, strict=False))
                if any(row[len(header) :]):
                    complain(f"{place}: {row!r:.200} has more cells than the header")
                    continue
                values = {}
                for name, parse in columns.items():
                    try:
                        values[name] = parse(cell := cells.get(name.lower(), ""))
                    except ValueError as error:
                        complain(f"{place}: the {name} {cell[:60]!r} {error}")
                if len(values) == len(columns):
                    yield place, values
        except csv.Error as error:
            complain(f"{path}, line {reader.line_num}: {error}")
