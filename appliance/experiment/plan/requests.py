"""What to look at before a candidate or a request to close is queued."""

from appliance.client import Client, NotFound
from appliance.client.refused import is_lasting, never_opens, refused_words
from appliance.climb.signed_plan import VERSION
from appliance.core.codes import Code
from appliance.experiment.results.overview import closing_in, fetch_protocol


def check_can_open(client: Client, climb_id: str) -> list[str]:
    """Raises if this is a plan that no signature can open. Any other refusal of it comes as a warning."""
    try:
        state = client.state(climb_id)
        if state.admission:
            return []
        if (refusal := state.verdict) and is_lasting(refusal):
            raise never_opens(climb_id, refusal.code, refusal.detail)
        version = fetch_protocol(client, climb_id).schema_version
    except NotFound:
        return []  # The request itself is refused for that.
    if version != VERSION:
        detail = f"it is of version {version}, and only version {VERSION} runs"
        raise never_opens(climb_id, Code.SCHEMA_VERSION_NOT_ACCEPTED, detail)
    return [refused_words(climb_id, refusal)] if refusal else []


def find_closing(client: Client, climb_id: str) -> tuple[str | None, bool]:
    try:
        return closing_in(client.climb_records(climb_id))
    except NotFound:
        return None, False
