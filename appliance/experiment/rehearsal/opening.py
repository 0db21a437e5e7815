"""The checks that come before a climb opens, made on local folders with the worker's own rules."""

from collections.abc import Generator, Iterator
from pathlib import Path

from appliance.climb.baseline import Fault, baseline_fault, first_leader
from appliance.climb.scores import Scores
from appliance.core.codes import Code
from appliance.core.text import printable
from appliance.experiment.plan.localsets import find_shared_items
from appliance.experiment.rehearsal.folders import LocalPlan
from appliance.experiment.rehearsal.gauges import gauge_table
from appliance.experiment.rehearsal.runs import Runner, fresh_seed
from appliance.experiment.render.wording import digits_in, figure


class Opening:
    """`check` fills in the rest. `runs` are the baseline's on the open set, and `best` is its score."""

    def __init__(self, local: LocalPlan, runner: Runner) -> None:
        self._local, self._runner = local, runner
        self.faults: list[Code] = []
        self.unchecked: list[str] = []
        self.runs: list[Scores] = []
        self.best: float | None = None

    def check(self, baseline: Path) -> Iterator[str]:
        """Yields what to show. `baseline` is the copy to run. One fault does not hide the next."""
        local, sealed = self._local, self._local.signed_plan.sealed
        assert sealed
        yield from self._lead(baseline)
        if sealed.generated or local.sealed_set:
            yield from self._try_sealed(baseline)
        else:
            self.unchecked.append(
                f"the sealed set, since there is no folder {local.path.parent / 'sealed'}; see --sealed"
            )
        if local.sealed_set and local.open_set:
            yield from self._compare_items(local.open_set, local.sealed_set, sealed.shared)
        if not sealed.generated:
            self.unchecked.append("whether the sealed set shares items with one that a climb opened or spent")
        self.unchecked.append("whether the appliance's disk has room for the comparison")

    def _fail(self, code: Code, words: str) -> str:
        self.faults.append(code)
        return printable(f"  failed, {code}: {words}")

    def _run(
        self, baseline: Path, dataset: Path | None, seed: int, *, sealed: bool
    ) -> Generator[str, None, Scores | None]:
        """Returns the scores of a run that passes. Of one that does not, all that is known is shown."""
        signed_plan = self._local.signed_plan
        with self._runner.run(baseline, dataset, seed) as run:
            if not (scores := run.scored.scores):
                fault = Fault(Code.BASELINE_FAILED, run.failure)
            elif found := baseline_fault(signed_plan, scores, sealed=sealed):
                fault = found
            else:
                if not (sealed or self.runs):
                    yield from run.messages("baseline")
                return scores
            yield from run.messages("baseline")
            if fault.code is not Code.GAUGE_NOT_PER_UNIT:
                yield from run.answers_and_labels()
        if scores and not sealed:
            yield from gauge_table(signed_plan.plan, scores.gauges)
        yield self._fail(fault.code, fault.words)
        return None

    def _lead(self, baseline: Path) -> Iterator[str]:
        local, signed_plan = self._local, self._local.signed_plan
        yield printable(f"{local.baseline} as the baseline and first leader")
        for seed in [fresh_seed() for _ in range(signed_plan.rematch)] or [signed_plan.seed]:
            if not (scores := (yield from self._run(baseline, local.open_set, seed, sealed=False))):
                return
            self.runs.append(scores)
        leader = first_leader(signed_plan, [run.gauges for run in self.runs])
        self.best = leader.score
        yield from gauge_table(signed_plan.plan, leader.gauges)
        score = figure(leader.score, digits=digits_in(*leader.gauges.values()))
        yield f"  passed: the score to beat is {score}"

    def _try_sealed(self, baseline: Path) -> Iterator[str]:
        """A sealed score would steer the search, so a run that passes shows nothing."""
        local = self._local
        if self.best is None:
            self.unchecked.append("the baseline's sealed run, since it must first pass on the open set")
            return
        where = (
            f"{local.sealed_set} as the sealed set" if local.sealed_set else "a fresh seed as the sealed set"
        )
        yield printable(f"{where}, with no score shown")
        if (yield from self._run(baseline, local.sealed_set or local.open_set, fresh_seed(), sealed=True)):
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
