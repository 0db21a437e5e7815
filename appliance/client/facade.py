"""`Client`: all that an agent, an operator or anyone does with an appliance, over any transport."""

import heapq
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Self

from appliance.client import fetch, grants, submission, waiting
from appliance.client.grants import GrantRequest
from appliance.client.selection import Selection, select, warn
from appliance.client.transport import JobFile, Transport
from appliance.client.views import (
    STREAMS,
    ClimbOutline,
    GrantState,
    JobRow,
    JobState,
    Pending,
    PublishedFile,
    Status,
    Stream,
)
from appliance.core.codes import ApplianceError
from appliance.core.job import Job, Kind, Request
from appliance.core.published import Identity
from appliance.core.verdict import Admission, Record, Verdict
from appliance.home.bounded import TooLong, join_bounded
from appliance.home.records import read_record
from appliance.home.tree import Progress

OnState = Callable[[JobState], object]


class Client:
    """An appliance as agent, operator or anyone sees it. Its failures are `ApplianceError`s.

    `connect` makes one. `url` is its gateway's address and `home` its home, and the other is None.
    A method that returns an iterator of bytes raises `NotFound` when called or at the first item.
    """

    def __init__(self, transport: Transport) -> None:
        self.transport, self.url, self.home = transport, transport.url, transport.home

    def close(self) -> None:
        """Release any connection."""
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The appliance

    def identity(self) -> Identity:
        """The audience, public key, route manifests and data sets."""
        return self.transport.identity()

    def route_names(self) -> list[str]:
        return sorted(self.identity().routes)

    def status(self) -> Status:
        """Workers, waiting work, totals, and whatever is wrong."""
        return self.transport.status()

    # Sending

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

        A plain job gets the results of each of `from_jobs` under `from/JOB/`, copied inside the appliance.
        `JOB:PATH` names one file or folder of them. The job is signed under an open grant that this user
        holds on the route: `grant` may name one, or be False to ask a person. With `retry`, a taken id is
        no error if its job has the same route, text and files, whatever their times.
        """
        request = submission.new_request(self.transport, kind, route, id, text, submitter)
        if kind == "job":
            files = self._chosen(request, input)
            submitted = submission.submit_job(
                self.transport,
                request,
                files,
                from_jobs=from_jobs,
                grant=grant,
                retry=retry,
                progress=progress,
            )
            for sentence in submitted.warnings:
                warn(sentence)
        elif from_jobs or retry or isinstance(grant, str):
            raise ApplianceError(f"from_jobs, grant and retry are for a job, not for a {kind}")
        else:
            self.enqueue(request, input, progress)
        return request.id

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
        submission.enqueue(self.transport, request, self._chosen(request, input), progress, holder_file)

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
        token = self.transport.token
        check = partial(self.transport.check_room, request) if request else None
        return select(Path(folder), token=token, out=out, top=top, progress=progress, check_size=check)

    def _chosen(self, request: Request, input: Path | Selection | None) -> Selection | None:
        if not input:
            return None
        if isinstance(input, Selection):
            return input
        selection = self.select(input, request=request)
        if notes := selection.notes(str(input)):
            warn(". ".join(notes))
        return selection

    def cancel(self, job_id: str, timeout: float = 30, watch: Callable[[], object] | None = None) -> Verdict:
        """Stop a job or revoke a grant, and return the worker's record of that. Raises if there is none.

        `watch` is called at each look that finds no record yet.
        """
        return waiting.cancel(self.transport, job_id, timeout, watch)

    # Following

    def jobs(self, submitter: str = "", *, offset: int = 0, limit: int = 50) -> list[JobRow]:
        """A submitter's requests: those with no verdict, then the rest, each newest first.

        A gateway lists those of the token's name instead.
        """
        return self.transport.jobs(submitter, offset, limit)

    def state(self, job_id: str, hold: float = 0) -> JobState:
        """Where a job stands. The other side may wait up to `hold` seconds for it to have a verdict."""
        return self.transport.state(job_id, hold)

    def watch(
        self,
        job_id: str,
        timeout: float | None = None,
        *,
        on_state: OnState | None = None,
        on_output: Callable[[Stream, bytes], object] | None = None,
        until_released: bool = False,
    ) -> JobState:
        """The job's state once it has a verdict and, with `until_released`, a decision on held results.

        `on_state` is told the state at each look, the last included, and `on_output` what the job prints.
        Raises `TimedOut`, or the `Refusal` of the plan that it waits for, if no signature can mend that.
        """
        streams = STREAMS if on_output else ()
        for event in waiting.follow(self.transport, job_id, timeout, streams, until_released=until_released):
            if isinstance(event, JobState):
                state = event
                if on_state:
                    on_state(state)
            elif on_output:
                on_output(*event)
        return state

    def wait(self, job_id: str, timeout: float | None = None, watch: OnState | None = None) -> Verdict:
        """The run's verdict, else the job's latest refusal. `watch` is told each state before that."""
        state = self.watch(job_id, timeout, on_state=watch and (lambda each: each.verdict or watch(each)))
        assert state.verdict
        return state.verdict

    def wait_for_release(
        self, job_id: str, timeout: float | None = None, watch: OnState | None = None
    ) -> JobState:
        """The job's state once it has a verdict and, if its results are held, a person has decided on them.

        `results` then lists what `fetch` would get, and `rejection` is the person's "no".
        """
        return self.watch(job_id, timeout, on_state=watch, until_released=True)

    def follow(self, job_id: str, stream: Stream = "stdout") -> Iterator[bytes]:
        """A job's stream from its start, as it grows, until the job has a verdict."""
        events = waiting.follow(self.transport, job_id, None, [stream])
        return (event.chunk for event in events if isinstance(event, waiting.Printed))

    # Results

    def fetch(self, job_id: str, target: Path, progress: Progress | None = None) -> list[str]:
        """Copy a run's outputs, or a climb's winner, to a new or empty folder. Returns the paths written.

        No file appears until all have been checked against the digests on record. Of held results it gets
        those that are released, and may add them to a folder that has an earlier release. A file under
        `unfinished/` may be incomplete, because the run was cut short.
        """
        return fetch.fetch(self.transport, job_id, target, progress)

    def fetch_unfinished(self, job_id: str, target: Path, progress: Progress | None = None) -> list[str]:
        """Copy a running job's streams so far, and recent copies of its small files, to a new folder.

        Returns the paths written. The files go under `unfinished/`. Nothing has a digest on record yet.
        """
        return fetch.fetch_unfinished(self.transport, job_id, target, progress)

    def files(self, job_id: str) -> list[PublishedFile]:
        """All that is published in `outbox/jobs/ID`, sorted by path."""
        return self.transport.files(job_id)

    def read(self, job_id: str, path: str, offset: int = 0) -> Iterator[bytes]:
        """One of those files, such as `stdout`, `receipt` or `output/PATH`, from `offset` to its end."""
        return self.transport.read(job_id, path, offset)

    def read_stream(self, job_id: str, stream: Stream, offset: int = 0) -> Iterator[bytes]:
        """`read`, except that a stream that has not begun is empty."""
        return waiting.read_stream(self.transport, job_id, stream, offset)

    def read_bytes(self, job_id: str, path: str, limit: int = 64 << 20) -> bytes:
        """A whole published file of at most `limit` bytes."""
        try:
            return join_bounded(self.read(job_id, path), limit)
        except TooLong:
            raise ApplianceError(f"{path} of {job_id} is longer than {limit} bytes") from None

    def read_many(
        self, job_id: str, paths: Sequence[str], *, inputs: bool = False
    ) -> Iterator[Iterator[bytes]]:
        """`read`, or `read_input`, for each path in turn. Use each file up before taking the next."""
        return self.read_across([(job_id, path) for path in paths], inputs=inputs)

    def read_across(self, files: Sequence[JobFile], *, inputs: bool = False) -> Iterator[Iterator[bytes]]:
        """`read_many` for files of several jobs, each given as an id and a path."""
        return self.transport.read_across(files, inputs=inputs)

    # Reviewing

    def pending(self, limit: int | None = None) -> list[Pending]:
        """The jobs, plans and grants that wait for a signature, oldest first, and then the held jobs."""
        return self.transport.pending(limit)

    def job(self, job_id: str) -> Job:
        """A job as the other side describes it, from the queue or after its run. To sign, use `download`."""
        return self.transport.job(job_id)

    def read_input(self, job_id: str, path: str) -> Iterator[bytes]:
        """One of a job's input files, from the queue or after its run."""
        return self.transport.read(job_id, path, inputs=True)

    def download(self, job_id: str, target: Path, progress: Progress | None = None) -> Job:
        """Copy a job's files to the new folder `target`. The result describes the bytes written there."""
        return fetch.download(self.transport, job_id, target, progress)

    def last_approved(self, route: str) -> str | None:
        """The id of the job last admitted on a route."""
        return self.transport.last_approved(route)

    def drop(self, receipt: bytes) -> str:
        """Put a receipt in the inbox and return its name there. Refuses one that does not parse."""
        return self.transport.drop(receipt)

    def answer(self, receipt_name: str) -> Admission | Verdict | None:
        """What became of a name that `drop` returned: its admission, its refusal, or None as yet."""
        return self.transport.answer(receipt_name)

    def reject(self, job_id: str, reason: str) -> None:
        """Ask the worker to record an operator's "no" for a queued job, or for held results."""
        self.transport.reject(job_id, reason.encode(errors="replace").decode())

    # Grants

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
        request = submission.new_request(self.transport, "grant", route, id, purpose, submitter)
        request, holder = grants.with_terms(self.transport, request, jobs, seconds)
        self.enqueue(request)
        return GrantRequest(request.id, holder)

    def grants(self) -> list[GrantState]:
        """Every grant that has been requested or opened, whoever holds it."""
        return self.transport.grants()

    def grant(self, grant_id: str) -> GrantState:
        """Where one grant stands."""
        return self.transport.grant(grant_id)

    def granted_jobs(self, grant_id: str, *, outputs: bool = True) -> list[JobState]:
        """The jobs that spent a grant's slots, in that order. `outputs` is as for `log`."""
        return list(self.transport.granted_jobs(grant_id, outputs=outputs))

    # Climbs

    def climbs(self) -> list[ClimbOutline]:
        """The plans that wait for a signature, then the open climbs, then the closed ones, newest first."""
        return self.transport.climbs()

    def plan_refusal(self, climb_id: str) -> Verdict | None:
        """The latest answer to a plan that is not admitted, if it is a refusal and the caller may see it."""
        return waiting.plan_refusal(self.transport, climb_id)

    def climb_notes(self, climb_id: str) -> dict[str, str]:
        """The text of each attempt that has one, by its id, cut to 1,000 characters. Pruning keeps them."""
        return self.transport.climb_notes(climb_id)

    def climb_entries(self, climb_id: str) -> list[bytes]:
        """Every log entry about a climb, in order, as its Merkle leaf. `NotFound` until admitted."""
        return self.transport.climb_entries(climb_id)

    def climb_records(self, climb_id: str) -> list[Record]:
        """`climb_entries`, each as its own type."""
        return list(map(read_record, self.climb_entries(climb_id)))

    def climb_attestation(self, climb_id: str) -> bytes:
        """A closed climb's envelope."""
        return self.transport.climb_attestation(climb_id)

    # The log

    def log(self, limit: int = 50, *, outputs: bool = True) -> list[Verdict]:
        """The latest verdicts, refusals of unsigned junk among them, newest first.

        The runs of a climb's comparisons are left out, unless the appliance lost one. `history` has them.
        With `outputs=False` each has None for its list of outputs, which takes 1 kB a file in memory.
        """
        return list(self.recent(limit, outputs=outputs))[::-1]

    def recent(self, limit: int = 50, *, outputs: bool = True) -> Iterator[Verdict]:
        """The verdicts of `log`, oldest first, and read one at a time."""
        return self.transport.recent(limit, outputs=outputs)

    def history(self) -> Iterator[Verdict]:
        """Every verdict on record, oldest first."""
        logged = (record for record in map(read_record, self.entries()) if isinstance(record, Verdict))
        return heapq.merge(logged, self.unsigned_refusals(), key=lambda verdict: verdict.time)

    def entries(self, start: int = 0) -> Iterator[bytes]:
        """The log from index `start`, each entry exactly its Merkle leaf."""
        return self.transport.entries(start)

    def require_whole_log(self) -> None:
        """Raise if `entries` leaves some out, as it does for an agent's token."""
        if (bearer := self.transport.bearer()) and bearer.role == "agent":
            raise ApplianceError(
                f"this checks the whole log, and the agent's token {bearer.name} sees only its own entries; "
                "use a viewer's token, or check one job with `appliance export`"
            )

    def unsigned_refusals(self) -> list[Verdict]:
        """The refusals kept outside the Merkle log (at most 2 MiB of them), oldest first."""
        return self.transport.unsigned_refusals()

    def checkpoint(self) -> bytes:
        """The latest signed checkpoint."""
        return self.transport.checkpoint()

    def inclusion_proof(self, index: int, size: int) -> list[bytes]:
        """The RFC 6962 audit path of entry `index` in the tree of `size` entries."""
        return self.inclusion_proofs([index], size)[0]

    def inclusion_proofs(self, indices: Sequence[int], size: int) -> list[list[bytes]]:
        """`inclusion_proof` for each index, in that order."""
        return self.transport.inclusion_proofs(indices, size)

    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        """The RFC 6962 proof that the tree of `size` entries extends that of `old_size`."""
        return self.transport.consistency_proof(old_size, size)
