"""`config`: showing the files in `config/`, and saving one only once it has been checked."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from appliance.admin.config_files import ChangedMeanwhile, ConfigFiles
from appliance.admin.editing import draft_of, require_text
from appliance.cli.admin import admin_home
from appliance.cli.common import note, note_error, note_warning
from appliance.cli.confirming import YesOption, confirm
from appliance.core.codes import ApplianceError
from appliance.core.text import printable
from appliance.gateway.settings import read_settings
from appliance.gateway.tokens import list_tokens
from appliance.home.bounded import TooLong, read_bounded
from appliance.trust.root import MAX_FILE_BYTES

app = typer.Typer()
config = typer.Typer(help="Show, check and change the files in config/.", no_args_is_help=True)
app.add_typer(config, name="config")

Name = Annotated[
    str,
    typer.Argument(metavar="NAME", help="Such as appliance.toml or routes/python.toml; see `config list`."),
]


def _files() -> ConfigFiles:
    return ConfigFiles(admin_home(), {"gateway.toml": read_settings, "tokens.toml": list_tokens})


def _save(files: ConfigFiles, name: str, source: Path, expected: str | None, yes: bool) -> None:
    try:
        data = read_bounded(sys.stdin.buffer if str(source) == "-" else source, MAX_FILE_BYTES)
    except TooLong as error:
        raise ApplianceError(f"nothing was saved, since {error}") from None
    saved = files.save(name, data, expected, partial(confirm, f"save config/{name}", yes=yes))
    if not saved.changed:
        note(f"config/{name} is unchanged")
    elif saved.needs_restart:
        note(
            f"saved config/{name}. A new database_url needs a restart: each worker finishes its jobs and "
            "exits. Compose starts it again; elsewhere, run `appliance serve` again"
        )
    else:
        note(f"saved config/{name}; it takes effect with no restart")
    for fault in saved.faults:
        note_warning(f"no job can be approved: {fault}")


@config.command("list")
def list_files() -> None:
    """List the files that can be shown and changed."""
    for name in _files().names:
        print(printable(name))


@config.command()
def show(name: Name) -> None:
    """Print a file exactly as it is. One that does not exist yet prints nothing."""
    data = _files().read(name)
    if sys.stdout.isatty():
        require_text(name, data, "appliance")
        data = "".join(printable(line) + "\n" for line in data.decode(errors="replace").splitlines()).encode()
    sys.stdout.buffer.write(data)


@config.command("set")
def set_file(
    name: Name,
    source: Annotated[str, typer.Argument(metavar="[FILE]", help="The new content, or - for stdin.")] = "-",
    expect: Annotated[
        str | None,
        typer.Option(metavar="sha256:HEX", help="Refuse unless this is the digest of the file as it is now."),
    ] = None,
    yes: YesOption = False,
) -> None:
    """Replace a file, if the worker or the gateway would accept the new content."""
    if source == "-" and sys.stdin.isatty():
        raise typer.BadParameter("give a FILE or redirect stdin; to type the content, use `config edit`")
    _save(_files(), name, Path(source), expect, yes)


@config.command()
def edit(name: Name, yes: YesOption = False) -> None:
    """Open a file in $VISUAL or $EDITOR, and save it if the worker or the gateway would accept it."""
    files = _files()
    with draft_of(name, files.read(name), "appliance", note) as draft:
        while True:
            draft.edit()
            try:
                return _save(files, name, draft.path, draft.expected, yes)
            except ApplianceError as error:
                if isinstance(error, ChangedMeanwhile) or not sys.stdin.isatty():
                    raise
                note_error(str(error))
                typer.confirm("Edit it again?", default=True, abort=True, err=True)
