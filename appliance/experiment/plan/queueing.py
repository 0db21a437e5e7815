"""Queueing a plan only once: `climb start` finds the plan that an earlier run of it left."""

import itertools
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from appliance.client import Client, NotFound
from appliance.climb.signed_plan import PLAN_FILE, VERSION, SignedPlan
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.job import File, Job
from appliance.core.model import parse_time
from appliance.experiment.plan.packing import Pack, Tell
from appliance.experiment.results.overview import read_overview
from appliance.experiment.results.recorded import Unreadable, read_plan

# A deadline may be a span from now, so the same file gives a later one each time. A queued plan whose
# deadline is earlier by more than this is not taken for the same.
_DEADLINE_DRIFT = timedelta(hours=1)


def _programs(files: list[File]) -> list[File]:
    return [file for file in files if file.path != PLAN_FILE]


def _same_but_for_deadline(packed: Pack, job: Job, theirs: SignedPlan) -> bool:
    ours = packed.signed
    return (
        (job.kind, job.text) == ("climb", ours.hypothesis)
        and theirs.model_copy(update={"deadline": ours.deadline}) == ours
        and _programs(job.files) == _programs(packed.files)
    )


def _same_deadline(packed: Pack, theirs: SignedPlan) -> bool:
    return timedelta() <= parse_time(packed.signed.deadline) - parse_time(theirs.deadline) <= _DEADLINE_DRIFT


def require_same(packed: Pack, job: Job, theirs: SignedPlan | None) -> None:
    """Raise unless the job that is about to be signed, with the plan `theirs`, is the packed plan."""
    if not (theirs and _same_but_for_deadline(packed, job, theirs) and _same_deadline(packed, theirs)):
        raise ApplianceError(
            f"the {job.kind} that is now queued as {job.id} is not the plan in this folder, so nothing "
            "was signed. Either the folder changed meanwhile, or an agent or the gateway swapped it"
        )


def _ids(folder: Path) -> Iterator[str]:
    """The folder's name, and then that with -2, -3 and so on."""
    stem = "-".join(re.findall("[A-Za-z0-9]+", folder.resolve().name))[:48] or "climb"
    return itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))


def choose_id(client: Client, packed: Pack, wanted: str | None, tell: Tell) -> tuple[str, bool]:
    """The first id that is free or has this plan, queued or open, and whether it is free.

    With no `wanted` id, the folder's name is tried first. `tell` hears why each other id was passed over.
    """
    for climb_id in [wanted] if wanted else _ids(packed.source.path.parent):
        try:
            obstacle = _obstacle(client, climb_id, packed)
        except NotFound:
            return climb_id, True
        if not obstacle:
            tell(f"this plan is already there as {climb_id}")
            return climb_id, False
        tell(f"{climb_id} {obstacle}")
    raise ApplianceError("that id is taken; give another --id, or none")


def _obstacle(client: Client, climb_id: str, packed: Pack) -> str | None:
    """Why this id cannot be used for the plan, or None. Raises `NotFound` if the id is free."""
    state = client.state(climb_id)
    try:
        job = client.job(climb_id)
        theirs = read_plan(client, climb_id) if job.kind == "climb" else None
    except (NotFound, Refusal, Unreadable):
        return "is taken"
    if theirs and theirs.schema_version != VERSION:
        return f"is a plan of version {theirs.schema_version}, which can no longer run"
    if theirs is None or not _same_but_for_deadline(packed, job, theirs):
        return f"is another {'plan' if theirs else job.kind}, and is left as it is"
    if parse_time(theirs.deadline) <= datetime.now(UTC):
        return "has this plan, but is past its deadline"
    if state.verdict and state.verdict.code is Code.JOB_CANCELLED:
        return "has this plan, but was cancelled"
    if not state.admission:
        return (
            None
            if _same_deadline(packed, theirs)
            else "has this plan with another deadline, and is left unsigned"
        )
    if not state.verdict:
        return None  # Its baseline is still being run.
    if not state.verdict.ok:
        return f"has this plan, but did not open: {state.verdict.code}"
    status = read_overview(client, climb_id).status
    return None if status == "open" else f"has this plan, but is {status}"
