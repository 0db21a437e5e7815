"""The sandbox policy: the whole of what the engine is asked for, and what it must report back at step 9."""

import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from appliance.core.route import MEMORY_BYTES_PER_FILE, PAGE_BYTES, WORK_FOLDER, Limits, Manifest
from appliance.sandbox import policy

USER = f"{policy.USER}:{policy.USER}"
SUPERVISOR = "/.appliance-supervisor"
DEVICE_LABEL, HELPER_LABEL = "appliance.device", "appliance.helper"

_WRITABLE = f"rw,exec,nosuid,nodev,uid={policy.USER},gid={policy.USER}"
_OPEN_FILES = 16384
# With either of these above 0, a job could take the processor from its supervisor.
_PRIORITY_ULIMITS = ("nice", "rtprio")


def _output_room(limits: Limits, for_inputs: int = 0) -> str:
    """A tmpfs's options, with room past each limit, so that going over it shows."""
    size = limits.output_bytes + for_inputs
    size += -size % PAGE_BYTES + policy.spare_bytes(limits)
    inodes = limits.output_files + for_inputs // MEMORY_BYTES_PER_FILE + 2
    return f"{_WRITABLE},mode=0700,size={size},nr_inodes={inodes}"


def _scratch(manifest: Manifest) -> dict[str, str]:
    """The folders that a job can write, each with its options for when it is in memory."""
    limits = manifest.limits
    scratch = {
        "/output": _output_room(limits),
        # Given to the job's user, because runc before 1.1.8 takes the mode from the image's own /tmp.
        "/tmp": f"{_WRITABLE},mode=1777,size={limits.tmp_bytes}",
    }
    if manifest.has_work_folder:
        scratch[WORK_FOLDER] = _output_room(limits, limits.room_for_inputs)
    return scratch


def _bind(source: str, target: str, *, read_only: bool) -> dict[str, Any]:
    return {"Type": "bind", "Source": source, "Target": target, "ReadOnly": read_only}


def container_config(
    manifest: Manifest,
    *,
    binds: Mapping[str, str],
    disk: str | None,
    volumes: Iterable[str],
    name: str,
    labels: Mapping[str, str],
) -> dict[str, Any]:
    """`disk` and the values of `binds` are paths on the engine's host. `volumes` are the image's."""
    limits, scratch = manifest.limits, _scratch(manifest)
    mounts = [_bind(source, target, read_only=True) for target, source in binds.items()]
    if disk:
        mounts += [_bind(disk + target, target, read_only=False) for target in scratch]
    # Left alone, a VOLUME would be writable under the read-only root. The engine fills these from the image.
    mounts += [
        {
            "Type": "volume",
            "Source": f"{name}-{number}",
            "Target": target,
            "ReadOnly": True,
            "VolumeOptions": {"Labels": dict(labels)},
        }
        for number, target in enumerate(sorted({"/" + path.strip("/") for path in volumes}))
        if target not in binds and target not in scratch
    ]
    devices = [{"Driver": "cdi", "DeviceIDs": [manifest.device]}] if manifest.device else None
    return {
        "Image": manifest.image,
        "User": USER,
        "WorkingDir": posixpath.normpath(manifest.workdir),
        # It is told the job's argv and environment, and passes on nothing of the engine's or the image's.
        "Entrypoint": [SUPERVISOR],
        "Cmd": None,
        "Hostname": "sandbox",
        "Labels": {**labels, **({DEVICE_LABEL: manifest.device} if manifest.device else {})},
        "Healthcheck": {"Test": ["NONE"]},
        "StopSignal": "SIGKILL",
        "NetworkDisabled": True,
        "Tty": False,
        # Stdin stays open when a worker's connection drops, so that another can attach.
        "OpenStdin": True,
        "StdinOnce": False,
        "HostConfig": {
            "Runtime": manifest.runtime,
            "NetworkMode": "none",
            "IpcMode": "private" if limits.shm_bytes else "none",
            **({"ShmSize": limits.shm_bytes} if limits.shm_bytes else {}),
            "PidMode": "",
            "UTSMode": "",
            "ReadonlyRootfs": True,
            "Privileged": False,
            "CapDrop": ["ALL"],
            "CapAdd": None,
            "Devices": None,
            "DeviceCgroupRules": None,
            "DeviceRequests": devices,
            "Binds": None,
            "SecurityOpt": ["no-new-privileges"],
            "Init": False,
            "Memory": limits.memory_bytes,
            "MemorySwap": limits.memory_bytes,
            "NanoCpus": limits.cpu_millis * 1_000_000,
            "PidsLimit": limits.processes,
            "Ulimits": [
                {"Name": "core", "Soft": 0, "Hard": 0},
                {"Name": "msgqueue", "Soft": 0, "Hard": 0},
                {"Name": "nofile", "Soft": _OPEN_FILES, "Hard": _OPEN_FILES},
            ],
            "Tmpfs": None if disk else scratch,
            "Mounts": mounts,
            "LogConfig": {"Type": "none"},
            "RestartPolicy": {"Name": "no"},
            "AutoRemove": False,
        },
    }


def _helper_config(
    manifest: Manifest, program: str, task: str, disk: dict[str, Any], labels: Mapping[str, str]
) -> dict[str, Any]:
    """A container in which only loop.c runs. The route's image is there only because it must have one."""
    return {
        "Image": manifest.image,
        "User": USER,
        "WorkingDir": "/",
        "Entrypoint": ["/.appliance-loop", task],
        "Labels": {**labels, HELPER_LABEL: task},
        "Healthcheck": {"Test": ["NONE"]},
        "NetworkDisabled": True,
        "OpenStdin": True,
        "StdinOnce": True,
        "HostConfig": {
            "NetworkMode": "none",
            "IpcMode": "none",
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "Init": False,
            "Mounts": [_bind(program, "/.appliance-loop", read_only=True), disk],
            "LogConfig": {"Type": "none"},
        },
    }


def loop_helper_config(
    manifest: Manifest, program: str, file: str, labels: Mapping[str, str]
) -> dict[str, Any]:
    """The one container that is root. It may open loop devices and the disk's file, and mount nothing."""
    config = _helper_config(manifest, program, "attach", _bind(file, "/.disk", read_only=False), labels)
    control = "/dev/loop-control"
    config["User"] = "0:0"
    config["HostConfig"] |= {
        "CapAdd": ["MKNOD", "DAC_OVERRIDE"],
        "Devices": [{"PathOnHost": control, "PathInContainer": control, "CgroupPermissions": "rw"}],
        "DeviceCgroupRules": ["b 7:* rwm"],
    }
    return config


def mount_helper_config(
    manifest: Manifest, program: str, volume: str, device: str, labels: Mapping[str, str]
) -> dict[str, Any]:
    # Clearing the tables of inodes would punch holes in the room that is reserved for the disk.
    driver = {
        "Name": "local",
        "Options": {"type": "ext4", "device": device, "o": "nodev,nosuid,noinit_itable"},
    }
    options = {"NoCopy": True, "Labels": dict(labels), "DriverConfig": driver}
    disk = {"Type": "volume", "Source": volume, "Target": "/.disk", "VolumeOptions": options}
    return _helper_config(manifest, program, "folders", disk, labels)


def departures(config: Mapping[str, Any], inspected: Mapping[str, Any], *, is_filtered: bool) -> list[str]:
    """How a container, as the engine describes it, is not the parked one that `config` asks for.

    `is_filtered` is whether it has a seccomp filter, which the description does not show.
    """
    # The daemon adds its `default-ulimits` for the resources that the policy does not name.
    ulimits = inspected["HostConfig"].get("Ulimits") or []
    named = {ulimit["Name"] for ulimit in config["HostConfig"]["Ulimits"]}
    host = inspected["HostConfig"] | {"Ulimits": [ulimit for ulimit in ulimits if ulimit["Name"] in named]}
    actual = {**inspected["Config"], "Image": inspected["Image"]}
    found = [key for key in config if key != "HostConfig" and not _holds(config[key], actual.get(key))]
    found += [key for key, value in config["HostConfig"].items() if not _holds(value, host.get(key))]
    found += [
        f"{ulimit['Name']} in the daemon's default-ulimits"
        for ulimit in ulimits
        if ulimit["Name"] in _PRIORITY_ULIMITS and ulimit["Hard"]
    ]
    writable = {mount["Destination"] for mount in inspected["Mounts"] if mount["RW"]}
    on_disk = {mount["Target"] for mount in config["HostConfig"]["Mounts"] if not mount["ReadOnly"]}
    facts = {
        "a writable mount": writable - on_disk - {*(config["HostConfig"]["Tmpfs"] or ())},
        "a network": (inspected["NetworkSettings"].get("Networks") or {}).keys() - {"none"},
        "another process": inspected["ExecIDs"],
        "no seccomp filter": not is_filtered,
        "paused": inspected["State"]["Status"] == "paused",
        "not parked": inspected["State"]["Status"] not in ("running", "paused"),
    }
    return found + [name for name, present in facts.items() if present]


def _holds(wanted: Any, actual: Any) -> bool:
    """Whether `actual` is `wanted`, allowing for keys that an engine adds and blanks that it omits."""
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            _holds(value, actual.get(key)) for key, value in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(actual, list):
        return len(wanted) == len(actual) and all(map(_holds, wanted, actual))
    return bool(wanted == actual or not (wanted or actual))
