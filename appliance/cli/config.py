"""`config`: showing the files in `config/`, and saving one only once it has been checked."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from appliance.admin.config_files import ChangedMeanwhile, ConfigFiles
from appliance.cli.admin import admin_home
from appliance.cli.common import note, note_error, note_warning
from appliance.cli.confirming import YesOption, confirm
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError
from appliance.core.text import printable
from appliance.gateway.settings import read_settings
from appliance.gateway.tokens import list_tokens
from appliance.home.bounded import TooLong, read_bounded
from appliance.trust.root import MAX_FILE_BYTES
from appliance.trust.signers import KRL_MAGIC

app = typer.Typer()
config = typer.Typer(help="Show, check and change the files in config/.", no_args_is_help=True)
app.add_typer(config, name="config")

Name = Annotated[
    str,
    typer.Argument(metavar="NAME", help="Such as appliance.toml or routes/python.toml; see `config list`."),
]


def _files() -> ConfigFiles:
    return ConfigFiles(admin_home(), {"gateway.toml": read_settings, "tokens.toml": list_tokens})


def _require_text(name: str, data: bytes) -> None:
    if data.startswith(KRL_MAGIC):
        raise ApplianceError(
            f"{name} is a KRL, which is not text; use `appliance signer revoke`, or redirect `config show` "
            "to a file, change that with `ssh-keygen -k -u` and give it to `config set`"
        )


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
        _require_text(name, data)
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


@contextmanager
def _draft_of(name: str, data: bytes) -> Iterator[Path]:
    """A private copy to edit. If the block fails, any changes in it are kept, and the user is told where."""
    descriptor, path = tempfile.mkstemp(prefix="appliance-", suffix=f"-{Path(name).name}")
    with open(descriptor, "wb") as file:
        file.write(data)
    draft = Path(path)
    try:
        yield draft
    except BaseException:
        if draft.exists() and draft.read_bytes() != data:
            later = shlex.join(["appliance", "config", "set", name, path, f"--expect={digest_bytes(data)}"])
            note(f"your text is kept in {draft}. If {name} has not changed since, this saves it:\n  {later}")
        else:
            draft.unlink(missing_ok=True)
        raise
    draft.unlink()


def _run_editor(path: Path) -> None:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    # Through the shell, as git does it, since the variable may hold arguments.
    if status := subprocess.call(f"{editor} {shlex.quote(str(path))}", shell=True):
        raise ApplianceError(
            f"nothing was saved, since {editor} exited with {status}; $EDITOR names the editor"
        )


@config.command()
def edit(name: Name, yes: YesOption = False) -> None:
    """Open a file in $VISUAL or $EDITOR, and save it if the worker or the gateway would accept it."""
    files = _files()
    _require_text(name, data := files.read(name))
    with _draft_of(name, data) as draft:
        while True:
            _run_editor(draft)
            try:
                return _save(files, name, draft, digest_bytes(data), yes)
            except ApplianceError as error:
                if isinstance(error, ChangedMeanwhile) or not sys.stdin.isatty():
                    raise
                note_error(str(error))
                typer.confirm("Edit it again?", default=True, abort=True, err=True)
