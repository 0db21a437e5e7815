"""Step 3: the trust root, which is all of `config/`, checked and read afresh each time."""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar, cast

from appliance.core.codes import Code, NoSigners, Refusal
from appliance.core.route import Manifest, Route
from appliance.core.settings import Settings
from appliance.home.bounded import read_bounded
from appliance.home.layout import Home
from appliance.trust.keygen import check_krl
from appliance.trust.readers import parse_readers
from appliance.trust.signers import KRL_MAGIC, AllowedSigners, clean_revoked, parse_allowed_signers

MAX_FILE_BYTES = 4 << 20

T = TypeVar("T")


@dataclass(frozen=True)
class TrustRoot:
    settings: Settings
    allowed: AllowedSigners
    revoked: bytes
    routes: dict[str, Manifest]
    grant_routes: frozenset[str]
    # Those of `config/readers`.
    readers: tuple[str, ...]


def _check(path: str | Path, status: os.stat_result, *, ancestor: bool = False) -> Iterator[Refusal]:
    mode = status.st_mode
    if stat.S_ISLNK(mode):
        fault, mend = "is a link", "put the real file or folder there"
    elif not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        fault, mend = "is neither a file nor a folder", "remove it"
    elif status.st_uid != 0:
        fault, mend = f"belongs to uid {status.st_uid}", "`chown root` it, or keep the home under /var/lib"
    elif mode & 0o022 and not (ancestor and mode & stat.S_ISVTX):
        fault, mend = "can be written by others than root", "`chmod go-w` it"
    else:
        return
    yield Refusal(Code.TRUST_ROOT_UNSAFE, f"{path} {fault}", mend)


def _check_inside(folder: str | Path) -> Iterator[Refusal]:
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue  # the admin's draft of a file, since renamed
            yield from _check(entry.path, status)
            if stat.S_ISDIR(status.st_mode):
                yield from _check_inside(entry.path)


def path_faults(config: Path) -> Iterator[Refusal]:
    """Each way in which others than root could replace `config`, or add to it."""
    for ancestor in reversed(config.parents):
        yield from _check(ancestor, ancestor.lstat(), ancestor=True)
    yield from _check(config, config.lstat())


def ownership_faults(config: Path) -> Iterator[Refusal]:
    """Each way in which others than root could change what `config` holds, or where its path leads."""
    yield from path_faults(config)
    yield from _check_inside(config)


def check_ownership(config: Path) -> None:
    for fault in ownership_faults(config):
        raise fault


@lru_cache(maxsize=1024)
def _parsed(parse: Callable[[bytes], T], data: bytes) -> T:
    return parse(data)


def read_file(path: Path, parse: Callable[[bytes], T]) -> T:
    """One file of the trust root. The bytes are read each time; only their meaning is remembered."""
    try:
        return cast(T, _parsed(parse, read_bounded(path, MAX_FILE_BYTES)))
    except FileNotFoundError:
        raise _absent(path) from None
    except UnicodeDecodeError:
        raise Refusal(Code.TRUST_ROOT_MALFORMED, f"{path} is not UTF-8 text", "save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise Refusal(Code.TRUST_ROOT_MALFORMED, f"{path}: {error}") from None


def _absent(path: object) -> Refusal:
    return Refusal(
        Code.TRUST_ROOT_ABSENT, f"{path} is missing", "put it back (a new home needs `appliance init`)"
    )


def _revoked(data: bytes) -> bytes:
    if data.startswith(KRL_MAGIC):
        check_krl(data)
    return clean_revoked(data)


def read_settings(home: Home) -> Settings:
    return read_file(home.settings, Settings.parse_toml)


def read_revoked(home: Home) -> bytes:
    return read_file(home.revoked_keys, _revoked)


def read_readers(home: Home) -> tuple[str, ...]:
    return read_file(home.readers, parse_readers) if os.path.lexists(home.readers) else ()


def route_files(home: Home) -> list[Path]:
    return sorted(home.routes.glob("[!.]*.toml"))


def _parse_route(data: bytes) -> tuple[Route, Manifest]:
    route = Route.parse_toml(data)
    return route, route.manifest


def _read_route(path: Path) -> tuple[Route, Manifest]:
    route, manifest = read_file(path, _parse_route)
    if route.name != path.stem:
        raise Refusal(Code.TRUST_ROOT_MALFORMED, f"{path}: name: should be {path.stem!r}, as the file is")
    return route, manifest


def read_route(path: Path) -> Route:
    return _read_route(path)[0]


def read_routes(home: Home) -> dict[str, Manifest]:
    return {path.stem: _read_route(path)[1] for path in route_files(home)}


def read_trust_root(home: Home) -> TrustRoot:
    try:
        check_ownership(home.config)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise _absent(error.filename) from None
    except OSError as error:
        raise Refusal(
            Code.TRUST_ROOT_UNSAFE, f"{error.filename} cannot be checked: {error.strerror}"
        ) from None
    allowed = read_file(home.allowed_signers, parse_allowed_signers)
    if not allowed.lines:
        raise NoSigners(
            Code.TRUST_ROOT_ABSENT,
            f"{home.allowed_signers} lists no key",
            "run `appliance signer add KEY.pub`",
        )
    settings, revoked = read_settings(home), read_revoked(home)
    routes = [_read_route(path) for path in route_files(home)]
    manifests = {route.name: manifest for route, manifest in routes}
    grant_routes = frozenset(route.name for route, _ in routes if route.allow_grants)
    return TrustRoot(settings, allowed, revoked, manifests, grant_routes, read_readers(home))
