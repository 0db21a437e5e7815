"""What a sandbox is made for, what is put into it, and what comes of that."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from appliance.core.codes import Code, Unavailable
from appliance.core.route import Manifest
from appliance.core.verdict import Output, OutputLimit


class Lost(Exception):
    """How a launched job ended cannot be learned."""


class Handover(Exception):
    """A run is left as it is, with no verdict, for another worker or for this one's next start."""


@dataclass(frozen=True)
class Spec:
    """What a sandbox is made for. It holds nothing of any job."""

    manifest: Manifest
    # Read-only folders, by their paths in the sandbox.
    data: Mapping[str, Path] = field(default_factory=dict)
    has_answers: bool = False
    # False for one that must exist only while it is used, such as one that sees a sealed set.
    may_wait: bool = True

    @property
    def is_pooled(self) -> bool:
        """A parked sandbox would keep its device from every other job."""
        return self.may_wait and not self.manifest.device

    @cached_property
    def key(self) -> object:
        # Sorted: a route's file and a receipt list the same variables in different orders.
        return json.dumps(self.manifest.model_dump(), sort_keys=True), *self.data.items(), self.has_answers


def _give_up(fault: Unavailable) -> None:
    raise Lost(str(fault))


@dataclass(frozen=True)
class Work:
    """What is put into a sandbox on launch. Its folders must be on the sandbox folder's file system."""

    # For the log, and for the container's name.
    job_id: str
    input: Path
    text: bytes
    wall_seconds: int
    results: Path
    # Asked several times a second. It may raise `Handover`.
    cancelled: Callable[[], bool] = lambda: False
    # Told, again and again, of a fault that the run is waiting out. It may raise `Handover`.
    stalled: Callable[[Unavailable], None] = _give_up
    answers: Path | None = None
    # Where the job's files go, if not beside its streams in `results`. Unfinished ones then go nowhere.
    output: Path | None = None
    # Whether its small files are copied to `results` while it runs.
    is_mirrored: bool = False


@dataclass(frozen=True)
class Outcome:
    code: Code
    detail: str
    exit_code: int | None = None
    wall_seconds: float | None = None
    outputs: list[Output] = field(default_factory=list)
    # On the monotonic clock, if this process launched it.
    launched_at: float | None = None
    output_limit: OutputLimit | None = None

    # Whether its sandbox vanished, or gave up waiting for a worker. A job can bring about neither.
    was_cut_off: bool = False
