"""Queueing a job: bringing in earlier outputs, signing under a grant, and retrying."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from appliance.client import grants
from appliance.client.fetch import fetch
from appliance.client.selection import Selection, check_candidate, check_text, some_of
from appliance.client.transport import Transport
from appliance.client.views import IdTaken, NotFound
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.entry import missing_scripts
from appliance.core.job import FROM_FOLDER, File, Job, Kind, Request, current_version, digest_files
from appliance.core.model import require_name
from appliance.home.tree import Progress


class Submission(NamedTuple):
    """A job that is queued, or that an earlier try queued, and what its submitter should be told."""

    request: Request
    # The grant that it was signed under, if any.
    grant: str | None
    is_repeat: bool
    paths: list[str]
    # Those of `paths` that are earlier jobs' outputs.
    brought: list[str]
    warnings: list[str]

    @property
    def id(self) -> str:
        return self.request.id


def new_request(
    transport: Transport, kind: Kind, route: str, id: str | None, text: str, submitter: str
) -> Request:
    """A valid request, with a random id if it has none. Refuses a route that the appliance lacks."""
    job_id = f"{kind}-{os.urandom(5).hex()}" if id is None else require_name(id)
    fields = {"kind": kind, "id": job_id, "route": require_name(route), "submitter": submitter}
    try:
        request = Request.parse({"schema_version": current_version(kind), "text": text, **fields})
    except ValueError as error:
        raise Refusal(Code.JOB_MALFORMED, str(error)) from None
    if kind in ("job", "climb", "grant") and route not in (routes := sorted(transport.identity().routes)):
        known = ", ".join(routes) or "none yet; the admin adds one with `appliance route add`"
        raise Refusal(Code.ROUTE_UNKNOWN, f"there is no route {route}. Routes: {known}")
    return request


def enqueue(
    transport: Transport,
    request: Request,
    files: Selection | None,
    progress: Progress | None,
    holder_file: bytes | None,
) -> None:
    """Queue a request, unless its text holds a secret or it is a candidate with a data set's labels."""
    check_text(request.text, transport.token)
    if files and request.kind == "candidate":
        check_candidate(files)
    transport.transmit(request, files, progress, holder_file)


def submit_job(
    transport: Transport,
    request: Request,
    input: Selection | None,
    *,
    from_jobs: Sequence[str] = (),
    grant: str | bool = True,
    retry: bool = False,
    progress: Progress | None = None,
) -> Submission:
    """`Client.submit` for a plain job. The caller passes on the notes of `input`."""
    holding, warnings = grants.choose(transport, request.route, grant)
    with _gathered(transport, input, from_jobs, progress) as (selection, brought):
        warnings += _unsound(transport, from_jobs)
        paths = selection.paths if selection else []
        files = _hashed(request, selection, progress) if holding else []
        holder_file = holding.sign(transport, request, files) if holding else None
        try:
            enqueue(transport, request, selection, progress, holder_file)
        except IdTaken:
            if not retry:
                raise
            _require_same(transport, request, files if holding else _hashed(request, selection, progress))
            unused = []
            if holding and transport.state(request.id).waits_for == "person":
                unused = [
                    f"{request.id} is not put under the grant {holding.grant_id}; for that, give it a new id"
                ]
            return Submission(request, None, True, paths, brought, unused)
    grant_id = holding.grant_id if holding else None
    return Submission(request, grant_id, False, paths, brought, warnings)


def _hashed(request: Request, selection: Selection | None, progress: Progress | None) -> list[File]:
    return selection.snapshot(progress=progress, timed=request.is_timed) if selection else []


@contextmanager
def _gathered(
    transport: Transport, input: Selection | None, from_jobs: Sequence[str], progress: Progress | None
) -> Iterator[tuple[Selection | None, list[str]]]:
    """The input together with the earlier jobs' outputs, and the latter's paths."""
    if not from_jobs:
        yield input, []
        return
    with tempfile.TemporaryDirectory(prefix="appliance-") as private:
        folder, brought = Path(private, "input"), []
        if input:
            input.snapshot(folder, progress)
        for job_id in dict.fromkeys(from_jobs):
            place = f"{FROM_FOLDER}/{require_name(job_id)}"
            if (folder / place).exists() or (folder / FROM_FOLDER).is_file():
                raise ApplianceError(f"the input is in the way of {place}, where the outputs of {job_id} go")
            brought += [f"{place}/{path}" for path in fetch(transport, job_id, folder / place, progress)]
        yield Selection.assembled(folder), brought


def _unsound(transport: Transport, from_jobs: Sequence[str]) -> list[str]:
    """A warning for each of the earlier jobs that did not succeed, or of which only released files come."""
    said = []
    for state in map(transport.state, dict.fromkeys(from_jobs)):
        if state.verdict and not state.verdict.ok:
            said.append(f"{state.id} ended as {state.verdict.code}, so its outputs may be incomplete")
        if state.verdict and state.verdict.held:
            released = some_of(file.path for file in state.results)
            said.append(f"the results of {state.id} are held, so only the released files come: {released}")
    return said


def _job_with(transport: Transport, job_id: str) -> Job | None:
    """None if it is malformed, or another agent's."""
    for _ in range(2):  # One that leaves the queue as it is read is then in the outbox.
        with suppress(Refusal, NotFound):
            return transport.job(job_id)
    return None


def _require_same(transport: Transport, request: Request, files: list[File]) -> None:
    """Raise `IdTaken` unless the job that has this id has this content, whatever its submitter and times."""
    earlier = _job_with(transport, request.id)
    content = request.kind, request.route, request.text, digest_files(files)
    if not earlier or (earlier.kind, earlier.route, earlier.text, digest_files(earlier.files)) != content:
        raise IdTaken(
            f"the id {request.id} is taken by a job that is another's, or has another route, text or files; "
            "choose another id, or give none"
        )


def notes(submission: Submission) -> list[str]:
    """What became of the job, a sentence each."""
    said = []
    if submission.brought:
        said.append(f"Brought in: {some_of(submission.brought, 6)}")
    if submission.is_repeat:
        said.append(f"{submission.id} was already submitted with this content, and is not queued again.")
    if submission.grant:
        said.append(f"{submission.id} is signed under the grant {submission.grant}.")
    return said


def warnings(transport: Transport, submission: Submission) -> list[str]:
    """Its own warnings, and one for each script that the route's argv names and the job lacks."""
    manifest = transport.identity().routes.get(submission.request.route)
    missing = missing_scripts(manifest, set(submission.paths)) if manifest else []
    return submission.warnings + [
        f"the route {submission.request.route} runs {path}, which is not among the job's files"
        for path in missing
    ]
