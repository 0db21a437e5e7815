"""`backup`, `restore` and `prune`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from appliance.admin import prune as pruning
from appliance.admin import restore as restoring
from appliance.admin.backup import back_up
from appliance.admin.setup import parse_owner
from appliance.cli.admin import admin_home
from appliance.cli.common import HomeOption, note, open_home, parse_duration
from appliance.cli.progress import copying
from appliance.core.codes import ApplianceError
from appliance.core.text import printable
from appliance.core.units import format_size

app = typer.Typer()


@app.command()
def backup(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="A new or empty folder, outside the home.")
    ],
    home: HomeOption = None,
) -> None:
    """Copy the home while it serves. The copy holds the appliance's private key and every data set."""
    with copying("backing up") as progress:
        made = back_up(admin_home(home), folder, progress)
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
    home: HomeOption = None,
) -> None:
    """Make a home from a backup, under a new audience. What the home held is set aside, not deleted."""
    opened = open_home(home)
    with copying("restoring") as progress:
        done = restoring.restore(opened, folder, parse_owner(worker) if worker else None, progress)
    print(f"restored {done.backup.log_size} log entries, as of {done.backup.time}")
    print(f"the audience is now {done.audience}, so every earlier receipt is void")
    missing = [f"{image} (route {route})" for route, image in (done.missing_images or {}).items()]
    for heading, names in (
        ("running at the backup, and now indeterminate", done.indeterminate),
        ("climbs ended", done.ended),
        ("admitted after the backup and now off the record, so a new receipt would repeat them", done.lost),
        ("queued, though rejected or cancelled after the backup", done.waiting_again),
        ("sealed sets that count as unused, though a climb may have used them since", done.unused_sealed),
        ("keys revoked since the backup, which stay revoked", done.still_revoked),
        ("files that the replaced config/ had otherwise", done.changed_config),
        ("images that this engine lacks; `docker load` them, or `route update`", missing),
        ("what the home held is kept in", list(map(str, done.kept))),
    ):
        if names:
            print("\n  ".join([f"{heading}:", *map(printable, names)]))
    if done.missing_images is None:
        print("the engine could not be asked for the routes' images; run `appliance doctor` once it is up")
    if done.left_postgres:
        print("the ledger is now in SQLite; `appliance migrate` moves it to an empty PostgreSQL database")
    for marker in filter(os.path.lexists, (opened.pause_marker, opened.drain_marker)):
        print(f"the appliance is {marker.name}, as it was at the backup; `appliance resume` ends that")
    print("before serving, check that each key and token revoked since the backup is revoked here too")


@app.command()
def prune(
    older_than: Annotated[
        int,
        typer.Option(
            parser=parse_duration,
            metavar="AGE",
            help="Such as 12h; 0 for all. Default: 30d.",
            show_default=False,
        ),
    ] = 30 * 86400,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List it, and delete nothing.")] = False,
    home: HomeOption = None,
) -> None:
    """Delete old runs' files, and requests that nobody approved, printing each id. The log stays whole."""
    done = pruning.prune(
        admin_home(home), older_than, dry_run=dry_run, on_each=lambda id: print(printable(id))
    )
    verb = "would free" if dry_run else "freed"
    note(f"{verb} {format_size(done.size)} of {done.runs} runs, and {done.queued} stale queue entries")
    if done.faults:
        raise ApplianceError("\n".join([f"{len(done.faults)} could not be pruned:", *done.faults[:20]]))
