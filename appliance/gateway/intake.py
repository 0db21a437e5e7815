"""The API's routes that write: to the queue, and to the inbox."""

import itertools
import os
from collections.abc import AsyncIterator
from typing import Annotated, Any

import anyio
from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Query
from fastapi import Request as HttpRequest
from starlette.requests import ClientDisconnect
from starlette.types import Message

from appliance.client.http import wire
from appliance.client.local.queue import SIGNED_KINDS
from appliance.client.local.staging import require_free
from appliance.core.canonical import load_json
from appliance.core.codes import Code, Refusal
from appliance.core.job import Kind, Request, current_version
from appliance.core.model import NAME_PATTERN, Name
from appliance.core.receipt import MAX_RECEIPT_BYTES
from appliance.gateway.access import ApiCaller, Caller
from appliance.gateway.problems import Denied, log
from appliance.gateway.quota import NAME_COST
from appliance.gateway.upload import ENTRY_COST, Upload, check_size

router = APIRouter()

_MAX_REJECTION_BYTES = 64 << 10
_INBOX_SUFFIXES = (".receipt", ".rejection", ".cancellation")
_BINARY = {"type": "string", "format": "binary"}
_FORM = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "text": {"type": "string", "description": "Arrives on the job's stdin. For a `grant`, its terms."},
        "file": {
            "type": "array",
            "items": _BINARY,
            "description": "`filename` is a percent-encoded path. "
            f"The part's `{wire.MTIME_HEADER}` header may give its time, in whole seconds since 1970.",
        },
        "executable": {"type": "array", "items": _BINARY, "description": "A file that may be executed."},
        "from": {
            "type": "string",
            "description": "Earlier results to copy to `from/JOB/`: a percent-encoded `JOB` or `JOB:PATH` "
            "on each line.",
        },
        "holder": {**_BINARY, "description": "`holder.sig`, which puts the job under a grant."},
    },
}


def _body(media_type: str, schema: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    """Describes a body that the route reads by itself, and so only after the token has been checked."""
    return {"requestBody": {"required": required, "content": {media_type: {"schema": schema}}}}


def _require_serving(caller: Caller) -> None:
    if caller.gateway.is_stopping():
        raise Denied(503, "the gateway is stopping, and has kept nothing of this request; send it again")


async def _receive(http: HttpRequest, caller: Caller) -> Message:
    seconds = caller.limits.upload_idle_seconds
    for _ in range(seconds):
        _require_serving(caller)
        with anyio.move_on_after(1):
            return await http.receive()
    raise Denied(408, f"nothing arrived for {seconds} seconds (upload_idle_seconds)")


async def _chunks(http: HttpRequest, caller: Caller) -> AsyncIterator[bytes]:
    async for chunk in HttpRequest(http.scope, lambda: _receive(http, caller)).stream():
        if chunk:
            yield chunk


async def _head(http: HttpRequest, caller: Caller, limit: int) -> bytes:
    """The body, or enough of it to show that it is longer than `limit`."""
    data = b""
    async for chunk in _chunks(http, caller):
        if len(data := data + chunk) > limit:
            break
    return data


def _proposal(
    caller: ApiCaller,
    route: Annotated[Name, Query(description="For a `candidate` or a `close`, the climb's id.")],
    id: Annotated[str | None, Query(pattern=NAME_PATTERN, description="By default a random one.")] = None,
    kind: Kind = "job",
) -> Request:
    """The request, less its text, if all that can be checked before its body is in order."""
    caller.require("submit", "agent", "operator")
    if kind in SIGNED_KINDS:
        if route not in (routes := sorted(caller.view.identity().routes)):
            raise Refusal(
                Code.ROUTE_UNKNOWN, f"there is no route {route}. Routes: {', '.join(routes) or 'none'}"
            )
        if kind == "grant" and route not in caller.view.identity().grant_routes:
            raise Refusal(
                Code.GRANT_NOT_ALLOWED,
                f"the route {route} allows no grants; the admin allows them with "
                f"`appliance route update {route} --allow-grants`",
            )
    job_id = id or f"{kind}-{os.urandom(5).hex()}"
    request = Request(
        schema_version=current_version(kind), kind=kind, id=job_id, route=route, submitter=caller.token.name
    )
    caller.view.check_request(request)
    require_free(caller.gateway.home, job_id)
    return request


Proposal = Annotated[Request, Depends(_proposal)]


@router.post("/jobs", status_code=201, openapi_extra=_body("multipart/form-data", _FORM, required=False))
async def submit(
    caller: ApiCaller,
    request: Proposal,
    http: HttpRequest,
    schema_version: Annotated[
        int | None, Query(ge=1, description="By default 2 for a job with no `holder`, and otherwise 1.")
    ] = None,
) -> wire.Queued:
    """Queue a job, a plan, a candidate, a request to close or one for a grant, in the token's name."""
    name, limits = caller.token.name, caller.limits
    with caller.gateway.uploads.admit(
        name, per_minute=limits.uploads_per_minute, at_once=limits.open_uploads
    ):
        upload = Upload(caller, request, schema_version)
        try:
            length = int(http.headers.get("Content-Length", 0))
            await run_sync(upload.begin, http.headers.get("Content-Type", ""), length)
            async for chunk in _chunks(http, caller):
                await run_sync(upload.feed, chunk)
            await run_sync(upload.end_body)
            while await run_sync(upload.copy_more):
                _require_serving(caller)
                if await http.is_disconnected():
                    raise ClientDisconnect
            await run_sync(upload.finish)
        finally:
            with anyio.CancelScope(shield=True):
                await run_sync(upload.close)
    log.info("%s queued the %s %s", name, request.kind, request.id)
    return wire.Queued(id=request.id)


@router.get("/room", status_code=204)
def room(
    caller: ApiCaller,
    _: Proposal,
    size: Annotated[int, Query(alias="bytes", ge=0)] = 0,
    files: Annotated[int, Query(ge=0)] = 0,
) -> None:
    """Ask whether an upload would be taken, before sending it. This reserves nothing."""
    check_size(size, files, caller.limits)
    caller.gateway.quota.check(size + files * NAME_COST + ENTRY_COST, caller.limits)


def _require_inbox_room(caller: Caller) -> None:
    caller.confirm()
    most = caller.limits.inbox_entries
    if caller.token.role == "agent":
        # Agents' cancellations must leave room for an operator's.
        most = max(1, most // 2)
    with os.scandir(caller.gateway.home.inbox) as listing:
        waiting = (entry for entry in listing if entry.name.endswith(_INBOX_SUFFIXES))
        if next(itertools.islice(waiting, most - 1, None), None):
            raise Denied(429, f"{most} files wait in the inbox (inbox_entries); see `appliance status`")


@router.post("/receipts", status_code=202, openapi_extra=_body("application/octet-stream", _BINARY))
async def drop_receipt(caller: ApiCaller, http: HttpRequest) -> wire.Dropped:
    """Carry a signed receipt to the inbox. Only the worker verifies it."""
    caller.require("drop a receipt", "operator")
    receipt = await _head(http, caller, MAX_RECEIPT_BYTES)
    await run_sync(_require_inbox_room, caller)
    name = await run_sync(caller.view.drop, receipt)
    log.info("%s dropped %s", caller.token.name, name)
    return wire.Dropped(receipt_name=name)


@router.post(
    "/jobs/{id}/rejection",
    status_code=202,
    openapi_extra=_body("application/json", wire.Reason.model_json_schema()),
)
async def reject(caller: ApiCaller, id: Name, http: HttpRequest) -> wire.Queued:
    """Ask the worker to record an operator's "no"."""
    caller.require("reject a job", "operator")
    data = await _head(http, caller, _MAX_REJECTION_BYTES)
    if len(data) > _MAX_REJECTION_BYTES:
        raise Denied(413, f"a rejection may be at most {_MAX_REJECTION_BYTES} bytes")
    try:
        reason = wire.Reason.parse(load_json(data)).reason
    except ValueError as error:
        raise Denied(422, f'the body should be {{"reason": TEXT}}: {error}') from None
    await run_sync(_require_inbox_room, caller)
    await run_sync(caller.view.reject, id, reason)
    log.info("%s rejected %s", caller.token.name, id)
    return wire.Queued(id=id)


@router.post("/jobs/{id}/cancellation", status_code=202)
def cancel(caller: ApiCaller, id: Name) -> wire.Dropped:
    """Ask the worker to stop a job or revoke a grant. Nothing is sure until `/receipts/{name}` answers."""
    caller.require("cancel", "agent", "operator")
    _require_inbox_room(caller)
    name = caller.view.drop_cancellation(id)
    log.info("%s asked to cancel %s", caller.token.name, id)
    return wire.Dropped(receipt_name=name)
