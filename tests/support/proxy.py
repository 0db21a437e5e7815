"""A proxy in front of the engine's socket. To whoever uses it, the engine can go away or hang."""

import asyncio
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path


class EngineProxy:
    """`with EngineProxy() as proxy:`, and give the worker `DOCKER_HOST=proxy.url`."""

    def __init__(self):
        self._engine = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
        # Not in the test's own folder, whose path may be too long for a socket.
        self._folder = tempfile.TemporaryDirectory(prefix="")
        self._path = Path(self._folder.name, "engine")
        self.url = f"unix://{self._path}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._flowing = asyncio.Event()
        self._server = None
        self._relays = set()

    def __enter__(self):
        self._thread.start()
        self.mend()
        return self

    def __exit__(self, *_):
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._folder.cleanup()

    def cut(self):
        """As if the engine had died: every connection ends, and new ones are refused."""
        self._call(self._cut())

    def restart(self):
        """As under systemd, which keeps the socket: every connection ends, and no new one is refused."""
        self._call(self._end_connections())

    def hang(self):
        """Connections are taken and stay open, but not a byte moves. What was sent arrives after `mend`."""
        self._call(self._hang())

    def mend(self):
        self._call(self._mend())

    def _call(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _cut(self):
        if self._server:
            self._server.close()
            self._server = None
        await self._end_connections()

    async def _end_connections(self):
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    async def _hang(self):
        self._flowing.clear()

    async def _mend(self):
        self._flowing.set()
        self._server = self._server or await asyncio.start_unix_server(self._relay, self._path)

    async def _relay(self, from_client, to_client):
        self._relays.add(relay := asyncio.current_task())
        ends = [to_client]
        try:
            with suppress(OSError, asyncio.CancelledError):
                from_engine, to_engine = await asyncio.open_unix_connection(self._engine)
                ends.append(to_engine)
                await asyncio.gather(self._pump(from_client, to_engine), self._pump(from_engine, to_client))
        finally:
            self._relays.remove(relay)
            for end in ends:
                end.transport.abort()

    async def _pump(self, source, target):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                await self._flowing.wait()
                target.write(data)
                await target.drain()
        await self._flowing.wait()
        with suppress(OSError):
            target.write_eof()
