"""Wait for the worker's answer to a cancellation."""

from appliance.client.base import Client, poll
from appliance.client.views import TimedOut
from appliance.core.codes import Code, Refusal
from appliance.core.verdict import Verdict


def await_cancellation(client: Client, job_id: str, name: str, timeout: float) -> Verdict:
    """The verdict that records the cancellation `name`. Raises `Refusal` or `TimedOut` if there is none."""
    for _ in poll(timeout):
        if isinstance(verdict := client.answer(name), Verdict):
            if verdict.code in (Code.JOB_CANCELLED, Code.GRANT_REVOKED):
                return verdict
            raise Refusal(verdict.code, verdict.detail)
    raise TimedOut(
        f"no worker has recorded the cancellation of {job_id} after {timeout:g} seconds, so it may still "
        "run. `appliance status` says what is wrong, and the admin's `appliance cancel` is the sure one"
    )
