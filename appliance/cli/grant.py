"""`grant request`, `grant list` and `grant show`."""

import math
import sys
from collections import Counter
from typing import Annotated

import typer

from appliance.cli.common import (
    JsonOption,
    SubmitterOption,
    login,
    note,
    open_client,
    parse_duration,
    print_json,
)
from appliance.cli.results import format_counts
from appliance.cli.tables import print_table
from appliance.client import GrantState, JobState
from appliance.core.canonical import canonical
from appliance.core.grant import MAX_JOBS
from appliance.core.units import format_duration

app = typer.Typer()
grant = typer.Typer(help="Ask for, list and show grants: one signature for many jobs.", no_args_is_help=True)
app.add_typer(grant, name="grant")


@grant.command()
def request(
    route: Annotated[str, typer.Argument(help="A route on which the admin allows grants.")],
    jobs: Annotated[int, typer.Option(min=1, max=MAX_JOBS, metavar="N", help="How many jobs it covers.")],
    seconds: Annotated[
        int, typer.Option("--for", parser=parse_duration, metavar="DURATION", help="From now, such as 8h.")
    ],
    grant_id: Annotated[str | None, typer.Option("--id", help="Its id. Default: a random one.")] = None,
    purpose: Annotated[str, typer.Option("--text", metavar="PURPOSE", help="For the operator to read.")] = "",
    submitter: SubmitterOption = "",
) -> None:
    """Ask for a grant and print its id. Once it is approved, your jobs on the route use it.

    The holder's key is made and kept in $XDG_CONFIG_HOME/appliance/. Whoever copies it holds the grant.
    """
    with open_client() as client:
        asked = client.request_grant(
            route, jobs=jobs, seconds=seconds, id=grant_id, purpose=purpose, submitter=submitter or login()
        )
    print(asked.id, flush=True)
    note(f"Pass this to an operator, who puts their own key in place of KEY:\n  {asked.command}")


@grant.command("list")
def list_grants(as_json: JsonOption = False) -> None:
    """List grants, one on each line: id, phase, route, jobs used, end, submitter and purpose."""
    with open_client() as client:
        found = client.grants()
    if as_json:
        print_json(canonical([each.model_dump(mode="json") for each in found]))
        return
    if not found:
        note("There are no grants; `appliance grant request` asks for one.")
    print_table((), map(_grant_row, found))


def _grant_row(found: GrantState) -> tuple[str, ...]:
    used, ends = f"{found.used} of {found.jobs} jobs used", f"ends {found.ends_at}"
    return found.id, found.phase, found.route, used, ends, found.submitter, found.purpose[:60]


def _summary(found: GrantState, jobs: list[JobState]) -> list[tuple[str, str]]:
    verdicts = [job.verdict for job in jobs if job.verdict]
    run_time = format_duration(math.ceil(sum(verdict.wall_seconds or 0 for verdict in verdicts)))
    if untimed := sum(verdict.wall_seconds is None for verdict in verdicts):
        run_time += f", not counting {untimed} with no recorded time"
    endings = Counter(job.verdict.code.value if job.verdict else job.phase for job in jobs)
    return [
        ("Grant", f"{found.id}, {found.phase}: {found.detail}"),
        ("Route", found.route),
        ("Submitter", found.submitter),
        ("Holder", found.holder),
        ("Purpose", found.purpose or "none is given"),
        ("Ends", found.ends_at),
        ("Jobs", f"{found.used} of {found.jobs} used, {found.left} left; no person read them"),
        ("Endings", format_counts(endings)),
        ("Run time", run_time),
    ]


def _job_row(job: JobState) -> tuple[str, ...]:
    admitted = f"{job.admission.time[:19]}Z" if job.admission else ""
    if not (verdict := job.verdict):
        return admitted, job.id, "", job.phase
    taken = "" if verdict.wall_seconds is None else f"{verdict.wall_seconds:.1f}s"
    return admitted, job.id, taken, verdict.code, verdict.detail


@grant.command()
def show(
    grant_id: Annotated[str, typer.Argument(metavar="ID")],
    as_json: JsonOption = False,
) -> None:
    """Show a grant's terms, what is left of it, and each job that ran under it with how it ended."""
    with open_client() as client:
        found, jobs = client.grant(grant_id), client.granted_jobs(grant_id, outputs=as_json)
    if as_json:
        runs = [job.model_dump(mode="json") for job in jobs]
        print_json(canonical(found.model_dump(mode="json") | {"runs": runs}))
        return
    print_table((), _summary(found, jobs))
    if jobs:
        print()
        print_table((), map(_job_row, jobs))
        sys.stdout.flush()
        note("`appliance logs ID` prints what a job printed, and `export ID` writes its evidence.")
