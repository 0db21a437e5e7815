"""The key by which this user holds grants. It puts jobs under a grant, and can approve nothing."""

import base64
import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance.client.login import require_private
from appliance.core.codes import ApplianceError
from appliance.core.grant import NAMESPACE, HolderSignature, HolderStatement
from appliance.home.files import write_atomic
from appliance.trust.keyfile import format_hints
from appliance.trust.sshsig import fingerprint

_KEY_TYPE = b"ssh-ed25519"


def _strings(*fields: bytes) -> bytes:
    return b"".join(len(field).to_bytes(4) + field for field in fields)


class Holder:
    """Signs in this process, so an agent needs neither OpenSSH nor the passwd entry that it asks for."""

    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self._blob = _strings(_KEY_TYPE, key.public_key().public_bytes_raw())
        self.public_key = f"{_KEY_TYPE.decode()} {base64.b64encode(self._blob).decode()}"
        self.fingerprint = fingerprint(self._blob)

    @classmethod
    def load(cls, path: Path) -> Self:
        """The holder whose key is in this OpenSSH private key file."""
        require_private(path, "holds your grants")
        try:
            key = serialization.load_ssh_private_key(path.read_bytes(), password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise ApplianceError(
                f"{path} is not an OpenSSH Ed25519 private key without a passphrase. "
                f"Put the key back, or delete the file and request a new grant{format_hints(path)}"
            )
        return cls(key)

    @classmethod
    def load_or_make(cls, path: Path) -> Self:
        """`load`, after making the key if there is none. Processes that race all get the same one."""
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            data = Ed25519PrivateKey.generate().private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
            )
            with tempfile.TemporaryDirectory(dir=path.parent) as private, suppress(FileExistsError):
                write_atomic(draft := Path(private, path.name), data, mode=0o600)
                # Unlike a rename, a link never replaces the key that another process has just made.
                os.link(draft, path)
        return cls.load(path)

    def sign(self, statement: HolderStatement) -> bytes:
        """The bytes of `holder.sig`. The signature is laid out as in OpenSSH's PROTOCOL.sshsig."""
        scope = _strings(NAMESPACE.encode(), b"", b"sha512")
        value = self._key.sign(b"SSHSIG" + scope + _strings(hashlib.sha512(statement.to_bytes()).digest()))
        signature = b"SSHSIG\0\0\0\1" + _strings(self._blob) + scope + _strings(_strings(_KEY_TYPE, value))
        return HolderSignature(statement, signature).to_bytes()
