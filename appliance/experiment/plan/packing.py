"""From a plan's folder to the files of its job. Whatever the worker would refuse is refused here first."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from appliance.client import Client, NotFound, Selection
from appliance.client.selection import find_data_set, select, warn
from appliance.climb.signed_plan import PLAN_FILE, SignedPlan, check_fit, read_signed_plan
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.entry import missing_scripts
from appliance.core.job import File, Job, Request, digest_files
from appliance.core.published import Dataset
from appliance.core.route import Manifest
from appliance.experiment.plan.folder import PlanFolder, blaming_plan
from appliance.experiment.results.related import open_climbs_with, spender_of
from appliance.home.tree import BadTree, Progress, snapshot

Tell = Callable[[str], object]


@dataclass(frozen=True)
class Pack:
    """A plan as it will be signed, and the temporary `folder` that holds its job's `files`."""

    source: PlanFolder
    signed: SignedPlan
    folder: Path
    files: list[File]


def _copy(place: str, selection: Selection, route: Manifest | None, target: Path) -> str:
    """Copy the program that the plan has at `place`, and return its digest. Raises ValueError if unfit."""
    target.parent.mkdir(exist_ok=True)
    if not (files := selection.snapshot(target)):
        raise ValueError(f"{place!r} holds no file" + "".join(f". {note}" for note in selection.notes()))
    if find_data_set(selection):
        raise ValueError(f"{place!r} holds a data set, and any agent can read a plan's files")
    if route and (missing := missing_scripts(route, {file.path for file in files})):
        raise ValueError(f"its route runs /input/{missing[0]}, but {place!r} has no such file")
    return digest_files(files)


@contextmanager
def pack(
    plan: PlanFolder,
    routes: Mapping[str, Manifest],
    datasets: Mapping[str, Dataset],
    now: datetime,
    choose: Callable[[Path], Selection] = select,
    tell: Tell = lambda sentence: None,
) -> Iterator[Pack]:
    """Pack a plan for an appliance with these routes and data sets. Raises `ApplianceError` naming the field.

    `choose` picks the files of each program, and `tell` gets each sentence about what it leaves out.
    """

    written, places = plan.written, plan.written.folders

    def copy(field: str, route: str) -> str:
        place = places[field]
        try:
            selection = choose(plan.programs[field])
            for sentence in selection.notes(place):
                tell(sentence)
            parts = field.removeprefix("sealed.").split(".")  # scorer/, baseline/ or candidates/N/
            return _copy(place, selection, routes.get(route), target.joinpath(*parts))
        except (BadTree, ValueError) as error:
            raise ValueError(f"{field}: {error}") from None

    with tempfile.TemporaryDirectory(prefix="appliance-plan-") as name:
        target = Path(name)
        with blaming_plan(plan.name):
            methods = {
                field: copy(field, written.candidate_route) for field in plan.programs if field != "scorer"
            }
            signed = written.to_signed_plan(now, routes, datasets, methods)
            check_fit(signed, routes, datasets, now)
            copy("scorer", signed.scorer_route)
            (target / PLAN_FILE).write_bytes(signed.to_bytes())
            request = Request(
                schema_version=1, id="plan", route=signed.candidate_route, text=signed.hypothesis
            )
            files = snapshot(target)
            signed = read_signed_plan(Job.of(request, files), signed.to_bytes())
        yield Pack(plan, signed, target, files)


def _check_history(client: Client, packed: Pack) -> None:
    signed = packed.signed
    if earlier := signed.supersedes:
        try:
            client.climb_entries(earlier.id)
        except NotFound:
            raise ApplianceError(
                f"{packed.source.name}: supersedes.id: no climb {earlier.id} has been admitted"
            ) from None
    if not (signed.sealed and (dataset := signed.sealed.dataset)) or signed.sealed.reuse:
        return
    if climb_id := spender_of(client, dataset):
        raise Refusal(
            Code.SEALED_SET_ALREADY_USED,
            f"sealed.dataset: {dataset.name} was spent on the climb {climb_id}; "
            "store a fresh set. With `reuse = true`, a further look gives figures and confirms nothing",
        )


def submit_pack(
    client: Client, packed: Pack, id: str | None, submitter: str, progress: Progress | None = None
) -> str:
    """Queue a packed plan, and return the climb's id."""
    _check_history(client, packed)
    return client.submit(
        packed.signed.candidate_route,
        kind="climb",
        id=id,
        text=packed.signed.hypothesis,
        input=Selection.assembled(packed.folder),
        submitter=submitter,
        progress=progress,
    )


def submit_plan(
    client: Client,
    path: Path,
    now: datetime,
    *,
    id: str | None = None,
    submitter: str = "",
    progress: Progress | None = None,
    within: Path | None = None,
    top: Path | None = None,
    tell: Tell = warn,
) -> tuple[str, SignedPlan]:
    """Read, pack and queue a plan. Returns the climb's id, and the plan as it will be signed.

    `within` and `top` are as for `PlanFolder.read`, and `tell` as for `pack`. No ignore file above `top` is
    read.
    """
    plan, identity = PlanFolder.read(path, within=within, top=top), client.identity()
    choose = partial(client.select, top=top)
    with pack(plan, identity.routes, identity.datasets, now, choose, tell) as packed:
        return submit_pack(client, packed, id, submitter, progress), packed.signed


def sealed_set_warnings(client: Client, climb_id: str, signed: SignedPlan) -> list[str]:
    """A warning for each other open climb that has this plan's sealed set."""
    if not (signed.sealed and (dataset := signed.sealed.dataset)):
        return []
    return [
        f"the open climb {other} also has the sealed set {dataset.name}, and whichever closes first "
        f"spends it; `appliance cancel {other}` ends that one and leaves the set unspent"
        for other in open_climbs_with(client, dataset)
        if other != climb_id
    ]
