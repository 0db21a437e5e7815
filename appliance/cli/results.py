"""Anyone's commands: wait, logs, fetch, log and status."""

import codecs
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import (
    JsonOption,
    TimeoutOption,
    note,
    open_client,
    print_json,
)
from appliance.cli.progress import await_verdict, copying
from appliance.client import ApplianceError, Client, Status, Verdict, advice
from appliance.client.closings import closing_words
from appliance.client.views import Stream
from appliance.core.model import parse_time
from appliance.core.text import printable
from appliance.core.units import format_duration

app = typer.Typer()

JobId = Annotated[str, typer.Argument(metavar="ID")]
_RECENT = 50


def outcome(verdict: Verdict) -> str:
    return printable(f"{verdict.code}  {verdict.detail}")


def note_advice(client: Client, job_id: str, verdict: Verdict) -> None:
    if said := advice.next_step(client, job_id, verdict):
        note(printable(said))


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
    started = time.monotonic()
    with open_client() as client:
        verdict = await_verdict(client, job_id, timeout)
        if as_json:
            print_json(verdict.to_bytes())
        else:
            print(outcome(verdict))
        sys.stdout.flush()
        is_withheld = False
        if verdict.held:
            note(printable(advice.held_standing(state := client.state(job_id))))
            if state.waits_for and not verdict_only:
                left = timeout and max(0.0, round(timeout - (time.monotonic() - started), 1))
                note(printable(advice.held_standing(state := client.wait_for_release(job_id, left))))
            if state.results and not state.is_pruned:
                note(f"`appliance fetch {job_id}` gets what is released.")
            is_withheld = not (state.results or verdict_only or verdict.kind == "attempt")
        note_advice(client, job_id, verdict)
    raise typer.Exit(0 if verdict.ok and not is_withheld else 1)


class StreamWriter:
    """Passes on one of a job's streams: the exact bytes, unless a terminal would obey them."""

    def __init__(self, *, to_stderr: bool = False) -> None:
        self.written = 0
        self._stream = sys.stderr if to_stderr else sys.stdout
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, chunk: bytes, *, final: bool = False) -> None:
        self.written += len(chunk)
        if self._stream.isatty():
            text = self._decoder.decode(chunk, final)
            self._stream.write(re.sub(r"[^\t\n]+", lambda match: printable(match[0]), text))
        else:
            self._stream.buffer.write(chunk)
        self._stream.flush()

    def finish(self) -> None:
        self.write(b"", final=True)


def show_stream(chunks: Iterable[bytes], *, to_stderr: bool = False) -> None:
    writer = StreamWriter(to_stderr=to_stderr)
    for chunk in chunks:
        writer.write(chunk)
    writer.finish()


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
        state = client.state(job_id)
        if not state.verdict:
            if state.admission and state.admission.held:
                note(f"{job_id} is running on private data, so what it prints is held.")
            return
        if state.phase == "refused":
            raise ApplianceError(f"{job_id} has not run: {outcome(state.verdict)}")
        sizes = {output.path: output.size for output in state.results}
        if state.verdict.held and stream not in sizes:
            hint = "\n--stderr prints that stream" if "stderr" in sizes else ""
            raise ApplianceError(
                f"the {stream} of {job_id} is not released. {advice.held_standing(state)}{hint}"
            )
        if sizes.get(stream) and not any(client.read_stream(job_id, stream, sizes[stream] - 1)):
            raise ApplianceError(f"the {stream} of {job_id} is gone; it may have been pruned")
        if sizes.get("stderr") and not stderr:
            note(f"{job_id} also wrote to stderr: `appliance logs {job_id} --stderr` prints that.")


@app.command()
def fetch(
    job_id: JobId,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="DIR", help="A new or empty folder. Default: ./ID")
    ] = None,
) -> None:
    """Copy a run's stdout, stderr and output/, or a climb's winner, and print the folder.

    Each file is checked against the digest on record. Of held results, it gets those that are released.
    """
    target = out or Path(job_id)
    with open_client() as client, copying("Fetching") as progress:
        paths = client.fetch(job_id, target, progress)
    note(f"Files fetched, each with the digest on record: {len(paths)}")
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


def _status_rows(status: Status, routes: list[str]) -> list[tuple[str, str]]:
    oldest, granted = status.oldest_pending_seconds, status.waiting_granted_jobs
    pending = f"{status.pending}" + (f", the oldest for {format_duration(oldest)}" if oldest else "")
    if status.queue_counted_at:
        pending += f" (the queue is long, and was counted at {status.queue_counted_at[11:19]}Z)"
    longest = format_duration(status.oldest_held_seconds or 0)
    return [
        ("Audience", status.audience),
        ("Routes", ", ".join(routes) or "none"),
        *(
            ("Worker", f"{worker.name}: {worker.phase}, {len(worker.running)} of {worker.slots} slots busy")
            for worker in status.workers
            if worker.is_alive(parse_time(status.time))
        ),
        ("Running", ", ".join(status.running) or "nothing"),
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
            return
        for label, text in _status_rows(found, client.route_names()):
            print(f"{label:<10}{printable(text)}")
