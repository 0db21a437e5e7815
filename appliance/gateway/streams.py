"""Long answers: files sent as inert bytes, and waits that hold no thread."""

import itertools
import re
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Annotated

import anyio
from fastapi import Query
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator
from starlette.types import Send

from appliance.core.job import check_path
from appliance.gateway.access import Caller
from appliance.gateway.problems import EXPECTED, log
from appliance.home.log import Damaged

FilePath = Annotated[str, Query(min_length=1), AfterValidator(check_path)]
Index = Annotated[int, Query(ge=0, le=1 << 53)]

_BATCH_BYTES = 64 << 10


class Streamed(StreamingResponse):
    async def stream_response(self, send: Send) -> None:
        try:
            await super().stream_response(send)
        except EXPECTED as error:
            # Too late for a status. An unfinished answer drops the connection, so the caller can tell.
            log.warning("a download was cut short: %s", error)


class Attachment(Streamed):
    """Whatever the bytes are, a browser saves them and does not look inside."""

    media_type = "application/octet-stream"

    def __init__(
        self, chunks: Iterator[bytes] | AsyncIterator[bytes], name: str, status_code: int = 200
    ) -> None:
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", name.rpartition("/")[2])
        super().__init__(chunks, status_code, {"Content-Disposition": f'attachment; filename="{name}"'})


def confirmed(caller: Caller, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The chunks, for as long as the caller's token is good."""
    for chunk in chunks:
        caller.confirm()
        yield chunk


def download(caller: Caller, chunks: Iterator[bytes], name: str) -> Attachment:
    """Reads the first chunk now, while a failure can still set the status."""
    return Attachment(itertools.chain([next(chunks, b"")], confirmed(caller, chunks)), name)


def json_list(field: str, items: Iterable[bytes]) -> Streamed:
    """`{FIELD: [ITEM, ...]}`, holding few items at a time. The first are read now, as `download` does."""
    separated = (b"," + item if number else item for number, item in enumerate(items))
    first = next(chunks := batched_lines(separated))
    return Streamed(
        itertools.chain([b'{"%s":[' % field.encode() + first], chunks, [b"]}"]), media_type="application/json"
    )


def batched_lines(lines: Iterator[bytes]) -> Iterator[bytes]:
    """The lines, several to a chunk. Those before a damaged one are sent before the error is raised."""
    batch = bytearray()
    try:
        for line in lines:
            batch += line + b"\n"
            if len(batch) >= _BATCH_BYTES:
                yield bytes(batch)
                batch.clear()
    except Damaged:
        if batch:
            yield bytes(batch)
        raise
    yield bytes(batch)


async def ticks(seconds: float, is_stopping: Callable[[], bool]) -> AsyncIterator[None]:
    """Yield at once, and then at growing intervals of 10 to 200 ms until `seconds` are over."""
    start = time.monotonic()
    while True:
        yield
        elapsed = time.monotonic() - start
        if elapsed >= seconds or is_stopping():
            return
        await anyio.sleep(min(max(0.01, elapsed / 4), 0.2, seconds - elapsed))
