"""A data set as items: a table's rows less their id, a JSON array's elements, lines of text, or whole files.

Line ends, blank lines, a BOM, quoting, the order of named columns and a number's trailing zeros do not count.
"""

import csv
import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from appliance.climb.overlap import Fingerprint
from appliance.home.files import digest_file

MOST_NAMED = 5
# A longer line counts as several, and a larger JSON file is taken by its lines.
_LONGEST_LINE, _LARGEST_JSON = 1 << 20, 32 << 20
# What a file browser leaves behind is no item.
_STRAY = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")
_TRAILING_ZEROS = re.compile(r"\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)")
# The second is the name that pandas gives a table's index.
_ID_COLUMNS = ("id", "")


def _files(folder: Path, shared: Sequence[str]) -> list[str]:
    """Those of `inputs/` that are not shared, or else those of `labels/`. A shared path may name its part."""
    names = tuple(os.path.normpath(name) + "/" for name in shared)
    for part in ("inputs", "labels"):
        found = (
            Path(top, name).relative_to(folder / part).as_posix()
            for top, _, files in os.walk(folder / part)
            for name in files
            if not _STRAY.fullmatch(name)
        )
        kept = [
            path
            for path in found
            if not (f"{path}/".startswith(names) or f"{part}/{path}/".startswith(names))
        ]
        if kept:
            return sorted(f"{part}/{path}" for path in kept)
    return []


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        yield from filter(None, map(str.rstrip, iter(partial(file.readline, _LONGEST_LINE), "")))


def _rows(path: Path) -> Iterator[str]:
    """The separator is the one under which the header has an id. With none, the rows are taken as lines."""
    header = next(lines := _lines(path), "")
    for separator in ",;\t|":
        names = [name.strip().lower() for name in next(csv.reader([header], delimiter=separator), [])]
        if set(names) & {*_ID_COLUMNS}:
            order = sorted(
                (at for at, name in enumerate(names) if name not in _ID_COLUMNS), key=names.__getitem__
            )
            rows = csv.reader(lines, delimiter=separator)
            lines = ("\x1f".join([row[at].strip() for at in order if at < len(row)]) for row in rows)
            break
    for line in lines:
        if line.strip("\x1f,;"):
            yield _TRAILING_ZEROS.sub(r"\1", line.replace(",", "."))


def _less_id(value: Any) -> str:
    if isinstance(value, dict):
        value = {key: inner for key, inner in value.items() if key.lower() != "id"}
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def _json_lines(path: Path) -> Iterator[str]:
    return map(_less_id, map(json.loads, _lines(path)))


def _elements(path: Path) -> Iterator[str]:
    """Of the file's array, or of the arrays in its object."""
    arrays: list[Any] = []
    if path.stat().st_size <= _LARGEST_JSON:
        with suppress(ValueError):
            value = json.loads(path.read_bytes())
            arrays = [
                each
                for each in (value.values() if isinstance(value, dict) else [value])
                if type(each) is list
            ]
    return (_less_id(element) for array in arrays for element in array) if arrays else _lines(path)


_SPLITTERS: dict[str, Callable[[Path], Iterator[str]]] = {
    ".csv": _rows,
    ".tsv": _rows,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _elements,
}


def _hashes(folder: Path, name: str, salt: bytes, unsplit: list[str]) -> Iterator[int]:
    """Of one file's items. If it is binary, damaged or one line, its name is added to `unsplit`."""

    def hashed(item: str) -> int:
        data = unicodedata.normalize("NFC", item).encode(errors="backslashreplace")
        return int.from_bytes(hashlib.blake2b(data, digest_size=8, salt=salt[:16]).digest())

    path, count = folder / name, 0
    with path.open("rb") as file:
        is_whole = b"\0" in file.read(8192)
    try:
        for item in () if is_whole else _SPLITTERS.get(path.suffix.lower(), _lines)(path):
            count += 1
            yield hashed(item)
    except (csv.Error, ValueError, RecursionError):
        # From the fault on, the file is taken by its lines.
        yield from (hashed(line) for number, line in enumerate(_lines(path)) if number >= count)
        count = 1
    if is_whole:
        yield hashed(digest_file(path))
    if is_whole or count == 1:
        unsplit.append(name)


def fingerprint(folder: Path, shared: Sequence[str], salt: bytes) -> Fingerprint:
    """Of the data set in `folder`, less the `shared` paths. Only those of one `salt` can be compared."""
    unsplit: list[str] = []
    found = Fingerprint.of(
        each for name in _files(folder, shared) for each in _hashes(folder, name, salt, unsplit)
    )
    return found.model_copy(update={"unsplit": tuple(unsplit[:MOST_NAMED]), "unsplit_count": len(unsplit)})


def files_holding(folder: Path, shared: Sequence[str], salt: bytes, hashes: Collection[int]) -> list[str]:
    """The files of the data set that hold any of these items, those with the most first."""
    counts = {
        name: sum(each in hashes for each in _hashes(folder, name, salt, []))
        for name in _files(folder, shared)
    }
    return sorted(filter(counts.__getitem__, counts), key=counts.__getitem__, reverse=True)
