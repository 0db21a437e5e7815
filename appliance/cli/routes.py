"""`route`. Anyone may list routes, on any system, so the admin's code is imported only where it is used."""

import json
import shlex
import sys
import textwrap
from functools import partial

import typer

from appliance.cli.common import (
    JsonOption,
    columns,
    note,
    note_warning,
    open_client,
)
from appliance.cli.confirming import YesOption, confirm
from appliance.cli.route_options import (
    AllowGrants,
    Argv,
    Cpus,
    Dataset,
    Device,
    Disk,
    Env,
    Grace,
    Image,
    Memory,
    Output,
    OutputFiles,
    Processes,
    Runtime,
    Shm,
    Signers,
    Timeout,
    Tmp,
    Workdir,
    given_device,
    given_limits,
    given_variables,
)
from appliance.core.model import require_name
from appliance.core.route import POLICY_VERSION, Manifest, Route, differences
from appliance.core.text import printable
from appliance.core.units import format_duration, format_size

app = typer.Typer()
route = typer.Typer(help="Add, list, update and remove routes.", no_args_is_help=True)
app.add_typer(route, name="route")


def _note_update(before: Route, after: Route) -> None:
    if changed := printable(", ".join(differences(before.manifest, after.manifest))):
        note(f"changed {changed}; receipts signed for {after.name} are void")
    elif before.allow_grants == after.allow_grants:
        note(f"{after.name} is unchanged")
    if before.allow_grants != after.allow_grants:
        note(f"{after.name} {'now allows' if after.allow_grants else 'no longer allows'} grants")


def _pin(
    context: typer.Context,
    name: str,
    argv: Argv = None,
    image: Image = None,
    timeout: Timeout = None,
    memory: Memory = None,
    cpus: Cpus = None,
    processes: Processes = None,
    output: Output = None,
    output_files: OutputFiles = None,
    tmp: Tmp = None,
    shm: Shm = None,
    disk: Disk = None,
    device: Device = None,
    grace: Grace = None,
    env: Env = None,
    workdir: Workdir = None,
    dataset: Dataset = None,
    runtime: Runtime = None,
    signers: Signers = None,
    allow_grants: AllowGrants = None,
    yes: YesOption = False,
) -> None:
    from appliance.admin import routes
    from appliance.admin.capacity import route_warnings
    from appliance.cli.admin import admin_home

    adding = context.info_name == "add"
    if adding and not (image and argv):
        raise typer.BadParameter("give --image REF and, after `--`, the command to run")
    options = routes.RouteOptions(
        image=image,
        argv=argv or None,
        limits=given_limits(context.params),
        env=given_variables(env),
        workdir=workdir,
        datasets=list(filter(None, dataset)) if dataset else None,
        runtime=runtime,
        signers=signers,
        device=given_device(device),
        allow_grants=allow_grants,
    )
    opened = admin_home()
    if adding:
        pinned = routes.add_route(opened, require_name(name), options)
        note(f"pinned {name} to {pinned.image} and {printable(pinned.interpreter.path)}")
    else:
        ask = partial(confirm, f"update the route {name}", yes=yes)
        before, pinned = routes.update_route(opened, require_name(name), options, ask)
        _note_update(before, pinned)
    if pinned.datasets:
        note(f"its jobs see the data sets at {', '.join(f'/data/{pin.name}' for pin in pinned.datasets)}")
    if pinned.is_private:
        note(
            f"{name} mounts private data, so its results are held until an operator runs `appliance release`"
        )
    for warning in route_warnings(opened, pinned.manifest):
        note_warning(warning)
    print(pinned.manifest.to_digest())


route.command("add", help="Pin an image and a command as a route, and print its manifest's digest.")(_pin)
route.command(
    "update",
    help="Resolve the route's image again, and change what is given. The rest stays; defaults are for add.",
)(_pin)


@route.command("remove")
def remove_route(name: str, yes: YesOption = False) -> None:
    """Delete a route. It asks first if anything waits for the route, and the records of its runs stay."""
    from appliance.admin import routes
    from appliance.cli.admin import admin_home

    routes.remove_route(admin_home(), name, partial(confirm, f"remove the route {name}", yes=yes))
    note(f"removed {name}; receipts signed for it are void")


@route.command("list")
def list_routes(as_json: JsonOption = False) -> None:
    """List the routes, with the Python packages of each."""
    with open_client() as client:
        identity = client.identity()
    if as_json:
        print(json.dumps({name: manifest.model_dump() for name, manifest in identity.routes.items()}))
        return
    for name, manifest in identity.routes.items():
        print(printable(_summary(manifest, allows_grants=name in identity.grant_routes)))
        if packages := identity.packages.get(name):
            listed = printable(" ".join(f"{package}=={version}" for package, version in packages.items()))
            lines = textwrap.wrap(
                f"Python packages: {listed}",
                columns(sys.stdout) - 2,
                break_long_words=False,
                break_on_hyphens=False,
            )
            print(textwrap.indent("\n".join(lines), "  "))
    if not identity.routes:
        note("there are no routes; add one with `appliance route add`")


def _summary(manifest: Manifest, *, allows_grants: bool) -> str:
    facts = [format_duration(manifest.limits.wall_seconds), format_size(manifest.limits.memory_bytes)]
    if manifest.signers > 1:
        facts.append(f"{manifest.signers} signers")
    if manifest.limits.disk_bytes:
        facts.append(f"{format_size(manifest.limits.disk_bytes)} disk")
    if manifest.device:
        facts.append(manifest.device)
    if manifest.data_sets:
        facts.append(f"data {' and '.join(pin.name for pin in manifest.data_sets)}")
    if manifest.is_private:
        facts.append("results held")
    if allows_grants:
        facts.append("allows grants")
    line = f"{manifest.name}  {manifest.image[:19]}  {', '.join(facts)}  {shlex.join(manifest.argv)}"
    return (
        line if manifest.policy_version == POLICY_VERSION else f"{line}  (policy {manifest.policy_version})"
    )
