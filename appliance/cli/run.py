"""`run`: submit, follow and fetch."""

import time
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import (
    SubmitterOption,
    TimeoutOption,
    login,
    note,
    open_client,
)
from appliance.cli.progress import Ticker, copying, describe_wait
from appliance.cli.results import StreamWriter, note_advice, outcome, show_stream
from appliance.cli.submit import (
    FromOption,
    GrantOption,
    IdOption,
    InputOption,
    NoGrantOption,
    RouteArgument,
    TextFileOption,
    TextOption,
    choose_files,
    grant_choice,
    read_text,
    report,
)
from appliance.client import ApplianceError, Client, JobState, TimedOut, advice, submission
from appliance.client.base import poll
from appliance.client.fetch import is_fetched, is_free
from appliance.client.released import require_out, still_to_fetch
from appliance.client.selection import results_in
from appliance.client.views import Stream
from appliance.core.text import printable

app = typer.Typer()

# How long a gateway may hold back its answer, and so how far the streams can lag.
_HOLD_SECONDS = 0.5


def _follow(client: Client, job_id: str, timeout: float | None) -> JobState:
    """Pass on both of the job's streams as they grow, unless they are held, until it has a verdict."""
    writers: dict[Stream, StreamWriter] = {"stdout": StreamWriter(), "stderr": StreamWriter(to_stderr=True)}
    asked = False
    with Ticker() as ticker:
        for seconds in poll(timeout):
            # Asked first, so that the last read comes after the last write.
            state = client.state(job_id, hold=min(seconds, _HOLD_SECONDS))
            if state.admission and not state.admission.held:
                ticker.clear()
                for stream, writer in writers.items():
                    for chunk in client.read_stream(job_id, stream, writer.written):
                        writer.write(chunk)
            elif state.waits_for == "person" and not (asked or state.admission):
                asked = True
                ticker.clear()
                note(advice.standing(state))
            elif not state.verdict:
                ticker.show(lambda: describe_wait(client, state))  # noqa: B023 (called at once)
            if state.verdict:
                for writer in writers.values():
                    writer.finish()
                return state
    raise TimedOut(f"gave up after {timeout:g} seconds, and the job goes on: {describe_wait(client, state)}")


def _await_release(client: Client, state: JobState, seconds: float | None) -> JobState:
    """Wait for a person's decision on held results, and pass on the streams that are released."""
    if state.is_pruned:
        raise ApplianceError(advice.held_standing(state))
    note(printable(advice.held_standing(state)))
    if state.waits_for:
        try:
            state = client.wait_for_release(state.id, seconds)
        except TimedOut:
            raise TimedOut(f"gave up waiting. {_still_held(state.id)}") from None
        except KeyboardInterrupt:
            note(f"\n{_still_held(state.id)}")
            raise
        note(printable(advice.held_standing(state)))
    for file in reversed(state.results):
        if file.path in ("stdout", "stderr"):
            show_stream(client.read(state.id, file.path), to_stderr=file.path == "stderr")
    return state


def _still_held(job_id: str) -> str:
    return f"The results stay held. The same command with `--id {job_id}` waits for them, and runs nothing."


def _fetch(client: Client, state: JobState, target: Path, *, asked: bool) -> None:
    job_id = state.id
    if not is_fetched(state, target):
        if not (asked or is_free(target) or still_to_fetch(state, target)):
            note(f"./{job_id} is already there; `appliance fetch {job_id} --out DIR` gets the outputs.")
            return
        with copying("Fetching") as progress:
            client.fetch(job_id, target, progress)
    note(f"The outputs are in {printable(str(target))}")


@app.command()
def run(
    route: RouteArgument,
    job_id: IdOption = None,
    text: TextOption = None,
    text_file: TextFileOption = None,
    input: InputOption = None,
    from_jobs: FromOption = None,
    grant: GrantOption = None,
    no_grant: NoGrantOption = False,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="DIR", help="A new or empty folder. Default: ./ID, if the job wrote files."
        ),
    ] = None,
    timeout: TimeoutOption = None,
    submitter: SubmitterOption = "",
) -> None:
    """Queue a job, pass on its stdout and stderr, and fetch its outputs. Exit 0 only for a success.

    It leaves out what .gitignore and .applianceignore name, strays such as .git, and credentials. With the
    same --id and content it follows the job that is already there. If the results are held, it waits for
    a person to release them, and exits 1 if none are.
    """
    text, choice = read_text(text, text_file), grant_choice(grant, no_grant)
    with open_client() as client:
        request = submission.new_request(client, "job", route, job_id, text, submitter or login())
        target = out or Path(request.id)
        if out:
            require_out(client, request.id, out)
        # The results of an earlier try would make this one another job.
        results = [target] if out or results_in(target) else []
        files = choose_files(client, request, input, results) if input else None
        with copying("Copying the input") as progress:
            submitted = submission.submit_job(
                client,
                request,
                files,
                from_jobs=from_jobs or (),
                grant=choice,
                retry=True,
                progress=progress,
            )
        report(client, submitted)
        started = time.monotonic()
        try:
            state = _follow(client, request.id, timeout)
        except KeyboardInterrupt:
            note(f"\n{request.id} goes on; `appliance cancel {request.id}` stops it.")
            raise
        verdict = state.verdict
        assert verdict
        note(f"{request.id}: {outcome(verdict)}")
        if verdict.held:
            state = _await_release(client, state, timeout and max(0.0, started + timeout - time.monotonic()))
        note_advice(client, request.id, verdict)
        if any(out or file.path not in ("stdout", "stderr") for file in state.results):
            _fetch(client, state, target, asked=out is not None)
    raise typer.Exit(0 if verdict.ok and (state.results or not verdict.held) else 1)
