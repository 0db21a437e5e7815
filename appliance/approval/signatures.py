"""The signatures on a receipt: adding one, and deciding whose to believe."""

import base64
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.model import parse_time
from appliance.core.receipt import MAX_RECEIPT_BYTES, SignedReceipt, parse_receipt
from appliance.core.verdict import Signer
from appliance.home.bounded import TooLong, read_bounded
from appliance.trust.keygen import verify_signers
from appliance.trust.signers import AllowedSigners, parse_allowed_signers
from appliance.trust.signing import sign
from appliance.trust.sshsig import fingerprint, parse_key, parse_signature


def read_receipt(path: Path) -> SignedReceipt:
    try:
        return parse_receipt(read_bounded(path, MAX_RECEIPT_BYTES))
    except TooLong as error:
        raise Refusal(Code.RECEIPT_TOO_LARGE, f"{path}: {error}") from None


def fingerprints(signed: SignedReceipt) -> list[str]:
    """The distinct keys that the signatures claim to be by."""
    try:
        return list(dict.fromkeys(parse_signature(blob).fingerprint for blob in signed.signatures))
    except ValueError as error:
        raise Refusal(Code.SIGNATURE_INVALID, f"the receipt holds a broken signature: {error}") from None


def add_signature(signed: SignedReceipt, key: Path) -> SignedReceipt:
    """The same receipt with one more signature, which must be by another key."""
    result = replace(signed, signatures=(*signed.signatures, sign(signed.message, key)))
    if fingerprints(result) == fingerprints(signed):
        raise Refusal(Code.NOT_ENOUGH_SIGNERS, f"{key} has already signed this receipt; another key must")
    return result


@dataclass
class Trust:
    """The principal and the keys that this side believes. None of them comes from a gateway."""

    principal: str
    lists: list[AllowedSigners] = field(default_factory=list)
    revoked: bytes = b""
    # The fingerprint of the operator's own key.
    own: str | None = None

    def add_signers(self, path: Path) -> None:
        try:
            self.lists.append(parse_allowed_signers(path.read_bytes()))
        except ValueError as error:
            raise ApplianceError(f"{path}: {error}") from None

    def add_own_key(self, key: Path) -> None:
        """Believe a signing key. Its public half can be read without its passphrase."""
        with suppress(OSError):
            listed = subprocess.run(
                ["ssh-keygen", "-l", "-f", key.absolute()], stdin=subprocess.DEVNULL, capture_output=True
            )
            if match := re.match(rb"\d+ (SHA256:\S+)", listed.stdout):
                self.own = match[1].decode()

    def known_keys(self) -> set[str]:
        """The fingerprints of the operators' keys that are known here."""
        listed = {fingerprint(line.key.blob) for allowed in self.lists for line in allowed.lines}
        return listed | {self.own} if self.own else listed

    def signer(self, signed: SignedReceipt, signature: bytes) -> Signer | None:
        """Whose signature this is, if it was good by a believed key when the receipt was issued."""
        alone = replace(signed, signatures=(signature,))
        for allowed in self.lists:
            if signer := self._verify(alone, allowed):
                return signer
        with suppress(ValueError):
            # Anyone's signature verifies under the key inside it, so all rests on that key being ours.
            if self.own and (signer := self._verify(alone, _key_inside(signature))):
                return signer if signer.fingerprint == self.own else None
        return None

    def facts(self, signed: SignedReceipt) -> Iterator[tuple[str, str]]:
        """For a review: who has signed already."""
        verified = {signer.fingerprint for blob in signed.signatures if (signer := self.signer(signed, blob))}
        for key in fingerprints(signed):
            yield "Signed", f"{key} ({'verified' if key in verified else 'NOT verified here'})"

    def _verify(self, signed: SignedReceipt, allowed: AllowedSigners) -> Signer | None:
        at = parse_time(signed.receipt.issued_at)
        with suppress(Refusal, ValueError):
            return verify_signers(
                signed, allowed=allowed, revoked=self.revoked, principal=self.principal, needed=1, at=at
            )[0]
        return None


def _key_inside(signature: bytes) -> AllowedSigners:
    """A list that allows the key that a signature claims to be by, or its certificate's authority."""
    key = parse_signature(signature).key
    blob, option = (key.authority, "cert-authority") if key.authority else (key.blob, "")
    line = f"* {option} {parse_key(blob).key_type} {base64.b64encode(blob).decode()}"
    return parse_allowed_signers(line.encode())
