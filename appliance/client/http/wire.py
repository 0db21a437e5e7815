"""What the HTTP transport and the gateway say to each other, beyond the formats that a home already has."""

from typing import Annotated, Self

from pydantic import Field

from appliance.client.views import (
    MAX_NOTE_CHARACTERS,
    AnyVerdict,
    ClimbOutline,
    GrantState,
    JobRow,
    JobState,
    Pending,
    PublishedFile,
)
from appliance.core.codes import Code
from appliance.core.model import Model, Name
from appliance.core.verdict import Admission

API = "/api/v1"
# On the part of an uploaded file: its modification time, in whole seconds since 1970.
MTIME_HEADER = "Mtime"
MAX_HOLD_SECONDS = 60
MAX_PROOFS = 400
MAX_JOB_ROWS = 1000


class Problem(Model):
    """The body of every error. `code` is set when one of the appliance's own rules refused."""

    detail: str
    code: Code | None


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


class JobRows(Model):
    jobs: list[JobRow]


class FileList(Model):
    files: list[PublishedFile]


class Proof(Model):
    """The hashes of an RFC 6962 proof, in hex."""

    hashes: list[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]]

    @classmethod
    def of(cls, nodes: list[bytes]) -> Self:
        return cls(hashes=[node.hex() for node in nodes])

    @property
    def nodes(self) -> list[bytes]:
        return list(map(bytes.fromhex, self.hashes))


class ProofList(Model):
    proofs: list[Proof]
