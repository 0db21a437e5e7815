"""A bound on the connections that have shown no token: how long each stays open, and how many there are."""

import asyncio
import resource
from typing import Any, ClassVar

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

# Longer than an idle connection is kept, so that this never ends one on which a request is just being sent.
HEAD_SECONDS = 20
MAX_STRANGERS = 2048


class Connection(H11Protocol):
    """A stranger from its opening, and from the first byte of each request, until `vouch` is called."""

    # Each one's deadline, oldest first.
    _strangers: ClassVar[dict["Connection", asyncio.TimerHandle]] = {}

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        # It reaches the routes as `request.state.vouch`.
        self.app_state = self.app_state | {"vouch": self.vouch}
        self._doubt()

    def data_received(self, data: bytes) -> None:
        if self.conn.their_state is h11.IDLE and self not in self._strangers:
            self._doubt()
        super().data_received(data)

    def on_response_complete(self) -> None:
        if self in self._strangers:
            self._forget()
            self._doubt()
        super().on_response_complete()  # type: ignore[no-untyped-call,unused-ignore]

    def connection_lost(self, exc: Exception | None) -> None:
        self._forget()
        super().connection_lost(exc)

    def vouch(self) -> None:
        """The request in hand has a valid token, whose own limits now bound it."""
        self._forget()

    def _forget(self) -> None:
        if deadline := self._strangers.pop(self, None):
            deadline.cancel()

    def _doubt(self) -> None:
        """Strangers may hold half of the descriptors. Past that, the oldest gives way."""
        if len(self._strangers) >= min(MAX_STRANGERS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2):
            next(iter(self._strangers))._end()
        self._strangers[self] = self.loop.call_later(HEAD_SECONDS, self._end)

    def _end(self) -> None:
        self._forget()
        self.transport.abort()
