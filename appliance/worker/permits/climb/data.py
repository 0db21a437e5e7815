"""A climb's data sets, and the sandboxes that see them."""

from appliance.climb.protocol import Protocol, Sealed
from appliance.climb.scoring import DATA_FOLDERS, Role
from appliance.core.codes import Code, Refusal
from appliance.core.receipt import Receipt
from appliance.core.route import DatasetPin
from appliance.ledger.transaction import Transaction
from appliance.sandbox.runner import Spec
from appliance.worker.permits.climb import store
from appliance.worker.permits.slots import Site


def specs(site: Site, receipt: Receipt, protocol: Protocol, dataset: DatasetPin | None) -> dict[Role, Spec]:
    """The candidate's sandbox sees only the inputs, and the scorer's only the labels."""
    found = {}
    for role, part in DATA_FOLDERS.items():
        folder = site.routes.datasets.folder(dataset.name) / part if dataset else None
        if protocol.exact and folder and not folder.is_dir():
            folder = None
        found[role] = Spec(receipt.routes[role], folder, role == "scorer", pooled=dataset == protocol.dataset)
    return found


def check_open_set(site: Site, protocol: Protocol) -> None:
    if protocol.dataset:
        site.routes.datasets.check(protocol.dataset, sealed=False)


def check_sealed_set(site: Site, sealed: Sealed) -> str:
    """Refuse unless it is stored as it was signed for. Returns its private digest."""
    return site.routes.datasets.check(sealed.dataset, sealed=True).content


def next_look(transaction: Transaction, sealed: Sealed, content: str) -> int:
    """Which use of a sealed set the next would be, if the plan may have it."""
    earlier = store.looks_at(transaction, content)
    if earlier and not sealed.reuse:
        raise Refusal(
            Code.SEALED_SET_ALREADY_USED,
            f"the sealed set {sealed.dataset.name} has been used; add a fresh one, "
            "or declare a further look in the plan with `reuse = true`",
        )
    return earlier + 1
