"""What an SSH signature says about itself (OpenSSH's PROTOCOL.sshsig). Nothing here verifies one."""

import base64
import hashlib
from dataclasses import dataclass

MIN_RSA_BITS = 2048

_CERTIFICATE = "-cert-v01@openssh.com"
_ED25519_ORDER = 2**252 + 27742317777372353535851937790883648493
_USER_PRESENT = 0x01
_PRIVATE_MAGIC = b"openssh-key-v1\0"
# How many fields follow the type in a public key.
_KEY_FIELDS = {
    "ssh-ed25519": 1,
    "ssh-rsa": 2,
    "ecdsa-sha2-nistp256": 2,
    "ecdsa-sha2-nistp384": 2,
    "ecdsa-sha2-nistp521": 2,
    "sk-ssh-ed25519@openssh.com": 2,
    "sk-ecdsa-sha2-nistp256@openssh.com": 3,
}


class _Wire:
    def __init__(self, data: bytes) -> None:
        self.rest = data

    def take(self, size: int) -> bytes:
        if size > len(self.rest):
            raise ValueError("it is cut short")
        taken, self.rest = self.rest[:size], self.rest[size:]
        return taken

    def string(self) -> bytes:
        return self.take(int.from_bytes(self.take(4)))

    def text(self) -> str:
        return self.string().decode(errors="backslashreplace")


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


@dataclass(frozen=True)
class PublicKey:
    """A key. For a certificate, `blob` is the certified key and `authority` the key that certified it."""

    key_type: str
    blob: bytes
    rsa_bits: int | None
    authority: bytes | None


def parse_key(data: bytes) -> PublicKey:
    """Raises ValueError for bytes that are not a public key or certificate of a supported type."""
    wire = _Wire(data)
    key_type = wire.text()
    if certified := key_type.endswith(_CERTIFICATE):
        key_type = key_type.removesuffix(_CERTIFICATE) + (
            "@openssh.com" if key_type.startswith("sk-") else ""
        )
        wire.string()  # nonce
    if key_type not in _KEY_FIELDS:
        raise ValueError(f"the key type {key_type[:80]!r} is not supported; use Ed25519, ECDSA or RSA")
    fields = [key_type.encode(), *(wire.string() for _ in range(_KEY_FIELDS[key_type]))]
    authority = None
    if certified:
        wire.take(12)  # serial and type
        wire.string(), wire.string()  # key id and principals
        wire.take(16)  # validity
        wire.string(), wire.string(), wire.string()  # options, extensions and a reserved field
        authority = wire.string()
        wire.string()  # the authority's signature
    if wire.rest:
        raise ValueError("there are bytes after the key")
    return PublicKey(
        key_type=key_type,
        blob=b"".join(len(field).to_bytes(4) + field for field in fields),
        rsa_bits=int.from_bytes(fields[2]).bit_length() if key_type == "ssh-rsa" else None,
        authority=authority,
    )


def parse_private_header(data: bytes) -> tuple[PublicKey, bool]:
    """The public half of an OpenSSH private key, and whether it has a passphrase. Raises ValueError."""
    wire = _Wire(data)
    if wire.take(len(_PRIVATE_MAGIC)) != _PRIVATE_MAGIC:
        raise ValueError("it is not an OpenSSH private key")
    cipher, _, _, _ = wire.text(), wire.string(), wire.string(), wire.take(4)  # then the KDF, and a count
    key = parse_key(wire.string())
    wire.string()  # the private half
    return key, cipher != "none"


def check_strength(key: PublicKey) -> None:
    if key.rsa_bits is not None and key.rsa_bits < MIN_RSA_BITS:
        raise ValueError(f"the RSA key has {key.rsa_bits} bits; use at least {MIN_RSA_BITS}")


@dataclass(frozen=True)
class SshSignature:
    # As the signature carries it: a key or a certificate.
    public_key: bytes
    key: PublicKey
    namespace: str
    value: bytes
    # A FIDO key's flags byte; None for any other key.
    flags: int | None

    @property
    def key_type(self) -> str:
        return self.key.key_type

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.key.blob)


def parse_signature(blob: bytes) -> SshSignature:
    """Raises ValueError for bytes that are not an SSH signature."""
    wire = _Wire(blob)
    if wire.take(10) != b"SSHSIG\0\0\0\1":
        raise ValueError("it is not a version 1 SSH signature")
    public_key, namespace = wire.string(), wire.text()
    key = parse_key(public_key)
    wire.string(), wire.string()  # a reserved field and the hash's name
    inner = _Wire(wire.string())
    if wire.rest:
        raise ValueError("there are bytes after its end")
    inner.string()  # algorithm
    value = inner.string()
    return SshSignature(
        public_key, key, namespace, value, inner.take(1)[0] if key.key_type.startswith("sk-") else None
    )


def check_hygiene(signature: SshSignature) -> None:
    """Raise ValueError for what `ssh-keygen` lets through but should not approve a job."""
    check_strength(signature.key)
    if signature.flags is not None and not signature.flags & _USER_PRESENT:
        raise ValueError("the FIDO key was not touched; sign with a key that asks for a touch")
    # Older OpenSSH accepts S + L and newer does not, so a later audit would disagree with the run.
    if "ed25519" in signature.key_type and int.from_bytes(signature.value[32:], "little") >= _ED25519_ORDER:
        raise ValueError("the Ed25519 signature is not in canonical form")
