"""`export`, `verify` and `checkpoint`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import note, open_client
from appliance.cli.progress import copying, counting
from appliance.core.text import printable
from appliance.evidence import report
from appliance.evidence.bundle import verify_folder
from appliance.evidence.export import export as export_bundle
from appliance.evidence.outbox import verify_outbox
from appliance.evidence.trusted import ApplianceKey, Operators

app = typer.Typer()


@app.command()
def export(
    job_id: Annotated[str, typer.Argument(metavar="ID", help="A job that ran, a grant, or a closed climb.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder.")],
) -> None:
    """Write the evidence for one run or climb, for an auditor to check offline."""
    with open_client() as client, copying("exporting") as progress:
        export_bundle(client, job_id, out, progress)
    print(printable(str(out)))
    note(
        "Check it with `appliance verify FOLDER --appliance appliance.json --signers allowed_signers`. "
        "The auditor gets those two files from the admin, not with the bundle."
    )


@app.command()
def checkpoint(
    identity: Annotated[bool, typer.Option("--identity", help="Print appliance.json instead.")] = False,
) -> None:
    """Print the log's signed checkpoint. Keep it elsewhere, for `verify --checkpoint` to show a rollback."""
    with open_client() as client:
        found = client.identity()
        data = found.to_bytes() + b"\n" if identity else client.checkpoint()
    if not identity:
        ApplianceKey(found).open_checkpoint("log/checkpoint", data)
    if sys.stdout.isatty():
        data = "\n".join(map(printable, data.decode().split("\n"))).encode()
    sys.stdout.buffer.write(data)


def _show(headline: str, rows: report.Rows) -> None:
    print(printable(headline))
    for label, value in rows:
        print(f"  {label:<11}{printable(value)}")


@app.command()
def verify(
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="From `export`. Without it: the whole log.")
    ] = None,
    appliance: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The appliance.json whose key you trust.")
    ] = None,
    signers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The allowed_signers whose approval you accept.")
    ] = None,
    revoked: Annotated[Path | None, typer.Option(metavar="FILE", help="Revoked keys, or a KRL.")] = None,
    checkpoints: Annotated[
        list[Path] | None,
        typer.Option("--checkpoint", metavar="FILE", help="One kept earlier, which the log must extend."),
    ] = None,
) -> None:
    """Check exported evidence offline, or the whole log and every file published with it."""
    if revoked and not signers:
        raise typer.BadParameter("--revoked needs --signers")
    if folder is None:
        operators = Operators.from_files(signers, revoked) if signers else None
        with open_client() as client, counting() as watch:
            key = ApplianceKey.from_file(appliance) if appliance else ApplianceKey(client.identity())
            kept = {str(path): key.kept_checkpoint(path) for path in checkpoints or []}
            summary = verify_outbox(client, key, operators, kept, watch)
        return _show(*report.of_log(summary, list(kept), signatures=operators is not None))
    if not (appliance and signers):
        raise typer.BadParameter(
            "a bundle is checked against keys that you supply: give --appliance and --signers"
        )
    if checkpoints:
        raise typer.BadParameter(
            "--checkpoint is for the whole log; try `verify --checkpoint FOLDER/checkpoint`"
        )
    with copying("verifying") as progress:
        proven = verify_folder(folder, appliance, signers, revoked, progress)
    return _show(*report.of_bundle(proven))
