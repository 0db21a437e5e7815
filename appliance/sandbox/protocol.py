"""What a worker says to a supervisor, and what it is told. It is the same on every back end.

A request is a tag, a kind, seven numbers and some data. It is sent with the byte stuffing of RFC 1055, so
that one which is cut short can be dropped. An answer is that tag, a size and a body. A supervisor speaks only
to answer, and the tags are random, so whatever it still had to say to an earlier worker is skipped. Once a
job is launched, every request can be made again. A request's data and an answer's body are opaque to this
framing, which leaves room to encrypt them.
"""

import os
import struct
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from appliance.core.route import Manifest
from appliance.sandbox import policy
from appliance.sandbox.backend import Broken, Connection

Kind = IntEnum("Kind", "HELLO PREPARE ACCESS TEXT LAUNCH RETIRE WATCH STOP LIST READ ACKNOWLEDGE", start=0)
# A sandbox goes from PARKED either to RETIRED, and is then never launched, or through the others in order.
Phase = IntEnum("Phase", "PARKED COPYING RUNNING ENDED RETIRED", start=0)
Ending = IntEnum("Ending", "EXITED TIMED_OUT STOPPED FLOODED ABANDONED NOT_COPIED", start=0)
Place = IntEnum("Place", "OUTPUT WORK", start=0)

MOST_BODY = 1 << 18
_TEXT_BYTES = 1 << 16
_NO_ANSWER = bytes(8)
_END, _ESCAPE = b"\xc0", b"\xdb"
_HEADER_BYTES = 16
_STATUS, _LISTED = struct.Struct("<10q"), struct.Struct("<6q")
_MOST_PRINTED = MOST_BODY // 4


@dataclass(frozen=True)
class Request:
    kind: Kind
    numbers: tuple[int, ...] = ()
    data: bytes = b""
    # About how long its answer is.
    answer_bytes: int = 0
    tag: bytes = field(default_factory=lambda: os.urandom(8))

    def encode(self) -> bytes:
        plain = self.tag + struct.pack("<8q", self.kind, *(*self.numbers, *[0] * 7)[:7]) + self.data
        return plain.replace(_ESCAPE, _ESCAPE + b"\xdd").replace(_END, _ESCAPE + b"\xdc") + _END


# These have no answer. Any request at all counts as a heartbeat.
HEARTBEAT, RETIRE, STOP, ACKNOWLEDGE = (
    Request(kind, tag=_NO_ANSWER) for kind in (Kind.HELLO, Kind.RETIRE, Kind.STOP, Kind.ACKNOWLEDGE)
)


def text(data: bytes) -> Iterator[Request]:
    """The job's stdin. A launch waits for none of it: it is void unless all has arrived."""
    for offset in range(0, len(data), _TEXT_BYTES):
        yield Request(Kind.TEXT, (offset,), data[offset : offset + _TEXT_BYTES], tag=_NO_ANSWER)


def launch(boot_id: str, text_bytes: int, wall_seconds: int) -> Request:
    numbers = *struct.unpack("<2q", bytes.fromhex(boot_id)), text_bytes, wall_seconds
    return Request(Kind.LAUNCH, numbers, tag=_NO_ANSWER)


def prepare(manifest: Manifest) -> Request:
    """The job's whole environment and argv. The answer is the errno with which its program would fail."""
    limits, variables = manifest.limits, [f"{name}={value}" for name, value in sorted(manifest.env.items())]
    words = "".join(f"{word}\0" for word in (*variables, manifest.interpreter.path, *manifest.argv))
    numbers = len(variables), limits.output_bytes, policy.backlog_bytes(limits), manifest.has_work_folder
    more = limits.grace_seconds, policy.PATIENCE_SECONDS, policy.spare_bytes(limits)
    return Request(Kind.PREPARE, (*numbers, *more), words.encode())


def access(path: str, mode: int) -> Request:
    """The answer is the errno of `os.access`, as the job's user."""
    return Request(Kind.ACCESS, (mode,), path.encode())


def read_errno(body: bytes) -> int:
    return int.from_bytes(body, "little")


def hello() -> Request:
    return Request(Kind.HELLO)


class Hello(NamedTuple):
    # Random, and new each time that a supervisor starts.
    boot_id: str
    shows_engines_filter: bool
    has_own_filter: bool


def read_hello(body: bytes) -> Hello:
    boot_id, engines, own = struct.unpack("<16s2q", body)
    return Hello(boot_id.hex(), bool(engines), bool(own))


def watch(stdout_bytes: int, stderr_bytes: int) -> Request:
    """Acknowledges so much of each stream. The answer comes when there is news, or in a fifth of a second."""
    return Request(Kind.WATCH, (stdout_bytes, stderr_bytes))


class Printed(NamedTuple):
    """The part of a stream that starts at `offset`. `end` is how long the stream is so far."""

    offset: int
    data: bytes
    end: int


@dataclass(frozen=True)
class Status:
    phase: Phase
    ending: Ending
    exit_code: int
    oom_kills: int
    seconds: float
    # Whether /output or /work has been past its limit, at which the job is killed.
    was_full: bool
    streams: list[Printed]

    @property
    def is_over(self) -> bool:
        """Whether the job is dead, and this has the last of what it printed."""
        is_all = all(each.offset + len(each.data) == each.end for each in self.streams)
        return self.phase in (Phase.ENDED, Phase.RETIRED) and is_all


def read_status(body: bytes) -> Status:
    phase, ending, wait_status, oom_kills, micros, was_full, *more = _STATUS.unpack_from(body)
    streams, at = [], _STATUS.size
    for first, end in zip(more[:2], more[2:], strict=True):
        streams.append(Printed(first, body[at : (at := at + min(end - first, _MOST_PRINTED))], end))
    code = os.waitstatus_to_exitcode(wait_status)
    exit_code, seconds = code if code >= 0 else 128 - code, round(micros / 1e6, 4)
    return Status(Phase(phase), Ending(ending), exit_code, oom_kills, seconds, bool(was_full), streams)


def list_folder(place: Place, path: bytes, position: int = 0) -> Request:
    return Request(Kind.LIST, (place, position), path, answer_bytes=MOST_BODY // 16)


class Entry(NamedTuple):
    name: bytes
    mode: int
    size: int
    modified: tuple[int, int]
    # Whether it is a folder of /work that the inputs have too. Their unchanged files are never listed.
    is_input: bool


def read_folder(body: bytes) -> tuple[list[Entry], int]:
    """Some of a folder's entries, and the position of the rest, which is 0 if there are none."""
    entries, at = [], 8
    while at < len(body):
        mode, size, seconds, nanoseconds, is_input, length = _LISTED.unpack_from(body, at)
        name = body[at + _LISTED.size : (at := at + _LISTED.size + max(length, 0))]
        entries.append(Entry(name, mode, size, (seconds, nanoseconds), bool(is_input)))
    return entries, int.from_bytes(body[:8], "little", signed=True)


def read_file(place: Place, path: bytes, size: int) -> Iterator[Request]:
    """The requests for a file's first `size` bytes. Each answer is the bytes themselves."""
    for offset in range(0, size, MOST_BODY):
        count = min(MOST_BODY, size - offset)
        yield Request(Kind.READ, (place, offset, count), path, answer_bytes=count)


class Channel:
    """One connection to a supervisor. Any thread may send, and one may wait for answers."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._sending, self._arrived = connection, threading.Lock(), bytearray()
        # This spoils whatever part of a request an earlier connection left.
        self._opening = _ESCAPE + _END

    def send(self, *requests: Request) -> None:
        with self._sending:
            opening, self._opening = self._opening, b""
            self._connection.send(opening + b"".join(request.encode() for request in requests))

    def answer(self, request: Request, timeout: float) -> bytes | None:
        """None if nothing comes for `timeout` seconds. Answers to earlier requests are dropped."""
        while (body := self._cut(request.tag)) is None:
            if not (data := self._connection.receive(timeout)):
                return None
            self._arrived += data
        return body

    def _cut(self, tag: bytes) -> bytes | None:
        start = self._arrived.find(tag)
        del self._arrived[: start if start >= 0 else -len(tag)]
        if start < 0 or len(self._arrived) < _HEADER_BYTES:
            return None
        end = _HEADER_BYTES + int.from_bytes(self._arrived[len(tag) : _HEADER_BYTES], "little")
        if end > _HEADER_BYTES + MOST_BODY:
            raise Broken("the sandbox sent something that is not an answer")
        if len(self._arrived) < end:
            return None
        body = bytes(memoryview(self._arrived)[_HEADER_BYTES:end])
        del self._arrived[:end]
        return body

    def is_quiet(self) -> bool:
        """Whether nothing at all has come, not even the end of the connection."""
        try:
            return not self._connection.receive(0)
        except Broken:
            return False

    def close(self) -> None:
        self._connection.close()
