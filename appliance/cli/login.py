"""`login` and `logout`."""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import JsonOption, note, note_warning, print_json
from appliance.client.connecting import current_login, log_in
from appliance.client.login import login_path, remove_login, token_in
from appliance.core.canonical import canonical
from appliance.core.codes import ApplianceError
from appliance.core.text import printable
from appliance.home.bounded import TooLong, read_bounded
from appliance.trust.keyfile import KeyFault, hints, key_faults

app = typer.Typer()

_MAX_INPUT_BYTES = 1 << 20
_MAY_STILL_SIGN = (KeyFault.NOT_IN_AGENT, KeyFault.PASSPHRASE, KeyFault.HARDWARE)


def _read_token() -> str:
    if sys.stdin.isatty():
        return token_in(os.fsencode(getpass.getpass("Token (it is not shown): ")))
    try:
        return token_in(read_bounded(sys.stdin.buffer, _MAX_INPUT_BYTES))
    except TooLong as error:
        raise ApplianceError(f"stdin should hold a token, but {error}") from None


@app.command()
def login(
    address: Annotated[
        str | None, typer.Argument(metavar="[URL]", help="The gateway, such as http://127.0.0.1:8470.")
    ] = None,
    key: Annotated[
        Path | None,
        typer.Option(
            "--key",
            metavar="KEY",
            exists=True,
            dir_okay=False,
            help="The SSH key that you sign with. Only its path is kept.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Keep a gateway's address, your token and your key for later commands. With no URL, say who you are.

    The token comes from stdin or a hidden prompt, and is saved only if the gateway accepts it. With --key
    and no URL, only the key is changed. Options and the environment win over what is saved.
    """
    saved = log_in(address, _read_token(), key) if address else current_login()
    if key and not address:
        saved = log_in(saved.url, saved.token, key)
    signing = f", signing with {saved.key}" if saved.key else ""
    if as_json:
        print_json(canonical({"url": saved.url, "name": saved.name, "role": saved.role, "key": saved.key}))
    else:
        print(printable(f"Logged in to {saved.url} as {saved.name} ({saved.role}){signing}"))
    # Said now, and not only once a review has been read.
    for fault, path in key_faults(key) if key else ():
        if fault not in _MAY_STILL_SIGN:
            note_warning(hints([(fault, path)]).strip())
    for name in ("APPLIANCE_URL", "APPLIANCE_HOME", "APPLIANCE_TOKEN"):
        if os.environ.get(name, "") not in ("", saved.url, saved.token):
            note_warning(f"{name} is set, and wins over this login")


@app.command()
def logout() -> None:
    """Forget the saved login. The token itself works until the admin runs `token revoke`."""
    note(f"Removed {printable(str(login_path()))}" if remove_login() else "You were not logged in.")
