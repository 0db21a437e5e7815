"""`release`: read a run's held results, and sign for those that may be published."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from appliance.approval.held import HeldResults, require_held
from appliance.approval.identities import private_half, read_identities
from appliance.approval.release import Release
from appliance.approval.screen import spell
from appliance.approval.terminal import print_rows
from appliance.cli import approve
from appliance.cli.common import (
    PrincipalOption,
    SignersOption,
    note,
    open_client,
)
from appliance.cli.progress import copying

app = typer.Typer()


@app.command()
def release(
    key: approve.KeyOption,
    job_id: Annotated[str | None, typer.Argument(metavar="ID")] = None,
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
    timeout: approve.TimeoutOption = approve.ANSWER_SECONDS,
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
    identity = identity or private_half(key)
    approve.require_terminal(yes or no_sign)
    approve.check_out(out, key, identity)
    with open_client() as client:
        signing = approve.signing_for(
            client, key, signers, principal, first=first, expires=expires, full=full, show=show
        )
        require_held(client, job_id)  # before a passphrase is asked for
        identities = read_identities(identity)
        with tempfile.TemporaryDirectory(prefix="appliance-release-") as private:
            with copying(f"Decrypting {job_id}") as progress:
                results = HeldResults.take(client, job_id, Path(private, "held"), identities, progress)
            if not (out or no_sign):
                signing.require_enough(job_id, results.signers_needed, "release")
            if save:
                note(spell(results.save(save)))
            chosen = results.chosen_by(first, datetime.now(UTC)) if first else results.choose(files or [])
            review = Release(signing, results, chosen)
            if no_sign:
                return print_rows(review.rows(full=full))
            signed = review.sign(key, ask=not yes)
        if out:
            return approve.write_receipt(signed, out, results.signers_needed)
        return approve.deliver_receipt(client, signed, timeout)
