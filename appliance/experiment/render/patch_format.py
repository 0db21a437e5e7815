"""One file's change in git's patch format, exact to the byte."""

import base64
import hashlib
import io
import re
import string
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from appliance.core.diff import hunks

# A text with more lines is written as a binary file is, which takes far less memory.
MAX_TEXT_LINES = 2_000_000
_CONTEXT_LINES = 3
# A line of a binary patch starts with the letter that stands for its number of bytes, from 1 to 52.
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()
_ESCAPED = re.compile(rb'[^ -~]|["\\]')


class Version(NamedTuple):
    """A file's content and mode on one side of a patch."""

    data: bytes
    executable: bool

    @property
    def mode(self) -> bytes:
        return b"100755" if self.executable else b"100644"


def _name(side: str, path: str) -> bytes:
    """In quotes with octal escapes, unless it is plain ASCII with no space."""
    name = f"{side}/{path}".encode()
    escaped = _ESCAPED.sub(lambda found: b"\\%03o" % found[0][0], name)
    return name if escaped == name and b" " not in name else b'"%s"' % escaped


def _blob_id(version: Version | None) -> bytes:
    """git applies a binary patch only to the content that has this id."""
    if version is None:
        return b"0" * 40
    blob = hashlib.sha1(b"blob %d\0" % len(version.data), usedforsecurity=False)
    blob.update(version.data)
    return blob.hexdigest().encode()


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for start in range(0, len(packed), len(_LENGTHS)):
        piece = packed[start : start + len(_LENGTHS)]
        yield b"%c%s\n" % (_LENGTHS[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"


def _marked(mark: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield mark + line if line.endswith(b"\n") else mark + line + b"\n\\ No newline at end of file\n"


def _span(start: int, end: int) -> bytes:
    """An empty span is named by the line before it."""
    return b"%d,%d" % (start + (end > start), end - start)


def _hunks(before: bytes, after: bytes) -> Iterator[bytes]:
    # Only a line feed ends a line: a carriage return is part of it.
    old, new = io.BytesIO(before).readlines(), io.BytesIO(after).readlines()
    for hunk in hunks(old, new, _CONTEXT_LINES):
        first, last = hunk[0], hunk[-1]
        yield b"@@ -%s +%s @@\n" % (
            _span(first.old.start, last.old.stop),
            _span(first.new.start, last.new.stop),
        )
        for span in hunk:
            if span.is_changed:
                yield from _marked(b"-", old[span.old])
            yield from _marked(b"+" if span.is_changed else b" ", new[span.new])


def file_patch(path: str, old: Version | None, new: Version | None) -> Iterator[bytes]:
    """The part of a patch that turns `old` into `new`. None stands for a file that does not exist."""
    old_name, new_name = _name("a", path), _name("b", path)
    yield b"diff --git %s %s\n" % (old_name, new_name)
    if new and not old:
        yield b"new file mode %s\n" % new.mode
    elif old and not new:
        yield b"deleted file mode %s\n" % old.mode
    elif old and new and old.mode != new.mode:
        yield b"old mode %s\nnew mode %s\n" % (old.mode, new.mode)
    before, after = old.data if old else b"", new.data if new else b""
    if before == after and old and new:
        return
    same_mode = b" " + old.mode if old and new and old.mode == new.mode else b""
    yield b"index %s..%s%s\n" % (_blob_id(old), _blob_id(new), same_mode)
    if any(b"\0" in data or data.count(b"\n") > MAX_TEXT_LINES for data in (before, after)):
        yield b"GIT binary patch\n"
        yield from _literal(after)
        yield from _literal(before)
    elif before != after:
        yield b"--- %s\n+++ %s\n" % (old_name if old else b"/dev/null", new_name if new else b"/dev/null")
        yield from _hunks(before, after)
