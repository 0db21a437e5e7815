"""Anyone's commands: wait, logs, fetch, log and status."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import JsonOption, TimeoutOption, note, open_client, print_json
from appliance.cli.following import Narrator, note_advice, note_unfinished, outcome, show_stream
from appliance.cli.progress import copying
from appliance.cli.tables import print_table
from appliance.client import Status, Verdict, advice
from appliance.client.advice import closing_words
from appliance.client.views import Stream
from appliance.core.model import parse_time
from appliance.core.published import WorkerStatus
from appliance.core.text import printable
from appliance.core.units import format_duration

app = typer.Typer()

JobId = Annotated[str, typer.Argument(metavar="ID")]
_RECENT = 50


@app.command()
def wait(
    job_id: JobId,
    as_json: JsonOption = False,
    timeout: TimeoutOption = None,
    verdict_only: Annotated[
        bool, typer.Option("--verdict-only", help="Do not wait for held results to be released.")
    ] = False,
) -> None:
    """Print the run's verdict, else the job's latest refusal. Exit 0 only for a success.

    If the results are held, it then waits until a person has released or rejected them.
    """
    with open_client() as client:
        narrator = Narrator(
            client, lambda each: print_json(each.to_bytes()) if as_json else print(outcome(each))
        )
        state = narrator.follow(job_id, timeout, until_released=not verdict_only)
        if state.releases and not state.is_pruned:
            note(f"`appliance fetch {job_id}` gets what is released.")
        note_advice(client, state)
    raise typer.Exit(0 if state.ok or (verdict_only and state.verdict and state.verdict.ok) else 1)


@app.command()
def logs(
    job_id: JobId,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the job has a verdict.")
    ] = False,
    stderr: Annotated[bool, typer.Option("--stderr", help="Print the job's stderr instead.")] = False,
) -> None:
    """Print a job's stdout: exact bytes to a pipe, and with control characters spelled out to a terminal."""
    stream: Stream = "stderr" if stderr else "stdout"
    with open_client() as client:
        if client.state(job_id).phase == "queued":
            note(f"{job_id} has not started{'; waiting for it' if follow else ''}.")
        show_stream(client.follow(job_id, stream) if follow else client.read_stream(job_id, stream))
        if remark := advice.check_stream(client, job_id, stream):
            note(remark)


@app.command()
def fetch(
    job_id: JobId,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="A new or empty folder. Default: ./ID")
    ] = None,
    unfinished: Annotated[
        bool,
        typer.Option(
            "--unfinished",
            help="Copy what a running job has printed so far, and recent copies of its small files. "
            "The folder is then ./ID-unfinished by default.",
        ),
    ] = False,
) -> None:
    """Copy a run's stdout, stderr and output/, or a climb's winner, and print the folder.

    Each file is checked against the digest on record. Of held results, it gets those that are released.
    Files that may be incomplete, because the run was cut short, go in unfinished/.
    """
    target = out or Path(f"{job_id}-unfinished" if unfinished else job_id)
    with open_client() as client, copying("Fetching") as progress:
        paths = (client.fetch_unfinished if unfinished else client.fetch)(job_id, target, progress)
    how = "with no digest on record yet" if unfinished else "each with the digest on record"
    note(f"Files fetched, {how}: {len(paths)}")
    note_unfinished(job_id, paths)
    print(target)


@app.command()
def log(
    as_json: JsonOption = False,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", min=1, help=f"Only the latest N. Default: {_RECENT}, or all with --json."
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every verdict on record.")] = False,
) -> None:
    """List verdicts, oldest first, one on each line."""
    if everything and limit:
        raise typer.BadParameter("give --all or --limit, not both")
    with open_client() as client:
        verdicts: Iterable[Verdict]
        if everything or (as_json and not limit):
            verdicts = client.history()
        elif as_json and limit:
            verdicts = client.recent(limit)
        else:
            verdicts = recent = client.log(limit or _RECENT, outputs=False)[::-1]
            if not limit and len(recent) == _RECENT:
                note(f"The latest {_RECENT} verdicts; --all lists every one.")
        for verdict in verdicts:
            if as_json:
                print_json(verdict.to_bytes())
            else:
                subject = printable(verdict.job_id or f"({verdict.receipt_name})")
                print(f"{verdict.time[:19]}Z  {subject:<16}  {outcome(verdict)}")


def format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {code}" for code, count in sorted(counts.items()) if count) or "none"


def _worker_words(worker: WorkerStatus, now: datetime) -> str:
    """Only its silence shows that a worker has been killed, so the heartbeat's age is part of its state."""
    age = format_duration(max(0, round((now - parse_time(worker.time)).total_seconds())))
    busy = f"{worker.busy_slots} of {worker.slots} slots busy"
    return f"{worker.name}: {worker.phase}, {busy}, last heard {age} ago"


def _status_rows(status: Status, routes: list[str]) -> list[tuple[str, str]]:
    now = parse_time(status.time)
    oldest, granted = status.oldest_pending_seconds, status.waiting_granted_jobs
    pending = f"{status.pending}" + (f", the oldest for {format_duration(oldest)}" if oldest else "")
    if status.queue_counted_at:
        pending += f" (the queue is long, and was counted at {status.queue_counted_at[11:19]}Z)"
    longest = format_duration(status.oldest_held_seconds or 0)
    return [
        ("Audience", status.audience),
        ("Routes", ", ".join(routes) or "none"),
        *(("Worker", _worker_words(worker, now)) for worker in status.workers if worker.is_alive(now)),
        ("Running", ", ".join(status.running) or ("nothing" if status.workers_alive else "not known")),
        *(("Closing", f"{closing.climb_id}: {closing_words(closing)}") for closing in status.closings),
        ("Receipts", f"{status.waiting_receipts} waiting" if status.workers_alive else "not known"),
        ("Pending", pending),
        *(
            [("Held", f"{status.held} waiting for a release, the oldest for {longest}")]
            if status.held
            else []
        ),
        *([("Granted", f"{granted} waiting for a slot")] if granted else []),
        *(
            ("Grant", f"{grant.id} on {grant.route}, for {grant.submitter or grant.holder}: {grant.detail}")
            for grant in status.grants
        ),
        ("Runs", format_counts(status.executions)),
        ("Refusals", format_counts(status.refusals)),
        ("Log", f"{status.log_size} entries"),
        *([("PROBLEM", problem) for problem in status.problems] or [("Problems", "none")]),
    ]


@app.command()
def status(as_json: JsonOption = False) -> None:
    """Show the workers, the waiting work, open grants and the totals, and say what is wrong."""
    with open_client() as client:
        found = client.status()
        if as_json:
            print_json(found.to_bytes())
        else:
            print_table((), _status_rows(found, client.route_names()))
