"""Whether jobs, within their limits, can ask for more memory or disk than the host has."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress

from appliance.core.codes import ApplianceError
from appliance.core.route import Manifest
from appliance.core.units import format_size
from appliance.home.layout import Home
from appliance.sandbox.backend import Backend, open_backend
from appliance.sandbox.disk import room_needed
from appliance.trust.root import read_settings


def memory_warnings(backend: Backend, manifests: Collection[Manifest], slots: int) -> Iterator[str]:
    """One for each route that is too large alone, and one if the largest of the rest is in every slot."""
    total = backend.memory_bytes()
    risk = f"and the engine's host has {format_size(total)}, so its kernel may kill jobs or other programs"
    fitting = []
    for manifest in manifests:
        if (memory := manifest.limits.memory_bytes) > total:
            yield f"a job on the route {manifest.name} may take {format_size(memory)}, {risk}; lower --memory"
        else:
            fitting.append((memory, manifest.name))
    memory, name = max(fitting, default=(0, ""))
    if slots * memory > total:
        yield (
            f"{slots} jobs at once on the route {name} may take {format_size(slots * memory)}, {risk}; "
            f"lower --memory, or set slots = {total // memory} in appliance.toml"
        )


def disk_warnings(home: Home, manifest: Manifest) -> Iterator[str]:
    if (needed := room_needed(manifest)) > (free := shutil.disk_usage(home.state).free):
        yield (
            f"a job on the route {manifest.name} waits until {format_size(needed)} is free for its disk "
            f"and its results, and {format_size(free)} is; lower --disk or --output, or make room"
        )


def route_warnings(home: Home, manifest: Manifest) -> list[str]:
    """The warnings for one route of a home, or none if they cannot be worked out: `doctor` says why."""
    with suppress(ApplianceError):
        slots = read_settings(home).slots
        return [*memory_warnings(open_backend(), [manifest], slots), *disk_warnings(home, manifest)]
    return []
