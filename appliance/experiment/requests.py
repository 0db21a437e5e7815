"""Sending a climb a candidate, or a request to close."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from appliance.client import Client, JobState, NotFound, Selection, Verdict
from appliance.client.refused import is_lasting, never_opens, refused_words
from appliance.climb.signed_plan import VERSION
from appliance.core.codes import Code
from appliance.core.entry import missing_scripts
from appliance.core.text import some
from appliance.experiment.results.recorded import (
    closing_id,
    closing_under_way,
    has_ended,
    read_plan,
    read_records,
)
from appliance.experiment.results.related import open_climbs_with


def check_can_open(client: Client, climb_id: str) -> list[str]:
    """Warnings about a plan that another signature could still open. Raises `Refusal` if none could."""
    try:
        state = client.state(climb_id)
        if state.admission:
            return []
        if (refusal := state.verdict) and is_lasting(refusal):
            raise never_opens(climb_id, refusal.code, refusal.detail)
        version = read_plan(client, climb_id).schema_version
    except NotFound:
        return []  # The request itself is refused for that.
    if version != VERSION:
        detail = f"it is of version {version}, and only version {VERSION} runs"
        raise never_opens(climb_id, Code.SCHEMA_VERSION_NOT_ACCEPTED, detail)
    return [refused_words(climb_id, refusal)] if refusal else []


def script_warnings(client: Client, route_name: str, files: Selection) -> list[str]:
    """A warning for each script that the candidates' route runs, and that these files lack."""
    route = client.identity().routes.get(route_name)
    missing = missing_scripts(route, set(files.paths)) if route else []
    return [
        f"the route {route_name} runs {path}, which is not among the candidate's files" for path in missing
    ]


@dataclass(frozen=True)
class Closing:
    """A request to close a climb. It `is_joined` if it was under way already.

    If the climb `had_ended` before, the request is refused.
    """

    client: Client
    climb_id: str
    job_id: str
    warnings: list[str]
    is_joined: bool = False
    had_ended: bool = False

    def answer_id(self) -> str:
        """The request whose verdict is the answer: this one, unless an earlier one closed the climb first."""
        verdict = self.client.state(self.job_id).verdict
        if self.had_ended or not verdict or verdict.code is not Code.CLIMB_CLOSED:
            return self.job_id
        return closing_id(read_records(self.client, self.climb_id)) or self.job_id

    def wait(self, timeout: float | None = None, watch: Callable[[JobState], None] | None = None) -> Verdict:
        """The verdict of `answer_id`. Raises `TimedOut`, and the closing then goes on."""
        started = time.monotonic()
        self.client.wait(self.job_id, timeout, watch)
        left = timeout and max(0.0, round(timeout - (time.monotonic() - started), 1))
        return self.client.wait(self.answer_id(), left, watch)


def _sealed_set_warnings(client: Client, climb_id: str) -> list[str]:
    sealed = read_plan(client, climb_id).sealed
    if not (sealed and sealed.dataset):
        return []
    name, others = (
        sealed.dataset.name,
        [each for each in open_climbs_with(client, sealed.dataset) if each != climb_id],
    )
    if not others:
        return []
    return [
        f"closing {climb_id} can spend the sealed set {name}, which is also named by the open "
        f"{some(others, 5)}; the admin's `appliance cancel {climb_id}` ends a climb without using its set"
    ]


def request_closing(client: Client, climb_id: str, submitter: str) -> Closing:
    """Join the closing that is under way, or else queue a request to close."""
    records = read_records(client, climb_id)
    if joined := closing_under_way(records):
        return Closing(client, climb_id, joined, [], is_joined=True)
    warnings = check_can_open(client, climb_id)
    if records and not has_ended(records):
        warnings += _sealed_set_warnings(client, climb_id)
    job_id = client.submit(climb_id, kind="close", submitter=submitter)
    return Closing(client, climb_id, job_id, warnings, had_ended=has_ended(records))
