"""The key that decrypts held results: an Ed25519 or RSA private key, or an age identity."""

import getpass
from pathlib import Path
from typing import Any

import pyrage  # type: ignore[import-untyped]
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from appliance.core.codes import ApplianceError
from appliance.home.bounded import read_bounded
from appliance.trust.keyfile import MAX_KEY_BYTES, format_hints
from appliance.trust.signing import has_terminal

_ADVICE = (
    "Decrypting takes the file of an Ed25519 or RSA private key, or an age identity: give one with "
    "--identity. A key in ssh-agent or on FIDO hardware, and an ECDSA key, can only sign"
)


def read_identities(path: Path) -> list[Any]:
    """Asks on the terminal for a passphrase, if the key has one."""
    try:
        text = read_bounded(path, MAX_KEY_BYTES).decode("utf-8-sig", "replace")
        if secrets := [line for line in text.split() if line.startswith("AGE-SECRET-KEY-")]:
            return [pyrage.x25519.Identity.from_str(secret) for secret in secrets]
        return [pyrage.ssh.Identity.from_buffer(_without_passphrase(path, text.encode()))]
    except (ValueError, UnsupportedAlgorithm, pyrage.IdentityError):
        raise ApplianceError(f"{path} cannot decrypt. {_ADVICE}{format_hints(path)}") from None


def _without_passphrase(path: Path, data: bytes) -> bytes:
    load = (
        serialization.load_ssh_private_key if b"BEGIN OPENSSH" in data else serialization.load_pem_private_key
    )
    try:
        key = load(data, None)
    except TypeError:
        if not has_terminal():
            raise ApplianceError(f"{path} has a passphrase, and there is no terminal to ask on") from None
        try:
            key = load(data, getpass.getpass(f"Passphrase of {path}, to decrypt: ").encode())
        except (ValueError, TypeError, EOFError):
            raise ApplianceError(f"that is not the passphrase of {path}") from None
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
