"""`init`, and what the admin's commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from appliance.admin import signers
from appliance.admin.access import require_admin
from appliance.cli.common import note, open_home
from appliance.core.text import printable
from appliance.home.layout import Home

app = typer.Typer()


def admin_home() -> Home:
    require_admin(opened := open_home())
    return opened


def read_key_file(path: Path) -> signers.Keys:
    if str(path) == "-":
        return signers.read_keys(sys.stdin.buffer.read(), "stdin")
    return signers.read_keys(path.read_bytes(), str(path))


def add_keys(home: Home, keys: signers.Keys, authority: bool = False) -> None:
    added = signers.add_signers(home, keys, authority=authority)
    note(f"{', '.join(added)} may now approve jobs" if added else "the key was already listed")


@app.command()
def init(
    signer: Annotated[
        list[Path] | None,
        typer.Option(metavar="KEY.pub", help="A key that may approve, or - for stdin. Repeatable."),
    ] = None,
    worker: Annotated[
        str | None,
        typer.Option(
            metavar="USER", envvar="APPLIANCE_WORKER", help="Who serves: a user, or UID:GID. Default: you."
        ),
    ] = None,
    python_image: Annotated[
        str | None,
        typer.Option(
            metavar="REF",
            envvar="APPLIANCE_PYTHON_IMAGE",
            help="Give a new home the route `python` in this image.",
        ),
    ] = None,
) -> None:
    """Make a home. One that exists keeps its identity and ledger, gains the signers, and is upgraded."""
    from appliance.admin import setup, upgrade

    keys = [key for path in signer or () for key in read_key_file(path)]
    signers.check_signers(keys)
    opened = open_home()
    made = setup.init(opened, setup.parse_owner(worker), python_image)
    note(f"made the home {opened.root}" if made else f"{opened.root} is already a home")
    for sentence in upgrade.upgrade_routes(opened):
        note(printable(sentence))
    if keys:
        add_keys(opened, keys)
    elif setup.has_no_signer(opened):
        note("No key can approve a job yet. Add one with `appliance signer add KEY.pub`.")
        note("Under Compose, add yours and log in with: ./admin enroll ~/.ssh/id_ed25519.pub")
