"""Mounting a sandbox's disk on the engine's host, for as long as it takes to start the sandbox.

The engine can mount only a device, so one helper puts the disk's file on a loop device. It cannot mount one
folder of a volume, so another helper keeps the volume mounted while the sandbox binds three of its folders.
After that only the sandbox holds the mount, and only the mount holds the device, so both go with it.
The helpers exit when their connections close, so a crash leaves no device either.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import docker.errors

from appliance.core.codes import Unavailable
from appliance.core.route import Manifest
from appliance.sandbox.backend import TIMEOUT_SECONDS, Broken
from appliance.sandbox.disk import IMAGE_FILE, no_disk
from appliance.sandbox.docker import policy
from appliance.sandbox.docker.attached import Attached
from appliance.sandbox.docker.engine import Engine
from appliance.sandbox.docker.installed import install_program

_NO_LOOPS = "its engine gives no loop device, which takes Linux 5.8 and an engine that runs as root"


def _hear(helper: Attached) -> int:
    said = b""
    while len(said) < 8:
        if not (more := helper.receive(TIMEOUT_SECONDS)):
            raise Broken("no word came from its helper")
        said += more
    return int.from_bytes(said, "little", signed=True)


@contextmanager
def _helper(engine: Engine, config: dict[str, Any], name: str, platform: str) -> Iterator[int]:
    """Yields the number that it reports. Raises `Broken` at the end unless it has held on all the while."""
    try:
        with engine.calling() as api:
            api.create_container_from_config(config, name, platform)
            connection = Attached(api, name)
        with closing(connection):
            with engine.calling() as api:
                try:
                    api.start(name)
                except docker.errors.APIError as error:
                    if "loop" not in str(error.explanation) or "no space" in str(error.explanation):
                        raise
                    raise no_disk(f"{_NO_LOOPS} ({error.explanation})") from None
            yield _hear(connection)
            connection.send(b"?")
            _hear(connection)
    finally:
        engine.remove_container(name)


@contextmanager
def mounted_disk(
    engine: Engine, manifest: Manifest, folder: Path, labels: Mapping[str, str]
) -> Iterator[str]:
    """Yields its path on the engine's host. If this raises at the end, the disk may have been another."""
    program = engine.host_path(install_program(folder.parent, "loop", manifest.platform))
    file, name = engine.host_path(folder / IMAGE_FILE), f"appliance-disk-{folder.name}"
    try:
        with ExitStack() as stack:
            config = policy.loop_helper_config(manifest, program, file, labels)
            number = stack.enter_context(_helper(engine, config, f"{name}-loop", manifest.platform))
            if number < 0:
                raise no_disk(f"{_NO_LOOPS} ({os.strerror(-number)})")
            # Its name is new each time, since the engine would keep an earlier volume's device.
            stack.callback(engine.remove_volume, volume := f"{name}-{os.urandom(4).hex()}")
            config = policy.mount_helper_config(manifest, program, volume, f"/dev/loop{number}", labels)
            if number := stack.enter_context(_helper(engine, config, f"{name}-mount", manifest.platform)):
                raise Broken(f"its folders could not be made ({os.strerror(-number)})")
            with engine.calling() as api:
                mountpoint = api.inspect_volume(volume)["Mountpoint"]
            yield mountpoint
    except Broken as error:
        raise Unavailable("engine", f"a sandbox's disk could not be mounted: {error}") from None
