"""The admin's command that shows what a scorer printed."""

import io
from typing import Annotated

import typer

from appliance.admin.scoring import Scoring, Stream, kept_streams
from appliance.cli.admin import admin_home
from appliance.cli.common import note
from appliance.core.text import printable
from appliance.home import guarded
from appliance.home.layout import Home

app = typer.Typer()

_TAIL_BYTES = 8 << 10
_ROW_CHARACTERS = 1 << 16


def _print_stream(home: Home, stream: Stream, everything: bool) -> None:
    """Every row is marked as quoted, and control characters are spelled out even in a pipe."""
    with guarded.open_file(home, stream.path) as file:
        if not everything and stream.size > _TAIL_BYTES:
            file.seek(skipped := stream.size - _TAIL_BYTES)
            print(f"  ({skipped} earlier bytes are left out; --all shows them)")
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace")
        while row := text.readline(_ROW_CHARACTERS):
            print(printable(f"  {stream.label} | " + row.removesuffix("\n")))


def _heading(scoring: Scoring) -> str:
    if scoring.verdict is None:
        return f"{scoring.id}  no verdict yet"
    return f"{scoring.id}  {scoring.verdict.code}: {scoring.verdict.cause}"


@app.command("scorer-log")
def scorer_log(
    job_id: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            help="An attempt, a closing or a run; or a climb, for its last failure or why it did not open.",
        ),
    ],
    sealed: Annotated[
        bool, typer.Option("--sealed", help="Show runs on the sealed set, which can give it away.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Not only the end of each stream.")] = False,
) -> None:
    """Print what a climb's scorer wrote, and why any run failed in its opening, a rematch or its closing."""
    opened = admin_home()
    for scoring, found in kept_streams(opened, job_id, sealed=sealed):
        print(printable(_heading(scoring)))
        for stream in found:
            _print_stream(opened, stream, everything)
        if found and not any(stream.size for stream in found):
            print("  Nothing was printed. If it failed, it may have met its route's limit on time or memory.")
    note("These messages can hold labels or private data: read them before you pass them to an agent.")
