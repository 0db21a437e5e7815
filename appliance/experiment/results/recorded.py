"""A job's input files, read back only if they are the ones that the log names."""

from collections.abc import Iterable

from appliance.client import Client, NotFound
from appliance.climb.signed_plan import MAX_PLAN_BYTES, PLAN_FILE, SignedPlan, files_under
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError, Unavailable
from appliance.core.job import File, Job, digest_files


class Unreadable(ApplianceError):
    """Its message is a clause that says why, such as "it has been pruned"."""


def recorded_job(client: Client, job_id: str, digest: str | None) -> Job:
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
    """The chunks joined, if they are this file and no longer than `limit`."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > limit:
            raise Unreadable(f"it is larger than {limit} bytes")
    if digest_bytes(whole := bytes(data)) != file.digest:
        raise Unreadable("it is not the file on record")
    return whole


def recorded_input(client: Client, job_id: str, file: File, limit: int) -> bytes:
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


def recorded_plan(client: Client, climb_id: str, job_digest: str | None) -> SignedPlan | None:
    """None unless the plan that can be read is the signed one."""
    try:
        job = recorded_job(client, climb_id, job_digest)
        (file,) = (file for file in job.files if file.path == PLAN_FILE)
        data = recorded_input(client, climb_id, file, MAX_PLAN_BYTES)
    except Unreadable:
        return None
    return SignedPlan.read(data.decode("utf-8-sig"))
