"""`appliance doctor`: each thing wrong with a host, and its fix. It goes on past a fault to find the rest."""

import os
import pwd
import re
import shutil
import stat
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from appliance.admin.access import open_ledger
from appliance.admin.capacity import disk_warnings, memory_warnings
from appliance.admin.check import database_url
from appliance.admin.health import check_published_log, workers
from appliance.admin.routes import check_route
from appliance.admin.upgrade import outdated
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.route import Manifest
from appliance.core.units import format_size
from appliance.home.clock import now
from appliance.home.layout import Home
from appliance.sandbox.backend import Backend, Finding, open_backend
from appliance.trust import root
from appliance.trust.keygen import VERIFIER
from appliance.trust.readers import usable_readers
from appliance.trust.signers import parse_allowed_signers
from appliance.worker.condition import check_disk
from appliance.worker.holds import Holds

_MIN_OPENSSH = (8, 7)
_OPENSSH_WITH_UTC_TIMES = (9, 1)
_LOW_DISK_BYTES = 1 << 30


Findings = Iterator[Finding]


def _openssh() -> Findings:
    if not os.access(VERIFIER, os.X_OK):
        raise ApplianceError(f"{VERIFIER} is missing; install OpenSSH's client (openssh-client on Debian)")
    said = subprocess.run([VERIFIER.removesuffix("-keygen"), "-V"], capture_output=True, text=True).stderr
    match = re.search(r"OpenSSH_(\d+)\.(\d+)", said)
    if not match or (version := tuple(map(int, match.groups()))) < _MIN_OPENSSH:
        raise ApplianceError("OpenSSH is older than 8.7 and cannot verify as of a given time; upgrade it")
    yield Finding("ok", match[0])
    if version < _OPENSSH_WITH_UTC_TIMES:
        yield Finding(
            "warn",
            f"{match[0]} cannot read a time that ends in Z, in allowed_signers or in verify-time; "
            "upgrade to 9.1, or leave the Z out: the appliance reads such a time as UTC",
        )


def _folders(home: Home) -> Findings:
    parts = (home.config, home.queue, home.inbox, home.outbox, home.state)
    if missing := [folder.name for folder in parts if not folder.is_dir()]:
        fix = "run `appliance init --signer KEY.pub`"
        if len(missing) < len(parts) and set(missing) - {"queue", "inbox"}:
            fix = f"put that back or restore a backup; for a new home, {fix}"
        raise ApplianceError(f"{home.root} lacks {', '.join(missing)}; {fix}")
    worker = home.state.stat().st_uid
    if home.root.stat().st_mode & 0o022:
        yield Finding("FAIL", f"others than root can replace the parts of {home.root}; `chmod go-w` it")
    for folder, forbidden, fix in (
        (home.state, 0o077, "700"),
        (home.inbox, 0o002, "o-w"),
        (home.outbox, 0o022, "go-w"),
    ):
        if folder.stat().st_mode & forbidden:
            yield Finding("FAIL", f"{folder} is open to others than the worker; `chmod {fix}` it")
    for folder in (home.queue, home.inbox, home.outbox):
        if worker not in (0, folder.stat().st_uid):
            yield Finding("FAIL", f"{folder} does not belong to the worker; `chown {worker}` it")
    if (mode := home.queue.stat().st_mode) & stat.S_IWOTH and not mode & stat.S_ISVTX:
        yield Finding("warn", f"one agent can remove another's job from {home.queue}; `chmod +t` it")
    if worker == 0:
        yield Finding(
            "warn", "the home is set up for a worker that is root; `init --worker USER` makes a safer one"
        )
    elif worker not in {user.pw_uid for user in pwd.getpwall()}:
        yield Finding(
            "FAIL", f"ssh-keygen fails for uid {worker}, which has no passwd entry; add one with useradd"
        )
    check_disk(home)
    free = shutil.disk_usage(home.state).free
    if free < _LOW_DISK_BYTES:
        yield Finding("warn", f"only {format_size(free)} is free; make room, as with `appliance prune`")
    else:
        yield Finding("ok", f"the home's folders, with {format_size(free)} free")


def _trust_root(home: Home) -> Findings:
    """Its parts one by one, so that one fault does not hide the next."""
    parts: list[Callable[[], object]] = [
        partial(root.read_settings, home),
        partial(root.read_file, home.allowed_signers, parse_allowed_signers),
        partial(root.read_revoked, home),
        *(partial(root.read_route, path) for path in root.route_files(home)),
        partial(root.read_trust_root, home),
    ]
    faults = dict.fromkeys(map(str, root.ownership_faults(home.config)))
    for part in parts:
        try:
            part()
        except (ApplianceError, OSError) as error:
            faults[str(error)] = None
    yield from (Finding("FAIL", fault) for fault in faults)
    if not faults:
        yield Finding("ok", "the trust root")
    for marker in (home.pause_marker, home.drain_marker):
        if os.path.lexists(marker):
            yield Finding("warn", f"the appliance is {marker.name}; `appliance resume` ends that")


def _readers(home: Home) -> Findings:
    try:
        trusted = root.read_trust_root(home)
    except Refusal:
        return  # reported with the trust root
    count, fix = len(usable_readers(trusted, now())), "see `appliance reader list` and `appliance reader add`"
    for name, manifest in trusted.routes.items():
        if manifest.is_private and not count:
            yield Finding(
                "FAIL", f"the route {name} holds results that nobody could read, so runs nothing; {fix}"
            )
        elif manifest.is_private and count < manifest.signers:
            yield Finding(
                "warn",
                f"a release on the route {name} needs {manifest.signers} signers, and only {count} can read "
                f"its results; {fix}",
            )


def _ledger(home: Home) -> Findings:
    with open_ledger(home, database_url(home)) as ledger, ledger.reading() as transaction:
        size = transaction.size
    yield Finding("ok", f"the ledger, with {size} entries")


def _published_log(home: Home) -> Findings:
    check_published_log(home)
    yield Finding("ok", "the published log")


def _climbs(home: Home) -> Findings:
    for climb_id in (name for kind, name in outdated(home) if kind == "climb"):
        yield Finding(
            "warn",
            f"the open climb {climb_id} is of an earlier version, so the worker will end it; "
            "`appliance climb start` on its folder opens a successor",
        )


def _route(home: Home, backend: Backend, manifest: Manifest) -> Findings:
    try:
        check_route(home, backend, manifest)
    except ApplianceError as error:
        raise ApplianceError(f"the route {manifest.name}: {error}") from None
    yield Finding("ok", f"the route {manifest.name}, and a sandbox for it")
    yield from (Finding("warn", warning) for warning in disk_warnings(home, manifest))
    if manifest.image not in Holds(home, backend).held():
        yield Finding(
            "warn", f"a rebuild could delete the image of the route {manifest.name}; a worker would hold it"
        )


def _memory(home: Home, backend: Backend, manifests: list[Manifest]) -> Findings:
    with suppress(Refusal):  # reported with the trust root
        for warning in memory_warnings(backend, manifests, root.read_settings(home).slots):
            yield Finding("warn", warning)


def _workers(home: Home) -> Findings:
    alive = [worker for worker in workers(home) if worker.is_alive(now())]
    if not alive:
        yield Finding("warn", "no worker is serving; run `docker compose up -d` or `appliance serve`")
    for worker in alive:
        yield from (Finding("FAIL", f"the worker {worker.name}: {text}") for text in worker.problems.values())
        if not worker.problems:
            yield Finding("ok", f"the worker {worker.name} is {worker.phase}")


def _tried(check: Findings) -> Findings:
    try:
        yield from check
    except PermissionError as error:
        yield Finding("FAIL", f"{error.filename} may not be read; run this as root or as the worker's user")
    except (ApplianceError, OSError) as error:
        yield Finding("FAIL", str(error))


def _readable(home: Home, read: Callable[[Home], object]) -> Findings:
    read(home)
    yield from ()


def examine(home: Home | None, *readers: Callable[[Home], object]) -> Findings:
    """`readers` read the files of `config/` that are not the worker's, and raise for a faulty one."""
    backend = open_backend()
    yield from _tried(_openssh())
    yield from (about_engine := list(_tried(backend.examine())))
    if home is None:
        yield Finding("warn", "no home was examined; give --home, or set APPLIANCE_HOME")
        return
    yield from _tried(_folders(home))
    if not home.config.is_dir():
        return
    for check in (
        _trust_root(home),
        *(_readable(home, read) for read in readers),
        _readers(home),
        _ledger(home),
        _published_log(home),
        _climbs(home),
        _workers(home),
    ):
        yield from _tried(check)
    if not (paths := root.route_files(home)):
        yield Finding("warn", "there is no route; add one with `appliance route add`")
    if about_engine[0].level != "ok":
        return
    manifests = []
    for path in paths:
        with suppress(ApplianceError):  # a file that cannot be read is reported with the trust root
            manifests.append(root.read_route(path).manifest)
    for manifest in manifests:
        yield from _tried(_route(home, backend, manifest))
    yield from _tried(_memory(home, backend, manifests))
