"""Tables on stdout."""

from collections.abc import Iterable, Sequence


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, under any headings. Cells are plain text, and a row is never wrapped or cut."""
    from appliance.client.tables import table_lines  # Rich is slow to load.

    for line in table_lines([headings, *rows] if any(headings) else rows):
        print(line)
