"""Which route a rehearsal runs each role on: the appliance's own, or a stand-in made from options."""

import shlex
from dataclasses import dataclass

from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.published import Identity
from appliance.core.route import Limits, Manifest, dataset_fields
from appliance.core.units import format_duration, format_size
from appliance.experiment.templates import ARGV, IMAGE
from appliance.sandbox.backend import Backend
from appliance.sandbox.pinning import find_pins, make_limits, pin_route


@dataclass(frozen=True)
class Overrides:
    """What the command line gave for one role. Each wins over the published route."""

    image: str | None
    argv: list[str] | None
    wall_seconds: int | None
    memory_bytes: int | None

    @property
    def given(self) -> list[str]:
        values = self.image, self.argv, self.wall_seconds, self.memory_bytes
        named = zip(("image", "command", "time limit", "memory limit"), values, strict=True)
        return [name for name, value in named if value is not None]


@dataclass(frozen=True)
class ChosenRoute:
    """The route that a role is rehearsed on. `gap` says why it is not the appliance's own, if it is not."""

    manifest: Manifest
    image: str
    gap: str | None

    def describe(self) -> str:
        route, limits = self.manifest, self.manifest.limits
        whose = (
            f"a stand-in for the route {route.name}" if self.gap else f"the appliance's route {route.name}"
        )
        bounds = f"{format_duration(limits.wall_seconds)} and {format_size(limits.memory_bytes)}"
        return f"{whose}: {shlex.join(route.argv)} in {self.image}, with {bounds}"


def _has_image(backend: Backend, image: str) -> bool:
    try:
        backend.image(image)
    except Refusal as refusal:
        if refusal.code is not Code.IMAGE_NOT_PRESENT:
            raise
        return False
    return True


def _limits(published: Manifest | None, overrides: Overrides) -> Limits:
    given = {"wall_seconds": overrides.wall_seconds, "memory_bytes": overrides.memory_bytes}
    limits: dict[str, int] = dict(published.limits) if published else {}
    limits |= {name: value for name, value in given.items() if value is not None}
    if published and not published.limits.disk_bytes and limits["output_bytes"] >= limits["memory_bytes"]:
        del limits["output_bytes"]  # /output is held in memory, so it takes its default share of less.
    return make_limits(**limits)


def _with_command(backend: Backend, route: Manifest, argv: list[str]) -> Manifest:
    interpreter, script = find_pins(backend, route.image, argv, route.workdir, route.env.get("PATH", ""), {})
    if interpreter is None:
        raise ApplianceError(f"the image of the route {route.name} holds no executable file {argv[0]!r}")
    return route.model_copy(update={"argv": argv, "interpreter": interpreter, "script": script})


def choose_route(backend: Backend, name: str, appliance: Identity | str, overrides: Overrides) -> ChosenRoute:
    """The appliance's route of this name if it can run here, or else a stand-in.

    `appliance` is the appliance's identity, or the reason that there is none.
    """
    argv = ARGV
    published = None if isinstance(appliance, str) else appliance.routes.get(name)
    limits, gap = _limits(published, overrides), f"you gave another {' and '.join(overrides.given)}"
    if not published:
        gap = appliance if isinstance(appliance, str) else "the appliance has no such route yet"
    elif overrides.image:
        argv = published.argv
    elif not _has_image(backend, published.image):
        gap = f"its image {published.image[:19]} is not on this engine"
    else:
        manifest = _with_command(backend, published, overrides.argv) if overrides.argv else published
        manifest = manifest.model_copy(update={"limits": limits})
        return ChosenRoute(manifest, published.image[:19], gap if overrides.given else None)
    # A manifest's environment and working directory may be its image's own, so another image gets neither.
    image, device = overrides.image or IMAGE, published.device if published else None
    route = pin_route(backend, name, image, overrides.argv or argv, limits=limits, device=device)
    own_data = dataset_fields(published.data_sets if published else ())
    return ChosenRoute(route.manifest.model_copy(update=own_data), image, gap)
