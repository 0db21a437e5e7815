"""One sandbox's container."""

import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import docker.errors

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.route import Manifest
from appliance.sandbox.backend import SANDBOX_LABEL
from appliance.sandbox.docker import policy
from appliance.sandbox.docker.attached import Attached
from appliance.sandbox.docker.doctor import has_seccomp, what_devices_lack
from appliance.sandbox.docker.engine import Engine
from appliance.sandbox.docker.image import not_present, volumes_of
from appliance.sandbox.docker.installed import install, install_program
from appliance.sandbox.docker.mounting import mounted_disk
from appliance.sandbox.policy import ETC_FILES
from appliance.sandbox.work import Spec

# A container's labels cannot be changed, so its name says that its job is dead.
ENDED_PREFIX = "appliance-ended-"
_EXIT_SECONDS = 2


class DockerContainer:
    def __init__(self, engine: Engine, folder: Path, labels: Mapping[str, str]) -> None:
        self._engine, self._folder, self._labels = engine, folder, labels
        self._name = f"appliance-{folder.name}"
        # Both are None unless this process has started it.
        self._id: str | None = None
        self._config: dict[str, Any] | None = None
        self._hides_filter = False
        self._naming, self._has_ended = threading.Lock(), False

    def start(self, spec: Spec) -> Attached:
        manifest, engine = spec.manifest, self._engine
        with ExitStack() as unless_started:
            with ExitStack() as mounting:
                disk = None
                if manifest.limits.disk_bytes:
                    disk = mounting.enter_context(mounted_disk(engine, manifest, self._folder, self._labels))
                self._config = policy.container_config(
                    manifest,
                    binds={
                        target: engine.host_path(source) for target, source in self._sources(spec).items()
                    },
                    disk=disk,
                    volumes=volumes_of(engine, manifest.image),
                    name=self._name,
                    labels=self._labels,
                )
                with engine.calling() as api:
                    connection = self._start(api, manifest, unless_started)
            unless_started.pop_all()
        return connection

    def _sources(self, spec: Spec) -> dict[str, Path]:
        """What is mounted read-only, by its path in the sandbox."""
        shared = self._folder.parent
        sources = {policy.SUPERVISOR: install_program(shared, "supervisor", spec.manifest.platform)}
        sources |= {f"/etc/{name}": install(shared, name, content) for name, content in ETC_FILES.items()}
        sources["/input"] = self._folder / "input"
        if spec.has_answers:
            sources["/answers"] = self._folder / "answers"
        return sources | dict(spec.data)

    def _start(self, api: Any, manifest: Manifest, unless_started: ExitStack) -> Attached:
        try:
            created = api.create_container_from_config(self._config, self._name, manifest.platform)
            # An engine drops a limit that it cannot enforce, and says so only here.
            if created["Warnings"]:
                raise _unbuildable("; ".join(created["Warnings"]))
            unless_started.callback((connection := Attached(api, created["Id"])).close)
            api.start(created["Id"])
        except docker.errors.ImageNotFound:
            raise not_present(manifest.image) from None
        except docker.errors.APIError as error:
            if manifest.device and "cdi" in str(error.explanation).lower():
                raise _unbuildable(what_devices_lack(api) or _unknown_device(manifest.device)) from None
            if error.status_code == 400:
                raise _unbuildable(str(error.explanation)) from None
            raise
        self._id = created["Id"]
        # A runtime with a kernel of its own, such as gVisor, shows no filter of the engine's from inside.
        self._hides_filter = manifest.runtime != "runc" and has_seccomp(api.info())
        return connection

    def departures(self, *, shows_filter: bool) -> list[str]:
        assert self._config and self._id
        if (inspected := self._engine.inspect(self._id)) is None:
            return ["not parked"]
        return policy.departures(self._config, inspected, is_filtered=shows_filter or self._hides_filter)

    def _find(self) -> str | None:
        """Its ID. Its name may have been changed, but its first word and the sandbox's label stay."""
        if self._id:
            return self._id
        with self._engine.calling() as api:
            found = api.containers(all=True, filters={"label": f"{SANDBOX_LABEL}={self._folder.name}"})
        return next((each["Id"] for each in found if policy.HELPER_LABEL not in each["Labels"]), None)

    def attach(self) -> Attached | None:
        if not ((container := self._find()) and self._is_running(container)):
            return None
        with self._engine.calling() as api:
            connection = Attached(api, container)
        with ExitStack() as unless_running:
            unless_running.callback(connection.close)
            # The engine also takes a connection to one that has just exited, and then says nothing.
            if not self._is_running(container):
                return None
            unless_running.pop_all()
        return connection

    def _is_running(self, container: str) -> bool:
        return bool((found := self._engine.inspect(container)) and found["State"]["Running"])

    def was_out_of_memory(self) -> bool:
        """The engine also says so of one whose child was killed long before, so it must have been killed."""
        found = self._engine.inspect(container) if (container := self._find()) else None
        return bool(found and found["State"]["OOMKilled"] and found["State"]["ExitCode"] == 137)

    def show_job(self, job_id: str) -> None:
        with self._naming:
            if not self._has_ended:
                self._rename(f"{self._name}-{job_id}")

    def free_device(self) -> None:
        with self._naming:
            self._has_ended = True
            self._rename(ENDED_PREFIX + self._folder.name)

    def _rename(self, name: str) -> None:
        found = self._engine.inspect(container) if (container := self._find()) else None
        if found and found["Name"] != f"/{name}":
            with self._engine.calling() as api:
                api.rename(container, name)

    def remove(self) -> None:
        started, self._id = self._id, None
        if started and self._config:
            with suppress(Unavailable), self._engine.calling() as api:
                api.wait(started, timeout=_EXIT_SECONDS)
            mounts = self._config["HostConfig"]["Mounts"]
            containers, volumes = [started], [each["Source"] for each in mounts if each["Type"] == "volume"]
        else:
            containers, volumes = map(list, self._engine.labelled({SANDBOX_LABEL: self._folder.name}))
        for container in containers:
            self._engine.remove_container(container)
        for volume in volumes:
            self._engine.remove_volume(volume)


def _unknown_device(device: str) -> str:
    return (
        f"no CDI specification on its host defines {device}. For NVIDIA's, run "
        "`nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml` there, and see `nvidia-ctk cdi list`"
    )


def _unbuildable(reason: str) -> Refusal:
    return Refusal(Code.ROUTE_MANIFEST_MISMATCH, f"this engine cannot give the route its sandbox: {reason}")
