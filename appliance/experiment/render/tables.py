"""Tables and quotations for a terminal, safe to show whatever their cells hold."""

from collections.abc import Iterable, Iterator, Sequence

from appliance.client.tables import table_lines
from appliance.core.text import printable


def table(rows: Iterable[Sequence[str]]) -> list[str]:
    """One indented line for each row, with the columns aligned."""
    return [f"  {line}".rstrip() for line in table_lines(rows)]


def quoted(whose: str, text: str) -> Iterator[str]:
    """Someone else's words, with every line marked as theirs."""
    return (f"  {whose} | {printable(line)}" for line in text.splitlines())
