"""Whether an input file is code, data or binary, and whether it can run other code than the review shows."""

import mmap
import re
import zipfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Literal

from appliance.core.entry import SOURCE_SUFFIXES
from appliance.core.job import File

# In the order in which they are shown.
Kind = Literal["named", "code", "text", "data", "binary"]

_DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".txt", ".log", ".xml")
# What a loader takes in place of source, or runs as it reads.
_LOADABLE = re.compile(
    r"\.(py[codz]|pth|so(\.\d+)*|[oa]|zip|egg|whl|jar|class|node|wasm|luac|phar|pkl|pickle|joblib|pt|rds)\Z",
    re.IGNORECASE,
)
_CONTROLS = re.compile("[\0-\x08\x0e-\x1f\ufffd]")
# Python's and Ruby's rule: a comment on one of the first two lines.
_TWO_LINES = re.compile(rb"[^\n]*\n?[^\n]*")
_COMMENT = re.compile(rb"(?:\A(?:\xef\xbb\xbf)?|[\r\n])[ \t\f]*#[^\r\n]*")
# Every declaration is found, even inside another, since the languages differ on which one counts.
_CODING = re.compile(rb"coding(?=[ \t]*[:=][ \t]*([-\w.]{1,40}))")
_PLAIN_CODING = re.compile(rb"utf[-_]?8([-_]sig)?|(us[-_])?ascii|latin[-_]?1|iso[-_]8859[-_]1", re.IGNORECASE)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8192)


def _looks_binary(head: bytes) -> bool:
    """A few NULs are not enough, since a shell or Node runs source that has them."""
    return b"\0" in head and len(_CONTROLS.findall(head.decode(errors="replace"))) > len(head) / 4


def kind_of(file: File, folder: Path, named: Collection[str]) -> Kind:
    """`named` are the paths that argv names. They and all other source count as code, whatever they hold."""
    suffix, head = PurePosixPath(file.path).suffix.lower(), _head(folder / file.path)
    if file.path in named:
        return "named"
    if suffix in SOURCE_SUFFIXES or head.startswith(b"#!"):
        return "code"
    if _looks_binary(head):
        return "binary"
    if file.executable:
        return "code"
    return "data" if suffix in _DATA_SUFFIXES else "text"


def is_loadable(path: Path, kind: Kind) -> bool:
    """Whether a file is compiled code, an archive or the like, which can stand in for source."""
    head = _head(path)
    if _LOADABLE.search(path.name) or head.startswith(b"\x7fELF"):
        return True
    # Given a script with an archive at its end, Python runs the archive.
    return kind in ("named", "code") and (_looks_binary(head) or zipfile.is_zipfile(path))


def declares_coding(source: bytes | mmap.mmap) -> bool:
    """Whether source names an encoding, such as UTF-7, in which a comment can hold a line of code."""
    head = _TWO_LINES.match(source)
    comments = _COMMENT.findall(head[0] if head else b"")
    return any(not _PLAIN_CODING.fullmatch(name) for comment in comments for name in _CODING.findall(comment))


def file_declares_coding(path: Path) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as source:
        return declares_coding(source)
