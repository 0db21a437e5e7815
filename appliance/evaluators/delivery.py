"""Getting one candidate to the appliance, and its record back, through a gateway's restart."""

import logging
import math
import os
import time
from contextlib import suppress

from appliance.client import Client, IdTaken, JobState, Refusal, Selection, TimedOut, Verdict
from appliance.client.advice import standing
from appliance.core.codes import Unavailable
from appliance.core.text import printable
from appliance.evaluators.evaluation import Evaluation, read_evaluation

OUTAGE_SECONDS = 600
_RETRY_SECONDS = 0.5
_QUIET_SECONDS = 10

log = logging.getLogger("appliance.evaluators")


class Delivery:
    """Sends one candidate until it arrives. Its id is chosen first, so sending it again spends nothing."""

    def __init__(self, client: Client, climb_id: str, timeout: float | None) -> None:
        self._client, self._climb_id = client, climb_id
        client.transport.outlasts_restart = False  # `_await_gateway` does that, and says so at once.
        self._id = f"candidate-{os.urandom(8).hex()}"
        self._start = time.monotonic()
        self._timeout = math.inf if timeout is None else timeout
        self._out_since: float | None = None
        self._said: set[str] = set()
        self._said_opening = False

    def run(self, files: Selection, note: str, submitter: str, *, is_open: bool) -> Evaluation:
        """The candidate's evaluation. Unless the climb `is_open`, this first waits for its opening."""
        while True:
            try:
                if not is_open and not (opening := self._wait(self._climb_id)).ok:
                    raise Refusal(opening.code, f"the climb {self._climb_id} did not open: {opening.detail}")
                with suppress(IdTaken):  # An earlier try arrived, though its reply did not.
                    self._client.submit(
                        self._climb_id,
                        kind="candidate",
                        id=self._id,
                        text=note,
                        input=files,
                        submitter=submitter,
                    )
                return read_evaluation(self._client, self._wait(self._id))
            except Unavailable as error:
                self._await_gateway(error)

    def _left(self) -> float:
        return max(0.0, self._start + self._timeout - time.monotonic())

    def _wait(self, job_id: str) -> Verdict:
        try:
            return self._client.wait(job_id, self._left(), self._watch)
        except TimedOut:
            waits = standing(self._client.state(job_id), self._client.status().blockers)
            raise TimedOut(f"no record within the timeout of {self._timeout:g} seconds: {waits}") from None

    def _watch(self, state: JobState) -> None:
        self._out_since = None
        is_slow = time.monotonic() - self._start > _QUIET_SECONDS
        if is_slow and state.id == self._climb_id and state.phase == "running" and not self._said_opening:
            self._said_opening = True
            log.warning("%s", printable(standing(state, self._client.status().blockers)))
        if state.phase != "queued" or state.id in self._said:
            return
        if state.waits_for == "person" or is_slow:
            blockers = self._client.status().blockers
            self._said.add(state.id)
            if blockers or state.waits_for == "person":
                log.warning("%s", printable(standing(state, blockers)))

    def _await_gateway(self, error: Unavailable) -> None:
        if self._out_since is None:
            self._out_since = time.monotonic()
            log.warning("%s; trying again for up to %d seconds", error, OUTAGE_SECONDS)
        if not self._left():
            raise TimedOut(f"no record within the timeout of {self._timeout:g} seconds: {error}") from None
        if time.monotonic() - self._out_since >= OUTAGE_SECONDS:
            raise error
        time.sleep(_RETRY_SECONDS)
