"""The connection to Docker, and where this process's files are on the engine's host."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
import docker.errors
import requests
import urllib3.exceptions
from docker.transport import UnixHTTPAdapter

from appliance.core.codes import Unavailable
from appliance.sandbox.backend import TIMEOUT_SECONDS

_CONNECTIONS = 64


class _Gone(Unavailable):
    """Nothing listens on the engine's socket."""


class _OnePool(UnixHTTPAdapter):
    """The SDK's own adapter makes a pool of connections for each URL, and so for nearly every call."""

    def get_connection(self, url: str | bytes, proxies: Any = None) -> Any:
        return super().get_connection("http://localhost")


def _was_caused_by(error: BaseException | None, kind: type[OSError]) -> bool:
    """The SDK, requests and urllib3 each wrap the socket's error in one of their own."""
    while error and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error is not None


def _read_to_end(events: Iterable[object]) -> None:
    for _ in events:
        pass


class Engine:
    def __init__(self, timeout: int = TIMEOUT_SECONDS) -> None:
        self._timeout = timeout
        self._api: docker.APIClient | None = None
        self._lifeline: threading.Thread | None = None

    @contextmanager
    def calling(self) -> Iterator[Any]:
        """The SDK's low-level client. A failure that the block does not handle becomes `Unavailable`."""
        try:
            if self._api is None:
                api = docker.from_env(timeout=self._timeout, max_pool_size=_CONNECTIONS).api
                api.trust_env = False
                if isinstance(adapter := api.get_adapter(api.base_url), UnixHTTPAdapter):
                    adapter.close()
                    api.mount(
                        api.base_url, _OnePool(adapter.socket_path, self._timeout, max_pool_size=_CONNECTIONS)
                    )
                self._api = api
            yield self._api
        except docker.errors.APIError as error:
            raise Unavailable("engine", f"the Docker engine failed: {error.explanation}") from error
        except requests.JSONDecodeError as error:
            raise Unavailable("engine", f"the Docker engine failed: {error.doc[:300]!r}") from error
        except (docker.errors.DockerException, urllib3.exceptions.HTTPError, OSError) as error:
            if _was_caused_by(error, PermissionError):
                fix = "give this user the socket's group"
                raise Unavailable("engine", f"the Docker socket may not be opened; {fix}") from error
            fix = "check that it is running"
            if _was_caused_by(error, TimeoutError):
                raise Unavailable("engine", f"the Docker engine does not answer; {fix}") from error
            raise _Gone("engine", f"the Docker engine cannot be reached; {fix}") from error

    def inspect(self, container: str) -> Any:
        """The engine's account of a container, or None if it is gone."""
        with self.calling() as api, suppress(docker.errors.NotFound):
            return api.inspect_container(container)
        return None

    def ping(self) -> None:
        with self.calling() as api:
            api.ping()

    def lifeline(self) -> threading.Thread:
        """A thread that listens for an event that never comes, and so ends only when the engine does."""
        if not (self._lifeline and self._lifeline.is_alive()):
            with self.calling() as api:
                events = api.events(filters={"label": os.urandom(8).hex()})
            thread = threading.Thread(target=_read_to_end, args=[events], name="lifeline", daemon=True)
            thread.start()
            self._lifeline = thread
        return self._lifeline

    def has_left(self, lifeline: threading.Thread) -> bool:
        """Whether it has stopped or restarted since `lifeline` was taken. One that is only slow has not."""
        try:
            # On a new connection: one that is stopping refuses it, or systemd holds it for its successor.
            with Engine(self._timeout).calling() as api, closing(api):
                api.ping()
        except _Gone:
            return True
        except Unavailable:
            pass
        lifeline.join(1)
        return not lifeline.is_alive()

    @cached_property
    def _own_mounts(self) -> dict[Path, str]:
        """What is mounted into this process's container, if it runs in one of this engine's."""
        mounts = Path("/proc/self/mountinfo")
        own = re.search(
            rb"/([0-9a-f]{64})/hostname /etc/hostname ", mounts.read_bytes() if mounts.exists() else b""
        )
        found = self.inspect(own[1].decode()) if own else None
        return {Path(mount["Destination"]): mount["Source"] for mount in found["Mounts"]} if found else {}

    def host_path(self, path: Path) -> str:
        """The engine resolves a bind's source on its own host, not in the container that asks."""
        path = path.resolve()
        for folder in (path, *path.parents):
            if source := self._own_mounts.get(folder):
                return os.path.normpath(os.path.join(source, path.relative_to(folder)))
        return str(path)

    def remove_container(self, container: str) -> None:
        with self.calling() as api, suppress(docker.errors.NotFound):
            api.remove_container(container, force=True, v=True)

    def remove_volume(self, name: str) -> None:
        with self.calling() as api, suppress(docker.errors.NotFound):
            api.remove_volume(name)

    def labelled(
        self, labels: Mapping[str, str]
    ) -> tuple[dict[str, dict[str, str]], dict[str, dict[str, str]]]:
        """The containers and the volumes that carry these labels, each with all of its labels."""
        wanted = [f"{key}={value}" for key, value in labels.items()]
        with self.calling() as api:
            containers = api.containers(all=True, filters={"label": wanted})
            volumes = api.volumes(filters={"label": wanted})["Volumes"] or []
        return {c["Id"]: c["Labels"] for c in containers}, {v["Name"]: v["Labels"] for v in volumes}
