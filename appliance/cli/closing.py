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
    HomeOption,
    JsonOption,
    Patience,
    UrlOption,
    login,
    note,
    open_client,
    print_json,
)
from appliance.cli.planning import Submitter
from appliance.cli.progress import Ticker
from appliance.client import ApplianceError, Client, JobState
from appliance.client.advice import standing
from appliance.client.closings import closing_words
from appliance.client.views import ClosingProgress
from appliance.climb.records import ClosingVerdict
from appliance.core.text import printable
from appliance.experiment import summary
from appliance.experiment.overview import read_overview, require_climb
from appliance.experiment.successors import closing_warnings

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
        self._ticker.show(lambda: _progress_line(self._closing) if self._closing else standing(state))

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


def close(
    climb_id: ClimbId,
    wait: Annotated[bool, typer.Option(help="Wait for the result, or only print the request's id.")] = True,
    as_json: JsonOption = False,
    timeout: Patience = None,
    submitter: Submitter = "",
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """End a climb after the candidates already queued, test the winner, and say whether the gain is real."""
    with open_client(home, url) as client:
        require_climb(client, climb_id)
        for warning in closing_warnings(client, climb_id):
            note(f"warning: {printable(warning)}")
        job_id = client.submit(climb_id, kind="close", submitter=submitter or login())
        if not wait:
            print(json.dumps({"job_id": job_id}) if as_json else job_id)
            return
        with Ticker() as ticker:
            verdict = client.wait(job_id, timeout, _Watcher(client, climb_id, ticker).show)
        if as_json:
            print_json(verdict.to_bytes())
        elif isinstance(verdict, ClosingVerdict):
            overview = read_overview(client, verdict.climb_id)
            print(*summary.answer_lines(overview), f"Winner: {summary.standing(overview)}", sep="\n")
        else:
            print(printable(f"{verdict.code}  {verdict.detail}"))
    raise typer.Exit(0 if verdict.ok else 1)
