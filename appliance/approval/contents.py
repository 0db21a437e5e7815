"""The part of a review that shows text and files, and the count of what it leaves out."""

import sys
from collections.abc import Collection, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from appliance.approval.base import Base
from appliance.approval.kinds import Kind
from appliance.approval.screen import Screen, count, quote, some
from appliance.core.canonical import digest_bytes
from appliance.core.diff import hunks
from appliance.core.job import File, Job
from appliance.core.units import format_size

MAX_ROWS = 2000
MAX_ROWS_EACH = 400
MAX_ROWS_OF_DATA = 10
# A data file no larger than this is shown like any other.
SMALL_DATA_BYTES = 1 << 10
MAX_LISTED = 100
# A longer file is shown, not compared.
MAX_DIFF_BYTES = 256 << 10
MAX_DIFF_LINES = 4000
_CHUNK = 1 << 16
# Read and not imported, so that none of it runs where the key is.
_OWN_SCOREKIT = digest_bytes((Path(__file__).parents[1] / "scorekit" / "__init__.py").read_bytes())

# A mark (" ", "+", "-", or "@" for a run of unchanged lines), a line number and the line.
_Line = tuple[str, int, str]


@dataclass
class Omissions:
    """The files that were cut short or passed over, and counts of other things for the summary."""

    cut: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    binary: list[str] = field(default_factory=list)
    unopened: int = 0
    unlisted: int = 0
    candidates: int = 0
    spelled: int = 0
    foreign: dict[str, None] = field(default_factory=dict)

    def warnings(self) -> Iterator[str]:
        left_out = [
            (self.cut, f"the end of {some(self.cut)}"),
            (self.data, f"all but the head of {some(self.data)}"),
            (self.binary, f"{count(len(self.binary), 'binary file')}, {some(self.binary)}"),
            (self.unopened, f"the contents of {count(self.unopened, 'more file')}"),
            (self.unlisted, count(self.unlisted, "file name")),
            (self.candidates, count(self.candidates, "listed candidate")),
        ]
        if parts := [words for any_left_out, words in left_out if any_left_out]:
            yield f"NOT SHOWN: {'; '.join(parts)}. --full shows all text, and --show PATH any one file."
        if self.spelled:
            yield f"{count(self.spelled, 'line')} marked !: control or invisible characters."


def _numbered(chunks: Iterable[str]) -> Iterator[_Line]:
    """Break wherever any language ends a line: Python does at a lone CR, and JavaScript at U+2028."""
    number = 1
    for chunk in chunks:
        for line in chunk.splitlines(keepends=True):
            yield " ", number, line
            number += line.endswith("\n")


def _read(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        while chunk := file.readline(_CHUNK):
            yield chunk


def _diff(old_text: str, new_text: str) -> list[_Line] | None:
    old, new = list(_numbered([old_text])), list(_numbered([new_text]))
    if max(len(old), len(new)) > MAX_DIFF_LINES:
        return None
    lines: list[_Line] = []
    seen = 0
    for hunk in hunks([line[2] for line in old], [line[2] for line in new], 3):
        if hunk[0].new.start > seen:
            lines.append(("@", hunk[0].new.start - seen, ""))
        for span in hunk:
            if span.is_changed:
                lines += [("-", number, line) for _, number, line in old[span.old]]
            lines += [("+" if span.is_changed else " ", number, line) for _, number, line in new[span.new]]
        seen = hunk[-1].new.stop
    return [*lines, ("@", len(new) - seen, "")] if len(new) > seen else lines


class Contents:
    """With `full`, and for the paths in `show`, nothing is cut, skipped or compared."""

    def __init__(
        self,
        job: Job,
        folder: Path,
        kinds: dict[str, Kind],
        base: Base | None,
        screen: Screen,
        *,
        full: bool = False,
        show: Collection[str] = (),
    ) -> None:
        self.job, self.folder, self.base, self.screen = job, folder, base, screen
        self.kinds, self.full, self.show = kinds, full, show
        # What argv names comes first, then code, so that no other file can crowd them out.
        self.ordered = sorted(job.files, key=lambda file: get_args(Kind).index(kinds[file.path]))
        self.omitted = Omissions()
        self.old = {file.path: file for file in base.job.files} if base else {}
        self.removed = sorted(self.old.keys() - {file.path for file in job.files})
        self._rows_left = MAX_ROWS

    def change(self, file: File) -> str:
        if (old := self.old.get(file.path)) is None:
            return "new"
        if old.digest != file.digest:
            return "changed"
        return "same" if old == file else "mode"

    def size(self, file: File) -> int:
        return (self.folder / file.path).stat().st_size

    def _rows(self, name: str, lines: Iterable[_Line], most: int) -> Generator[str, None, bool]:
        """Yields at most `most` rows. Returns whether that was all of them."""
        for mark, number, line in lines:
            if mark == "@":
                yield f"       : {count(number, 'unchanged line')}"
                continue
            if mark != "-":
                self.omitted.spelled += self.screen.is_suspect(line)
                if not line.isascii():
                    self.omitted.foreign[name] = None
            for row in self.screen.content(mark, number, line):
                if most <= 0:
                    return False
                most -= 1
                self._rows_left -= 1
                yield row
        return True

    def text(self) -> Iterator[str]:
        text, old = self.job.text, self.base.job.text if self.base else ""
        if not text:
            return
        heading = f"Text on stdin, {format_size(len(text.encode()))}"
        lines = _numbered([text])
        # A short text says what the job is for, and is worth more whole than compared.
        comparable = old and not self.full and text.count("\n") > 20
        if comparable and max(len(old), len(text)) <= MAX_DIFF_BYTES and (diff := _diff(old, text)):
            heading, lines = f"{heading}, as a diff", iter(diff)
        yield from self.screen.heading(heading)
        if not (yield from self._rows("the text", lines, sys.maxsize if self.full else MAX_ROWS_EACH)):
            self.omitted.cut.append("the text")
            yield "CUT      the rest is NOT SHOWN"

    def _compared(self, file: File) -> list[_Line] | None:
        if not self.base or file.path not in self.old or self.size(file) > MAX_DIFF_BYTES:
            return None
        if (old := self.base.read(self.old[file.path], MAX_DIFF_BYTES)) is None:
            return None
        return _diff(old.decode(errors="surrogateescape"), "".join(_read(self.folder / file.path)))

    def _file(self, file: File, whole: bool) -> Iterator[str]:
        name, kind, size = quote(file.path), self.kinds[file.path], self.size(file)
        heading = f"File {name}, {format_size(size)}"
        if kind == "binary" and file.path not in self.show:
            self.omitted.binary.append(name)
            yield from self.screen.heading(f"{heading}: binary, NOT SHOWN")
            return
        if file.digest == _OWN_SCOREKIT and not whole:
            yield from self.screen.heading(f"{heading}: your own copy of scorekit")
            return
        is_large_data = kind == "data" and size > SMALL_DATA_BYTES
        if whole:
            most = sys.maxsize
        elif Path(file.path).name == "scorekit.py":
            most = MAX_ROWS  # Any other copy has room to be shown whole.
        elif kind == "named":
            most = MAX_ROWS_EACH
        else:
            most = min(MAX_ROWS_OF_DATA if is_large_data else MAX_ROWS_EACH, self._rows_left)
        diff = None if whole else self._compared(file)
        yield from self.screen.heading(f"{heading}, as a diff" if diff else heading)
        if (yield from self._rows(name, diff or _numbered(_read(self.folder / file.path)), most)):
            return
        if is_large_data:
            self.omitted.data.append(name)
            yield "CUT      only the head of this data file; the rest is NOT SHOWN"
        else:
            self.omitted.cut.append(name)
            yield "CUT      the rest is NOT SHOWN"

    def files(self, skip: str | None) -> Iterator[str]:
        """The contents of each new or changed file but `skip`. What argv names is opened past any limit."""
        opened = 0
        for file in self.ordered:
            whole = self.full or file.path in self.show
            if file.path == skip or (not whole and self.change(file) in ("same", "mode")):
                continue
            if whole or self.kinds[file.path] == "named" or (self._rows_left > 0 and opened < MAX_LISTED):
                opened += 1
                yield from self._file(file, whole)
            else:
                self.omitted.unopened += 1

    def listing(self, title: str) -> Iterator[str]:
        """A row for each file, those that differ from the base first."""
        rows = sorted(((self.change(file), file) for file in self.ordered), key=lambda row: row[0] == "same")
        limit = None if self.full else MAX_LISTED
        if rows or self.removed:
            yield from self.screen.heading(title)
        for change, file in rows[:limit]:
            facts = f"{format_size(self.size(file)):>10} {'exec' if file.executable else '    '}"
            yield from self.screen.fact(f"  {change:<7}", f"{file.digest[7:19]} {facts} {quote(file.path)}")
        for path in self.removed[:limit]:
            yield from self.screen.fact("  gone   ", quote(path))
        self.omitted.unlisted = sum(len(names) - len(names[:limit]) for names in (rows, self.removed))
        if self.omitted.unlisted:
            yield f"CUT      {self.omitted.unlisted} more NOT LISTED"
