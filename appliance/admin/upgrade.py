"""Bringing a home that an earlier version served up to this one, and what that ends."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from appliance.admin.datasets import read_plan
from appliance.admin.routes import RouteOptions, pin, publish_routes, save_if_current, with_choices
from appliance.admin.stranding import open_receipts
from appliance.climb.signed_plan import VERSION
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.receipt import MAX_RECEIPT_BYTES, Receipt, parse_receipt
from appliance.core.route import POLICY_VERSION, WORK_FOLDER, Route
from appliance.home import guarded
from appliance.home.layout import Home
from appliance.home.tree import BadTree
from appliance.sandbox.pinning import IMAGES_WORK_FOLDER
from appliance.trust.root import read_route, route_files

# A record that is on its way to the outbox, or is damaged, must not hold up an upgrade.
_UNREADABLE = (ApplianceError, BadTree, FileNotFoundError, ValueError)


def outdated_routes(home: Home) -> Iterator[Route]:
    for path in route_files(home):
        with suppress(Refusal):
            if (route := read_route(path)).policy_version < POLICY_VERSION:
                yield route


def _has_outdated_route(receipt: Receipt) -> bool:
    return any(manifest.policy_version < POLICY_VERSION for manifest in receipt.routes.values())


def outdated(home: Home) -> Iterator[tuple[str, str]]:
    """By kind and name: each route to be pinned again, and each climb, grant and receipt that will end.

    It reads no ledger. Opening that would migrate it, perhaps under a worker of the earlier version.
    """
    yield from (("route", route.name) for route in outdated_routes(home))
    with suppress(*_UNREADABLE):
        for receipt in open_receipts(home):
            if _has_outdated_route(receipt) or (
                receipt.kind == "climb" and _has_outdated_plan(home, receipt)
            ):
                yield receipt.kind, receipt.job_id
    for name in guarded.names(home, home.inbox):
        with suppress(OSError, *_UNREADABLE):
            receipt = parse_receipt(guarded.read(home, home.inbox / name, MAX_RECEIPT_BYTES)).receipt
            if _has_outdated_route(receipt):
                yield "receipt", receipt.job_id


def _has_outdated_plan(home: Home, receipt: Receipt) -> bool:
    with suppress(*_UNREADABLE):
        return read_plan(home, home.job(receipt.job_id).input).schema_version < VERSION
    return False


def _pinned_again(home: Home, old: Route) -> Route:
    """The same image, argv and limits under this policy. Only what the policy itself gives is new."""
    options = with_choices(old, RouteOptions(old.image, None))
    limits = options.limits | {name: getattr(old.limits, name) for name in ("output_bytes", "tmp_bytes")}
    # Policy 1 mounted nothing there, so that route meant the image's own.
    is_images = old.policy_version == 1 and options.workdir == WORK_FOLDER
    new = pin(
        home,
        old.name,
        replace(options, limits=limits, workdir=IMAGES_WORK_FOLDER if is_images else options.workdir),
    )
    return new.model_copy(update={"image_ref": old.image_ref, "chosen": old.chosen})


def upgrade_routes(home: Home) -> Iterator[str]:
    """Pin each route of an earlier policy again, and yield a sentence about it.

    One that cannot be pinned stays as it is, runs nothing, and is tried again the next time.
    """
    routes = list(outdated_routes(home))
    for old in routes:
        try:
            if save_if_current(home, old, _pinned_again(home, old)):
                yield f"pinned the route {old.name} again, under sandbox policy {POLICY_VERSION}"
        except ApplianceError as error:
            yield f"the route {old.name} could not be pinned again, and so runs nothing: {error}"
    if routes:
        publish_routes(home)
