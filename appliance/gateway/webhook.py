"""Tell the address in `config/gateway.toml` when a run has ended, or a request or held results wait."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

import anyio
import httpx
from anyio.abc import TaskStatus
from anyio.streams.memory import MemoryObjectReceiveStream
from anyio.to_thread import run_sync

from appliance.client.local.queue import has_holder_file, heading, read_pending
from appliance.climb.records import AttemptVerdict
from appliance.core.codes import NOT_OPENED, ApplianceError, Code
from appliance.core.job import JobKind
from appliance.core.model import Model, format_time, is_name
from appliance.core.verdict import Verdict
from appliance.gateway.pace import Pace
from appliance.gateway.problems import log
from appliance.gateway.settings import BadConfig, EventName, Webhook, read_settings
from appliance.home.layout import Home
from appliance.home.log import Damaged, check_log
from appliance.home.records import read_record, without_outputs

BACKLOG = 1000
_LOOK_SECONDS = 0.5
_UNANNOUNCED = (Code.CLIMB_OPENED, Code.GRANT_OPENED, Code.COMPARISON_RUN_ENDED, Code.RESULTS_RELEASED)


class Event(Model):
    """The body of a call. It holds ids and codes, and none of a job's text or output."""

    schema_version: int = 1
    event: EventName
    time: str
    text: str
    job_id: str
    kind: JobKind | None = None
    route: str | None = None
    climb_id: str | None = None
    grant_id: str | None = None
    code: Code | None = None
    log_index: int | None = None


class Watcher:
    """Finds what is new since its last look. At first that is all that waits, and no earlier verdict."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._seen: set[str] = set()
        self._offset = 0
        self.skip_verdicts()

    def skip_verdicts(self) -> None:
        with suppress(OSError):
            self._offset = self._home.entries.stat().st_size

    def look(self) -> list[Event]:
        return [*self._waiting(), *self._ended()]

    def _waiting(self) -> Iterator[Event]:
        names = set(filter(is_name, os.listdir(self._home.queue)))
        self._seen &= names
        for name in sorted(names - self._seen):
            # Both are looked at again: an entry may still be being written, and a grant may refuse its job.
            if has_holder_file(self._home, name) or not heading(self._home, name)[0]:
                continue
            self._seen.add(name)
            if request := read_pending(self._home, name):
                yield Event(
                    event="waiting",
                    time=format_time(datetime.now(UTC)),
                    text=f"The {request.kind} {name} waits for a signature: appliance approve {name}",
                    job_id=name,
                    kind=request.kind,
                    route=request.route,
                )

    def _ended(self) -> Iterator[Event]:
        with suppress(FileNotFoundError), self._home.entries.open("rb") as file:
            if (size := file.seek(0, os.SEEK_END)) < self._offset:
                # A restore makes the log shorter. So does damage, whose repair must announce nothing again.
                try:
                    check_log(self._home)
                except Damaged:
                    return
                self._offset = size
            file.seek(self._offset)
            for line in islice(file, BACKLOG // 4):
                if not line.endswith(b"\n"):
                    return
                self._offset += len(line)
                # The first line may be the end of one that was being written at the start.
                with suppress(ValueError):
                    yield from _describe(read_record(without_outputs(line)))


def _describe(record: object) -> Iterator[Event]:
    if not isinstance(record, Verdict) or record.admission_index is None:
        return
    if record.code in _UNANNOUNCED:
        return
    ended = Event(
        event="attempt" if isinstance(record, AttemptVerdict) else "finished",
        time=record.time,
        text=f"{record.job_id} ended: {record.code}",
        job_id=str(record.job_id),
        climb_id=record.job_id if record.code in NOT_OPENED else getattr(record, "climb_id", None),
        grant_id=record.grant.id if record.grant else None,
        code=record.code,
        log_index=record.log_index,
    )
    yield ended
    if record.held and record.kind == "verdict":
        command = f"appliance release {record.job_id} --key KEY"
        text = f"The results of {record.job_id} are held, and wait for: {command}"
        yield ended.model_copy(update={"event": "held", "text": text})


async def _post(hook: Webhook, event: Event) -> int:
    """The receiver's status. Its body is not read, and neither a redirect nor a proxy is followed."""
    trust = await run_sync(httpx.create_ssl_context) if hook.url.lower().startswith("https") else False
    with anyio.fail_after(hook.timeout_seconds):
        async with (
            httpx.AsyncClient(verify=trust, trust_env=False, timeout=None) as http,
            http.stream("POST", hook.url, json=event.model_dump(mode="json", exclude_none=True)) as response,
        ):
            return response.status_code


async def _current_hook(home: Home) -> Webhook | None:
    return (await run_sync(read_settings, home)).webhook


async def _deliver(home: Home, event: Event) -> None:
    tried = 0
    # Read for each try, so that an address that the admin has removed is not called again.
    while hook := await _current_hook(home):
        tried += 1
        try:
            status = await _post(hook, event)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            # Only its kind, because an address often holds a secret.
            fault, final = type(error).__name__, False
        else:
            if httpx.codes.is_success(status):
                return
            fault, final = f"HTTP {status}", status < 500 and status not in (408, 429)
        if final or tried >= hook.tries:
            log.warning("webhook: gave up on %s %s after try %d: %s", event.event, event.job_id, tried, fault)
            return
        await anyio.sleep(2 ** (tried - 2))


async def _send(home: Home, events: MemoryObjectReceiveStream[Event]) -> None:
    async for event in events:
        try:
            await _deliver(home, event)
        except BadConfig as error:
            log.warning("webhook: dropped %s %s: %s", event.event, event.job_id, error)


async def run(home: Home, *, task_status: TaskStatus[None]) -> None:
    """Watch and send until cancelled. A slow receiver costs events, and never holds up a request."""
    watcher, pace, last_fault = Watcher(home), Pace(0.05), ""
    backlog, events = anyio.create_memory_object_stream[Event](BACKLOG)
    async with backlog, events, anyio.create_task_group() as tasks:
        tasks.start_soon(_send, home, events)
        task_status.started()
        while True:
            fault = ""
            try:
                if hook := await _current_hook(home):
                    for event in await run_sync(pace.run, watcher.look):
                        if event.event in hook.events:
                            backlog.send_nowait(event)
                else:
                    await run_sync(watcher.skip_verdicts)
            except anyio.WouldBlock:
                fault = f"{BACKLOG} events are waiting to be sent, so newer ones are dropped"
            except (ApplianceError, OSError, ValueError) as error:
                fault = str(error)
            if fault and fault != last_fault:
                log.warning("webhook: %s", fault)
            last_fault = fault
            await anyio.sleep(max(_LOOK_SECONDS, pace.rest_left()))
