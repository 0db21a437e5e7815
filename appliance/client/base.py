"""The client: primitives that a home and a gateway each supply, and the conveniences built on them."""

import heapq
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from appliance.client.grants import GrantRequest, request_grant
from appliance.client.refused import is_lasting, never_opens
from appliance.client.selection import Selection, check_candidate, check_text, select, warn
from appliance.client.transfer import Receiver
from appliance.client.views import (
    ClimbOutline,
    GrantState,
    JobState,
    NotFound,
    Pending,
    PublishedFile,
    Status,
    Stream,
    TimedOut,
)
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.job import MAX_FILES, MAX_INPUT_BYTES, File, Job, Kind, Request
from appliance.core.published import Identity
from appliance.core.verdict import Admission, Record, Verdict
from appliance.home.log import read_record
from appliance.home.tree import Progress

_LONGEST_HOLD = 2.0
_REASONS: dict[str | None, str] = {
    "person": ": it waits for a person to approve it",
    "slot": ": it waits for a slot",
}


def poll(timeout: float | None) -> Iterator[float]:
    """Yield the seconds left (at most 2) at growing intervals of 2 to 200 ms, until `timeout` is over."""
    start = time.monotonic()
    end = start + (float("inf") if timeout is None else timeout)
    while True:
        yield max(0.0, min(end - time.monotonic(), _LONGEST_HOLD))
        now = time.monotonic()
        if now >= end:
            return
        time.sleep(min(max(0.002, (now - start) / 20), 0.2, end - now))


class Client(ABC):
    """An appliance as agent, operator or anyone sees it. Its failures are `ApplianceError`s.

    A method that returns an iterator of bytes raises `NotFound` when called or at the first item.
    A subclass needs only the abstract methods. Without the others it has no grants or notes, and cannot
    cancel or list climbs.
    """

    # Whether a read waits, in silence, for a gateway that restarts. Unset it to wait in your own way.
    outlasts_restart = True
    # The gateway's address, if there is one.
    url: str | None = None
    # What this client proves itself with, and so must never send.
    _token: str | None = None

    # The appliance

    @abstractmethod
    def identity(self) -> Identity:
        """The audience, public key, route manifests and data sets."""

    @abstractmethod
    def status(self) -> Status:
        """Workers, waiting work, totals, and whatever is wrong."""

    # The queue

    @abstractmethod
    def _transmit(
        self, request: Request, files: Selection | None, progress: Progress | None, holder_file: bytes | None
    ) -> None:
        """`enqueue`, once the files are chosen and the text is checked."""

    def enqueue(
        self,
        request: Request,
        input: Path | Selection | None = None,
        progress: Progress | None = None,
        *,
        holder_file: bytes | None = None,
    ) -> None:
        """Queue a request of any kind, whole or not at all. Raises `IdTaken`.

        `input` is as for `submit`. `holder_file` becomes the entry's `holder.sig`.
        """
        check_text(request.text, self._token)
        files = self._chosen(request, input)
        if files and request.kind == "candidate":
            check_candidate(files)
        self._transmit(request, files, progress, holder_file)

    def select(
        self,
        folder: Path,
        *,
        out: Collection[Path] = (),
        top: Path | None = None,
        request: Request | None = None,
        progress: Progress | None = None,
    ) -> Selection:
        """What would be sent of a folder, and what left out. Nothing is sent, and no warning is given.

        `out` are folders that results will be written to. No ignore file above `top` is read. Given the
        `request`, a folder that is too big for a gateway is refused before its files are searched.
        """
        check = partial(self._require_room, request) if request else None
        return select(Path(folder), token=self._token, out=out, top=top, progress=progress, check_size=check)

    def _require_room(self, request: Request, size: int, entries: int) -> None:  # noqa: B027 (a home takes any)
        """Raise if the other side would not take an input of this size."""

    def _chosen(self, request: Request, input: Path | Selection | None) -> Selection | None:
        if not input:
            return None
        if isinstance(input, Selection):
            return input
        selection = self.select(input, request=request)
        if notes := selection.notes(str(input)):
            warn(". ".join(notes))
        return selection

    def submitter_for(self, name: str) -> str:
        """The submitter that a request made in this name will carry. A gateway gives the token's name."""
        return name

    @abstractmethod
    def pending(self, limit: int | None = None) -> list[Pending]:
        """The jobs, plans and grants that wait for a signature, oldest first, and then the held jobs."""

    @abstractmethod
    def job(self, job_id: str) -> Job:
        """A job as the other side describes it, from the queue or after its run. To sign, use `download`."""

    @abstractmethod
    def read_input(self, job_id: str, path: str) -> Iterator[bytes]:
        """One of a job's input files, from the queue or after its run."""

    @abstractmethod
    def last_approved(self, route: str) -> str | None:
        """The id of the job last admitted on a route."""

    # The inbox

    @abstractmethod
    def drop(self, receipt: bytes) -> str:
        """Put a receipt in the inbox and return its name there. Refuses one that does not parse."""

    @abstractmethod
    def answer(self, receipt_name: str) -> Admission | Verdict | None:
        """What became of a name that `drop` returned: its admission, its refusal, or None as yet."""

    @abstractmethod
    def reject(self, job_id: str, reason: str) -> None:
        """Ask the worker to record an operator's "no" for a queued job, or for held results."""

    def cancel(self, job_id: str, timeout: float = 30) -> Verdict:
        """Stop a job or revoke a grant, and return the worker's record of that. Raises if there is none."""
        raise ApplianceError(f"{type(self).__name__} cannot cancel")

    # Grants

    def grants(self) -> list[GrantState]:
        """Every grant that has been requested or opened, whoever holds it."""
        return []

    def grant(self, grant_id: str) -> GrantState:
        """Where one grant stands."""
        raise NotFound(f"there is no grant {grant_id}")

    def granted_jobs(self, grant_id: str, *, outputs: bool = True) -> list[JobState]:
        """The jobs that spent a grant's slots, in that order. `outputs` is as for `log`."""
        raise NotFound(f"there is no grant {grant_id}")

    # Climbs

    def climbs(self) -> list[ClimbOutline]:
        """The plans that wait for a signature, then the open climbs, then the closed ones, newest first."""
        raise ApplianceError(f"{type(self).__name__} cannot list climbs")

    def climb_notes(self, climb_id: str) -> dict[str, str]:
        """The text of each attempt that has one, by its id, cut to 1,000 characters. Pruning keeps them."""
        return {}

    # Results

    @abstractmethod
    def state(self, job_id: str, hold: float = 0) -> JobState:
        """Where a job stands. The other side may wait up to `hold` seconds for it to have a verdict."""

    @abstractmethod
    def files(self, job_id: str) -> list[PublishedFile]:
        """All that is published in `outbox/jobs/ID`, sorted by path."""

    @abstractmethod
    def read(self, job_id: str, path: str, offset: int = 0) -> Iterator[bytes]:
        """One of those files, such as `stdout`, `receipt` or `output/PATH`, from `offset` to its end."""

    @abstractmethod
    def log(self, limit: int = 50, *, outputs: bool = True) -> list[Verdict]:
        """The latest verdicts, refusals of unsigned junk among them, newest first.

        The runs of a climb's comparisons are left out, unless the appliance lost one. `history` has them.
        With `outputs=False` each has None for its list of outputs, which takes 1 kB a file in memory.
        """

    @abstractmethod
    def climb_entries(self, climb_id: str) -> list[bytes]:
        """Every log entry about a climb, in order, as its Merkle leaf. `NotFound` until admitted."""

    # Evidence

    @abstractmethod
    def climb_attestation(self, climb_id: str) -> bytes:
        """A closed climb's envelope."""

    @abstractmethod
    def entries(self, start: int = 0) -> Iterator[bytes]:
        """The log from index `start`, each entry exactly its Merkle leaf."""

    def require_whole_log(self) -> None:  # noqa: B027 (a home shows all of it)
        """Raise if `entries` leaves some out, as it does for an agent's token."""

    @abstractmethod
    def unsigned_refusals(self) -> list[Verdict]:
        """The refusals kept outside the Merkle log (at most 2 MiB of them), oldest first."""

    @abstractmethod
    def checkpoint(self) -> bytes:
        """The latest signed checkpoint."""

    @abstractmethod
    def inclusion_proof(self, index: int, size: int) -> list[bytes]:
        """The RFC 6962 audit path of entry `index` in the tree of `size` entries."""

    @abstractmethod
    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        """The RFC 6962 proof that the tree of `size` entries extends that of `old_size`."""

    # Conveniences

    def close(self) -> None:  # noqa: B027 (a home holds nothing open)
        """Release any connection."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self,
        route: str,
        *,
        id: str | None = None,
        text: str = "",
        input: Path | Selection | None = None,
        submitter: str = "",
        kind: Kind = "job",
        progress: Progress | None = None,
        from_jobs: Sequence[str] = (),
        grant: str | bool = True,
        retry: bool = False,
    ) -> str:
        """Queue a job and return its id. For a `candidate` or a `close`, `route` is the climb's id.

        Of the folder `input`, ignored files, strays and credentials are left out. That, and anything else
        that is amiss, is said in a `SubmitWarning`. To look before sending, pass what `select` returns.

        A plain job gets the outputs of each of `from_jobs` under `from/JOB/`. It is signed under an open
        grant that this user holds on the route: `grant` may name one, or be False to ask a person. With
        `retry`, a taken id is no error if its job has the same route, text and files.
        """
        from appliance.client import submission

        request = submission.new_request(self, kind, route, id, text, submitter)
        if kind == "job":
            files = self._chosen(request, input)
            submitted = submission.submit_job(
                self, request, files, from_jobs=from_jobs, grant=grant, retry=retry, progress=progress
            )
            for sentence in submission.warnings(self, submitted):
                warn(sentence)
        elif from_jobs or retry or isinstance(grant, str):
            raise ApplianceError(f"from_jobs, grant and retry are for a job, not for a {kind}")
        else:
            self.enqueue(request, input, progress)
        return request.id

    def request_grant(
        self,
        route: str,
        *,
        jobs: int,
        seconds: int,
        id: str | None = None,
        purpose: str = "",
        submitter: str = "",
    ) -> GrantRequest:
        """Ask to run `jobs` jobs in the next `seconds`. Pass the result's `command` to an operator."""
        from appliance.client.submission import new_request

        return request_grant(self, new_request(self, "grant", route, id, purpose, submitter), jobs, seconds)

    def route_names(self) -> list[str]:
        return sorted(self.identity().routes)

    def download(self, job_id: str, target: Path, progress: Progress | None = None) -> Job:
        """Copy a job's files to the new folder `target`. The result describes the bytes written there."""
        job = self.job(job_id)
        if job.id != job_id:
            raise ApplianceError(f"asked for the job {job_id}, but was sent {job.id}")
        if len(job.files) > MAX_FILES:
            raise Refusal(Code.JOB_MALFORMED, f"the job lists more than {MAX_FILES} files")
        self.save_inputs(job_id, job.files, target, progress)
        return job

    def save_inputs(self, job_id: str, files: list[File], target: Path, progress: Progress | None) -> None:
        """Copy input files to a new or empty folder, checking each against its digest in `files`."""
        contents = self.read_many(job_id, [file.path for file in files], inputs=True)
        with Receiver(target, MAX_INPUT_BYTES, progress) as receiver:
            for file, chunks in zip(files, contents, strict=True):
                receiver.save(file.path, chunks, file.digest, file.executable)

    def read_many(
        self, job_id: str, paths: Sequence[str], *, inputs: bool = False
    ) -> Iterator[Iterator[bytes]]:
        """`read`, or `read_input`, for each path in turn. Use each file up before taking the next."""
        return ((self.read_input if inputs else self.read)(job_id, path) for path in paths)

    def wait(
        self, job_id: str, timeout: float | None = None, watch: Callable[[JobState], None] | None = None
    ) -> Verdict:
        """The run's verdict, else the job's latest refusal. `watch` is told each state on the way.

        A candidate or a request to close raises the `Refusal` of its plan, if no signature can mend that.
        """
        for seconds in poll(timeout):
            state = self.state(job_id, hold=seconds)
            if state.verdict:
                return state.verdict
            if (
                (plan := state.waits_for_plan)
                and (refusal := self.plan_refusal(plan))
                and is_lasting(refusal)
            ):
                raise never_opens(plan, refusal.code, refusal.detail)
            if watch:
                watch(state)
        reason = _REASONS.get(state.waits_for, "")
        if state.waits_for_plan:
            reason = f": it waits for a person to approve its plan, {state.waits_for_plan}"
        raise TimedOut(f"{job_id} is still {state.phase} after {timeout:g} seconds{reason}")

    def plan_refusal(self, climb_id: str) -> Verdict | None:
        """The latest answer to a plan that is not admitted, if it is a refusal and the caller may see it."""
        try:
            state = self.state(climb_id)
        except NotFound:
            return None
        return state.verdict if state.phase == "refused" else None

    def wait_for_release(self, job_id: str, timeout: float | None = None) -> JobState:
        """The job's state once it has a verdict and, if its results are held, a person has decided on them.

        `results` then lists what `fetch` would get, and `rejection` is the person's "no".
        """
        for seconds in poll(timeout):
            state = self.state(job_id, hold=seconds)
            if state.verdict and not state.waits_for:
                return state
        waiting = "has results that wait for a person" if state.verdict else f"is still {state.phase}"
        raise TimedOut(f"{job_id} {waiting} after {timeout:g} seconds")

    def follow(self, job_id: str, stream: Stream = "stdout") -> Iterator[bytes]:
        """A job's stream from its start, as it grows, until the job has a verdict."""
        offset = 0
        for _ in poll(None):
            # Asked first, so that the last read comes after the last write.
            ended = self.state(job_id).verdict is not None
            for chunk in self.read_stream(job_id, stream, offset):
                offset += len(chunk)
                yield chunk
            if ended:
                return

    def read_stream(self, job_id: str, stream: Stream, offset: int = 0) -> Iterator[bytes]:
        """`read`, except that a stream that has not begun is empty."""
        try:
            yield from self.read(job_id, stream, offset)
        except NotFound:
            return

    def read_bytes(self, job_id: str, path: str, limit: int = 64 << 20) -> bytes:
        """A whole published file of at most `limit` bytes."""
        data = bytearray()
        for chunk in self.read(job_id, path):
            data += chunk
            if len(data) > limit:
                raise ApplianceError(f"{path} of {job_id} is longer than {limit} bytes")
        return bytes(data)

    def recent(self, limit: int = 50) -> Iterator[Verdict]:
        """The verdicts of `log`, oldest first, and read one at a time."""
        return reversed(self.log(limit))

    def history(self) -> Iterator[Verdict]:
        """Every verdict on record, oldest first."""
        logged = (record for record in map(read_record, self.entries()) if isinstance(record, Verdict))
        return heapq.merge(logged, self.unsigned_refusals(), key=lambda verdict: verdict.time)

    def climb_records(self, climb_id: str) -> list[Record]:
        """`climb_entries`, each as its own type."""
        return [read_record(entry) for entry in self.climb_entries(climb_id)]

    def fetch(self, job_id: str, target: Path, progress: Progress | None = None) -> list[str]:
        """Copy a run's outputs, or a climb's winner, to a new or empty folder. Returns the paths written.

        Each file is checked against the digest on record, and a failure leaves nothing behind. Of held
        results it gets those that are released, and may add them to a folder that has an earlier release.
        """
        from appliance.client.fetch import fetch
        from appliance.client.released import add_files, still_to_fetch

        if target.exists() and (later := still_to_fetch(self.state(job_id), target)):
            add_files(self, job_id, later, target, progress)
            return [file.path for file in later]
        return fetch(self, job_id, target, progress)
