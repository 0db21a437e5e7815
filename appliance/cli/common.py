"""What the commands share: where the appliance is, sizes and durations, and messages.

A command fails by raising `ApplianceError` (exit 1) or `typer.BadParameter` (exit 2).
"""

import getpass
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from appliance.core import units
from appliance.core.text import printable

if TYPE_CHECKING:
    from appliance.client import Client
    from appliance.home.layout import Home

SignersOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        envvar="APPLIANCE_SIGNERS",
        help="An allowed_signers file: whose earlier approval may be the base of the diff.",
    ),
]
PrincipalOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        envvar="APPLIANCE_PRINCIPAL",
        help="The principal that those keys sign as. Default: a home's own, or `operator` over a URL.",
    ),
]
SubmitterOption = Annotated[
    str, typer.Option(envvar="APPLIANCE_SUBMITTER", help="Your name. A gateway uses the token's instead.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_SIZES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def open_client(*, as_agent: bool = False) -> "Client":
    """The client for a command of agent, operator or anyone. `as_agent` is as for `connect`."""
    from appliance.client.connecting import NoAppliance, connect

    try:
        return connect(as_agent=as_agent)
    except NoAppliance as error:
        raise typer.BadParameter(str(error)) from None


def open_home() -> "Home":
    """The home for an admin's command. It need not exist yet."""
    from appliance.home.layout import Home

    if not (root := os.environ.get("APPLIANCE_HOME")):
        raise typer.BadParameter(
            "this is the admin's command, and works on a home: give --home, or set APPLIANCE_HOME. "
            "Under Compose, run it as `./admin COMMAND`"
        )
    return Home(Path(root))


def login() -> str:
    """The user's name, from the environment or else the system: the default `submitter`."""
    try:
        return os.environ.get("USER") or getpass.getuser()
    except (ImportError, KeyError, OSError):
        return "unnamed"


def parse_size(text: str | int) -> int:
    """Bytes, from `4096`, `256m` or `2GiB`. Units are powers of 1024. Fits `typer.Option(parser=...)`."""
    if not (match := re.fullmatch(r"(\d{1,18}) ?(?:([kmgt])i?)?b?", str(text).strip().lower(), re.ASCII)):
        raise typer.BadParameter(f"{text!r} is not a size: write a whole number such as 4096, 256m or 2g")
    return int(match[1]) * _SIZES[match[2] or ""]


def parse_seconds(text: str | float) -> float:
    """`parse_duration` for a timeout, which may also be a fraction such as `0.5`."""
    return float(text) if re.fullmatch(r"\d{0,12}\.\d+", str(text), re.ASCII) else parse_duration(str(text))


def parse_duration(text: str | int) -> int:
    """Seconds, from `90`, `10m`, `2h` or `7d`. Fits `typer.Option(parser=...)`."""
    try:
        return units.parse_duration(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


TimeoutOption = Annotated[
    float | None, typer.Option(parser=parse_seconds, metavar="SECONDS", help="Give up after this long.")
]


def note(message: str) -> None:
    """Write to stderr. Pass anything untrusted through `printable` first."""
    print(message, file=sys.stderr, flush=True)


def note_warning(message: str) -> None:
    note(f"warning: {printable(message)}")


def note_error(message: str) -> None:
    """An error's message. It may quote anything, so its later lines are indented and its controls spelled."""
    note("error: " + "\n  ".join(map(printable, message.split("\n"))))


def columns(stream: TextIO) -> int:
    """A terminal's width. Anything else may be paged on a narrow one later, and gets 80."""
    return (os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0) or 80


def print_json(data: bytes) -> None:
    """One JSON value on a line of stdout: its exact bytes, or for a terminal the same value in ASCII."""
    if sys.stdout.isatty():
        import json

        data = json.dumps(json.loads(data)).encode()
    sys.stdout.buffer.write(data + b"\n")


ClimbId = Annotated[
    str, typer.Argument(metavar="ID", help="The id that `climb start` or `climb plan` printed.")
]
Patience = Annotated[
    float | None,
    typer.Option("--timeout", parser=parse_seconds, metavar="SECONDS", help="Stop waiting after this long."),
]
