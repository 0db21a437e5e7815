"""Whose each request and each refusal is.

A request and its admission name their submitter. Most refusals name only an id, and an id that was never
admitted can pass to another submitter, so a refusal belongs to whoever had the id when it was made.
"""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from appliance.client.local.queue import Stamp, is_admitted, request_stamp
from appliance.climb.records import AttemptVerdict
from appliance.climb.signed_plan import MAX_PLAN_BYTES, PLAN_FILE, SignedPlan
from appliance.core.codes import Code, Refusal
from appliance.core.job import Job, JobKind
from appliance.core.model import is_name, parse_time
from appliance.core.verdict import Admission, Verdict
from appliance.home.bounded import read_bounded
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.published import read_published
from appliance.home.queue import REQUEST_FILE, read_request
from appliance.home.tree import BadTree, open_regular

REMEMBERED = 50_000


class Owner(NamedTuple):
    """A submitter, and the admitted climb that the thing is part of. No token has the empty name."""

    submitter: str = ""
    climb_id: str | None = None


class Entry(NamedTuple):
    """What has an id now. One that cannot be read has no `kind`, and is nobody's."""

    owner: Owner
    kind: JobKind | None = None
    # None while it is only queued.
    admission: Admission | None = None


class ClimbTerms(NamedTuple):
    routes: frozenset[str]
    open_candidates: bool


def terms_in(plan: Path | str, parent: int | None = None) -> ClimbTerms | None:
    """None unless the file holds a plan. It is parsed as the worker will parse it."""
    with suppress(OSError, ValueError, BadTree), open_regular(plan, parent) as file:
        signed_plan = SignedPlan.from_bytes(read_bounded(file, MAX_PLAN_BYTES))
        return ClimbTerms(
            frozenset((signed_plan.candidate_route, signed_plan.scorer_route)), signed_plan.open_candidates
        )
    return None


@lru_cache(maxsize=1 << 14)
def _queued(queue: Path, job_id: str, _stamp: Stamp) -> Entry:
    request = read_request(queue, job_id)
    return Entry(Owner(request.submitter), request.kind)


class Owners:
    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, threading.Lock()
        # Who last queued each id or dropped each cancellation through this process, and when.
        self._remembered: OrderedDict[str, tuple[str, float]] = OrderedDict()
        self._terms: dict[str, ClimbTerms] = {}

    def queued(self, job_id: str) -> Entry | None:
        """The queue's entry, whether or not the id has been admitted."""
        if stamp := request_stamp(self._home, job_id):
            with suppress(Refusal):
                return _queued(self._home.queue, job_id, stamp)
        return Entry(Owner()) if os.path.lexists(self._home.queue / job_id) else None

    def _admitted(self, job_id: str) -> Entry | None:
        if not is_admitted(self._home, job_id):
            return None
        folder = self._home.job(job_id)
        with suppress(Damaged):
            if admission := read_published(self._home, folder.admission, Admission):
                return Entry(Owner(admission.submitter, admission.climb_id), admission.job_kind, admission)
        # So that its own submitter is told of the damage, and nobody else.
        with suppress(Damaged):
            if job := read_published(self._home, folder.job, Job):
                return Entry(Owner(job.submitter), job.kind)
        return Entry(Owner())

    def entry(self, job_id: str) -> Entry | None:
        # Asked twice, because it may be admitted, and leave the queue, between the first two reads.
        return self._admitted(job_id) or self.queued(job_id) or self._admitted(job_id)

    def terms(self, entry: Entry | None) -> ClimbTerms | None:
        """Those of an admitted climb, unless its plan is gone."""
        if not (entry and (opening := entry.admission) and opening.job_kind == "climb"):
            return None
        if opening.job_digest not in self._terms:
            plan = self._home.job(opening.job_id).input / PLAN_FILE
            if not (terms := terms_in(plan)):
                return None
            self._terms[opening.job_digest] = terms
        return self._terms[opening.job_digest]

    def queued_at(self, job_id: str) -> float:
        """Infinite if it is not queued."""
        with suppress(OSError):
            return (self._home.queue / job_id / REQUEST_FILE).lstat().st_mtime
        return float("inf")

    def remember(self, name: str, submitter: str, since: float = 0) -> None:
        with self._lock:
            self._remember(name, submitter, since)

    def _remember(self, name: str, submitter: str, since: float) -> None:
        self._remembered[name] = submitter, since
        self._remembered.move_to_end(name)
        if len(self._remembered) > REMEMBERED:
            self._remembered.popitem(last=False)

    @contextmanager
    def queueing(self, job_id: str, submitter: str) -> Iterator[None]:
        """Around the queueing of an id, so that even a refusal that comes at once finds its owner."""
        with self._lock:
            since = time.time()
            yield
            self._remember(job_id, submitter, since)

    def _recalled(self, name: str | None, moment: float) -> str:
        with self._lock:
            submitter, since = self._remembered.get(name or "", ("", 0))
        return submitter if since <= moment else ""

    def _holder(self, job_id: str, refusal: Verdict, moment: float) -> str:
        """The submitter of what has the id now, if that is what was refused."""
        if not (entry := self.entry(job_id)):
            return ""
        if not (admission := entry.admission):
            is_refused = self.queued_at(job_id) <= moment
        elif refusal.log_index is not None and admission.log_index is not None:
            is_refused = admission.log_index < refusal.log_index
        else:
            is_refused = parse_time(admission.time).timestamp() <= moment
        # A job's digest covers its submitter.
        if is_refused or (admission and admission.job_digest == refusal.job_digest):
            return entry.owner.submitter
        return ""

    def _planner(self, refusal: Verdict) -> str:
        """The refusal of a request to close bears its climb's nonce, and names no receipt."""
        if refusal.nonce and not refusal.receipt_name and not refusal.code.startswith("GRANT_"):
            with suppress(FileNotFoundError):
                for entry in map(self._admitted, filter(is_name, os.listdir(self._home.climbs))):
                    if entry and entry.admission and entry.admission.nonce == refusal.nonce:
                        return entry.owner.submitter
        return ""

    def of_refusal(self, refusal: Verdict) -> Owner:
        """For a verdict that settles no admission."""
        if isinstance(refusal, AttemptVerdict):
            return Owner(refusal.submitter, refusal.climb_id)
        job_id, moment = refusal.job_id, parse_time(refusal.time).timestamp()
        if refusal.code is Code.CANCELLATION_REFUSED:
            job_id = (refusal.receipt_name or "").rsplit(".", 2)[0]
        if not (job_id and is_name(job_id)):
            return Owner()
        return Owner(
            self._holder(job_id, refusal, moment) or self._recalled(job_id, moment) or self._planner(refusal)
        )

    def dropper(self, name: str) -> str:
        """Who dropped the cancellation of this name, if it is remembered."""
        return self._recalled(name, 0)
