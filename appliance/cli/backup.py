"""`backup` and `restore`."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from appliance.admin import restore as restoring
from appliance.admin.backup import back_up
from appliance.admin.narrowing import FORMER
from appliance.admin.setup import parse_owner
from appliance.cli.admin import admin_home
from appliance.cli.common import note, open_home
from appliance.cli.progress import copying
from appliance.core.codes import ApplianceError
from appliance.core.text import printable
from appliance.trust.signers import SignerLine
from appliance.trust.sshsig import fingerprint

app = typer.Typer()


@app.command()
def backup(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="A new or empty folder, outside the home.")
    ],
) -> None:
    """Copy the home while it serves. The copy holds the appliance's private key and every data set."""
    with copying("backing up") as progress:
        made = back_up(admin_home(), folder, progress)
    print(printable(str(folder)))
    note(
        f"backed up {made.log_size} log entries. It holds the private key and the data sets: keep it private"
    )
    if made.left_out:
        note(f"left out {len(made.left_out)} queued jobs as too large: {', '.join(made.left_out[:20])}")
    if made.damaged:
        raise ApplianceError(
            f"the backup can be restored, but in the home the files of {', '.join(made.damaged[:20])} were "
            "missing or changed; `appliance verify` names a run's"
        )


@app.command()
def restore(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="From `backup`.")],
    worker: Annotated[
        str | None,
        typer.Option(
            metavar="USER",
            envvar="APPLIANCE_WORKER",
            help="Who serves: a user, or UID:GID. Default: as before.",
        ),
    ] = None,
) -> None:
    """Make a home from a backup, under a new audience. What the home held is set aside, not deleted."""
    opened = open_home()
    with copying("restoring") as progress:
        done = restoring.restore(opened, folder, parse_owner(worker) if worker else None, progress)
    print(f"restored {done.backup.log_size} log entries, as of {done.backup.time}")
    print(f"the audience is now {done.audience}, so every earlier receipt is void")
    if not done.gap.follows:
        print("the home could not show what happened since the backup, so the worst is assumed")
        print("jobs that were pruned since may be back; `appliance prune ID` deletes them again")
    for heading, lines in (*_consequences(done), *_withheld(done)):
        if lines:
            print("\n  ".join([f"{heading}:", *map(printable, lines)]))
    if done.missing_images is None:
        print("the engine could not be asked for the routes' images; run `appliance doctor` once it is up")
    if done.left_postgres:
        print("the ledger is now in SQLite; `appliance migrate` moves it to an empty PostgreSQL database")
    for marker in filter(os.path.lexists, (opened.pause_marker, opened.drain_marker)):
        print(f"the appliance is {marker.name}, as it was at the backup; `appliance resume` ends that")


def _consequences(done: restoring.Restored) -> list[tuple[str, list[str]]]:
    missing = [f"{image} (route {route})" for route, image in (done.missing_images or {}).items()]
    return [
        ("running at the backup, and now indeterminate", done.indeterminate),
        ("climbs ended", done.ended),
        ("routes of an earlier version", done.upgraded),
        (
            "admitted after the backup and now off the record, so a new receipt would repeat them",
            done.gap.admitted,
        ),
        ("run or cancelled in a replaced home, and so not queued again", done.not_queued),
        ("queued, though rejected or cancelled after the backup", done.waiting_again),
        ("pruned since the backup, and not brought back", done.still_pruned),
        ("sealed sets used since the backup, which stay used", done.used_sealed),
        ("keys revoked since the backup, which stay revoked", done.withheld.revoked),
        ("files that the replaced config/ had otherwise", done.changed_config),
        ("images that this engine lacks; `docker load` them, or `route update`", missing),
        ("what the home held is kept in", list(map(str, done.kept))),
    ]


def _withheld(done: restoring.Restored) -> list[tuple[str, list[str]]]:
    """Each thing that the backup allowed and the home does not, with the command that allows it again."""
    withheld = done.withheld
    return [
        (
            f"keys that may no longer sign or read, kept for audits in config/{FORMER}; for each that you "
            "still trust",
            list(map(_adding, withheld.signers)),
        ),
        (
            "readers that were taken out; for each that you still trust",
            [f"appliance reader add {shlex.quote(reader)}" for reader in withheld.readers],
        ),
        (
            "tokens that no longer work; for each holder who should have a new one",
            list(map(_issuing, withheld.tokens)),
        ),
        (
            "routes that no longer allow grants; for each that should",
            [f"appliance route update {name} --allow-grants" for name in withheld.grant_routes],
        ),
        (
            "data sets that are now private; for each that should be public",
            [f"appliance dataset update {name} --public" for name in withheld.public_sets],
        ),
        (
            "sealed sets that count as used; for each that no climb has used",
            [f"appliance dataset update {name} --unused" for name in done.assumed_sealed],
        ),
    ]


def _adding(signer: SignerLine) -> str:
    option = " --authority" if "cert-authority" in signer.options else ""
    words = filter(None, (fingerprint(signer.key.blob), signer.options, signer.comment))
    return f"appliance signer add{option} - <KEY.pub  # {' '.join(words)}"


def _issuing(token: dict[str, Any]) -> str:
    """The command for a token like this one, which must not be able to do more."""
    words = ["appliance", "token", "add", token.get("name"), "--role", token.get("role")]
    words += [word for route in token.get("routes") or () for word in ("--route", route)]
    ending = f"  # it was to end at {token['expires_at']}; add --expires" if "expires_at" in token else ""
    return shlex.join(map(str, words)) + ending
