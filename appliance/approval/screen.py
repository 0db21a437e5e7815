"""Lay untrusted text out so that it cannot pass for the review's own words.

Only the review writes in the left margin. Everything else is spelled out by `printable` and wrapped here,
never by the terminal, so each row of it starts behind that margin.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator

from appliance.core import text as words
from appliance.core.text import printable

MIN_WIDTH = 40
_LABEL = 9
# Real scripts stack up to three marks on a letter. A taller pile paints over the rows above and below.
_MAX_MARKS = 3
# The submitter and file names are the summary's only free text, and spelled out one could fill a screen.
LONGEST_NAME = 70


def spell(text: str) -> str:
    """`printable`, with a byte that was not UTF-8 as `\\xNN` and with no tall pile of combining marks."""
    if text.isascii():
        return printable(text)
    parts, marks = [], 0
    for char in text:
        marks = marks + 1 if unicodedata.category(char) in ("Mn", "Me") else 0
        if "\udc80" <= char <= "\udcff":
            parts.append(f"\\x{ord(char) - 0xDC00:02x}")
        else:
            parts.append(char.encode("unicode_escape").decode() if marks > _MAX_MARKS else printable(char))
    return "".join(parts)


def quote(word: str) -> str:
    """A name or argument, as a JSON string unless it is plain, so that it cannot pass for two or for none."""
    return word if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII) else json.dumps(word, ensure_ascii=False)


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def some(names: list[str]) -> str:
    """The first few names, each cut to a length that cannot flood the summary, and a count of the rest."""
    shown = [
        name if len(name) <= LONGEST_NAME else f"...{name[-LONGEST_NAME:]}" for name in map(spell, names)
    ]
    return words.some(shown, 5)


def submitter(name: str, *, full: bool) -> str:
    name = spell(quote(name))
    return name if full or len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]} (the rest is NOT SHOWN)"


def wrap(text: str, room: int, *, at_spaces: bool = False) -> Iterator[str]:
    """Pieces of at most `room` cells. Terminals disagree on widths beyond ASCII, so those all count as 2."""
    start = 0
    while True:
        end = min(start + room, len(text))
        if not text[start:end].isascii():
            cells = 0
            for index in range(start, end):
                cells += 1 if text[index].isascii() else 2
                if cells > room:
                    end = index
                    break
        if at_spaces and end < len(text):
            end = text.rfind(" ", start + 1, end) + 1 or end
        yield text[start:end]
        if (start := end) >= len(text):
            return


class Screen:
    def __init__(self, width: int) -> None:
        self.width = max(width, MIN_WIDTH)

    def heading(self, text: str) -> list[str]:
        first, *rest = wrap(spell(text), self.width - 4, at_spaces=True)
        return ["", f"== {first}", *(f"=.. {piece}" for piece in rest)]

    def fact(self, label: str, text: str) -> list[str]:
        """One of the review's own labels, and a value that anyone may have chosen."""
        margin = max(_LABEL, len(label) + 1)
        first, *rest = wrap(spell(text), self.width - margin, at_spaces=True)
        rows = [f"{label:<{margin}}{first}", *(" " * margin + piece for piece in rest)]
        return [row.rstrip() for row in rows]

    def part(self, title: str, facts: Iterable[tuple[str, str]]) -> Iterator[str]:
        yield from self.heading(title)
        for label, text in facts:
            yield from self.fact(label, text)

    @staticmethod
    def is_suspect(line: str) -> bool:
        """Whether a line holds something to spell out, other than tabs and an LF or CRLF at its end."""
        plain = (line[:-2] if line.endswith("\r\n") else line.removesuffix("\n")).replace("\t", "")
        return spell(plain) != plain

    def aside(self, mark: str, text: str) -> Iterator[str]:
        """The review's own words among a file's lines. They stand behind a `:`, which no line of it can."""
        margin = f"{mark}      : "
        return (margin + piece for piece in wrap(text, self.width - len(margin), at_spaces=True))

    def content(self, mark: str, number: int | str, line: str) -> Iterator[str]:
        """One line of a file. A `!` for its bar tells a spelled-out character from a typed backslash."""
        bar = "!" if self.is_suspect(line) else "|"
        margin = f"{mark}{number:>5} {bar} "
        for piece in wrap(spell(line.removesuffix("\n").expandtabs()), self.width - len(margin)):
            yield margin + piece
            margin = f"{mark}{'...':>{len(margin) - 4}} {bar} "
