"""The connection to a sandbox's supervisor: its frames, inside the engine's own."""

import select
import struct
from contextlib import suppress
from typing import Any

READY, STDOUT, STDERR, EXIT, FILE, DATA, SKIPPED, CLASH, END = b"R12XFDSCZ"

_ENGINE_HEADER = struct.Struct(">B3xI")
_HEADER = struct.Struct("<BI")
_MAX_FRAME = 1 << 16


class Broken(Exception):
    """The supervisor can no longer be heard."""


class Channel:
    def __init__(self, attached: Any) -> None:
        self._attached = attached
        self._socket = attached._sock
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._raw = bytearray()
        self._frames = bytearray()

    def launch(self, wall_seconds: int, text: bytes) -> None:
        self._send(struct.pack("<II", wall_seconds, len(text)) + text)

    def stop(self) -> None:
        """Ask for the job to be killed. A supervisor that has already finished need not hear it."""
        with suppress(Broken):
            self._send(b"!")

    def is_quiet(self) -> bool:
        """Whether nothing at all has come, not even the end of the connection."""
        return not (self._raw or self._frames or self._poll.poll(0))

    def receive(self, timeout: float) -> tuple[int, bytes] | None:
        """The next frame's type and body, or None if nothing comes for `timeout` seconds."""
        while (frame := _cut(self._frames, _HEADER, _MAX_FRAME)) is None:
            if carried := _cut(self._raw, _ENGINE_HEADER, 1 << 24):
                if carried[0] == 1:
                    self._frames += carried[1]
            elif not self._poll.poll(timeout * 1000):
                return None
            else:
                self._raw += self._read()
        return frame

    def close(self) -> None:
        # This shuts the connection before the pool has it back, so no later request can reach the sandbox.
        self._attached._response.close()
        self._attached.close()
        self._socket.close()

    def _send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise Broken(f"the connection to the sandbox failed ({error})") from None

    def _read(self) -> bytes:
        with suppress(OSError):
            if data := self._socket.recv(1 << 18):
                return bytes(data)
        raise Broken("the connection to the sandbox ended")


def _cut(buffer: bytearray, header: struct.Struct, most: int) -> tuple[int, bytes] | None:
    if len(buffer) < header.size:
        return None
    kind, size = header.unpack_from(buffer)
    if size > most:
        raise Broken("the sandbox sent something that is not a frame")
    if len(buffer) < (end := header.size + size):
        return None
    body = bytes(buffer[header.size : end])
    del buffer[:end]
    return kind, body
