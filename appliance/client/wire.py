"""What `HttpClient` and the gateway say to each other, beyond the formats that a home already has."""

from typing import Annotated

from pydantic import Field

from appliance.client.views import (
    MAX_NOTE_CHARACTERS,
    AnyVerdict,
    ClimbOutline,
    GrantState,
    JobState,
    Pending,
    PublishedFile,
)
from appliance.core.codes import Code
from appliance.core.model import Model, Name, Time, added_later
from appliance.core.verdict import Admission

API = "/api/v1"
MAX_HOLD_SECONDS = 60


class Problem(Model):
    """The body of every error. `code` is set when one of the appliance's own rules refused."""

    detail: str
    code: Code | None


class Bearer(Model):
    """Whose token made the request. `name` is the submitter of all that it queues."""

    name: Name
    role: str
    # The routes on which it may submit. None listed means all.
    routes: list[Name] = added_later([])
    expires_at: Time | None = added_later()


class Queued(Model):
    id: Name


class Dropped(Model):
    receipt_name: str


class Answer(Model):
    """What became of a receipt or a cancellation. Both are null until the worker has looked at it."""

    admission: Admission | None = None
    verdict: AnyVerdict | None = None


class Reason(Model):
    reason: str


class LastApproved(Model):
    job_id: Name | None


class PendingList(Model):
    pending: list[Pending]


class VerdictList(Model):
    verdicts: list[AnyVerdict]


class GrantList(Model):
    grants: list[GrantState]


class ClimbList(Model):
    climbs: list[ClimbOutline]


class Notes(Model):
    """By the id of the attempt."""

    notes: dict[str, Annotated[str, Field(max_length=MAX_NOTE_CHARACTERS)]]


class JobList(Model):
    jobs: list[JobState]


class FileList(Model):
    files: list[PublishedFile]


class Proof(Model):
    """The hashes of an RFC 6962 proof, in hex."""

    hashes: list[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]]
