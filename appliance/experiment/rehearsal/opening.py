"""The checks that come before a climb opens, made on local folders with the worker's own rules."""

from collections.abc import Generator, Iterator
from pathlib import Path

from appliance.climb.baseline import Fault, baseline_fault, first_leader
from appliance.climb.scores import Scores
from appliance.core.codes import Code
from appliance.core.text import printable
from appliance.experiment.plan.folder import PlanFolder
from appliance.experiment.plan.overlap import find_shared_items
from appliance.experiment.rehearsal.gauges import gauge_table
from appliance.experiment.rehearsal.runs import Runner, fresh_seed
from appliance.experiment.text import digits_in, figure


class Opening:
    """The opening's checks. After `check`, `runs` are the baseline's on the open set and `best` its score."""

    def __init__(self, plan: PlanFolder, runner: Runner) -> None:
        self._plan, self._runner = plan, runner
        self.faults: list[Code] = []
        self.unchecked: list[str] = []
        self.runs: list[Scores] = []
        self.best: float | None = None

    def check(self, baseline: Path) -> Iterator[str]:
        """Make every check on this copy of the baseline, even after a fault. Yields the lines to show."""
        plan, sealed = self._plan, self._runner.signed.sealed
        assert sealed
        yield from self._lead(baseline)
        if sealed.generated or plan.sealed_folder:
            yield from self._try_sealed(baseline)
        else:
            self.unchecked.append(
                f"the sealed set, since there is no folder {plan.path.parent / 'sealed'}; see --sealed"
            )
        if plan.sealed_folder and plan.open_folder:
            yield from self._compare_items(plan.open_folder, plan.sealed_folder, sealed.shared)
        if not sealed.generated:
            self.unchecked.append("whether the sealed set shares items with one that a climb opened or spent")
        self.unchecked.append("whether the appliance's disk has room for the comparison")

    def _fail(self, code: Code, words: str) -> str:
        self.faults.append(code)
        return printable(f"  failed, {code}: {words}")

    def _run(
        self, baseline: Path, dataset: Path | None, seed: int, *, sealed: bool
    ) -> Generator[str, None, Scores | None]:
        """Run the baseline, and return its scores if it passes. Otherwise yield all that is known of it."""
        signed = self._runner.signed
        with self._runner.run(baseline, dataset, seed) as run:
            if not (scores := run.scored.scores):
                fault = Fault(Code.BASELINE_FAILED, run.failure)
            elif found := baseline_fault(signed, scores, sealed=sealed):
                fault = found
            else:
                if not (sealed or self.runs):
                    yield from run.messages("baseline")
                return scores
            yield from run.messages("baseline")
            if fault.code is not Code.GAUGE_NOT_PER_UNIT:
                yield from run.answers_and_labels()
        if scores and not sealed:
            yield from gauge_table(signed.plan, scores.gauges)
        yield self._fail(fault.code, fault.words)
        return None

    def _lead(self, baseline: Path) -> Iterator[str]:
        plan, signed = self._plan, self._runner.signed
        yield printable(f"{plan.programs['sealed.baseline']} as the baseline and first leader")
        for seed in [fresh_seed() for _ in range(signed.rematch)] or [signed.seed]:
            if not (scores := (yield from self._run(baseline, plan.open_folder, seed, sealed=False))):
                return
            self.runs.append(scores)
        leader = first_leader(signed, [run.gauges for run in self.runs])
        self.best = leader.score
        yield from gauge_table(signed.plan, leader.gauges)
        score = figure(leader.score, digits=digits_in(*leader.gauges.values()))
        yield f"  passed: the score to beat is {score}"

    def _try_sealed(self, baseline: Path) -> Iterator[str]:
        """Run the baseline on the sealed set. No score is shown, since it would steer the search."""
        plan = self._plan
        if self.best is None:
            self.unchecked.append("the baseline's sealed run, since it must first pass on the open set")
            return
        where = (
            f"{plan.sealed_folder} as the sealed set"
            if plan.sealed_folder
            else "a fresh seed as the sealed set"
        )
        yield printable(f"{where}, with no score shown")
        if (
            yield from self._run(baseline, plan.sealed_folder or plan.open_folder, fresh_seed(), sealed=True)
        ):
            yield "  passed: the baseline runs, and is scored"

    def _compare_items(self, open_set: Path, sealed_set: Path, shared: list[str]) -> Iterator[str]:
        yield printable(f"the items of {sealed_set} against those of {open_set}")
        found = find_shared_items(open_set, sealed_set, shared)
        self.unchecked += found.unchecked
        if found.refusal:
            yield self._fail(found.refusal.code, found.refusal.detail)
            return
        if found.count:
            yield f"  passed: they share {found.count} items, which chance can explain"
        else:
            yield "  passed: they share none"
        if found.in_training:
            yield f"  a training table has {found.in_training} sealed items, which chance can explain"
