"""`trust.keygen.verify` for an audit, which may meet one key's signatures a hundred thousand times.

`ssh-keygen` still decides whether a key may sign, and gives every "no". Once it has accepted a plain key, the
only open question about that key's next signature is the arithmetic, and that is done here. Certificates and
FIDO keys have rules of their own, so each of their signatures goes to `ssh-keygen`.
"""

import hashlib
import re
from base64 import b64encode
from datetime import UTC, datetime
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

from appliance.trust import keygen
from appliance.trust.signers import option_time
from appliance.trust.sshsig import SshSignature, parse_signature

_CURVE_HASHES = {256: hashes.SHA256(), 384: hashes.SHA384(), 521: hashes.SHA512()}

# The fingerprint that `ssh-keygen` gave a key, by the key and all else that its answer depended on.
_accepted: dict[tuple[object, ...], str] = {}


def verify(
    message: bytes, blob: bytes, allowed: bytes, revoked: bytes, principal: str, namespace: str, at: datetime
) -> tuple[str | None, str]:
    """The fingerprint of the key if the signature is good, and what `ssh-keygen` said if it was asked."""
    signature = parse_signature(blob)
    question = signature.public_key, allowed, revoked, principal, namespace, _period(allowed, at)
    if (known := _accepted.get(question)) and _is_good(signature, blob, message, namespace):
        return known, ""
    key, said = keygen.verify(message, blob, allowed, revoked, principal, namespace, at)
    if key and not (signature.key.authority or signature.key_type.startswith("sk-")):
        _accepted[question] = key
    return key, said


@lru_cache(maxsize=64)
def _turning_points(allowed: bytes) -> list[datetime]:
    """Each time at which a key may begin or cease to count. `ssh-keygen` takes no time before 1970."""
    times = re.findall(r'(?i)valid-\w+="([^"]*)"', allowed.decode())
    return [datetime.fromtimestamp(0, UTC), *map(option_time, times)]


def _period(allowed: bytes, at: datetime) -> tuple[tuple[bool, bool], ...]:
    """The same for any two times that `allowed` cannot tell apart."""
    second = at.replace(microsecond=0)
    return tuple((second < point, second > point) for point in _turning_points(allowed))


def _wire(*fields: bytes) -> bytes:
    return b"".join(len(field).to_bytes(4) + field for field in fields)


def _is_good(signature: SshSignature, blob: bytes, message: bytes, namespace: str) -> bool:
    """Whether it verifies, and is laid out byte for byte as `ssh-keygen -Y sign` writes one."""
    key_type, value = signature.key_type.encode(), signature.value
    terms = _wire(namespace.encode(), b"", b"sha512")
    algorithm = b"rsa-sha2-512" if key_type == b"ssh-rsa" else key_type
    if blob != b"SSHSIG\0\0\0\1" + _wire(signature.public_key) + terms + _wire(_wire(algorithm, value)):
        return False
    signed = b"SSHSIG" + terms + _wire(hashlib.sha512(message).digest())
    try:
        match key := serialization.load_ssh_public_key(key_type + b" " + b64encode(signature.public_key)):
            case ed25519.Ed25519PublicKey():
                key.verify(value, signed)
            case rsa.RSAPublicKey():
                key.verify(value, signed, padding.PKCS1v15(), hashes.SHA512())
            case ec.EllipticCurvePublicKey():
                key.verify(_ecdsa_in_der(value), signed, ec.ECDSA(_CURVE_HASHES[key.key_size]))
            case _:
                return False
    except (InvalidSignature, ValueError):
        return False
    return True


def _ecdsa_in_der(value: bytes) -> bytes:
    """Raises ValueError unless `value` is two positive SSH integers in their shortest form."""
    end = 4 + int.from_bytes(value[:4])
    numbers = int.from_bytes(value[4:end]), int.from_bytes(value[end + 4 :])
    if value != _wire(*(number.to_bytes(number.bit_length() // 8 + 1) for number in numbers)):
        raise ValueError("it is not in its shortest form")
    return utils.encode_dss_signature(*numbers)
