"""`climb close`."""

import json
from typing import Annotated

import typer

from appliance.cli.common import (
    ClimbId,
    HomeOption,
    JsonOption,
    Patience,
    UrlOption,
    login,
    note,
    open_client,
    print_json,
)
from appliance.cli.planning import Submitter
from appliance.cli.progress import await_verdict
from appliance.climb.records import ClosingVerdict
from appliance.core.text import printable
from appliance.experiment import summary
from appliance.experiment.overview import read_overview, require_climb
from appliance.experiment.successors import closing_warnings


def close(
    climb_id: ClimbId,
    wait: Annotated[bool, typer.Option(help="Wait for the result, or only print the request's id.")] = True,
    as_json: JsonOption = False,
    timeout: Patience = None,
    submitter: Submitter = "",
    home: HomeOption = None,
    url: UrlOption = None,
) -> None:
    """End a climb after the candidates already queued, test the winner, and say whether the gain is real."""
    with open_client(home, url) as client:
        require_climb(client, climb_id)
        for warning in closing_warnings(client, climb_id):
            note(f"warning: {printable(warning)}")
        job_id = client.submit(climb_id, kind="close", submitter=submitter or login())
        if not wait:
            print(json.dumps({"job_id": job_id}) if as_json else job_id)
            return
        verdict = await_verdict(client, job_id, timeout)
        if as_json:
            print_json(verdict.to_bytes())
        elif isinstance(verdict, ClosingVerdict):
            overview = read_overview(client, verdict.climb_id)
            print(*summary.answer_lines(overview), f"Winner: {summary.standing(overview)}", sep="\n")
        else:
            print(printable(f"{verdict.code}  {verdict.detail}"))
    raise typer.Exit(0 if verdict.ok else 1)
