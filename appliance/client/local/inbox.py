"""Putting receipts, cancellations and rejections in a home's inbox, and finding the worker's answer."""

import os
import re
from contextlib import suppress

from appliance.client.views import JobState, NotFound
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.model import require_name
from appliance.core.receipt import parse_receipt
from appliance.core.verdict import Admission, Cancellation, Rejection, Verdict
from appliance.home.files import write_atomic
from appliance.home.layout import Home
from appliance.home.log import Damaged, Heading, check_log, covered_size, lines_forwards, record_in

MAX_REASON_CHARACTERS = 1000

# ID.OFFSET-RANDOM.receipt or .cancellation, where OFFSET is the log's length in bytes when it was dropped.
_DROPPED = r"[A-Za-z0-9_.-]{1,64}\.([0-9a-f]{1,15})-[0-9a-f]{12}\.(?:receipt|cancellation)"


def _post(home: Home, name: str, data: bytes) -> None:
    try:
        write_atomic(home.inbox / name, data)
    except (PermissionError, FileNotFoundError) as error:
        raise ApplianceError(
            f"cannot write to {home.inbox}: {error.strerror}. Only an operator may"
        ) from None


def _drop(home: Home, job_id: str, suffix: str, data: bytes) -> str:
    try:
        check_log(home)
        offset = home.entries.stat().st_size
    except (Damaged, FileNotFoundError):
        # The answer may come at any offset of the log that the worker publishes in its place.
        offset = 0
    name = f"{job_id}.{offset:x}-{os.urandom(6).hex()}.{suffix}"
    _post(home, name, data)
    return name


def drop_receipt(home: Home, receipt: bytes) -> str:
    """Returns the name that `answer` takes."""
    return _drop(home, parse_receipt(receipt).receipt.job_id, "receipt", receipt)


def drop_cancellation(home: Home, job_id: str, by: str) -> str:
    """Returns the name that `answer` takes."""
    return _drop(home, job_id, "cancellation", Cancellation(job_id=require_name(job_id), by=by).to_bytes())


def reject(home: Home, state: JobState, reason: str) -> None:
    """Post an operator's "no", unless it could change nothing."""
    job_id = state.id
    if len(reason) > MAX_REASON_CHARACTERS:
        raise ApplianceError(f"a reason may be at most {MAX_REASON_CHARACTERS} characters long")
    if state.is_pruned:
        raise ApplianceError(f"the results of {job_id} have been pruned, so there is nothing to reject")
    if state.phase in ("running", "finished") and not (state.verdict and state.verdict.held):
        raise Refusal(
            Code.JOB_ALREADY_RUN,
            f"it is too late to reject {job_id}. `appliance cancel` stops whatever of it still runs",
        )
    if state.verdict and state.verdict.code is Code.JOB_CANCELLED:
        raise Refusal(Code.JOB_CANCELLED, f"{job_id} has been cancelled, so there is nothing to reject")
    if plan := state.waits_for_plan:
        raise ApplianceError(f"{job_id} will run if its plan is approved; reject the plan, {plan}")
    if state.waits_for == "slot":
        raise ApplianceError(
            f"{job_id} was NOT rejected: a receipt, a grant or an open climb already covers it, and it "
            f"only waits for a slot. `appliance cancel {job_id}` stops it"
        )
    rejection = Rejection(job_id=job_id, reason=reason)
    _post(home, f"{job_id}.{os.urandom(6).hex()}.rejection", rejection.to_bytes())


def _answers(line: bytes, name: str) -> bool:
    # The offset may fall inside a record that was being written, which is older than the drop.
    with suppress(ValueError):
        return Heading.read(line).receipt_name == name
    return False


def answer(home: Home, name: str) -> Admission | Verdict | None:
    """The first record about a dropped file, once all that goes with it is published."""
    if not (match := re.fullmatch(_DROPPED, name)):
        raise NotFound(f"{name[:100]!r} is not the name of a dropped receipt")
    for path, offset in ((home.entries, int(match[1], 16)), (home.unsigned, 0), (home.unsigned_older, 0)):
        for line in lines_forwards(path, offset):
            if _answers(line, name) and isinstance(
                record := record_in(home, path, line), Admission | Verdict
            ):
                # The log is written before the job's own files, and the checkpoint after them.
                return record if record.log_index is None or record.log_index < covered_size(home) else None
    check_log(home)
    return None
