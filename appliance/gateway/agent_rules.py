"""What an agent's token sees and may ask for: its own requests, and the climbs that it may try.

This is the one place that decides it. Whatever is hidden gets the same answer as what does not exist, because
one line raises for both.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from appliance.client.local import queue
from appliance.client.views import NotFound
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.job import Request
from appliance.core.model import is_name, parse_time
from appliance.core.verdict import Verdict
from appliance.gateway.owners import ClimbTerms, Entry, Owner, Owners
from appliance.gateway.problems import Denied
from appliance.gateway.tokens import Token
from appliance.gateway.view import for_operators, is_for_operators
from appliance.home import permits
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.published import read_published, standing_refusal

# Of another submitter's part in a climb: the plan or the candidate, its scores, and the proof of those.
_SHARED = {"admission.json", "attestation.json", "input", "job.json", "pruned", "receipt", "verdict.json"}
# A worker's clock may be this far behind the gateway's, and a request still gets its refusal.
_SKEW_SECONDS = 5


def no_job(job_id: str) -> NotFound:
    return NotFound(f"there is no job {job_id} that this token can see; `appliance log` lists its own")


def _no_climb(climb_id: str) -> NotFound:
    return NotFound(f"there is no climb {climb_id} that this token can see; `appliance climb list` has those")


class AgentRules:
    """Made for one request."""

    def __init__(self, home: Home, owners: Owners, token: Token) -> None:
        self._home, self._owners = home, owners
        self._name, self._routes = token.name, set(token.routes)
        self._climbs: dict[str, bool] = {}

    # What it sees

    def _allows(self, routes: Iterable[str]) -> bool:
        return not self._routes or self._routes.issuperset(routes)

    def follows(self, climb_id: str) -> bool:
        """Whether a climb is admitted, and is its own or takes anyone's candidates on routes that it has."""
        if climb_id not in self._climbs:
            entry = self._owners.entry(climb_id)
            terms = self._owners.terms(entry)
            self._climbs[climb_id] = bool(entry and entry.admission and entry.kind == "climb") and (
                self.owns(entry) or bool(terms and terms.open_candidates and self._allows(terms.routes))
            )
        return self._climbs[climb_id]

    def sees(self, owner: Owner) -> bool:
        return owner.submitter == self._name or bool(owner.climb_id and self.follows(owner.climb_id))

    def owns(self, entry: Entry | None) -> bool:
        return entry is not None and entry.owner.submitter == self._name

    def is_own(self, job_id: str) -> bool:
        return is_name(job_id) and self.owns(self._owners.entry(job_id))

    def sees_refusal(self, refusal: Verdict | None) -> bool:
        return refusal is not None and self.sees(self._owners.of_refusal(refusal))

    def is_inherited(self, job_id: str, verdict: Verdict | None) -> bool:
        """Whether a queued request seems refused only because an earlier one had its id."""
        return (
            verdict is not None
            and verdict.admission_index is None
            and not self.sees_refusal(verdict)
            and parse_time(verdict.time).timestamp() < self._owners.queued_at(job_id) - _SKEW_SECONDS
        )

    def find(self, job_id: str) -> Entry | None:
        """What has the id, if the token sees it. One that left the queue refused has no `kind`."""
        if entry := self._owners.entry(job_id):
            return entry if self.sees(entry.owner) else None
        with suppress(Damaged):
            if refusal := standing_refusal(self._home, job_id):
                owner = self._owners.of_refusal(refusal)
                return Entry(owner) if self.sees(owner) else None
        return None

    @contextmanager
    def about(self, job_id: str, absent: Callable[[str], ApplianceError] = no_job) -> Iterator[Entry]:
        """Around any reading about an id. One that is not admitted may change hands, so it is asked again."""
        if not (entry := self.find(job_id)):
            raise absent(job_id)
        try:
            yield entry
        finally:
            if not (entry.admission or self.find(job_id)):
                raise absent(job_id)

    def shows(self, job_id: str, entry: Entry, path: str) -> bool:
        """Whether the token may have a file of a job that it sees."""
        folder, name = self._home.job(job_id), path.partition("/")[0].casefold()
        if is_for_operators(self._home, path):
            return False
        if name in (folder.refusal.name, folder.verdict.name):
            verdict = read_published(self._home, folder.path / name, Verdict, outputs=False)
            return bool(verdict and (verdict.admission_index is not None or self.sees_refusal(verdict)))
        if self.owns(entry):
            return True
        # Only an exact problem's accepted answer is published there, unless a person released something.
        is_answer = name == folder.output.name and entry.admission is not None and not entry.admission.held
        return name in _SHARED or is_answer

    def require_file(self, job_id: str, entry: Entry, path: str) -> None:
        if is_for_operators(self._home, path):
            raise for_operators(path)
        if self.shows(job_id, entry, path):
            return
        if self.owns(entry):
            raise NotFound(f"{job_id} has no file {path[:200]!r}")
        raise NotFound(
            f"{job_id} is another submitter's, so this token sees its files and its scores, but not "
            f"{path[:200]!r}. To read that, or to export its climb, use a viewer's token"
        )

    def require_climb(self, climb_id: str) -> str:
        self._climbs.pop(climb_id, None)
        if not self.follows(climb_id):
            raise _no_climb(climb_id)
        return climb_id

    # What it may ask for

    def _require_routes(self, routes: Iterable[str]) -> None:
        if self._routes and (others := sorted(set(routes) - self._routes)):
            raise Denied(
                403,
                f"the token {self._name} may not use the route {' or '.join(others)}; "
                f"it is limited to {', '.join(sorted(self._routes))}",
            )

    def check_request(self, request: Request) -> None:
        if request.kind in queue.SIGNED_KINDS:
            return self._require_routes([request.route])
        climb_id = request.route
        if not (entry := self.find(climb_id)) or entry.kind != "climb":
            raise _no_climb(climb_id)
        if request.kind == "close" and not self.owns(entry):
            raise Denied(
                403, f"{climb_id} was planned by another submitter; only they or an operator may close it"
            )
        # Until a plan is admitted its id can pass to another plan, for which the request would then count.
        if not entry.admission and (request.kind == "close" or self._routes):
            raise Denied(
                403, f"the plan {climb_id} is not open; `appliance wait {climb_id}` waits, or says why"
            )
        if self._routes:
            self._require_routes(
                route.name for route in permits.read_receipt(self._home, climb_id).routes.values()
            )
        return None

    def check_plan(self, terms: ClimbTerms | None) -> None:
        if terms:
            self._require_routes(terms.routes)
        elif self._routes:
            raise Refusal(Code.JOB_MALFORMED, "plan.json: is missing or not valid, so its routes are unknown")

    def check_cancellation(self, job_id: str) -> None:
        if not (entry := self.find(job_id)):
            raise no_job(job_id)
        if not self.owns(entry):
            raise Denied(403, f"{job_id} is another submitter's; only they or an operator may cancel it")
        # The worker would say the same, but by then a candidate's id could be another submitter's job.
        if entry.kind not in ("job", "grant"):
            raise Refusal(
                Code.CANCELLATION_REFUSED,
                f"{job_id} is not a job or a grant, and only the admin can stop a climb's work",
            )
