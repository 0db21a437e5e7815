"""Where the items of a JSON file are: in its arrays, in the rows of its columns, or under their ids."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# An object is read as rows, or as keyed by its items' ids, only if that gives more items than this.
_FEW, _FEW_FIELDS = 10, 30
_LONGEST_KEY = 64
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
# Such a member numbers the items, or is what pandas says of a table's columns.
_IDS, _SCHEMA = ("id", "ids", "index"), "schema"

# It gives a list's items, as often as it is called.
Reader = Callable[[], Iterable[Any]]


def _first(values: Iterable[Any]) -> Any:
    values = values.values() if isinstance(values, dict) else values
    return next((each for each in values if each is not None), None)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | dict)


def _is_numbered(value: Any) -> bool:
    return isinstance(value, dict) and all(map(str.isdigit, value))


def _as_columns(members: dict[str, Any]) -> dict[str, list[Any]]:
    """The members, if they are like {"x": [1, 2], "y": [3, 4]}, or have an object for each column."""
    parts, words = list(members.values()), re.findall("[a-z]+", " ".join(members).lower())
    if len(parts) < 2 or len(parts[0]) <= _FEW or len(_SPLITS.intersection(words)) > 1:
        return {}
    if all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        if _is_numbered(members) and not _is_numbered(parts[0]):
            return {}
        return {name: [part[key] for key in parts[0]] for name, part in members.items()}
    return members if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts) else {}


def _objects(names: Iterable[Any], rows: Iterable[Iterable[Any]]) -> Iterator[dict[str, Any]]:
    names = list(map(str, names))
    return (dict(zip(names, row, strict=False)) for row in rows)


def _is_keyed(value: dict[str, Any]) -> bool:
    """Whether each member may be an item. A few plain values are more likely fields, or settings."""
    members = list(value.values())
    if len(members) <= (_FEW if all(map(_is_nested, members)) else _FEW_FIELDS) or "id" in value:
        return False
    return _is_numbered(value) or not _is_numbered(members[0])


def _is_list_of_items(member: Any) -> bool:
    """Unlike a vector of numbers."""
    return isinstance(member, list) and not isinstance(_first(member), int | float)


def arrays(value: Any, keys: str = "", *, with_id: bool) -> Iterator[tuple[str, Reader]]:
    """Each list of items, with the keys that lead to it, as in "/data/test".

    An object that could hold its items in two ways is read in both.
    """
    match value:
        # A table that pandas wrote as `split`.
        case {"columns": list(names), "data": list(rows)} if all(isinstance(row, list) for row in rows):
            yield keys, lambda: _objects(names, rows)
        case dict():
            yield from _in_object(value, keys, with_id=with_id)
        case _:
            yield keys, lambda: value if isinstance(value, list) else [value]


def _in_object(value: dict[str, Any], keys: str, *, with_id: bool) -> Iterator[tuple[str, Reader]]:
    nested = {key: each for key, each in value.items() if _is_nested(each) and key != _SCHEMA}
    ids = {key for key, each in nested.items() if key.lower() in _IDS and not _is_nested(_first(each))}
    kept = [key for key in nested if with_id or key not in ids]
    if is_keyed := _is_keyed(value):
        yield keys, lambda: map(list, value.items()) if with_id else value.values()
    elif not all(map(_is_nested, value.values())):
        # With plain values of its own it may be one item, as where each has a file.
        yield keys, lambda: [value]
    if columns := _as_columns(nested):
        yield keys, lambda: _objects(kept, zip(*(columns[key] for key in kept), strict=True))
        # Arrays that hold only texts or objects may as well be separate lists.
        if ids or any(isinstance(_first(each), int | float) for each in columns.values()):
            return
    for key in kept:
        if not is_keyed or _is_list_of_items(nested[key]):
            yield from arrays(nested[key], f"{keys}/{key[:_LONGEST_KEY]}", with_id=with_id)
