"""Adding, updating and removing routes."""

import os
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import tomli_w

from appliance.admin.access import list_datasets, republish
from appliance.admin.stranding import Confirm, change_consequences, removal_consequences
from appliance.core.codes import ApplianceError, Refusal, Unavailable
from appliance.core.route import DatasetPin, Manifest, Route
from appliance.home import guarded
from appliance.home.config import editing, remove_config, with_room, write_config
from appliance.home.layout import Home
from appliance.sandbox.backend import Backend, open_backend
from appliance.sandbox.packages import list_packages
from appliance.sandbox.pinning import make_limits, pin_route
from appliance.sandbox.rehearsal import try_sandbox
from appliance.trust.root import read_file
from appliance.worker.holds import Holds
from appliance.worker.routes import Routes

_HEADER = "# Change this with `appliance route update`. A change to its manifest voids signed receipts.\n"


@dataclass(frozen=True)
class RouteOptions:
    """What the admin gave. None, or a missing key, means the default or, in an update, no change."""

    image: str | None
    argv: list[str] | None
    limits: dict[str, int] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    workdir: str | None = None
    # In an update, no names take the data sets away, and "" the device.
    datasets: list[str] | None = None
    runtime: str | None = None
    signers: int | None = None
    allow_grants: bool | None = None
    device: str | None = None


def _read_route(home: Home, name: str) -> Route:
    if not home.route(name).exists():
        raise ApplianceError(f"there is no route {name}; add one with `appliance route add`")
    return read_file(home.route(name), Route.parse_toml)


def _pin_dataset(home: Home, name: str) -> DatasetPin:
    if not (stored := list_datasets(home).get(name)):
        raise ApplianceError(f"there is no data set {name}; store it with `appliance dataset add {name} DIR`")
    if stored.sealed:
        raise ApplianceError(f"the data set {name} is sealed: only the closing of a climb may read it")
    return stored.pin(name)


def pin(home: Home, name: str, options: RouteOptions) -> Route:
    """The route, once this engine has shown that it can park its sandbox."""
    backend = open_backend()
    route = pin_route(
        backend,
        name,
        options.image or "",
        options.argv or (),
        limits=make_limits(**options.limits),
        env=options.env,
        workdir=options.workdir,
        datasets=[_pin_dataset(home, each) for each in options.datasets or ()],
        device=options.device or None,
        runtime=options.runtime or "runc",
        signers=1 if options.signers is None else options.signers,
    )
    with guarded.private_folder(home, home.state) as scratch:
        try_sandbox(backend, route.manifest, scratch)
        packages = list_packages(backend, route.manifest, scratch)
    return route.model_copy(
        update={
            "chosen": _chosen(options),
            "allow_grants": bool(options.allow_grants),
            "packages": packages,
        }
    )


def check_route(home: Home, backend: Backend, manifest: Manifest) -> None:
    """Raise unless the worker would accept this manifest, and the engine can park a sandbox for it."""
    if manifest.data_sets:
        list_datasets(home)  # It refuses what the route's check must not open.
    Routes(home, backend).check(manifest)
    with guarded.private_folder(home, home.state) as scratch:
        try_sandbox(backend, manifest, scratch)


def _chosen(options: RouteOptions) -> list[str]:
    names = [f"env.{name}" for name in options.env] + [f"limits.{name}" for name in options.limits]
    if options.workdir:
        names.append("workdir")
    return sorted(names)


def route_file(route: Route) -> bytes:
    return (_HEADER + tomli_w.dumps(route.model_dump(exclude_none=True))).encode()


def save_route(home: Home, route: Route) -> None:
    write_config(home, home.route(route.name), route_file(route))


def save_if_current(home: Home, old: Route | None, new: Route) -> bool:
    """Save a route unless its file or its data set has changed since `new` was made from them.

    Pinning and asking take too long to be done under the lock.
    """
    with editing(home):
        if (_read_route(home, new.name) if home.route(new.name).exists() else None) != old:
            return False
        if any(_pin_dataset(home, each.name) != each for each in new.data_sets):
            return False
        save_route(home, new)
    republish(home)
    return True


def _hold(home: Home, replaced: Set[str]) -> None:
    """After the route is saved, or a worker could take the new tag for a spare one."""
    holds = Holds(home, open_backend())
    holds.let_go(holds.spare(holds.hold() & replaced))


def add_route(home: Home, name: str, options: RouteOptions) -> Route:
    """Adding a route that is already there, exactly as asked for, changes nothing."""
    while True:
        route = pin(home, name, options)
        if home.route(name).exists():
            existing = _read_route(home, name)
            if (existing.manifest, existing.allow_grants) == (route.manifest, route.allow_grants):
                return existing
            raise ApplianceError(
                f"there is already a route {name}; change it with `appliance route update {name}`"
            )
        if save_if_current(home, None, route):
            _hold(home, set())
            return route


def with_choices(old: Route, options: RouteOptions) -> RouteOptions:
    """What the admin once chose, with `options` on top."""
    # Unless they were chosen, these are worked out again from the memory, the disk and the policy.
    derived = {"output_bytes", "tmp_bytes", "shm_bytes", "grace_seconds"}
    limits = {key: value for key, value in old.limits if f"limits.{key}" in old.chosen or key not in derived}
    if old.policy_version == 1 and not old.limits.shm_bytes:
        # That policy's default, which an earlier update may have listed as chosen.
        limits.pop("shm_bytes", None)
    if old.limits.disk_bytes:
        limits.pop("tmp_bytes", None)  # It is the disk's size.
    return RouteOptions(
        image=options.image or old.image_ref,
        argv=options.argv or old.argv,
        limits=limits | options.limits,
        env={key: value for key, value in old.env.items() if f"env.{key}" in old.chosen} | options.env,
        workdir=options.workdir or (old.workdir if "workdir" in old.chosen else None),
        datasets=[each.name for each in old.data_sets] if options.datasets is None else options.datasets,
        device=old.device if options.device is None else options.device,
        runtime=options.runtime or old.runtime,
        signers=old.signers if options.signers is None else options.signers,
        allow_grants=old.allow_grants if options.allow_grants is None else options.allow_grants,
    )


def update_route(
    home: Home, name: str, options: RouteOptions, confirm: Confirm = lambda _: None
) -> tuple[Route, Route]:
    """The route before and after. What the admin once chose stays; what came from the image is read again.

    If open climbs or grants would be stranded, `confirm` is first told which, and may raise to leave
    the route as it is. When only the allowance is given, nothing else is read or changed. If another admin
    changes the route meanwhile, this update is made again on top of theirs.
    """
    allowed = options.allow_grants
    if allowed is not None and options == RouteOptions(None, None, allow_grants=allowed):
        with editing(home):
            old = _read_route(home, name)
            save_route(home, new := old.model_copy(update={"allow_grants": allowed}))
        republish(home)
        return old, new
    while True:
        old = _read_route(home, name)
        new = pin(home, name, with_choices(old, options))
        if consequences := change_consequences(home, old.manifest, new.manifest):
            confirm(consequences)
        if save_if_current(home, old, new):
            _hold(home, {old.image})
            return old, new


def remove_route(home: Home, name: str, confirm: Confirm = lambda _: None) -> None:
    """Delete a route, even one whose file cannot be read. `confirm` is first told what that voids."""
    if not os.path.lexists(home.route(name)):
        raise ApplianceError(f"there is no route {name}; `appliance route list` shows those that exist")
    if consequences := removal_consequences(home, name):
        confirm(consequences)
    images = set()
    with editing(home):
        with suppress(ApplianceError):
            images.add(_read_route(home, name).image)
        remove_config(home, home.route(name))
    publish_routes(home, images)


def publish_routes(home: Home, replaced: Set[str] = frozenset()) -> None:
    """Publish the routes and hold their images. A worker does what a bad file or the engine prevents."""
    with suppress(Refusal):
        with_room(home, partial(republish, home))
    with suppress(Unavailable):
        _hold(home, replaced)
