"""Queueing a job: choosing its files, bringing in earlier outputs, signing under a grant, and retrying."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from appliance.client import grants
from appliance.client.base import Client
from appliance.client.selection import Selection, some_of
from appliance.client.views import IdTaken, NotFound
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.job import File, Job, Kind, Request
from appliance.core.model import require_name
from appliance.home.tree import Progress, Skip, snapshot

FROM_FOLDER = "from"


class Submission(NamedTuple):
    """A job that is queued, or that an earlier try queued, and what its submitter should be told."""

    request: Request
    # The grant that it was signed under, if any.
    grant: str | None
    is_repeat: bool
    paths: list[str]
    # Those of `paths` that are earlier jobs' outputs.
    brought: list[str]
    left_out: set[str]
    warnings: list[str]

    @property
    def id(self) -> str:
        return self.request.id


def new_request(client: Client, kind: Kind, route: str, id: str | None, text: str, submitter: str) -> Request:
    """A valid request, with a random id if it has none. Refuses a route that the appliance lacks."""
    job_id = f"{kind}-{os.urandom(5).hex()}" if id is None else require_name(id)
    fields = {"kind": kind, "id": job_id, "route": require_name(route), "submitter": submitter}
    try:
        request = Request.parse({"schema_version": 1, "text": text, **fields})
    except ValueError as error:
        raise Refusal(Code.JOB_MALFORMED, str(error)) from None
    if kind in ("job", "climb", "grant") and route not in (routes := client.route_names()):
        known = ", ".join(routes) or "none yet; the admin adds one with `appliance route add`"
        raise Refusal(Code.ROUTE_UNKNOWN, f"there is no route {route}. Routes: {known}")
    return request


def submit_job(
    client: Client,
    request: Request,
    input: Path | None,
    *,
    tidy: bool = False,
    without: Sequence[Path] = (),
    from_jobs: Sequence[str] = (),
    grant: str | bool = True,
    retry: bool = False,
    progress: Progress | None = None,
) -> Submission:
    """`Client.submit` for a plain job. `tidy` and `without` are those of `Selection`."""
    holding, warnings = grants.choose(client, request.route, grant)
    paths: list[str] = []
    left_out: set[str] = set()
    skip: Skip | None = None
    if input:
        selection = Selection(input, tidy=tidy, without=[*without, grants.key_path()])
        paths, left_out = selection.files, selection.left_out
        skip = selection.skip if left_out else None
        warnings += selection.warnings()
    with _gathered(client, input, skip, from_jobs, progress) as (folder, skip, brought):
        warnings += _unsound(client, from_jobs)
        files = _hashed(folder, skip, progress) if holding else None
        # Only what is needed is passed, since a caller's own `Client` may know neither keyword.
        extras: dict[str, Any] = {"skip": skip} if skip else {}
        if holding and files is not None:
            extras["holder_file"] = holding.sign(client, request, files)
        try:
            client.enqueue(request, folder, progress, **extras)
        except IdTaken:
            if not retry:
                raise
            _require_same(client, request, _hashed(folder, skip, progress) if files is None else files)
            unused = []
            if holding and client.state(request.id).waits_for == "person":
                unused = [
                    f"{request.id} is not put under the grant {holding.grant_id}; for that, give it a new id"
                ]
            return Submission(request, None, True, paths + brought, brought, left_out, unused)
    grant_id = holding.grant_id if holding else None
    return Submission(request, grant_id, False, paths + brought, brought, left_out, warnings)


def _hashed(folder: Path | None, skip: Skip | None, progress: Progress | None) -> list[File]:
    return snapshot(folder, skip=skip, progress=progress) if folder else []


@contextmanager
def _gathered(
    client: Client, input: Path | None, skip: Skip | None, from_jobs: Sequence[str], progress: Progress | None
) -> Iterator[tuple[Path | None, Skip | None, list[str]]]:
    """One folder with the input and the earlier jobs' outputs, what to skip in it, and the latter's paths."""
    if not from_jobs:
        yield input, skip, []
        return
    import tempfile

    with tempfile.TemporaryDirectory(prefix="appliance-") as private:
        folder, brought = Path(private, "input"), []
        if input:
            snapshot(input, folder, skip=skip, progress=progress)
        for job_id in dict.fromkeys(from_jobs):
            place = f"{FROM_FOLDER}/{require_name(job_id)}"
            if (folder / place).exists() or (folder / FROM_FOLDER).is_file():
                raise ApplianceError(f"the input is in the way of {place}, where the outputs of {job_id} go")
            brought += [f"{place}/{path}" for path in client.fetch(job_id, folder / place, progress)]
        yield folder, None, brought


def _unsound(client: Client, from_jobs: Sequence[str]) -> list[str]:
    """A warning for each of the earlier jobs that did not succeed."""
    verdicts = {job_id: client.state(job_id).verdict for job_id in from_jobs}
    return [
        f"{job_id} ended as {verdict.code}, so its outputs may be incomplete"
        for job_id, verdict in verdicts.items()
        if verdict and not verdict.ok
    ]


def _require_same(client: Client, request: Request, files: list[File]) -> None:
    """Raise `IdTaken` unless the job that has this id has this content. Who submitted it does not count."""

    def digest_by(submitter: str) -> str:
        return Job.of(request.model_copy(update={"submitter": submitter}), files).to_digest()

    try:
        earlier = client.job(request.id)
        is_same = earlier.to_digest() == digest_by(earlier.submitter)
    except (Refusal, NotFound):
        # It has just left the queue, or its files have been pruned.
        admission = client.state(request.id).admission
        is_same = admission is not None and admission.job_digest == digest_by(admission.submitter)
    if not is_same:
        raise IdTaken(
            f"the id {request.id} is taken by a job with another route, text or files; "
            "choose another id, or give none"
        )


def notes(submission: Submission) -> list[str]:
    """What became of the files and of the job, a sentence each."""
    said = []
    if submission.left_out:
        said.append(f"Left out: {some_of(submission.left_out)}")
    if submission.brought:
        said.append(f"Brought in: {some_of(submission.brought, 6)}")
    if submission.is_repeat:
        said.append(f"{submission.id} was already submitted with this content, and is not queued again.")
    if submission.grant:
        said.append(f"{submission.id} is signed under the grant {submission.grant}.")
    return said


def warnings(client: Client, submission: Submission) -> list[str]:
    """Its own warnings, and one for each script that the route's argv names and the job lacks."""
    from appliance.core.entry import missing_scripts

    manifest = client.identity().routes.get(submission.request.route)
    missing = missing_scripts(manifest, set(submission.paths)) if manifest else []
    return submission.warnings + [
        f"the route {submission.request.route} runs {path}, which is not among the job's files"
        for path in missing
    ]
