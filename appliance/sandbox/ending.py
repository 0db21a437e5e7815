"""From what a supervisor reports to a verdict's code and its words."""

from appliance.core.codes import Code
from appliance.core.route import Limits, Manifest
from appliance.core.units import format_duration
from appliance.core.verdict import OutputLimit
from appliance.sandbox import policy
from appliance.sandbox.listing import MAX_DEPTH, MAX_PATH_BYTES, Listing
from appliance.sandbox.protocol import Ending, Status


def not_started(cause: object) -> str:
    return f"nothing ran, and the nonce is spent: {cause}"


def unknown(cause: object) -> str:
    return f"the outcome is unknown: {cause}; it will not be run again"


def out_of_memory(limits: Limits) -> str:
    return f"it needed more than its {limits.memory_bytes} bytes of memory"


def is_cut_short(status: Status, limits: Limits) -> bool:
    """Whether none of the job's files is known to be whole."""
    # Files in memory count towards it. And a disk may have been filled and freed between two looks.
    may_have_lacked_room = status.oom_kills or (limits.disk_bytes and status.ending is Ending.EXITED)
    has_failed = bool(status.exit_code and may_have_lacked_room)
    return has_failed or status.was_full or status.ending in (Ending.FLOODED, Ending.ABANDONED)


def _limit_passed(status: Status, found: Listing, manifest: Manifest) -> tuple[OutputLimit, str] | None:
    limits = manifest.limits
    if status.ending is Ending.FLOODED:
        return "streams", f"it printed more than {limits.output_bytes} bytes"
    if found.too_many:
        return "files", f"its output has more than {limits.output_files} files and folders"
    if found.too_deep:
        return "path", f"its output has a path of more than {MAX_DEPTH} levels"
    if found.too_long:
        return "path", f"its output has a path of more than {MAX_PATH_BYTES} bytes"
    if status.was_full and limits.disk_bytes:
        return "bytes", f"it filled its disk of {limits.disk_bytes} bytes"
    if status.was_full or found.too_large:
        return "bytes", f"its output takes more than {limits.output_bytes} bytes"
    return None


def judge(
    status: Status, found: Listing, manifest: Manifest, wall_seconds: int
) -> tuple[Code, str, OutputLimit | None]:
    """For a job that was launched, and is dead."""
    notes = _left_out(found.too_large, "that did not fit")
    notes += _left_out(found.skipped, "not regular or not named in UTF-8")
    notes += _left_out(found.clashes, "of /work that /output also names")
    if status.ending not in (Ending.STOPPED, Ending.NOT_COPIED) and (
        passed := _limit_passed(status, found, manifest)
    ):
        return Code.EXECUTION_OUTPUT_LIMIT, passed[1] + notes, passed[0]
    code, detail = _judge_exit(status, manifest.limits, wall_seconds)
    return code, detail + notes, None


def _judge_exit(status: Status, limits: Limits, wall_seconds: int) -> tuple[Code, str]:
    if status.ending is Ending.STOPPED:
        return Code.EXECUTION_CANCELLED, "it was cancelled"
    if status.ending is Ending.ABANDONED:
        silence = format_duration(policy.PATIENCE_SECONDS)
        return Code.EXECUTION_INDETERMINATE, unknown(f"it was stopped after {silence} with no worker")
    if status.ending is Ending.TIMED_OUT:
        return Code.EXECUTION_TIMED_OUT, f"it was still running after {wall_seconds} s"
    if status.exit_code == 0:
        return Code.EXECUTION_COMPLETED, "exit 0" + (
            "; a child was killed for lack of memory" if status.oom_kills else ""
        )
    if status.oom_kills:
        return Code.EXECUTION_OUT_OF_MEMORY, out_of_memory(limits)
    if status.ending is Ending.NOT_COPIED:
        return Code.EXECUTION_FAILED, "its inputs could not be copied to /work, so it was not started"
    return Code.EXECUTION_FAILED, f"exit {status.exit_code}"


def _left_out(paths: list[bytes], why: str) -> str:
    shown = ", ".join(repr(path[:80].decode(errors="backslashreplace")) for path in paths[:3])
    return f"; left out {len(paths)} {why} ({shown})" if paths else ""
