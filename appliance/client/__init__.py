"""One interface for agent, operator and anyone, over a home or over HTTP. Start with `connect`."""

from appliance.client.connecting import connect
from appliance.client.facade import Client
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
