"""A record of the log, from its bytes."""

from contextlib import suppress

from pydantic_core import from_json, to_json

from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.verdict import Admission, Record, Restoration, Verdict

_KINDS: dict[str, type[Record]] = {
    "admission": Admission,
    "verdict": Verdict,
    "attempt": AttemptVerdict,
    "closing": ClosingVerdict,
    "restoration": Restoration,
}


def without_outputs(data: bytes) -> bytes:
    """A record's bytes with null for its `outputs`, which can be 100,000 and take ten times their size."""
    with suppress(ValueError):  # The caller finds that it is no record.
        if isinstance(fields := from_json(data), dict) and fields.get("outputs"):
            return to_json(fields | {"outputs": None})
    return data


def read_record(data: bytes) -> Record:
    """A record as its own type. Raises ValueError for bytes that are not one."""
    return _KINDS.get(Record.read(data).kind, Record).read(data)
