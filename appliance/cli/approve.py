"""The operator's commands: pending, approve, draft, drop and reject."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from appliance.approval import delivery, operator, rejection
from appliance.approval.delivery import ANSWER_SECONDS, Meters
from appliance.approval.listing import pending_rows
from appliance.approval.operator import Operator
from appliance.approval.signatures import read_receipt
from appliance.approval.signing import Signing
from appliance.cli.common import (
    JsonOption,
    PrincipalOption,
    SignersOption,
    columns,
    note,
    open_client,
    parse_duration,
    parse_seconds,
    print_json,
)
from appliance.cli.progress import Ticker, copying
from appliance.cli.tables import print_table
from appliance.client import Client
from appliance.client.login import saved_key
from appliance.core.receipt import SignedReceipt
from appliance.trust.keyfile import private_half

app = typer.Typer()

KeyOption = Annotated[
    Path | None,
    typer.Option(
        envvar="APPLIANCE_KEY",
        help="Your private key, its certificate, or the .pub of a key in ssh-agent. "
        "Default: the one that `appliance login` saved.",
        exists=True,
        dir_okay=False,
    ),
]
YesOption = Annotated[bool, typer.Option("--yes", help="Print the review and sign without asking.")]
OutOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the receipt; drop nothing.")]
ExpiresOption = Annotated[
    int | None,
    typer.Option(
        parser=parse_duration,
        metavar="DURATION",
        help="How soon the job must start. Default: 10m, or 1h if the route needs several signers.",
    ),
]
WallOption = Annotated[
    int | None,
    typer.Option(parser=parse_duration, metavar="DURATION", help="Allow each run less than the route does."),
]
ReceiptOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Another operator's receipt, to add a signature to.")
]
HolderOption = Annotated[
    str | None,
    typer.Option(
        metavar="FINGERPRINT", help="A grant's holder, as the agent gave it to you. Required over a URL."
    ),
]
FullOption = Annotated[bool, typer.Option("--full", help="Show all text, with nothing cut and no diff.")]
ShowOption = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="Show this file whole, even if binary. Repeatable.")
]
TimeoutOption = Annotated[
    float, typer.Option(parser=parse_seconds, metavar="SECONDS", help="How long to wait to be admitted.")
]

METERS = Meters(copying, Ticker)


def signing_key(client: Client, key: Path | None) -> Path:
    """The file that `--key` names, or else the one that `appliance login` saved for this appliance."""
    if not (key := key or saved_key(client.url)):
        raise typer.BadParameter(
            "give --key KEY, or set APPLIANCE_KEY. Over a URL, `appliance login --key KEY` saves it"
        )
    if not key.exists():
        raise typer.BadParameter(
            f"the saved key {key} is gone; save another with `appliance login --key KEY`"
        )
    return key


def first_receipt(path: Path | None, expires: int | None, wall: int | None) -> SignedReceipt | None:
    """The receipt that `--receipt` names, once the options that shape a receipt are checked."""
    if expires == 0:
        raise typer.BadParameter("--expires must be at least 1s")
    if path and (expires is not None or wall is not None):
        raise typer.BadParameter("--expires and --wall cannot change a receipt that is already signed")
    return read_receipt(path) if path else None


def check_out(out: Path | None, *keys: Path) -> None:
    if out and out.exists() and any(map(out.samefile, [*keys, *map(private_half, keys)])):
        raise typer.BadParameter("--out names your key")


def require_terminal(yes: bool) -> None:
    if not yes and not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise typer.BadParameter(
            "there is no terminal to ask on. Run this in one, or sign unasked with --yes"
        )


@app.command()
def pending(as_json: JsonOption = False) -> None:
    """List the jobs, plans and grants that wait for a signature, oldest first, and then the held results."""
    with open_client() as client:
        if not (requests := client.pending()):
            note("Nothing is pending.")
        elif as_json:
            for request in requests:
                print_json(request.to_bytes())
        else:
            signed = client.status().signed_jobs
            print_table([""] * 6, pending_rows(requests, signed, columns(sys.stdout)))


@app.command()
def approve(
    job_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Default: each pending one.")
    ] = None,
    key: KeyOption = None,
    yes: YesOption = False,
    holder: HolderOption = None,
    expires: ExpiresOption = None,
    wall: WallOption = None,
    out: OutOption = None,
    receipt: ReceiptOption = None,
    signers: SignersOption = None,
    principal: PrincipalOption = None,
    full: FullOption = False,
    show: ShowOption = None,
    timeout: TimeoutOption = ANSWER_SECONDS,
) -> None:
    """Show, hash and sign one snapshot of each job, drop its receipt, and report whether it was admitted."""
    first, ids = first_receipt(receipt, expires, wall), list(dict.fromkeys(job_ids or []))
    if first and not ids:
        ids = [first.receipt.job_id]
    if not ids and (yes or holder is not None):
        raise typer.BadParameter("--yes and --holder need the id of one job or grant, or of several")
    if len(ids) != 1 and (out or show or receipt):
        raise typer.BadParameter("--out, --show and --receipt need the id of one job")
    require_terminal(yes)
    with open_client() as client:
        check_out(out, key := signing_key(client, key))
        signing = Signing(
            client=client,
            width=columns(sys.stderr),
            key=key,
            signers=signers,
            principal=principal,
            holder=holder,
            first=first,
            expires=expires,
            wall=wall,
            full=full,
            paths=show or (),
        )
        approver = Operator(signing, METERS, key, not yes, out, timeout)
        if len(ids) == 1:
            approver.approve(ids[0])
        elif not approver.approve_each(ids):
            raise typer.Exit(1)


@app.command()
def draft(
    job_id: Annotated[str | None, typer.Argument(metavar="ID")] = None,
    holder: HolderOption = None,
    expires: ExpiresOption = None,
    wall: WallOption = None,
    receipt: ReceiptOption = None,
    signers: SignersOption = None,
    principal: PrincipalOption = None,
    full: FullOption = False,
    show: ShowOption = None,
) -> None:
    """Show the review on stderr, and print exactly the bytes to sign on stdout.

    Sign them with: ssh-keygen -Y sign -n appliance-receipt -f KEY <draft.json | cat draft.json - >ID.receipt
    """
    if first := first_receipt(receipt, expires, wall):
        job_id = job_id or first.receipt.job_id
    if not job_id:
        raise typer.BadParameter("give the id of a job, or --receipt")
    with open_client() as client:
        signing = Signing(
            client=client,
            width=columns(sys.stderr),
            signers=signers,
            principal=principal,
            holder=holder,
            first=first,
            expires=expires,
            wall=wall,
            full=full,
            paths=show or (),
        )
        unsigned = operator.draft(signing, METERS, job_id)
    if sys.stdout.isatty():
        print_json(unsigned.message)
    else:
        sys.stdout.buffer.write(unsigned.message)


@app.command()
def drop(
    receipt: Annotated[Path, typer.Argument(metavar="FILE")],
    timeout: TimeoutOption = ANSWER_SECONDS,
) -> None:
    """Put a signed receipt in the inbox, and report whether it was admitted."""
    with open_client() as client:
        delivery.drop(client, read_receipt(receipt), timeout, METERS)


@app.command()
def reject(
    job_id: Annotated[str, typer.Argument(metavar="ID")],
    reason: Annotated[str, typer.Option(help="What the agent is told.")],
) -> None:
    """Turn down a pending request, or a job's held results. It blocks no later receipt.

    A job that is signed, runs under a grant or has begun cannot be rejected: `appliance cancel` stops it.
    """
    with open_client() as client:
        print(job_id, "rejected" if rejection.reject(client, job_id, reason) else "waiting")
