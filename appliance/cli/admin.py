"""The admin's commands for the home itself: keys, data sets, and holding work back."""

import os
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from appliance.admin import control, health, readers, signers
from appliance.admin.access import list_datasets, require_admin
from appliance.admin.datasets import add_dataset, find_dataset, public_twins, remove_dataset, sort_of
from appliance.cli.common import note, open_home
from appliance.cli.progress import Ticker, copying
from appliance.core.codes import ApplianceError
from appliance.core.model import parse_time
from appliance.core.text import printable
from appliance.home.clock import now
from appliance.home.layout import Home
from appliance.trust.root import read_readers, read_trust_root
from appliance.trust.sshsig import fingerprint

app = typer.Typer()
signer = typer.Typer(help="Add, list and revoke operators' keys.", no_args_is_help=True)
dataset = typer.Typer(help="Store, list, update and remove data sets.", no_args_is_help=True)
app.add_typer(signer, name="signer")
reader = typer.Typer(help="Add, list and remove those who may read held results.", no_args_is_help=True)
app.add_typer(reader, name="reader")
app.add_typer(dataset, name="dataset")

KeyArgument = Annotated[Path, typer.Argument(metavar="KEY.pub", help="A public key, or - for stdin.")]
RecipientArgument = Annotated[
    str,
    typer.Argument(
        help="An age recipient (age1...) or an SSH public key; or a file of them, or - for stdin."
    ),
]

_MEANINGS = {
    "private": "results made from it are held until an operator releases them",
    "public": "results made from it are published",
    "sealed": "only the closing of a climb may read it",
}


def admin_home() -> Home:
    require_admin(opened := open_home())
    return opened


def _keys(path: Path) -> signers.Keys:
    if str(path) == "-":
        return signers.read_keys(sys.stdin.buffer.read(), "stdin")
    return signers.read_keys(path.read_bytes(), str(path))


def _add(home: Home, keys: signers.Keys, authority: bool = False) -> None:
    added = signers.add_signers(home, keys, authority=authority)
    note(f"{', '.join(added)} may now approve jobs" if added else "the key was already listed")


@app.command()
def init(
    signer: Annotated[
        list[Path] | None,
        typer.Option(metavar="KEY.pub", help="A key that may approve, or - for stdin. Repeatable."),
    ] = None,
    worker: Annotated[
        str | None,
        typer.Option(
            metavar="USER", envvar="APPLIANCE_WORKER", help="Who serves: a user, or UID:GID. Default: you."
        ),
    ] = None,
) -> None:
    """Make a home. One that exists keeps its identity and ledger, and only gains the signers."""
    from appliance.admin import setup

    keys = [key for path in signer or () for key in _keys(path)]
    signers.check_signers(keys)
    opened = open_home()
    made = setup.init(opened, setup.parse_owner(worker))
    note(f"made the home {opened.root}" if made else f"{opened.root} is already a home")
    if keys:
        _add(opened, keys)
    elif made:
        note("nobody may approve yet; next: appliance signer add KEY.pub")


@signer.command("add")
def add_signer(
    key: KeyArgument,
    authority: Annotated[
        bool, typer.Option("--authority", help="Trust the certificates that it issues.")
    ] = False,
) -> None:
    """Let a key approve jobs."""
    _add(admin_home(), _keys(key), authority)


@signer.command("list")
def list_signers() -> None:
    """List the lines of allowed_signers."""
    opened = open_home()
    revoked = signers.revoked_blobs(opened)
    for line in signers.list_signers(opened):
        words = [fingerprint(line.key.blob), line.key.key_type, line.principals, line.options, line.comment]
        if line.key.blob in revoked:
            words.append("REVOKED")
        print(printable("  ".join(filter(None, words))))


@signer.command()
def revoke(key: KeyArgument) -> None:
    """Refuse a key from now on, in receipts already signed and climbs already open too."""
    opened = admin_home()
    note(f"revoked {', '.join(signers.revoke(opened, _keys(key)))}")
    with suppress(ApplianceError):  # `doctor` names a fault in the file.
        if listed := ", ".join(map(readers.name_of, read_readers(opened))):
            note(
                f"config/readers lists {listed}. If any is this person's, run `appliance reader remove` on it"
            )


def _recipients(given: str) -> tuple[str, ...]:
    if given == "-":
        return readers.read_recipients(sys.stdin.buffer.read(), "stdin")
    if os.path.exists(given):
        return readers.read_recipients(Path(given).read_bytes(), given)
    return readers.read_recipients(os.fsencode(given), "the recipient, which names no file")


@reader.command("add")
def add_reader(recipient: RecipientArgument) -> None:
    """Let a key read all held results, earlier ones too. It cannot release them."""
    added = readers.add_readers(admin_home(), _recipients(recipient))
    note(f"{', '.join(added)} may now read held results" if added else "the reader was already listed")


@reader.command("list")
def list_readers() -> None:
    """List who can read held results, and each signer or listed reader who cannot, with the reason."""
    for each in readers.list_readers(read_trust_root(admin_home())):
        standing = f"cannot read: {each.obstacle}" if each.obstacle else "reads"
        print(printable("  ".join(filter(None, (each.name, each.role, each.comment, standing)))))


@reader.command("remove")
def remove_reader(recipient: RecipientArgument) -> None:
    """Take a reader off the list, by its key or by the name that `reader list` shows."""
    opened = admin_home()
    names = (
        [recipient] if recipient.startswith("SHA256:") else list(map(readers.name_of, _recipients(recipient)))
    )
    readers.remove_readers(opened, names)
    note(f"removed {', '.join(names)}; it can still open the encrypted copies that it has fetched")
    for name in readers.signers_among(opened, names):
        note(f"{name} is also a signer, and reads as one until `appliance signer revoke`")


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
    for name, stored in list_datasets(admin_home()).items():
        print(name, stored.published.digest, sort_of(stored))


@dataset.command("update")
def update_data(
    name: str,
    public: Annotated[bool, typer.Option("--public", help="Publish results without holding them.")] = False,
    private: Annotated[bool, typer.Option("--private", help="Hold results until they are released.")] = False,
    unused: Annotated[
        bool, typer.Option("--unused", help="No climb has used this sealed set, though a restore assumed so.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Make it public even if that strands climbs or grants.")
    ] = False,
) -> None:
    """Make a data set public or private, with each route that mounts it."""
    if public + private + unused != 1:
        raise typer.BadParameter("give one of --public, --private and --unused")
    if unused:
        from appliance.admin.looks import count_as_unused

        count_as_unused(admin_home(), name)
        note(f"{name} counts as unused")
    else:
        _set_privacy(admin_home(), name, private=private, yes=yes)


def _set_privacy(home: Home, name: str, *, private: bool, yes: bool) -> None:
    from appliance.admin.privacy import publishing, set_privacy, stranded_by
    from appliance.cli.routes import confirm_stranding, note_stranded

    changed = set_privacy(home, name, private=private, confirm=partial(confirm_stranding, name, yes=yes))
    _note_sort(home, name)
    if changed.routes:
        note(f"pinned {', '.join(changed.routes)} again; the receipts signed for them are void")
    if changed.was_private != private:
        note(f"a plan that names {name} and has not opened must be made and signed again")
    if private:
        note("results that are already published stay so; `appliance prune ID` deletes a job's")
        if stranded := stranded_by(home, name, private=True):
            note_stranded(name, stranded)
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


@app.command()
def pause() -> None:
    """Refuse every receipt until `resume`. Running jobs go on, and a climb's attempts wait."""
    control.pause(admin_home())
    note("paused")


@app.command()
def resume() -> None:
    """End a pause or a drain."""
    control.resume(admin_home())
    note("resumed")


@app.command()
def drain() -> None:
    """Admit nothing more, and return when running jobs have ended. Receipts wait, unspent, for `resume`."""
    opened, asked = admin_home(), now()
    control.drain(opened)
    with Ticker() as ticker:
        while busy := [
            ", ".join(worker.running) or worker.name
            for worker in health.workers(opened)
            if worker.is_alive(now())
            and (worker.running or worker.phase != "draining" or parse_time(worker.time) < asked)
        ]:
            ticker.show(lambda: f"waiting for {', '.join(busy)}")
            time.sleep(0.1)
    note("drained; `appliance resume` admits jobs again")
