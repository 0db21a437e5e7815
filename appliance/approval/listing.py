"""The cells of the table of pending requests."""

from collections.abc import Collection, Iterator, Sequence

from appliance.approval.screen import quote, spell, wrap
from appliance.client.views import Pending
from appliance.core.units import format_duration

_SUBMITTER_CELLS, _MIN_TEXT_CELLS, _GAP = 20, 30, 2


def _cut(text: str, room: int) -> str:
    first, *rest = wrap(spell(text), room - 3)
    return f"{first}..." if rest else first


def _facts(request: Pending) -> list[str]:
    age = format_duration(request.age_seconds).split()[0]
    return [
        request.id,
        request.kind,
        spell(request.route),
        age,
        _cut(quote(request.submitter), _SUBMITTER_CELLS),
    ]


def pending_rows(requests: Sequence[Pending], signed: Collection[str], width: int) -> Iterator[list[str]]:
    """A row for each request, with the agent's words cut to fit, and then rows for any notes on it.

    `signed` are the ids for which a receipt waits.
    """
    facts = [_facts(request) for request in requests]
    taken = sum(max(map(len, column)) + _GAP for column in zip(*facts, strict=True))
    room = max(width - taken, _MIN_TEXT_CELLS)
    for request, cells in zip(requests, facts, strict=True):
        is_held = request.kind == "release"
        yield [
            *cells,
            f"held for `appliance release {request.id}`" if is_held else _cut(quote(request.text), room),
        ]
        notes = [request.problem, "a receipt for it waits to be checked" if request.id in signed else None]
        for note in filter(None, notes):
            for number, piece in enumerate(wrap(spell(note), room, at_spaces=True)):
                yield ["", "", "", "", "" if number else "note:", piece]
