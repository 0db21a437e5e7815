"""One interface for agent, operator and anyone, over a home or over HTTP. Start with `connect`."""

import os
from pathlib import Path

from appliance.client.base import Client
from appliance.client.grants import GrantRequest
from appliance.client.selection import Selection, SubmitWarning
from appliance.client.views import GrantState, IdTaken, JobState, NotFound, Pending, Status, TimedOut
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.verdict import Verdict

__all__ = [
    "ApplianceError",
    "Client",
    "Code",
    "GrantRequest",
    "GrantState",
    "IdTaken",
    "JobState",
    "NotFound",
    "Pending",
    "Refusal",
    "Selection",
    "Status",
    "SubmitWarning",
    "TimedOut",
    "Verdict",
    "connect",
]


def connect(home: Path | str | None = None, url: str | None = None, token: str | None = None) -> Client:
    """A client for the home at `home`, or for the gateway at `url`.

    With neither it uses `APPLIANCE_URL`, else `APPLIANCE_HOME`. `token` defaults to `APPLIANCE_TOKEN`.
    """
    if home and url:
        raise ApplianceError("give a home or a URL, not both")
    if not home and (url := url or os.environ.get("APPLIANCE_URL")):
        from appliance.client.http import HttpClient

        return HttpClient(url, token or os.environ.get("APPLIANCE_TOKEN"))
    if home := home or os.environ.get("APPLIANCE_HOME"):
        from appliance.client.home import HomeClient

        return HomeClient(Path(home))
    raise ApplianceError(
        "no appliance is named: give --home or --url, or set APPLIANCE_HOME or APPLIANCE_URL"
    )
