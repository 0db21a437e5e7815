"""The client for a home on this machine. It writes `queue/` and `inbox/`, and reads `outbox/`."""

import heapq
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from appliance.client import climbs, queue
from appliance.client.backlog import Backlog
from appliance.client.base import Client
from appliance.client.cancellation import await_cancellation
from appliance.client.grant_states import LiveGrants, read_grant_state, read_grant_states, read_granted_jobs
from appliance.client.held import pending_releases
from appliance.client.outbox import read_climb, read_published
from appliance.client.selection import Selection
from appliance.client.staging import Staging, check_holder_size, require_free
from appliance.client.status import read_status
from appliance.client.transfer import safe_parts
from appliance.client.views import (
    ClimbOutline,
    GrantState,
    JobState,
    NotFound,
    Pending,
    PublishedFile,
    Status,
)
from appliance.core.canonical import load_json
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.job import Job, Request
from appliance.core.model import is_name, require_name
from appliance.core.published import Identity
from appliance.core.receipt import parse_receipt
from appliance.core.verdict import Admission, Cancellation, Record, Rejection, Verdict
from appliance.home.files import write_atomic
from appliance.home.layout import Home
from appliance.home.log import (
    Damaged,
    Listed,
    check_log,
    covered_size,
    entries_forwards,
    lines_forwards,
    record_in,
    unsigned_backwards,
    verdicts_backwards,
)
from appliance.home.queue import snapshot_job
from appliance.home.tree import Progress, open_folder, open_under
from appliance.ledger import proofs

MAX_REASON_CHARACTERS = 1000

# ID.OFFSET-RANDOM.receipt or .cancellation, where OFFSET is the log's length in bytes when it was dropped.
_DROPPED = r"[A-Za-z0-9_.-]{1,64}\.([0-9a-f]{1,15})-[0-9a-f]{12}\.(?:receipt|cancellation)"


def _read_under(root: Path, base: str, path: str, offset: int = 0) -> Iterator[bytes]:
    """The regular file `root/base/path` as long as it is now, reached without following a link."""
    try:
        with open_folder(root) as folder:
            descriptor, status = open_under(folder, "/".join([base, *safe_parts(path)]))
    except OSError as error:
        raise NotFound(f"{path[:200]!r} cannot be read: {error.strerror}") from None
    try:
        while (left := status.st_size - offset) > 0 and (
            chunk := os.pread(descriptor, min(left, 1 << 20), offset)
        ):
            offset += len(chunk)
            yield chunk
    finally:
        os.close(descriptor)


def _read(path: Path, absent: str) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise NotFound(absent) from None


def _verdicts(records: Iterable[Record]) -> Iterator[Verdict]:
    return (record for record in records if isinstance(record, Verdict))


class HomeClient(Client):
    def __init__(self, root: Path) -> None:
        self.home = Home(root)
        self.live_grants, self.backlog = LiveGrants(self.home), Backlog(self.home)

    def _identity(self) -> bytes:
        return _read(
            self.home.identity,
            f"{self.home.root} is not a home: it has no outbox/appliance.json. `appliance init` makes one",
        )

    def _unreadable_identity(self) -> Damaged:
        return Damaged(self.home, self.home.identity, "it holds no identity")

    def identity(self) -> Identity:
        try:
            return Identity.read(self._identity())
        except ValueError:
            raise self._unreadable_identity() from None

    def route_names(self) -> list[str]:
        # Building the manifests' validators would be a tenth of the time that `submit` takes.
        try:
            return sorted(load_json(self._identity())["routes"])
        except (ValueError, KeyError, TypeError):
            raise self._unreadable_identity() from None

    def status(self) -> Status:
        return self.overview(0)[0]

    def overview(self, limit: int) -> tuple[Status, list[Pending]]:
        """`status`, and the oldest of the requests that it counts."""
        identity, waiting = self.identity(), self.backlog.read()
        status = read_status(self.home, identity, self.live_grants, waiting, datetime.now(UTC))
        return status, list(itertools.islice(queue.pending(self.home, waiting.pending), limit))

    def submitter_for(self, name: str) -> str:
        return name

    def _transmit(
        self, request: Request, files: Selection | None, progress: Progress | None, holder_file: bytes | None
    ) -> None:
        check_holder_size(holder_file or b"")
        require_free(self.home, request.id)
        try:
            staging = Staging(self.home, ".tmp-")
        except (PermissionError, FileNotFoundError) as error:
            raise ApplianceError(f"cannot write to {self.home.queue}: {error.strerror}") from None
        with closing(staging):
            for file, chunks in files.read(progress) if files else ():
                with staging.create(file.path, executable=file.executable) as copy:
                    copy.writelines(chunks)
            staging.seal(request, holder_file)
            staging.publish(request.id)

    def pending(self, limit: int | None = None) -> list[Pending]:
        self._identity()
        return list(
            itertools.islice(itertools.chain(queue.pending(self.home), pending_releases(self.home)), limit)
        )

    def _admitted_job(self, job_id: str) -> Job | None:
        folder = self.home.job(job_id)
        is_admitted = folder.admission.exists()
        job = read_published(self.home, folder.job, Job)
        if is_admitted and not job:
            raise Damaged(self.home, folder.job, "it is missing")
        return job

    def job(self, job_id: str) -> Job:
        return self._admitted_job(job_id) or snapshot_job(self.home.queue, job_id, None)

    def download(self, job_id: str, target: Path, progress: Progress | None = None) -> Job:
        folder = self.home.job(job_id)
        if folder.job.exists() or folder.admission.exists():
            return super().download(job_id, target, progress)
        return snapshot_job(self.home.queue, job_id, target, progress)

    def read_input(self, job_id: str, path: str) -> Iterator[bytes]:
        folder = self.home.job(job_id)
        if folder.pruned.exists():
            raise NotFound(f"the files of {job_id} have been pruned")
        return self._read_input(job_id, path)

    def _read_input(self, job_id: str, path: str) -> Iterator[bytes]:
        kept = self.home.job(job_id).input
        if not kept.is_dir():
            # It may be settled, and leave the queue, just before it is opened.
            with suppress(NotFound):
                yield from _read_under(self.home.queue, f"{job_id}/input", path)
                return
        yield from _read_under(self.home.jobs, f"{job_id}/input", path)

    def last_approved(self, route: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self.home.last_approved / require_name(route)).read_text().strip()
        return None

    def drop(self, receipt: bytes) -> str:
        return self._drop(parse_receipt(receipt).receipt.job_id, "receipt", receipt)

    def drop_cancellation(self, job_id: str, by: str) -> str:
        """Put a cancellation in the inbox, and return the name that `answer` takes."""
        cancellation = Cancellation(job_id=require_name(job_id), by=by)
        return self._drop(job_id, "cancellation", cancellation.to_bytes())

    def cancel(self, job_id: str, timeout: float = 30) -> Verdict:
        user = os.environ.get("USER", "")
        name = self.drop_cancellation(job_id, user if is_name(user) else "operator")
        return await_cancellation(self, job_id, name, timeout)

    def _drop(self, job_id: str, suffix: str, data: bytes) -> str:
        try:
            check_log(self.home)
            offset = self.home.entries.stat().st_size
        except (Damaged, FileNotFoundError):
            # The answer may come at any offset of the log that the worker publishes in its place.
            offset = 0
        name = f"{job_id}.{offset:x}-{os.urandom(6).hex()}.{suffix}"
        self._post(name, data)
        return name

    def _post(self, name: str, data: bytes) -> None:
        try:
            write_atomic(self.home.inbox / name, data)
        except (PermissionError, FileNotFoundError) as error:
            raise ApplianceError(
                f"cannot write to {self.home.inbox}: {error.strerror}. Only an operator may"
            ) from None

    def answer(self, receipt_name: str) -> Admission | Verdict | None:
        if not (match := re.fullmatch(_DROPPED, receipt_name)):
            raise NotFound(f"{receipt_name[:100]!r} is not the name of a dropped receipt")
        # Inside a JSON string the quotes would be escaped, so only the field itself can match.
        field = f'"receipt_name":"{receipt_name}"'.encode()
        home = self.home
        for path, offset in ((home.entries, int(match[1], 16)), (home.unsigned, 0), (home.unsigned_older, 0)):
            for line in lines_forwards(path, offset):
                # The offset may fall inside a record that was being written, which is older than the drop.
                if field in line and isinstance(record := record_in(home, path, line), Admission | Verdict):
                    return record if self._is_published(record) else None
        check_log(home)
        return None

    def _is_published(self, record: Admission | Verdict) -> bool:
        """The log is written before the job's own files, and the checkpoint after them."""
        return record.log_index is None or record.log_index < covered_size(self.home)

    def reject(self, job_id: str, reason: str) -> None:
        if len(reason) > MAX_REASON_CHARACTERS:
            raise ApplianceError(f"a reason may be at most {MAX_REASON_CHARACTERS} characters long")
        state = self.state(job_id)
        if state.phase in ("running", "finished") and not (state.verdict and state.verdict.held):
            raise Refusal(
                Code.JOB_ALREADY_RUN,
                f"{job_id} is {state.phase}, so it is too late to reject it. `appliance cancel` stops a run",
            )
        rejection = Rejection(job_id=job_id, reason=reason.encode(errors="replace").decode())
        self._post(f"{job_id}.{os.urandom(6).hex()}.rejection", rejection.to_bytes())

    def state(self, job_id: str, hold: float = 0) -> JobState:
        if state := queue.read_state(self.home, job_id):
            return state
        self._identity()
        raise NotFound(f"there is no job {job_id}; `appliance pending` and `appliance log` list the ids")

    def grants(self) -> list[GrantState]:
        return read_grant_states(self.home, self.identity(), datetime.now(UTC))

    def grant(self, grant_id: str) -> GrantState:
        return read_grant_state(self.home, grant_id, self.identity(), datetime.now(UTC))

    def granted_jobs(self, grant_id: str, *, outputs: bool = True) -> list[JobState]:
        return list(read_granted_jobs(self.home, self.grant(grant_id), outputs=outputs))

    def climbs(self) -> list[ClimbOutline]:
        self._identity()
        return climbs.read_outlines(self.home)

    def climb_notes(self, climb_id: str) -> dict[str, str]:
        return climbs.read_notes(self.home, climb_id)

    def files(self, job_id: str) -> list[PublishedFile]:
        self.state(job_id)
        root, found = self.home.job(job_id).path, []
        for folder, _, names in os.walk(root):
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    found.append(
                        PublishedFile(path=path.relative_to(root).as_posix(), size=path.lstat().st_size)
                    )
        # A dot name at the top is a file that the worker has not finished.
        return sorted((file for file in found if file.path[0] != "."), key=lambda file: file.path)

    def read(self, job_id: str, path: str, offset: int = 0) -> Iterator[bytes]:
        return self._saying_held(
            job_id, _read_under(self.home.jobs, require_name(job_id), path, max(offset, 0))
        )

    def _saying_held(self, job_id: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except NotFound as error:
            admission = None
            with suppress(Damaged):
                admission = read_published(self.home, self.home.job(job_id).admission, Admission)
            if admission and admission.held:
                raise NotFound(f"{error}. The results of {job_id} are held, but for those released") from None
            raise

    def listing(self, limit: int) -> list[Listed]:
        """The verdicts of `log`, with their outputs left on disk."""
        self._identity()
        logged = verdicts_backwards(self.home)
        notable = (each for each in logged if each.verdict.code is not Code.COMPARISON_RUN_ENDED)
        sources = notable, unsigned_backwards(self.home)
        merged = heapq.merge(*sources, key=lambda each: each.verdict.time, reverse=True)
        return list(itertools.islice(merged, limit))

    def log(self, limit: int = 50, *, outputs: bool = True) -> list[Verdict]:
        return [each.whole(self.home) if outputs else each.verdict for each in self.listing(limit)]

    def recent(self, limit: int = 50) -> Iterator[Verdict]:
        return (each.whole(self.home) for each in reversed(self.listing(limit)))

    def climb_entries(self, climb_id: str) -> list[bytes]:
        return read_climb(self.home, climb_id)

    def climb_attestation(self, climb_id: str) -> bytes:
        return _read(self.home.climb_attestation(climb_id), f"no climb {climb_id} has been closed")

    def entries(self, start: int = 0) -> Iterator[bytes]:
        self._identity()
        return entries_forwards(self.home, start)

    def unsigned_refusals(self) -> list[Verdict]:
        paths = self.home.unsigned_older, self.home.unsigned
        records = (record_in(self.home, path, line) for path in paths for line in lines_forwards(path))
        return list(_verdicts(records))

    def checkpoint(self) -> bytes:
        return proofs.read_checkpoint(self.home)

    def inclusion_proof(self, index: int, size: int) -> list[bytes]:
        return proofs.inclusion_proof(self.home, index, size)

    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        return proofs.consistency_proof(self.home, old_size, size)
