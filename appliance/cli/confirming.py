"""Asking the admin before a change that voids something."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from appliance.cli.common import note
from appliance.core.codes import ApplianceError
from appliance.core.text import printable

YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Go on without asking, whatever that voids.")]


def confirm(action: str, consequences: Iterable[str], *, yes: bool) -> None:
    """List the consequences of an action, such as "remove the route r", and raise unless the admin agrees."""
    note(f"if you {action}:")
    for line in consequences:
        note(f"  {printable(line)}")
    if yes:
        return
    if not sys.stdin.isatty():
        raise ApplianceError("nothing was changed, since there is no terminal to ask on; give --yes to go on")
    if not typer.confirm("Go on?", err=True):
        raise ApplianceError("nothing was changed")
