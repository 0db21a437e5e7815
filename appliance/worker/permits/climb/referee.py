"""A climb's verdicts. Attempts may finish in any order, and are decided in the order they were admitted."""

from collections.abc import Callable
from typing import Any

from appliance.climb.confirmation import not_confirmed
from appliance.climb.exact import not_verified
from appliance.climb.limits import LIMITS
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.climb.rematch import needs_rematch, rule
from appliance.climb.signed_plan import SignedPlan
from appliance.core.codes import LOST, Code, Refusal
from appliance.core.job import File, Job, digest_files
from appliance.core.model import to_the_minute
from appliance.core.verdict import Admission, Commitment, Verdict
from appliance.home.clock import now
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.climb import results, schedule, store
from appliance.worker.permits.climb.monitored import MONITORED
from appliance.worker.permits.climb.store import Climb, Comparison
from appliance.worker.permits.slots import REFUSALS_LOGGED, NotYet, Settlement, Ticket
from appliance.worker.record.recorder import verdict_on


class MethodRefusal(Refusal):
    """The refusal of a candidate that has been hashed. Its record says which it was."""

    def __init__(self, code: Code, detail: str, candidate: Job, digests: Commitment, **fields: Any) -> None:
        super().__init__(code, detail)
        self.fields = {"job_digest": candidate.to_digest(), "digests": digests, **fields}


def _attempt_verdict(verdict: Verdict, climb: Climb, **fields: Any) -> AttemptVerdict:
    """`verdict` as an attempt's: unscored, and with the climb's standing, but for what `fields` say."""
    unscored = {"attempt": None, "digests": None, "accepted": False, "gate": None, "score": None}
    standing = {"climb_id": climb.id, "best": climb.best, "attempts_left": climb.budget - climb.started}
    empty: dict[str, Any] = {"kind": "attempt", "gauges": {}, "findings": []}
    return AttemptVerdict.model_validate(dict(verdict) | unscored | standing | empty | fields)


def refuse(transaction: Transaction, verdict: Verdict, ticket: Ticket, refusal: Refusal) -> Verdict:
    climb, _ = store.get(transaction, ticket.permit_id)
    if ticket.kind == "candidate":
        known = refusal.fields if isinstance(refusal, MethodRefusal) else {}
        verdict = _attempt_verdict(verdict, climb, submitter=ticket.submitter, **known)
    if not transaction.use_allowance(f"climb:{climb.nonce}", REFUSALS_LOGGED + climb.budget):
        return verdict
    if ticket.kind == "candidate":
        store.change(transaction, climb, refused=climb.refused + 1)
    return transaction.append(verdict, ticket.claim)


def settle(transaction: Transaction, admission: Admission, settlement: Settlement) -> Verdict:
    """Returns its verdict or, if that must wait for its turn or for a comparison, what is known so far."""
    assert admission.climb_id
    climb, signed_plan = store.get(transaction, admission.climb_id)
    if admission.job_kind == "run":
        return _settle_run(transaction, climb, signed_plan, admission, settlement)
    if admission.job_kind == "climb" and not climb.comparison:
        return _open(transaction, climb, signed_plan, admission, settlement)
    if admission.job_kind == "close" and not climb.comparison:
        return _close(transaction, climb, signed_plan, admission, settlement)
    transaction.hold_result(admission.job_id, settlement.model_dump_json().encode())
    verdict = verdict_on(admission, settlement)
    while (
        not climb.comparison
        and (spend := transaction.find_spend(climb.nonce, str(climb.decided)))
        and spend.result
    ):
        waiting = Settlement.read(spend.result)
        if not waiting.rematch and needs_rematch(signed_plan, waiting.gauges, climb.best):
            rematch = schedule.for_rematch(spend.admission.job_id, signed_plan, climb)
            climb = store.change(transaction, climb, comparison=rematch)
        else:
            climb, decided = _decide(transaction, climb, signed_plan, spend.admission, waiting)
            if decided.job_id == admission.job_id:
                verdict = decided
    return verdict


def _settle_run(
    transaction: Transaction,
    climb: Climb,
    signed_plan: SignedPlan,
    admission: Admission,
    settlement: Settlement,
) -> Verdict:
    """A run's own verdict says only whether the appliance lost it."""
    comparison = climb.comparison
    assert comparison and comparison.todo[0].id == admission.job_id
    shown = Settlement(code=Code.COMPARISON_RUN_ENDED, detail=f"a run for {comparison.owner}")
    if settlement.interrupted:
        code = settlement.code if settlement.code in LOST else Code.EXECUTION_NOT_STARTED
        shown = Settlement(code=code, detail=f"{shown.detail}, lost to a fault")
    verdict = verdict_on(admission, shown).model_copy(update={"time": to_the_minute(now())})
    verdict = transaction.settle(verdict, admission.job_id)

    has_failed = settlement.code is not Code.COMPARISON_RUN_ENDED
    # A rival's failure never counts against the challenger: a leader scores 0, and a baseline is run again.
    is_rivals = not comparison.todo[0].is_challenger and settlement.code is not Code.EXECUTION_CANCELLED
    if climb.is_outdated:
        _fail(transaction, climb, "an upgrade cut its runs short", Code.SCHEMA_VERSION_NOT_ACCEPTED)
    elif settlement.interrupted or (has_failed and is_rivals and comparison.kind == "sealed"):
        if again := schedule.with_pair_replaced(comparison, signed_plan):
            store.change(transaction, climb, comparison=again)
        else:
            blamed = " or failed runs of the baseline" if comparison.kind == "sealed" else ""
            _fail(transaction, climb, f"faults of the appliance{blamed} cut too many of its runs short")
    elif has_failed and not (is_rivals and comparison.kind == "rematch"):
        _fail(transaction, climb, _failure(comparison, settlement), settlement.code)
    elif (
        comparison := schedule.after_run(comparison, settlement.gauges or {})
    ).todo and not settlement.confirmation:
        store.change(transaction, climb, comparison=comparison)
    else:
        _hand_over(
            transaction,
            climb,
            lambda waiting: results.finished(climb, signed_plan, comparison, waiting, settlement),
        )
    return verdict


def _failure(comparison: Comparison, settlement: Settlement) -> str:
    """Words that may be published. A method chooses how a sealed run fails, and could so spell out items."""
    is_sealed = comparison.todo[0].is_sealed
    if settlement.code is Code.EXECUTION_CANCELLED:
        return "the admin cancelled it"
    if comparison.kind == "opening":
        cause = "on the sealed set" if is_sealed else f"on the open set: {settlement.detail}"
        command = f"appliance scorer-log {comparison.owner}{' --sealed' if is_sealed else ''}"
        return (
            f"the baseline did not pass its check {cause}. `appliance climb rehearse` gives the cause in "
            f"full, as does the admin's `{command}`. No sealed set was spent"
        )
    if comparison.kind == "sealed":
        return "a run of the winner on the sealed set failed"
    if comparison.kind == "exact":
        return f"the scorer did not score the stored answer again: {settlement.code}"
    return f"one of its own runs ended in {settlement.code}"


def abandon(
    transaction: Transaction, climb_id: str, run_id: str, reason: str, code: Code = Code.EXECUTION_FAILED
) -> Verdict:
    """Fail the comparison whose next run this is. Returns the verdict of what was waiting for it."""
    climb, _ = store.get(transaction, climb_id)
    if not climb.comparison or climb.comparison.todo[0].id != run_id or transaction.spend_of(run_id):
        raise NotYet  # Another worker has made this run, or is making it.
    return _fail(transaction, climb, reason, code)


def _fail(transaction: Transaction, climb: Climb, reason: str, code: Code = Code.EXECUTION_FAILED) -> Verdict:
    comparison = climb.comparison
    assert comparison
    return _hand_over(
        transaction, climb, lambda waiting: results.failed(climb, comparison, waiting, code, reason)
    )


def _hand_over(transaction: Transaction, climb: Climb, result: Callable[[Settlement], Settlement]) -> Verdict:
    """End the comparison, and settle its owner. `result` is given the owner's waiting settlement."""
    assert climb.comparison
    owner = transaction.spend_of(climb.comparison.owner)
    assert owner and owner.result
    store.change(transaction, climb, comparison=None)
    return settle(transaction, owner.admission, result(Settlement.read(owner.result)))


def _open(
    transaction: Transaction,
    climb: Climb,
    signed_plan: SignedPlan,
    admission: Admission,
    settlement: Settlement,
) -> Verdict:
    """The baseline becomes the first leader. A climb that fails to open is due to be closed."""
    verdict = verdict_on(admission, settlement)
    if baseline := settlement.baseline:
        store.change(
            transaction, climb, best=baseline.score, baseline_gauges=baseline.gauges, units=settlement.units
        )
    elif settlement.code is not Code.CLIMB_OPENED:
        store.change(transaction, climb, failed_to_open=True)
    if signed_plan.sealed:
        verdict = verdict.model_copy(update={"time": to_the_minute(now())})
    return transaction.settle(verdict, admission.job_id)


def _decide(
    transaction: Transaction,
    climb: Climb,
    signed_plan: SignedPlan,
    admission: Admission,
    settlement: Settlement,
) -> tuple[Climb, AttemptVerdict]:
    assert admission.digests
    method, rematch = admission.digests.method, settlement.rematch
    ruling = rule(signed_plan, settlement.gauges, climb.best, rematch, was_rounded=settlement.was_rounded)
    changes: dict[str, Any] = {"decided": climb.decided + 1, "best": ruling.decision.best}
    if ruling.decision.accepted:
        changes |= {"winner_id": admission.job_id, "winner": method, "winner_gauges": ruling.gauges}
        changes["winner_answer"] = _digest_answer(settlement) if signed_plan.exact else None
    if settlement.code is Code.SCORER_FAILED:
        changes["scorer_failures"] = failures = climb.scorer_failures + 1
        changes["suspended"] = climb.suspended or failures >= signed_plan.max_scorer_failures
    elif settlement.gauges is not None:
        changes["scorer_failures"] = 0
    verdict = _attempt_verdict(
        verdict_on(admission, settlement),
        climb,
        attempt=admission.attempt,
        attempts_left=climb.budget - climb.decided - 1,
        submitter=admission.submitter,
        digests=admission.digests,
        gauges=ruling.gauges,
        rejected_for=ruling.rejected_for,
        reason=ruling.reason,
        message=settlement.message,
        rematch=rematch.model_copy(update={"p_value": ruling.p_value}) if rematch else None,
        **vars(ruling.decision),
    )
    return store.change(transaction, climb, **changes), MONITORED.settle(
        transaction, verdict, admission.job_id
    )


def _digest_answer(settlement: Settlement) -> str:
    written = [output for output in settlement.outputs or () if output.path.startswith("output/")]
    return digest_files(
        [
            File(path=each.path.removeprefix("output/"), digest=each.digest, executable=False)
            for each in written
        ]
    )


def _close(
    transaction: Transaction,
    climb: Climb,
    signed_plan: SignedPlan,
    admission: Admission,
    settlement: Settlement,
) -> ClosingVerdict:
    confirmation = settlement.confirmation
    if signed_plan.sealed and not confirmation:
        confirmation = not_confirmed(settlement.detail, climb.look)
    if signed_plan.exact and not confirmation:
        confirmation = not_verified(settlement.detail)
    detail = f"{confirmation.result}: {confirmation.reason}" if confirmation else settlement.detail
    fields: dict[str, Any] = dict(verdict_on(admission, settlement))
    fields |= {"kind": "closing", "detail": detail or "closed; the plan names no sealed set"}
    if climb.look:
        fields["time"] = to_the_minute(now())
    verdict = ClosingVerdict(
        **fields,
        climb_id=climb.id,
        attempts=climb.started,
        refused=climb.refused,
        winner_id=climb.winner_id,
        winner=climb.winner,
        best=climb.best,
        confirmation=confirmation,
        limits=list(LIMITS),
        ended_by=settlement.ended_by,
    )
    store.change(transaction, climb, closed=True)
    return transaction.settle(verdict, admission.job_id)
