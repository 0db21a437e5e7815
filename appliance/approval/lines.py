"""The lines of a file as a review shows them, alone or as a diff. Nothing here knows a screen."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, TextIO

from appliance.approval.screen import count
from appliance.core.diff import hunks

_CONTEXT_LINES = 3
# A longer line comes in pieces, so that a review which is cut short need not handle all of it.
_MAX_CHARACTERS = 1 << 16


@dataclass(frozen=True)
class Line:
    """`source` and `meta` are a job's text. A `heading` or a `fold` is the review's own words."""

    text: str
    kind: Literal["source", "meta", "heading", "fold"] = "source"
    number: int = 0
    mark: Literal[" ", "+", "-"] = " "
    # What a diff compares in place of the text, where the same text can mean something else.
    key: tuple[str, ...] = ()


def numbered(source: str | TextIO) -> Iterator[Line]:
    """Break wherever any language ends a line: Python does at a lone CR, and JavaScript at U+2028."""
    file = io.StringIO(source, newline="") if isinstance(source, str) else source
    number = 1
    while chunk := file.readline(_MAX_CHARACTERS):
        for text in chunk.splitlines(keepends=True):
            yield Line(text, number=number)
            number += text.endswith("\n")


def _folded(lines: list[Line]) -> list[Line]:
    return [Line(count(len(lines), "unchanged line"), "fold")] if lines else []


def _skipped(lines: list[Line], following: Line | None) -> list[Line]:
    """Unchanged lines, folded but for the heading that the `following` line stands under."""
    headings = [place for place, line in enumerate(lines) if line.kind == "heading"]
    if not headings or (following and following.kind == "heading"):
        return _folded(lines)
    return [*_folded(lines[: headings[-1]]), lines[headings[-1]], *_folded(lines[headings[-1] + 1 :])]


def compared(old: list[Line], new: list[Line]) -> list[Line]:
    """The removed and added lines with those around them, and a fold for each run of the rest."""
    old_keys, new_keys = ([line.key or line.text for line in side] for side in (old, new))
    shown: list[Line] = []
    seen = 0
    for hunk in hunks(old_keys, new_keys, _CONTEXT_LINES):
        start = hunk[0].new.start
        shown += _skipped(new[seen:start], new[start] if start < len(new) else None)
        for span in hunk:
            if span.is_changed:
                shown += [replace(line, mark="-") for line in old[span.old]]
            shown += [replace(line, mark="+" if span.is_changed else " ") for line in new[span.new]]
        seen = hunk[-1].new.stop
    return shown + _folded(new[seen:])
