"""The sandbox policy: the whole of what the engine is asked for, and what it must report back at step 9.

Every manifest names a version. A change here that a job could notice takes a new one, and a route keeps the
version that it was pinned with. Version 2 is version 1 with `etc_files` and a writable /work.
"""

import posixpath
from collections.abc import Iterable, Mapping
from typing import Any

from appliance.core.job import MAX_FILES
from appliance.core.route import WORK_FOLDER, Limits, Manifest

POLICY_VERSIONS = (1, 2)

USER = "65534:65534"
SUPERVISOR = "/.appliance-supervisor"
# What the image holds at these paths is hidden from a job.
OWN_PATHS = ("/input", "/data", "/answers", "/output", "/tmp", "/dev", "/proc", "/sys")

_WRITABLE = "rw,exec,nosuid,nodev,uid=65534,gid=65534"
# More than the kernel's memory for one file, folder or link in a tmpfs.
_INODE_BYTES = 2048
_PAGE = 4096
_OPEN_FILES = 16384
# With either of these above 0, a job could take the processor from its supervisor.
_PRIORITY_ULIMITS = ("nice", "rtprio")


def is_own_path(path: str) -> bool:
    return any(f"{path}/".startswith(f"{own}/") for own in OWN_PATHS)


def most_inputs(manifest: Manifest) -> int:
    """How many input files the sandbox has room for: each takes a link in /work."""
    limits = manifest.limits
    return (limits.memory_bytes - limits.output_bytes) // _PAGE if manifest.has_work_folder else MAX_FILES


def etc_files(manifest: Manifest) -> dict[str, bytes]:
    """The files, by their names in /etc, that are mounted read-only over the image's."""
    if manifest.policy_version == 1:
        return {}
    return {
        "hosts": b"127.0.0.1 localhost\n::1 localhost\n127.0.0.1 sandbox\n",
        "passwd": b"root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/tmp:/bin/sh\n",
    }


def _output_room(limits: Limits, spare_bytes: int = 0) -> str:
    """A tmpfs's options, with one page and one file of room past each limit, so that going over it shows."""
    size = (limits.output_bytes + spare_bytes + 2 * _PAGE - 1) // _PAGE * _PAGE
    inodes = limits.output_files + spare_bytes // _INODE_BYTES + 2
    return f"{_WRITABLE},mode=0700,size={size},nr_inodes={inodes}"


def container_config(
    manifest: Manifest,
    *,
    binds: Mapping[str, str],
    volumes: Iterable[str],
    name: str,
    labels: Mapping[str, str],
) -> dict[str, Any]:
    """`binds` maps paths in the sandbox to the engine's host; `volumes` are the image's `VOLUME`s."""
    limits = manifest.limits
    scratch = {
        "/output": _output_room(limits),
        # Given to the job's user, because runc before 1.1.8 takes the mode from the image's own /tmp.
        "/tmp": f"{_WRITABLE},mode=1777,size={limits.tmp_bytes}",
    }
    if manifest.has_work_folder:
        # The spare room is for the links to the inputs. The supervisor holds what comes back to the limits.
        scratch[WORK_FOLDER] = _output_room(limits, (limits.memory_bytes - limits.output_bytes) // 2)
    mounts: list[dict[str, Any]] = [
        {"Type": "bind", "Source": source, "Target": target, "ReadOnly": True}
        for target, source in binds.items()
    ]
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
    return {
        "Image": manifest.image,
        "User": USER,
        "WorkingDir": posixpath.normpath(manifest.workdir),
        # The supervisor gives the job this environment alone: none of the engine's or the image's additions.
        "Entrypoint": [
            SUPERVISOR,
            str(limits.output_files),
            str(limits.output_bytes),
            str(len(manifest.env)),
        ],
        "Cmd": [
            *(f"{k}={v}" for k, v in sorted(manifest.env.items())),
            manifest.interpreter.path,
            *manifest.argv,
        ],
        "Hostname": "sandbox",
        "Labels": dict(labels),
        "Healthcheck": {"Test": ["NONE"]},
        "StopSignal": "SIGKILL",
        "NetworkDisabled": True,
        "Tty": False,
        # Stdin closes when the worker's connection drops, and then the supervisor ends everything.
        "OpenStdin": True,
        "StdinOnce": True,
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
            "Tmpfs": scratch,
            "Mounts": mounts,
            "LogConfig": {"Type": "none"},
            "RestartPolicy": {"Name": "no"},
            "AutoRemove": False,
        },
    }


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
    facts = {
        "a writable mount": writable - config["HostConfig"]["Tmpfs"].keys(),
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
