"""The admin's part of `climb start`: what may be stored, and storing it."""

import itertools
import re
from collections.abc import Container, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from appliance.client import Client
from appliance.core.codes import ApplianceError
from appliance.core.published import Identity
from appliance.experiment.plan.folder import LocalSet, PlanFolder, blaming_plan, is_inside
from appliance.experiment.plan.packing import Tell, pack
from appliance.experiment.templates import ROUTE, is_made_up


class Admin(Protocol):
    """The admin's commands that `climb start` needs."""

    def add_route(self, name: str) -> None:
        """Add the templates' route under this name."""

    def add_dataset(self, name: str, folder: Path, *, sealed: bool, public: bool) -> None:
        """Store a data set, unless the name has these files already. Raises if it has others."""


def check_storable(plan: PlanFolder, identity: Identity, key: Path) -> None:
    """Raise unless every data set is stored or can be, with no secret copied and no privacy changed."""
    with blaming_plan(plan.path):
        for data in plan.datasets:
            _check_folder(plan, data, identity)
        _check_secrets(plan, key)
        check_privacy(plan, identity)


def _check_folder(plan: PlanFolder, data: LocalSet, identity: Identity) -> None:
    if not data.folder and data.name not in identity.datasets:
        raise ValueError(
            f"{data.field}: there is no folder {plan.path.parent / data.option} to store as {data.name}; "
            f"see --{data.option}"
        )
    if data.folder and not data.is_given and not is_inside(data.folder, plan.path.parent):
        raise ValueError(
            f"{data.field}: {data.folder} leads out of the plan's folder; to store it, give --{data.option}"
        )


def _check_secrets(plan: PlanFolder, key: Path) -> None:
    """Someone else may have written the plan, and what it names is copied before any review."""
    stored = {data.field: data.folder for data in plan.datasets if data.folder}
    for field, folder in (plan.programs | stored).items():
        if is_inside(key, folder):
            raise ValueError(f"{field}: {folder} holds your key, which would be copied; move the key")
    for field, folder in plan.programs.items():
        if any(is_inside(folder, data) for data in stored.values()):
            raise ValueError(f"{field}: {folder} is in a data set, and any agent can read a plan's files")


def check_privacy(plan: PlanFolder, identity: Identity) -> None:
    """Raises ValueError unless the open set is, or would be stored, just as private as the plan says."""
    if not (data := plan.open_set):
        return
    written, stored = plan.written, identity.datasets.get(data.name)
    if stored and not (stored.private or written.public):
        raise ValueError(
            f"public: the data set {data.name} is stored as public, and the plan does not say so. Say "
            f"`public = true`; or, to hold what candidates print, run "
            f"`appliance dataset update {data.name} --private`"
        )
    if stored.private if stored else not written.public:
        if conflict := written.conflict_with_private_data():
            raise ValueError(conflict)
    elif not stored and written.made_up and data.folder and not is_made_up(data.folder, written.made_up):
        raise ValueError(
            f"public: {data.folder} is not the made-up data that `climb init` wrote. To keep it private, "
            "remove the lines `public` and `made_up`. If it is no secret, remove only `made_up`"
        )


def provide(client: Client, admin: Admin, plan: PlanFolder, tell: Tell) -> Iterator[str]:
    """Add the route and the data sets that the appliance lacks, and yield a sentence for each one added.

    A taken name is refused before anything is changed, and a wrong plan before any data is stored.
    """
    identity, written = client.identity(), plan.written
    new = [data for data in plan.datasets if data.name not in identity.datasets]
    for data in plan.datasets:
        if data not in new:
            _store(client, admin, plan, data, public=not identity.datasets[data.name].private)
            source = f"from {data.folder}" if data.folder else "and there is no folder to compare it with"
            tell(f"the data set {data.name} is already stored, {source}")
    if ROUTE in (written.candidate_route, written.scorer_route) and ROUTE not in identity.routes:
        admin.add_route(ROUTE)
        yield f"added the route {ROUTE}"
        identity = client.identity()
    if not new:
        return
    is_public = {data: bool(written.public) and not data.sealed for data in new}
    datasets = identity.datasets | {data.name: data.as_if_stored(private=not is_public[data]) for data in new}
    with pack(plan, identity.routes, datasets, datetime.now(UTC), client.select):
        pass  # Packing checks the plan.
    for data in new:
        _store(client, admin, plan, data, public=is_public[data])
        sort = "sealed" if data.sealed else "public open" if is_public[data] else "private open"
        yield f"stored {data.folder} as the {sort} set {data.name}"


def _store(client: Client, admin: Admin, plan: PlanFolder, data: LocalSet, *, public: bool) -> None:
    try:
        if data.folder:
            admin.add_dataset(data.name, data.folder, sealed=data.sealed, public=public)
    except ApplianceError as error:
        message = f"{plan.path}: {data.field}: {data.folder} was not stored: {error}"
        if data.name in (taken := client.identity().datasets):
            message += (
                f"\nA stored set never changes. If you have changed {data.folder}, "
                f"{how_to_rename(plan, data, taken)}. Then run this command again."
            )
        raise ApplianceError(message) from None


def how_to_rename(plan: PlanFolder, data: LocalSet, taken: Container[str]) -> str:
    """The edit that gives a data set a name which is not taken."""
    stem = re.sub(r"-[0-9]{1,3}$", "", data.name)[:56]
    fresh = next(name for number in itertools.count(2) if (name := f"{stem}-{number}") not in taken)
    line = f'dataset = "{data.name}"{" under [sealed]" if data.sealed else ""}'
    return f'edit {plan.path}: replace {line} with dataset = "{fresh}"'
