"""A climb's data sets, and the sandboxes that see them."""

from appliance.climb.scoring import DATA_FOLDERS, Role
from appliance.climb.signed_plan import SignedPlan
from appliance.core.receipt import Receipt
from appliance.core.route import DatasetPin
from appliance.sandbox.work import Spec
from appliance.worker.permits.slots import Site


def specs(
    site: Site, receipt: Receipt, signed_plan: SignedPlan, dataset: DatasetPin | None
) -> dict[Role, Spec]:
    """Of `dataset`, the candidate's sandbox sees only the inputs, and the scorer's only the labels."""
    found = {}
    for role, part in DATA_FOLDERS.items():
        folder = site.routes.datasets.folder(dataset.name) / part if dataset else None
        manifest = receipt.routes[role]
        folders = site.routes.data_folders(manifest, in_climb=True)
        if folder and (folder.is_dir() or not signed_plan.needs_no_data):
            folders["/data"] = folder
        found[role] = Spec(manifest, folders, role == "scorer", may_wait=dataset == signed_plan.dataset)
    return found


def check(site: Site, pin: DatasetPin, *, sealed: bool) -> str:
    """Refuse unless every file is stored as it was signed for. Returns the set's private digest."""
    return site.routes.datasets.check(pin, sealed=sealed).content


def check_open_set(site: Site, signed_plan: SignedPlan, *, quickly: bool = False) -> None:
    if signed_plan.dataset:
        site.routes.datasets.check(signed_plan.dataset, sealed=False, quickly=quickly)


def for_closing(signed_plan: SignedPlan) -> DatasetPin | None:
    """What the sealed runs see. Where the scorer makes the items, that is the open set."""
    assert signed_plan.sealed
    return signed_plan.sealed.dataset or signed_plan.dataset
