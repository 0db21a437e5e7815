"""An operator's "no", and whether the worker has recorded it."""

from appliance.approval.delivery import GRACE_SECONDS
from appliance.approval.terminal import tell
from appliance.client import ApplianceError, Client, Code, Refusal
from appliance.client.waiting import poll


def reject(client: Client, job_id: str, reason: str) -> bool:
    """Reject a request or its held results. Returns False if the rejection still waits in the inbox.

    Raises if there is nothing to reject, or if the job runs all the same.
    """
    before = client.state(job_id)
    client.reject(job_id, reason)
    if before.releases:
        tell(f"warning: what was released stays published, until the admin's `appliance prune {job_id}`")
    for _ in poll(GRACE_SECONDS):
        state = client.state(job_id)
        if state.admission and not before.admission:
            raise Refusal(
                Code.JOB_ALREADY_RUN,
                f"{job_id} was NOT rejected: its receipt came first",
                "`appliance cancel` stops a run",
            )
        if state.waits_for == "slot":
            raise ApplianceError(
                f"{job_id} was NOT rejected: its receipt came first; `appliance cancel` stops it"
            )
        if state.rejection != before.rejection or (state.verdict and state.verdict.code is Code.JOB_REJECTED):
            return True
    tell(
        *(f"Not recorded yet: {each}." for each in client.status().problems), "The rejection is in the inbox."
    )
    return False
