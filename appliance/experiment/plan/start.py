"""`climb start`: from a plan's folder to an open climb, for one person who is both admin and operator."""

import shlex
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Protocol

from appliance.client import Client
from appliance.client.refused import STALE_SEALED_SET, how_to_drop
from appliance.climb.signed_plan import SignedPlan
from appliance.core.codes import NOT_OPENED, ApplianceError, Refusal
from appliance.core.job import Job
from appliance.core.model import require_name
from appliance.core.published import Identity
from appliance.experiment.plan.folder import PlanFolder, blaming_plan
from appliance.experiment.plan.overlap import find_shared_items, shared_group_warnings
from appliance.experiment.plan.packing import Tell, pack, sealed_set_warnings, submit_pack
from appliance.experiment.plan.provision import Admin, check_privacy, how_to_rename, provide
from appliance.experiment.plan.queueing import choose_id, require_same
from appliance.experiment.results.recorded import read_plan

# Given the job that would be signed, and its plan if it has one. Raises to keep it from being signed.
Check = Callable[[Job, SignedPlan | None], None]


class Approver(Protocol):
    """The operator's steps that `climb start` needs."""

    def approve(self, climb_id: str, check: Check) -> None:
        """Review and sign one snapshot of the queued plan, once that snapshot has passed `check`."""

    def await_opening(self, climb_id: str) -> None:
        """Wait for an admitted plan's verdict. Raises its `Refusal` unless the climb opened."""


def start_climb(
    client: Client,
    plan: PlanFolder,
    admin: Admin,
    approver: Approver,
    *,
    id: str | None,
    submitter: str,
    tell: Tell,
) -> str:
    """Store the data, queue the plan, have it signed, and return the id of the open climb.

    The plan must have passed `check_storable`. A step that an earlier call did is skipped.
    """
    done: list[str] = []
    wanted, climb_id = None if id is None else require_name(id), None

    def did(step: str) -> None:
        done.append(step)
        tell(step)

    try:
        _check_overlap(plan, tell)
        for step in provide(client, admin, plan, tell):
            did(step)
        identity = client.identity()
        with blaming_plan(plan.path):
            check_privacy(plan, identity)
        with pack(plan, identity.routes, identity.datasets, datetime.now(UTC), client.select, tell) as packed:
            for warning in _public_copies(packed.signed, identity):
                tell(f"warning: {warning}")
            chosen, is_free = choose_id(client, packed, wanted, tell)
            if is_free:
                did(f"queued the plan as {submit_pack(client, packed, chosen, submitter)}")
            climb_id = chosen
        if not client.state(climb_id).admission:
            approver.approve(climb_id, partial(require_same, packed))
        if not client.state(climb_id).admission:
            raise ApplianceError(f"{climb_id} is signed, and waits for a worker to take its receipt")
        approver.await_opening(climb_id)
        tell(f"the climb {climb_id} is open until {read_plan(client, climb_id).deadline}")
        for warning in sealed_set_warnings(client, climb_id, packed.signed):
            tell(f"warning: {warning}")
    except (ApplianceError, OSError) as error:
        if isinstance(error, Refusal) and (steps := list(_next_steps(client, plan, error, climb_id))):
            raise Refusal(error.code, "\n".join([error.detail, *steps])) from None
        if not done:
            raise
        kept = f"Done so far, and kept: {'; '.join(done)}."
        raise ApplianceError(f"{error}\n{kept}\nThe same command goes on from there.") from error
    return climb_id


def _check_overlap(plan: PlanFolder, tell: Tell) -> None:
    """The worker makes this check too, but only once the sets are stored and the plan is signed."""
    if plan.written.sealed and plan.open_folder and plan.sealed_folder:
        if refusal := find_shared_items(
            plan.open_folder, plan.sealed_folder, plan.written.sealed.shared
        ).refusal:
            raise refusal
        for warning in shared_group_warnings(plan.open_folder, plan.sealed_folder):
            tell(f"warning: {warning}")


def _public_copies(signed: SignedPlan, identity: Identity) -> Iterator[str]:
    """A warning for each public data set that has the files of the plan's private one."""
    if not (signed.dataset and signed.dataset.private):
        return
    for name, stored in identity.datasets.items():
        if stored.digest == signed.dataset.digest and not stored.private:
            yield (
                f"{name} has the same files as {signed.dataset.name} and is still public; "
                f"run `appliance dataset update {name} --private`"
            )


def _next_steps(client: Client, plan: PlanFolder, refusal: Refusal, queued: str | None) -> Iterator[str]:
    """What to do about a refusal that running the same command again would not mend."""
    if refusal.code in NOT_OPENED:
        options = [f"--{data.option}={data.folder}" for data in plan.datasets if data.is_given]
        command = shlex.join(["appliance", "climb", "rehearse", str(plan.path), *options])
        yield f"The climb did not open. To see the cause, run: {command}"
        yield "Once it is mended, run `climb start` again, which opens the climb under a new id."
    elif refusal.code in STALE_SEALED_SET:
        if (data := plan.sealed_set) and data.name in (taken := client.identity().datasets):
            yield (
                "A stored set never changes, so a fresh one needs a new name. Put new items in "
                f"{data.folder or plan.path.parent / data.option}, and {how_to_rename(plan, data, taken)}. "
                "Then run `climb start` again."
            )
        if queued:
            yield f"The mended plan gets a new id. The refused plan {how_to_drop(queued, refusal.code)}."
