"""`submit`, and what `run` shares with it. It is started once for each job, so it imports little."""

import sys
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import (
    SubmitterOption,
    login,
    note,
    note_warning,
    open_client,
)
from appliance.cli.progress import copying
from appliance.client import Client, Selection, submission
from appliance.core.codes import Code, Refusal
from appliance.core.job import MAX_TEXT_BYTES, Request
from appliance.core.text import printable
from appliance.home.bounded import TooLong, read_bounded

app = typer.Typer()

RouteArgument = Annotated[str, typer.Argument(help="The route to run on. `appliance status` lists them.")]
IdOption = Annotated[str | None, typer.Option("--id", help="The job's id. Default: a random one.")]
TextOption = Annotated[str | None, typer.Option(help="What the job reads on stdin.")]
TextFileOption = Annotated[Path | None, typer.Option(help="Take the text from a file, or from - .")]
InputOption = Annotated[Path | None, typer.Option(metavar="DIR", help="The files to put under /input.")]
FromOption = Annotated[
    list[str] | None,
    typer.Option(
        "--from",
        metavar="JOB[:PATH]",
        help="Put that job's stdout, stderr and output/ under /input/from/JOB/, or only the file or folder "
        "PATH; of held results, only the released files. Repeatable.",
    ),
]
GrantOption = Annotated[
    str | None, typer.Option(metavar="ID", help="The grant to use. Default: any that you hold on the route.")
]
NoGrantOption = Annotated[bool, typer.Option("--no-grant", help="Use no grant: ask a person.")]


def read_text(text: str | None, path: Path | None) -> str:
    """The job's text, from `--text` or `--text-file`."""
    if path is None:
        return text or ""
    if text is not None:
        raise typer.BadParameter("give --text or --text-file, not both")
    try:
        return read_bounded(sys.stdin.buffer if str(path) == "-" else path, MAX_TEXT_BYTES).decode(
            "utf-8-sig"
        )
    except TooLong:
        raise Refusal(
            Code.JOB_MALFORMED, f"{path} is over {MAX_TEXT_BYTES} bytes; send it with --input"
        ) from None
    except UnicodeDecodeError:
        raise Refusal(Code.JOB_MALFORMED, f"{path} is not UTF-8 text; send it with --input") from None


def grant_choice(grant: str | None, no_grant: bool) -> str | bool:
    """The `grant` of `Client.submit`, from `--grant` and `--no-grant`."""
    if grant is not None and no_grant:
        raise typer.BadParameter("give --grant or --no-grant, not both")
    return not no_grant if grant is None else grant


def choose_files(client: Client, request: Request, folder: Path, out: Collection[Path] = ()) -> Selection:
    """What is to be sent of a folder. Says what is not."""
    with copying("Looking for credentials") as progress:
        selection = client.select(folder, out=out, request=request, progress=progress)
    for line in selection.notes():
        note(printable(line))
    return selection


def send(
    client: Client,
    request: Request,
    folder: Path | None,
    from_jobs: list[str] | None,
    grant: str | bool,
    *,
    retry: bool,
    out: Collection[Path] = (),
) -> submission.Submission:
    """Queue a job, showing progress and what is left out."""
    files = choose_files(client, request, folder, out) if folder else None
    with copying("Copying the input") as progress:
        return submission.submit_job(
            client.transport,
            request,
            files,
            from_jobs=from_jobs or (),
            grant=grant,
            retry=retry,
            progress=progress,
        )


def report(client: Client, submitted: submission.Submission) -> None:
    for line in submission.notes(submitted):
        note(printable(line))
    for line in submitted.warnings:
        note_warning(line)


@app.command()
def submit(
    route: RouteArgument,
    job_id: IdOption = None,
    text: TextOption = None,
    text_file: TextFileOption = None,
    input: InputOption = None,
    from_jobs: FromOption = None,
    grant: GrantOption = None,
    no_grant: NoGrantOption = False,
    retry: Annotated[
        bool, typer.Option("--retry", help="Succeed if --id already names a job with this content.")
    ] = False,
    submitter: SubmitterOption = "",
) -> None:
    """Queue a job and print its id. It runs once an operator approves it, or under a grant that you hold.

    It leaves out what .gitignore and .applianceignore name, strays such as .git, and credentials.
    """
    text, choice = read_text(text, text_file), grant_choice(grant, no_grant)
    with open_client() as client:
        request = submission.new_request(client.transport, "job", route, job_id, text, submitter or login())
        submitted = send(client, request, input, from_jobs, choice, retry=retry)
        print(submitted.id, flush=True)
        report(client, submitted)
