"""What a reply says of a job, grant, plan, candidate or closing: where it stands, or how it ended."""

from appliance.client import Client, JobState, Verdict, advice
from appliance.client.held import held_standing
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import NOT_OPENED, Code
from appliance.core.results import is_unfinished
from appliance.experiment.render import wording
from appliance.experiment.results.overview import read_overview, read_plan_to_explain
from appliance.mcp.reading import show_run, stderr_end
from appliance.mcp.sizes import Result, paged, present


def waiting(client: Client, state: JobState, next_call: str, offset: int = 0) -> Result:
    """Where it stands, with a page of the files that a running job has written so far."""
    refusal = advice.awaited_refusal(client, state)
    head: Result = present(
        waits_for_plan=state.waits_for_plan, plan_refusal=refusal and refusal.code.value
    ) | {
        "id": state.id,
        "phase": state.phase,
        "waits_for": state.waits_for,
        "verdict": None,
        "problems": client.status().problems,
        "next": f"{advice.standing(state, refusal=refusal)}. {next_call}",
    }
    published = client.files(state.id) if state.shows_progress else []
    if not (files := [file for file in published if is_unfinished(file.path)]):
        return head
    head["next"] += " The `unfinished` files may be incomplete, and read_result reads them."
    return paged(head, "unfinished", files[offset:], offset, "wait_for_job", lambda file: file.model_dump())


def held(state: JobState) -> Result:
    """What has become of a run's results, if they are held."""
    if not (state.verdict and state.verdict.held):
        return {}
    step = f" Tell the person, and then call wait_for_release with id={state.id!r}."
    decided = "released" if state.results else "rejected" if state.rejection else "held"
    return {
        "results": "pruned" if state.is_pruned else decided,
        "waits_for": state.waits_for,
        "rejection": state.rejection and state.rejection.detail,
        "next": f"{held_standing(state)}.{step if state.waits_for else ''}",
    }


def _after_failure(attempt: AttemptVerdict) -> str:
    if attempt.code is Code.SCORER_FAILED:
        cause = "The candidate ran, but the scorer failed: check that /output holds what the scorer reads."
    elif attempt.held:
        cause = (
            "The candidate failed. To see why without a release, use run_job on a route that is not private."
        )
    else:
        cause = "The candidate failed. `stderr` is the end of its errors, and read_result has all of them."
    if not attempt.attempts_left:
        return f"{cause} No attempt is left: call show_climb."
    return f"{cause} Mend it and call try_candidate again. Attempts left: {attempt.attempts_left}."


def _ended(client: Client, state: JobState, verdict: Verdict) -> Result:
    said = held(state)
    steps = [said.get("next"), advice.next_step(client, state.id, verdict)]
    if isinstance(verdict, ClosingVerdict):
        overview = read_overview(client, verdict.climb_id)
        said |= present(answer=overview.answer.model_dump(mode="json"), who_read_it=overview.who_read_it)
    elif isinstance(verdict, AttemptVerdict):
        plan = read_plan_to_explain(client, verdict)
        if broken := wording.broken_guards(verdict, plan):
            said |= {"reason": wording.why(verdict, plan), "broken_guards": broken}
        if verdict.attempt is not None and not verdict.ok:
            said["stderr"] = stderr_end(client, state)
            steps.append(_after_failure(verdict))
        elif verdict.code is Code.CANDIDATE_ALREADY_TRIED:
            steps.append("No attempt was spent. Change the files, and call try_candidate again.")
    elif verdict.code in NOT_OPENED:
        said["answer"] = read_overview(client, state.id).answer.model_dump(mode="json")
    if any(is_unfinished(file.path) for file in state.results):
        steps.append("The files under unfinished/ may be incomplete, since the run was cut short.")
    said |= present(next=" ".join(filter(None, steps)))
    return {"id": state.id, "phase": state.phase, "ok": verdict.ok} | said


def shown(client: Client, state: JobState, verdict: Verdict) -> Result:
    """The verdict in brief, with the run's streams and pictures."""
    brief = verdict.model_dump(mode="json", include={"code", "exit_code", "wall_seconds"})
    result = _ended(client, state, verdict) | {"verdict": brief | {"detail": verdict.detail[:500]}}
    # A stream that is held is null, so that it is not taken for an empty one.
    hidden = {"stdout", "stderr"} - {file.path for file in state.results} if verdict.held else set()
    return result | show_run(client, state.id, state.results) | dict.fromkeys(sorted(hidden))


def recorded(client: Client, state: JobState, verdict: Verdict, offset: int) -> Result:
    """The whole verdict, with a page of the run's files."""
    head = _ended(client, state, verdict) | {"verdict": verdict.model_dump(mode="json", exclude={"outputs"})}
    files = state.results[offset:]
    return paged(
        head, "outputs", files, offset, "wait_for_job", lambda file: file.model_dump(exclude={"salt"})
    )
