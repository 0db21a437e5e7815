"""A home as one token sees it. The routes and the pages are given a view, and never the home."""

import itertools
from collections.abc import Iterator
from typing import Protocol

from appliance.client.local import inbox
from appliance.client.local.climbs import admitted_ids, read_outline
from appliance.client.local.held import pending_releases
from appliance.client.local.transport import LocalTransport
from appliance.client.transport import Transport
from appliance.client.views import ClimbOutline, Content, Pending, PublishedFile, Status, Stream
from appliance.client.waiting import read_stream
from appliance.core.job import Request
from appliance.core.verdict import Verdict
from appliance.gateway.owners import ClimbTerms
from appliance.gateway.problems import Denied
from appliance.gateway.recent import is_of_a_climb, recent_verdicts
from appliance.home.layout import Home
from appliance.home.log import Listed


def is_for_operators(home: Home, path: str) -> bool:
    """Whether a path in a job's folder is the encrypted copy of held results, or a draft of any file."""
    name = path.partition("/")[0].casefold()
    return name.startswith(".") or name == home.job("any").encrypted.name


def for_operators(path: str) -> Denied:
    return Denied(403, f"only an operator's token may download {path[:200]!r}")


class View(Transport, Protocol):
    """A transport, and the little else that the gateway asks of a home."""

    def check_request(self, request: Request) -> None:
        """Refuse what the token may not queue. It is asked before an upload, and again when that ends."""

    def check_plan(self, terms: ClimbTerms | None) -> None:
        """The same for an uploaded plan's terms, which are None if it cannot be read."""

    def open(self, job_id: str, path: str, offset: int = 0, *, inputs: bool = False) -> Content:
        """`read`, with the size."""

    def read_stream(self, job_id: str, stream: Stream, offset: int) -> Iterator[bytes]:
        """`read`, except that a stream which the token may see, and which has not begun, is empty."""

    def listing(self, limit: int) -> list[Listed]:
        """The verdicts of `recent`, newest first, with their outputs left on disk."""

    def overview(self, limit: int) -> tuple[Status, list[Pending]]:
        """`status`, and the oldest of the requests that wait for a signature."""

    def held(self, limit: int) -> list[Pending]:
        """The oldest of the jobs whose results wait for a person."""

    def latest_climbs(self, limit: int) -> tuple[list[ClimbOutline], int]:
        """The first of the admitted climbs in the order of `climbs`, and how many there are."""

    def latest_verdicts(self, limit: int) -> list[Verdict]:
        """Newest first, and none about a climb."""

    def is_of_a_climb(self, job_id: str) -> bool:
        """Whether a running job is an attempt, a closing or a run of a comparison."""


class OperatorView(LocalTransport, View):
    """All that is published."""

    def __init__(self, local: LocalTransport, name: str) -> None:
        self.home, self.live_grants, self.backlog = local.home, local.live_grants, local.backlog
        self._name = name

    def drop_cancellation(self, job_id: str) -> str:
        return inbox.drop_cancellation(self.home, job_id, self._name)

    def read_stream(self, job_id: str, stream: Stream, offset: int) -> Iterator[bytes]:
        return read_stream(self, job_id, stream, offset)

    def check_request(self, request: Request) -> None:
        """An operator may queue anything."""

    def check_plan(self, terms: ClimbTerms | None) -> None:
        """An operator may name any route."""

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

    def open(self, job_id: str, path: str, offset: int = 0, *, inputs: bool = False) -> Content:
        if not inputs and is_for_operators(self.home, path):
            raise for_operators(path)
        return super().open(job_id, path, offset, inputs=inputs)
