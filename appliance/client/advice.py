"""What to tell whoever waits for a job: what it waits for, and what to do once it has failed."""

from collections.abc import Sequence
from contextlib import suppress

from appliance.client.facade import Client
from appliance.client.held import held_standing
from appliance.client.refused import how_to_drop, is_lasting, refused_words
from appliance.client.views import ClosingProgress, JobState, Stream
from appliance.climb import earlier
from appliance.core.codes import ApplianceError
from appliance.core.verdict import Verdict
from appliance.core.walls import TAIL_BYTES, wall_advice


def standing(state: JobState, blockers: Sequence[str] = (), refusal: Verdict | None = None) -> str:
    """Where a job with no verdict stands, what is wrong with the appliance, and what the job waits for.

    `blockers` are the status's, and `refusal` is that of the plan which it waits for.
    """
    clauses = [f"{state.id} is {state.phase}", *blockers]
    if plan := state.waits_for_plan:
        clauses += [refused_words(plan, refusal)] if refusal else []
        clauses.append(f"it waits for its climb's plan, which `appliance approve {plan}` opens")
    elif state.waits_for == "person":
        clauses.append(f"it waits for a person to run `appliance approve {state.id}`")
    elif state.waits_for == "slot":
        clauses.append("it waits for a slot, or for its route's device or disk")
    elif state.admission and state.admission.job_kind == "climb":
        clauses.append("the climb opens once its baseline has been run and checked")
    return "; ".join(clauses)


def awaited_refusal(client: Client, state: JobState) -> Verdict | None:
    """The refusal of the plan that a candidate or a request to close waits for."""
    return client.plan_refusal(state.waits_for_plan) if state.waits_for_plan else None


def closing_words(closing: ClosingProgress) -> str:
    """How far it is, and what it waits for."""
    words = f"{closing.pairs_done} of {closing.pairs_planned} pairs of runs done"
    if not closing.is_waiting:
        return words
    if not closing.waits_for:
        return f"{words}; it waits for other work to end"
    names, until = ", ".join(each.id for each in closing.waits_for), closing.waits_for[0].until
    return f"{words}; it waits for {names} to end, by {until[:10]} {until[11:16]} UTC"


def describe_wait(client: Client, state: JobState) -> str:
    """What a job is waiting for, and whatever is wrong with the appliance."""
    status = client.status()
    # A timed closing can keep a job from a free slot.
    closings = [each for each in status.closings if each.is_timed and state.waits_for == "slot"]
    ahead = [f"the timed closing of {each.climb_id} has {closing_words(each)}" for each in closings]
    return "; ".join([standing(state, status.blockers, awaited_refusal(client, state)), *ahead])


def goes_on(job_id: str, verdict: Verdict | None) -> str:
    """For someone who has stopped following a job. With a verdict, they were waiting for a release."""
    if verdict:
        return (
            f"The results stay held. The same command with `--id {job_id}` waits for them, and runs nothing."
        )
    return f"{job_id} goes on; `appliance cancel {job_id}` stops it."


def gave_up(client: Client, state: JobState | None, timeout: float | None) -> str:
    """The same after a timeout, with what the job waits for."""
    assert state
    if state.verdict:
        return f"gave up waiting. {goes_on(state.id, state.verdict)}"
    return f"gave up after {timeout:g} seconds, and the job goes on: {describe_wait(client, state)}"


def check_stream(client: Client, job_id: str, stream: Stream) -> str | None:
    """Raise if a stream that has just been read was not the job's whole one. Returns any remark on it."""
    state = client.state(job_id)
    if not (verdict := state.verdict):
        is_held = state.admission and state.admission.held
        return f"{job_id} is running on private data, so what it prints is held." if is_held else None
    if state.phase == "refused":
        raise ApplianceError(f"{job_id} has not run: {verdict.code}  {verdict.detail}")
    sizes = {output.path: output.size for output in state.results}
    if verdict.held and stream not in sizes:
        hint = "\n--stderr prints that stream" if "stderr" in sizes else ""
        raise ApplianceError(f"the {stream} of {job_id} is not released. {held_standing(state)}{hint}")
    if sizes.get(stream) and not any(client.read_stream(job_id, stream, sizes[stream] - 1)):
        raise ApplianceError(f"the {stream} of {job_id} is gone; it may have been pruned")
    if sizes.get("stderr") and stream != "stderr":
        return f"{job_id} also wrote to stderr: `appliance logs {job_id} --stderr` prints that."
    return None


def next_step(client: Client, job_id: str, verdict: Verdict) -> str | None:
    """The wall that a failed run met, or that a refused job is still pending. None if neither holds."""
    if verdict.ok:
        return None
    # This only adds to a verdict that the caller already has, so it must not fail in its place.
    with suppress(ApplianceError):
        if admission := (state := client.state(job_id)).admission:
            if not (manifest := client.identity().routes.get(admission.route)):
                return None
            tail, limit = stderr_tail(client, state), earlier.output_limit(verdict)
            return wall_advice(verdict.code, tail, manifest, exit_code=verdict.exit_code, output_limit=limit)
        # A job that its grant refuses is listed as pending only a moment after the refusal is published.
        if verdict.code.startswith("GRANT_") or any(request.id == job_id for request in client.pending()):
            if is_lasting(verdict):
                return f"Another signature cannot mend this plan. {how_to_drop(job_id, verdict.code)}"
            return f"{job_id} has not run, and stays pending for a person: `appliance approve {job_id}`"
    return None


def stderr_tail(client: Client, state: JobState) -> str:
    size = next((output.size for output in state.results if output.path == "stderr"), 0)
    chunks = client.read_stream(state.id, "stderr", max(0, size - TAIL_BYTES)) if size else ()
    return b"".join(chunks).decode(errors="replace")
