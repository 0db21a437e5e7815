"""What a changed or removed route leaves unable to run."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from appliance.admin.datasets import queued_requests, read_plan
from appliance.core.codes import Code
from appliance.core.job import Request
from appliance.core.published import Identity
from appliance.core.receipt import Receipt
from appliance.core.route import Manifest
from appliance.home import guarded
from appliance.home.clock import now
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.permits import open_permits
from appliance.home.published import standing_refusal
from appliance.home.tree import BadTree

# Is told a change's consequences, one sentence each, and raises to prevent it.
Confirm = Callable[[list[str]], None]

_MOST_NAMED = 20


def open_receipts(home: Home) -> list[Receipt]:
    """The receipts of the open climbs and grants."""
    if not home.identity.exists():
        return []
    audience = Identity.read(home.identity.read_bytes()).audience
    return [receipt for receipt in open_permits(home, audience, now()) if receipt.audience == audience]


def describe_stranded(receipt: Receipt) -> str:
    if receipt.kind == "climb":
        fate = "it takes no more attempts, and closing it confirms nothing"
    else:
        fate = "it runs no more jobs unless this change is undone; `appliance cancel` ends it for good"
    return f"{receipt.kind} {receipt.job_id}: {fate}"


def change_consequences(home: Home, old: Manifest, new: Manifest) -> list[str]:
    """A sentence for each open climb and grant that was signed for `old`, and cannot run on `new`."""
    receipts = open_receipts(home) if new != old else []
    return [describe_stranded(receipt) for receipt in receipts if old in receipt.routes.values()]


def removal_consequences(home: Home, route: str) -> list[str]:
    """A sentence for each open climb and grant on a route, and one for the requests that wait for it."""
    said = [
        describe_stranded(receipt)
        for receipt in open_receipts(home)
        if any(manifest.name == route for manifest in receipt.routes.values())
    ]
    waiting = [request.id for request in queued_requests(home) if route in _routes_of(home, request)]
    # A receipt overturns a rejection, and its file's name need not say whose it is.
    if not any(name.endswith(".receipt") for name in guarded.names(home, home.inbox)):
        waiting = [job_id for job_id in waiting if not _was_rejected(home, job_id)]
    if waiting:
        more = f" and {len(waiting) - _MOST_NAMED} more" if len(waiting) > _MOST_NAMED else ""
        said.append(f"these queued requests can no longer run: {', '.join(waiting[:_MOST_NAMED])}{more}")
    return said


def _was_rejected(home: Home, job_id: str) -> bool:
    with suppress(Damaged):
        return (refusal := standing_refusal(home, job_id)) is not None and refusal.code is Code.JOB_REJECTED
    return False


def _routes_of(home: Home, request: Request) -> Iterator[str]:
    """A candidate or a request to close names a climb, and no route."""
    if request.kind in ("job", "grant", "climb"):
        yield request.route
    if request.kind == "climb":
        with suppress(BadTree, FileNotFoundError, ValueError):
            yield read_plan(home, home.queue / request.id / "input").scorer_route
