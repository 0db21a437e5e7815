"""`image build` and `image release`."""

import os
import re
from typing import Annotated

import typer

from appliance.admin.access import unserved
from appliance.admin.images import DEFAULT_BASE, build_image, check_request
from appliance.approval.screen import count
from appliance.cli.admin import admin_home
from appliance.cli.common import note, open_home
from appliance.cli.progress import Ticker
from appliance.core.codes import ApplianceError
from appliance.sandbox.backend import open_backend
from appliance.sandbox.packages import PYTHON
from appliance.worker.holds import Holds

app = typer.Typer()
image = typer.Typer(help="Build job images, and let go of a home's.", no_args_is_help=True)
app.add_typer(image, name="image")


@image.command()
def build(
    tag: Annotated[str, typer.Argument(metavar="TAG", help="What to call the image, such as science:1.")],
    base: Annotated[
        str, typer.Option("--from", metavar="REF", help="An image that the engine already holds.")
    ] = DEFAULT_BASE,
    pip: Annotated[
        list[str] | None,
        typer.Option(metavar="PACKAGE", help=f"For {PYTHON}, such as pandas==2.2.3. Repeatable."),
    ] = None,
    apt: Annotated[
        list[str] | None, typer.Option(metavar="PACKAGE", help="A Debian package, such as gcc. Repeatable.")
    ] = None,
) -> None:
    """Build a job image on the engine and print its ID. The packages' installers run with the network."""
    pip, apt = pip or [], apt or []
    try:
        check_request(tag, pip, apt)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    note("the packages' installers run as root in a container, with this host's network")
    backend = open_backend()
    if os.environ.get("APPLIANCE_HOME"):
        Holds(open_home(), backend).hold()  # The build may take the tag of an image that a route pins.
    with Ticker() as ticker:
        built = build_image(backend, tag, base, pip, apt, lambda line: ticker.show(lambda: line[:120]))
    print(built, flush=True)
    route = re.split("[:@]", tag.rpartition("/")[2])[0][:64]
    argv = f"{PYTHON} /input/main.py" if pip or base == DEFAULT_BASE else "COMMAND..."
    note(f"built {tag}; next: appliance route add {route} --image {tag} -- {argv}")


@image.command()
def release() -> None:
    """Let go of a home's images before you delete it. The engine deletes each that has no other name."""
    holds = Holds(opened := admin_home(), open_backend())
    with unserved(opened):
        holds.let_go(held := holds.held())
    if kept := holds.held():
        raise ApplianceError(f"containers still use {', '.join(sorted(kept))}; remove them, and try again")
    note(f"let go of {count(len(held), 'image')}")
