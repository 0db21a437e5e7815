"""Print the command reference, from each command's own help: `make commands`."""

from collections.abc import Iterator
from inspect import cleandoc
from typing import Any

import typer

from appliance.cli import COMMANDS, build

INTRODUCTION = """\
# Commands

This page is made from each command's `--help`. Every command also takes `--home DIR`, and all but the \
admin's take `--url URL`. Under Compose, run the admin's commands as `./admin COMMAND`.
"""
_ON_EVERY_COMMAND = {"help", "home", "url"}


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _sections(path: str, command: Any) -> Iterator[str]:
    if children := getattr(command, "commands", None):
        for name, child in children.items():
            yield from _sections(f"{path} {name}", child)
        return
    context = typer.Context(command)
    usage = " ".join(["appliance", path, *command.collect_usage_pieces(context)])
    yield f"## {path}\n\n    {usage}\n\n{cleandoc(command.help).replace(chr(8), '')}\n"
    records = [each.get_help_record(context) for each in command.params if each.name not in _ON_EVERY_COMMAND]
    if rows := [
        f"| `{_cell(name)}` | {_cell(meaning)} |" for name, meaning in filter(None, records) if meaning
    ]:
        yield "\n".join(["| Parameter | Meaning |", "|---|---|", *rows, ""])


def reference() -> str:
    sections = (section for name in COMMANDS for section in _sections(name, build(name).commands[name]))
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    print(reference(), end="")
