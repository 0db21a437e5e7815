"""Two versions of a text file as the lines of a report's diff."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from appliance.core.diff import hunks

MAX_LINE_CHARACTERS = 400
_CONTEXT_LINES, _CONTEXT_CHARACTERS = 2, 80


@dataclass(frozen=True)
class Line:
    kind: Literal["hunk", "same", "removed", "added"]
    text: str


def lines_of(data: bytes) -> list[str]:
    """Raises ValueError unless it is text."""
    if b"\0" in data:
        raise ValueError("it holds a NUL")
    text = data.decode("utf-8-sig").replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _cut(line: str, other: str = "") -> str:
    """A long line is shown from just before where it parts from `other`."""
    if len(line) > MAX_LINE_CHARACTERS:
        if (start := len(os.path.commonprefix([line, other])) - _CONTEXT_CHARACTERS) > 0:  # noqa: RUF071
            line = "…" + line[start:]
        if (more := len(line) - MAX_LINE_CHARACTERS) > 0:
            line = f"{line[:MAX_LINE_CHARACTERS]}… ({more} more characters)"
    return line.expandtabs(4)


def diff_lines(old: list[str], new: list[str]) -> Iterator[Line]:
    for hunk in hunks(old, new, _CONTEXT_LINES):
        yield Line("hunk", f"line {hunk[0].new.start + 1}")
        for span in hunk:
            before, after = old[span.old], new[span.new]
            if not span.is_changed:
                yield from (Line("same", _cut(line)) for line in before)
                continue
            yield from (Line("removed", _cut(line, *after[n : n + 1])) for n, line in enumerate(before))
            yield from (Line("added", _cut(line, *before[n : n + 1])) for n, line in enumerate(after))
