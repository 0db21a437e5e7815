"""A home as one token sees it. The routes and the pages are given a view, and never the home."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator

from appliance.client.base import Client
from appliance.client.climbs import admitted_ids, read_outline
from appliance.client.grant_states import read_granted_jobs
from appliance.client.held import pending_releases
from appliance.client.home import HomeClient
from appliance.client.views import ClimbOutline, JobState, Pending, PublishedFile, Status
from appliance.core.job import Request
from appliance.core.verdict import Verdict
from appliance.gateway.owners import ClimbTerms
from appliance.gateway.problems import Denied
from appliance.gateway.recent import is_of_a_climb, recent_verdicts
from appliance.home.layout import Home
from appliance.home.log import Listed


def is_for_operators(home: Home, path: str) -> bool:
    """Whether a path in a job's folder is the encrypted copy of held results, or any unfinished file."""
    name = path.partition("/")[0].casefold()
    return name.startswith(".") or name == home.job("any").encrypted.name


def for_operators(path: str) -> Denied:
    return Denied(403, f"only an operator's token may download {path[:200]!r}")


class View(Client):
    """A client, and the little else that the gateway asks of a home."""

    @abstractmethod
    def check_request(self, request: Request) -> None:
        """Refuse what the token may not queue. It is asked before an upload, and again when that ends."""

    @abstractmethod
    def check_plan(self, terms: ClimbTerms | None) -> None:
        """The same for an uploaded plan's terms, which are None if it cannot be read."""

    @abstractmethod
    def drop_cancellation(self, job_id: str, by: str) -> str:
        """Returns the name that `answer` takes."""

    @abstractmethod
    def listing(self, limit: int) -> list[Listed]:
        """The verdicts of `log`, with their outputs left on disk."""

    @abstractmethod
    def whole(self, listed: Listed) -> Verdict:
        """One of those, with its outputs."""

    @abstractmethod
    def each_granted_job(self, grant_id: str, *, outputs: bool) -> Iterator[JobState]:
        """`granted_jobs`, read one at a time."""

    @abstractmethod
    def overview(self, limit: int) -> tuple[Status, list[Pending]]:
        """`status`, and the oldest of the requests that wait for a signature."""

    @abstractmethod
    def held(self, limit: int) -> list[Pending]:
        """The oldest of the jobs whose results wait for a person."""

    @abstractmethod
    def latest_climbs(self, limit: int) -> tuple[list[ClimbOutline], int]:
        """The first of the admitted climbs in the order of `climbs`, and how many there are."""

    @abstractmethod
    def latest_verdicts(self, limit: int) -> list[Verdict]:
        """Newest first, and none about a climb."""

    @abstractmethod
    def is_of_a_climb(self, job_id: str) -> bool:
        """Whether a running job is an attempt, a closing or a run of a comparison."""


class OperatorView(HomeClient, View):
    """All that is published."""

    def __init__(self, client: HomeClient) -> None:
        super().__init__(client.home.root)
        self.live_grants, self.backlog = client.live_grants, client.backlog

    def check_request(self, request: Request) -> None:
        """An operator may queue anything."""

    def check_plan(self, terms: ClimbTerms | None) -> None:
        """An operator may name any route."""

    def whole(self, listed: Listed) -> Verdict:
        return listed.whole(self.home)

    def each_granted_job(self, grant_id: str, *, outputs: bool) -> Iterator[JobState]:
        return read_granted_jobs(self.home, self.grant(grant_id), outputs=outputs)

    def held(self, limit: int) -> list[Pending]:
        return list(itertools.islice(pending_releases(self.home), limit))

    def latest_climbs(self, limit: int) -> tuple[list[ClimbOutline], int]:
        climb_ids = admitted_ids(self.home)
        return [read_outline(self.home, each) for each in climb_ids[:limit]], len(climb_ids)

    def latest_verdicts(self, limit: int) -> list[Verdict]:
        return recent_verdicts(self.home, limit)

    def is_of_a_climb(self, job_id: str) -> bool:
        return is_of_a_climb(self.home, job_id)


class ViewerView(OperatorView):
    """All but the encrypted copies of held results."""

    def files(self, job_id: str) -> list[PublishedFile]:
        return [file for file in super().files(job_id) if not is_for_operators(self.home, file.path)]

    def read(self, job_id: str, path: str, offset: int = 0) -> Iterator[bytes]:
        if is_for_operators(self.home, path):
            raise for_operators(path)
        return super().read(job_id, path, offset)
