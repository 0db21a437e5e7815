"""What this version will end in a home that an earlier one served.

It reads only the outbox. Opening the ledger would migrate it, perhaps under a worker of that version.
"""

from collections.abc import Iterator
from contextlib import suppress

from appliance.admin.datasets import read_plan
from appliance.climb.signed_plan import VERSION
from appliance.core.model import is_name
from appliance.home import guarded
from appliance.home.layout import Home
from appliance.home.tree import BadTree


def outdated_climbs(home: Home) -> Iterator[str]:
    """The open climbs whose plans are of a version that this one does not run."""
    for climb_id in filter(is_name, guarded.names(home, home.climbs)):
        # A plan that is still on its way to the outbox, or is damaged, must not hold up an upgrade.
        with suppress(BadTree, FileNotFoundError, ValueError):
            is_open = not home.climb_attestation(climb_id).exists()
            if is_open and read_plan(home, home.job(climb_id).input).schema_version < VERSION:
                yield climb_id
