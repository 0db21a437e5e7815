"""A job: what an agent asks to have run."""

import json
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from appliance.core.canonical import digest_value, load_json
from appliance.core.model import Digest, Model, Name, added_later

MAX_TEXT_BYTES = 4 << 20
# JSON spells a control character with six bytes.
MAX_REQUEST_BYTES = 6 * MAX_TEXT_BYTES + 4096
_MAX_QUOTES, _MAX_STRUCTURE_BYTES = 200, 4096
MAX_FILES = 100_000
MAX_DEPTH = 64
MAX_PATH_BYTES = 2048
MAX_INPUT_BYTES = 16 << 30
# Where in a job's input `--from` puts an earlier job's results, under that job's id.
FROM_FOLDER = "from"
# The time of a file that has none of its own: the start of 2000, which even a zip archive can hold.
FIXED_MTIME = 946684800
# In January 2038. Some file systems store nothing later.
MAX_MTIME = 2**31 - 1

Kind = Literal["job", "climb", "candidate", "close", "grant"]
# Only the worker makes the last two, so no request has those kinds. A `run` is one run of a comparison, and
# a `release` stands for a receipt of that kind. Its `route` names the job whose results it publishes.
JobKind = Literal[Kind, "run", "release"]


def check_path(path: str) -> str:
    """`path`, if it names a file inside a folder on any system. Raises ValueError."""
    try:
        encoded = path.encode()
    except UnicodeEncodeError:
        raise ValueError("the name is not valid UTF-8") from None
    parts = encoded.split(b"/")
    if b"" in parts or b"." in parts or b".." in parts or b"\0" in encoded:
        raise ValueError("a path must be relative, with no empty, '.' or '..' part")
    if len(parts) > MAX_DEPTH:
        raise ValueError(f"a path may be at most {MAX_DEPTH} levels deep")
    if len(encoded) > MAX_PATH_BYTES or max(map(len, parts)) > 255:
        raise ValueError(f"a path may be at most {MAX_PATH_BYTES} bytes long, and each part 255")
    return path


def clamp_mtime(seconds: int) -> int:
    """The nearest time that a job's file can have, so that no file system on its way changes it."""
    return min(max(seconds, 0), MAX_MTIME)


def current_version(kind: Kind) -> int:
    """The `schema_version` of a new request."""
    return 2 if kind == "job" else 1


def _check_text(text: str) -> str:
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"is longer than {MAX_TEXT_BYTES} bytes; put large data in an input file")
    return text


class File(Model):
    path: Annotated[str, AfterValidator(check_path)]
    digest: Digest
    executable: bool
    # In whole seconds since 1970, and only in a job of version 2.
    mtime: Annotated[int, Field(ge=0, le=MAX_MTIME)] | None = added_later()


def sort_files(files: list[File]) -> list[File]:
    # Code point order is UTF-8 byte order.
    return sorted(files, key=lambda file: file.path)


def digest_files(files: list[File]) -> str:
    """The digest of a folder's content, whatever its times. For a candidate it is the method digest."""
    listed = [file.model_dump(exclude={"mtime"}) for file in sort_files(files)]
    return digest_value({"schema_version": 1, "files": listed})


class Request(Model):
    """`queue/ID/job.json`. For a `candidate` or a `close`, `route` names the climb that it is for."""

    schema_version: Annotated[int, Field(ge=1, le=2)]
    kind: Kind = "job"
    id: Name
    route: Name
    text: Annotated[str, AfterValidator(_check_text)] = ""
    submitter: Annotated[str, Field(max_length=256)] = ""

    @model_validator(mode="after")
    def _version_fits_the_kind(self) -> Self:
        if self.schema_version > current_version(self.kind):
            raise ValueError(f"schema_version: should be 1 for a {self.kind}")
        return self

    @property
    def is_timed(self) -> bool:
        """Whether its digest binds its files' modification times."""
        return self.schema_version == 2


def parse_request(data: bytes) -> Request:
    """`job.json`. Raises ValueError, and before any parsing for more than a request's few flat fields."""
    if len(data) > MAX_REQUEST_BYTES:
        raise ValueError(f"it is longer than {MAX_REQUEST_BYTES} bytes")
    # With its escapes gone, every other piece between quotes is the JSON's own structure.
    pieces = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', _MAX_QUOTES)
    if len(pieces) > _MAX_QUOTES or sum(len(piece.strip()) for piece in pieces[::2]) > _MAX_STRUCTURE_BYTES:
        raise ValueError(f"it should be one JSON object with only: {', '.join(Request.model_fields)}")
    return Request.parse(load_json(data))


class Job(Request):
    """A request together with its files. `to_digest()` is the `job_digest`."""

    kind: JobKind = "job"  # type: ignore[assignment]
    files: list[File]

    @model_validator(mode="after")
    def _files_are_in_order(self) -> Self:
        if any(a.path >= b.path for a, b in zip(self.files, self.files[1:], strict=False)):
            raise ValueError("files must be sorted by path, each path once")
        return self

    @model_validator(mode="after")
    def _times_fit_the_version(self) -> Self:
        if any((file.mtime is not None) != self.is_timed for file in self.files):
            raise ValueError("each file has an mtime in version 2, and none has in version 1")
        return self

    def to_bytes(self) -> bytes:
        # A job has only ASCII keys, strings, booleans and small integers. For those this is the RFC 8785
        # form, and with many files it is many times quicker to reach.
        return json.dumps(
            self.model_dump(), sort_keys=True, ensure_ascii=False, separators=(",", ":")
        ).encode()

    @classmethod
    def of(cls, request: Request, files: list[File]) -> Self:
        return cls(**dict(request), files=sort_files(files))
