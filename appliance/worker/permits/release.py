"""A release's receipt has one slot. It runs nothing, and publishes some of one job's held results."""

from functools import partial

from appliance.core.codes import Code, Refusal
from appliance.core.held import release_id
from appliance.core.job import Job
from appliance.core.receipt import Receipt, parse_receipt
from appliance.home.held import Lost, read_held
from appliance.home.room import require_room
from appliance.ledger.transaction import Spend
from appliance.trust.keygen import require_signers
from appliance.trust.root import TrustRoot
from appliance.worker.permits.slots import Copy, Permit, Presentation, Settlement, Site, Slot, Ticket
from appliance.worker.record.releasing import find_files


def _held_run(site: Site, receipt: Receipt) -> Spend:
    with site.ledger.reading() as transaction:
        spend = transaction.spend_of(receipt.job_id)
    if spend is None:
        raise Refusal(Code.NO_HELD_RESULTS, f"{receipt.job_id} has not run")
    return spend


def job_without_files(site: Site, permit: Permit, ticket: Ticket | None) -> Job:
    """A release has no queue entry, so this stands for it in the log. It belongs to the run's submitter."""
    receipt = permit.receipt
    return Job(
        schema_version=1,
        kind="release",
        id=release_id(receipt.nonce),
        route=receipt.job_id,
        submitter=_held_run(site, receipt).admission.submitter,
        files=[],
    )


def _check_enough_signers(permit: Permit, run: Spend, root: TrustRoot) -> None:
    """As many as the run's routes asked for then, or ask for now if that is more."""
    then = list(parse_receipt(run.receipt).receipt.routes.values())
    current = [root.routes[route.name] for route in then if route.name in root.routes]
    require_signers(len(permit.signers), max((route.signers for route in (*then, *current)), default=1))


def slot_for(site: Site, permit: Permit, presentation: Presentation, copy: Copy) -> Slot:
    receipt, home = permit.receipt, site.home
    confirm = partial(_check_enough_signers, permit, _held_run(site, receipt))
    confirm(permit.root)
    try:
        _, files = find_files(home, site.ledger, receipt)
        require_room(home.outbox, sum(file.size for file in files))
        for file in files:
            for _chunk in read_held(home.held_results(receipt.job_id), file):
                pass  # It is read only to be checked.
    except Lost as error:
        raise Refusal(Code.NO_HELD_RESULTS, f"{receipt.job_id}: {error}") from None
    # The recorder publishes the files, as it would after a crash.
    decided = Settlement(code=Code.RESULTS_RELEASED, detail="")
    return Slot(take=lambda transaction, moment: ("", {}), perform=lambda run: decided, confirm=confirm)
