"""Which held results this user was shown by a gateway.

People read or save results with one command, and sign with the next. Anyone can encrypt to a reader, so a
gateway could answer the first with a harmless forgery, and the second with the real thing.
"""

from appliance.client import Client
from appliance.client.login import config_folder
from appliance.core.canonical import digest_value
from appliance.core.codes import Code, Refusal
from appliance.home.files import write_atomic


def require_same_as_before(client: Client, job_id: str, verdict_digest: str) -> None:
    """Remember the first verdict that is shown of a job, and refuse any other, however often it is asked."""
    if client.url is None:
        return
    note = config_folder() / "shown" / digest_value([client.url, job_id]).removeprefix("sha256:")
    if not note.exists():
        note.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomic(note, verdict_digest.encode())
    if note.read_bytes() != verdict_digest.encode():
        raise Refusal(
            Code.RELEASE_NOT_BOUND_TO_THESE_RESULTS,
            f"these are NOT the results of {job_id} that you were shown before, so nothing was signed. "
            f"If the appliance has since been restored or made anew, delete {note} and read them afresh. "
            "If not, the gateway has lied to you: tell the admin",
        )
