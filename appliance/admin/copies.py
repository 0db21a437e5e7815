"""Taking the encrypted copies of held results away from a reader at once, whether or not a worker runs."""

from appliance.core.model import is_name
from appliance.home import guarded
from appliance.home.layout import Home


def discard_copies(home: Home) -> None:
    """A worker makes them again, for the readers that are left."""
    for job_id in filter(is_name, guarded.names(home, home.results)):
        # The draft goes first, so that it cannot become the copy in between.
        guarded.discard(home, home.job(job_id).encrypted_draft)
        guarded.discard(home, home.job(job_id).encrypted)
