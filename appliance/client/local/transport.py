"""The transport for a home on this machine. It writes `queue/` and `inbox/`, and reads `outbox/`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path

from appliance.client.local import climbs, files, inbox, queue
from appliance.client.local.backlog import Backlog
from appliance.client.local.grant_states import (
    LiveGrants,
    read_grant_state,
    read_grant_states,
    read_granted_jobs,
)
from appliance.client.local.held import pending_releases
from appliance.client.local.listing import list_jobs
from appliance.client.local.outbox import read_climb
from appliance.client.local.staging import Staging, check_holder_size, require_free
from appliance.client.local.status import read_status
from appliance.client.selection import Selection
from appliance.client.transport import JobFile, Transport
from appliance.client.views import (
    Brought,
    ClimbOutline,
    Content,
    GrantState,
    JobRow,
    JobState,
    NotFound,
    Pending,
    PublishedFile,
    Status,
)
from appliance.core.codes import ApplianceError, Code
from appliance.core.job import Job, Request
from appliance.core.model import is_name, require_name
from appliance.core.published import Identity
from appliance.core.verdict import Admission, Verdict
from appliance.home import log
from appliance.home.layout import Home
from appliance.home.log import Damaged, Listed
from appliance.home.published import read_published
from appliance.home.queue import snapshot_job
from appliance.home.tree import Progress
from appliance.ledger import proofs


def _read(path: Path, absent: str) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise NotFound(absent) from None


class LocalTransport(Transport):
    home: Home

    def __init__(self, home: Home) -> None:
        self.home, self.live_grants, self.backlog = home, LiveGrants(home), Backlog(home)

    def transmit(
        self,
        request: Request,
        files: Selection | None,
        brought: Sequence[Brought],
        progress: Progress | None,
        holder_file: bytes | None,
    ) -> None:
        check_holder_size(holder_file or b"")
        require_free(self.home, request.id)
        try:
            staging = Staging(self.home, ".tmp-")
        except (PermissionError, FileNotFoundError) as error:
            raise ApplianceError(f"cannot write to {self.home.queue}: {error.strerror}") from None
        with closing(staging):
            for file, chunks in files.read(progress) if files else ():
                with staging.create(file.path, executable=file.executable, mtime=file.mtime) as copy:
                    copy.writelines(chunks)
            total = sum(file.size for file in brought)
            for done in staging.bring(self, brought):
                if progress:
                    progress(done, total)
            staging.seal(request, holder_file)
            staging.publish(request.id)

    # The inbox

    def drop(self, receipt: bytes) -> str:
        return inbox.drop_receipt(self.home, receipt)

    def drop_cancellation(self, job_id: str) -> str:
        user = os.environ.get("USER", "")
        return inbox.drop_cancellation(self.home, job_id, user if is_name(user) else "operator")

    def reject(self, job_id: str, reason: str) -> None:
        inbox.reject(self.home, self.state(job_id), reason)

    def answer(self, receipt_name: str) -> Admission | Verdict | None:
        return inbox.answer(self.home, receipt_name)

    # The appliance

    def _require_home(self) -> bytes:
        """Returns the identity's bytes."""
        return _read(
            self.home.identity,
            f"{self.home.root} is not a home: it has no outbox/appliance.json. `appliance init` makes one",
        )

    def identity(self) -> Identity:
        try:
            return Identity.read(self._require_home())
        except ValueError:
            raise Damaged(self.home, self.home.identity, "it holds no identity") from None

    def status(self) -> Status:
        return self.overview(0)[0]

    def overview(self, limit: int) -> tuple[Status, list[Pending]]:
        """`status`, and the oldest of the requests that wait."""
        identity, waiting = self.identity(), self.backlog.read()
        status = read_status(self.home, identity, self.live_grants, waiting, datetime.now(UTC))
        return status, list(islice(queue.pending(self.home, waiting.pending), limit))

    def pending(self, limit: int | None) -> list[Pending]:
        self._require_home()
        return list(islice(chain(queue.pending(self.home), pending_releases(self.home)), limit))

    def last_approved(self, route: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self.home.last_approved / require_name(route)).read_text().strip()
        return None

    # Jobs

    def jobs(self, submitter: str, offset: int, limit: int) -> list[JobRow]:
        self._require_home()
        rows = list_jobs(self.home, submitter, self.state, log.records_backwards(self.home))
        return list(islice(rows, offset, offset + limit))

    def job(self, job_id: str) -> Job:
        folder = self.home.job(job_id)
        is_admitted = folder.admission.exists()
        job = read_published(self.home, folder.job, Job)
        if is_admitted and not job:
            raise Damaged(self.home, folder.job, "it is missing")
        return job or snapshot_job(self.home.queue, job_id, None)

    def state(self, job_id: str, hold: float = 0) -> JobState:
        if state := queue.read_state(self.home, job_id):
            return state
        self._require_home()
        raise NotFound(f"there is no job {job_id}; `appliance pending` and `appliance log` list the ids")

    def files(self, job_id: str) -> list[PublishedFile]:
        self.state(job_id)
        return files.list_published(self.home, job_id)

    def open(self, job_id: str, path: str, offset: int = 0, *, inputs: bool = False) -> Content:
        """`read`, with the size. The file is opened now, whatever then happens to its name."""
        return (files.open_input if inputs else files.open_published)(self.home, job_id, path, offset)

    def read(self, job_id: str, path: str, offset: int = 0, *, inputs: bool = False) -> Iterator[bytes]:
        return self.open(job_id, path, offset, inputs=inputs).chunks

    def read_across(self, files: Sequence[JobFile], *, inputs: bool = False) -> Iterator[Iterator[bytes]]:
        return (self.read(*file, inputs=inputs) for file in files)

    # Grants and climbs

    def grants(self) -> list[GrantState]:
        return read_grant_states(self.home, self.identity(), datetime.now(UTC))

    def grant(self, grant_id: str) -> GrantState:
        return read_grant_state(self.home, grant_id, self.identity(), datetime.now(UTC))

    def granted_jobs(self, grant_id: str, *, outputs: bool) -> Iterator[JobState]:
        return read_granted_jobs(self.home, self.grant(grant_id), outputs=outputs)

    def climbs(self) -> list[ClimbOutline]:
        self._require_home()
        return climbs.read_outlines(self.home)

    def climb_notes(self, climb_id: str) -> dict[str, str]:
        return climbs.read_notes(self.home, climb_id)

    def climb_entries(self, climb_id: str) -> list[bytes]:
        return read_climb(self.home, climb_id)

    def climb_attestation(self, climb_id: str) -> bytes:
        return _read(self.home.climb_attestation(climb_id), f"no climb {climb_id} has been closed")

    # The log

    def listing(self, limit: int) -> list[Listed]:
        """The verdicts of `recent`, newest first, with their outputs left on disk."""
        self._require_home()
        logged = log.verdicts_backwards(self.home)
        notable = (each for each in logged if each.verdict.code is not Code.COMPARISON_RUN_ENDED)
        return log.newest(limit, notable, log.unsigned_backwards(self.home))

    def recent(self, limit: int, *, outputs: bool) -> Iterator[Verdict]:
        return (each.whole(self.home) if outputs else each.verdict for each in reversed(self.listing(limit)))

    def entries(self, start: int) -> Iterator[bytes]:
        self._require_home()
        return log.entries_forwards(self.home, start)

    def unsigned_refusals(self) -> list[Verdict]:
        return [each.verdict for each in log.unsigned_backwards(self.home)][::-1]

    def checkpoint(self) -> bytes:
        return proofs.read_checkpoint(self.home)

    def inclusion_proofs(self, indices: Sequence[int], size: int) -> list[list[bytes]]:
        return proofs.inclusion_proofs(self.home, indices, size)

    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        return proofs.consistency_proof(self.home, old_size, size)
