"""Asking how the worker is, and moving its ledger."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import JsonOption, note, open_home, print_json
from appliance.cli.progress import copying
from appliance.cli.serve import NameOption
from appliance.core.model import require_name
from appliance.core.text import printable

app = typer.Typer()


@app.command()
def check(
    receipt: Annotated[
        Path | None, typer.Argument(help="A file, or - for stdin. Default: the inbox's first.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run steps 1 to 7 with the worker's own code. It spends nothing and grants nothing."""
    from appliance.admin.check import check_receipt
    from appliance.core.receipt import MAX_RECEIPT_BYTES

    data = None
    if receipt:
        with sys.stdin.buffer if str(receipt) == "-" else receipt.open("rb") as file:
            data = file.read(MAX_RECEIPT_BYTES + 1)
    found = check_receipt(open_home(), data)
    if as_json:
        print_json(found.to_bytes())
    else:
        code = f" {found.code} at step {found.step}" if found.code else ""
        print(f"{found.state}{code}: {printable(found.detail)}")
    raise typer.Exit(found.step is not None)


@app.command()
def health(name: NameOption = "worker") -> None:
    """Exit 0 if this worker's heartbeat is fresh and shows no problem, and the published log is whole."""
    from appliance.admin.health import check_health

    print(check_health(open_home(), require_name(name)).phase)


@app.command()
def migrate(
    database: Annotated[
        str,
        typer.Argument(
            metavar="URL", help="postgresql://USER@HOST/DATABASE, with the password in $PGPASSWORD."
        ),
    ],
) -> None:
    """Move the SQLite ledger, whole, to an empty PostgreSQL database. Stop the worker first."""
    from appliance.admin.migrate import move_ledger

    with copying("moving the ledger") as progress:
        entries, kept = move_ledger(open_home(), database, progress)
    note(f"moved {entries} entries; the old file is kept as {kept}, and is not used again")


@app.command()
def doctor() -> None:
    """Name each thing wrong with this host and home, and its fix."""
    from appliance.admin.doctor import examine
    from appliance.gateway.settings import read_settings
    from appliance.gateway.tokens import list_tokens

    failed = False
    opened = open_home() if os.environ.get("APPLIANCE_HOME") else None
    for finding in examine(opened, read_settings, list_tokens):
        print(f"{finding.level:<5} {printable(finding.text)}", flush=True)
        failed |= finding.level == "FAIL"
    raise typer.Exit(failed)


@app.command()
def outdated() -> None:
    """List the routes that this version will pin again, and the climbs, grants and receipts that it will end.

    It changes nothing, so it is safe while an earlier version serves.
    """
    from appliance.admin import upgrade

    for kind, name in upgrade.outdated(open_home()):
        print(kind, name)
