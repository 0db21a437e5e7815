"""Untrusted text, made safe to show."""

import unicodedata
from collections.abc import Sequence

# Letters and marks that draw nothing, which `isprintable` lets through.
_INVISIBLE = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0")


def _is_visible(char: str) -> bool:
    if char.isascii():
        return char.isprintable()
    return char.isprintable() and char not in _INVISIBLE and "VARIATION SEL" not in unicodedata.name(char, "")


def printable(text: str) -> str:
    """`text` on one line, spelling out each character that could move the cursor, reorder or hide text."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(char if _is_visible(char) else char.encode("unicode_escape").decode() for char in text)


def some(items: Sequence[str], limit: int) -> str:
    """The first `limit` items, and a count of the rest."""
    return ", ".join(items[:limit]) + (f" and {len(items) - limit} more" if len(items) > limit else "")
