"""A route: what the admin lets run."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from appliance.core.model import Digest, Integer, Model, Name, SchemaVersion, added_later

MAX_SIGNERS = 8
# Small enough that a receipt has room for two manifests and all its signatures.
MAX_MANIFEST_BYTES = 64 << 10
WORK_FOLDER = "/work"
# The one sandbox policy that runs. Earlier ones are only read, in records and in routes not yet pinned again.
POLICY_VERSION = 3
MAX_DATASETS = 32
MIN_MEMORY_BYTES = 16 << 20
MIN_DISK_BYTES = 64 << 20
PAGE_BYTES = 4096
# More than the kernel's memory for one file or folder in a tmpfs; and the share of a disk that has one inode.
MEMORY_BYTES_PER_FILE, DISK_BYTES_PER_FILE = 2048, 8192
# A name in the Container Device Interface, such as nvidia.com/gpu=0.
DEVICE_PATTERN = (
    r"^[A-Za-z][A-Za-z0-9_.-]{0,62}/[A-Za-z][A-Za-z0-9_.-]{0,62}=[A-Za-z0-9][A-Za-z0-9_.:-]{0,127}$"
)

Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
AbsolutePath = Annotated[str, Field(pattern=r"^/[^\x00]*$")]
_Bytes = Annotated[int, Field(ge=0, le=1 << 44)]


class Limits(Model):
    """What one run may use. Its files are held in memory, and count towards that, unless it has a disk."""

    wall_seconds: Annotated[int, Field(ge=1, le=30 * 86400)]
    memory_bytes: Annotated[_Bytes, Field(ge=MIN_MEMORY_BYTES)]
    cpu_millis: Annotated[int, Field(ge=10, le=1_024_000)]
    processes: Annotated[int, Field(ge=4, le=1 << 20)]
    output_bytes: Annotated[_Bytes, Field(ge=1)]
    output_files: Annotated[int, Field(ge=1, le=100_000)]
    tmp_bytes: Annotated[_Bytes, Field(ge=4096)]
    shm_bytes: _Bytes
    # Of /work, /output and /tmp together.
    disk_bytes: _Bytes = added_later(0)
    # From SIGTERM to SIGKILL.
    grace_seconds: Annotated[int, Field(ge=0, le=3600)] = added_later(0)

    @model_validator(mode="after")
    def _output_fits(self) -> Self:
        if 0 < self.disk_bytes < MIN_DISK_BYTES:
            raise ValueError(f"a disk must have at least {MIN_DISK_BYTES >> 20}m")
        if not self.disk_bytes and self.output_bytes >= self.memory_bytes:
            raise ValueError("the output limit must be below the memory limit, unless the route has a --disk")
        return self

    @property
    def room_for_inputs(self) -> int:
        """The most that the copy of a job's inputs in /work may take."""
        return self.disk_bytes * 3 // 4 or self.memory_bytes // 2

    def room_taken(self, sizes: Iterable[int], entries: int) -> int:
        """By files of these sizes, which with their folders are so many entries."""
        each = DISK_BYTES_PER_FILE if self.disk_bytes else MEMORY_BYTES_PER_FILE
        return sum(size + -size % PAGE_BYTES for size in sizes) + entries * each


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
    # A route has one data set here, or several, sorted by name, in `datasets`.
    dataset: DatasetPin | None = None
    datasets: Annotated[list[DatasetPin], Field(max_length=MAX_DATASETS)] = added_later([])
    device: Annotated[str, Field(pattern=DEVICE_PATTERN)] | None = added_later()
    runtime: Name
    limits: Limits
    signers: Annotated[int, Field(ge=1, le=MAX_SIGNERS)]
    policy_version: Integer

    @model_validator(mode="after")
    def _has_one_spelling(self) -> Self:
        names = [pin.name for pin in self.datasets]
        if names and (self.dataset or len(names) < 2 or names != sorted(set(names))):
            raise ValueError(
                "datasets: must list two or more, sorted by name, and stands in place of dataset"
            )
        return self

    @property
    def data_sets(self) -> list[DatasetPin]:
        """All of them, however many there are."""
        return [self.dataset] if self.dataset else self.datasets

    @property
    def is_private(self) -> bool:
        """Whether the results of its jobs are held."""
        return any(pin.private for pin in self.data_sets)

    @property
    def has_work_folder(self) -> bool:
        """Whether a job starts in a writable folder that has its inputs, and whose new files come back."""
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


def dataset_fields(pins: Iterable[DatasetPin]) -> dict[str, Any]:
    """The fields of a manifest that has these data sets."""
    ordered = sorted(set(pins), key=lambda pin: pin.name)
    return (
        {"dataset": ordered[0], "datasets": []}
        if len(ordered) == 1
        else {"dataset": None, "datasets": ordered}
    )


def share_a_device(first: str, second: str) -> bool:
    """One device may have several names, such as `0`, `0:1`, a UUID and `all`.

    So two of a kind are known to differ only if they are named alike, and with other numbers.
    """
    (kind, name), (other_kind, other_name) = first.split("=", 1), second.split("=", 1)
    forms = {re.sub("[0-9a-f]+", "0", each) for each in (name, other_name)}
    return kind == other_kind and (name == other_name or len(forms) > 1)


def differences(first: Any, second: Any, prefix: str = "") -> list[str]:
    """The dotted names of the fields in which two models or JSON objects differ."""
    first, second = (dict(value) if isinstance(value, Model) else value for value in (first, second))
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return [] if first == second else [prefix.rstrip(".")]
    keys = sorted(first.keys() | second.keys())
    return [name for key in keys for name in differences(first.get(key), second.get(key), f"{prefix}{key}.")]
