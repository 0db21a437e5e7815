"""From `plan.toml` to a queued plan. Whatever would make the worker refuse it is refused here first."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from appliance.client import Client, NotFound, Selection
from appliance.client.selection import find_data_set, select, warn
from appliance.climb.records import ClosingVerdict
from appliance.climb.signed_plan import PLAN_FILE, SignedPlan, check_fit, find_dataset, read_signed_plan
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.entry import missing_scripts
from appliance.core.job import Job, Request, digest_files
from appliance.core.published import Identity
from appliance.core.route import DatasetPin, Manifest
from appliance.experiment.plan.planfile import PlanFile, find_folder, is_digest
from appliance.experiment.results.overview import fetch_protocol
from appliance.home.tree import BadTree, Progress, snapshot

Choose = Callable[[Path], Selection]


def _take(path: Path, field: str, place: str, route: Manifest | None, target: Path, choose: Choose) -> str:
    """The digest of a folder that the plan names, which is copied to `target`."""
    folder = find_folder(path, field, place)
    target.parent.mkdir(exist_ok=True)
    try:
        files = (selection := choose(folder)).snapshot(target)
    except BadTree as error:
        raise ValueError(f"{field}: {error}") from None
    if not files:
        raise ValueError(f"{field}: {folder} holds no file" + "".join(f". {n}" for n in selection.notes()))
    if find_data_set(selection):
        raise ValueError(f"{field}: {folder} holds a data set, and any agent can read a plan's files")
    if route and (missing := missing_scripts(route, {file.path for file in files})):
        raise ValueError(f"{field}: its route runs /input/{missing[0]}, but {folder} has no such file")
    return digest_files(files)


def pack(
    path: Path,
    identity: Identity,
    now: datetime,
    target: Path,
    within: Path | None = None,
    choose: Choose = select,
) -> SignedPlan:
    """Fill the folder `target` with the plan's input. Raises ValueError naming the line or the field."""
    written = PlanFile.load(path)
    for field, place in written.folders.items() if within else ():
        find_folder(path, field, place, within)

    def pin(field: str, name: str, is_sealed: bool) -> DatasetPin:
        return find_dataset(field, name, identity.datasets, sealed=is_sealed)

    def method(field: str, place: str) -> str:
        copy = target.joinpath(*field.removeprefix("sealed.").split("."))  # baseline/ or candidates/N/
        route = identity.routes.get(written.candidate_route)
        return place if is_digest(place) else _take(path, field, place, route, copy, choose)

    signed_plan = written.to_protocol(now, pin, method)
    check_fit(signed_plan, identity.routes, identity.datasets, now)
    _take(
        path, "scorer", written.scorer, identity.routes[signed_plan.scorer_route], target / "scorer", choose
    )
    (target / PLAN_FILE).write_bytes(signed_plan.to_bytes())
    request = Request(
        schema_version=1, id="plan", route=signed_plan.candidate_route, text=signed_plan.hypothesis
    )
    return read_signed_plan(Job.of(request, snapshot(target)), signed_plan.to_bytes())


def _check_history(client: Client, signed_plan: SignedPlan) -> None:
    if earlier := signed_plan.supersedes:
        try:
            client.climb_entries(earlier.id)
        except NotFound:
            raise ValueError(f"supersedes.id: no climb {earlier.id} has been admitted") from None
    if not (signed_plan.sealed and signed_plan.sealed.dataset) or signed_plan.sealed.reuse:
        return
    for closing in (ClosingVerdict.read(entry) for entry in client.entries() if b'"kind":"closing"' in entry):
        if not (closing.confirmation and closing.confirmation.look):
            continue
        try:
            spent = fetch_protocol(client, closing.climb_id).sealed
        except NotFound:
            continue  # Pruned. The worker has the last word.
        if spent and spent.dataset and spent.dataset.digest == signed_plan.sealed.dataset.digest:
            raise Refusal(
                Code.SEALED_SET_ALREADY_USED,
                f"sealed.dataset: {spent.dataset.name} was spent on the climb {closing.climb_id}; "
                "store a fresh set. With `reuse = true`, a further look gives figures and confirms nothing",
            )


def shared_set_warnings(client: Client, climb_id: str, signed_plan: SignedPlan) -> Iterator[str]:
    """One for each other open climb that has this plan's sealed set."""
    if not (signed_plan.sealed and signed_plan.sealed.dataset):
        return
    ours, others = signed_plan.sealed.dataset, []
    with suppress(ApplianceError):  # A gateway of the first release lists no climbs.
        others = [each.id for each in client.climbs() if each.opening and not each.closing]
    for other in others:
        with suppress(ApplianceError):  # `climb list` tells of a plan that cannot be read.
            theirs = fetch_protocol(client, other).sealed
            if other != climb_id and theirs and theirs.dataset and theirs.dataset.digest == ours.digest:
                yield (
                    f"the open climb {other} also has the sealed set {ours.name}, and whichever closes first "
                    f"spends it; `appliance cancel {other}` ends that one and leaves the set unspent"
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
    tell: Callable[[str], object] = warn,
) -> tuple[str, SignedPlan]:
    """Queue the plan in the file `path`. Returns the climb's id, and the plan as it will be signed.

    With `within`, every folder that the plan names must lie inside that one. `top` is as for
    `Client.select`, and `tell` gets each sentence about what is left out.
    """

    def choose(folder: Path) -> Selection:
        selection = client.select(folder, top=top)
        for sentence in selection.notes(os.path.relpath(folder, path.parent)):
            tell(sentence)
        return selection

    with tempfile.TemporaryDirectory(prefix="appliance-plan-") as folder:
        try:
            signed_plan = pack(path, client.identity(), now, Path(folder), within, choose)
            _check_history(client, signed_plan)
        except ValueError as error:
            raise ApplianceError(f"{path}: {error}") from None
        climb_id = client.submit(
            signed_plan.candidate_route,
            kind="climb",
            id=id,
            text=signed_plan.hypothesis,
            input=Selection.assembled(Path(folder)),
            submitter=submitter,
            progress=progress,
        )
    return climb_id, signed_plan
