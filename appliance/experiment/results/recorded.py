"""Reading a climb's plan, records and input files back from the appliance."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from appliance.client import Client, NotFound
from appliance.climb.records import ClosingVerdict
from appliance.climb.signed_plan import MAX_PLAN_BYTES, PLAN_FILE, SignedPlan, files_under
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError, Unavailable
from appliance.core.job import File, Job, digest_files
from appliance.core.verdict import Admission, Record
from appliance.home.bounded import TooLong, join_bounded


class Unreadable(ApplianceError):
    """Its message is a clause that says why, such as "it has been pruned"."""


def recorded_job(client: Client, job_id: str, digest: str | None) -> Job:
    """The job's list of files. Raises `Unreadable` unless it has this digest."""
    try:
        job = client.job(job_id)
    except Unavailable:
        raise
    except ApplianceError as error:
        raise Unreadable(f"the files of {job_id} cannot be listed: {error}") from None
    if job.to_digest() != digest:
        raise Unreadable(f"the list of the files of {job_id} is not the one on record")
    return job


def checked(file: File, chunks: Iterable[bytes], limit: int) -> bytes:
    """The chunks joined. Raises `Unreadable` unless they are this file, and no longer than `limit`."""
    try:
        data = join_bounded(chunks, limit)
    except TooLong:
        raise Unreadable(f"it is larger than {limit} bytes") from None
    if digest_bytes(data) != file.digest:
        raise Unreadable("it is not the file on record")
    return data


def recorded_input(client: Client, job_id: str, file: File, limit: int) -> bytes:
    """One of a job's input files. Raises `Unreadable` as `checked` does, or if it is gone."""
    try:
        return checked(file, client.read_input(job_id, file.path), limit)
    except NotFound:
        raise Unreadable("it cannot be read, and may have been pruned") from None


def packed_folder(plan_job: Job, plan: SignedPlan, digest: str) -> str | None:
    """The folder of a plan's input that holds the method with this digest, if one does."""
    folders = ["baseline"]
    if digest in plan.candidates:
        folders.append(f"candidates/{plan.candidates.index(digest)}")
    return next((each for each in folders if digest_files(files_under(plan_job, each)) == digest), None)


def read_plan(client: Client, climb_id: str, file: File | None = None) -> SignedPlan:
    """A climb's plan, signed or not. Raises `Unreadable` if it is no plan, or is not `file`."""
    chunks = client.read_input(climb_id, PLAN_FILE)
    try:
        data = checked(file, chunks, MAX_PLAN_BYTES) if file else join_bounded(chunks, MAX_PLAN_BYTES)
        return SignedPlan.from_bytes(data)
    except ValueError:
        raise Unreadable(f"the {PLAN_FILE} of {climb_id} is not a valid plan") from None


def recorded_plan(client: Client, opening: Admission) -> SignedPlan | None:
    """The plan that was signed for this opening, or None if it has been pruned or changed."""
    with suppress(Unreadable, NotFound):
        job = recorded_job(client, opening.job_id, opening.job_digest)
        (file,) = (file for file in job.files if file.path == PLAN_FILE)
        return read_plan(client, opening.job_id, file)
    return None


def require_climb(client: Client, climb_id: str) -> str:
    """The name of the climb's route for candidates. Raises `NotFound` unless this is the id of a plan."""
    try:
        admission = client.state(climb_id).admission
    except NotFound:
        raise NotFound(f"there is no climb {climb_id}; `appliance climb plan` prints a climb's id") from None
    plan = admission or client.job(climb_id)
    if (kind := plan.job_kind if isinstance(plan, Admission) else plan.kind) != "climb":
        raise NotFound(f"{climb_id} is a {kind}, not a climb")
    return plan.route


def read_records(client: Client, climb_id: str) -> list[Record]:
    """The climb's records, which are none until its plan is admitted. Raises as `require_climb` does."""
    try:
        return client.climb_records(climb_id)
    except NotFound:
        require_climb(client, climb_id)
        return []


def closing_under_way(records: Sequence[object]) -> str | None:
    """The id of the climb's closing, if it is admitted and has not ended."""
    return None if has_ended(records) else closing_id(records)


def closing_id(records: Sequence[object]) -> str | None:
    """The id of the request that closes the climb, once one is admitted."""
    ids = (each.job_id for each in records if isinstance(each, Admission) and each.job_kind == "close")
    return next(ids, None)


def has_ended(records: Sequence[object]) -> bool:
    return any(isinstance(each, ClosingVerdict) for each in records)
