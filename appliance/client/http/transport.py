"""The transport for a gateway: each method is a request to its API."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar
from urllib.parse import quote

from appliance.client.http import frames, wire
from appliance.client.http.connection import Connection
from appliance.client.http.form import Form
from appliance.client.selection import Selection
from appliance.client.transport import JobFile, Transport
from appliance.client.views import (
    Bearer,
    Brought,
    ClimbOutline,
    GrantState,
    IdTaken,
    JobRow,
    JobState,
    Pending,
    PublishedFile,
    Status,
)
from appliance.core.codes import ApplianceError, Unavailable
from appliance.core.job import Job, Request
from appliance.core.model import require_name
from appliance.core.published import Identity
from appliance.core.verdict import Admission, Record, Verdict
from appliance.home.records import read_record
from appliance.home.tree import Progress

_Named = TypeVar("_Named", Job, JobState, GrantState)

# A climb's records are read into memory, and a gateway could send them without end.
MAX_CLIMB_BYTES = 1 << 30
_ASK_FIRST_BYTES = 1 << 20
# Proxies commonly refuse a request line of more than 8 KiB.
_QUERY_BYTES = 6000


def _job(job_id: str, part: str = "") -> str:
    return f"/jobs/{require_name(job_id)}{part}"


def _about(asked: str, reply: _Named) -> _Named:
    """Callers name folders and receipts after a reply's id, so the gateway must not get to choose it."""
    if reply.id != asked:
        raise ApplianceError(f"asked for {asked}, but was sent {reply.id}")
    return reply


def _target(request: Request) -> dict[str, str]:
    return {"route": request.route, "id": request.id, "kind": request.kind}


def _batch(paths: Sequence[str]) -> list[str]:
    """As many of the first paths as fit in one request, and at least one."""
    lengths = itertools.accumulate(len(f"&path={quote(path, safe='', errors='replace')}") for path in paths)
    return list(paths[: max(1, sum(length <= _QUERY_BYTES for length in lengths))])


class HttpTransport(Connection, Transport):
    url: str
    token: str
    _bearer: Bearer | None = None

    def bearer(self) -> Bearer:
        self._bearer = self._bearer or self.call(Bearer, "/bearer")
        return self._bearer

    def check_room(self, request: Request, size: int, entries: int) -> None:
        with suppress(IdTaken):  # It may be a retry, which only the files' digests can show.
            self._ask_for_room(request, size, entries)

    def _ask_for_room(self, request: Request, size: int, entries: int) -> None:
        if size > _ASK_FIRST_BYTES:
            self.whole("/room", **_target(request), bytes=size, files=entries)

    def transmit(
        self,
        request: Request,
        files: Selection | None,
        brought: Sequence[Brought],
        progress: Progress | None,
        holder_file: bytes | None,
    ) -> None:
        """The gateway sets `submitter` to the token's name."""
        form = Form(request.text, files, brought, progress, holder_file)
        # httpx reads no answer until it has sent the whole body.
        self._ask_for_room(request, form.length, files.entries if files else 0)
        self.call(wire.Queued, "/jobs", form, **_target(request), schema_version=request.schema_version)

    # The inbox

    def drop(self, receipt: bytes) -> str:
        return self.call(wire.Dropped, "/receipts", receipt).receipt_name

    def drop_cancellation(self, job_id: str) -> str:
        return self.call(wire.Dropped, _job(job_id, "/cancellation"), b"").receipt_name

    def reject(self, job_id: str, reason: str) -> None:
        self.call(wire.Queued, _job(job_id, "/rejection"), wire.Reason(reason=reason).to_bytes())

    def answer(self, receipt_name: str) -> Admission | Verdict | None:
        answer = self.call(wire.Answer, f"/receipts/{quote(receipt_name, safe='')}")
        return answer.admission or answer.verdict

    # The appliance

    def identity(self) -> Identity:
        return self.call(Identity, "/identity")

    def status(self) -> Status:
        return self.call(Status, "/status")

    def pending(self, limit: int | None) -> list[Pending]:
        return self.call(wire.PendingList, "/pending", limit=limit).pending

    def last_approved(self, route: str) -> str | None:
        return self.call(wire.LastApproved, f"/routes/{require_name(route)}/last-approved").job_id

    # Jobs

    def jobs(self, submitter: str, offset: int, limit: int) -> list[JobRow]:
        return self.call(wire.JobRows, "/jobs", offset=offset, limit=limit).jobs

    def job(self, job_id: str) -> Job:
        return _about(job_id, self.call(Job, _job(job_id)))

    def state(self, job_id: str, hold: float = 0) -> JobState:
        hold = min(max(hold, 0), wire.MAX_HOLD_SECONDS)
        return _about(job_id, self.call(JobState, _job(job_id, "/state"), hold=hold))

    def files(self, job_id: str) -> list[PublishedFile]:
        return self.call(wire.FileList, _job(job_id, "/files")).files

    def read(self, job_id: str, path: str, offset: int = 0, *, inputs: bool = False) -> Iterator[bytes]:
        return self.chunks(_job(job_id, "/input" if inputs else "/file"), path=path, offset=offset)

    def read_across(self, files: Sequence[JobFile], *, inputs: bool = False) -> Iterator[Iterator[bytes]]:
        paths, done = [f"{require_name(job_id)}/{path}" for job_id, path in files], 0
        while batch := _batch(paths[done : done + frames.MAX_PATHS]):
            for content in frames.unpack(batch, self.chunks("/batch", path=batch, inputs=inputs)):
                done += 1
                yield content

    # Grants and climbs

    def grants(self) -> list[GrantState]:
        return self.call(wire.GrantList, "/grants").grants

    def grant(self, grant_id: str) -> GrantState:
        return _about(grant_id, self.call(GrantState, f"/grants/{require_name(grant_id)}"))

    def granted_jobs(self, grant_id: str, *, outputs: bool) -> Iterator[JobState]:
        return iter(self.call(wire.JobList, f"/grants/{require_name(grant_id)}/jobs", outputs=outputs).jobs)

    def climbs(self) -> list[ClimbOutline]:
        return self.call(wire.ClimbList, "/climbs").climbs

    def climb_notes(self, climb_id: str) -> dict[str, str]:
        return self.call(wire.Notes, f"/climbs/{require_name(climb_id)}/notes").notes

    def climb_entries(self, climb_id: str) -> list[bytes]:
        entries, room = [], MAX_CLIMB_BYTES
        for entry in self.lines(f"/climbs/{require_name(climb_id)}/entries"):
            entries.append(entry)
            if (room := room - sys.getsizeof(entry)) < 0:
                raise ApplianceError(
                    f"the records of {climb_id} take over {MAX_CLIMB_BYTES} bytes; read them on the host"
                )
        return entries

    def climb_attestation(self, climb_id: str) -> bytes:
        return self.whole(f"/climbs/{require_name(climb_id)}/attestation")

    # The log

    def recent(self, limit: int, *, outputs: bool) -> Iterator[Verdict]:
        for line in self.lines("/log/recent", limit=limit, outputs=outputs):
            try:
                record = read_record(line)
            except ValueError:
                record = None
            if not isinstance(record, Verdict):
                raise ApplianceError(f"the reply from {self.url} holds a line that is no verdict")
            yield record

    def entries(self, start: int) -> Iterator[bytes]:
        # A download that breaks off cannot say why. Asking for the rest either gets it or gives the cause.
        while True:
            last = None
            try:
                for last in self.lines("/log/entries", start=start):
                    start += 1
                    yield last
                return
            except Unavailable:
                if last is None:
                    raise
            # An agent is sent only its own entries, so it cannot go by their count.
            with suppress(ValueError):
                start = max(start, (Record.read(last).log_index or 0) + 1)

    def unsigned_refusals(self) -> list[Verdict]:
        return list(self.call(wire.VerdictList, "/log/unsigned").verdicts)

    def checkpoint(self) -> bytes:
        return self.whole("/log/checkpoint")

    def inclusion_proofs(self, indices: Sequence[int], size: int) -> list[list[bytes]]:
        proofs = []
        for start in range(0, len(indices), wire.MAX_PROOFS):
            asked = list(indices[start : start + wire.MAX_PROOFS])
            proofs += self.call(wire.ProofList, "/log/inclusions", index=asked, size=size).proofs
            if len(proofs) != start + len(asked):
                raise ApplianceError(f"the reply from {self.url} does not hold one proof for each entry")
        return [proof.nodes for proof in proofs]

    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        return self.call(wire.Proof, "/log/consistency", old_size=old_size, size=size).nodes
