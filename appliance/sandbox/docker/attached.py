"""A container's stdin and stdout, inside the engine's own frames."""

import select
import socket
import struct
from contextlib import suppress
from typing import Any

from appliance.sandbox.backend import Broken

_HEADER = struct.Struct(">B3xI")
_STDOUT, _MAX_FRAME = 1, 1 << 24


class Attached:
    def __init__(self, api: Any, container: str) -> None:
        self._attached = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stream": 1})
        self._socket: socket.socket = self._attached._sock
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)
        self._raw = bytearray()

    def send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            # Part of it may have gone, so nothing more can be sent.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            raise Broken(f"the connection to the sandbox failed ({error})") from None

    def receive(self, timeout: float) -> bytes:
        while not (data := self._unwrap()) and self._poll.poll(timeout * 1000):
            self._raw += self._read()
        return data

    def _read(self) -> bytes:
        with suppress(OSError):
            if data := self._socket.recv(1 << 18):
                return data
        raise Broken("the connection to the sandbox ended")

    def _unwrap(self) -> bytes:
        """The bodies of the whole frames that have arrived."""
        bodies, at = [], 0
        while len(self._raw) >= (start := at + _HEADER.size):
            stream, size = _HEADER.unpack_from(self._raw, at)
            if stream != _STDOUT or size > _MAX_FRAME:
                raise Broken("the engine sent something that is not a frame")
            if len(self._raw) < start + size:
                break
            bodies.append(self._raw[start : (at := start + size)])
        del self._raw[:at]
        return b"".join(bodies)

    def close(self) -> None:
        # This shuts the connection before the pool has it back, so no later request can reach the sandbox.
        self._attached._response.close()
        self._attached.close()
        self._socket.close()
