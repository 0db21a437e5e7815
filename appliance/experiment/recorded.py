"""A job's input files, read back only if they are the ones that the log names."""

from appliance.client import Client, NotFound
from appliance.climb.protocol import MAX_PLAN_BYTES, PLAN_FILE, Protocol
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError, Unavailable
from appliance.core.job import File, Job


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


def recorded_input(client: Client, job_id: str, file: File, limit: int) -> bytes:
    data = bytearray()
    try:
        for chunk in client.read_input(job_id, file.path):
            data += chunk
            if len(data) > limit:
                raise Unreadable(f"it is larger than {limit} bytes")
    except NotFound:
        raise Unreadable("it cannot be read, and may have been pruned") from None
    if digest_bytes(bytes(data)) != file.digest:
        raise Unreadable("it is not the file on record")
    return bytes(data)


def recorded_plan(client: Client, climb_id: str, job_digest: str | None) -> Protocol | None:
    """None unless the plan that can be read is the signed one."""
    try:
        job = recorded_job(client, climb_id, job_digest)
        (file,) = (file for file in job.files if file.path == PLAN_FILE)
        data = recorded_input(client, climb_id, file, MAX_PLAN_BYTES)
    except Unreadable:
        return None
    return Protocol.read(data.decode("utf-8-sig"))
