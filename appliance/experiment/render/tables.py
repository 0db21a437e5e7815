"""Tables and quotations for a terminal, safe to show whatever their cells hold."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from appliance.core.text import printable

# No cell is wrapped or cut, so that ids can be copied and each row stays one line.
_UNBOUNDED = 1 << 24


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    """One indented line for each row, with the columns aligned."""
    grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    lines = Console(width=_UNBOUNDED).render_lines(grid, pad=False) if grid.rows else []
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def quoted(whose: str, text: str) -> Iterator[str]:
    """Someone else's words, with every line marked as theirs."""
    return (f"  {whose} | {printable(line)}" for line in text.splitlines())
