"""A route: what the admin lets run."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from appliance.core.model import Digest, Integer, Model, Name, SchemaVersion, added_later

MAX_SIGNERS = 8
# Small enough that a receipt has room for two manifests and all its signatures.
MAX_MANIFEST_BYTES = 64 << 10
WORK_FOLDER = "/work"

Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
AbsolutePath = Annotated[str, Field(pattern=r"^/[^\x00]*$")]
_Bytes = Annotated[int, Field(ge=0, le=1 << 44)]


class Limits(Model):
    """What one run may use. `/tmp`, `/output` and `/dev/shm` are held in memory, and count towards it."""

    wall_seconds: Annotated[int, Field(ge=1, le=30 * 86400)]
    memory_bytes: Annotated[_Bytes, Field(ge=16 << 20)]
    cpu_millis: Annotated[int, Field(ge=10, le=1_024_000)]
    processes: Annotated[int, Field(ge=4, le=1 << 20)]
    output_bytes: Annotated[_Bytes, Field(ge=1)]
    output_files: Annotated[int, Field(ge=1, le=100_000)]
    tmp_bytes: Annotated[_Bytes, Field(ge=4096)]
    shm_bytes: _Bytes

    @model_validator(mode="after")
    def _output_fits(self) -> Self:
        if self.output_bytes >= self.memory_bytes:
            raise ValueError("the output limit must be below the memory limit: /output is held in memory")
        return self


class Pin(Model):
    """A file in the image, after following its links."""

    path: AbsolutePath
    digest: Digest


class DatasetPin(Model):
    name: Name
    digest: Digest
    # Whether the results of a run that can read it are held.
    private: bool = added_later(False)


class Manifest(Model):
    """Everything that decides what a run on this route does, apart from the job itself."""

    schema_version: SchemaVersion
    name: Name
    image: Digest
    platform: str
    argv: Annotated[list[Word], Field(min_length=1)]
    workdir: AbsolutePath
    env: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Word]
    interpreter: Pin
    script: Pin | None = None
    dataset: DatasetPin | None = None
    runtime: Name
    limits: Limits
    signers: Annotated[int, Field(ge=1, le=MAX_SIGNERS)]
    policy_version: Integer

    @property
    def is_private(self) -> bool:
        """Whether the results of its jobs are held."""
        return self.dataset is not None and self.dataset.private

    @property
    def has_work_folder(self) -> bool:
        """Whether a job starts in a writable folder that shows its inputs, and whose new files come back."""
        return self.policy_version >= 2 and self.workdir == WORK_FOLDER


class Route(Manifest):
    """`config/routes/NAME.toml`: a manifest, and what `route update` needs in order to pin it again."""

    image_ref: str
    # The fields that the admin set, such as `env.TZ`, as opposed to those copied from the image.
    chosen: list[str] = Field(default_factory=list)
    # Outside the manifest, so that giving or withdrawing it voids no receipt.
    allow_grants: bool = added_later(False)
    # The image's Python packages and their versions, as a help to agents. Nothing is decided by them.
    packages: dict[str, str] = added_later({})

    @property
    def manifest(self) -> Manifest:
        return Manifest(**{field: getattr(self, field) for field in Manifest.model_fields})


def differences(first: Any, second: Any, prefix: str = "") -> list[str]:
    """The dotted names of the fields in which two models or JSON objects differ."""
    first, second = (dict(value) if isinstance(value, Model) else value for value in (first, second))
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return [] if first == second else [prefix.rstrip(".")]
    keys = sorted(first.keys() | second.keys())
    return [name for key in keys for name in differences(first.get(key), second.get(key), f"{prefix}{key}.")]
