"""Held results: the list that a verdict commits to, and the terms on which some of them are released."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from appliance.core.model import Digest, Integer, Model, SchemaVersion
from appliance.core.verdict import HeldFile

# Held beside `stdout`, `stderr` and `output/`: what the verdict would otherwise have said.
OUTCOME_FILE = "outcome.json"
# So that a receipt has room for its commitments and all its signatures.
MAX_RELEASED_FILES = 3000


def padded(size: int, least: int) -> int:
    """The next power of two, which is all that is shown of a held size or count."""
    return max(least, 1 << (size - 1).bit_length())


class Commitments(Model):
    """`commitments.json`, whose digest is in the verdict. It is published with the first release."""

    schema_version: SchemaVersion
    commitments: list[Digest]


class Inventory(Model):
    """All that a run's commitments stand for. `decoys` are random, and hide the number of files."""

    schema_version: SchemaVersion
    files: list[HeldFile]
    decoys: list[Digest]

    def commitments(self) -> Commitments:
        listed = [*(file.commitment for file in self.files), *self.decoys]
        return Commitments(schema_version=1, commitments=sorted(listed))

    def chosen(self, commitments: list[str]) -> list[HeldFile]:
        """The files that these commitments stand for. Raises ValueError if any stands for none."""
        wanted = set(commitments)
        found = [file for file in self.files if file.commitment in wanted]
        if len(found) != len(wanted):
            raise ValueError(f"{len(wanted) - len(found)} of them stand for no held file of this job")
        return found


class ReleaseTerms(Model):
    """The `release` of a receipt: a verdict, by its place and its digest as a leaf, and what to publish."""

    verdict_index: Annotated[Integer, Field(ge=0)]
    verdict_digest: Digest
    commitments: Annotated[list[Digest], Field(min_length=1, max_length=MAX_RELEASED_FILES)]

    @model_validator(mode="after")
    def _commitments_are_in_order(self) -> Self:
        if self.commitments != sorted(set(self.commitments)):
            raise ValueError("commitments must be sorted, each one once")
        return self


def release_id(nonce: str) -> str:
    """The id under which a release is on record, since a job may have several."""
    return f"release-{nonce}"
