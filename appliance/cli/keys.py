"""`signer` and `reader`: whose keys approve jobs, and whose read held results."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from appliance.admin import readers, signers
from appliance.cli.admin import add_keys, admin_home, read_key_file
from appliance.cli.common import note, open_home
from appliance.cli.tables import print_table
from appliance.core.codes import ApplianceError
from appliance.trust.root import read_readers, read_trust_root
from appliance.trust.sshsig import fingerprint

app = typer.Typer()
signer = typer.Typer(help="Add, list and revoke operators' keys.", no_args_is_help=True)
app.add_typer(signer, name="signer")
reader = typer.Typer(help="Add, list and remove those who may read held results.", no_args_is_help=True)
app.add_typer(reader, name="reader")

KeyArgument = Annotated[Path, typer.Argument(metavar="KEY.pub", help="A public key, or - for stdin.")]
RecipientArgument = Annotated[
    str,
    typer.Argument(
        help="An age recipient (age1...) or an SSH public key; or a file of them, or - for stdin."
    ),
]


@signer.command("add")
def add_signer(
    key: KeyArgument,
    authority: Annotated[
        bool, typer.Option("--authority", help="Trust the certificates that it issues.")
    ] = False,
) -> None:
    """Let a key approve jobs."""
    add_keys(admin_home(), read_key_file(key), authority)


@signer.command("list")
def list_signers() -> None:
    """List the lines of allowed_signers."""
    opened = open_home()
    revoked = signers.revoked_blobs(opened)
    rows = [
        (
            fingerprint(line.key.blob),
            line.key.key_type,
            line.principals,
            line.options,
            line.comment,
            "REVOKED" if line.key.blob in revoked else "",
        )
        for line in signers.list_signers(opened)
    ]
    print_table((), rows)


@signer.command()
def revoke(key: KeyArgument) -> None:
    """Refuse a key from now on, in receipts already signed and climbs already open too."""
    opened = admin_home()
    note(f"revoked {', '.join(signers.revoke(opened, read_key_file(key)))}")
    with suppress(ApplianceError):  # `doctor` names a fault in the file.
        if listed := ", ".join(map(readers.name_of, read_readers(opened))):
            note(
                f"config/readers lists {listed}. If any is this person's, run `appliance reader remove` on it"
            )


def _recipients(given: str) -> tuple[str, ...]:
    if given == "-":
        return readers.read_recipients(sys.stdin.buffer.read(), "stdin")
    if os.path.exists(given):
        return readers.read_recipients(Path(given).read_bytes(), given)
    return readers.read_recipients(os.fsencode(given), "the recipient, which names no file")


@reader.command("add")
def add_reader(recipient: RecipientArgument) -> None:
    """Let a key read all held results, earlier ones too. It cannot release them."""
    added = readers.add_readers(admin_home(), _recipients(recipient))
    note(f"{', '.join(added)} may now read held results" if added else "the reader was already listed")


@reader.command("list")
def list_readers() -> None:
    """List who can read held results, and each signer or listed reader who cannot, with the reason."""
    rows = [
        (each.name, each.role, each.comment, f"cannot read: {each.obstacle}" if each.obstacle else "reads")
        for each in readers.list_readers(read_trust_root(admin_home()))
    ]
    print_table((), rows)


@reader.command("remove")
def remove_reader(recipient: RecipientArgument) -> None:
    """Take a reader off the list, by its key or by the name that `reader list` shows."""
    opened = admin_home()
    names = (
        [recipient] if recipient.startswith("SHA256:") else list(map(readers.name_of, _recipients(recipient)))
    )
    readers.remove_readers(opened, names)
    note(f"removed {', '.join(names)}; it can still open the encrypted copies that it has fetched")
    for name in readers.signers_among(opened, names):
        note(f"{name} is also a signer, and reads as one until `appliance signer revoke`")
