"""`--home` and `--url`, which every command takes, before its name or after it.

Each sets its variable, so `open_client` and `open_home` have only the environment to read.
"""

import os
from typing import Annotated

import typer
from typer.core import TyperGroup

_VARIABLES = {"home": "APPLIANCE_HOME", "url": "APPLIANCE_URL"}


def _choose(context: typer.Context, option: typer.CallbackParam, value: str | None) -> None:
    if not value:
        return
    if context.meta.setdefault("place", option.name) != option.name:
        raise typer.BadParameter("give --home or --url, not both")
    for name, variable in _VARIABLES.items():
        if name == option.name:
            os.environ[variable] = value
        else:
            os.environ.pop(variable, None)


_declared = typer.Typer(add_completion=False)


@_declared.command()
def _options(
    home: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="The appliance's home. Default: $APPLIANCE_HOME.",
            callback=_choose,
            expose_value=False,
        ),
    ] = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="A gateway, for all but the admin's commands. Default: $APPLIANCE_URL, else your login's.",
            callback=_choose,
            expose_value=False,
        ),
    ] = None,
) -> None:
    """Never run: Typer makes options only from a command's signature."""


def with_place_options(root: TyperGroup) -> TyperGroup:
    """`root`, with the two options added to it and to every group and command under it."""
    options, commands = typer.main.get_command(_declared).params, [root]
    while commands:
        command = commands.pop()
        command.params += options
        commands += getattr(command, "commands", {}).values()
    return root
