"""Reading and replacing the files of `config/` that a person edits."""

import codecs
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from appliance.admin.access import open_ledger
from appliance.admin.check import database_url
from appliance.admin.copies import discard_copies
from appliance.admin.revocations import merge_revoked
from appliance.admin.routes import check_route, publish_routes
from appliance.admin.signers import list_signers
from appliance.admin.stranding import Confirm, change_consequences
from appliance.core.canonical import digest_bytes
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.route import Manifest
from appliance.home.clock import now
from appliance.home.config import editing, write_config
from appliance.home.layout import Home
from appliance.sandbox.backend import open_backend
from appliance.trust import root
from appliance.trust.readers import could_sign, usable_readers
from appliance.trust.signers import KRL_MAGIC

# The function by which the worker or the gateway reads one file of a home. It raises for a bad one.
Reader = Callable[[Home], object]

_WORKERS_FILES: dict[str, Reader] = {
    "appliance.toml": root.read_settings,
    "allowed_signers": list_signers,
    "revoked_keys": root.read_revoked,
    "readers": root.read_readers,
}


class ChangedMeanwhile(ApplianceError):
    """The file is no longer the one that was edited, so saving would undo someone's change."""


@dataclass
class Saved:
    changed: bool
    needs_restart: bool = False
    # What keeps the worker from running anything, now that this is saved.
    faults: list[str] = field(default_factory=list)


class ConfigFiles:
    """A home's editable files, by their paths inside `config/`. `others` are those that the gateway reads."""

    def __init__(self, home: Home, others: Mapping[str, Reader]) -> None:
        self._home, self._others = home, others
        routes = {
            f"routes/{path.name}": partial(_read_manifest, path.stem) for path in root.route_files(home)
        }
        self._readers: dict[str, Reader] = {**_WORKERS_FILES, **others, **routes}
        self.names = list(self._readers)

    def read(self, name: str) -> bytes:
        """The file's bytes, or none if it does not exist yet."""
        if name not in self._readers:
            raise ApplianceError(
                f"{name[:80]!r} is not a file that can be edited; choose from {', '.join(self.names)}"
            )
        with suppress(FileNotFoundError):
            return (self._home.config / name).read_bytes()
        return b""

    def save(self, name: str, data: bytes, expected: str | None, confirm: Confirm) -> Saved:
        """Check `data` and replace the file with it, provided that the file's digest is still `expected`."""
        home, old, new = self._home, self.read(name), _as_plain_text(data)
        expected = expected or digest_bytes(old)
        self._require_unchanged(name, expected)
        with _home_holding(name, new) as draft:
            self._readers[name](draft)
            if new == old:
                return Saved(changed=False)
            moves_ledger = name == "appliance.toml" and _check_database(home, draft)
            consequences = list(_consequences(home, draft, name, old, new))
        if consequences:
            confirm(consequences)
        with editing(home):
            self._require_unchanged(name, expected)
            could_read = _readers_of_held_results(home)
            _replace(home, home.config / name, new)
        # While the trust root cannot be read, anyone may have been a reader.
        if name in _WORKERS_FILES and not (could_read and could_read <= _readers_of_held_results(home)):
            discard_copies(home)
        if name.startswith("routes/"):
            publish_routes(home)
        return Saved(True, moves_ledger, [] if name in self._others else _trust_faults(home))

    def _require_unchanged(self, name: str, expected: str) -> None:
        if digest_bytes(self.read(name)) != expected:
            raise ChangedMeanwhile(
                f"config/{name} has changed since you read it, so nothing was saved; make your change again "
                "on the file as it is now"
            )


def _as_plain_text(data: bytes) -> bytes:
    """Without a BOM or CRLF. Our readers take both, but an auditor's `ssh-keygen` does not."""
    if data.startswith(KRL_MAGIC):
        return data
    return re.sub(rb"\r\n?", b"\n", data.removeprefix(codecs.BOM_UTF8))


@contextmanager
def _home_holding(name: str, data: bytes) -> Iterator[Home]:
    """A temporary home with only this file, for the real readers to read. Errors omit its path."""
    with tempfile.TemporaryDirectory() as folder:
        draft = Home(Path(folder))
        draft.routes.mkdir(parents=True)
        (draft.config / name).write_bytes(data)
        try:
            yield draft
        except ApplianceError as error:
            cause = error.detail if isinstance(error, Refusal) else str(error)
            raise ApplianceError(f"nothing was saved: {cause.replace(f'{draft.root}/', '')}") from error


def _read_manifest(route: str, home: Home) -> Manifest:
    return root.read_route(home.route(route)).manifest


def _check_database(home: Home, draft: Home) -> bool:
    """Returns whether `database_url` changes. Raises unless this home's ledger is at the new address."""
    url = root.read_settings(draft).database_url
    if url == database_url(home) and (url or home.ledger.exists()):
        return False
    if url and home.ledger.exists():
        raise ApplianceError("database_url: the ledger is in SQLite; `appliance migrate URL` moves it there")
    try:
        with open_ledger(home, url) as ledger, ledger.reading():
            return True
    except Refusal as refusal:
        place = url or "its SQLite file"
        raise ApplianceError(f"database_url: this home's ledger is not in {place}") from refusal


def _consequences(home: Home, draft: Home, name: str, old: bytes, new: bytes) -> Iterator[str]:
    """What the admin must agree to first. Raises for a route that the worker would refuse to run."""
    if old.strip() and not new.strip():
        yield "the file becomes empty"
    if name == "revoked_keys":
        with suppress(ValueError):  # A list that cannot be read is being mended.
            if merge_revoked(new, old) != new:
                yield "a key that is revoked now may be able to sign and read again"
    if name.startswith("routes/"):
        route = Path(name).stem
        before, after = None, _read_manifest(route, draft)
        with suppress(Refusal):
            before = _read_manifest(route, home)
        if after != before:
            check_route(home, open_backend(), after)
        yield from change_consequences(home, before or after, after)


def _replace(home: Home, path: Path, data: bytes) -> None:
    """A file that only a group may read, as for a webhook's secret address, stays so."""
    found = path.stat() if path.exists() else None
    write_config(home, path, data, found.st_mode & 0o644 if found else 0o644)
    if found:
        os.chown(path, 0, found.st_gid)


def _readers_of_held_results(home: Home) -> set[str]:
    with suppress(Refusal):
        return set(usable_readers(root.read_trust_root(home), now()))
    return set()


def _trust_faults(home: Home) -> list[str]:
    try:
        trusted = root.read_trust_root(home)
    except Refusal as refusal:
        return [refusal.detail]
    principal = trusted.settings.principal
    if any(
        "cert-authority" in line.options or could_sign(line, principal, now())
        for line in trusted.allowed.lines
    ):
        return []
    return [f"no line of allowed_signers lets a key sign as {principal} now"]
