"""The `climb` group, and its commands that come before a climb is open."""

import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import (
    PrincipalOption,
    SignersOption,
    SubmitterOption,
    columns,
    login,
    note,
    note_warning,
    open_client,
    parse_duration,
    parse_size,
)
from appliance.cli.progress import copying
from appliance.climb.description import warnings
from appliance.climb.scoring import Role
from appliance.climb.signed_plan import MAX_RUNS
from appliance.core.codes import ApplianceError
from appliance.core.published import Identity
from appliance.core.text import printable
from appliance.experiment.plan.folder import PlanFolder
from appliance.experiment.plan.packing import sealed_set_warnings, submit_plan
from appliance.experiment.plan.planfile import locate
from appliance.experiment.templates import ARGV, IMAGE, Kind, write_template

climb = typer.Typer(
    no_args_is_help=True, help="One signature, a budget of attempts, and a referee who is honest about luck."
)

PlanPath = Annotated[Path, typer.Argument(metavar="FILE", help="A plan.toml, or its folder.")]
NewId = Annotated[str | None, typer.Option("--id", help="Its id. Default: a random one.")]
SealedFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The sealed set. Default: sealed/ by the plan.")
]

_REHEARSED_RUNS = 5


def _quoted(path: Path) -> str:
    return printable(shlex.quote(str(path)))


@climb.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    kind: Annotated[
        Kind | None, typer.Option(help="Default: a smaller classifier, with no sealed set.")
    ] = None,
) -> None:
    """Write a small working climb: a plan, a scorer, a candidate to improve, and their data."""
    write_template(folder, kind)
    place = _quoted(folder)
    note(
        f"Try it here:   appliance climb rehearse {place}\n"
        f"Open it:       appliance climb start {place}   # under Compose, add --compose DIR\n"
        f"Improve it:    the top of {place}/candidate/main.py says what to try"
    )
    if kind is None:
        note("This one has no sealed set, so it can confirm no gain. `--kind classify` writes one that has.")
    print(folder)


def _words(command: str | None) -> list[str] | None:
    try:
        words = None if command is None else shlex.split(command)
    except ValueError as error:
        raise typer.BadParameter(f"the command cannot be split into words: {error}") from None
    if words == []:
        raise typer.BadParameter("the command is empty")
    return words


def _tell(sentence: str) -> None:
    note(printable(sentence))


def _identity_or_why_not() -> Identity | str:
    try:
        with open_client() as client:
            return client.identity()
    except typer.BadParameter:
        return "no appliance is named; see --home and --url"
    except (ApplianceError, OSError) as error:
        return f"the appliance was not reached: {error}"


@climb.command()
def rehearse(
    path: PlanPath = Path(),
    candidates: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="Default: the folders that the plan names, or candidate/."),
    ] = None,
    dataset: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Has inputs/ and labels/. Default: dataset/ by the plan."),
    ] = None,
    sealed: SealedFolder = None,
    datasets: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Has a folder for each data set of the routes' own, as /datasets does."
        ),
    ] = None,
    image: Annotated[
        str | None, typer.Option(metavar="REF", help=f"Default: the route's, or else {IMAGE}.")
    ] = None,
    command: Annotated[
        str | None, typer.Option(metavar="ARGV", help=f"Default: the route's, or else {shlex.join(ARGV)}.")
    ] = None,
    scorer_image: Annotated[str | None, typer.Option(metavar="REF", help="Default: --image.")] = None,
    scorer_command: Annotated[str | None, typer.Option(metavar="ARGV", help="Default: --command.")] = None,
    timeout: Annotated[
        int | None, typer.Option(parser=parse_duration, metavar="SECONDS", help="For each run.")
    ] = None,
    memory: Annotated[
        int | None, typer.Option(parser=parse_size, metavar="SIZE", help="For each run.")
    ] = None,
    runs: Annotated[
        int, typer.Option(min=1, max=MAX_RUNS, help="Of the baseline, to measure its spread. 1 skips that.")
    ] = _REHEARSED_RUNS,
) -> None:
    """Make the opening's checks and try candidates on your own engine, with no receipt or record.

    It uses the plan's own routes if it can reach the appliance, and exits 1 if the climb would not open.
    """
    from appliance.experiment.rehearsal.routes import Overrides
    from appliance.experiment.rehearsal.steps import Rehearsal

    overrides: dict[Role, Overrides] = {
        "candidate": Overrides(image, _words(command), timeout, memory),
        "scorer": Overrides(scorer_image or image, _words(scorer_command or command), timeout, memory),
    }
    folder = PlanFolder.read(path, dataset=dataset, sealed=sealed)
    rehearsal = Rehearsal(folder, candidates or [], _identity_or_why_not(), overrides, datasets)
    for line in rehearsal.run(runs):
        print(line, flush=True)
    for warning in rehearsal.warnings():
        note_warning(warning)
    raise typer.Exit(1 if rehearsal.has_failed else 0)


@climb.command()
def plan(
    path: PlanPath,
    climb_id: NewId = None,
    submitter: SubmitterOption = "",
) -> None:
    """Check a plan, queue it and print the climb's id. It is approved like a job."""
    with open_client() as client, copying("Copying the plan") as progress:
        climb_id, signed_plan = submit_plan(
            client,
            path,
            datetime.now(UTC),
            id=climb_id,
            submitter=submitter or login(),
            progress=progress,
            tell=_tell,
        )
        for warning in sealed_set_warnings(client, climb_id, signed_plan):
            note_warning(warning)
    for warning in warnings(signed_plan):
        note(warning)
    note(f"An operator opens it with: appliance approve {climb_id}")
    print(climb_id)


@climb.command()
def start(
    path: PlanPath,
    key: Annotated[
        Path | None,
        typer.Option(
            envvar="APPLIANCE_KEY",
            exists=True,
            dir_okay=False,
            help="As for `approve`. Default: the key that `appliance login` saved.",
        ),
    ] = None,
    compose: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            envvar="APPLIANCE_COMPOSE",
            exists=True,
            file_okay=False,
            help="With a URL: the appliance's checkout, whose `./admin` then stores the data.",
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Print the review and sign without asking.")] = False,
    climb_id: Annotated[str | None, typer.Option("--id", help="Its id. Default: the folder's name.")] = None,
    dataset: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The open set. Default: dataset/ by the plan.")
    ] = None,
    sealed: SealedFolder = None,
    image: Annotated[
        str, typer.Option(metavar="REF", help="For the route `python`, if that must be added.")
    ] = IMAGE,
    signers: SignersOption = None,
    principal: PrincipalOption = None,
    submitter: SubmitterOption = "",
) -> None:
    """As admin and operator in one: store the data, queue the plan, review and sign it, and print its id.

    It waits until the climb opens. It is safe to run again, and then does only what is left to do.
    """
    from appliance.approval.operator import Operator
    from appliance.approval.signing import Signing
    from appliance.cli.approve import METERS, require_terminal, signing_key
    from appliance.cli.provision import OperatorApprover, find_admin
    from appliance.experiment.plan.provision import check_storable
    from appliance.experiment.plan.start import start_climb

    require_terminal(yes)
    with open_client() as client:
        key = signing_key(client, key)
        folder = PlanFolder.read(path, dataset=dataset, sealed=sealed, within=locate(path).parent)
        check_storable(folder, client.identity(), key)
        admin = find_admin(client, compose, image)
        signing = Signing(
            client=client, width=columns(sys.stderr), key=key, signers=signers, principal=principal
        )
        approver = OperatorApprover(Operator(signing, METERS, key, ask=not yes))
        climb_id = start_climb(
            client, folder, admin, approver, id=climb_id, submitter=submitter or login(), tell=_tell
        )
    note(f"Next: appliance climb try {climb_id} {_quoted(folder.path.parent / 'candidate')} --wait")
    print(climb_id)
