"""Keep a reply within 10,000 bytes: measure it, page its long lists, and shorten what is still too long."""

import bisect
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

Result = dict[str, Any]
_Item = TypeVar("_Item")

# Some clients cut the middle out of a longer reply. Pictures do not count, and have limits of their own.
REPLY_BYTES = 10_000
# What the protocol's own fields leave of that.
ROOM = REPLY_BYTES - 600
# For the words that say how to get the rest.
_HINT_BYTES = 600
_LEAST_PAGE_BYTES, _LEAST_FIELD_BYTES = 3000, 120


class _Page(list[Any]):
    """Rows that an offset counts, so that none of them may be dropped."""


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()


def cost(value: object) -> int:
    """The bytes that a value takes in a message, where the reply's JSON is itself a JSON string."""
    return len(to_json(to_json(value)).encode()) - 2


def present(**fields: object) -> Result:
    """Those of the fields that have something to say."""
    return {name: value for name, value in fields.items() if value}


def most_that_fit(limit: int, room: int, make: Callable[[int], object]) -> int:
    """The largest count, from 0 to `limit`, for which `make(count)` fits in `room`."""
    return bisect.bisect_right(range(1, limit + 1), room, key=lambda count: cost(make(count)))


def first_that_fit(items: Iterable[_Item], room: int) -> list[_Item]:
    listed = []
    for item in items:
        if (room := room - cost(item) - 1) < 1:
            break
        listed.append(item)
    return listed


def paged(
    head: Result,
    name: str,
    items: Sequence[_Item],
    offset: int,
    tool: str,
    describe: Callable[[_Item], object],
) -> Result:
    """`head` with a page of `items`, which start at `offset`, and the call of `tool` that gets the next."""
    room = max(_LEAST_PAGE_BYTES, ROOM - _HINT_BYTES - cost(head))
    # A first row that is too long by itself is left for `shorten`.
    rows = _Page(first_that_fit(map(describe, items), room)) or list(map(describe, items[:1]))
    left, end = len(items) - len(rows), offset + len(rows)
    page = {name: rows, f"{name}_not_listed": left, "next_offset": end if left else None}
    return head | page | present(next_page=left and f"Call {tool} with offset={end} for more {name}.")


def cut_text(text: str, room: int) -> str:
    """All of a text, or its start and its end."""

    def ends(count: int) -> str:
        return f"{text[:count]}[{len(text) - 2 * count} characters left out]{text[len(text) - count :]}"

    return text if cost(text) <= room else ends(most_that_fit(min(room, len(text) // 2), room, ends))


def _cut_fields(fields: Result, room: int) -> Result:
    """As many fields as have room for a little each. Short ones stay whole, and long ones share the rest."""
    costs, least = {name: cost(value) for name, value in fields.items()}, {}
    for name, value in fields.items():
        size = costs[name] if isinstance(value, _Page) else min(costs[name], _LEAST_FIELD_BYTES)
        if (needed := cost(name) + size + 2) >= room:
            break
        least[name], room = size, room - needed
    kept = {}
    for done, name in enumerate(sorted(least, key=lambda name: costs[name] - least[name])):
        kept[name] = _cut(fields[name], least[name] + (room - 1) // (len(least) - done))
        room -= cost(kept[name]) - least[name]
    return {name: kept[name] for name in least}


def _cut(value: Any, room: int) -> Any:
    if cost(value) <= room:
        return value
    if isinstance(value, str):
        return cut_text(value, room)
    if isinstance(value, dict):
        return _cut_fields(value, room)
    return first_that_fit(value, room) or [_cut(value[0], room - 2)]


def shorten(result: Result, reply_id: str) -> Result:
    """A result that is longer than `ROOM`, with its longest fields cut short and named in `shortened`."""
    kept = _cut_fields(result, ROOM - _HINT_BYTES)
    fields = [name for name in result if kept.get(name) != result[name]]
    how = f"Call read_reply with reply_id={reply_id!r} and path={to_json(fields[:1])} for all of a field."
    return kept | {"shortened": {"fields": fields, "reply_id": reply_id, "next": how}}
