"""An opened climb as a ticket finds it: its state, its files on record, and its scored runs."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self, TypeVar

from appliance.climb.numbers import PUBLISHED_DIGITS
from appliance.climb.scoring import MAX_SCORER_BYTES, Role, ScoredRun, run_and_score
from appliance.climb.signed_plan import SignedPlan, files_under, stdin_for
from appliance.core.checks import check_bound
from appliance.core.codes import Code, Refusal
from appliance.core.job import File, Job, digest_files
from appliance.core.receipt import Receipt
from appliance.core.route import DatasetPin
from appliance.home.bounded import read_bounded
from appliance.home.files import remove
from appliance.home.layout import Home
from appliance.home.room import while_there_is_room
from appliance.home.tree import OUR_FAULTS, BadTree, snapshot
from appliance.ledger.store import Ledger
from appliance.sandbox.work import Outcome, Spec
from appliance.worker.condition import storage_fault
from appliance.worker.permits.climb import data, store
from appliance.worker.permits.climb.store import Climb
from appliance.worker.permits.slots import Copy, Run, Site
from appliance.worker.permits.spent import is_cancelled

T = TypeVar("T")

_RETRY_SECONDS = 0.5


def check_open(climb: Climb) -> None:
    if climb.closed:
        raise Refusal(Code.CLIMB_CLOSED, f"the climb {climb.id} is closed")


def why_stopped(home: Home, climb: Climb) -> Refusal | None:
    """Why the climb, or the comparison that it is making, may run nothing more."""
    if climb.is_outdated:
        return Refusal(
            Code.SCHEMA_VERSION_NOT_ACCEPTED,
            "its plan or its routes are of a version that no longer runs, and `climb start` on its folder "
            "opens a successor",
        )
    if climb.failed_to_open:
        return Refusal(Code.CLIMB_NOT_OPENED, f"the climb {climb.id} did not pass the checks of its opening")
    for name in [climb.id, climb.comparison.owner] if climb.comparison else [climb.id]:
        if is_cancelled(home, "climb", name):
            return Refusal(Code.JOB_CANCELLED, f"the admin cancelled {name}")
    return None


@lru_cache(maxsize=64)
def _plan_job(ledger: Ledger, climb_id: str) -> tuple[Job, str, frozenset[str]]:
    """The job less its packed candidates, which may be many; its whole digest; and their paths."""
    with ledger.reading() as transaction:
        opening = transaction.spend_of(climb_id)
    assert opening
    job = Job.read(opening.job)
    listed = frozenset(file.path.split("/", 1)[-1] for file in files_under(job, "candidates"))
    rest = [file for file in job.files if not file.path.startswith("candidates/")]
    return job.model_copy(update={"files": rest}), job.to_digest(), listed


def copy_published(source: Path, target: Path, digest: str) -> None:
    """Copy files that an earlier spend published, and check that they are still the ones on record."""
    files: list[File] = []
    remove(target)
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
    signed_plan: SignedPlan
    plan_job: Job
    # Every path that any packed candidate has.
    listed_paths: frozenset[str]

    @classmethod
    def load(cls, site: Site, receipt: Receipt) -> Self:
        with site.ledger.reading() as transaction:
            state, signed_plan = store.get(transaction, receipt.job_id)
        plan_job, digest, listed_paths = _plan_job(site.ledger, state.id)
        check_bound(receipt, plan_job, digest)
        return cls(site, receipt, state, signed_plan, plan_job, listed_paths)

    def specs(self, dataset: DatasetPin | None) -> dict[Role, Spec]:
        return data.specs(self.site, self.receipt, self.signed_plan, dataset)

    def copy_from_plan(self, name: str, copy: Copy) -> None:
        source = self.site.home.job(self.state.id).input / name
        copy_published(source, copy.folder / name, digest_files(files_under(self.plan_job, name)))

    def copy_attempt(self, attempt_id: str | None, name: str, copy: Copy) -> None:
        with self.site.ledger.reading() as transaction:
            spend = transaction.spend_of(attempt_id or "")
        assert spend and spend.admission.digests
        source = self.site.home.job(spend.admission.job_id).input
        copy_published(source, copy.folder / name, spend.admission.digests.method)

    def retry_write(self, use_disk: Callable[[], T]) -> T:
        """Try again for as long as our own storage fails, unless the admin cancels what waits."""
        while True:
            try:
                return use_disk()
            except OSError as error:
                if error.errno not in OUR_FAULTS or why_stopped(self.site.home, self.state):
                    raise
                self.site.report(storage_fault(error, f"a run of {self.state.id} waits to be stored"))
            time.sleep(_RETRY_SECONDS)

    def score(
        self,
        run: Run,
        copy: Copy,
        method: Path | None,
        marks: Path,
        *,
        seed: int,
        is_sealed: bool = False,
        warm_up: bool = False,
        results: Path,
    ) -> ScoredRun[Outcome]:
        """Run `method` and then the scorer, or with no method the scorer alone, on `answers(copy)`.

        The method's messages go to `results`, and all that is the scorer's to `marks`. A `warm_up` is an
        unscored run of the same method just before, so that the run that counts finds the caches as this
        method leaves them, and not as its rival did.
        """
        terms, written = self.signed_plan, answers(copy)
        specs = self.specs(data.for_closing(terms) if is_sealed else terms.dataset)

        def run_role(role: Role) -> Outcome:
            if role == "scorer":
                return run(role, specs[role], copy.folder / "scorer", stdin_for(seed), marks, answers=written)
            if not method:
                return Outcome(Code.EXECUTION_COMPLETED, "its answer was stored")
            if warm_up:
                outcome = run("warm-up", specs[role], method, stdin_for(terms.seed), results, output=written)
                if outcome.code is not Code.EXECUTION_COMPLETED:
                    return outcome
                for folder in (written, results):
                    remove(folder)
            return run(role, specs[role], method, stdin_for(seed), results, output=written)

        def read(path: str) -> bytes | None:
            return read_bounded(marks / path, MAX_SCORER_BYTES) if (marks / path).is_file() else None

        if is_sealed:  # Few `digits` guard the open set. Sealed figures keep theirs.
            terms = terms.model_copy(update={"digits": max(terms.digits, PUBLISHED_DIGITS)})
        return run_and_score(terms, self.signed_plan.plan, run_role, read)


def answers(copy: Copy) -> Path:
    return copy.folder / "answers"
