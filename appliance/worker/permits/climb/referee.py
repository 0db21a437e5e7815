"""A climb's verdicts. Attempts may finish in any order, and are decided in the order they were admitted."""

from typing import Any

from appliance.climb.confirmation import not_confirmed
from appliance.climb.exact import not_verified
from appliance.climb.limits import LIMITS
from appliance.climb.protocol import Protocol
from appliance.climb.records import AttemptVerdict, ClosingVerdict, Rematch
from appliance.climb.rematch import needs_rematch, rule
from appliance.core.codes import Code, Refusal
from appliance.core.job import File, Job, digest_files
from appliance.core.model import to_the_minute
from appliance.core.verdict import Admission, Commitment, Verdict
from appliance.home.clock import now
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.climb import schedule, store
from appliance.worker.permits.climb.monitored import MONITORED
from appliance.worker.permits.climb.store import Climb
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
    climb, protocol = store.get(transaction, admission.route)
    if admission.job_kind == "run":
        return _settle_run(transaction, climb, protocol, admission, settlement)
    if admission.job_kind == "close" and not climb.comparison:
        return _close(transaction, climb, protocol, admission, settlement)
    transaction.hold_result(admission.job_id, settlement.model_dump_json().encode())
    verdict = verdict_on(admission, settlement)
    while (
        not climb.comparison
        and (spend := transaction.find_spend(climb.nonce, str(climb.decided)))
        and spend.result
    ):
        held = Settlement.read(spend.result)
        if not held.rematch and needs_rematch(protocol, held.gauges, climb.best):
            rematch = schedule.for_rematch(spend.admission.job_id, protocol, climb)
            climb = store.change(transaction, climb, comparison=rematch)
        else:
            climb, decided = _decide(transaction, climb, protocol, spend.admission, held)
            if decided.job_id == admission.job_id:
                verdict = decided
    return verdict


def _settle_run(
    transaction: Transaction, climb: Climb, protocol: Protocol, admission: Admission, settlement: Settlement
) -> Verdict:
    """A run's own verdict says only whether the appliance lost it."""
    comparison, is_scored = climb.comparison, settlement.code is Code.COMPARISON_RUN_ENDED
    assert comparison and comparison.todo[0].id == admission.job_id
    shown = Settlement(code=Code.COMPARISON_RUN_ENDED, detail=f"a run for {comparison.owner}")
    if settlement.interrupted:
        shown = Settlement(code=Code.EXECUTION_INDETERMINATE, detail=f"{shown.detail}, lost to a fault")
    verdict = verdict_on(admission, shown).model_copy(update={"time": to_the_minute(now())})
    verdict = transaction.settle(verdict, admission.job_id)

    if comparison.todo[0].pair is None:
        rest = schedule.after_run(comparison)
        store.change(transaction, climb, comparison=rest, baseline_gauges=settlement.gauges)
    elif is_scored and comparison.todo[1:]:
        store.change(transaction, climb, comparison=schedule.after_run(comparison))
    elif is_scored:
        _finish(transaction, climb, settlement)
    elif settlement.interrupted and (again := schedule.with_pair_replaced(comparison, protocol)):
        store.change(transaction, climb, comparison=again)
    elif settlement.interrupted:
        _fail(transaction, climb, "faults of the appliance cut too many of its runs short")
    elif comparison.kind == "sealed":
        # Which method failed, and how, is the candidate's to choose, and could spell out sealed items.
        _fail(transaction, climb, "a run on the sealed set failed")
    elif comparison.kind == "exact":
        _fail(transaction, climb, f"the scorer did not score the stored answer again: {settlement.code}")
    else:
        who = "its own" if comparison.todo[0].is_challenger else "the leader's"
        _fail(transaction, climb, f"one of {who} runs ended in {settlement.code}")
    return verdict


def abandon(transaction: Transaction, climb_id: str, run_id: str, reason: str) -> Verdict:
    climb, _ = store.get(transaction, climb_id)
    if not climb.comparison or climb.comparison.todo[0].id != run_id or transaction.spend_of(run_id):
        raise NotYet  # Another worker has made this run, or is making it.
    return _fail(transaction, climb, reason)


def _fail(transaction: Transaction, climb: Climb, reason: str) -> Verdict:
    assert climb.comparison
    failed, kind = Settlement(code=Code.EXECUTION_FAILED, detail=reason), climb.comparison.kind
    if kind == "rematch":
        rematch = Rematch(leader_id=climb.winner_id, first_gauges={}, pairs=[], replaced=0, failure=reason)
        return _finish(transaction, climb, failed.model_copy(update={"rematch": rematch}))
    confirmation = not_verified(reason) if kind == "exact" else not_confirmed(reason, climb.look)
    return _finish(transaction, climb, failed.model_copy(update={"confirmation": confirmation}))


def _finish(transaction: Transaction, climb: Climb, last: Settlement) -> Verdict:
    """Hand a comparison's result to the attempt or the closing that has waited for it."""
    assert climb.comparison
    owner, replaced = transaction.spend_of(climb.comparison.owner), climb.comparison.replaced
    assert owner and owner.result
    store.change(transaction, climb, comparison=None)
    if last.rematch:
        held = Settlement.read(owner.result)
        rematch = last.rematch.model_copy(update={"first_gauges": held.gauges, "replaced": replaced})
        return settle(transaction, owner.admission, held.model_copy(update={"rematch": rematch}))
    assert last.confirmation
    notes = last.confirmation.notes
    if replaced:
        notes = [
            *notes,
            f"Pairs of runs that a fault of the appliance cut short, and that were replaced: {replaced}.",
        ]
    confirmation = last.confirmation.model_copy(update={"replaced": replaced, "notes": notes})
    return settle(
        transaction,
        owner.admission,
        Settlement(code=Code.CLIMB_CONCLUDED, detail="", confirmation=confirmation),
    )


def _decide(
    transaction: Transaction, climb: Climb, protocol: Protocol, admission: Admission, settlement: Settlement
) -> tuple[Climb, AttemptVerdict]:
    assert admission.digests
    method, rematch = admission.digests.method, settlement.rematch
    ruling = rule(protocol, settlement.gauges, climb.best, rematch, was_rounded=settlement.was_rounded)
    changes: dict[str, Any] = {"decided": climb.decided + 1, "best": ruling.decision.best}
    if ruling.decision.accepted:
        changes |= {"winner_id": admission.job_id, "winner": method, "winner_gauges": ruling.gauges}
        changes["winner_answer"] = _digest_answer(settlement) if protocol.exact else None
    if protocol.sealed and method == protocol.sealed.baseline:
        changes["baseline_gauges"] = ruling.gauges or None
    if settlement.code is Code.SCORER_FAILED:
        changes["scorer_failures"] = failures = climb.scorer_failures + 1
        changes["suspended"] = climb.suspended or failures >= protocol.max_scorer_failures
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
    transaction: Transaction, climb: Climb, protocol: Protocol, admission: Admission, settlement: Settlement
) -> ClosingVerdict:
    confirmation = settlement.confirmation
    if protocol.sealed and not confirmation:
        confirmation = not_confirmed(settlement.detail, climb.look)
    if protocol.exact and not confirmation:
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
    )
    store.change(transaction, climb, closed=True)
    return transaction.settle(verdict, admission.job_id)
