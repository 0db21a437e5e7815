"""`climb close`, which says how far the closing is while it waits."""

import json
import time
from contextlib import suppress
from typing import Annotated, NoReturn

import typer

from appliance.cli.common import (
    ClimbId,
    JsonOption,
    Patience,
    SubmitterOption,
    login,
    note,
    note_warning,
    open_client,
    print_json,
)
from appliance.cli.progress import Ticker
from appliance.client import ApplianceError, Client, JobState, TimedOut, Verdict
from appliance.client.advice import awaited_refusal, closing_words, standing
from appliance.client.views import ClosingProgress
from appliance.experiment.render.terminal import verdict_lines
from appliance.experiment.requests import request_closing

_LOOK_SECONDS = 1


class _Watcher:
    """Shows a closing's progress, and each of the appliance's problems on a line of its own, once."""

    def __init__(self, client: Client, climb_id: str, ticker: Ticker) -> None:
        self._client, self._climb_id, self._ticker = client, climb_id, ticker
        self._closing: ClosingProgress | None = None
        self._faults: set[tuple[str, str]] = set()
        self._look_at = time.monotonic() + _LOOK_SECONDS / 2

    def show(self, state: JobState) -> None:
        if time.monotonic() >= self._look_at:
            with suppress(ApplianceError):  # The verdict can still be waited for.
                self._look()
            self._look_at = time.monotonic() + _LOOK_SECONDS
        if closing := self._closing:
            total = 0 if closing.is_waiting else closing.pairs_planned
            self._ticker.show(lambda: closing_words(closing), closing.pairs_done, total)
        else:
            self._ticker.show(lambda: standing(state, refusal=awaited_refusal(self._client, state)))

    def _look(self) -> None:
        status = self._client.status()
        self._closing = next((each for each in status.closings if each.climb_id == self._climb_id), None)
        faults = {(each.kind, each.subject): each.text for each in status.faults if each.kind != "stranded"}
        for text in (text for key, text in faults.items() if key not in self._faults):
            self._ticker.clear()
            note_warning(text)
        self._faults = set(faults)


def print_id(job_id: str, as_json: bool) -> None:
    print(json.dumps({"job_id": job_id}) if as_json else job_id)


def report_verdict(client: Client, verdict: Verdict, as_json: bool) -> NoReturn:
    """Print the verdict on a candidate or a request to close, and exit 0 if it is good."""
    if as_json:
        print_json(verdict.to_bytes())
    else:
        print(*verdict_lines(client, verdict), sep="\n")
    raise typer.Exit(0 if verdict.ok else 1)


def close(
    climb_id: ClimbId,
    wait: Annotated[bool, typer.Option(help="Wait for the result, or only print the request's id.")] = True,
    as_json: JsonOption = False,
    timeout: Patience = None,
    submitter: SubmitterOption = "",
) -> None:
    """End a climb after the candidates already queued, test the winner, and say whether the gain is real.

    If the climb is already closing, it waits for that closing's answer.
    """
    with open_client() as client:
        closing = request_closing(client, climb_id, submitter or login())
        for warning in closing.warnings:
            note_warning(warning)
        if closing.is_joined:
            note(f"{climb_id} is already closing, as {closing.job_id}.")
        if closing.had_ended:
            note(f"{climb_id} has ended. `appliance climb show {climb_id}` gives its answer.")
        if not wait:
            print_id(closing.job_id, as_json)
            return
        try:
            with Ticker() as ticker:
                verdict = closing.wait(timeout, _Watcher(client, climb_id, ticker).show)
        except (KeyboardInterrupt, TimedOut):
            note(f"The closing goes on. `appliance climb close {climb_id}` waits for its answer again.")
            raise
        report_verdict(client, verdict, as_json)
