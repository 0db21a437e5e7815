"""A home as an agent's token sees it: each answer, cut down to what `AgentRules` allows.

Nothing is inherited from the client of the home, so a method that is added to that is not an agent's until it
is written here.
"""

import heapq
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from appliance.client import queue
from appliance.client.climbs import admitted_ids, read_outline, read_outlines
from appliance.client.closings import read_closings
from appliance.client.grant_states import read_grant_states, read_granted_jobs
from appliance.client.held import undecided
from appliance.client.home import HomeClient
from appliance.client.outbox import read_heartbeats
from appliance.client.selection import Selection
from appliance.client.status import summarize, worker_problems
from appliance.client.views import (
    ClimbOutline,
    GrantState,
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
from appliance.home.log import Damaged, Listed, covered_size
from appliance.home.tree import Progress

_MASKED = "a viewer's or an operator's token shows the cause"


def _newest_first(*sources: Iterable[Listed]) -> Iterator[Listed]:
    return heapq.merge(*sources, key=lambda each: each.verdict.time, reverse=True)


class AgentView(View):
    """Made for one request."""

    def __init__(self, client: HomeClient, owners: Owners, index: LogIndex, token: Token) -> None:
        self._client, self._home, self._owners, self._index = client, client.home, owners, index
        self._name, self._rules = token.name, AgentRules(client.home, owners, token)

    # What it may ask for

    def check_request(self, request: Request) -> None:
        self._rules.check_request(request)

    def check_plan(self, terms: ClimbTerms | None) -> None:
        self._rules.check_plan(terms)

    def drop_cancellation(self, job_id: str, by: str) -> str:
        self._rules.check_cancellation(job_id)
        self._owners.remember(name := self._client.drop_cancellation(job_id, by), self._name)
        return name

    def _transmit(
        self, request: Request, files: Selection | None, progress: Progress | None, holder_file: bytes | None
    ) -> None:
        raise Denied(403, "an agent queues a request only by uploading it")

    def drop(self, receipt: bytes) -> str:
        raise Denied(403, "an agent cannot drop a receipt")

    def reject(self, job_id: str, reason: str) -> None:
        raise Denied(403, "an agent cannot reject a job")

    # What is the same for everyone

    def identity(self) -> Identity:
        return self._client.identity()

    def checkpoint(self) -> bytes:
        return self._client.checkpoint()

    def inclusion_proof(self, index: int, size: int) -> list[bytes]:
        return self._client.inclusion_proof(index, size)

    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        return self._client.consistency_proof(old_size, size)

    # One job

    def _trimmed(self, state: JobState, entry: Entry) -> JobState:
        if not self._rules.owns(entry):
            return JobState(id=state.id, phase=state.phase, admission=state.admission, verdict=state.verdict)
        if entry.kind and self._rules.is_inherited(state.id, state.verdict):
            return JobState(id=state.id, phase="queued", waits_for="person")
        return state

    def state(self, job_id: str, hold: float = 0) -> JobState:
        with self._rules.about(job_id) as entry:
            return self._trimmed(self._client.state(job_id), entry)

    def job(self, job_id: str) -> Job:
        with self._rules.about(job_id, lambda name: Refusal(Code.NO_BOUND_JOB, str(no_job(name)))):
            return self._client.job(job_id)

    def _opened(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """The file is opened now, and stays the same one whatever then happens to its name."""
        return itertools.chain(list(itertools.islice(chunks, 1)), chunks)

    def read_input(self, job_id: str, path: str) -> Iterator[bytes]:
        with self._rules.about(job_id):
            return self._opened(self._client.read_input(job_id, path))

    def files(self, job_id: str) -> list[PublishedFile]:
        with self._rules.about(job_id) as entry:
            return [
                file for file in self._client.files(job_id) if self._rules.shows(job_id, entry, file.path)
            ]

    def read(self, job_id: str, path: str, offset: int = 0) -> Iterator[bytes]:
        with self._rules.about(job_id) as entry:
            self._rules.require_file(job_id, entry, path)
            return self._opened(self._client.read(job_id, path, offset))

    def read_stream(self, job_id: str, stream: Stream, offset: int = 0) -> Iterator[bytes]:
        with self._rules.about(job_id) as entry:
            self._rules.require_file(job_id, entry, stream)
            return self._opened(self._client.read_stream(job_id, stream, offset))

    def answer(self, receipt_name: str) -> Admission | Verdict | None:
        record = self._client.answer(receipt_name)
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
                        request.id, queue.standing_refusal(self._home, request.id)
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

    def pending(self, limit: int | None = None) -> list[Pending]:
        waiting = self._own_pending(self._own_queue())
        return list(itertools.islice(itertools.chain(waiting, self._own_held()), limit))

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

    def _stranded_climbs(self, identity: Identity) -> Iterator[str]:
        for climb_id in admitted_ids(self._home):
            if self._home.climb_attestation(climb_id).exists():
                return
            if self._rules.follows(climb_id) and permits.changed_routes(
                permits.read_receipt(self._home, climb_id), identity.routes
            ):
                yield (
                    f"the climb {climb_id} is stranded: one of its routes has changed, so no candidate can "
                    f"run; its planner ends it with `appliance climb close {climb_id}`"
                )

    def status(self) -> Status:
        return self.overview(0)[0]

    def overview(self, limit: int) -> tuple[Status, list[Pending]]:
        identity, now, count = self.identity(), datetime.now(UTC), self._client.backlog.read()
        waiting, held_ages = count.of(self._name), [held.age_seconds for held in self._own_held()]
        workers = [self._worker(each) for each in read_heartbeats(self._home).values() if each]
        problems = [problem for worker in workers for problem in worker_problems(worker, now)]
        size, codes, grants, closings = 0, {}, [], []
        try:
            size, codes = covered_size(self._home), dict(self._index.codes(self._name))
            problems += self._stranded_climbs(identity)
            closings = read_closings(self._home, workers, now, self._rules.follows)
            live = self._client.live_grants.read(identity, now)
            grants = [grant for grant in live if grant.submitter == self._name]
        except ApplianceError:
            problems.append(f"something in the outbox is damaged; {_MASKED}")
        totals = Metrics(
            log_size=size,
            executions={code: number for code, number in codes.items() if code in EXECUTIONS},
            refusals={code: number for code, number in codes.items() if code in REFUSALS},
        )
        status = summarize(identity, now, problems, workers, waiting, held_ages, totals, grants, closings)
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
            return self._trimmed_grant(self._client.grant(grant_id))

    def each_granted_job(self, grant_id: str, *, outputs: bool) -> Iterator[JobState]:
        """Whoever has the holder's key can submit under a grant, with any token."""
        jobs = read_granted_jobs(self._home, self.grant(grant_id), outputs=outputs)
        return (job for job in jobs if job.admission and job.admission.submitter == self._name)

    def granted_jobs(self, grant_id: str, *, outputs: bool = True) -> list[JobState]:
        return list(self.each_granted_job(grant_id, outputs=outputs))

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
        return self._client.climb_notes(self._rules.require_climb(climb_id))

    def climb_entries(self, climb_id: str) -> list[bytes]:
        return self._client.climb_entries(self._rules.require_climb(climb_id))

    def climb_attestation(self, climb_id: str) -> bytes:
        return self._client.climb_attestation(self._rules.require_climb(climb_id))

    # The log

    def last_approved(self, route: str) -> str | None:
        return self._index.last_approved(self._name, route)

    def entries(self, start: int = 0) -> Iterator[bytes]:
        return self._index.entries(self._rules.sees, start)

    def unsigned_refusals(self) -> list[Verdict]:
        return [each.verdict for each in reversed(self._index.unsigned(self._rules.sees))]

    def listing(self, limit: int) -> list[Listed]:
        merged = _newest_first(self._index.verdicts(self._rules.sees), self._index.unsigned(self._rules.sees))
        return list(itertools.islice(merged, limit))

    def whole(self, listed: Listed) -> Verdict:
        return listed.whole(self._home)

    def log(self, limit: int = 50, *, outputs: bool = True) -> list[Verdict]:
        return [self.whole(each) if outputs else each.verdict for each in self.listing(limit)]

    def latest_verdicts(self, limit: int) -> list[Verdict]:
        is_plain = Owner(self._name).__eq__
        merged = _newest_first(self._index.verdicts(is_plain), self._index.unsigned(is_plain))
        return [each.verdict for each in itertools.islice(merged, limit)]
