"""`dataset`: storing data, and choosing whether its results are held."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from appliance.admin.access import list_datasets
from appliance.admin.datasets import add_dataset, find_dataset, public_twins, remove_dataset, sort_of
from appliance.admin.looks import count_as_unused
from appliance.admin.privacy import publishing, set_privacy, stranded_by
from appliance.admin.stranding import describe_stranded
from appliance.cli.admin import admin_home
from appliance.cli.common import note
from appliance.cli.confirming import YesOption, confirm
from appliance.cli.progress import copying
from appliance.cli.tables import print_table
from appliance.core.codes import ApplianceError
from appliance.home.layout import Home

app = typer.Typer()
dataset = typer.Typer(help="Store, list, update and remove data sets.", no_args_is_help=True)
app.add_typer(dataset, name="dataset")

_MEANINGS = {
    "private": "results made from it are held until an operator releases them",
    "public": "results made from it are published",
    "sealed": "only the closing of a climb may read it",
}


@dataset.command("add")
def add_data(
    name: str,
    folder: Annotated[Path, typer.Argument(metavar="DIR", exists=True, file_okay=False)],
    sealed: Annotated[bool, typer.Option("--sealed", help="Keep it for the closing of one climb.")] = False,
    public: Annotated[bool, typer.Option("--public", help="Publish results without holding them.")] = False,
) -> None:
    """Store a folder and print its digest. For a climb it holds inputs/ and labels/."""
    opened = admin_home()
    with copying("storing") as progress:
        digest = add_dataset(opened, name, folder, sealed=sealed, public=public, progress=progress)
    print(digest)
    _note_sort(opened, name)


def _note_sort(home: Home, name: str) -> None:
    sort = sort_of(find_dataset(home, name))
    note(f"{name} is {sort}: {_MEANINGS[sort]}")
    for twin in public_twins(home, name) if sort == "private" else ():
        note(
            f"{twin} has the same files and is still public; run `appliance dataset update {twin} --private`"
        )


@dataset.command("list")
def list_data() -> None:
    """List the data sets, each as private, public or sealed."""
    found = list_datasets(admin_home())
    print_table((), ((name, stored.published.digest, sort_of(stored)) for name, stored in found.items()))


@dataset.command("update")
def update_data(
    name: str,
    public: Annotated[bool, typer.Option("--public", help="Publish results without holding them.")] = False,
    private: Annotated[bool, typer.Option("--private", help="Hold results until they are released.")] = False,
    unused: Annotated[
        bool, typer.Option("--unused", help="No climb has used this sealed set, though a restore assumed so.")
    ] = False,
    yes: YesOption = False,
) -> None:
    """Make a data set public or private, with each route that mounts it."""
    if public + private + unused != 1:
        raise typer.BadParameter("give one of --public, --private and --unused")
    if unused:
        count_as_unused(admin_home(), name)
        note(f"{name} counts as unused")
    else:
        _set_privacy(admin_home(), name, private=private, yes=yes)


def _set_privacy(home: Home, name: str, *, private: bool, yes: bool) -> None:
    ask = partial(confirm, f"make {name} public", yes=yes)
    changed = set_privacy(home, name, private=private, confirm=ask)
    _note_sort(home, name)
    if changed.routes:
        note(f"pinned {', '.join(changed.routes)} again; the receipts signed for them are void")
    if changed.was_private != private:
        note(f"a plan that names {name} and has not opened must be made and signed again")
    if private:
        note("results that are already published stay so; `appliance prune ID` deletes a job's")
        for receipt in stranded_by(home, name, private=True):
            note(describe_stranded(receipt))
        for job_id in publishing(home, name):
            note(f"{job_id} is running and still publishes its results; `appliance cancel {job_id}` stops it")
    else:
        note("results that are already held stay so")
    if changed.faults:
        raise ApplianceError("\n".join(["mend these routes, and run this again:", *changed.faults]))


@dataset.command("remove")
def remove_data(name: str) -> None:
    """Delete a data set that nothing uses. If its files are added again, they keep their seal and looks."""
    remove_dataset(admin_home(), name)
    note(f"removed {name}")
