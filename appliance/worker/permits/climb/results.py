"""What a comparison hands to the opening, attempt or closing that has waited for it."""

from appliance.climb.baseline import first_leader
from appliance.climb.confirmation import not_confirmed
from appliance.climb.exact import not_verified, verify_answer
from appliance.climb.records import Confirmation, EndedBy, Pair, Rematch, RematchPair
from appliance.climb.signed_plan import SignedPlan
from appliance.core.codes import NOT_OPENED, Code
from appliance.worker.permits.climb.store import Climb, Comparison, PlannedRun
from appliance.worker.permits.slots import Settlement


def finished(
    climb: Climb, signed_plan: SignedPlan, comparison: Comparison, waiting: Settlement, last: Settlement
) -> Settlement:
    """`waiting` is the owner's own settlement, and `last` that of the comparison's last run."""
    done = comparison.done
    if comparison.kind == "opening":
        baseline = first_leader(signed_plan, [run.gauges for run in done if not run.is_sealed])
        baseline = baseline.model_copy(update={"replaced": comparison.replaced})
        return waiting.model_copy(update={"baseline": baseline, "units": last.units})
    if comparison.kind == "rematch":
        gauges = {(run.pair, run.is_challenger): run.gauges for run in done}
        pairs = [
            RematchPair(**dict(pair), challenger=gauges[number, True], leader=gauges.get((number, False)))
            for number, pair in _pairs(done).items()
        ]
        return _with_rematch(climb, comparison, waiting, pairs, None)
    found = last.confirmation or verify_answer(climb.winner_gauges, done[0].gauges)
    return _concluded(comparison, found.model_copy(update={"pairs": list(_pairs(done).values())}))


def failed(climb: Climb, comparison: Comparison, waiting: Settlement, code: Code, reason: str) -> Settlement:
    if comparison.kind == "opening":
        return Settlement(code=code if code in NOT_OPENED else Code.CLIMB_NOT_OPENED, detail=reason)
    if comparison.kind == "rematch":
        return _with_rematch(climb, comparison, waiting, [], reason)
    is_exact = comparison.kind == "exact"
    closing = _concluded(comparison, not_verified(reason) if is_exact else not_confirmed(reason, climb.look))
    return closing.model_copy(update={"ended_by": ended_by(code)})


def ended_by(code: Code) -> EndedBy | None:
    """What a closing's record says of a climb that was stopped with this code."""
    return "upgrade" if code is Code.SCHEMA_VERSION_NOT_ACCEPTED else None


def _pairs(runs: list[PlannedRun]) -> dict[int, Pair]:
    pairs: dict[int, Pair] = {}
    for run in runs:
        pairs.setdefault(run.pair, Pair(seed=run.seed, challenger_first=run.is_challenger))
    return pairs


def _with_rematch(
    climb: Climb, comparison: Comparison, waiting: Settlement, pairs: list[RematchPair], failure: str | None
) -> Settlement:
    rematch = Rematch(
        leader_id=climb.leader_id,
        first_gauges=waiting.gauges or {},
        pairs=pairs,
        replaced=comparison.replaced,
        failure=failure,
    )
    return waiting.model_copy(update={"rematch": rematch})


def _concluded(comparison: Comparison, found: Confirmation) -> Settlement:
    if replaced := comparison.replaced:
        note = f"Pairs replaced after a fault of the appliance or a failed run of the baseline: {replaced}."
        found = found.model_copy(update={"replaced": replaced, "notes": [*found.notes, note]})
    return Settlement(code=Code.CLIMB_CONCLUDED, detail="", confirmation=found)
