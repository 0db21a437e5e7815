"""The commands for climbs, and `audit`."""

import sys
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.closing import close, print_id, report_verdict
from appliance.cli.common import (
    ClimbId,
    JsonOption,
    Patience,
    SubmitterOption,
    login,
    note,
    note_warning,
    open_client,
    parse_duration,
    print_json,
)
from appliance.cli.planning import NewId, climb
from appliance.cli.progress import await_verdict, copying, counting
from appliance.cli.submit import choose_files
from appliance.client import Client
from appliance.client.submission import new_request
from appliance.climb.monitor import WINDOW
from appliance.core.canonical import canonical
from appliance.core.text import printable
from appliance.evaluators.evaluation import read_evaluation
from appliance.experiment.render import terminal
from appliance.experiment.render.patch import make_patch
from appliance.experiment.render.tables import quoted
from appliance.experiment.requests import check_can_open, script_warnings
from appliance.experiment.results.audit import run_audit
from appliance.experiment.results.listing import list_climbs
from appliance.experiment.results.methods import find_attempt, find_baseline, method_of
from appliance.experiment.results.overview import read_overview
from appliance.experiment.results.recorded import require_climb

app = typer.Typer()
app.add_typer(climb, name="climb")

_RECENT = 50


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def _report_score(client: Client, job_id: str, timeout: float | None) -> None:
    evaluation = read_evaluation(client, await_verdict(client, job_id, timeout))
    for label, words in evaluation.feedback().items():
        note("\n".join(quoted(label, words)))
    if not evaluation.failure:
        print(evaluation.score)
    raise typer.Exit(1 if evaluation.failure else 0)


@climb.command("try")
def try_candidate(
    climb_id: ClimbId,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The candidate's files.")],
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the attempt's record, and print it.")
    ] = False,
    only_score: Annotated[
        bool, typer.Option("--score", help="With --wait, print just the score; exit 1 if the attempt failed.")
    ] = False,
    as_json: JsonOption = False,
    timeout: Patience = None,
    job_id: NewId = None,
    text: Annotated[
        str, typer.Option("--note", help="Shown beside the attempt. The candidate does not see it.")
    ] = "",
    submitter: SubmitterOption = "",
) -> None:
    """Queue a candidate and print its id. With --wait, exit 0 if it was scored, accepted or not."""
    if only_score and (as_json or not wait):
        raise typer.BadParameter("--score goes with --wait, and not with --json")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise typer.BadParameter("--note is not valid UTF-8 text") from None
    with open_client() as client:
        route = require_climb(client, climb_id)
        for warning in check_can_open(client, climb_id):
            note_warning(warning)
        request = new_request(client.transport, "candidate", climb_id, job_id, text, submitter or login())
        files = choose_files(client, request, folder)
        for warning in script_warnings(client, route, files):
            note_warning(warning)
        with copying("Copying the candidate") as progress:
            client.enqueue(request, files, progress)
        job_id = request.id
        if only_score:
            _report_score(client, job_id, timeout)
        elif wait:
            report_verdict(client, await_verdict(client, job_id, timeout), as_json)
    print_id(job_id, as_json)


climb.command()(close)


@climb.command("list")
def list_all(as_json: JsonOption = False) -> None:
    """List the waiting plans and every climb, with its hypothesis, best score and answer."""
    with open_client() as client:
        rows = list_climbs(client)
    if as_json:
        print_json(canonical([row.model_dump(mode="json") for row in rows]))
    elif rows:
        _print(terminal.list_lines(rows))
    else:
        note("No plan waits and no climb has opened; `appliance climb init DIR` writes a plan to start from.")


@climb.command()
def show(
    climb_id: ClimbId,
    as_json: JsonOption = False,
    everything: Annotated[
        bool, typer.Option("--all", help=f"Not only the latest {_RECENT} candidates, and whole notes.")
    ] = False,
) -> None:
    """Say whether the gain is real, with its interval, the attempts and the findings."""
    with open_client() as client:
        overview = read_overview(client, climb_id)
    if as_json:
        print_json(overview.to_bytes())
    else:
        _print(terminal.overview_lines(overview, None if everything else _RECENT))


@climb.command()
def report(
    climb_id: ClimbId,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="FILE", help="Default: ./ID.html. For stdout: -")
    ] = None,
) -> None:
    """Write the climb as one self-contained HTML page, and print its path."""
    from appliance.experiment.render.report import read_report

    with open_client() as client:
        page = read_report(client, climb_id).encode()
    if str(out) == "-":
        sys.stdout.buffer.write(page)
        return
    (out := out or Path(f"{climb_id}.html")).write_bytes(page)
    print(out)


def _show_patch(patch: Iterable[bytes]) -> None:
    """For a terminal: what could move the cursor or hide text is spelled out."""
    is_altered = False
    for piece in patch:
        for line in piece.removesuffix(b"\n").split(b"\n"):
            shown = printable(line.decode(errors="backslashreplace").expandtabs())
            is_altered |= shown.encode() != line
            print(shown)
    if is_altered:
        note("Tabs and special characters are not shown as they are. A pipe or a file gets the exact patch.")


@climb.command()
def diff(
    climb_id: ClimbId,
    attempt: Annotated[
        str | None, typer.Argument(metavar="[ATTEMPT]", help="Its number or its id. Default: the winner.")
    ] = None,
) -> None:
    """Print a patch from the baseline to the winner, or to any attempt, that `git apply` takes."""
    with open_client() as client:
        overview = read_overview(client, climb_id)
        new = method_of(find_attempt(overview, attempt))
        old, words = find_baseline(client, overview)
        if old.digest == new.digest:
            note(f"The patch is empty: {new.name} ({new.job_id}) has the files of {words}.")
            return
        note(f"{new.name} ({new.job_id}) against {words}.")
        patch = make_patch(client, old, new)
        if sys.stdout.isatty():
            _show_patch(patch)
        else:
            sys.stdout.buffer.writelines(patch)


@app.command()
def audit(
    as_json: JsonOption = False,
    window: Annotated[
        int | None, typer.Option(parser=parse_duration, metavar="SECONDS", help="Pattern D's. Default: 1h.")
    ] = None,
) -> None:
    """Run the cheat monitor afresh over every attempt, and group its findings by pair of climbs."""
    from appliance.evidence.log import proven_entries

    span = WINDOW if window is None else timedelta(seconds=min(window, 1 << 40))
    with open_client() as client, counting() as progress:
        found = run_audit(proven_entries(client, progress), span, client)
    if as_json:
        print_json(found.to_bytes())
    else:
        _print(terminal.audit_lines(found))
