"""Reading one entry of the queue, which is hostile ground: by descriptor, and with bounded work."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from appliance.core.codes import Code, Refusal
from appliance.core.grant import MAX_HOLDER_BYTES
from appliance.core.job import MAX_REQUEST_BYTES, Job, Request, parse_request
from appliance.core.model import require_name
from appliance.home.bounded import TooLong, read_bounded
from appliance.home.tree import BadTree, Progress, blaming, make_folder, open_folder, open_regular, snapshot

REQUEST_FILE = "job.json"
HOLDER_FILE = "holder.sig"
KEPT_NOTES = 1000


@contextmanager
def open_entry(queue: Path, job_id: str) -> Iterator[int]:
    """The descriptor of `queue/ID`. A fault in the block refuses with `NO_BOUND_JOB` or `JOB_MALFORMED`."""
    try:
        with open_folder(queue) as parent:
            if not _holds(parent, require_name(job_id)):
                raise Refusal(Code.NO_BOUND_JOB, f"there is no job {job_id} in the queue")
            with blaming(job_id), open_folder(job_id, parent) as entry:
                yield entry
    except BadTree as error:
        raise Refusal(Code.JOB_MALFORMED, f"queue/{job_id}: {error}") from None


def _holds(folder: int, name: str) -> bool:
    return os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False)


def _request_in(entry: int, job_id: str) -> Request:
    try:
        with blaming(REQUEST_FILE), open_regular(REQUEST_FILE, entry) as file:
            request = parse_request(read_bounded(file, MAX_REQUEST_BYTES))
    except ValueError as error:
        raise BadTree(f"{REQUEST_FILE}: {error}") from None
    if request.id != job_id:
        raise BadTree(f"{REQUEST_FILE}: id: should be {job_id}, the name of its folder")
    return request


def read_request(queue: Path, job_id: str) -> Request:
    """A queued job's `job.json`."""
    with open_entry(queue, job_id) as entry:
        return _request_in(entry, job_id)


def read_holder_file(queue: Path, job_id: str) -> bytes | None:
    """A queued job's `holder.sig`, or None if it has none and so waits for a person."""
    with open_entry(queue, job_id) as entry, blaming(HOLDER_FILE):
        if not _holds(entry, HOLDER_FILE):
            return None
        with open_regular(HOLDER_FILE, entry) as file, suppress(TooLong):
            return read_bounded(file, MAX_HOLDER_BYTES)
        return b""  # One that is too long holds no signature, and is refused as an empty one is.


def snapshot_job(queue: Path, job_id: str, target: Path | None, progress: Progress | None = None) -> Job:
    """A queued job as it is now, with its files copied to the new folder `target` if given.

    Each copy has the time that the job lists for it, or else `FIXED_MTIME`.
    """
    with open_entry(queue, job_id) as entry:
        request = _request_in(entry, job_id)
        if _holds(entry, "input"):
            files = snapshot("input", target, parent=entry, progress=progress, timed=request.is_timed)
            return Job.of(request, files)
    if target:
        make_folder(target)
    return Job.of(request, [])


def keep_latest(folder: Path, queue: Path, suffix: str = "") -> None:
    """Of the worker's files named for ids, keep those whose id is queued and `KEPT_NOTES` more."""
    with suppress(FileNotFoundError), os.scandir(folder) as listing:
        if len(entries := list(listing)) > KEPT_NOTES:
            queued = set(os.listdir(queue))
            others = [entry for entry in entries if entry.name.removesuffix(suffix) not in queued]
            for entry in sorted(others, key=lambda entry: entry.stat().st_mtime_ns, reverse=True)[
                KEPT_NOTES:
            ]:
                os.unlink(entry.path)
