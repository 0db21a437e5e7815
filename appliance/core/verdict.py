"""The log's records about jobs: an admission for each spend, and a verdict for each outcome."""

from typing import Annotated, Literal

from pydantic import Field

from appliance.core.canonical import digest_value
from appliance.core.codes import SUCCESSES, Code
from appliance.core.job import JobKind
from appliance.core.model import Digest, Model, Name, Nonce, SchemaVersion, Time, added_later

# What a run had too much of: printed bytes, bytes in files, files, or depth or length in a path.
OutputLimit = Literal["streams", "bytes", "files", "path"]


class Record(Model):
    """One line of the log. Its RFC 8785 form is a leaf of the Merkle tree."""

    schema_version: int = 1
    kind: str
    # None for a refusal that is kept outside the Merkle log.
    log_index: int | None = None
    time: Time
    audience: str | None


class Signer(Model):
    """A key whose signature `ssh-keygen` verified. For a certificate it is the certified key."""

    principal: str
    key_type: str
    fingerprint: str


class Output(Model):
    """`stdout`, `stderr`, `output/PATH` or, for a file that may be incomplete, `unfinished/PATH`."""

    path: str
    digest: Digest
    size: int
    executable: bool = added_later(False)


class HeldFile(Output):
    """One of a run's held results. Until it is released, nobody but a reader knows any of its fields."""

    salt: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]

    @property
    def commitment(self) -> str:
        """A digest that binds the file's path and bytes, and from which neither can be guessed."""
        return digest_value({"schema_version": 1, **self.model_dump()})


class Released(Model):
    """The files that one release has published in the folder of the job `job_id`."""

    job_id: Name
    files: list[HeldFile]


class Commitment(Model):
    """What an attempt is, fixed before it is scored."""

    method: str
    samples: str
    gauges: str


class Baseline(Model):
    """A climb's first leader: its score and gauges on the open set, and those of each run behind them."""

    score: float
    gauges: dict[str, float]
    runs: list[dict[str, float]]
    # The runs that a fault of the appliance cut short, and that were made again.
    replaced: int


class UnderGrant(Model):
    """The grant whose slot a job spent. `holder` is the fingerprint of the key that signed for the job."""

    id: Name
    slot: int
    holder: str
    read_by_a_person: Literal[False] = False


class Admission(Record):
    """The spend of one slot: a receipt's own, a grant's job, or a climb's attempt or closing."""

    kind: Literal["admission"] = "admission"
    job_kind: JobKind
    job_id: Name
    job_digest: Digest
    route: Name
    submitter: str
    nonce: Nonce
    receipt_name: str
    receipt_digest: Digest
    signers: list[Signer]
    worker: str
    climb_id: Name | None = None
    attempt: int | None = None
    digests: Commitment | None = None
    grant: UnderGrant | None = added_later()
    # In base64. It is over the `HolderStatement` that this record's own fields make.
    holder_signature: str | None = added_later()
    # Whether the run can read private data, so that whatever it prints or writes is held.
    held: bool = added_later(False)
    # For a run of a comparison: the opening, attempt or closing that waits for it.
    run_for: Name | None = added_later()


class Verdict(Record):
    """The answer to a receipt. Until a signature is verified, it names no job."""

    kind: Literal["verdict", "attempt", "closing"] = "verdict"
    code: Code
    step: int
    detail: str
    receipt_name: str | None
    job_id: Name | None = None
    job_digest: Digest | None = None
    nonce: Nonce | None = None
    signers: list[Signer] | None = None
    # The admission that this verdict settles. None means that nothing was spent.
    admission_index: int | None = None
    exit_code: int | None = None
    wall_seconds: float | None = None
    start_seconds: float | None = None
    outputs: list[Output] | None = None
    grant: UnderGrant | None = added_later()
    # A held run has no exit code, seconds or outputs here. `commitments` is the digest of its `Commitments`.
    held: bool = added_later(False)
    commitments: Digest | None = added_later()
    # In the verdict on a release.
    released: Released | None = added_later()
    # In the verdict that opens a climb whose plan has a baseline.
    baseline: Baseline | None = added_later()
    # What to do about it. `detail` ends with these words.
    next_step: str | None = added_later()
    # With EXECUTION_OUTPUT_LIMIT, unless the run is held.
    output_limit: OutputLimit | None = added_later()

    @property
    def cause(self) -> str:
        """`detail` without the next step."""
        return self.detail.removesuffix(f"; {self.next_step}") if self.next_step else self.detail

    @property
    def ok(self) -> bool:
        return self.code in SUCCESSES


class Restoration(Record):
    """The ledger was restored from a backup: what happened after `backup_time` is not in it."""

    kind: Literal["restoration"] = "restoration"
    previous_audience: str
    backup_time: Time
    detail: str


class Rejection(Model):
    """`inbox/NAME.rejection`: an operator's "no". It is unsigned, so it blocks no later receipt."""

    schema_version: int = 1
    job_id: Name
    reason: str


class Cancellation(Model):
    """`inbox/NAME.cancellation`: an unsigned request to stop a job or revoke a grant. `by` is a name."""

    schema_version: SchemaVersion = 1
    job_id: Name
    by: Name
