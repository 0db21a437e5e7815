"""One sandbox: parked, checked, launched once, followed, and destroyed."""

import errno
import logging
import os
import posixpath
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from appliance.core.codes import Busy, Code, Refusal, Unavailable
from appliance.core.route import Manifest, share_a_device
from appliance.home.files import remove
from appliance.sandbox import disk, protocol
from appliance.sandbox.backend import SANDBOX_LABEL, TIMEOUT_SECONDS, Backend, Broken
from appliance.sandbox.following import Follower
from appliance.sandbox.link import Link
from appliance.sandbox.protocol import Channel, Hello, Request
from appliance.sandbox.results import Streams
from appliance.sandbox.work import Outcome, Spec, Work

log = logging.getLogger(__name__)


def require_free_device(backend: Backend, manifest: Manifest, besides: str = "") -> None:
    """Raise `Busy` if a sandbox, other than the one named, has the route's device."""
    if device := manifest.device:
        others = (used for sandbox, used in backend.devices_in_use().items() if sandbox != besides)
        if any(share_a_device(device, used) for used in others):
            raise Busy("engine", f"another job has the device {device}")


class Sandbox:
    link: Link

    def __init__(self, backend: Backend, spec: Spec, folder: Path, labels: Mapping[str, str]) -> None:
        """`folder` is named for its id, and the engine must be able to see it."""
        self.id, self.spec, self.folder, self.backend = folder.name, spec, folder, backend
        self.container = backend.container(folder, {**labels, SANDBOX_LABEL: self.id})
        self.link = Link(self.container, "")
        self._hello: Hello | None = None
        # Whether its job was lost sight of, and so may go on until the container is removed.
        self.may_still_run = False
        # Whether it is left as it is for another worker, and so must not be destroyed.
        self.is_handed_over = False
        # The job's id and the time of its launch, until the engine's list of containers shows it.
        self._unnamed: tuple[str, float] | None = None

    @classmethod
    def fresh(cls, backend: Backend, spec: Spec, parent: Path, labels: Mapping[str, str]) -> Self:
        return cls(backend, spec, parent / os.urandom(8).hex(), labels)

    def adopt(self, boot_id: str) -> None:
        """Stand for a sandbox that an earlier worker parked. It can be followed, and never launched."""
        self.link = Link(self.container, boot_id)

    def park(self) -> None:
        """Start the container, with empty folders, and give its supervisor the route's command."""
        manifest = self.spec.manifest
        self.folder.mkdir(parents=True)
        for name in ("input", "answers") if self.spec.has_answers else ("input",):
            (self.folder / name).mkdir()
            (self.folder / name).chmod(0o755)
        if manifest.limits.disk_bytes:
            disk.make_disk(self.folder, manifest.limits.disk_bytes)
            disk.check_can_reserve(self.folder)
        # A program finds its own libraries by the name that it was started with.
        program = posixpath.join(manifest.workdir, manifest.argv[0]) if "/" in manifest.argv[0] else "/"
        needed = {program: os.F_OK} | {
            pin.path: os.R_OK for pin in (manifest.interpreter, manifest.script) if pin
        }
        requests = [protocol.prepare(manifest), *(protocol.access(*each) for each in needed.items())]
        self._hello, answers = self._start(self.spec, requests)
        for path, body in zip([manifest.interpreter.path, *needed], answers, strict=True):
            if number := protocol.read_errno(body):
                raise _unstartable(manifest, path, number)

    def _start(self, spec: Spec, requests: list[Request]) -> tuple[Hello, list[bytes]]:
        channel, requests = Channel(self.container.start(spec)), [protocol.hello(), *requests]
        self.link = Link(self.container, "", channel)
        answers = []
        try:
            channel.send(*requests)
            for request in requests:
                if (body := channel.answer(request, TIMEOUT_SECONDS)) is None:
                    raise Broken("no word came from it")
                answers.append(body)
        except Broken as error:
            raise Unavailable("engine", f"a sandbox did not start: {error}") from None
        hello = protocol.read_hello(answers.pop(0))
        self.link.boot_id = hello.boot_id
        return hello, answers

    def reopen(self) -> None:
        """Replace a dead container with one that has the same disk, and that can never be launched."""
        self.link.hang_up()
        self.container.remove()
        self._start(Spec(self.spec.manifest.model_copy(update={"device": None})), [])
        self.link.tell(protocol.RETIRE)

    def is_parked(self) -> bool:
        return self._hello is not None and self.link.is_quiet()

    def faults(self) -> list[str]:
        """Before a spend: its departures, or that its supervisor is no longer waiting."""
        return self._compare() if self.is_parked() else ["not parked"]

    def departures(self) -> list[str]:
        """Step 9: how the container, as the engine sees it now, differs from what its manifest asks for."""
        return self._compare()

    def _compare(self) -> list[str]:
        hello = self._parked()
        found = self.container.departures(shows_filter=hello.shows_engines_filter)
        return found if hello.has_own_filter else [*found, "no filter of the supervisor's own"]

    def _parked(self) -> Hello:
        if self._hello is None:
            raise RuntimeError("a sandbox is launched once, by the process that parked it")
        return self._hello

    def reserve(self) -> None:
        """Take the route's device and its room on disk, or raise what the work must wait for.

        Its container exists by now. So of two that want one device, at least one sees the other.
        """
        require_free_device(self.backend, self.spec.manifest, self.id)
        if self.spec.manifest.limits.disk_bytes:
            disk.reserve(self.folder, self.spec.manifest)

    def load(self, work: Work) -> None:
        """Put the job's files and text in. Nothing is launched, so a failure costs nothing."""
        self._parked()
        for name, source in (("input", work.input), ("answers", work.answers)):
            if source:
                _link_tree(source, self.folder / name)
        Streams(work.results, 0).close()
        if not (self.link.is_quiet() and self.link.tell(*protocol.text(work.text))):
            raise Unavailable("engine", "the connection to a sandbox ended before its launch")

    def launch(self, work: Work) -> Outcome:
        """Start the loaded job, and follow it. The launch is sent once, whatever becomes of it."""
        boot_id, self._hello = self._parked().boot_id, None
        log.info("%s: launched in the sandbox %s", work.job_id, self.id)
        launched_at = time.monotonic()
        self._unnamed = work.job_id, launched_at
        if not self.link.tell(protocol.launch(boot_id, len(work.text), work.wall_seconds)):
            self.link.hang_up()
        return replace(self.follow(work), launched_at=launched_at)

    def follow(self, work: Work) -> Outcome:
        """How its job ended, whatever goes wrong. It keeps its results until it is acknowledged."""
        return Follower(self, work).follow()

    def run(self, work: Work) -> Outcome:
        self.reserve()
        self.load(work)
        return self.launch(work)

    def show_job(self) -> None:
        """From any thread: put the job's id in the container's name, once it has run for a second."""
        if self._unnamed and time.monotonic() - self._unnamed[1] > 1:
            (job_id, _), self._unnamed = self._unnamed, None
            with suppress(Unavailable):
                self.container.show_job(job_id)

    def retire(self) -> None:
        """Never launch it, and leave it for the sweep, which spares it for as long as the ledger names it."""
        self._hello, self.is_handed_over = None, True
        self.link.tell(protocol.RETIRE)
        if self.spec.manifest.device:
            with suppress(Unavailable):
                self.container.free_device()

    def acknowledge(self) -> None:
        """Let the supervisor exit, which costs the engine far less than killing it."""
        self.link.tell(protocol.ACKNOWLEDGE)
        self.link.hang_up()

    def destroy(self) -> None:
        """Leave nothing. If the engine is away this raises `Unavailable`, and a later sweep finishes it."""
        self.acknowledge()
        try:
            self.container.remove()
        finally:
            remove(self.folder)


def _unstartable(manifest: Manifest, path: str, number: int) -> Refusal:
    cause = (
        f"the sandbox's user, nobody, cannot start the route {manifest.name}: {path}: {os.strerror(number)}"
    )
    next_step = (
        "a script needs a #! line that names a program in the image, and no CRLF line ends"
        if number in (errno.ENOENT, errno.ENOEXEC)
        else "all users must be able to read and run its files, so they cannot be under /root"
    )
    return Refusal(Code.ROUTE_MANIFEST_MISMATCH, cause, next_step)


def _link_tree(source: Path, target: Path) -> None:
    """Fill `target` with hard links. `shutil.copytree` would hide the number of an error."""
    for entry in list(os.scandir(source)):
        link = os.path.join(target, entry.name)
        if entry.is_dir(follow_symlinks=False):
            os.mkdir(link)
            os.chmod(link, 0o755)
            _link_tree(Path(entry.path), Path(link))
        else:
            os.link(entry.path, link)
