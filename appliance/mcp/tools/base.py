"""What the tools share: their common arguments, and the wait for a verdict."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from appliance.client import Client, JobState, TimedOut
from appliance.client.waiting import poll
from appliance.mcp import reports
from appliance.mcp.calls import WAIT_SECONDS, current_call
from appliance.mcp.folders import Root
from appliance.mcp.retries import Retries
from appliance.mcp.sizes import Result

Files = Annotated[
    dict[str, str] | None, Field(description="Files to put under /input, as relative path to UTF-8 content.")
]
Folder = Annotated[
    str, Field(description="Instead of `files`: a folder to send, inside the server's root folder.")
]
Seconds = Annotated[
    float,
    Field(ge=0, description=f"How long to wait. No call waits more than {WAIT_SECONDS} seconds in all."),
]
Offset = Annotated[int, Field(ge=0, description="The `next_offset` of the page before.")]


class BaseTools:
    def __init__(self, client: Client, root: Path, submitter: str) -> None:
        self._client, self._root, self._submitter = client, Root(root), submitter
        self._transport, self._retries = client.transport, Retries(client)

    def _wait(self, job_id: str, seconds: float, *, until_released: bool = False) -> JobState | None:
        """The state once the wait is over, or None if another call is still sending the job."""
        (call := current_call()).tell(job_id, "is being waited for")
        end = call.elapsed + seconds
        for _ in poll(call.may_wait(seconds)):
            call.stop_if_cancelled()
            if call.has_queued or not self._retries.is_uploading(job_id):
                break
        else:
            return None
        left = call.may_wait(end - call.elapsed)
        try:
            return self._client.watch(job_id, left, on_state=call.watch, until_released=until_released)
        except TimedOut as error:
            return error.state

    def _report(
        self, job_id: str, state: JobState | None, *, show: bool = False, offset: int = 0, next_call: str = ""
    ) -> Result:
        next_call = next_call or f"Call wait_for_job with id={job_id!r}{' and show=true' if show else ''}."
        if not state:
            return {
                "id": job_id,
                "phase": "working",
                "verdict": None,
                "next": f"It is being sent. {next_call}",
            }
        if not state.verdict:
            return reports.waiting(self._client, state, next_call, offset)
        self._retries.forget_on_delivery(job_id)
        if show:
            return reports.shown(self._client, state, state.verdict)
        return reports.recorded(self._client, state, state.verdict, offset)
