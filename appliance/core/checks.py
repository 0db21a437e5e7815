"""The boundary's comparisons. Each returns nothing or refuses."""

from collections.abc import Iterable
from datetime import datetime

from appliance.core.codes import Code, Refusal
from appliance.core.job import Job
from appliance.core.model import format_time, parse_time
from appliance.core.receipt import Receipt
from appliance.core.route import Manifest, differences
from appliance.core.settings import Settings
from appliance.core.units import format_size

SIGN_AGAIN = "review and sign it again"


def check_audience(receipt: Receipt, audience: str) -> None:
    if receipt.audience != audience:
        raise Refusal(
            Code.RECEIPT_FOR_ANOTHER_APPLIANCE,
            f"audience: it is for {receipt.audience} and this is {audience}",
            SIGN_AGAIN,
        )


def check_current(receipt: Receipt, now: datetime, settings: Settings) -> None:
    issued, expires = parse_time(receipt.issued_at), parse_time(receipt.expires_at)
    here = f"it is {format_time(now, 'seconds')} here"
    if (issued - now).total_seconds() > settings.clock_skew_seconds:
        raise Refusal(
            Code.RECEIPT_NOT_YET_VALID, f"issued_at: is {receipt.issued_at} and {here}", "check the clocks"
        )
    if now >= expires:
        raise Refusal(Code.RECEIPT_EXPIRED, f"expires_at: was {receipt.expires_at} and {here}", SIGN_AGAIN)
    if (expires - issued).total_seconds() > settings.max_receipt_lifetime_seconds:
        raise Refusal(
            Code.RECEIPT_LIFETIME_TOO_LONG,
            f"expires_at: may be at most {settings.max_receipt_lifetime_seconds} s after issued_at",
        )


def check_bound(receipt: Receipt, job: Job, job_digest: str) -> None:
    route = receipt.routes.get("job") or receipt.routes["candidate"]
    if job.kind != receipt.kind:
        cause = f"kind: the receipt is for a {receipt.kind} and {job.id} is a {job.kind}"
    elif job_digest != receipt.job_digest:
        cause = f"job_digest: the text, files or route of {job.id} are not the ones that were signed"
    elif job.route != route.name:
        cause = f"routes: the receipt is for the route {route.name} and {job.id} asks for {job.route}"
    else:
        return
    raise Refusal(Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT, cause, SIGN_AGAIN)


def check_manifest(signed: Manifest, routes: dict[str, Manifest], next_step: str = SIGN_AGAIN) -> None:
    if signed.name not in routes:
        raise Refusal(
            Code.ROUTE_UNKNOWN, f"there is no route {signed.name}", "the admin adds one with `route add`"
        )
    if routes[signed.name] != signed:
        changed = ", ".join(differences(signed, routes[signed.name]))[:500]
        raise Refusal(
            Code.ROUTE_MANIFEST_MISMATCH,
            f"the route {signed.name} is not as it was signed, in: {changed}",
            next_step,
        )


def check_inputs_fit(manifest: Manifest, sizes: Iterable[int], entries: int) -> None:
    """Refuse files of these sizes, in so many files and folders, if /work has no room for their copy."""
    limits = manifest.limits
    if manifest.has_work_folder and (taken := limits.room_taken(sizes, entries)) > limits.room_for_inputs:
        update = f"appliance route update {manifest.name}"
        raise Refusal(
            Code.JOB_MALFORMED,
            f"its files take {format_size(taken)} when they are copied to /work, and the route "
            f"{manifest.name} has room for {format_size(limits.room_for_inputs)}",
            f"the admin can give it more with `{update} --disk SIZE`, or have it read them in place, "
            f"read-only, with `{update} --workdir /input`",
        )


def check_wall_seconds(receipt: Receipt) -> None:
    """A release runs nothing, so it has no route, and 0 seconds."""
    most = max((manifest.limits.wall_seconds for manifest in receipt.routes.values()), default=0)
    if not (least := min(1, most)) <= receipt.max_wall_seconds <= most:
        raise Refusal(
            Code.MAX_WALL_SECONDS_OUT_OF_RANGE,
            f"max_wall_seconds: is {receipt.max_wall_seconds} and must be from {least} to the route's {most}",
        )
