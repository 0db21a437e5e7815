"""A record of the log, from its bytes."""

import re

from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.verdict import Admission, Record, Restoration, Verdict

_KINDS: dict[str, type[Record]] = {
    "admission": Admission,
    "verdict": Verdict,
    "attempt": AttemptVerdict,
    "closing": ClosingVerdict,
    "restoration": Restoration,
}
# Inside a JSON string the quotes would be escaped, so only the field and its last item can match.
_OUTPUTS_START, _OUTPUTS_END = b'"outputs":[{', re.compile(rb'"size":\d+\}\]')


def without_outputs(data: bytes) -> bytes:
    """A record's bytes with null for its `outputs`, which can be 100,000 and take ten times their size."""
    start = data.find(_OUTPUTS_START)
    if start >= 0 and (end := _OUTPUTS_END.search(data, start)):
        return data[:start] + b'"outputs":null' + data[end.end() :]
    return data


def read_record(data: bytes) -> Record:
    """A record as its own type. Raises ValueError for bytes that are not one."""
    return _KINDS.get(Record.read(data).kind, Record).read(data)
