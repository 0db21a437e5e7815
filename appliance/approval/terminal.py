"""Printing a review, and asking the operator."""

import os
import sys
from collections.abc import Iterable

from appliance.approval.screen import spell
from appliance.core.codes import ApplianceError

# Chosen by a row's first characters, which are always the review's own.
_COLOURS = {"+": "32", "-": "31", "==": "1", "WARNING": "1;33", "CUT": "1;33"}


class Declined(ApplianceError):
    """The operator did not sign. With `stop`, they want to see no further request either."""

    def __init__(self, message: str, *, stop: bool = False) -> None:
        super().__init__(message)
        self.stop = stop


def print_rows(rows: Iterable[str]) -> None:
    coloured = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
    for row in rows:
        colour = next((colour for start, colour in _COLOURS.items() if row.startswith(start)), None)
        print(f"\x1b[{colour}m{row}\x1b[0m" if coloured and colour else row, file=sys.stderr)


def tell(*lines: str) -> None:
    """Write lines to stderr. Each may quote anything."""
    print(*map(spell, lines), sep="\n", file=sys.stderr, flush=True)


def tell_error(error: Exception) -> None:
    """Report a fault that does not end the command."""
    first, *rest = str(error).split("\n")
    tell(f"error: {first}", *(f"  {line}" for line in rest))


def prompt(question: str) -> str:
    print(question, end=" ", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise Declined("nothing was signed", stop=True)
    return line.strip()
