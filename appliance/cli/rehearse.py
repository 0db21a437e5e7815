"""`rehearse`: the real sandbox on your own engine, with no appliance."""

import tempfile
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
    Env,
    Image,
    Memory,
    Output,
    OutputFiles,
    Policy,
    Processes,
    Runtime,
    Shm,
    Timeout,
    Tmp,
    Workdir,
    given_limits,
    given_variables,
)
from appliance.client.selection import select
from appliance.core.codes import ApplianceError, Code
from appliance.core.job import MAX_TEXT_BYTES
from appliance.core.route import Manifest
from appliance.core.text import printable
from appliance.core.units import format_size
from appliance.core.walls import wall_advice
from appliance.sandbox import rehearsal
from appliance.sandbox.engine import Engine
from appliance.sandbox.pinning import DEFAULT_POLICY, make_limits, pin_route
from appliance.sandbox.runner import Outcome

_STDERR_TAIL_BYTES = 8192

app = typer.Typer()


def _route_to_rehearse(words: list[str]) -> Manifest:
    if len(words) != 1:
        raise typer.BadParameter("give a route's name, or --image REF -- ARGV...")
    with open_client() as client:
        if not (manifest := client.identity().routes.get(words[0])):
            raise ApplianceError(
                f"there is no route {words[0]}; `appliance route list` shows those that exist"
            )
    return manifest


def _show(outcome: Outcome, results: Path, manifest: Manifest, *, is_kept: bool) -> None:
    for name in ("stdout", "stderr"):
        with (results / name).open("rb") as stream:
            show_stream(iter(lambda: stream.read(1 << 16), b""), to_stderr=name == "stderr")
    for file in outcome.outputs[2:22]:
        note(
            f"wrote {printable(file.path)} ({format_size(file.size)}){'' if is_kept else '; --out keeps it'}"
        )
    note(f"{outcome.code}: {printable(outcome.detail)}")
    with (results / "stderr").open("rb") as stream:
        stream.seek(max(0, (results / "stderr").stat().st_size - _STDERR_TAIL_BYTES))
        tail = stream.read().decode(errors="replace")
    if wall := wall_advice(
        outcome.code, tail, manifest, exit_code=outcome.exit_code, output_limit=outcome.output_limit
    ):
        note(wall)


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
    env: Env = None,
    workdir: Workdir = None,
    runtime: Runtime = None,
    policy: Policy = None,
) -> None:
    """Run files in the real sandbox on your own engine, with no receipt and no record."""
    engine, limits, variables = Engine(), given_limits(context.params), given_variables(env)
    stdin = text.encode(errors="surrogateescape")
    if len(stdin) > MAX_TEXT_BYTES:
        raise typer.BadParameter(f"--text may be at most {MAX_TEXT_BYTES} bytes")
    if out and out.exists() and any(out.iterdir()):
        raise ApplianceError(f"{out} is not empty; give a new folder")
    if image:
        manifest = pin_route(
            engine,
            "rehearsal",
            image,
            words,
            limits=make_limits(policy or DEFAULT_POLICY, **limits),
            env=variables,
            workdir=workdir,
            runtime=runtime or "runc",
            policy_version=policy or DEFAULT_POLICY,
        ).manifest
    elif limits or variables or workdir or runtime or policy:
        raise typer.BadParameter("a route is rehearsed as it is; to try other settings, give --image")
    else:
        manifest = _route_to_rehearse(words)
    with tempfile.TemporaryDirectory() as scratch:
        results, sent = out or Path(scratch), Path(scratch, "input") if input else None
        if input:
            selection = select(input, out=[out] if out else [])
            for line in selection.notes():
                note(printable(line))
            selection.snapshot(sent)
        with copying("copying") as progress, Ticker() as ticker:
            outcome = rehearsal.rehearse(
                engine,
                manifest,
                results,
                files=sent,
                text=stdin,
                data=data,
                progress=progress,
                waiting=lambda: ticker.show(lambda: "running"),
            )
        _show(outcome, results, manifest, is_kept=out is not None)
    raise typer.Exit(outcome.code is not Code.EXECUTION_COMPLETED)
