"""Two versions of a text file as the lines of a diff, in bounded time and space."""

import difflib
import itertools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeVar

MAX_LINE_CHARACTERS = 400
_CONTEXT_LINES, _CONTEXT_CHARACTERS = 2, 80
_MAX_COMPARISONS = 5_000_000

_Text = TypeVar("_Text", bound=str | bytes)


@dataclass(frozen=True)
class Line:
    kind: Literal["hunk", "same", "removed", "added"]
    text: str


class Allowance:
    """The comparisons that are left to all the diffs that share it."""

    def __init__(self, comparisons: int | None = None) -> None:
        self.left = _MAX_COMPARISONS if comparisons is None else comparisons


class BoundedMatcher(difflib.SequenceMatcher[_Text]):
    """Crafted lines take `difflib` cubic time. Past its allowance, this leaves the rest unmatched."""

    def __init__(self, old: list[_Text], new: list[_Text], allowance: Allowance) -> None:
        super().__init__(None, old, new)
        # `difflib` looks at each old line, and at every place where `b2j` has it among the new ones.
        costs = (1 + len(self.b2j.get(line, ())) for line in old)  # type: ignore[attr-defined]
        self._cost_before = [0, *itertools.accumulate(costs)]
        self._allowance = allowance

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        if (cost := self._cost_before[ahi or 0] - self._cost_before[alo]) > self._allowance.left:
            return difflib.Match(alo, blo, 0)
        self._allowance.left -= cost
        return super().find_longest_match(alo, ahi, blo, bhi)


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


def diff_lines(old: list[str], new: list[str], allowance: Allowance | None = None) -> Iterator[Line]:
    for hunk in BoundedMatcher(old, new, allowance or Allowance()).get_grouped_opcodes(_CONTEXT_LINES):
        yield Line("hunk", f"line {hunk[0][3] + 1}")
        for tag, old_start, old_end, new_start, new_end in hunk:
            before, after = old[old_start:old_end], new[new_start:new_end]
            if tag == "equal":
                yield from (Line("same", _cut(line)) for line in before)
                continue
            yield from (Line("removed", _cut(line, *after[n : n + 1])) for n, line in enumerate(before))
            yield from (Line("added", _cut(line, *before[n : n + 1])) for n, line in enumerate(after))
