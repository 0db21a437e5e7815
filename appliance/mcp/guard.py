"""What every call passes through: its time limit, its progress, and the size of its reply."""

import asyncio
import concurrent.futures
import json
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from weakref import WeakSet

from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, TextContent
from pydantic import Field

from appliance.client import ApplianceError, NotFound
from appliance.mcp import calls
from appliance.mcp.calls import CURRENT, Call, current_call
from appliance.mcp.reading import IMAGES
from appliance.mcp.sizes import ROOM, Result, cost, most_that_fit, paged, shorten, to_json

_KEPT_REPLIES = 32
_PROGRESS_SECONDS, _STOP_SECONDS = 1, 3


def _serve(call: Call, work: Callable[[], Result]) -> None:
    CURRENT.set(call)
    try:
        call.outcome.set_result(work())
    except Exception as error:
        call.outcome.set_result(error)


def _page_of(part: Any, offset: int) -> Result:
    if isinstance(part, str):
        end = offset + most_that_fit(ROOM, ROOM - 100, lambda count: part[offset : offset + count])
        return {"text": part[offset:end], "next_offset": end if end < len(part) else None}
    if isinstance(part, dict):
        part = [{name: value} for name, value in part.items()]
    items = part if isinstance(part, list) else [part]
    return paged({}, "items", items[offset:], offset, "read_reply", lambda item: item)


class Guard:
    def __init__(self) -> None:
        # The latest calls whose replies were late or too long, by `reply_id`.
        self._kept: dict[str, Call] = {}
        self._calls: WeakSet[Call] = WeakSet()

    def stop(self) -> None:
        """Cancel every call, and give a fetch that is under way a moment to remove its files."""
        for call in (running := list(self._calls)):
            call.is_cancelled = True
        concurrent.futures.wait([call.outcome for call in running], _STOP_SECONDS)

    def _keep(self, call: Call) -> None:
        self._kept[call.reply_id] = call
        for reply_id in list(self._kept)[:-_KEPT_REPLIES]:
            del self._kept[reply_id]

    async def run(
        self, work: Callable[[], Result], report_progress: Callable[..., Awaitable[None]]
    ) -> CallToolResult:
        """Run a tool on a thread of its own, which goes on if the reply cannot wait for it."""
        self._calls.add(call := Call(calls.WAIT_SECONDS))
        threading.Thread(target=_serve, args=(call, work), daemon=True).start()
        done = asyncio.wrap_future(call.outcome)
        try:
            while not (await asyncio.wait([done], timeout=_PROGRESS_SECONDS))[0]:
                if call.elapsed >= calls.REPLY_SECONDS:
                    self._keep(call)
                    return self._reply(call, call.unfinished())
                await report_progress(call.elapsed, None, call.standing)
        except asyncio.CancelledError:
            call.is_cancelled = True
            raise
        if isinstance(outcome := done.result(), ApplianceError | OSError | UnicodeError):
            queued = f"\n{call.id} was queued before this: call wait_for_job with that id."
            # The SDK hides the message of any other exception from the model.
            raise ToolError(f"{outcome}{queued if call.has_queued else ''}") from outcome
        if isinstance(outcome, Exception):
            raise outcome
        for action in call.on_delivery:
            action()
        return self._reply(call, outcome)

    def _reply(self, call: Call, outcome: Result) -> CallToolResult:
        images, result = outcome.get(IMAGES, []), {key: outcome[key] for key in outcome if key != IMAGES}
        if cost(result) > ROOM:
            self._keep(call)
            result = shorten(result, call.reply_id)
        # The structured content is a second copy. Some clients show only that, and so would drop the images.
        has_copy = not images and 2 * cost(result) <= ROOM
        return CallToolResult(
            content=[TextContent(type="text", text=(text := to_json(result))), *images],
            structured_content=json.loads(text) if has_copy else None,
        )

    def read_reply(
        self,
        reply_id: str,
        path: Annotated[
            list[str | int] | None, Field(description='A part of the reply, such as ["verdict", "gauges"].')
        ] = None,
        offset: Annotated[int, Field(ge=0, description="The `next_offset` of the page before.")] = 0,
    ) -> Result:
        """Wait for the reply of a call that was still `working`, or page through a `shortened` field."""
        if not (earlier := self._kept.get(reply_id)):
            raise NotFound(f"the reply {reply_id} is not kept; list_jobs shows what was queued")
        call = current_call()
        while not earlier.outcome.done():
            call.id, call.standing = earlier.id, earlier.standing
            call.stop_if_cancelled()
            if not call.may_wait(1):
                return earlier.unfinished()
            time.sleep(0.1)
        call.id, call.has_queued, call.on_delivery = earlier.id, earlier.has_queued, earlier.on_delivery
        if isinstance(outcome := earlier.outcome.result(), Exception):
            raise outcome
        if not path:
            return outcome
        part: Any = {key: outcome[key] for key in outcome if key != IMAGES}
        try:
            for step in path:
                part = part[step]
        except (LookupError, TypeError):
            raise ApplianceError(f"the reply {reply_id} has no part {to_json(path)}") from None
        return _page_of(part, offset)
