"""A grant: its terms, and the signature by which its holder puts a job under it."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field

from appliance.core.canonical import load_json, split_json
from appliance.core.codes import Code, Refusal
from appliance.core.job import Job, Request
from appliance.core.model import Digest, Model, Name, Nonce, SchemaVersion, Time
from appliance.core.receipt import armour, unarmour

NAMESPACE = "appliance-grant"
MAX_JOBS = 10_000
MAX_TERMS_BYTES = 64 << 10
MAX_HOLDER_BYTES = 16 << 10


class GrantTerms(Model):
    """The text of a job of the kind `grant`. That job has no files, and its route is the grant's."""

    schema_version: SchemaVersion
    jobs: Annotated[int, Field(ge=1, le=MAX_JOBS)]
    ends_at: Time
    purpose: Annotated[str, Field(max_length=4000)]
    # A public key as `TYPE BASE64`, with no comment.
    holder: Annotated[str, Field(pattern=r"^[a-z0-9@.-]+ [A-Za-z0-9+/]+=*$")]

    @classmethod
    def of(cls, request: Request) -> Self:
        """The terms that a grant's request carries. Refuses with `JOB_MALFORMED`."""
        try:
            if isinstance(request, Job) and request.files:
                raise ValueError("a grant carries no files")
            if len(data := request.text.encode()) > MAX_TERMS_BYTES:
                raise ValueError(f"they are longer than {MAX_TERMS_BYTES} bytes")
            return cls.parse(load_json(data))
        except ValueError as error:
            raise Refusal(Code.JOB_MALFORMED, f"the terms of the grant {request.id}: {error}") from None


class HolderStatement(Model):
    """What a holder signs, in its RFC 8785 form, to have one job run under a grant."""

    schema_version: SchemaVersion
    audience: Name
    grant_id: Name
    nonce: Nonce
    job_id: Name
    job_digest: Digest


@dataclass(frozen=True)
class HolderSignature:
    """`queue/ID/holder.sig`: the statement, then one armoured SSH signature. Parsing verifies nothing."""

    statement: HolderStatement
    signature: bytes

    def to_bytes(self) -> bytes:
        return self.statement.to_bytes() + b"\n" + armour(self.signature)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Refuses with `GRANT_HOLDER_MISMATCH`."""
        try:
            if len(data) > MAX_HOLDER_BYTES:
                raise ValueError(f"it is longer than {MAX_HOLDER_BYTES} bytes")
            value, rest = split_json(data.decode("utf-8-sig"))
            statement, signatures = HolderStatement.parse(value), unarmour(rest)
            if len(signatures) != 1:
                raise ValueError("exactly one SSH signature should follow the JSON object")
        except ValueError as error:
            raise Refusal(Code.GRANT_HOLDER_MISMATCH, f"holder.sig: {str(error)[:1000]}") from None
        except Refusal as refusal:
            raise Refusal(Code.GRANT_HOLDER_MISMATCH, f"holder.sig: {refusal.detail}") from None
        return cls(statement, signatures[0])
