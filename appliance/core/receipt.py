"""A receipt: a JSON object, then one or more armoured SSH signatures over its RFC 8785 form."""

import base64
import binascii
import codecs
import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, Self

from pydantic import model_validator

from appliance.core.canonical import canonical, split_json
from appliance.core.codes import Code, Refusal
from appliance.core.held import ReleaseTerms
from appliance.core.model import Digest, Integer, Model, Name, Nonce, SchemaVersion, Time, added_later
from appliance.core.route import MAX_SIGNERS, Manifest

NAMESPACE = "appliance-receipt"
MAX_RECEIPT_BYTES = 256 << 10
ROLES = {"job": {"job"}, "climb": {"candidate", "scorer"}, "grant": {"job"}, "release": set()}

_BEGIN = "-----BEGIN SSH SIGNATURE-----"
_END = "-----END SSH SIGNATURE-----"
_BLANK = " \t\r\n\ufeff"


class Receipt(Model):
    schema_version: SchemaVersion
    kind: Literal["job", "climb", "grant", "release"]
    audience: Name
    job_id: Name
    job_digest: Digest
    routes: dict[str, Manifest]
    max_wall_seconds: Integer
    issued_at: Time
    expires_at: Time
    nonce: Nonce
    release: ReleaseTerms | None = added_later()

    @model_validator(mode="after")
    def _roles_fit_the_kind(self) -> Self:
        if self.routes.keys() != ROLES[self.kind]:
            raise ValueError(f"routes: a {self.kind} receipt has exactly {sorted(ROLES[self.kind])}")
        if (self.kind == "release") != (self.release is not None):
            raise ValueError("release: a receipt of that kind has this field, and no other does")
        return self


@dataclass(frozen=True)
class SignedReceipt:
    """A receipt as it was presented. Nothing in it is believed until its signatures are verified."""

    receipt: Receipt
    message: bytes
    signatures: tuple[bytes, ...]

    def to_bytes(self) -> bytes:
        """The file, in one layout whatever layout it came in."""
        return self.message + b"\n" + b"".join(map(armour, self.signatures))


class Unfinished(Refusal):
    """A malformed receipt that more bytes could complete: it may still be being copied."""

    def __init__(self, cause: str, next_step: str | None = None) -> None:
        super().__init__(Code.RECEIPT_MALFORMED, cause, next_step)


def armour(signature: bytes) -> bytes:
    text = base64.b64encode(signature).decode()
    lines = [text[at : at + 70] for at in range(0, len(text), 70)]
    return "\n".join([_BEGIN, *lines, _END, ""]).encode()


def unarmour(text: str) -> tuple[bytes, ...]:
    """The signatures in a run of armoured blocks. Any other text is refused."""
    signatures: list[bytes] = []
    while text := text.lstrip(_BLANK):
        place = f"signature {len(signatures) + 1}"
        if not _BEGIN.startswith(text[: len(_BEGIN)]):
            raise Refusal(Code.RECEIPT_MALFORMED, f"where {place} could start there is text that is not one")
        body, end, text = text[len(_BEGIN) :].partition(_END)
        if not end:
            raise Unfinished(f"{place} is cut off before its END line")
        try:
            signatures.append(base64.b64decode("".join(body.split()), validate=True))
        except (binascii.Error, ValueError):
            raise Refusal(Code.RECEIPT_MALFORMED, f"{place} is not valid base64") from None
        if len(signatures) > MAX_SIGNERS:
            raise Refusal(Code.RECEIPT_MALFORMED, f"a receipt may carry at most {MAX_SIGNERS} signatures")
    return tuple(signatures)


def _is_start_of_text(data: bytes) -> bool:
    """Whether more bytes could make it UTF-8."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data, final=False)
    except UnicodeDecodeError:
        return False
    return True


# The same bytes are parsed when a receipt is sorted, claimed, presented and attested.
@lru_cache(maxsize=16)
def parse_receipt(data: bytes) -> SignedReceipt:
    """Step 2: size, then strict parse."""
    if len(data) > MAX_RECEIPT_BYTES:
        raise Refusal(Code.RECEIPT_TOO_LARGE, f"a receipt may be at most {MAX_RECEIPT_BYTES} bytes")
    try:
        text = data.decode("utf-8-sig")
        value, rest = split_json(text)
        if not isinstance(value, dict):
            raise ValueError("a receipt starts with a JSON object")
        version = value.get("schema_version")
        if type(version) is int and version != 1:
            raise Refusal(Code.SCHEMA_VERSION_NOT_ACCEPTED, "schema_version: this appliance accepts only 1")
        receipt, message = Receipt.parse(value), canonical(value)
    except UnicodeDecodeError:
        if _is_start_of_text(data):
            raise Unfinished("the file ends in the middle of a character") from None
        raise Refusal(Code.RECEIPT_MALFORMED, "the file is not UTF-8 text", "save it as UTF-8") from None
    except json.JSONDecodeError as error:
        if not text.strip():
            raise Unfinished("the file is empty") from None
        if text.lstrip().startswith("{"):
            raise Unfinished(f"the JSON is broken or cut off: {error}") from None
        raise Refusal(Code.RECEIPT_MALFORMED, "a receipt starts with a JSON object") from None
    except ValueError as error:
        raise Refusal(Code.RECEIPT_MALFORMED, str(error)[:1000]) from None
    signatures = unarmour(rest)
    if not signatures:
        raise Unfinished("no SSH signature follows the JSON object", "sign it with `appliance approve`")
    return SignedReceipt(receipt, message, signatures)
