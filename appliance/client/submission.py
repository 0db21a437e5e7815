"""Queueing a job: bringing in earlier outputs, signing under a grant, and retrying."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from appliance.client import bringing, grants
from appliance.client.selection import Selection, check_candidate, check_text, count_entries, some_of
from appliance.client.transport import Transport
from appliance.client.views import Brought, IdTaken, NotFound
from appliance.core.checks import check_inputs_fit
from appliance.core.codes import Code, Refusal
from appliance.core.entry import missing_scripts
from appliance.core.job import File, Job, Kind, Request, current_version, digest_files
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
    brought: Sequence[Brought] = (),
) -> None:
    """Queue a request, unless its text holds a secret or it is a candidate with a data set's labels."""
    check_text(request.text, transport.token)
    if files and request.kind == "candidate":
        check_candidate(files)
    transport.transmit(request, files, brought, progress, holder_file)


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
    earlier = bringing.choose(transport, from_jobs)
    bringing.require_fit(input.files if input else [], earlier.files)
    brought = [file.path for file in earlier.files]
    paths = (input.paths if input else []) + brought
    if manifest := transport.identity().routes.get(request.route):
        sizes = [file.size for each in (input.files if input else [], earlier.files) for file in each]
        check_inputs_fit(manifest, sizes, count_entries(paths))
    lacking = [
        f"the route {request.route} runs {path}, which is not among the job's files"
        for path in (missing_scripts(manifest, set(paths)) if manifest else [])
    ]
    files = list_files(input, earlier.files, progress) if holding else []
    holder_file = holding.sign(transport, request, files) if holding else None
    try:
        enqueue(transport, request, input, progress, holder_file, earlier.files)
    except IdTaken:
        if not retry:
            raise
        _require_same(transport, request, files if holding else list_files(input, earlier.files, progress))
        unused = []
        if holding and transport.state(request.id).waits_for == "person":
            unused = [
                f"{request.id} is not put under the grant {holding.grant_id}; for that, give it a new id"
            ]
        return Submission(request, None, True, paths, brought, unused + lacking)
    grant_id = holding.grant_id if holding else None
    return Submission(request, grant_id, False, paths, brought, warnings + earlier.warnings + lacking)


def list_files(
    input: Selection | None, brought: Sequence[Brought], progress: Progress | None = None
) -> list[File]:
    """A plain job's files: its own, which are hashed here, and earlier results with the digests on record."""
    own = input.snapshot(progress=progress, timed=True) if input else []
    return own + [file.to_file() for file in brought]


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
