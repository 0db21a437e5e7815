"""What an engine lacks, and each fix."""

from collections.abc import Iterator
from typing import Any

from appliance.core.codes import ApplianceError
from appliance.sandbox.backend import Finding
from appliance.sandbox.docker.engine import Engine

_MIN_API, _API_WITH_CDI = (1, 41), (1, 44)
_LIMITS = {"MemoryLimit": "memory", "SwapLimit": "swap", "CpuCfsQuota": "CPU", "PidsLimit": "process"}


def has_seccomp(info: dict[str, Any]) -> bool:
    options = info["SecurityOptions"] or ()
    return any(option.startswith("name=seccomp") and "unconfined" not in option for option in options)


def _api_of(version: dict[str, Any]) -> tuple[int, ...]:
    return tuple(map(int, version["ApiVersion"].split(".")))


def what_devices_lack(api: Any) -> str | None:
    """Why the engine can give no job a device, if it cannot."""
    if _api_of(version := api.version()) < _API_WITH_CDI:
        return f"--device needs CDI, which came with Docker 25, and this is {version['Version']}"
    if not api.info().get("CDISpecDirs"):
        return '--device needs CDI: put "features": {"cdi": true} in daemon.json, and restart the engine'
    return None


def _untried(info: dict[str, Any], version: dict[str, Any]) -> Iterator[Finding]:
    see = 'see "Other engines" in docs/deploying.md'
    if any("name=selinux" in option for option in info["SecurityOptions"] or ()):
        yield Finding("warn", f"SELinux keeps containers from the engine's socket and bound folders; {see}")
    if info.get("DockerRootDir", "").startswith("/var/snap/"):
        yield Finding("warn", f"snap's Docker cannot start a container with no-new-privileges; {see}")
    if any("Podman" in part["Name"] for part in version.get("Components") or ()):
        yield Finding("warn", f"Podman describes a sandbox otherwise than step 9 expects; {see}")


def examine(engine: Engine) -> Iterator[Finding]:
    with engine.calling() as api:
        info, version, lack = api.info(), api.version(), what_devices_lack(api)
    if _api_of(version) < _MIN_API or info["OSType"] != "linux":
        raise ApplianceError(
            f"Docker {version['Version']} for {info['OSType']}: use 20.10 or later, for Linux"
        )
    yield Finding("ok", f"Docker {version['Version']}")
    yield from _untried(info, version)
    for key, limit in _LIMITS.items():
        if not info.get(key):
            yield Finding("FAIL", f"the engine cannot enforce a {limit} limit; enable that cgroup controller")
    if not has_seccomp(info):
        yield Finding(
            "FAIL", "the engine applies no seccomp profile, so no job runs; turn its default back on"
        )
    if lack:
        yield Finding("note", lack)
    if any(option.startswith(("name=rootless", "name=userns")) for option in info["SecurityOptions"] or ()):
        yield Finding("note", "--disk needs a loop device, which a rootless or remapped engine cannot give")
