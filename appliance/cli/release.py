"""`release`: read a run's held results, and sign for those that may be published."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from appliance.approval.delivery import ANSWER_SECONDS
from appliance.approval.operator import Operator
from appliance.approval.release import release_results
from appliance.approval.signing import Signing
from appliance.cli import approve
from appliance.cli.common import PrincipalOption, SignersOption, columns, open_client
from appliance.trust.keyfile import private_half

app = typer.Typer()


@app.command()
def release(
    job_id: Annotated[str | None, typer.Argument(metavar="ID")] = None,
    key: approve.KeyOption = None,
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--file",
            metavar="PATH",
            help="Release only this file or folder, such as stderr or output/table.csv. Repeatable.",
        ),
    ] = None,
    identity: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            envvar="APPLIANCE_IDENTITY",
            help="The age identity or SSH private key to decrypt with. Default: the one of --key.",
            exists=True,
            dir_okay=False,
        ),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Put all the held files in this new folder, to open them."),
    ] = None,
    no_sign: Annotated[bool, typer.Option("--no-sign", help="Print the review, and sign nothing.")] = False,
    yes: approve.YesOption = False,
    expires: approve.ExpiresOption = None,
    out: approve.OutOption = None,
    receipt: approve.ReceiptOption = None,
    signers: SignersOption = None,
    principal: PrincipalOption = None,
    full: approve.FullOption = False,
    show: approve.ShowOption = None,
    timeout: approve.TimeoutOption = ANSWER_SECONDS,
) -> None:
    """Decrypt a run's held results here, show them, and sign a receipt that publishes them.

    Without --file that is every file. `appliance reject` tells the agent why not.
    """
    if first := approve.first_receipt(receipt, expires, None):
        job_id = job_id or first.receipt.job_id
    if not job_id:
        raise typer.BadParameter("give the id of a job, which `appliance pending` lists, or --receipt")
    if first and files:
        raise typer.BadParameter("--file cannot change a receipt that is already signed")
    if no_sign and (yes or out):
        raise typer.BadParameter("--no-sign cannot go with --yes or --out")
    approve.require_terminal(yes or no_sign)
    with open_client() as client:
        key = approve.signing_key(client, key)
        approve.check_out(out, key, identity := identity or private_half(key))
        signing = Signing(
            client=client,
            width=columns(sys.stderr),
            key=key,
            signers=signers,
            principal=principal,
            first=first,
            expires=expires,
            full=full,
            paths=show or (),
        )
        operator = Operator(signing, approve.METERS, key, not yes, out, timeout)
        release_results(operator, job_id, files or (), identity, save, sign=not no_sign)
