"""`run`: submit, follow and fetch."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import SubmitterOption, TimeoutOption, login, note, open_client
from appliance.cli.following import Narrator, note_advice, note_unfinished, outcome
from appliance.cli.progress import copying
from appliance.cli.submit import (
    FromOption,
    GrantOption,
    IdOption,
    InputOption,
    NoGrantOption,
    RouteArgument,
    TextFileOption,
    TextOption,
    grant_choice,
    read_text,
    report,
    send,
)
from appliance.client import TimedOut, advice, fetch, submission
from appliance.core.text import printable

app = typer.Typer()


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
        request = submission.new_request(client.transport, "job", route, job_id, text, submitter or login())
        results = fetch.prepare_out(client.transport, request.id, out)
        report(client, send(client, request, input, from_jobs, choice, retry=True, out=results))
        narrator = Narrator(client, lambda verdict: note(f"{request.id}: {outcome(verdict)}"), is_run=True)
        try:
            state = narrator.follow(request.id, timeout, until_released=True)
        except TimedOut as error:
            raise TimedOut(advice.gave_up(client, error.state, timeout)) from None
        except (KeyboardInterrupt, SystemExit):
            with suppress(OSError):  # The terminal may have hung up.
                note(f"\n{advice.goes_on(request.id, narrator.verdict)}")
            raise
        note_advice(client, state)
        with copying("Fetching") as progress:
            folder = fetch.deliver(client.transport, state, out, progress)
    if folder:
        note(f"The outputs are in {printable(str(folder))}")
    note_unfinished(state.id, (file.path for file in state.results))
    raise typer.Exit(0 if state.ok else 1)
