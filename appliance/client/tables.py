"""Aligned columns for a terminal or a pipe, safe to show whatever their cells hold."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from appliance.core.text import printable

# No cell is wrapped or cut, so that ids can be copied and each row stays one line.
_UNBOUNDED = 1 << 24


def table_lines(rows: Iterable[Sequence[object]]) -> list[str]:
    """One line for each row."""
    grid = Table.grid(padding=(0, 2, 0, 0))
    for row in rows:
        grid.add_row(*(Text(printable(str(cell))) for cell in row))
    lines = Console(width=_UNBOUNDED).render_lines(grid, pad=False) if grid.rows else []
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
