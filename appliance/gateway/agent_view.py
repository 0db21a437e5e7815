"""A home as an agent's token sees it: each answer, cut down to what `AgentRules` allows.

Nothing is inherited from the home's transport, so a method that is added to that is not an agent's until it
is written here.
"""

import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from appliance.client.local import inbox, queue
from appliance.client.local.climbs import admitted_ids, read_outline, read_outlines
from appliance.client.local.closings import read_closings
from appliance.client.local.grant_states import read_grant_states, read_granted_jobs
from appliance.client.local.held import undecided
from appliance.client.local.listing import list_jobs
from appliance.client.local.outbox import read_heartbeats
from appliance.client.local.status import stranded, summarize
from appliance.client.local.transport import LocalTransport
from appliance.client.selection import Selection
from appliance.client.transport import JobFile
from appliance.client.views import (
    Brought,
    ClimbOutline,
    Content,
    Fault,
    GrantState,
    JobRow,
    JobState,
    NotFound,
    Pending,
    PublishedFile,
    Status,
    Stream,
)
from appliance.core.codes import EXECUTIONS, REFUSALS, ApplianceError, Code, Refusal
from appliance.core.job import Job, Request
from appliance.core.model import is_name
from appliance.core.published import Identity, Metrics, WorkerStatus
from appliance.core.verdict import Admission, Verdict
from appliance.gateway.agent_rules import AgentRules, no_job
from appliance.gateway.log_index import LogIndex
from appliance.gateway.owners import ClimbTerms, Entry, Owner, Owners
from appliance.gateway.problems import Denied
from appliance.gateway.tokens import Token
from appliance.gateway.view import View
from appliance.home import permits
from appliance.home.log import Damaged, Listed, covered_size, newest
from appliance.home.published import standing_refusal
from appliance.home.tree import Progress

_MASKED = "a viewer's or an operator's token shows the cause"


class AgentView(View):
    """Made for one request."""

    def __init__(self, local: LocalTransport, owners: Owners, index: LogIndex, token: Token) -> None:
        self._local, self._home, self._owners, self._index = local, local.home, owners, index
        self._name, self._rules = token.name, AgentRules(local.home, owners, token)

    # What it may ask for

    def check_request(self, request: Request) -> None:
        self._rules.check_request(request)

    def check_plan(self, terms: ClimbTerms | None) -> None:
        self._rules.check_plan(terms)

    def drop_cancellation(self, job_id: str) -> str:
        self._rules.check_cancellation(job_id)
        self._owners.remember(name := inbox.drop_cancellation(self._home, job_id, self._name), self._name)
        return name

    def transmit(
        self,
        request: Request,
        files: Selection | None,
        brought: Sequence[Brought],
        progress: Progress | None,
        holder_file: bytes | None,
    ) -> None:
        raise Denied(403, "an agent queues a request only by uploading it")

    def drop(self, receipt: bytes) -> str:
        raise Denied(403, "an agent cannot drop a receipt")

    def reject(self, job_id: str, reason: str) -> None:
        raise Denied(403, "an agent cannot reject a job")

    # What is the same for everyone

    def identity(self) -> Identity:
        return self._local.identity()

    def checkpoint(self) -> bytes:
        return self._local.checkpoint()

    def inclusion_proofs(self, indices: Sequence[int], size: int) -> list[list[bytes]]:
        return self._local.inclusion_proofs(indices, size)

    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        return self._local.consistency_proof(old_size, size)

    # One job

    def _trimmed(self, state: JobState, entry: Entry) -> JobState:
        if not self._rules.owns(entry):
            return JobState(id=state.id, phase=state.phase, admission=state.admission, verdict=state.verdict)
        if entry.kind and self._rules.is_inherited(state.id, state.verdict):
            return JobState(id=state.id, phase="queued", waits_for="person")
        return state

    def state(self, job_id: str, hold: float = 0) -> JobState:
        with self._rules.about(job_id) as entry:
            return self._trimmed(self._local.state(job_id), entry)

    def job(self, job_id: str) -> Job:
        with self._rules.about(job_id, lambda name: Refusal(Code.NO_BOUND_JOB, str(no_job(name)))):
            return self._local.job(job_id)

    def files(self, job_id: str) -> list[PublishedFile]:
        with self._rules.about(job_id) as entry:
            return [file for file in self._local.files(job_id) if self._rules.shows(job_id, entry, file.path)]

    def open(self, job_id: str, path: str, offset: int = 0, *, inputs: bool = False) -> Content:
        with self._rules.about(job_id) as entry:
            if not inputs:
                self._rules.require_file(job_id, entry, path)
            return self._local.open(job_id, path, offset, inputs=inputs)

    def read(self, job_id: str, path: str, offset: int = 0, *, inputs: bool = False) -> Iterator[bytes]:
        return self.open(job_id, path, offset, inputs=inputs).chunks

    def read_across(self, files: Sequence[JobFile], *, inputs: bool = False) -> Iterator[Iterator[bytes]]:
        return (self.read(*file, inputs=inputs) for file in files)

    def read_stream(self, job_id: str, stream: Stream, offset: int) -> Iterator[bytes]:
        with self._rules.about(job_id) as entry:
            self._rules.require_file(job_id, entry, stream)
            with suppress(NotFound):
                return self._local.read(job_id, stream, offset)
            return iter(())

    def answer(self, receipt_name: str) -> Admission | Verdict | None:
        record = self._local.answer(receipt_name)
        if isinstance(record, Admission):
            return record if self._rules.sees(Owner(record.submitter, record.climb_id)) else None
        is_own = self._owners.dropper(receipt_name) == self._name
        return record if is_own or self._rules.sees_refusal(record) else None

    def is_of_a_climb(self, job_id: str) -> bool:
        entry = self._rules.find(job_id)
        return bool(entry and entry.owner.climb_id)

    # The queue

    def _own_queue(self) -> list[tuple[float, str]]:
        """As `queue.unadmitted`, but another's entry costs one look and not three."""
        names = filter(is_name, os.listdir(self._home.queue))
        own = (name for name in names if self._rules.owns(self._owners.queued(name)))
        return sorted((self._owners.queued_at(name), name) for name in own)

    def _own_pending(self, among: Iterable[tuple[float, str]]) -> Iterator[Pending]:
        for request in queue.pending(self._home, among):
            if request.submitter == self._name:
                with suppress(Damaged):
                    if request.problem and self._rules.is_inherited(
                        request.id, standing_refusal(self._home, request.id)
                    ):
                        request = request.model_copy(update={"problem": None})
                yield request

    def _own_held(self) -> Iterator[Pending]:
        for ended, job_id in undecided(self._home):
            entry = self._owners.entry(job_id)
            if entry and entry.admission and self._rules.owns(entry):
                route, age = entry.admission.route, max(0.0, time.time() - ended)
                yield Pending(
                    id=job_id, kind="release", route=route, submitter=self._name, text="", age_seconds=age
                )

    def held(self, limit: int) -> list[Pending]:
        return list(itertools.islice(self._own_held(), limit))

    def pending(self, limit: int | None) -> list[Pending]:
        waiting = self._own_pending(self._own_queue())
        return list(itertools.islice(itertools.chain(waiting, self._own_held()), limit))

    def jobs(self, submitter: str, offset: int, limit: int) -> list[JobRow]:
        records = self._index.records(lambda owner: owner.submitter == self._name)
        rows = list_jobs(self._home, self._name, self.state, records)
        return list(itertools.islice(rows, offset, offset + limit))

    def _worker(self, worker: WorkerStatus) -> WorkerStatus:
        """A worker's own words for a problem can name any job."""
        signed = list(filter(self._rules.is_own, worker.signed_jobs))
        closings = list(filter(self._rules.follows, worker.waiting_closings))
        return WorkerStatus(
            name=worker.name,
            time=worker.time,
            phase=worker.phase,
            problems=dict.fromkeys(worker.problems, _MASKED),
            slots=worker.slots,
            running=[job_id for job_id in worker.running if is_name(job_id) and self._rules.find(job_id)],
            waiting_receipts=len(signed),
            signed_jobs=signed,
            waiting_closings=closings,
            awaited=[each for each in worker.awaited if closings and self._rules.find(each.id)],
        )

    def _stranded_climbs(self, identity: Identity) -> Iterator[Fault]:
        for climb_id in admitted_ids(self._home):
            if self._home.climb_attestation(climb_id).exists():
                return
            if self._rules.follows(climb_id) and permits.changed_routes(
                permits.read_receipt(self._home, climb_id), identity.routes
            ):
                cause = "one of its routes has changed, so no candidate can run"
                yield stranded("climb", climb_id, cause, "climb close")

    def status(self) -> Status:
        return self.overview(0)[0]

    def overview(self, limit: int) -> tuple[Status, list[Pending]]:
        identity, now, count = self.identity(), datetime.now(UTC), self._local.backlog.read()
        waiting, held_ages = count.of(self._name), [held.age_seconds for held in self._own_held()]
        workers = [self._worker(each) for each in read_heartbeats(self._home).values() if each]
        faults: list[Fault] = []
        size, codes, grants, closings = 0, {}, [], []
        try:
            size, codes = covered_size(self._home), dict(self._index.codes(self._name))
            faults += self._stranded_climbs(identity)
            closings = read_closings(self._home, workers, now, self._rules.follows)
            live = self._local.live_grants.read(identity, now)
            grants = [grant for grant in live if grant.submitter == self._name]
        except ApplianceError:
            faults.append(Fault(kind="damaged", text=f"something in the outbox is damaged; {_MASKED}"))
        totals = Metrics(
            log_size=size,
            executions={code: number for code, number in codes.items() if code in EXECUTIONS},
            refusals={code: number for code, number in codes.items() if code in REFUSALS},
        )
        status = summarize(identity, now, faults, workers, waiting, held_ages, totals, grants, closings)
        return status, list(itertools.islice(self._own_pending(waiting.pending), limit))

    # Grants

    def _trimmed_grant(self, grant: GrantState) -> GrantState:
        if grant.phase == "refused" and not self.state(grant.id).verdict:
            return grant.model_copy(update={"phase": "pending", "detail": "it waits for a signature"})
        return grant

    def grants(self) -> list[GrantState]:
        found = read_grant_states(self._home, self.identity(), datetime.now(UTC), self._rules.is_own)
        return [self._trimmed_grant(grant) for grant in found if grant.submitter == self._name]

    def grant(self, grant_id: str) -> GrantState:
        def absent(name: str) -> NotFound:
            return NotFound(f"there is no grant {name} of this token's; `appliance grant list` lists those")

        with self._rules.about(grant_id, absent):
            return self._trimmed_grant(self._local.grant(grant_id))

    def granted_jobs(self, grant_id: str, *, outputs: bool) -> Iterator[JobState]:
        """Whoever has the holder's key can submit under a grant, with any token."""
        jobs = read_granted_jobs(self._home, self.grant(grant_id), outputs=outputs)
        return (job for job in jobs if job.admission and job.admission.submitter == self._name)

    # Climbs

    def _trimmed_outline(self, outline: ClimbOutline) -> ClimbOutline:
        if outline.problem and not (outline.opening or outline.is_damaged):
            requests = self._own_pending([(0, outline.id)])
            return outline.model_copy(update={"problem": next((each.problem for each in requests), None)})
        return outline

    def climbs(self) -> list[ClimbOutline]:
        found = read_outlines(self._home, lambda climb_id: self._rules.find(climb_id) is not None)
        return [
            self._trimmed_outline(each)
            for each in found
            if each.submitter == self._name or self._rules.follows(each.id)
        ]

    def latest_climbs(self, limit: int) -> tuple[list[ClimbOutline], int]:
        climb_ids = list(filter(self._rules.follows, admitted_ids(self._home)))
        return [read_outline(self._home, each) for each in climb_ids[:limit]], len(climb_ids)

    def climb_notes(self, climb_id: str) -> dict[str, str]:
        return self._local.climb_notes(self._rules.require_climb(climb_id))

    def climb_entries(self, climb_id: str) -> list[bytes]:
        return self._local.climb_entries(self._rules.require_climb(climb_id))

    def climb_attestation(self, climb_id: str) -> bytes:
        return self._local.climb_attestation(self._rules.require_climb(climb_id))

    # The log

    def last_approved(self, route: str) -> str | None:
        return self._index.last_approved(self._name, route)

    def entries(self, start: int) -> Iterator[bytes]:
        return self._index.entries(self._rules.sees, start)

    def unsigned_refusals(self) -> list[Verdict]:
        return [each.verdict for each in reversed(self._index.unsigned(self._rules.sees))]

    def listing(self, limit: int) -> list[Listed]:
        return newest(limit, self._index.verdicts(self._rules.sees), self._index.unsigned(self._rules.sees))

    def recent(self, limit: int, *, outputs: bool) -> Iterator[Verdict]:
        return (each.whole(self._home) if outputs else each.verdict for each in reversed(self.listing(limit)))

    def latest_verdicts(self, limit: int) -> list[Verdict]:
        is_plain = Owner(self._name).__eq__
        latest = newest(limit, self._index.verdicts(is_plain), self._index.unsigned(is_plain))
        return [each.verdict for each in latest]
