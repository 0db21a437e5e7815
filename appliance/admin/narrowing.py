"""A backup's `config/` and data sets, less every permission that the replaced home does not still give."""

import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import tomli_w

from appliance.admin.access import list_datasets, read_dataset
from appliance.admin.datasets import removed_folder
from appliance.admin.gap import UNREADABLE
from appliance.admin.privacy import with_privacy
from appliance.admin.replaced import Replaced
from appliance.admin.revocations import merge_revoked
from appliance.admin.routes import route_file
from appliance.core.published import Identity
from appliance.core.route import Route
from appliance.core.settings import Settings
from appliance.home import guarded
from appliance.home.config import with_lines
from appliance.home.datasets import StoredDataset
from appliance.home.layout import Home
from appliance.trust.readers import parse_readers
from appliance.trust.root import MAX_FILE_BYTES
from appliance.trust.signers import (
    KRL_MAGIC,
    SignerLine,
    numbered_lines,
    parse_allowed_signers,
    parse_public_keys,
)
from appliance.trust.sshsig import fingerprint

SETTINGS, ALLOWED, REVOKED, READERS, TOKENS = (
    "appliance.toml",
    "allowed_signers",
    "revoked_keys",
    "readers",
    "tokens.toml",
)
# The lines that a restore took out of `allowed_signers`. They approve nothing, and an audit needs them.
FORMER = "former_signers"


@dataclass
class Withheld:
    """What the backup allowed and the restored home does not."""

    # Fingerprints.
    revoked: list[str] = field(default_factory=list)
    signers: list[SignerLine] = field(default_factory=list)
    readers: list[str] = field(default_factory=list)
    # Each one's table in `tokens.toml`.
    tokens: list[dict[str, Any]] = field(default_factory=list)
    grant_routes: list[str] = field(default_factory=list)
    public_sets: list[str] = field(default_factory=list)


def _read(old: Home | None, name: str) -> bytes:
    """A file of a replaced `config/`. Raises one of `UNREADABLE` if there is none that can be believed."""
    if not old or guarded.status(old, old.config / name).st_mode & 0o022:
        raise FileNotFoundError(name)
    return guarded.read(old, old.config / name, MAX_FILE_BYTES)


def narrow_sets(sets: dict[str, StoredDataset], trusted: Home | None, withheld: Withheld) -> None:
    """`state/` may have been rolled back alone, so the outbox must say public too."""
    for name, stored in sets.items():
        if not (stored.sealed or stored.private or (trusted and _is_public(trusted, name, stored))):
            sets[name] = stored.model_copy(update={"private": True})
            withheld.public_sets.append(name)


def _is_public(old: Home, name: str, stored: StoredDataset) -> bool:
    with suppress(*UNREADABLE):
        published = Identity.read(guarded.read(old, old.identity)).datasets.get(name)
        is_published = published is not None and not published.private
        return is_published and read_dataset(old, old.datasets / name / "dataset.json") == stored
    return False


def known_sets(home: Home) -> dict[str, StoredDataset]:
    """Each set that a home has or has had, by its private digest, as far as that can be read."""
    found: list[StoredDataset] = []
    with suppress(*UNREADABLE):
        found += list_datasets(home).values()
    with suppress(*UNREADABLE):
        for name in guarded.names(home, removed_folder(home)):
            found.append(read_dataset(home, removed_folder(home) / name))
    return {stored.content: stored for stored in found}


def narrow_config(
    config: dict[str, bytes],
    sets: dict[str, StoredDataset],
    trusted: Home | None,
    replaced: list[Replaced],
    withheld: Withheld,
) -> None:
    """Change the files in `config`, which are by their paths. With no `trusted` home, nothing is allowed."""
    _keep_revocations(config, replaced, withheld)
    _narrow_signers(config, trusted, withheld)
    _narrow_readers(config, trusted, withheld)
    _narrow_tokens(config, trusted, withheld)
    for name in config:
        if name.startswith("routes/"):
            with suppress(ValueError):  # Nothing runs until the admin has mended it.
                config[name] = _narrow_route(name, config[name], sets, trusted, withheld)


def _listed_keys(revoked: bytes) -> set[str]:
    """Only `ssh-keygen` can read a KRL."""
    with suppress(ValueError):
        if not revoked.startswith(KRL_MAGIC):
            return {fingerprint(key.blob) for key, _ in parse_public_keys(revoked)}
    return set()


def _keep_revocations(config: dict[str, bytes], replaced: list[Replaced], withheld: Withheld) -> None:
    known, found = _listed_keys(config.get(REVOKED, b"")), set()
    for old in replaced:
        with suppress(*UNREADABLE):
            listed = guarded.read(old, old.revoked_keys, MAX_FILE_BYTES)
            config[REVOKED] = merge_revoked(config.get(REVOKED, b""), listed)
            found |= _listed_keys(listed)
    withheld.revoked = sorted(found - known)


def _lines(data: bytes) -> list[str]:
    """All but comments. A file that is not text has none."""
    with suppress(ValueError):
        return [line for _, line in numbered_lines(data)]
    return []


def _signer_lines(data: bytes) -> list[tuple[bytes, str]]:
    keys = [line.key.blob for line in parse_allowed_signers(data).lines]
    return list(zip(keys, _lines(data), strict=True))


def _has_all_revocations(config: dict[str, bytes], trusted: Home | None) -> bool:
    """A key that is revoked stays in the other lists, so without this they vouch for no SSH key."""
    with suppress(*UNREADABLE):
        merge_revoked(config.get(REVOKED, b""), _read(trusted, REVOKED))
        return True
    return False


def _signers_now(config: dict[str, bytes], trusted: Home | None) -> list[tuple[bytes, str]]:
    """None unless the revocations could be kept too, and a line means what it meant at the backup."""
    if not _has_all_revocations(config, trusted):
        return []
    with suppress(*UNREADABLE):
        principals = {
            Settings.parse_toml(each).principal
            for each in (config.get(SETTINGS, b""), _read(trusted, SETTINGS))
        }
        if len(principals) > 1:
            return []
    with suppress(*UNREADABLE):
        return _signer_lines(_read(trusted, ALLOWED))
    return []


def _narrow_signers(config: dict[str, bytes], trusted: Home | None, withheld: Withheld) -> None:
    """A key that is still listed gets its latest line, whose options may have been tightened."""
    listed, before = config.get(ALLOWED, b""), {}
    with suppress(ValueError):
        before = {line.key.blob: line for line in parse_allowed_signers(listed).lines}
    still = [(key, line) for key, line in _signers_now(config, trusted) if key in before]
    if (lines := [line for _, line in still]) != _lines(listed) or not lines:
        config[ALLOWED] = with_lines(b"", lines)
    former = config.get(FORMER, b"")
    if dropped := [line for line in _lines(listed) if line not in lines + _lines(former)]:
        config[FORMER] = with_lines(former, dropped)
    settled = {fingerprint(key) for key, _ in still} | _listed_keys(config.get(REVOKED, b""))
    withheld.signers = [line for key, line in before.items() if fingerprint(key) not in settled]


def _narrow_readers(config: dict[str, bytes], trusted: Home | None, withheld: Withheld) -> None:
    if READERS not in config:
        return
    before: tuple[str, ...] = ()
    still: tuple[str, ...] = ()
    with suppress(*UNREADABLE):
        before = parse_readers(config[READERS])
        still = parse_readers(_read(trusted, READERS))
    if not _has_all_revocations(config, trusted):
        still = tuple(reader for reader in still if reader.startswith("age1"))
    withheld.readers = [reader for reader in before if reader not in still]
    if withheld.readers or not before:
        config[READERS] = with_lines(b"", [reader for reader in before if reader in still])


def _tokens(data: bytes) -> dict[str, dict[str, Any]]:
    """By digest. The gateway accepts no token while it cannot read the file."""
    with suppress(ValueError, KeyError, TypeError):
        return {token["digest"]: token for token in tomllib.loads(data.decode("utf-8-sig"))["tokens"]}
    return {}


def _narrow_tokens(config: dict[str, bytes], trusted: Home | None, withheld: Withheld) -> None:
    """A token that is still listed gets its latest entry."""
    if TOKENS not in config:
        return
    before, still = _tokens(config[TOKENS]), {}
    with suppress(*UNREADABLE):
        still = _tokens(_read(trusted, TOKENS))
    withheld.tokens = [token for digest, token in before.items() if digest not in still]
    kept = [still[digest] for digest in before if digest in still]
    if not kept or kept != list(before.values()):
        config[TOKENS] = tomli_w.dumps({"schema_version": 1, "tokens": kept}).encode()


def _narrow_route(
    name: str, data: bytes, sets: dict[str, StoredDataset], trusted: Home | None, withheld: Withheld
) -> bytes:
    route = before = Route.parse_toml(data)
    for pin in before.data_sets:
        if pin.name in sets and sets[pin.name].private:
            route = with_privacy(route, pin.name, True)
    still_allows = False
    with suppress(*UNREADABLE):
        latest = Route.parse_toml(_read(trusted, name))
        still_allows = latest.allow_grants
        route = route.model_copy(update={"signers": max(route.signers, latest.signers)})
    if route.allow_grants and not still_allows:
        route = route.model_copy(update={"allow_grants": False})
        withheld.grant_routes.append(route.name)
    return data if route == before else route_file(route)
