"""The part of a review that shows text and files, and the count of what it leaves out."""

import sys
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import get_args

from appliance.approval.base import Base
from appliance.approval.kinds import Kind
from appliance.approval.lines import Line, compared, numbered
from appliance.approval.notebook import MAX_NOTEBOOK_BYTES, read_notebook
from appliance.approval.screen import Screen, count, quote, some
from appliance.core.canonical import digest_bytes
from appliance.core.job import File, Job
from appliance.core.units import format_size
from appliance.home.bounded import read_bounded

MAX_ROWS = 2000
MAX_ROWS_EACH = 400
MAX_ROWS_OF_DATA = 10
# A data file no larger than this is shown like any other.
SMALL_DATA_BYTES = 1 << 10
MAX_LISTED = 100
# A longer file is shown, not compared.
MAX_DIFF_BYTES = 256 << 10
MAX_DIFF_LINES = 4000
# Read and not imported, so that none of it runs where the key is.
_OWN_SCOREKIT = digest_bytes((Path(__file__).parents[1] / "scorekit" / "__init__.py").read_bytes())


@dataclass
class Omissions:
    """The files that were cut short or passed over, and counts of other things for the summary."""

    cut: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    binary: list[str] = field(default_factory=list)
    notebooks: list[str] = field(default_factory=list)
    folded_bytes: int = 0
    unopened: int = 0
    unlisted: int = 0
    candidates: int = 0
    spelled: int = 0
    foreign: dict[str, None] = field(default_factory=dict)

    def warnings(self) -> Iterator[str]:
        saved = f", with {format_size(self.folded_bytes)} of saved outputs and attachments"
        left_out = [
            (self.cut, f"the end of {some(self.cut)}"),
            (self.data, f"all but the head of {some(self.data)}"),
            (self.binary, f"{count(len(self.binary), 'binary file')}, {some(self.binary)}"),
            (self.notebooks, f"the raw JSON of {some(self.notebooks)}{saved if self.folded_bytes else ''}"),
            (self.unopened, f"the contents of {count(self.unopened, 'more file')}"),
            (self.unlisted, count(self.unlisted, "file name")),
            (self.candidates, count(self.candidates, "listed candidate")),
        ]
        if parts := [words for any_left_out, words in left_out if any_left_out]:
            yield f"NOT SHOWN: {'; '.join(parts)}. --full shows all text, and --show PATH any one file."
        if self.spelled:
            yield f"{count(self.spelled, 'line')} marked !: control or invisible characters."


def _read(path: Path) -> Iterator[Line]:
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        yield from numbered(file)


def _diff(old: Iterable[Line], new: Iterable[Line]) -> list[Line] | None:
    sides = [list(islice(side, MAX_DIFF_LINES + 1)) for side in (old, new)]
    return compared(*sides) if max(map(len, sides)) <= MAX_DIFF_LINES else None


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
        return "same" if old.executable == file.executable else "mode"

    def size(self, file: File) -> int:
        return (self.folder / file.path).stat().st_size

    def _rows(self, name: str, lines: Iterable[Line], most: int) -> Generator[str, None, bool]:
        """Yields at most `most` rows. Returns whether that was all of them."""
        for line in lines:
            if line.mark != "-":
                self.omitted.spelled += self.screen.is_suspect(line.text)
                if not line.text.isascii():
                    self.omitted.foreign[name] = None
            if line.kind in ("heading", "fold"):
                rows = self.screen.aside(line.mark, line.text)
            else:
                rows = self.screen.content(line.mark, line.number or line.kind, line.text)
            for row in rows:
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
        lines = numbered(text)
        # A short text says what the job is for, and is worth more whole than compared.
        comparable = old and not self.full and text.count("\n") > 20
        is_short = max(len(old), len(text)) <= MAX_DIFF_BYTES
        if comparable and is_short and (diff := _diff(numbered(old), numbered(text))):
            heading, lines = f"{heading}, as a diff", iter(diff)
        yield from self.screen.heading(heading)
        if not (yield from self._rows("the text", lines, sys.maxsize if self.full else MAX_ROWS_EACH)):
            self.omitted.cut.append("the text")
            yield "CUT      the rest is NOT SHOWN"

    def _approved(self, file: File, limit: int) -> bytes | None:
        """The base's version of a file, if it has one and it can be had."""
        return self.base.read(self.old[file.path], limit) if self.base and file.path in self.old else None

    def _notebook(self, file: File) -> tuple[str, Iterable[Line]]:
        """Cells are compared only with cells. In raw JSON, an edit elsewhere could make code of an output."""
        try:
            notebook = read_notebook(read_bounded(self.folder / file.path, MAX_NOTEBOOK_BYTES))
        except ValueError as error:
            return f", NOT READ AS A NOTEBOOK: {quote(str(error)[:200])}", _read(self.folder / file.path)
        self.omitted.notebooks.append(quote(file.path))
        self.omitted.folded_bytes += notebook.folded_bytes
        with suppress(ValueError):
            old = self._approved(file, MAX_NOTEBOOK_BYTES)
            if old and (diff := _diff(read_notebook(old).lines, notebook.lines)):
                return ", as a diff of its cells", diff
        return ", as cells", notebook.lines

    def _lines(self, file: File, whole: bool) -> tuple[str, Iterable[Line]]:
        """How a file is shown, in words for its heading, and its lines."""
        path = self.folder / file.path
        if whole:
            return "", _read(path)
        # Held results are all of the kind `text`, so that a notebook's outputs are read before they go out.
        if path.suffix.lower() == ".ipynb" and self.kinds[file.path] in ("named", "code"):
            return self._notebook(file)
        old = self._approved(file, MAX_DIFF_BYTES) if self.size(file) <= MAX_DIFF_BYTES else None
        if old is not None and (diff := _diff(numbered(old.decode(errors="surrogateescape")), _read(path))):
            return ", as a diff", diff
        return "", _read(path)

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
        how, lines = self._lines(file, whole)
        yield from self.screen.heading(heading + how)
        if (yield from self._rows(name, lines, most)):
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
        if rows and self.job.is_timed:
            yield from self.screen.fact("  times  ", "signed as well, but neither shown nor compared")
