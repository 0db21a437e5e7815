"""Making a data set private or public."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from appliance.admin.access import republish
from appliance.admin.datasets import find_dataset, in_progress, plan_pins
from appliance.admin.routes import save_route
from appliance.admin.stranding import Confirm, describe_stranded, open_receipts
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.receipt import Receipt
from appliance.core.route import DatasetPin, Route, dataset_fields
from appliance.core.verdict import Admission
from appliance.home import guarded
from appliance.home.config import editing, with_room
from appliance.home.layout import Home
from appliance.trust.root import read_route, route_files


@dataclass
class Changed:
    was_private: bool
    # Those that were pinned again, which voids their receipts.
    routes: list[str] = field(default_factory=list)
    # Why a route could not be pinned again.
    faults: list[str] = field(default_factory=list)


def _is_stale(pins: Iterable[DatasetPin], name: str, private: bool) -> bool:
    return any(pin.name == name and pin.private != private for pin in pins)


def with_privacy(route: Route, name: str, private: bool) -> Route:
    """The same route, but for what it says of this data set's privacy."""
    pins = [
        pin.model_copy(update={"private": private}) if pin.name == name else pin for pin in route.data_sets
    ]
    return route.model_copy(update=dataset_fields(pins))


def stranded_by(home: Home, name: str, *, private: bool) -> list[Receipt]:
    """The open climbs and grants that can run nothing while the set has this privacy."""

    def is_stranded(receipt: Receipt) -> bool:
        pins = [pin for manifest in receipt.routes.values() for pin in manifest.data_sets]
        # A plan that was signed for a private set goes on, and holds its results, when the set is public.
        if private and receipt.kind == "climb":
            pins += plan_pins(home, home.job(receipt.job_id).input).values()
        return _is_stale(pins, name, private)

    return list(filter(is_stranded, open_receipts(home)))


def publishing(home: Home, name: str) -> Iterator[str]:
    """The runs in progress that can read a set, and were admitted with their results not held."""
    for job_id, is_climb, names in in_progress(home):
        can_read = not is_climb and (names is None or name in names)
        if can_read and not Admission.read(guarded.read(home, home.job(job_id).admission)).held:
            yield job_id


def set_privacy(home: Home, name: str, *, private: bool, confirm: Confirm = lambda _: None) -> Changed:
    """Change the stored set, and then each route that mounts it. After a crash, call it again.

    In between, the boundary refuses a route that says public of a private set, and holds the results of one
    that says private. Only making a set public asks `confirm`, which gets what would be stranded.
    """
    if not private and (stranded := stranded_by(home, name, private=False)):
        confirm(list(map(describe_stranded, stranded)))
    with editing(home):
        if (stored := find_dataset(home, name)).sealed:
            raise ApplianceError(f"{name} is sealed, so nothing that is made from it is published anyway")
        changed = Changed(stored.private)
        record = stored.model_copy(update={"private": private}).to_bytes()
        with_room(home, partial(guarded.write, home, home.datasets / name / "dataset.json", record))
        for path in route_files(home):
            try:
                route = read_route(path)
            except Refusal as refusal:
                changed.faults.append(refusal.detail)
                continue
            if _is_stale(route.data_sets, name, private):
                save_route(home, with_privacy(route, name, private))
                changed.routes.append(route.name)
    if not changed.faults:
        with_room(home, partial(republish, home))
    return changed
