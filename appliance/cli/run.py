"""`run`: submit, follow and fetch."""

from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import (
    HomeOption,
    SubmitterOption,
    TimeoutOption,
    UrlOption,
    login,
    note,
    open_client,
)
from appliance.cli.progress import Ticker, copying, describe_wait
from appliance.cli.results import StreamWriter, note_advice, outcome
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
from appliance.client import Client, TimedOut, Verdict, advice, submission
from appliance.client.base import poll
from appliance.client.fetch import is_fetched, is_free, require_room
from appliance.client.selection import results_in
from appliance.client.views import Stream
from appliance.core.text import printable

app = typer.Typer()

# How long a gateway may hold back its answer, and so how far the streams can lag.
_HOLD_SECONDS = 0.5


def _follow(client: Client, job_id: str, timeout: float | None) -> Verdict:
    """Pass on both of the job's streams as they grow, and return its verdict."""
    writers: dict[Stream, StreamWriter] = {"stdout": StreamWriter(), "stderr": StreamWriter(to_stderr=True)}
    asked = False
    with Ticker() as ticker:
        for seconds in poll(timeout):
            # Asked first, so that the last read comes after the last write.
            state = client.state(job_id, hold=min(seconds, _HOLD_SECONDS))
            if state.admission:
                ticker.clear()
                for stream, writer in writers.items():
                    for chunk in client.read_stream(job_id, stream, writer.written):
                        writer.write(chunk)
            elif state.waits_for == "person" and not asked:
                asked = True
                ticker.clear()
                note(advice.standing(state))
            elif not state.verdict:
                ticker.show(lambda: describe_wait(client, state))  # noqa: B023 (called at once)
            if state.verdict:
                for writer in writers.values():
                    writer.finish()
                return state.verdict
    raise TimedOut(f"gave up after {timeout:g} seconds, and the job goes on: {describe_wait(client, state)}")


def _fetch(client: Client, job_id: str, verdict: Verdict, target: Path, *, asked: bool) -> None:
    if not is_fetched(client.state(job_id), target):
        if not (asked or is_free(target)):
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
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """Queue a job, pass on its stdout and stderr, and fetch its outputs. Exit 0 only for a success.

    It leaves out what .gitignore and .applianceignore name, strays such as .git, and credentials. With the
    same --id and content it follows the job that is already there.
    """
    text, choice = read_text(text, text_file), grant_choice(grant, no_grant)
    with open_client(home, url) as client:
        request = submission.new_request(client, "job", route, job_id, text, submitter or login())
        target = out or Path(request.id)
        if out:
            require_room(client, request.id, out)
        # The results of an earlier try would make this one another job.
        files = choose_files(client, input, [target] if out or results_in(target) else []) if input else None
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
        try:
            verdict = _follow(client, request.id, timeout)
        except KeyboardInterrupt:
            note(f"\n{request.id} goes on; `appliance cancel {request.id}` stops it.")
            raise
        note(f"{request.id}: {outcome(verdict)}")
        note_advice(client, request.id, verdict)
        outputs = verdict.outputs or []
        if outputs and (out or any(output.path.startswith("output/") for output in outputs)):
            _fetch(client, request.id, verdict, target, asked=out is not None)
    raise typer.Exit(0 if verdict.ok else 1)
