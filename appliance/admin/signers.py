"""Adding and revoking operators' keys."""

from collections.abc import Callable, Sized
from typing import TypeVar

from appliance.admin.copies import discard_copies
from appliance.admin.revocations import merge_revoked
from appliance.core.codes import ApplianceError
from appliance.home.config import append_config, editing, write_config
from appliance.home.layout import Home
from appliance.trust.root import read_file, read_revoked, read_settings
from appliance.trust.signers import KRL_MAGIC, SignerLine, parse_allowed_signers, parse_public_keys
from appliance.trust.sshsig import PublicKey, check_strength, fingerprint

Keys = list[tuple[PublicKey, str]]

Listed = TypeVar("Listed", bound=Sized)


def read_given(parse: Callable[[bytes], Listed], data: bytes, source: str) -> Listed:
    """The keys that an admin has given. A fault is named with its `source`."""
    try:
        keys = parse(data)
    except UnicodeDecodeError:
        raise ApplianceError(f"{source} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise ApplianceError(f"{source}: {error}") from None
    if not keys:
        raise ApplianceError(f"{source} holds no public key")
    return keys


def read_keys(data: bytes, source: str) -> Keys:
    return read_given(parse_public_keys, data, source)


def check_signers(keys: Keys) -> None:
    for key, _ in keys:
        if key.authority:
            raise ApplianceError(
                "this is a certificate; add its authority's key with `signer add --authority`"
            )
        try:
            check_strength(key)
        except ValueError as error:
            raise ApplianceError(str(error)) from None


def list_signers(home: Home) -> tuple[SignerLine, ...]:
    return read_file(home.allowed_signers, parse_allowed_signers).lines


def revoked_blobs(home: Home) -> set[bytes]:
    """The keys in a plain `revoked_keys`. Only `ssh-keygen` can read a KRL."""
    if read_revoked(home).startswith(KRL_MAGIC):
        return set()
    return {key.blob for key, _ in read_file(home.revoked_keys, parse_public_keys)}


def add_signers(home: Home, keys: Keys, *, authority: bool = False) -> list[str]:
    """Returns the fingerprints of the keys that were not yet listed."""
    check_signers(keys)
    with editing(home):
        if revoked := revoked_blobs(home) & {key.blob for key, _ in keys}:
            raise ApplianceError(
                f"{fingerprint(min(revoked))} is revoked; make a new key, or take it out of "
                f"{home.revoked_keys}"
            )
        principal = read_settings(home).principal
        listed = {
            line.key.blob
            for line in list_signers(home)
            if principal in line.principals.strip('"').split(",")
            and ("cert-authority" in line.options) == authority
        }
        prefix = principal + (" cert-authority" if authority else "")
        new = {fingerprint(key.blob): f"{prefix} {line}" for key, line in keys if key.blob not in listed}
        append_config(home, home.allowed_signers, list(new.values()))
    return list(new)


def revoke(home: Home, keys: Keys) -> list[str]:
    """The keys stay in `allowed_signers`, where an audit of earlier runs needs them."""
    with editing(home):
        read_revoked(home)  # It names a fault in the file.
        listed = home.revoked_keys.read_bytes()
        merged = merge_revoked(listed, "\n".join(line for _, line in keys).encode())
        if merged != listed:
            write_config(home, home.revoked_keys, merged)
    discard_copies(home)
    return [fingerprint(key.blob) for key, _ in keys]
