"""One candidate, which spends `(nonce, index)`."""

from datetime import datetime
from typing import Any

from appliance.climb.gate import decide
from appliance.climb.signed_plan import commit
from appliance.core.codes import Code, Refusal, with_next_step
from appliance.core.job import Job
from appliance.core.verdict import Commitment
from appliance.home.clock import now
from appliance.home.files import remove
from appliance.home.queue import snapshot_job
from appliance.home.room import while_there_is_room
from appliance.home.tree import snapshot
from appliance.ledger.transaction import Transaction
from appliance.trust.root import TrustRoot
from appliance.worker.permits.climb import data, store
from appliance.worker.permits.climb.closing import is_due
from appliance.worker.permits.climb.opened import OpenedClimb, answers, check_open, why_stopped
from appliance.worker.permits.climb.referee import MethodRefusal
from appliance.worker.permits.climb.store import Climb
from appliance.worker.permits.slots import Copy, NotYet, Run, Settlement, Slot, Ticket
from appliance.worker.routes import check_inputs_fit


def check_ticket(climb: OpenedClimb, ticket: Ticket) -> None:
    """The candidate is hashed where it lies, so that one that is not wanted is never copied."""
    _check_goes_on(climb, climb.state, now())
    candidate = snapshot_job(climb.site.home.queue, ticket.id, None)
    digests = _commit(climb, candidate)
    with climb.site.ledger.reading() as transaction:
        _check_wanted(transaction, climb, climb.state, candidate, digests)


def slot_for(climb: OpenedClimb, copy: Copy, arrived: float) -> Slot:
    check_inputs_fit(climb.receipt.routes["candidate"], copy.input)
    climb.copy_from_plan("scorer", copy)
    return slot_of(climb, copy, arrived, is_held=climb.signed_plan.is_private)


def slot_of(climb: OpenedClimb, copy: Copy, arrived: float, *, is_held: bool) -> Slot:
    """The slot of a candidate whose files, and the scorer's, are in `copy`."""
    job, dataset, digests = copy.job, climb.signed_plan.dataset, _commit(climb, copy.job)

    def confirm(root: TrustRoot) -> None:
        data.check_open_set(climb.site, climb.signed_plan, quickly=True)
        if dataset:
            climb.site.routes.datasets.check_privacy(dataset)

    def take(transaction: Transaction, moment: datetime) -> tuple[str, dict[str, Any]]:
        state, _ = store.get(transaction, climb.state.id)
        _check_goes_on(climb, state, moment)
        _check_wanted(transaction, climb, state, job, digests)
        store.add_method(transaction, state.id, digests.method, job.id)
        store.change(transaction, state, started=state.started + 1)
        return str(state.started), {"climb_id": state.id, "attempt": state.started, "digests": digests}

    def perform(run: Run) -> Settlement:
        results = climb.site.home.results_of(job.id, held=is_held)
        marks = climb.site.home.scoring / job.id / "open"
        scored = climb.score(run, copy, copy.input, marks, seed=climb.signed_plan.seed, results=results)
        scores, outputs = scored.scores, scored.candidate.outputs
        # The best can only rise, so this publishes the answer of every attempt that will be accepted.
        if (
            climb.signed_plan.exact
            and scores
            and decide(climb.signed_plan.plan, scores.gauges, climb.state.best).accepted
        ):
            remove(results / "output")
            snapshot(answers(copy), results / "output", progress=while_there_is_room(results))
        else:
            outputs = [output for output in outputs if output.path in ("stdout", "stderr")]
        changes: dict[str, Any] = {"code": scored.code, "detail": scored.detail, "outputs": outputs}
        if scored.code is Code.SCORER_FAILED:
            next_step = f"the admin can read its messages with `appliance scorer-log {job.id}`"
            changes |= {"detail": with_next_step(scored.detail, next_step), "next_step": next_step}
        if scores:
            changes |= {"gauges": scores.gauges, "was_rounded": scores.was_rounded, "message": scores.message}
        return Settlement.of(scored.candidate, arrived).model_copy(update=changes)

    first, further = climb.specs(dataset)["candidate"], (climb.receipt.routes["scorer"],)
    return Slot(take, perform, first, further, is_held=is_held, confirm=confirm)


def _check_goes_on(climb: OpenedClimb, state: Climb, moment: datetime) -> None:
    check_open(state)
    if is_due(climb.site.home, state, moment):
        stopped = why_stopped(climb.site.home, state)
        raise Refusal(
            Code.CLIMB_CLOSED, stopped.detail if stopped else f"the climb {state.id} is past its deadline"
        )
    if state.suspended:
        raise Refusal(
            Code.CLIMB_SUSPENDED,
            f"the scorer failed {climb.signed_plan.max_scorer_failures} times in a row",
            "close the climb, mend the scorer and plan one that supersedes it",
        )


def _commit(climb: OpenedClimb, candidate: Job) -> Commitment:
    return commit(climb.signed_plan, climb.plan_job, climb.receipt.routes["scorer"], candidate.files)


def _check_wanted(
    transaction: Transaction, climb: OpenedClimb, state: Climb, candidate: Job, digests: Commitment
) -> None:
    """A repeat needs no budget, so it is answered even when that is spent."""
    signed_plan = climb.signed_plan
    if earlier_id := store.tried_as(transaction, state.id, digests.method):
        if not (earlier := store.verdict_of(transaction, earlier_id)):
            raise NotYet  # Its score is not known until it is decided.
        detail = f"these same files were tried as {earlier_id}"
        if earlier.code is not Code.EXECUTION_COMPLETED:
            detail += f", which ended in {earlier.code}"
        raise MethodRefusal(Code.CANDIDATE_ALREADY_TRIED, detail, candidate, digests, **earlier.repeated())
    if state.started >= state.budget:
        raise Refusal(Code.CLIMB_BUDGET_SPENT, f"all {state.budget} attempts are spent", "close the climb")
    if not signed_plan.open_candidates and digests.method not in signed_plan.candidates:
        detail = (
            f"the plan does not list the method {digests.method}{_stray_files(climb.listed_paths, candidate)}"
        )
        raise MethodRefusal(Code.CANDIDATE_NOT_LISTED, detail, candidate, digests)


def _stray_files(listed: frozenset[str], candidate: Job) -> str:
    """Words for the files that may be why a candidate is not a listed one."""
    paths = [file.path for file in candidate.files if file.path not in listed]
    names = ", ".join(map(repr, paths[:10]))
    if not paths:
        return ""
    return f"; no listed candidate has {names}" if listed else f", whose {len(paths)} files include {names}"
