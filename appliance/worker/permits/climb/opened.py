"""An opened climb as a ticket finds it: its state, its files on record, and its scored runs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from appliance.climb.numbers import PUBLISHED_DIGITS
from appliance.climb.protocol import Protocol, files_under, stdin_for
from appliance.climb.scoring import MAX_SCORER_BYTES, Role, ScoredRun, run_and_score
from appliance.core.checks import check_bound
from appliance.core.codes import Code, Refusal
from appliance.core.job import File, Job, digest_files
from appliance.core.receipt import Receipt
from appliance.core.route import DatasetPin
from appliance.home.layout import Home
from appliance.home.room import require_room, while_there_is_room
from appliance.home.tree import OUR_FAULTS, BadTree, read_regular, snapshot
from appliance.sandbox.runner import Outcome, Spec
from appliance.worker.condition import storage_fault
from appliance.worker.permits.climb import data, store
from appliance.worker.permits.climb.store import Climb
from appliance.worker.permits.slots import Copy, Permit, Run, Site
from appliance.worker.permits.spent import is_cancelled

T = TypeVar("T")

_RETRY_SECONDS = 0.5


def check_open(climb: Climb) -> None:
    if climb.closed:
        raise Refusal(Code.CLIMB_CLOSED, f"the climb {climb.id} is closed")


def cancelled_id(home: Home, climb: Climb) -> str | None:
    """The climb's id, or that of the attempt or closing under comparison, if the admin has cancelled it."""
    names = [climb.id, climb.comparison.owner] if climb.comparison else [climb.id]
    return next((name for name in names if is_cancelled(home, "climb", name)), None)


def copy_published(source: Path, target: Path, digest: str) -> None:
    """Copy files that an earlier spend published, and check that they are still the ones on record."""
    files: list[File] = []
    with suppress(BadTree):
        files = snapshot(source, target, progress=while_there_is_room(target.parent))
    if digest_files(files) != digest:
        detail = f"the {target.name}'s files are not the ones on record"
        raise Refusal(Code.RECEIPT_NOT_BOUND_TO_THIS_JOB_CONTENT, detail)


@dataclass(frozen=True)
class OpenedClimb:
    """`state` is as it was when this was loaded. Step 8 reads it again."""

    site: Site
    receipt: Receipt
    state: Climb
    protocol: Protocol
    plan_job: Job

    @classmethod
    def load(cls, site: Site, permit: Permit) -> Self:
        with site.ledger.reading() as transaction:
            state, protocol = store.get(transaction, permit.receipt.job_id)
            opening = transaction.spend_of(state.id)
        assert opening
        plan_job = Job.read(opening.job)
        check_bound(permit.receipt, plan_job, plan_job.to_digest())
        return cls(site, permit.receipt, state, protocol, plan_job)

    def specs(self, dataset: DatasetPin | None) -> dict[Role, Spec]:
        return data.specs(self.site, self.receipt, self.protocol, dataset)

    def copy_from_plan(self, name: str, copy: Copy) -> None:
        source = self.site.home.job(self.state.id).input / name
        copy_published(source, copy.folder / name, digest_files(files_under(self.plan_job, name)))

    def copy_baseline(self, copy: Copy) -> None:
        """From the attempt that tried it, or else from the plan."""
        assert self.protocol.sealed
        if baseline_id := self.baseline_id():
            source = self.site.home.job(baseline_id).input
            copy_published(source, copy.folder / "baseline", self.protocol.sealed.baseline)
        else:
            self.copy_from_plan("baseline", copy)

    def baseline_id(self) -> str | None:
        assert self.protocol.sealed
        with self.site.ledger.reading() as transaction:
            return store.tried_as(transaction, self.state.id, self.protocol.sealed.baseline)

    def copy_attempt(self, attempt_id: str | None, name: str, copy: Copy) -> None:
        with self.site.ledger.reading() as transaction:
            spend = transaction.spend_of(attempt_id or "")
        assert spend and spend.admission.digests
        source = self.site.home.job(spend.admission.job_id).input
        copy_published(source, copy.folder / name, spend.admission.digests.method)

    def require_room_for_runs(self, copy: Copy) -> None:
        """For each sandbox's files, and as much for what it prints, so that no method can fill the disk."""
        routes = self.receipt.routes.values()
        require_room(copy.folder, sum(2 * route.limits.output_bytes for route in routes))

    def outwait(self, use_disk: Callable[[], T]) -> T:
        """Try again for as long as our own storage fails, unless the admin cancels what waits."""
        while True:
            try:
                return use_disk()
            except OSError as error:
                if error.errno not in OUR_FAULTS or cancelled_id(self.site.home, self.state):
                    raise
                self.site.report(storage_fault(error, f"a run of {self.state.id} waits to be stored"))
            time.sleep(_RETRY_SECONDS)

    def score(
        self,
        run: Run,
        copy: Copy,
        method: Path | None,
        dataset: DatasetPin | None,
        name: str,
        *,
        seed: int | None = None,
        results: Path | None = None,
    ) -> ScoredRun[Outcome]:
        """Run `method` and then the scorer, or with no method the scorer alone, on `answers(copy, name)`.

        Their messages stay private, unless the method's go to `results`.
        """
        specs, private = self.specs(dataset), self.site.home.scoring / copy.job.id
        stdin = stdin_for(self.protocol.seed if seed is None else seed)

        def run_role(role: Role) -> Outcome:
            if role == "scorer":
                return run(
                    specs[role], copy.folder / "scorer", stdin, private / name, answers=answers(copy, name)
                )
            if not method:
                return Outcome(Code.EXECUTION_COMPLETED, "its answer was stored")
            return run(
                specs[role],
                method,
                stdin,
                results or private / f"{name}-candidate",
                output=answers(copy, name),
            )

        def read(path: str) -> bytes | None:
            file = private / name / path
            return read_regular(file, MAX_SCORER_BYTES) if file.is_file() else None

        terms = self.protocol
        if dataset != terms.dataset:  # Few `digits` guard the open set. Sealed figures keep theirs.
            terms = terms.model_copy(update={"digits": max(terms.digits, PUBLISHED_DIGITS)})
        return run_and_score(terms, self.protocol.plan, run_role, read)


def answers(copy: Copy, name: str) -> Path:
    return copy.folder / f"{name}-answers"
