"""Facts about a record of any version: its field, or else the sentence that earlier versions wrote.

This is the only code that reads a record's words. They are signed, so these patterns never change.
"""

import re

from appliance.climb.records import AttemptVerdict, ClosingVerdict, EndedBy, RejectedFor
from appliance.core.codes import Code
from appliance.core.verdict import Admission, OutputLimit, Verdict

_RUN_FOR = re.compile(r"a run for ([^,]+)")
_OUTPUT_LIMITS: dict[OutputLimit, str] = {
    "streams": "it printed",
    "files": "its output has more than",
    "path": "its output has a path",
    "bytes": "its output takes more than",
}
_REJECTIONS: dict[RejectedFor, str] = {
    "target_reached": "target reached:",
    "tied_by_rounding": "tied by rounding:",
    "rematch_lost": "rematch lost:",
}
_RESTORE = "a restore ended it; attempts made after the backup are not on record"
_UPGRADE = re.compile(
    r"(NOT_CONFIRMED: |NOT_VERIFIED: )?(an upgrade cut its runs short"
    r"|it (had to close, and )?could run nothing more: SCHEMA_VERSION_NOT_ACCEPTED)"
)


def run_for(admission: Admission, verdict: Verdict) -> str | None:
    """The id of the opening, attempt or closing that a comparison's run was made for."""
    said = _RUN_FOR.match(verdict.detail)
    return admission.run_for or (said[1] if said else None)


def output_limit(verdict: Verdict) -> OutputLimit | None:
    """The limit that a run's output passed. None if it passed none, or if that is held."""
    if verdict.output_limit or verdict.code is not Code.EXECUTION_OUTPUT_LIMIT:
        return verdict.output_limit
    return next((limit for limit, words in _OUTPUT_LIMITS.items() if verdict.detail.startswith(words)), None)


def rejected_for(attempt: AttemptVerdict) -> RejectedFor | None:
    """Why a scored attempt was not accepted. None if it was accepted, or was never scored."""
    if attempt.rejected_for or attempt.accepted or attempt.gate is None or attempt.attempt is None:
        return attempt.rejected_for
    for cause, words in _REJECTIONS.items():
        if (attempt.reason or "").startswith(words):
            return cause
    return "no_improvement" if attempt.gate == "TRUE" else "gate"


def ended_by(closing: ClosingVerdict) -> EndedBy | None:
    """Whether a restore or an upgrade ended the climb. None if neither did."""
    if closing.ended_by:
        return closing.ended_by
    if closing.detail.endswith(_RESTORE):
        return "restore"
    return "upgrade" if _UPGRADE.match(closing.detail) else None
