"""Pinning routes, and rehearsing in the sandbox that they describe."""

import json
import shlex
import sys
import tempfile
import textwrap
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from appliance.cli.common import (
    JsonOption,
    columns,
    note,
    open_client,
    parse_duration,
    parse_size,
)
from appliance.cli.progress import Ticker, copying
from appliance.core.codes import ApplianceError, Code
from appliance.core.job import MAX_TEXT_BYTES
from appliance.core.model import require_name
from appliance.core.route import Manifest, Route, differences
from appliance.core.text import printable
from appliance.core.units import format_duration, format_size
from appliance.home.layout import Home

if TYPE_CHECKING:
    from appliance.core.receipt import Receipt

_STDERR_TAIL_BYTES = 8192

app = typer.Typer()
route = typer.Typer(help="Add, list and update routes.", no_args_is_help=True)
app.add_typer(route, name="route")


def _size(help: str) -> Any:
    return typer.Option(parser=parse_size, metavar="SIZE", help=help)


Argv = Annotated[list[str] | None, typer.Argument(metavar="-- ARGV...", show_default=False)]
Image = Annotated[str | None, typer.Option(metavar="REF", help="A tag, digest or ID that the engine holds.")]
Timeout = Annotated[int | None, typer.Option(parser=parse_duration, metavar="SECONDS", help="Default: 10m.")]
Memory = Annotated[int | None, _size("No swap. Default: 1g.")]
Cpus = Annotated[float | None, typer.Option(min=0.01, max=1024, help="Default: 1.")]
Processes = Annotated[int | None, typer.Option(help="Processes and threads. Default: 256.")]
Output = Annotated[int | None, _size("Of what is printed, and again of the files. Default: memory / 4.")]
OutputFiles = Annotated[int | None, typer.Option(help="Files and folders of output. Default: 10000.")]
Tmp = Annotated[int | None, _size("Of /tmp. Default: memory / 2.")]
Shm = Annotated[int | None, _size("Of /dev/shm. Default: memory / 4, or none under policy 1.")]
Env = Annotated[
    list[str] | None, typer.Option(metavar="K=V", help="Shown to all who can read the outbox. Repeatable.")
]
Workdir = Annotated[str | None, typer.Option(metavar="DIR", help="Default: the image's, or /work.")]
Dataset = Annotated[str | None, typer.Option(metavar="NAME", help="A data set, read-only at /data.")]
Runtime = Annotated[
    str | None, typer.Option(metavar="NAME", help="An OCI runtime, such as runsc. Default: runc.")
]
Signers = Annotated[int | None, typer.Option(help="How many distinct keys must sign. Default: 1.")]
Policy = Annotated[
    int | None, typer.Option(min=1, max=2, metavar="1|2", help="The sandbox's policy. Default: 2.")
]
AllowGrants = Annotated[
    bool | None,
    typer.Option(
        "--allow-grants/--no-allow-grants",
        help="Let a signed grant run jobs that no person has read. Default: no.",
        show_default=False,
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Update even if that strands open climbs or grants.")]

_LIMIT_OPTIONS = {
    "timeout": "wall_seconds",
    "memory": "memory_bytes",
    "processes": "processes",
    "output": "output_bytes",
    "output_files": "output_files",
    "tmp": "tmp_bytes",
    "shm": "shm_bytes",
}


def _limits(options: dict[str, Any]) -> dict[str, int]:
    """The limits that were given, by their names in a manifest."""
    given = {field: options.get(option) for option, field in _LIMIT_OPTIONS.items()}
    if options["cpus"] is not None:
        given["cpu_millis"] = round(options["cpus"] * 1000)
    return {field: value for field, value in given.items() if value is not None}


def _variables(pairs: list[str] | None) -> dict[str, str]:
    if wrong := [pair for pair in pairs or () if "=" not in pair[1:]]:
        raise typer.BadParameter(f"--env takes NAME=VALUE, not {wrong[0]!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())


def note_stranded(name: str, stranded: list["Receipt"]) -> None:
    note(f"changing {name} strands what was signed for it as it was:")
    for receipt in stranded:
        if receipt.kind == "climb":
            fate = "it takes no more attempts, and closing it confirms nothing"
        else:
            fate = "it runs no more jobs unless this change is undone; `appliance cancel` ends it for good"
        note(f"  {receipt.kind} {receipt.job_id}: {fate}")


def confirm_stranding(name: str, stranded: list["Receipt"], *, yes: bool) -> None:
    """`name` is a route's or a data set's."""
    note_stranded(name, stranded)
    if yes:
        return
    if not sys.stdin.isatty():
        raise ApplianceError(
            f"{name} is unchanged, since there is no terminal to ask on; give --yes to go on"
        )
    if not typer.confirm(f"Update {name}?", err=True):
        raise ApplianceError(f"{name} is unchanged")


def _note_update(before: Route, after: Route) -> None:
    if changed := printable(", ".join(differences(before.manifest, after.manifest))):
        note(f"changed {changed}; receipts signed for {after.name} are void")
    elif before.allow_grants == after.allow_grants:
        note(f"{after.name} is unchanged")
    if before.allow_grants != after.allow_grants:
        note(f"{after.name} {'now allows' if after.allow_grants else 'no longer allows'} grants")


def _warn_of_memory(home: Home, manifest: Manifest) -> None:
    from appliance.admin.memory import memory_warnings
    from appliance.sandbox.engine import Engine
    from appliance.trust.root import read_settings

    with suppress(ApplianceError):  # The route is saved, and `doctor` names these faults.
        for warning in memory_warnings(Engine(), [manifest], read_settings(home).slots):
            note(f"warning: {warning}")


def _pin(
    context: typer.Context,
    name: str,
    argv: Argv = None,
    image: Image = None,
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
    dataset: Dataset = None,
    runtime: Runtime = None,
    signers: Signers = None,
    policy: Policy = None,
    allow_grants: AllowGrants = None,
    yes: Yes = False,
) -> None:
    from appliance.admin import routes
    from appliance.cli.admin import admin_home

    adding = context.info_name == "add"
    if adding and not (image and argv):
        raise typer.BadParameter("give --image REF and, after `--`, the command to run")
    options = routes.RouteOptions(
        image=image,
        argv=argv or None,
        limits=_limits(context.params),
        env=_variables(env),
        workdir=workdir,
        dataset=dataset,
        runtime=runtime,
        signers=signers,
        policy=policy,
        allow_grants=allow_grants,
    )
    opened = admin_home()
    if adding:
        pinned = routes.add_route(opened, require_name(name), options)
        note(f"pinned {name} to {pinned.image} and {printable(pinned.interpreter.path)}")
    else:
        confirm = partial(confirm_stranding, name, yes=yes)
        before, pinned = routes.update_route(opened, require_name(name), options, confirm)
        _note_update(before, pinned)
    if pinned.is_private:
        note(
            f"{name} mounts private data, so its results are held until an operator runs `appliance release`"
        )
    _warn_of_memory(opened, pinned.manifest)
    print(pinned.manifest.to_digest())


route.command("add", help="Pin an image and a command as a route, and print its manifest's digest.")(_pin)
route.command(
    "update",
    help="Resolve the route's image again, and change what is given. The rest stays; defaults are for add.",
)(_pin)


@route.command("list")
def list_routes(as_json: JsonOption = False) -> None:
    """List the routes, with the Python packages of each."""
    with open_client() as client:
        identity = client.identity()
    if as_json:
        print(json.dumps({name: manifest.model_dump() for name, manifest in identity.routes.items()}))
        return
    for name, manifest in identity.routes.items():
        print(printable(_summary(manifest, allows_grants=name in identity.grant_routes)))
        if packages := identity.packages.get(name):
            listed = printable(" ".join(f"{package}=={version}" for package, version in packages.items()))
            lines = textwrap.wrap(
                f"Python packages: {listed}",
                columns(sys.stdout) - 2,
                break_long_words=False,
                break_on_hyphens=False,
            )
            print(textwrap.indent("\n".join(lines), "  "))
    if not identity.routes:
        note("there are no routes; add one with `appliance route add`")


def _summary(manifest: Manifest, *, allows_grants: bool) -> str:
    facts = [format_duration(manifest.limits.wall_seconds), format_size(manifest.limits.memory_bytes)]
    if manifest.signers > 1:
        facts.append(f"{manifest.signers} signers")
    if manifest.dataset:
        facts.append(f"data {manifest.dataset.name}")
    if manifest.is_private:
        facts.append("results held")
    if allows_grants:
        facts.append("allows grants")
    line = f"{manifest.name}  {manifest.image[:19]}  {', '.join(facts)}  {shlex.join(manifest.argv)}"
    return f"{line}  (policy 1)" if manifest.policy_version == 1 else line


def _route_to_rehearse(words: list[str]) -> Manifest:
    if len(words) != 1:
        raise typer.BadParameter("give a route's name, or --image REF -- ARGV...")
    with open_client() as client:
        if not (manifest := client.identity().routes.get(words[0])):
            raise ApplianceError(
                f"there is no route {words[0]}; `appliance route list` shows those that exist"
            )
    return manifest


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
    from appliance.cli.results import show_stream
    from appliance.client.selection import select
    from appliance.core.walls import explain_wall
    from appliance.sandbox import rehearsal
    from appliance.sandbox.engine import Engine
    from appliance.sandbox.pinning import DEFAULT_POLICY, make_limits, pin_route

    engine, limits, variables = Engine(), _limits(context.params), _variables(env)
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
        for name in ("stdout", "stderr"):
            with (results / name).open("rb") as stream:
                show_stream(iter(lambda: stream.read(1 << 16), b""), to_stderr=name == "stderr")
        with (results / "stderr").open("rb") as stream:
            stream.seek(max(0, (results / "stderr").stat().st_size - _STDERR_TAIL_BYTES))
            wall = explain_wall(
                outcome.code, outcome.detail, stream.read().decode(errors="replace"), manifest
            )
    for file in outcome.outputs[2:22]:
        note(f"wrote {printable(file.path)} ({format_size(file.size)}){'' if out else '; --out keeps it'}")
    note(f"{outcome.code}: {printable(outcome.detail)}")
    if wall:
        note(wall)
    raise typer.Exit(outcome.code is not Code.EXECUTION_COMPLETED)
