"""What an image is and holds, learned without running it."""

import base64
import hashlib
import json
import posixpath
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import docker
import docker.errors

from appliance.core.codes import Code, Refusal
from appliance.core.route import Pin
from appliance.sandbox.backend import TIMEOUT_SECONDS, Image
from appliance.sandbox.docker.engine import Engine
from appliance.sandbox.policy import is_own_path

# Go's file mode keeps the type in its top bits; the three special permission bits sit among them.
_TYPE_BITS = 0xFFF80000 & ~(1 << 23 | 1 << 22 | 1 << 20)
# By image ID. An `lru_cache` would keep each `Engine` alive, with its connections.
_volumes: dict[str, tuple[str, ...]] = {}


def not_present(reference: str) -> Refusal:
    return Refusal(
        Code.IMAGE_NOT_PRESENT,
        f"the engine has no image {reference}, and none is ever pulled for a run",
        "`docker pull`, `docker load` or build it first",
    )


def _inspect(engine: Engine, reference: str) -> Any:
    with engine.calling() as api:
        try:
            return api.inspect_image(reference)
        except docker.errors.APIError as error:
            if not error.is_client_error():
                raise
            raise not_present(reference) from None


def inspect_image(engine: Engine, reference: str) -> Image:
    found = _inspect(engine, reference)
    config = found.get("Config") or {}
    return Image(
        id=found["Id"],
        platform=f"{found['Os']}/{found['Architecture']}",
        env={name: value for name, _, value in (pair.partition("=") for pair in config.get("Env") or ())},
        workdir=config.get("WorkingDir") or "",
    )


def untag(engine: Engine, tag: str) -> None:
    """The engine deletes an image with its last name, and keeps that name while a container uses it."""
    with engine.calling() as api:
        try:
            api.remove_image(tag)
        except docker.errors.APIError as error:
            if not error.is_client_error():  # Otherwise it is gone already, or in use.
                raise


def volumes_of(engine: Engine, image_id: str) -> tuple[str, ...]:
    """An image's `VOLUME`s. An ID names its content, so the engine is asked once."""
    if image_id not in _volumes:
        _volumes[image_id] = tuple((_inspect(engine, image_id).get("Config") or {}).get("Volumes") or ())
    return _volumes[image_id]


class ImageFiles:
    """An image's files, read through a container that is created and never started."""

    def __init__(self, api: docker.APIClient, container: str) -> None:
        self._api = api
        self._url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"

    def _stat(self, path: str) -> dict[str, Any] | None:
        """The engine's description of what is at `path`, or None if nothing is."""
        reply = self._api.head(self._url, params={"path": path}, timeout=TIMEOUT_SECONDS)
        header = reply.headers.get("X-Docker-Container-Path-Stat")
        return json.loads(base64.b64decode(header)) if header else None

    def exists(self, path: str) -> bool:
        return self._stat(path) is not None

    def is_link(self, path: str) -> bool:
        return bool((self._stat(path) or {}).get("linkTarget"))

    def pin(self, path: str, *, executable: bool) -> Pin | None:
        if is_own_path(posixpath.normpath(path)) or not self._stat(path):
            return None
        resolved = "/"
        for part in filter(None, path.split("/")):
            resolved = posixpath.normpath(posixpath.join(resolved, part))
            resolved = (self._stat(resolved) or {}).get("linkTarget") or resolved
        found = self._stat(resolved)
        if not found or is_own_path(resolved) or found["mode"] & _TYPE_BITS:
            return None
        if executable and not found["mode"] & 0o111:
            return None
        headers = {"Accept-Encoding": "identity"}
        with self._api.get(
            self._url, params={"path": resolved}, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
        ) as reply:
            reply.raise_for_status()
            with tarfile.open(fileobj=reply.raw, mode="r|") as archive:
                content: Any = archive.extractfile(next(iter(archive)))
                return Pin(
                    path=resolved, digest="sha256:" + hashlib.file_digest(content, "sha256").hexdigest()
                )


@contextmanager
def files_of(engine: Engine, image: str, labels: Mapping[str, str]) -> Iterator[ImageFiles]:
    config = {
        "Image": image,
        "Entrypoint": ["/never-started"],
        "NetworkDisabled": True,
        "Labels": dict(labels),
    }
    with engine.calling() as api:
        container = api.create_container_from_config(config)["Id"]
        try:
            yield ImageFiles(api, container)
        finally:
            engine.remove_container(container)
