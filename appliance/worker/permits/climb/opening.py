"""Admitting a plan, which spends the nonce. If it has a baseline, its verdict waits for the runs of that."""

from datetime import datetime
from typing import Any

from appliance.climb.signed_plan import (
    MAX_PLAN_BYTES,
    PLAN_FILE,
    SignedPlan,
    check_fit,
    check_version,
    files_under,
    read_signed_plan,
)
from appliance.core.codes import Code, Refusal
from appliance.core.model import parse_time
from appliance.core.route import POLICY_VERSION
from appliance.home.bounded import read_bounded
from appliance.home.clock import now
from appliance.home.datasets import published_datasets
from appliance.ledger.transaction import Transaction
from appliance.trust.readers import require_reader
from appliance.worker.permits.climb import data, room, schedule, seen, store
from appliance.worker.permits.climb.store import Climb
from appliance.worker.permits.slots import Copy, Permit, Settlement, Site, Slot
from appliance.worker.routes import check_inputs_fit


def slot_for(site: Site, permit: Permit, copy: Copy) -> Slot:
    receipt, signed_plan = permit.receipt, _read_plan(copy)
    _check_fit(site, permit, signed_plan)
    for name, role in ("scorer", "scorer"), ("baseline", "candidate"):
        if (copy.input / name).is_dir():
            check_inputs_fit(receipt.routes[role], copy.input / name)
    if signed_plan.is_private:
        require_reader(permit.root, now())
    sealed = signed_plan.sealed
    if sealed and (lacking := room.shortage(site.home, receipt, signed_plan, 0)):
        raise Refusal(Code.NO_ROOM_FOR_COMPARISON, f"{lacking}, and approve the plan again")
    data.check_open_set(site, signed_plan)
    fingerprints = seen.next_look(site, signed_plan, sealed).fingerprints if sealed and sealed.dataset else {}

    def take(transaction: Transaction, moment: datetime) -> tuple[str, dict[str, Any]]:
        for data_set, found in fingerprints.items():
            seen.remember(transaction, data_set, found)
        climb = Climb(
            id=copy.job.id,
            nonce=receipt.nonce,
            deadline=signed_plan.deadline,
            budget=signed_plan.attempts,
            version=signed_plan.schema_version,
            policy_version=POLICY_VERSION,
            is_timed=signed_plan.is_timed,
            comparison=schedule.for_opening(copy.job.id, signed_plan) if sealed else None,
        )
        store.add(transaction, climb, signed_plan)
        return "", {"climb_id": climb.id}

    opened = Settlement(code=Code.CLIMB_OPENED, detail=f"open for {signed_plan.attempts} attempts")
    later = data.specs(site, receipt, signed_plan, signed_plan.dataset).values()
    return Slot(take=take, perform=lambda run: opened, later_sandboxes=tuple(later))


def _read_plan(copy: Copy) -> SignedPlan:
    try:
        if not (copy.input / PLAN_FILE).is_file() or not files_under(copy.job, "scorer"):
            raise ValueError("a plan needs this file and a scorer/ beside it; queue it with `climb plan`")
        return read_signed_plan(copy.job, read_bounded(copy.input / PLAN_FILE, MAX_PLAN_BYTES))
    except ValueError as error:
        raise Refusal(Code.JOB_MALFORMED, f"{PLAN_FILE}: {error}") from None


def _check_fit(site: Site, permit: Permit, signed_plan: SignedPlan) -> None:
    try:
        check_version(signed_plan)
    except ValueError as error:
        raise Refusal(Code.SCHEMA_VERSION_NOT_ACCEPTED, f"{PLAN_FILE}: {error}", step=7) from None
    if signed_plan.scorer_route != (signed := permit.receipt.routes["scorer"].name):
        raise Refusal(
            Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT,
            f"routes: the scorer's is {signed} here and in the plan {signed_plan.scorer_route}",
        )
    if parse_time(signed_plan.deadline) <= now():
        raise Refusal(Code.CLIMB_CLOSED, f"deadline: {signed_plan.deadline} has passed", "plan it again")
    try:
        check_fit(signed_plan, permit.root.routes, published_datasets(site.home), now())
    except ValueError as error:
        raise Refusal(Code.ROUTE_MANIFEST_MISMATCH, f"{PLAN_FILE}: {error}") from None
