"""All that the appliance asks of whatever runs its containers. Any call may raise `Unavailable`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from appliance.core.route import Pin
from appliance.sandbox.work import Spec

SANDBOX_LABEL = "appliance.sandbox"
TIMEOUT_SECONDS = 20


class Broken(Exception):
    """The connection to a container has ended. The container may well live on."""


class Connection(Protocol):
    """The stdin and stdout of a container's first process. `send` and `receive` raise `Broken`."""

    def send(self, data: bytes) -> None: ...

    def receive(self, timeout: float) -> bytes:
        """What has arrived, which is nothing if nothing comes for `timeout` seconds."""

    def close(self) -> None: ...


class Container(Protocol):
    """One sandbox's container, whether this process starts it or an earlier one did."""

    def start(self, spec: Spec) -> Connection:
        """Raises `Refusal` if this engine can never give the route its sandbox."""

    def departures(self, *, shows_filter: bool) -> list[str]:
        """How it differs now from what `start` asked for. `shows_filter` is what its supervisor found."""

    def attach(self) -> Connection | None:
        """A new connection, or None if it is no longer running."""

    def was_out_of_memory(self) -> bool:
        """Whether the whole of it was killed for lack of memory."""

    def show_job(self, job_id: str) -> None:
        """Let whoever lists the engine's containers see which job it runs."""

    def free_device(self) -> None:
        """Its job is dead, so another may have its device."""

    def remove(self) -> None:
        """Leave nothing on the engine. Its folder stays, and it can be started afresh on the same disk."""


class ImageFiles(Protocol):
    """An image's files, read without running it."""

    def exists(self, path: str) -> bool: ...

    def is_link(self, path: str) -> bool: ...

    def pin(self, path: str, *, executable: bool) -> Pin | None:
        """The regular file that `path` leads to, if the image holds one that a job would see."""


@dataclass(frozen=True)
class Image:
    id: str
    platform: str
    env: dict[str, str]
    workdir: str


@dataclass(frozen=True)
class Part:
    """A container or anything else that the engine keeps for a sandbox."""

    labels: Mapping[str, str]
    remove: Callable[[], None]


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "warn", "FAIL"]
    text: str


class Backend(Protocol):
    # The engine

    def ping(self) -> None: ...

    def watch(self) -> Callable[[], bool]:
        """Returns a test of whether the engine has stopped or restarted since now."""

    def host_path(self, path: Path) -> str:
        """Where the engine's host has one of this process's files."""

    def memory_bytes(self) -> int: ...

    def examine(self) -> Iterator[Finding]:
        """What `doctor` says of the engine. The first finding is "ok" if it can run anything."""

    # Sandboxes

    def container(self, folder: Path, labels: Mapping[str, str]) -> Container:
        """That of the sandbox whose files are in `folder`, which is named for its id. It asks nothing yet."""

    def parts(self, labels: Mapping[str, str]) -> list[Part]:
        """All that carries these labels, in an order in which it can be removed."""

    def devices_in_use(self) -> dict[str, str]:
        """By sandbox, of any appliance on the engine: the device that it has."""

    # Images

    def image(self, reference: str) -> Image:
        """Refuses with `IMAGE_NOT_PRESENT`."""

    def image_ids(self) -> set[str]: ...

    def image_files(self, image: str, labels: Mapping[str, str]) -> AbstractContextManager[ImageFiles]: ...

    def held_images(self, holder: str) -> set[str]: ...

    def hold_image(self, holder: str, image: str) -> bool:
        """Keep a rebuild or a prune from deleting it. Returns whether the engine has it."""

    def let_go_of_image(self, holder: str, image: str) -> None: ...

    def build_image(
        self, tag: str, base: str, pip: Sequence[str], apt: Sequence[str], on_line: Callable[[str], object]
    ) -> None:
        """Add packages to the image whose ID is `base`. `on_line` gets what their installers print."""


def open_backend(timeout: int = TIMEOUT_SECONDS) -> Backend:
    """It connects on first use, so that a worker can start, and say so, while the engine is down."""
    from appliance.sandbox.docker import Docker

    return Docker(timeout)
