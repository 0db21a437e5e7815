"""Where each grant in a home stands, from its request to its end."""

import base64
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime

from appliance.client.local import queue
from appliance.client.views import GrantPhase, GrantState, JobState, NotFound
from appliance.core.codes import Code, Refusal
from appliance.core.grant import GrantTerms
from appliance.core.job import Job, Request
from appliance.core.model import parse_time
from appliance.core.published import Identity
from appliance.core.verdict import Admission
from appliance.home import permits
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.published import read_published
from appliance.home.queue import read_request
from appliance.trust.sshsig import fingerprint


def _state(
    request: Request, phase: GrantPhase, detail: str, used: int = 0, nonce: str | None = None
) -> GrantState:
    terms = GrantTerms.of(request)
    try:
        holder = fingerprint(base64.b64decode(terms.holder.split()[1]))
    except ValueError:
        raise Refusal(Code.JOB_MALFORMED, f"the holder of the grant {request.id} is not a key") from None
    return GrantState(
        id=request.id,
        route=request.route,
        submitter=request.submitter,
        purpose=terms.purpose,
        holder=holder,
        jobs=terms.jobs,
        used=used,
        left=max(0, terms.jobs - used),
        ends_at=terms.ends_at,
        nonce=nonce,
        phase=phase,
        detail=detail,
    )


def _has_revoked_signer(home: Home, grant_id: str, identity: Identity) -> bool:
    if not identity.revoked_keys:
        return False
    admission = read_published(home, home.job(grant_id).admission, Admission)
    return bool(
        admission and any(signer.fingerprint in identity.revoked_keys for signer in admission.signers)
    )


def _phase(
    home: Home, grant: permits.OpenedGrant, identity: Identity, now: datetime
) -> tuple[GrantPhase, str]:
    terms, route = grant.terms, grant.job.route
    if grant.revoked:
        return "revoked", "it was cancelled"
    if grant.used >= terms.jobs:
        return "spent", "every job that it allows has been admitted"
    if parse_time(terms.ends_at) <= now:
        return "expired", f"it ended at {terms.ends_at}"
    if grant.receipt.audience != identity.audience:
        return "void", "it was signed for another audience, before a restore"
    if permits.changed_routes(grant.receipt, identity.routes):
        return "void", f"the route {route} has changed since it was signed"
    if route not in identity.grant_routes:
        return "void", f"the admin no longer allows grants on the route {route}"
    if _has_revoked_signer(home, grant.job.id, identity):
        return "void", "a key that signed it has been revoked"
    return "open", f"{terms.jobs - grant.used} of {terms.jobs} jobs are left, until {terms.ends_at}"


def _opened(home: Home, grant: permits.OpenedGrant, identity: Identity, now: datetime) -> GrantState:
    return _state(grant.job, *_phase(home, grant, identity, now), grant.used, grant.receipt.nonce)


def _request(home: Home, grant_id: str) -> Request | None:
    # The queue first: the worker clears an entry only after it has published the job.
    queued = None
    with suppress(Refusal):
        queued = read_request(home.queue, grant_id)
    return read_published(home, home.job(grant_id).job, Job) or queued


def read_grant_state(home: Home, grant_id: str, identity: Identity, now: datetime) -> GrantState:
    """Raises `NotFound`, or refuses with `JOB_MALFORMED` a request whose terms cannot be read."""
    if opened := permits.read_grant(home, grant_id):
        return _opened(home, opened, identity, now)
    request, state = _request(home, grant_id), queue.read_state(home, grant_id)
    if not (request and state and request.kind == "grant"):
        raise NotFound(f"there is no grant {grant_id}; `appliance grant list` lists the ids")
    if state.verdict and state.verdict.code is Code.GRANT_OPENED:
        if opened := permits.read_grant(home, grant_id):
            return _opened(home, opened, identity, now)
        raise Damaged(home, home.grant(grant_id).opened, "it is missing")
    if state.verdict:
        return _state(request, "refused", f"{state.verdict.code}: {state.verdict.detail}")
    if parse_time(ends_at := GrantTerms.of(request).ends_at) <= now:
        return _state(request, "expired", f"it ended at {ends_at}, before it was opened")
    if state.waits_for == "person":
        return _state(request, "pending", "it waits for an operator's signature")
    return _state(request, "pending", "it is signed, and waits for the worker")


def read_grant_states(
    home: Home, identity: Identity, now: datetime, is_wanted: Callable[[str], bool] = bool
) -> list[GrantState]:
    """Every grant, requested or opened, by id. A request that cannot be read shows only in `pending`."""
    queued = [job_id for _, job_id in queue.unadmitted(home) if queue.heading(home, job_id)[0] == "grant"]
    states = []
    for grant_id in filter(is_wanted, sorted({*queued, *permits.grant_ids(home)})):
        with suppress(NotFound, Refusal):
            states.append(read_grant_state(home, grant_id, identity, now))
    return states


def read_granted_jobs(home: Home, grant: GrantState, *, outputs: bool) -> Iterator[JobState]:
    """The jobs that spent a grant's slots, in slot order."""
    for slot in map(home.grant(grant.id).slot, range(grant.used)):
        if not (admission := read_published(home, slot, Admission)):
            raise Damaged(home, slot, "it is missing")
        state = queue.admitted_state(home, admission.job_id, outputs=outputs)
        if not (state and state.admission):
            # The job's own files are being published.
            state = JobState(id=admission.job_id, phase="running", admission=admission)
        yield state


class LiveGrants:
    """Reads the grants that are open, or that a change to their route could open again.

    It remembers those that have ended for good, so that each costs a later call only its name.
    """

    def __init__(self, home: Home) -> None:
        self._home = home
        self._ended: set[tuple[str, str]] = set()

    def read(self, identity: Identity, now: datetime) -> list[GrantState]:
        states = []
        for grant_id in permits.grant_ids(self._home):
            key = identity.audience, grant_id
            if key not in self._ended and (grant := permits.read_grant(self._home, grant_id)):
                if grant.is_open(identity.audience, now):
                    states.append(_opened(self._home, grant, identity, now))
                else:
                    self._ended.add(key)
        return states
