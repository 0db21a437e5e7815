"""The options that describe a sandbox, for `route` and `rehearse`."""

from typing import Annotated, Any

import typer

from appliance.cli.common import (
    parse_duration,
    parse_size,
)


def _size(help: str) -> Any:
    return typer.Option(parser=parse_size, metavar="SIZE", help=help)


Argv = Annotated[list[str] | None, typer.Argument(metavar="-- ARGV...", show_default=False)]
Image = Annotated[str | None, typer.Option(metavar="REF", help="A tag, digest or ID that the engine holds.")]
Timeout = Annotated[int | None, typer.Option(parser=parse_duration, metavar="SECONDS", help="Default: 10m.")]
Memory = Annotated[int | None, _size("No swap. Default: 1g.")]
Cpus = Annotated[float | None, typer.Option(min=0.01, max=1024, help="Default: 1.")]
Processes = Annotated[int | None, typer.Option(help="Processes and threads. Default: 256.")]
Output = Annotated[
    int | None, _size("Of what is printed, and again of the files. Default: memory / 4, or the disk.")
]
OutputFiles = Annotated[int | None, typer.Option(help="Files and folders of output. Default: 10000.")]
Tmp = Annotated[int | None, _size("Of /tmp, with no disk. Default: memory / 2.")]
Shm = Annotated[int | None, _size("Of /dev/shm. Default: memory / 4.")]
Env = Annotated[
    list[str] | None, typer.Option(metavar="K=V", help="Shown to all who can read the outbox. Repeatable.")
]
Workdir = Annotated[str | None, typer.Option(metavar="DIR", help="Default: the image's, or /work.")]
Disk = Annotated[
    int | None, _size("Keep /work, /output and /tmp on a disk of this size. Default: 0, in memory.")
]
Grace = Annotated[
    int | None,
    typer.Option(parser=parse_duration, metavar="SECONDS", help="From SIGTERM to SIGKILL. Default: 5s."),
]
Device = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A CDI device, such as nvidia.com/gpu=0, or '' for none."),
]
Dataset = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="A data set, read-only at /data, or at /data/NAME if there are several. In an update, give all "
        "that stay, or '' for none.",
    ),
]
Runtime = Annotated[
    str | None, typer.Option(metavar="NAME", help="An OCI runtime, such as runsc. Default: runc.")
]
Signers = Annotated[int | None, typer.Option(help="How many distinct keys must sign. Default: 1.")]
AllowGrants = Annotated[
    bool | None,
    typer.Option(
        "--allow-grants/--no-allow-grants",
        help="Let a signed grant run jobs that no person has read. Default: no.",
        show_default=False,
    ),
]

_LIMIT_OPTIONS = {
    "timeout": "wall_seconds",
    "memory": "memory_bytes",
    "processes": "processes",
    "output": "output_bytes",
    "output_files": "output_files",
    "tmp": "tmp_bytes",
    "shm": "shm_bytes",
    "disk": "disk_bytes",
    "grace": "grace_seconds",
}


def given_limits(options: dict[str, Any]) -> dict[str, int]:
    """The limits that were given, by their names in a manifest."""
    given = {field: options.get(option) for option, field in _LIMIT_OPTIONS.items()}
    if options["disk"] and options["tmp"]:
        raise typer.BadParameter("with --disk, /tmp is on that disk; leave out --tmp")
    if options["cpus"] is not None:
        given["cpu_millis"] = round(options["cpus"] * 1000)
    return {field: value for field, value in given.items() if value is not None}


def given_device(names: list[str] | None) -> str | None:
    if names and names[1:]:
        raise typer.BadParameter("a route has one --device; for every GPU, give nvidia.com/gpu=all")
    return names[0] if names else None


def given_variables(pairs: list[str] | None) -> dict[str, str]:
    if wrong := [pair for pair in pairs or () if "=" not in pair[1:]]:
        raise typer.BadParameter(f"--env takes NAME=VALUE, not {wrong[0]!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())
