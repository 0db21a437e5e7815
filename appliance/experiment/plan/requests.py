from appliance.client import Client
from appliance.experiment.requests import check_can_open
from appliance.experiment.results.recorded import closing_id, has_ended, read_records

__all__ = ["check_can_open", "find_closing"]


def find_closing(client: Client, climb_id: str) -> tuple[str | None, bool]:
    records = read_records(client, climb_id)
    return closing_id(records), has_ended(records)
