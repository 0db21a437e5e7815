"""`rehearse`: the real sandbox on your own engine, with no appliance."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import (
    note,
    open_client,
)
from appliance.cli.following import show_stream
from appliance.cli.progress import Ticker, copying
from appliance.cli.route_options import (
    Cpus,
    Device,
    Disk,
    Env,
    Grace,
    Image,
    Memory,
    Output,
    OutputFiles,
    Processes,
    Runtime,
    Shm,
    Timeout,
    Tmp,
    Workdir,
    given_device,
    given_limits,
    given_variables,
)
from appliance.core.codes import Code
from appliance.core.job import MAX_TEXT_BYTES
from appliance.core.text import printable
from appliance.core.units import format_size
from appliance.experiment.rehearsal.job import RehearsedJob, published_route, rehearsed_job, stand_in_route

app = typer.Typer()


def _show(job: RehearsedJob, *, is_kept: bool) -> None:
    for name in ("stdout", "stderr"):
        with (job.results / name).open("rb") as stream:
            show_stream(iter(lambda: stream.read(1 << 16), b""), to_stderr=name == "stderr")
    for file in job.outcome.outputs[2:22]:
        note(
            f"wrote {printable(file.path)} ({format_size(file.size)}){'' if is_kept else '; --out keeps it'}"
        )
    note(f"{job.outcome.code}: {printable(job.outcome.detail)}")
    if advice := job.advice():
        note(advice)


@app.command()
def rehearse(
    context: typer.Context,
    words: Annotated[list[str], typer.Argument(metavar="ROUTE | --image REF -- ARGV...")],
    image: Image = None,
    input: Annotated[
        Path | None, typer.Option(metavar="DIR", exists=True, file_okay=False, help="At /input.")
    ] = None,
    text: Annotated[str, typer.Option(help="On stdin.")] = "",
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", exists=True, file_okay=False, help="At /data.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder to keep the results in.")
    ] = None,
    timeout: Timeout = None,
    memory: Memory = None,
    cpus: Cpus = None,
    processes: Processes = None,
    output: Output = None,
    output_files: OutputFiles = None,
    tmp: Tmp = None,
    shm: Shm = None,
    disk: Disk = None,
    device: Device = None,
    grace: Grace = None,
    env: Env = None,
    workdir: Workdir = None,
    runtime: Runtime = None,
) -> None:
    """Run files in the real sandbox on your own engine, with no receipt and no record."""
    limits, variables = given_limits(context.params), given_variables(env)
    if len(stdin := text.encode(errors="surrogateescape")) > MAX_TEXT_BYTES:
        raise typer.BadParameter(f"--text may be at most {MAX_TEXT_BYTES} bytes")
    if image:
        route = stand_in_route(
            image, words, limits, variables, workdir=workdir, runtime=runtime, device=given_device(device)
        )
    elif limits or variables or workdir or runtime or device:
        raise typer.BadParameter("a route is rehearsed as it is; to try other settings, give --image")
    elif len(words) != 1:
        raise typer.BadParameter("give a route's name, or --image REF -- ARGV...")
    else:
        with open_client() as client:
            route = published_route(client.identity(), words[0])
    with ExitStack() as stack:
        with copying("copying") as progress, Ticker() as ticker:
            job = stack.enter_context(
                rehearsed_job(
                    route,
                    folder=input,
                    text=stdin,
                    data=data,
                    out=out,
                    tell=lambda line: note(printable(line)),
                    progress=progress,
                    waiting=lambda: ticker.show(lambda: "running"),
                )
            )
        _show(job, is_kept=out is not None)
    raise typer.Exit(job.outcome.code is not Code.EXECUTION_COMPLETED)
