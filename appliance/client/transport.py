"""What a `Client` needs of the other side: one request for each method, with no waiting and no checking."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from appliance.client.selection import Selection
from appliance.client.views import (
    Bearer,
    Brought,
    ClimbOutline,
    GrantState,
    JobRow,
    JobState,
    Pending,
    PublishedFile,
    Status,
)
from appliance.core.job import Job, Request
from appliance.core.published import Identity
from appliance.core.verdict import Admission, Verdict
from appliance.home.layout import Home
from appliance.home.tree import Progress

# A job's id, and the path of one of its files.
JobFile = tuple[str, str]


class Transport(Protocol):
    """A home, a gateway, or a home as one token sees it. `Client` describes the methods that it shares."""

    home: Home | None = None
    url: str | None = None
    # What it proves itself with, and so must never send.
    token: str | None = None
    # Whether a read waits, in silence, for a gateway that restarts. Unset it to wait in your own way.
    outlasts_restart: bool = True

    def close(self) -> None:
        """Release any connection."""
        return

    def bearer(self) -> Bearer | None:
        """Whose token is in use, if one is."""
        return None

    def check_room(self, request: Request, size: int, entries: int) -> None:
        """Raise if an input of this size would not be taken."""
        return

    def transmit(
        self,
        request: Request,
        files: Selection | None,
        brought: Sequence[Brought],
        progress: Progress | None,
        holder_file: bytes | None,
    ) -> None:
        """Queue a request, whole or not at all. Only `submission.enqueue`, which checks it, calls this."""

    # The inbox
    def drop(self, receipt: bytes) -> str: ...
    def drop_cancellation(self, job_id: str) -> str: ...
    def reject(self, job_id: str, reason: str) -> None: ...
    def answer(self, receipt_name: str) -> Admission | Verdict | None: ...

    # The appliance
    def identity(self) -> Identity: ...
    def status(self) -> Status: ...
    def pending(self, limit: int | None) -> list[Pending]: ...
    def last_approved(self, route: str) -> str | None: ...

    # Jobs. With `inputs`, a path is that of an input file, queued or kept.
    def jobs(self, submitter: str, offset: int, limit: int) -> list[JobRow]: ...
    def job(self, job_id: str) -> Job: ...
    def state(self, job_id: str, hold: float = 0) -> JobState: ...
    def files(self, job_id: str) -> list[PublishedFile]: ...
    def read(self, job_id: str, path: str, offset: int = 0, *, inputs: bool = False) -> Iterator[bytes]: ...
    def read_across(self, files: Sequence[JobFile], *, inputs: bool = False) -> Iterator[Iterator[bytes]]: ...

    # Grants and climbs
    def grants(self) -> list[GrantState]: ...
    def grant(self, grant_id: str) -> GrantState: ...
    def granted_jobs(self, grant_id: str, *, outputs: bool) -> Iterator[JobState]: ...
    def climbs(self) -> list[ClimbOutline]: ...
    def climb_notes(self, climb_id: str) -> dict[str, str]: ...
    def climb_entries(self, climb_id: str) -> list[bytes]: ...
    def climb_attestation(self, climb_id: str) -> bytes: ...

    # The log
    def recent(self, limit: int, *, outputs: bool) -> Iterator[Verdict]: ...
    def entries(self, start: int) -> Iterator[bytes]: ...
    def unsigned_refusals(self) -> list[Verdict]: ...
    def checkpoint(self) -> bytes: ...
    def inclusion_proofs(self, indices: Sequence[int], size: int) -> list[list[bytes]]: ...
    def consistency_proof(self, old_size: int, size: int) -> list[bytes]: ...
