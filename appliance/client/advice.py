"""What to tell whoever waits for a job: what it waits for, and what to do once it has failed."""

from collections.abc import Sequence
from contextlib import suppress

from appliance.client.base import Client
from appliance.client.refused import how_to_drop, is_lasting, refused_words
from appliance.client.selection import some_of
from appliance.client.views import JobState
from appliance.core.codes import ApplianceError, Code
from appliance.core.verdict import Verdict
from appliance.core.walls import explain_wall

_TAIL_BYTES = 8 << 10


def standing(state: JobState, problems: Sequence[str] = (), refusal: Verdict | None = None) -> str:
    """Where a job with no verdict stands, what is wrong with the appliance, and what the job waits for.

    `refusal` is that of the plan which it waits for.
    """
    clauses = [f"{state.id} is {state.phase}", *(each for each in problems if " is stranded: " not in each)]
    if plan := state.waits_for_plan:
        clauses += [refused_words(plan, refusal)] if refusal else []
        clauses.append(f"it waits for its climb's plan, which `appliance approve {plan} --key KEY` opens")
    elif state.waits_for == "person":
        clauses.append(f"it waits for a person to run `appliance approve {state.id}`")
    elif state.waits_for == "slot":
        clauses.append("it waits for a slot")
    elif state.admission and state.admission.job_kind == "climb":
        clauses.append("the climb opens once its baseline has been run and checked")
    return "; ".join(clauses)


def awaited_refusal(client: Client, state: JobState) -> Verdict | None:
    """The refusal of the plan that a candidate or a request to close waits for."""
    return client.plan_refusal(state.waits_for_plan) if state.waits_for_plan else None


def held_standing(state: JobState) -> str:
    """What has become of a held run's results."""
    if state.is_pruned:
        return f"The results of {state.id} came from private data, and have been pruned"
    said = []
    if state.results:
        said.append(f"a person has released {some_of(file.path for file in state.results)}")
    if state.rejection:
        what = "the rest" if state.results else "them"
        said.append(f"a person has declined to release {what}: {state.rejection.detail}")
    if state.waits_for:
        said.append(f"they wait for a person to run `appliance release {state.id} --key KEY`")
    elif not said:
        said.append(f"none is released, and `appliance release {state.id} --key KEY` can do that")
    return f"The results of {state.id} come from private data and are held; {'; '.join(said)}"


def next_step(client: Client, job_id: str, verdict: Verdict) -> str | None:
    """The wall that a failed run met, or that a refused job is still pending. None if neither holds."""
    if verdict.ok:
        return None
    # This only adds to a verdict that the caller already has, so it must not fail in its place.
    with suppress(ApplianceError):
        if admission := (state := client.state(job_id)).admission:
            if verdict.held and verdict.code is Code.EXECUTION_OUTPUT_LIMIT:
                return None  # Which limit it passed is held.
            manifest = client.identity().routes.get(admission.route)
            tail = stderr_tail(client, state)
            return explain_wall(verdict.code, verdict.detail, tail, manifest) if manifest else None
        # A job that its grant refuses is listed as pending only a moment after the refusal is published.
        if verdict.code.startswith("GRANT_") or any(request.id == job_id for request in client.pending()):
            if is_lasting(verdict):
                return f"Another signature cannot mend this plan. {how_to_drop(job_id, verdict.code)}"
            return f"{job_id} has not run, and stays pending for a person: `appliance approve {job_id}`"
    return None


def stderr_tail(client: Client, state: JobState) -> str:
    size = next((output.size for output in state.results if output.path == "stderr"), 0)
    chunks = client.read_stream(state.id, "stderr", max(0, size - _TAIL_BYTES)) if size else ()
    return b"".join(chunks).decode(errors="replace")
