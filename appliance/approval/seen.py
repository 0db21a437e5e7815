"""Which held results this user was last shown by a gateway.

People read or save results with one command, and sign with the next. Anyone can encrypt to a reader, so a
gateway could answer the first with a harmless forgery, and the second with the real thing.
"""

from appliance.client.base import Client
from appliance.client.grants import key_path
from appliance.core.canonical import digest_value
from appliance.core.codes import Code, Refusal


def require_same_as_before(client: Client, job_id: str, verdict_digest: str) -> None:
    """Refuse whenever a job's verdict is another than the last time, and remember this one."""
    if client.url is None:
        return
    note = key_path().with_name("shown") / digest_value([client.url, job_id]).removeprefix("sha256:")
    earlier = note.read_text() if note.exists() else verdict_digest
    note.parent.mkdir(0o700, parents=True, exist_ok=True)
    note.write_text(verdict_digest)
    if earlier != verdict_digest:
        raise Refusal(
            Code.RELEASE_NOT_BOUND_TO_THESE_RESULTS,
            f"these are NOT the results of {job_id} that you were shown before, so nothing was signed. "
            "If the appliance has since been restored or made anew, run this again and read them afresh. "
            "If not, the gateway has lied to you: tell the admin",
        )
