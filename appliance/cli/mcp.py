"""The command that serves an agent's tools."""

import os
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import SubmitterOption, login, open_client

app = typer.Typer()


def _default_root() -> Path:
    """Some clients start their servers in / or in the user's home, where a tool could send any file."""
    here, home = Path.cwd(), Path(os.path.realpath(os.path.expanduser("~")))
    if here == here.parent or home.is_relative_to(here):
        raise typer.BadParameter(
            f"started in {here}, the tools could send any of your files; name the project with --root DIR"
        )
    return here


@app.command()
def mcp(
    root: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", exists=True, file_okay=False, help="The only folder that tools may use. Default: ."
        ),
    ] = None,
    submitter: SubmitterOption = "",
) -> None:
    """Serve an agent's tools over MCP on stdin and stdout. No tool can approve."""
    root = root or _default_root()
    from appliance.mcp import build_server

    with open_client(as_agent=True) as client:
        build_server(client, root, submitter or login()).serve()
