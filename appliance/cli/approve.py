"""The operator's commands: pending, approve, draft, drop and reject."""

import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from appliance.approval.delivery import GRACE_SECONDS, deliver
from appliance.approval.screen import Screen, quote, some, spell, wrap
from appliance.approval.signatures import fingerprints, read_receipt
from appliance.approval.signing import Signing
from appliance.approval.snapshot import Snapshot
from appliance.approval.terminal import Declined
from appliance.cli.common import (
    JsonOption,
    PrincipalOption,
    SignersOption,
    columns,
    note,
    note_error,
    open_client,
    parse_duration,
    parse_seconds,
    print_json,
)
from appliance.cli.progress import Ticker, copying
from appliance.client import ApplianceError, Client, Code, Refusal
from appliance.client.base import poll
from appliance.client.queue import signed_jobs
from appliance.core.held import release_id
from appliance.core.model import parse_time
from appliance.core.receipt import SignedReceipt
from appliance.core.text import printable
from appliance.core.units import format_duration

app = typer.Typer()

KeyOption = Annotated[
    Path,
    typer.Option(
        envvar="APPLIANCE_KEY",
        help="Your private key, its certificate, or the .pub of a key in ssh-agent.",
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

ANSWER_SECONDS = 30


@app.command()
def pending(as_json: JsonOption = False) -> None:
    """List the jobs, plans and grants that wait for a signature, oldest first, and then the held results."""
    with open_client() as client:
        requests = client.pending()
        status = client.status() if requests and not as_json else None
    signed = signed_jobs(status.workers, parse_time(status.time)) if status else set()
    if not requests:
        note("Nothing is pending.")
    for request in requests:
        if as_json:
            print_json(request.to_bytes())
            continue
        age = format_duration(request.age_seconds).split()[0]
        facts = f"{request.id:<16}  {request.kind:<7}  {request.route:<10}  {age:>3}"
        about = (
            f"held for `appliance release {request.id} --key KEY`"
            if request.kind == "release"
            else quote(request.text)
        )
        words = f"{facts}  {quote(request.submitter)}  {about}"
        first, *rest = wrap(spell(words), columns(sys.stdout) - 3)
        print(f"{first}..." if rest else first)
        remarks = [request.problem, "a receipt for it waits to be checked" if request.id in signed else None]
        for remark in filter(None, remarks):
            for row in Screen(columns(sys.stdout)).fact("  note", remark):
                print(row)


def signing_for(
    client: Client,
    key: Path | None,
    signers: Path | None,
    principal: str | None,
    holder: str | None = None,
    first: SignedReceipt | None = None,
    expires: int | None = None,
    wall: int | None = None,
    full: bool = False,
    show: list[str] | None = None,
) -> Signing:
    return Signing(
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
        paths=show or [],
    )


def await_opening(client: Client, climb_id: str) -> None:
    """Wait for an admitted plan's verdict, for as long as its baseline runs. Raises unless it opened."""

    def describe() -> str:
        waiting = f"{climb_id} opens once its baseline has been run and checked"
        return "; ".join([waiting, *client.status().problems])

    try:
        with Ticker() as ticker:
            verdict = client.wait(climb_id, watch=lambda _: ticker.show(describe))
    except KeyboardInterrupt:
        note(f"The opening goes on. `appliance wait {climb_id}` gives its verdict.")
        raise
    if not verdict.ok:
        raise Refusal(verdict.code, verdict.detail)


def deliver_receipt(client: Client, signed: SignedReceipt, timeout: float) -> None:
    """Drop a receipt and print `ID admitted`, `ID released` or `ID waiting`. Raises the worker's refusal.

    A plan counts as admitted only once its climb has opened.
    """
    job_id, expiry = signed.receipt.job_id, signed.receipt.expires_at
    with Ticker() as ticker:
        waits_for = deliver(client, signed, timeout, lambda: ticker.show(lambda: "Waiting for the worker"))
    for obstacle in waits_for:
        note(f"Not admitted yet: {printable(obstacle)}.")
    if waits_for:
        note(f"The receipt is in the inbox. It expires unspent unless its turn comes by {expiry}.")
        note(f"See `appliance wait {job_id}`.")
    elif signed.receipt.release:
        with Ticker() as ticker:
            verdict = client.wait(
                release_id(signed.receipt.nonce), watch=lambda _: ticker.show(lambda: "Publishing")
            )
        if not verdict.ok:
            raise Refusal(verdict.code, verdict.detail)
    elif signed.receipt.kind == "climb":
        await_opening(client, job_id)
    print(
        job_id, "waiting" if waits_for else "released" if signed.receipt.release else "admitted", flush=True
    )


def write_receipt(signed: SignedReceipt, out: Path, signers_needed: int, options: str = "") -> None:
    """Write a receipt to a file, and say who does what next. `options` are for the next signer."""
    out.write_bytes(signed.to_bytes())
    file = printable(shlex.quote(str(out)))
    if (missing := signers_needed - len(fingerprints(signed))) > 0:
        command, further = (
            "release" if signed.receipt.release else "approve",
            " --out FILE" if missing > 1 else "",
        )
        note(f"Signatures still needed: {missing}. Pass {file} to the next operator, who runs:")
        note(f"  appliance {command} --receipt {file} --key KEY{options}{further}")
    else:
        note(f"Wrote the receipt and dropped nothing. `appliance drop {file}` presents it.")


@contextmanager
def _snapshot(client: Client, job_id: str) -> Iterator[Snapshot]:
    verdict = None
    with suppress(ApplianceError):  # The snapshot meets any fault again.
        verdict = client.state(job_id).verdict
    if verdict and verdict.held:
        raise Refusal(
            Code.JOB_ALREADY_RUN,
            f"{job_id} has run; `appliance release {job_id} --key KEY` signs for its results",
        )
    with tempfile.TemporaryDirectory(prefix="appliance-review-") as private:
        with copying(f"Copying {job_id}") as progress:
            snapshot = Snapshot.take(client, job_id, Path(private, "input"), datetime.now(UTC), progress)
        yield snapshot


def _approve(signing: Signing, job_id: str, key: Path, yes: bool, out: Path | None, timeout: float) -> None:
    with _snapshot(signing.client, job_id) as snapshot:
        signed = signing.sign(snapshot, key, ask=not yes, last=out is None)
    if out:
        write_receipt(
            signed,
            out,
            snapshot.signers_needed,
            f" --holder {snapshot.grant.holder}" if snapshot.grant else "",
        )
    else:
        deliver_receipt(signing.client, signed, timeout)


def approve_checked(
    signing: Signing, job_id: str, key: Path, yes: bool, check: Callable[[Snapshot], None]
) -> None:
    """Approve one request, unless `check` raises for the very snapshot that would be shown and signed."""
    with _snapshot(signing.client, job_id) as snapshot:
        check(snapshot)
        signed = signing.sign(snapshot, key, ask=not yes, last=True)
    deliver_receipt(signing.client, signed, ANSWER_SECONDS)


def _approve_each(signing: Signing, named: list[str], key: Path, yes: bool, timeout: float) -> bool:
    """Go through the named requests, or all that are pending. Returns whether that went as asked."""
    waiting = [] if named else signing.client.pending()
    ids, succeeded = named or [request.id for request in waiting if request.kind != "release"], True
    if held := [request.id for request in waiting if request.kind == "release"]:
        note(f"Held results wait for `appliance release ID --key KEY`: {some(held)}")
    elif not ids:
        note("Nothing is pending.")
    for number, job_id in enumerate(ids, 1):
        note(f"\nRequest {number} of {len(ids)}: {printable(job_id)}")
        try:
            _approve(signing, job_id, key, yes, None, timeout)
        except Declined as declined:
            note(str(declined))
            if named:
                succeeded = False
            if declined.stop:
                break
        except ApplianceError as error:
            note_error(str(error))
            succeeded = False
    return succeeded


def first_receipt(path: Path | None, expires: int | None, wall: int | None) -> SignedReceipt | None:
    """The receipt that `--receipt` names, once the options that shape a receipt are checked."""
    if expires == 0:
        raise typer.BadParameter("--expires must be at least 1s")
    if path and (expires is not None or wall is not None):
        raise typer.BadParameter("--expires and --wall cannot change a receipt that is already signed")
    return read_receipt(path) if path else None


def check_out(out: Path | None, *keys: Path) -> None:
    if out and out.exists() and any(map(out.samefile, keys)):
        raise typer.BadParameter("--out names your key")


def require_terminal(yes: bool) -> None:
    if not yes and not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise typer.BadParameter(
            "there is no terminal to ask on. Run this in one, or sign unasked with --yes"
        )


@app.command()
def approve(
    key: KeyOption,
    job_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Default: each pending one.")
    ] = None,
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
    check_out(out, key)
    with open_client() as client:
        signing = signing_for(client, key, signers, principal, holder, first, expires, wall, full, show)
        if len(ids) == 1:
            _approve(signing, ids[0], key, yes, out, timeout)
        elif not _approve_each(signing, ids, key, yes, timeout):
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
    with open_client() as client, _snapshot(client, job_id) as snapshot:
        signing = signing_for(client, None, signers, principal, holder, first, expires, wall, full, show)
        unsigned = signing.draft(snapshot)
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
        deliver_receipt(client, read_receipt(receipt), timeout)


@app.command()
def reject(
    job_id: Annotated[str, typer.Argument(metavar="ID")],
    reason: Annotated[str, typer.Option(help="What the agent is told.")],
) -> None:
    """Turn down a job, or its held results. A rejection is unsigned, so it blocks no later receipt."""
    with open_client() as client:
        before = client.state(job_id)
        if before.is_pruned:
            raise ApplianceError(f"the results of {job_id} have been pruned, so there is nothing to reject")
        client.reject(job_id, reason)
        if before.releases:
            note(f"warning: what was released stays published, until the admin's `appliance prune {job_id}`")
        if before.waits_for == "slot":
            note(
                f"warning: {job_id} waits for a slot. If a good signature covers it, it will run despite "
                "this rejection; `appliance cancel` stops it"
            )
        for _ in poll(GRACE_SECONDS):
            state = client.state(job_id)
            if state.rejection != before.rejection or (
                state.verdict and state.verdict.code is Code.JOB_REJECTED
            ):
                print(f"{job_id} rejected")
                return
        for problem in client.status().problems:
            note(f"Not recorded yet: {printable(problem)}.")
        note("The rejection is in the inbox.")
        print(f"{job_id} waiting")
