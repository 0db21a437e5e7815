"""`parse_signature` and `check_hygiene` raise only ValueError, with a cause that can be logged."""

import subprocess
import tempfile
from pathlib import Path

from appliance.core.canonical import canonical
from appliance.trust.signing import sign
from appliance.trust.sshsig import check_hygiene, parse_key, parse_signature


def _wire(*fields: bytes) -> bytes:
    return b"".join(len(field).to_bytes(4) + field for field in fields)


def _fido(key_type: bytes, *key_fields: bytes) -> bytes:
    """A signature of the right shape. Making a real one takes a token."""
    touched = _wire(key_type, bytes(64)) + b"\1" + bytes(4)
    key = _wire(key_type, *key_fields, b"ssh:")
    return b"SSHSIG\0\0\0\1" + _wire(key, b"appliance-receipt", b"", b"sha512", touched)


def seeds() -> list[bytes]:
    found = [
        _fido(b"sk-ssh-ed25519@openssh.com", bytes(32)),
        _fido(b"sk-ecdsa-sha2-nistp256@openssh.com", b"nistp256", bytes(65)),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for kind, bits in ("ed25519", "256"), ("ecdsa", "384"), ("rsa", "2048"):
            key = Path(folder, kind)
            subprocess.run(["ssh-keygen", "-q", "-t", kind, "-b", bits, "-N", "", "-f", key], check=True)
            subprocess.run(["ssh-keygen", "-q", "-s", key, "-I", "id", "-n", "x", f"{key}.pub"], check=True)
            found += [sign(b"", key), sign(b"", Path(f"{key}-cert.pub"))]
    return found


def check(data: bytes) -> None:
    try:
        signature = parse_signature(data)
        check_hygiene(signature)
    except ValueError as error:
        assert 2 < len(canonical(str(error))) < 2048
        return
    assert parse_key(signature.key.blob).blob == signature.key.blob
    assert (signature.flags is not None) == signature.key_type.startswith("sk-")
    assert len(signature.fingerprint) == 50
    canonical([signature.namespace, signature.key_type])
    for changed in data[:-1], data + b"\0":
        try:
            parse_signature(changed)
        except ValueError:
            continue
        raise AssertionError("a signature does not say where it ends")
