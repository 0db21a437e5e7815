"""A job's receipt has one slot: run it."""

from appliance.core.receipt import Receipt
from appliance.ledger.transaction import Spend
from appliance.worker.permits.slots import Copy, Permit, Presentation, Run, Settlement, Site, Slot, Ticket
from appliance.worker.routes import check_inputs_fit


def job_without_files(site: Site, permit: Permit, ticket: Ticket | None) -> None:
    """A job is always copied from the queue."""


def slot_for(site: Site, permit: Permit, presentation: Presentation, copy: Copy) -> Slot:
    manifest = permit.receipt.routes["job"]
    check_inputs_fit(manifest, copy.input)
    return _slot(site, permit.receipt, copy, presentation.arrived, is_held=manifest.is_private)


def resumed_slot(site: Site, receipt: Receipt, spend: Spend, copy: Copy) -> Slot:
    return _slot(site, receipt, copy, 0, is_held=spend.admission.held)


def _slot(site: Site, receipt: Receipt, copy: Copy, arrived: float, *, is_held: bool) -> Slot:
    spec, job = site.routes.spec(receipt.routes["job"]), copy.job

    def perform(run: Run) -> Settlement:
        results = site.home.results_of(job.id, held=is_held)
        return Settlement.of(run("job", spec, copy.input, job.text.encode(), results), arrived)

    return Slot(
        take=lambda transaction, moment: ("", {}), perform=perform, first_sandbox=spec, is_held=is_held
    )
