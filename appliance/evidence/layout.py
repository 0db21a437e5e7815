"""The names in a bundle, and the two formats that only a bundle has."""

from typing import Annotated, Literal, Self

from pydantic import Field

from appliance.core.canonical import load_json
from appliance.core.model import Model, Name, added_later
from appliance.core.verdict import UnderGrant

INDEX = "bundle.json"
CHECKPOINT = "checkpoint"
CLOSING = "closing/"
GRANT = "grant/"
REVOCATION = GRANT + "revoked.json"


def attempt_folder(number: int) -> str:
    return f"attempts/{number}/"


def run_folder(number: int) -> str:
    return f"runs/{number}/"


def release_folder(run: str, number: int) -> str:
    """`run` is the folder of the job or attempt whose results were released."""
    return f"{run}releases/{number}/"


def refusal_name(log_index: int) -> str:
    return f"refused/{log_index}.json"


def proof_name(record_name: str) -> str:
    return record_name.removesuffix(".json") + ".proof.json"


class _Unsigned(Model):
    """No signature covers these files, so each has one spelling, and every field is checked against one."""

    def to_file(self) -> bytes:
        return self.to_bytes() + b"\n"

    @classmethod
    def from_file(cls, data: bytes) -> Self:
        value = load_json(data)
        if isinstance(value, dict) and value.get("schema_version", 1) != 1:
            raise ValueError("schema_version: this version reads only 1; a later bundle needs a later one")
        found = cls.parse(value)
        if found.to_file() != data:
            raise ValueError("was changed: it is not laid out as `export` writes it")
        return found


class Index(_Unsigned):
    """`bundle.json`."""

    schema_version: int = 1
    kind: Literal["job", "climb", "grant"]
    id: Name
    # The log index of each of a climb's refused candidates.
    refused: list[int]
    # As in the admission, for a job that ran under a grant.
    grant: UnderGrant | None = added_later()


class Proof(_Unsigned):
    """`NAME.proof.json`: the RFC 6962 audit path of `NAME.json`, less its newline, in base64."""

    schema_version: int = 1
    index: int
    size: int
    hashes: Annotated[list[str], Field(max_length=64)]
