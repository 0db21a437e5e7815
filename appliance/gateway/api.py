"""The API's routes that read. Any token may call them, and gets what its view shows."""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Annotated, Literal

from anyio.to_thread import run_sync
from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import AfterValidator, Field
from starlette.concurrency import iterate_in_threadpool

from appliance.client.http import frames, wire
from appliance.client.views import Bearer, Content, GrantState, JobState, Status
from appliance.core.job import Job, check_path
from appliance.core.model import Name, is_name
from appliance.core.published import Identity
from appliance.core.verdict import Admission
from appliance.gateway.access import ApiCaller, Caller
from appliance.gateway.pages import report_page
from appliance.gateway.streams import (
    Attachment,
    FilePath,
    Index,
    Streamed,
    batched_lines,
    confirmed,
    download,
    json_list,
    ticks,
)
from appliance.home.log import Listed

router = APIRouter()

MAX_VERDICTS = 10_000
Limit = Annotated[int, Query(ge=0, le=MAX_VERDICTS)]
Outputs = Annotated[bool, Query(description="With `false`, each verdict's `outputs` is null.")]


def _lines(caller: Caller, listing: Iterable[Listed], outputs: bool) -> Iterator[bytes]:
    home = caller.gateway.home
    return (each.whole(home).model_dump_json().encode() if outputs else each.line for each in listing)


def _check_job_file(name: str) -> str:
    job_id, _, path = name.partition("/")
    if not is_name(job_id):
        raise ValueError("should start with a job's id and a slash")
    check_path(path)
    return name


@router.get("/identity")
def identity(caller: ApiCaller) -> Identity:
    """The audience, public key, route manifests and data sets."""
    return caller.view.identity()


@router.get("/bearer")
def bearer(caller: ApiCaller) -> Bearer:
    """The token's name, which is the submitter of all that it queues, its role and its limits."""
    token = caller.token
    return Bearer(name=token.name, role=token.role, routes=token.routes, expires_at=token.expires_at)


@router.get("/status")
def status(caller: ApiCaller) -> Status:
    """Workers, waiting work, totals, and whatever is wrong."""
    return caller.view.status()


@router.get("/pending")
async def pending(caller: ApiCaller, limit: Index = 1 << 53) -> wire.PendingList:
    """The jobs, plans and grant requests that wait for a signature, oldest first."""
    return wire.PendingList(pending=await caller.gateway.slowly(lambda: caller.view.pending(limit)))


@router.get("/verdicts", response_model=wire.VerdictList)
async def verdicts(caller: ApiCaller, limit: Limit = 50, outputs: Outputs = True) -> Streamed:
    """The latest verdicts, newest first."""
    listing = await caller.gateway.slowly(lambda: caller.view.listing(limit))
    lines = _lines(caller, listing, outputs)
    return await caller.gateway.slowly(lambda: json_list("verdicts", lines))


@router.get("/routes/{name}/last-approved")
def last_approved(caller: ApiCaller, name: Name) -> wire.LastApproved:
    """The job last admitted on a route. For an agent's token, the last of its own."""
    return wire.LastApproved(job_id=caller.view.last_approved(name))


@router.get("/receipts/{name}")
def answer(caller: ApiCaller, name: str) -> wire.Answer:
    """What became of a dropped receipt or cancellation."""
    record = caller.view.answer(name)
    return wire.Answer(admission=record) if isinstance(record, Admission) else wire.Answer(verdict=record)


@router.get("/jobs")
async def jobs(
    caller: ApiCaller, offset: Index = 0, limit: Annotated[int, Query(ge=0, le=wire.MAX_JOB_ROWS)] = 50
) -> wire.JobRows:
    """The token's own requests: those with no verdict, then the rest, each newest first."""
    name = caller.token.name
    return wire.JobRows(jobs=await caller.gateway.slowly(lambda: caller.view.jobs(name, offset, limit)))


@router.get("/jobs/{id}")
async def job(caller: ApiCaller, id: Name) -> Job:
    """A job's text and its files' digests. Before signing, download the files and hash them yourself."""
    return await caller.gateway.slowly(lambda: caller.view.job(id))


@router.get("/jobs/{id}/input", response_class=Attachment)
def input_file(caller: ApiCaller, id: Name, path: FilePath, offset: Index = 0) -> Attachment:
    """One of a job's input files."""
    return download(caller, caller.view.read(id, path, offset, inputs=True), path)


@router.get("/jobs/{id}/state")
async def wait(
    caller: ApiCaller,
    id: Name,
    http: Request,
    hold: Annotated[float, Query(ge=0, le=wire.MAX_HOLD_SECONDS)] = 0,
) -> JobState:
    """Where a job stands. The answer is held back for up to `hold` seconds, until there is a verdict."""

    def look() -> JobState:
        caller.confirm()
        return caller.view.state(id)

    async for _ in ticks(hold, caller.gateway.is_stopping):
        state = await run_sync(look)
        if state.verdict or await http.is_disconnected():
            break
    return state


@router.get("/jobs/{id}/logs", response_class=Attachment)
async def logs(
    caller: ApiCaller,
    id: Name,
    stream: Literal["stdout", "stderr"] = "stdout",
    offset: Index = 0,
    follow: Annotated[int, Query(ge=0, le=86400)] = 0,
) -> Attachment:
    """What a job printed, from `offset`. It is followed until the verdict, for up to `follow` seconds."""

    def look(offset: int) -> tuple[bool, Iterator[bytes]]:
        caller.confirm()
        # Asked first, so that the last read comes after the last write.
        ended = caller.view.state(id).verdict is not None
        return ended, confirmed(caller, caller.view.read_stream(id, stream, offset))

    async def grow(offset: int) -> AsyncIterator[bytes]:
        async for _ in ticks(follow, caller.gateway.is_stopping):
            ended, chunks = await run_sync(look, offset)
            async for chunk in iterate_in_threadpool(chunks):
                offset += len(chunk)
                yield chunk
            if ended:
                return

    await run_sync(look, offset)  # While a failure can still set the status.
    return Attachment(grow(offset), stream)


@router.get("/jobs/{id}/files")
async def files(caller: ApiCaller, id: Name) -> wire.FileList:
    """All that is published about a job: its verdict, receipt, attestation, inputs and outputs."""
    return wire.FileList(files=await caller.gateway.slowly(lambda: caller.view.files(id)))


@router.get("/jobs/{id}/file", response_class=Attachment)
def published_file(caller: ApiCaller, id: Name, path: FilePath, offset: Index = 0) -> Attachment:
    """One of those files, such as `stdout`, `output/PATH` or `unfinished/PATH`."""
    return download(caller, caller.view.read(id, path, offset), path)


@router.get("/batch", response_class=Attachment)
def batch(
    caller: ApiCaller,
    path: Annotated[
        list[Annotated[str, AfterValidator(_check_job_file)]],
        Query(min_length=1, max_length=frames.MAX_PATHS),
    ],
    inputs: bool = False,
) -> Attachment:
    """A tar archive of published files, or with `inputs` of input files. Each `path` is `ID/PATH`.

    The files come in the order asked, and the archive ends before one that cannot be sent.
    """

    def open_file(name: str) -> Content:
        job_id, _, inner = name.partition("/")
        return caller.view.open(job_id, inner, inputs=inputs)

    return download(caller, frames.pack(path, open_file), "batch.tar")


@router.get("/grants")
async def grants(caller: ApiCaller) -> wire.GrantList:
    """Every grant, requested or opened, by id."""
    return wire.GrantList(grants=await caller.gateway.slowly(caller.view.grants))


@router.get("/grants/{id}")
def grant(caller: ApiCaller, id: Name) -> GrantState:
    """A grant's terms, its phase and what is left of it."""
    return caller.view.grant(id)


@router.get("/grants/{id}/jobs", response_model=wire.JobList)
async def granted_jobs(caller: ApiCaller, id: Name, outputs: Outputs = True) -> Streamed:
    """The jobs that spent a grant's slots, in slot order."""

    def answer() -> Streamed:
        # Read first without outputs, while damage can still set the status.
        jobs: Iterable[JobState] = list(caller.view.granted_jobs(id, outputs=False))
        if outputs:
            jobs = caller.view.granted_jobs(id, outputs=True)
        return json_list("jobs", (job.model_dump_json().encode() for job in jobs))

    return await caller.gateway.slowly(answer)


@router.get("/climbs")
async def climbs(caller: ApiCaller) -> wire.ClimbList:
    """Every climb's first and last records, after the plans that wait for a signature."""
    return wire.ClimbList(climbs=await caller.gateway.slowly(caller.view.climbs))


@router.get("/climbs/{id}/notes")
async def climb_notes(caller: ApiCaller, id: Name) -> wire.Notes:
    """The text of each attempt that has one, cut to 1,000 characters."""
    return wire.Notes(notes=await caller.gateway.slowly(lambda: caller.view.climb_notes(id)))


@router.get("/climbs/{id}/entries", response_class=Attachment)
async def climb_entries(caller: ApiCaller, id: Name) -> Attachment:
    """Every log entry about a climb, one a line."""
    entries = await caller.gateway.slowly(lambda: caller.view.climb_entries(id))
    return Attachment(batched_lines(iter(entries)), f"{id}.jsonl")


@router.get("/climbs/{id}/attestation", response_class=Attachment)
def climb_attestation(caller: ApiCaller, id: Name) -> Attachment:
    """A closed climb's DSSE envelope."""
    return Attachment(iter([caller.view.climb_attestation(id)]), "attestation.json")


@router.get("/climbs/{id}/report", response_class=HTMLResponse)
async def report(caller: ApiCaller, id: Name) -> HTMLResponse:
    """A climb's report, as one self-contained page."""
    return await report_page(caller, id)


@router.get("/log/entries", response_class=Attachment)
def entries(caller: ApiCaller, start: Index = 0) -> Attachment:
    """The Merkle log from index `start`. Each line, less its newline, is a leaf.

    An agent's token gets only the entries that it may see, so go by each one's `log_index`.
    """
    return download(caller, batched_lines(caller.view.entries(start)), "entries.jsonl")


@router.get("/log/recent", response_class=Attachment)
async def recent(caller: ApiCaller, limit: Limit = 50, outputs: Outputs = True) -> Attachment:
    """The verdicts of `/verdicts`, oldest first, one a line."""
    listing = await caller.gateway.slowly(lambda: caller.view.listing(limit))
    lines = batched_lines(_lines(caller, reversed(listing), outputs))
    return await caller.gateway.slowly(lambda: download(caller, lines, "verdicts.jsonl"))


@router.get("/log/unsigned")
def unsigned_refusals(caller: ApiCaller) -> wire.VerdictList:
    """The refusals kept outside the Merkle log, oldest first."""
    return wire.VerdictList(verdicts=caller.view.unsigned_refusals())


@router.get("/log/checkpoint", response_class=Attachment)
def checkpoint(caller: ApiCaller) -> Attachment:
    """The latest signed checkpoint."""
    return Attachment(iter([caller.view.checkpoint()]), "checkpoint")


@router.get("/log/inclusion")
def inclusion_proof(caller: ApiCaller, index: Index, size: Index) -> wire.Proof:
    """The audit path of entry `index` in the tree of `size` entries."""
    return wire.Proof.of(caller.view.inclusion_proofs([index], size)[0])


@router.get("/log/inclusions")
def inclusion_proofs(
    caller: ApiCaller,
    index: Annotated[
        list[Annotated[int, Field(ge=0, le=1 << 53)]], Query(min_length=1, max_length=wire.MAX_PROOFS)
    ],
    size: Index,
) -> wire.ProofList:
    """The audit paths of several entries, in the order asked."""
    return wire.ProofList(proofs=list(map(wire.Proof.of, caller.view.inclusion_proofs(index, size))))


@router.get("/log/consistency")
def consistency_proof(caller: ApiCaller, old_size: Index, size: Index) -> wire.Proof:
    """The proof that the tree of `size` entries extends that of `old_size`."""
    return wire.Proof.of(caller.view.consistency_proof(old_size, size))
