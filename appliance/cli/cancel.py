"""`cancel`: the admin's sure one, or anyone else's request to the worker."""

import os
from typing import Annotated

import typer

from appliance.cli.common import note, open_client, parse_seconds
from appliance.core.text import printable

app = typer.Typer()


@app.command()
def cancel(
    job_id: Annotated[str, typer.Argument(metavar="ID")],
    timeout: Annotated[
        float, typer.Option(parser=parse_seconds, metavar="SECONDS", help="How long to wait for the worker.")
    ] = 30,
) -> None:
    """Stop a running job, keep a queued one from ever running, or revoke a grant and stop its jobs.

    As root at a home it holds even with no worker, and can stop a climb. Otherwise it succeeds only once
    the worker has recorded it.
    """
    with open_client() as client:
        if client.home and os.geteuid() == 0:
            from appliance.admin import access, control

            access.require_admin(client.home)
            effect = control.cancel(client.home, job_id)
        else:
            effect = client.cancel(job_id, timeout).detail
    note(f"cancelled {job_id}: {printable(effect)}")
