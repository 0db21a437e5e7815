"""`climb close`, which says how far the closing is while it waits."""

import json
import re
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from appliance.cli.common import (
    ClimbId,
    JsonOption,
    Patience,
    login,
    note,
    note_warning,
    open_client,
    print_json,
)
from appliance.cli.planning import Submitter
from appliance.cli.progress import Ticker
from appliance.client import ApplianceError, Client, JobState, TimedOut, Verdict
from appliance.client.advice import awaited_refusal, standing
from appliance.client.closings import closing_words
from appliance.client.views import ClosingProgress
from appliance.climb.records import ClosingVerdict
from appliance.core.codes import Code
from appliance.core.text import printable
from appliance.experiment.plan.requests import check_can_open, find_closing
from appliance.experiment.render import summary
from appliance.experiment.results.overview import read_overview, require_climb
from appliance.experiment.results.successors import closing_warnings

_LOOK_SECONDS = 1
_BAR_COLUMNS = 20


class _Watcher:
    """Shows a closing's progress, and each of the appliance's problems on a line of its own, once."""

    def __init__(self, client: Client, climb_id: str, ticker: Ticker) -> None:
        self._client, self._climb_id, self._ticker = client, climb_id, ticker
        self._closing: ClosingProgress | None = None
        self._problems: set[str] = set()
        self._look_at = time.monotonic() + _LOOK_SECONDS / 2

    def show(self, state: JobState) -> None:
        if time.monotonic() >= self._look_at:
            with suppress(ApplianceError):  # The verdict can still be waited for.
                self._look()
            self._look_at = time.monotonic() + _LOOK_SECONDS
        self._ticker.show(lambda: self._describe(state))

    def _describe(self, state: JobState) -> str:
        if self._closing:
            return _progress_line(self._closing)
        return standing(state, refusal=awaited_refusal(self._client, state))

    def _look(self) -> None:
        status = self._client.status()
        self._closing = next((each for each in status.closings if each.climb_id == self._climb_id), None)
        # A problem is the same one while only its figures change.
        problems = {
            re.sub(r"\d+", "", each): each for each in status.problems if " is stranded: " not in each
        }
        for kind, problem in problems.items():
            if kind not in self._problems:
                self._ticker.clear()
                note(f"warning: {printable(problem)}")
        self._problems = set(problems)


def _progress_line(closing: ClosingProgress) -> str:
    if closing.is_waiting or not sys.stderr.isatty():
        return closing_words(closing)
    filled = "#" * (_BAR_COLUMNS * closing.pairs_done // closing.pairs_planned)
    return f"[{filled:.<{_BAR_COLUMNS}}] {closing_words(closing)}"


def _follow(client: Client, climb_id: str, job_id: str, timeout: float | None) -> Verdict:
    try:
        with Ticker() as ticker:
            return client.wait(job_id, timeout, _Watcher(client, climb_id, ticker).show)
    except (KeyboardInterrupt, TimedOut):
        note(f"The closing goes on. `appliance climb close {climb_id}` waits for its answer again.")
        raise


def close(
    climb_id: ClimbId,
    wait: Annotated[bool, typer.Option(help="Wait for the result, or only print the request's id.")] = True,
    as_json: JsonOption = False,
    timeout: Patience = None,
    submitter: Submitter = "",
) -> None:
    """End a climb after the candidates already queued, test the winner, and say whether the gain is real.

    If the climb is already closing, it waits for that closing's answer.
    """
    with open_client() as client:
        require_climb(client, climb_id)
        job_id, has_ended = find_closing(client, climb_id)
        if job_id and not has_ended:
            note(f"{climb_id} is already closing, as {job_id}.")
        else:
            for warning in check_can_open(client, climb_id) + closing_warnings(client, climb_id):
                note_warning(warning)
            job_id = client.submit(climb_id, kind="close", submitter=submitter or login())
        if has_ended:
            note(f"{climb_id} has ended. `appliance climb show {climb_id}` gives its answer.")
        if not wait:
            print(json.dumps({"job_id": job_id}) if as_json else job_id)
            return
        started = time.monotonic()
        verdict = _follow(client, climb_id, job_id, timeout)
        # An earlier request may still have been queued, behind the climb's last candidates.
        if (
            verdict.code is Code.CLIMB_CLOSED
            and not has_ended
            and (first := find_closing(client, climb_id)[0])
        ):
            left = timeout and max(0.0, round(timeout - (time.monotonic() - started), 1))
            verdict = _follow(client, climb_id, first, left)
        if as_json:
            print_json(verdict.to_bytes())
        elif isinstance(verdict, ClosingVerdict):
            overview = read_overview(client, verdict.climb_id)
            print(*summary.answer_lines(overview), f"Winner: {summary.standing(overview)}", sep="\n")
        else:
            print(printable(f"{verdict.code}  {verdict.detail}"))
    raise typer.Exit(0 if verdict.ok else 1)
