"""Where the items of a JSON file are: in its arrays, in the rows of its columns, or under their ids."""

import re
from collections.abc import Iterator
from typing import Any

# An object is read as rows, or as keyed by its items' ids, only if that gives more items than this.
_FEW = 10
_LONGEST_KEY = 64
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
# The last three are what pandas writes beside a table's rows.
_NO_ITEMS = ("id", "ids", "index", "columns", "schema")


def _first(value: Any) -> Any:
    return next(iter(value.values() if isinstance(value, dict) else value), None)


def _rows(members: dict[str, Any], has_id: bool) -> list[dict[str, Any]]:
    """Of columns such as {"x": [1, 2], "y": [3, 4]}, or the same with an object for each column."""
    parts, words = list(members.values()), re.findall("[a-z]+", " ".join(members).lower())
    if len(parts) + has_id < 2 or len(_SPLITS.intersection(words)) > 1:
        return []
    if all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        columns = [[part[key] for key in parts[0]] for part in parts]
    elif all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        columns = parts
    else:
        return []
    # Arrays of texts or of objects may as well be separate lists, and their elements tell items apart.
    if has_id or any(isinstance(_first(column), int | float | None) for column in columns):
        return [dict(zip(members, row, strict=True)) for row in zip(*columns, strict=True)]
    return []


def _is_one_item(member: Any) -> bool:
    """An array is one item only if it is a vector of numbers."""
    return not isinstance(member, list) or isinstance(_first(member), int | float | None)


def arrays(value: Any, keys: str = "") -> Iterator[tuple[str, list[Any]]]:
    """Each list of items, with the keys that lead to it, as in "/data/test"."""
    if not isinstance(value, dict):
        yield keys, value if isinstance(value, list) else [value]
        return
    members = {key: each for key, each in value.items() if key.lower() not in _NO_ITEMS}
    ids = [each for key, each in value.items() if key.lower() in ("id", "ids")]
    # With values of its own it may be one item, as where each has a file, or only hold the items.
    if not all(isinstance(each, list | dict) for each in members.values()):
        yield keys, [value]
    # A grid of values may have its items either way round, and is then read both ways.
    readings = [_rows(members, any(isinstance(each, list | dict) for each in ids))]
    if not ids and all(map(_is_one_item, members.values())):
        readings.append(list(members.values()))
    if readings := [each for each in readings if len(each) > _FEW]:
        yield from ((keys, each) for each in readings)
        return
    for key, each in members.items():
        if isinstance(each, list | dict):
            yield from arrays(each, f"{keys}/{key[:_LONGEST_KEY]}")
