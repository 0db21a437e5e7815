"""A hold on one life of one supervisor, which outlasts any connection to it."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from appliance.core.codes import Unavailable
from appliance.sandbox import protocol
from appliance.sandbox.backend import Broken, Container
from appliance.sandbox.protocol import Channel, Request
from appliance.sandbox.work import Lost

TICK_SECONDS = 0.2
# Docker holds this much for a reader that has frozen. With more, nobody else could attach or remove it.
_MOST_AWAITED_BYTES = 3 * protocol.MOST_BODY
_MOST_AWAITED = 64


class Gone(Lost):
    """The supervisor is dead."""


class Link:
    def __init__(self, container: Container, boot_id: str, channel: Channel | None = None) -> None:
        self.boot_id, self.heard_at = boot_id, time.monotonic()
        self._container, self._channel = container, channel

    def is_quiet(self) -> bool:
        return self._channel is not None and self._channel.is_quiet()

    def tell(self, *requests: Request) -> bool:
        """From any thread: send requests that have no answer, once. Returns whether they were sent."""
        if channel := self._channel:
            with suppress(Broken):
                channel.send(*requests)
                return True
        return False

    def ask(self, requests: Iterable[Request], waiting: Callable[[], None]) -> Iterator[bytes]:
        """The answer to each request in turn, on as many connections as that takes. Raises `Gone`.

        `waiting` is called several times a second while nothing comes, and raises to give up.
        """
        upcoming, awaited, sent = iter(requests), deque[Request](), 0
        while True:
            while len(awaited) < _MOST_AWAITED and _awaited_bytes(awaited) < _MOST_AWAITED_BYTES:
                if not (request := next(upcoming, None)):
                    break
                awaited.append(request)
            if not awaited:
                return
            try:
                channel = self._channel or self._attach(waiting)
                if sent < len(awaited):
                    channel.send(*list(awaited)[sent:])
                sent = len(awaited)
                body = self._answer(channel, awaited[0], waiting)
            except (Broken, Unavailable):
                self.hang_up()
                sent = 0
                waiting()
                time.sleep(TICK_SECONDS)
            else:
                awaited.popleft()
                sent -= 1
                yield body

    def _answer(self, channel: Channel, request: Request, waiting: Callable[[], None]) -> bytes:
        while (body := channel.answer(request, TICK_SECONDS)) is None:
            waiting()
        self.heard_at = time.monotonic()
        return body

    def _attach(self, waiting: Callable[[], None]) -> Channel:
        """A launch that is still on its way must not arrive after we have seen that none has."""
        if not (connection := self._container.attach()):
            raise Gone("its sandbox is no longer running")
        channel = self._channel = Channel(connection)
        channel.send(protocol.RETIRE, hello := protocol.hello())
        if protocol.read_hello(self._answer(channel, hello, waiting)).boot_id != self.boot_id:
            raise Gone("its sandbox was started again")
        return channel

    def hang_up(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()


def _awaited_bytes(requests: Iterable[Request]) -> int:
    return sum(request.answer_bytes for request in requests)
