"""`serve`."""

import logging
from typing import Annotated

import typer

from appliance.cli.common import open_home

app = typer.Typer()

NameOption = Annotated[
    str, typer.Option(envvar="APPLIANCE_WORKER_NAME", help="Each worker of a shared home needs its own.")
]


@app.command()
def serve(name: NameOption = "worker") -> None:
    """Run the worker in the foreground. SIGTERM or Ctrl-C lets running jobs finish, and admits no more."""
    from appliance.worker import service

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("appliance").setLevel(logging.INFO)
    service.serve(open_home(), name)
