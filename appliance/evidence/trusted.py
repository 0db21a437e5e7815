"""What an auditor brings: the appliance's key and the operators' keys. None of it comes from a bundle."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.model import parse_time
from appliance.core.published import Identity
from appliance.core.receipt import SignedReceipt
from appliance.core.verdict import Admission, Signer
from appliance.evidence import signatures
from appliance.evidence.files import BadEvidence, blaming
from appliance.home.bounded import read_bounded
from appliance.ledger import keys, notes
from appliance.trust.keygen import check_krl, verify_signers
from appliance.trust.signers import KRL_MAGIC, AllowedSigners, clean_revoked, parse_allowed_signers

MAX_SUPPLIED_BYTES = 16 << 20
# The most that `clock_skew_seconds` can be set to. A bundle does not say what it was.
_MAX_SKEW = timedelta(hours=1)


def _read(path: Path, limit: int = MAX_SUPPLIED_BYTES) -> bytes:
    """Raises ValueError if it is too long."""
    try:
        return read_bounded(path, limit)
    except OSError as error:
        raise ApplianceError(f"{path}: {error.strerror}") from None


class ApplianceKey:
    """The one key in an `appliance.json`. The audience is left out, because a restore changes it."""

    def __init__(self, identity: Identity, name: str = "appliance.json") -> None:
        self.principal, self._verifier_key = identity.principal, identity.verifier_key
        with blaming(name):
            self.origin, self.public = keys.parse_verifier_key(identity.verifier_key)
            if keys.pem_of(self.public) != identity.public_key:
                raise ValueError("public_key and verifier_key are not the same key")

    @classmethod
    def from_file(cls, path: Path) -> "ApplianceKey":
        with blaming(f"{path} is not an appliance.json"):
            identity = Identity.read(_read(path).decode("utf-8-sig"))
        return cls(identity, str(path))

    def open_checkpoint(self, name: str, data: bytes) -> notes.Checkpoint:
        with blaming(name):
            return notes.open_checkpoint(data, self._verifier_key)

    def kept_checkpoint(self, path: Path) -> notes.Checkpoint:
        """A checkpoint that a person saved, perhaps through an editor or a mail."""
        with blaming(str(path)):
            text = _read(path, notes.MAX_NOTE_BYTES).decode("utf-8-sig")
        note = "".join(line.strip() + "\n" for line in text.strip().splitlines())
        return self.open_checkpoint(str(path), note.encode())


@dataclass(frozen=True)
class Operators:
    """Whose approval the auditor accepts."""

    allowed: AllowedSigners
    revoked: bytes = b""

    @classmethod
    def from_files(cls, allowed_signers: Path, revoked_keys: Path | None = None) -> "Operators":
        with blaming(str(allowed_signers)):
            allowed = parse_allowed_signers(_read(allowed_signers))
        with blaming(str(revoked_keys)):
            revoked = clean_revoked(_read(revoked_keys)) if revoked_keys else b""
            if revoked.startswith(KRL_MAGIC):
                check_krl(revoked)
        return cls(allowed, revoked)

    def check(self, signed: SignedReceipt, admission: Admission, principal: str, name: str) -> list[Signer]:
        """The signers of the receipt in the file `name`, as of the time of an admission."""
        needed = max((manifest.signers for manifest in signed.receipt.routes.values()), default=1)
        try:
            signers = verify_signers(
                signed,
                allowed=self.allowed,
                revoked=self.revoked,
                principal=principal,
                needed=needed,
                at=parse_time(admission.time),
                verify=signatures.verify,
            )
        except Refusal as refusal:
            if refusal.code not in (Code.SIGNATURE_INVALID, Code.NOT_ENOUGH_SIGNERS):
                raise
            raise BadEvidence(f"{name}: as of {admission.time}, {refusal}") from None
        for claimed in admission.signers:
            if claimed.fingerprint not in (signer.fingerprint for signer in signers):
                raise BadEvidence(f"{name}: has no signature by {claimed.fingerprint}, which the log names")
        return signers


def check_in_time(signed: SignedReceipt, admission: Admission, folder: str) -> None:
    """Fail unless a job, climb or grant was admitted while its receipt was good."""
    receipt, admitted = signed.receipt, parse_time(admission.time)
    if parse_time(receipt.issued_at) - admitted > _MAX_SKEW or admitted > parse_time(receipt.expires_at):
        raise BadEvidence(
            f"{folder}admission.json: its time, {admission.time}, is outside the receipt's "
            f"{receipt.issued_at} to {receipt.expires_at}"
        )
