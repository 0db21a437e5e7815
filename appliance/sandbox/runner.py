"""One fresh container: parked, checked, launched once, and destroyed."""

import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import docker.errors

from appliance.core.canonical import digest_bytes
from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.route import Limits, Manifest
from appliance.core.verdict import Output, OutputLimit
from appliance.home.files import remove, write_atomic
from appliance.sandbox import policy
from appliance.sandbox.channel import END, EXIT, READY, Broken, Channel
from appliance.sandbox.engine import TIMEOUT_SECONDS, Engine
from appliance.sandbox.image import not_present, volumes_of
from appliance.sandbox.results import TOO_DEEP, TOO_LONG, TOO_MANY_FILES, Results

SANDBOX_LABEL = "appliance.sandbox"
# How long a supervisor may be silent when it should be reporting.
_GRACE_SECONDS = 10
_TICK_SECONDS = 0.2
_EXIT_SECONDS = 2
_TIMED_OUT, _STOPPED = 1, 2

log = logging.getLogger(__name__)

# Makes a write, again and again until the disk takes it.
RetryWrite = Callable[[Callable[[], None]], None]


@dataclass(frozen=True)
class Spec:
    """What a sandbox is made for. It holds nothing of any job."""

    manifest: Manifest
    data: Path | None = None
    has_answers: bool = False
    pooled: bool = True

    @cached_property
    def key(self) -> tuple[str, Path | None, bool]:
        # Sorted: a route's file and a receipt list the same variables in different orders.
        return json.dumps(self.manifest.model_dump(), sort_keys=True), self.data, self.has_answers


@dataclass(frozen=True)
class Work:
    """What is put into a sandbox on launch. Its folders must be on the sandbox folder's file system."""

    # For the log, and for the container's name.
    job_id: str
    input: Path
    text: bytes
    wall_seconds: int
    results: Path
    cancelled: Callable[[], bool] = lambda: False
    # With this, results that the disk does not take wait in memory for it. Otherwise they are lost.
    retry_write: RetryWrite | None = None
    answers: Path | None = None
    # Where the job's files go, if not to `output/` beside its streams in `results`.
    output: Path | None = None


@dataclass(frozen=True)
class Outcome:
    code: Code
    detail: str
    exit_code: int | None = None
    wall_seconds: float | None = None
    outputs: list[Output] = field(default_factory=list)
    # On the monotonic clock.
    launched_at: float | None = None
    output_limit: OutputLimit | None = None


@cache
def _supervisor(platform: str) -> bytes:
    built = files("appliance.sandbox") / "bin" / f"supervisor-{platform.removeprefix('linux/')}"
    if not built.is_file():
        raise Refusal(Code.ROUTE_MANIFEST_MISMATCH, f"{platform} images cannot run: use linux/amd64 or arm64")
    return built.read_bytes()


def _install(folder: Path, name: str, content: bytes, mode: int) -> Path:
    """A file in a folder that the engine can see. Its content names it, so an upgrade writes a new one."""
    path = folder / f"{name}-{digest_bytes(content)[-16:]}"
    if not path.exists():
        write_atomic(path, content, mode=mode)
    return path


class Sandbox:
    def __init__(self, engine: Engine, spec: Spec, parent: Path, labels: Mapping[str, str]) -> None:
        self.id = os.urandom(8).hex()
        self.spec = spec
        self._engine = engine
        self._folder = parent / self.id
        self._labels = {**labels, SANDBOX_LABEL: self.id}
        self._container = f"appliance-{self.id}"
        self._config: dict[str, Any] | None = None
        self._channel: Channel | None = None
        self._is_filtered = False
        self._launched = False
        # Whether its job was lost sight of, and so may go on until the container is removed.
        self.may_still_run = False
        # The job's id and the time of its launch, until `docker ps` shows it.
        self._unnamed: tuple[str, float] | None = None

    def park(self) -> None:
        """Create and start the container, with empty folders, and wait until its supervisor is listening."""
        manifest = self.spec.manifest
        self._folder.mkdir(parents=True)
        shared = self._folder.parent
        sources = {policy.SUPERVISOR: _install(shared, "supervisor", _supervisor(manifest.platform), 0o755)}
        for name, content in policy.etc_files(manifest).items():
            sources[f"/etc/{name}"] = _install(shared, name, content, 0o644)
        for name in ("input", "answers") if self.spec.has_answers else ("input",):
            sources[f"/{name}"] = self._folder / name
            sources[f"/{name}"].mkdir()
            sources[f"/{name}"].chmod(0o755)
        if self.spec.data:
            sources["/data"] = self.spec.data
        self._config = policy.container_config(
            manifest,
            binds={target: self._engine.host_path(source) for target, source in sources.items()},
            volumes=volumes_of(self._engine, manifest.image),
            name=self._container,
            labels=self._labels,
        )
        with self._engine.calling() as api:
            try:
                created = api.create_container_from_config(self._config, self._container, manifest.platform)
                self._container = created["Id"]
                # An engine drops a limit that it cannot enforce, and says so only here.
                if created["Warnings"]:
                    raise _unbuildable("; ".join(created["Warnings"]))
                streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
                self._channel = Channel(api.attach_socket(self._container, streams))
                api.start(self._container)
                greeting = self._channel.receive(TIMEOUT_SECONDS)
                if greeting is None or greeting[0] != READY:
                    raise Broken("no word came from the sandbox")
                # A runtime with a kernel of its own, such as gVisor, shows no filter from inside.
                self._is_filtered = greeting[1] == b"" or (manifest.runtime != "runc" and _has_seccomp(api))
            except docker.errors.ImageNotFound:
                raise not_present(manifest.image) from None
            except docker.errors.APIError as error:
                if error.status_code == 400:
                    raise _unbuildable(str(error.explanation)) from None
                raise
            except Broken as error:
                raise Unavailable("engine", f"a sandbox did not start: {error}") from None

    def is_parked(self) -> bool:
        return self._channel is not None and not self._launched and self._channel.is_quiet()

    def faults(self) -> list[str]:
        """Before a spend: its departures, or that its supervisor is no longer waiting."""
        return self._compare() if self.is_parked() else ["not parked"]

    def departures(self) -> list[str]:
        """Step 9: how the container, as the engine sees it now, differs from what its manifest asks for."""
        return self._compare()

    def _compare(self) -> list[str]:
        assert self._config is not None
        if (inspected := self._engine.inspect(self._container)) is None:
            return ["not parked"]
        return policy.departures(self._config, inspected, is_filtered=self._is_filtered)

    def show_job(self) -> None:
        """From any thread: put the job's id in the container's name, once it has run for a second."""
        if self._unnamed and time.monotonic() - self._unnamed[1] > 1:
            (job_id, _), self._unnamed = self._unnamed, None
            with suppress(Unavailable), self._engine.calling() as api:
                api.rename(self._container, f"appliance-{self.id}-{job_id}")

    def _parked_channel(self) -> Channel:
        if self._launched or self._channel is None:
            raise RuntimeError("a sandbox is launched once, after it is parked")
        return self._channel

    def load(self, work: Work) -> Results:
        """Put the job's files in, and open its results. Nothing is launched, so a failure costs nothing."""
        self._parked_channel()
        for name, source in (("input", work.input), ("answers", work.answers)):
            if source:
                _link_tree(source, self._folder / name)
        output, limits = work.output or work.results / "output", self.spec.manifest.limits
        return Results(work.results, output, limits, buffers=work.retry_write is not None)

    def run(self, work: Work) -> Outcome:
        return self.launch(work, self.load(work))

    def launch(self, work: Work, results: Results) -> Outcome:
        """Start the loaded job, and return how it ended, whatever goes wrong after that."""
        channel = self._parked_channel()
        log.info("%s: launched in the sandbox %s", work.job_id, self.id)
        self._launched, launched_at = True, time.monotonic()
        self._unnamed = work.job_id, launched_at
        fault, cancelled = None, False
        try:
            channel.launch(work.wall_seconds, work.text)
            cancelled = _listen(channel, work, results)
            # Only once the job is dead, so that a full disk cannot slow it. A failed one has nothing to lose.
            if work.retry_write and results.exit and results.exit.code == 0:
                work.retry_write(results.flush)
            results.flush()
        except Exception as error:
            channel.stop()
            fault = _describe_fault(error)
        outputs = results.outputs()
        code, detail = self._judge(work, results, fault, cancelled=cancelled)
        if fault:
            # Hang up now, and have `destroy` kill it without waiting.
            channel.close()
            self._channel, self.may_still_run = None, True
        detail += _left_out(results.skipped, "not regular or not named in UTF-8")
        detail += _left_out(results.clashes, "of /work that /output also names")
        if (ended := results.exit) is None:
            return Outcome(code, detail, outputs=outputs, launched_at=launched_at)
        limit = _output_limit(results) if code is Code.EXECUTION_OUTPUT_LIMIT else None
        return Outcome(code, detail, ended.code, round(ended.micros / 1e6, 4), outputs, launched_at, limit)

    def _judge(self, work: Work, results: Results, fault: str | None, *, cancelled: bool) -> tuple[Code, str]:
        limits, ended = self.spec.manifest.limits, results.exit
        out_of_memory = (
            Code.EXECUTION_OUT_OF_MEMORY,
            f"it needed more than its {limits.memory_bytes} bytes of memory",
        )
        if fault or ended is None:
            if self._engine_saw_oom():
                return out_of_memory
            return Code.EXECUTION_INDETERMINATE, f"the outcome is unknown: {fault}; it will not be run again"
        if results.streams_overflowed:
            return Code.EXECUTION_OUTPUT_LIMIT, f"it printed more than {limits.output_bytes} bytes"
        if ended.ending == _STOPPED:
            if cancelled:
                return Code.EXECUTION_CANCELLED, "it was cancelled"
            return Code.EXECUTION_INDETERMINATE, "it was ended when the connection to its sandbox closed"
        if results.limit_passed:
            return Code.EXECUTION_OUTPUT_LIMIT, _describe_limit(results.limit_passed, limits)
        if ended.ending == _TIMED_OUT:
            return Code.EXECUTION_TIMED_OUT, f"it was still running after {work.wall_seconds} s"
        if ended.code == 0 and ended.oom_kills:
            return Code.EXECUTION_COMPLETED, "exit 0; a child was killed for lack of memory"
        if ended.code == 0:
            return Code.EXECUTION_COMPLETED, "exit 0"
        return out_of_memory if ended.oom_kills else (Code.EXECUTION_FAILED, f"exit {ended.code}")

    def _engine_saw_oom(self) -> bool:
        with suppress(Unavailable), self._engine.calling() as api:
            api.wait(self._container, timeout=_EXIT_SECONDS)
            return bool(api.inspect_container(self._container)["State"]["OOMKilled"])
        return False

    def _await_exit(self) -> None:
        """A supervisor exits once its channel is closed. That costs the engine far less than killing it."""
        if self._channel:
            with suppress(Unavailable), self._engine.calling() as api:
                api.wait(self._container, timeout=_EXIT_SECONDS)

    def destroy(self) -> None:
        """Leave nothing. If the engine is away this raises `Unavailable`, and a later sweep finishes it."""
        if self._channel:
            self._channel.close()
        try:
            if self._config:
                self._await_exit()
                self._engine.remove_container(self._container)
                for mount in self._config["HostConfig"]["Mounts"]:
                    if mount["Type"] == "volume":
                        self._engine.remove_volume(mount["Source"])
        finally:
            remove(self._folder)


def _listen(channel: Channel, work: Work, results: Results) -> bool:
    """Pass frames to `results` until the last, asking for a stop when the job floods or is cancelled.

    Returns whether it was cancelled.
    """
    heard = checked = time.monotonic()
    due, stopping = heard + work.wall_seconds, False
    while True:
        frame = channel.receive(_TICK_SECONDS)
        now = time.monotonic()
        # Asked before a frame is stored: it may raise to say that the results are no longer ours to write.
        if not stopping and (results.streams_overflowed or now - checked >= _TICK_SECONDS):
            checked = now
            if stopping := results.streams_overflowed or work.cancelled():
                due = now
                channel.stop()
        if frame:
            heard, (kind, body) = now, frame
            results.take(kind, body)
            if kind == END:
                return stopping and not results.streams_overflowed
            if kind == EXIT:
                due = now
        elif now > max(due, heard) + _GRACE_SECONDS:
            raise Broken("the sandbox stopped answering")


def _describe_fault(error: Exception) -> str:
    if isinstance(error, Broken):
        return str(error)
    if isinstance(error, OSError):
        return f"its output could not be stored ({error.strerror})"
    log.error("a run could not be followed", exc_info=error)
    return f"a fault ({type(error).__name__})"


def _output_limit(results: Results) -> OutputLimit:
    if results.streams_overflowed:
        return "streams"
    if results.limit_passed in (TOO_DEEP, TOO_LONG):
        return "path"
    return "files" if results.limit_passed == TOO_MANY_FILES else "bytes"


def _describe_limit(passed: int, limits: Limits) -> str:
    if passed == TOO_MANY_FILES:
        return f"its output has more than {limits.output_files} files and folders"
    if passed == TOO_DEEP:
        return "its output has a path of more than 32 levels"
    if passed == TOO_LONG:
        return "its output has a path of more than 1024 bytes"
    return f"its output takes more than {limits.output_bytes} bytes"


def _left_out(names: list[str], why: str) -> str:
    return f"; left out {len(names)} {why} ({', '.join(map(repr, names[:3]))})" if names else ""


def _has_seccomp(api: docker.APIClient) -> bool:
    options = api.info()["SecurityOptions"] or ()
    return any(option.startswith("name=seccomp") and "unconfined" not in option for option in options)


def _unbuildable(reason: str) -> Refusal:
    return Refusal(Code.ROUTE_MANIFEST_MISMATCH, f"this engine cannot give the route its sandbox: {reason}")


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
