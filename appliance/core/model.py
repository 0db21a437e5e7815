"""The base of every format, and the field types that they share."""

import re
import tomllib
from datetime import UTC, datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from appliance.core.canonical import canonical, digest_bytes
from appliance.core.codes import ApplianceError

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
DIGEST_PATTERN = r"^sha256:[0-9a-f]{64}$"
_MAX_FAULTS = 1000
_RFC_3339 = r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)"


def is_name(text: str) -> bool:
    return re.fullmatch(NAME_PATTERN, text) is not None


def require_name(text: str) -> str:
    """`text`, if it can be an id or a name, and so is safe as one part of a path."""
    if not is_name(text):
        raise ApplianceError(
            f"{text[:80]!r} is not a valid id or name: use 1 to 64 letters, digits, '_', '.' or '-', "
            "starting with a letter or digit"
        )
    return text


def parse_time(text: str) -> datetime:
    if not re.fullmatch(_RFC_3339, text, re.ASCII):
        raise ValueError("should be an RFC 3339 time with a zone, such as 2030-01-31T09:00:00Z")
    try:
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except OverflowError:
        raise ValueError("is outside the years 1 to 9999") from None


def format_time(moment: datetime, timespec: str = "microseconds") -> str:
    return moment.astimezone(UTC).isoformat(timespec=timespec).replace("+00:00", "Z")


def to_the_minute(moment: datetime) -> str:
    """A job chooses how long it runs, so a finer time could spell out what it has seen."""
    return format_time(moment.replace(second=0, microsecond=0))


def _valid_time(text: str) -> str:
    parse_time(text)
    return text


Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Digest = Annotated[str, Field(pattern=DIGEST_PATTERN)]
Nonce = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
# Kept as text, because a signature covers the spelling and not only the instant.
Time = Annotated[str, AfterValidator(_valid_time)]
# The integers that RFC 8785 can write.
Integer = Annotated[int, Field(gt=-(2**53), lt=2**53)]
# Not Literal[1], which also lets `true` and 1.0 through.
SchemaVersion = Annotated[int, Field(ge=1, le=1)]


def added_later(default: Any = None) -> Any:
    """A field that is left out while it has its default, so that what was made without it keeps its bytes."""
    return Field(default=default, exclude_if=lambda value: value == default)


def explain(error: ValidationError) -> str:
    """The first few faults in one line, each with its field."""
    # Listing them all would let a file of unknown keys cost many times what it took to write.
    if error.error_count() > _MAX_FAULTS:
        return f"{error.error_count()} fields are unknown or at fault"
    faults = []
    for fault in error.errors(include_url=False, include_input=False)[:5]:
        field = ".".join(str(part)[:80] for part in fault["loc"])
        message = {"extra_forbidden": "unknown key", "missing": "missing"}.get(fault["type"], fault["msg"])
        if fault["type"] == "value_error":
            message = str(fault["ctx"]["error"])
        faults.append(f"{field}: {message}" if field else message)
    return "; ".join(faults)


class Model(BaseModel):
    """An immutable format that coerces nothing."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, value: Any) -> Self:
        """Check a value that the appliance was given. Raises ValueError naming the fields at fault."""
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            raise ValueError(explain(error)) from None

    @classmethod
    def parse_toml(cls, data: bytes) -> Self:
        """`parse` for a TOML file. A syntax error names its line."""
        return cls.parse(tomllib.loads(data.decode("utf-8-sig")))

    @classmethod
    def read(cls, data: bytes | str) -> Self:
        """Read JSON that an appliance published, ignoring keys that a later version added."""
        return cls.model_validate_json(data, extra="ignore")

    def to_bytes(self) -> bytes:
        """The RFC 8785 form."""
        return canonical(self.model_dump(mode="json"))

    def to_digest(self) -> str:
        return digest_bytes(self.to_bytes())
