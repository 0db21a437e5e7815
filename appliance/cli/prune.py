"""`prune`: deleting some jobs' files, or all old ones."""

from typing import Annotated

import typer

from appliance.admin import prune as pruning
from appliance.admin.erasing import erase
from appliance.cli.admin import admin_home
from appliance.cli.common import note, parse_duration
from appliance.core.codes import ApplianceError
from appliance.core.text import printable
from appliance.core.units import format_size
from appliance.home.layout import Home

app = typer.Typer()


def _parse_age(text: str) -> int:
    """Whoever writes 30 may mean days, and would lose all that is 30 seconds old."""
    if (seconds := parse_duration(text)) and text.strip().isdigit():
        raise typer.BadParameter(
            f"give {seconds} a unit, such as {seconds}d for days or {seconds}h for hours"
        )
    return seconds


@app.command()
def prune(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="Finished jobs to delete now. Default: all that is old."),
    ] = None,
    older_than: Annotated[
        int | None,
        typer.Option(
            parser=_parse_age,
            metavar="AGE",
            help="Such as 12h; 0 for all. Default: 30d.",
            show_default=False,
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List it, and delete nothing.")] = False,
) -> None:
    """Delete some jobs' files, or all old ones and requests that nobody approved. The log stays whole."""
    if ids and older_than is not None:
        raise typer.BadParameter("give ids or --older-than, not both")
    if ids:
        _prune_jobs(admin_home(), ids, dry_run)
    else:
        _prune_old(admin_home(), 30 * 86400 if older_than is None else older_than, dry_run)


def _prune_jobs(home: Home, ids: list[str], dry_run: bool) -> None:
    done = erase(home, ids, dry_run=dry_run)
    for path in done.paths:
        print(printable(str(path.relative_to(home.root))))
    note(f"{'would free' if dry_run else 'freed'} {format_size(done.size)}")
    note(
        "a job's text and its files' names and digests stay in the ledger and the log. Backups, exports, "
        "fetched copies and what later jobs made from its files are not touched"
    )
    if done.faults:
        raise ApplianceError(
            "\n".join(["not all could be deleted; see to these and run it again:", *done.faults])
        )


def _prune_old(home: Home, seconds: int, dry_run: bool) -> None:
    done = pruning.prune(home, seconds, dry_run=dry_run, on_each=lambda id: print(printable(id)))
    verb = "would free" if dry_run else "freed"
    note(f"{verb} {format_size(done.size)} of {done.runs} runs, and {done.queued} stale queue entries")
    if done.undecided:
        note(
            f"kept the held results that wait for a person or for a signed release ({len(done.undecided)}); "
            f"release or reject them, or prune them by id: {', '.join(done.undecided[:20])}"
        )
    if done.faults:
        raise ApplianceError("\n".join([f"{len(done.faults)} could not be pruned:", *done.faults[:20]]))
