"""A job's receipt has one slot: run it."""

from appliance.core.codes import Code, Refusal
from appliance.sandbox.policy import most_inputs
from appliance.worker.permits.slots import Copy, Permit, Presentation, Run, Settlement, Site, Slot, Ticket


def job_without_files(site: Site, permit: Permit, ticket: Ticket | None) -> None:
    """A job is always copied from the queue."""


def slot_for(site: Site, permit: Permit, presentation: Presentation, copy: Copy) -> Slot:
    spec, job = site.routes.spec(permit.receipt.routes["job"]), copy.job
    if len(job.files) > (most := most_inputs(spec.manifest)):
        cause = f"it has {len(job.files)} files, and the route has memory for {most}"
        raise Refusal(Code.JOB_MALFORMED, cause, "pack them into one")

    is_held = spec.manifest.is_private

    def perform(run: Run) -> Settlement:
        outcome = run(spec, copy.input, job.text.encode(), site.home.results_of(job.id, held=is_held))
        return Settlement.of(outcome, presentation.arrived)

    return Slot(
        take=lambda transaction, moment: ("", {}), perform=perform, first_sandbox=spec, is_held=is_held
    )
