"""A rehearsal from first to last: the opening, each candidate, the baseline's spread, and the outcome."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from appliance.client.selection import select
from appliance.climb.description import flaws
from appliance.climb.exact import verify_answer
from appliance.climb.gate import judge
from appliance.climb.rematch import rule
from appliance.climb.scores import Scores
from appliance.climb.scoring import Role
from appliance.core.job import digest_files
from appliance.core.text import printable
from appliance.experiment.plan.localsets import shared_group_warnings
from appliance.experiment.rehearsal.folders import LocalPlan
from appliance.experiment.rehearsal.gauges import gauge_table, gauge_warnings
from appliance.experiment.rehearsal.opening import Opening
from appliance.experiment.rehearsal.power import PowerReport
from appliance.experiment.rehearsal.routes import ChosenRoute
from appliance.experiment.rehearsal.runs import LocalRun, Runner, fresh_seed
from appliance.experiment.render.summary import quoted
from appliance.experiment.render.wording import digits_in, figure
from appliance.sandbox.engine import Engine


class Rehearsal:
    """`run` yields what to show. Afterwards `has_failed` is whether a check or a run failed."""

    def __init__(self, local: LocalPlan, engine: Engine, routes: dict[Role, ChosenRoute]) -> None:
        local.check_fit({route.manifest.name: route.manifest for route in routes.values()})
        self._local, self._signed_plan, self._engine, self._routes = local, local.signed_plan, engine, routes
        # What would be sent of each folder is what is run.
        self._copies: dict[Path, Path] = {}
        self._digests: dict[Path, str] = {}
        self._scored: list[Scores] = []
        self._best: float | None = None
        self._warnings: list[str] = []
        self.has_failed = False

    def run(self, runs: int) -> Iterator[str]:
        """The baseline gets at least `runs` runs on the open set."""
        local = self._local
        for role, route in self._routes.items():
            yield printable(f"The {role} runs on {route.describe()}")
        with tempfile.TemporaryDirectory(prefix="appliance-sent-") as name:
            yield from self._copy_as_sent(Path(name))
            manifests = {role: route.manifest for role, route in self._routes.items()}
            runner = Runner(self._engine, manifests, self._signed_plan, self._copies[local.scorer])
            opening = Opening(local, runner)
            if local.baseline:
                yield from opening.check(self._copies[local.baseline])
                self._best, self._scored = opening.best, list(opening.runs)
            if local.baseline and opening.best is None:
                opening.unchecked.append("the candidates, since there is no leader for them to beat")
            else:
                yield from self._try_candidates(runner)
                if runs > 1 and local.baseline:
                    yield from self._measure(runner, local.baseline, opening.runs, runs)
                elif runs > 1 and not (self._signed_plan.exact or self.has_failed):
                    yield from self._measure(runner, local.candidates[0], self._scored[:1], runs)
        yield from self._conclude(opening)

    def _copy_as_sent(self, target: Path) -> Iterator[str]:
        """Yields what to show of the files that are left out."""
        local = self._local
        for folder in dict.fromkeys(filter(None, [local.scorer, local.baseline, *local.candidates])):
            selection, copy = select(folder), target / str(len(self._copies))
            yield from map(printable, selection.notes(str(folder)))
            self._copies[folder], self._digests[folder] = copy, digest_files(selection.snapshot(copy))

    def _try_candidates(self, runner: Runner) -> Iterator[str]:
        local = self._local
        tried = {self._digests[local.baseline]: local.baseline} if local.baseline else {}
        for candidate in local.candidates:
            yield printable(str(candidate))
            if not local.is_chosen and (same := tried.get(self._digests[candidate])):
                yield printable(f"  the same files as {same}, so there is nothing new to run")
                continue
            tried[self._digests[candidate]] = candidate
            with runner.run(self._copies[candidate], local.open_set, self._signed_plan.seed) as run:
                yield from self._judge(runner, run)

    def _judge(self, runner: Runner, run: LocalRun) -> Iterator[str]:
        signed_plan = self._signed_plan
        yield from run.messages("candidate")
        if not (scores := run.scored.scores):
            self.has_failed = True
            yield printable(f"  error attempt, {run.failure}")
            return
        self._scored.append(scores)
        judged = judge(signed_plan.plan, scores.gauges)
        ruling = rule(signed_plan, scores.gauges, self._best, was_rounded=scores.was_rounded)
        self._best = ruling.decision.best
        yield from quoted("feedback", scores.message or "")
        yield from gauge_table(signed_plan.plan, scores.gauges)
        if ruling.decision.accepted:
            fate = "accepted, if it won its rematch" if signed_plan.rematch else "accepted"
        else:
            fate = f"rejected ({ruling.reason})" if judged.gate == "TRUE" else "rejected"
        score = figure(judged.score, digits=digits_in(*scores.gauges.values()))
        yield f"  gate {judged.gate} ({judged.reason}), score {score}: would be {fate}"
        if signed_plan.exact and ruling.decision.accepted:
            yield from self._verify(runner, run, scores)

    def _verify(self, runner: Runner, first: LocalRun, scores: Scores) -> Iterator[str]:
        with runner.run(first, self._local.open_set, seed := fresh_seed()) as run:
            if not (again := run.scored.scores):
                yield from self._fail(run, None, seed)
                return
        found = verify_answer(scores.gauges, again.gauges)
        yield f"  as the winner it would be {found.result}"
        if found.result != "VERIFIED":
            self._warnings.append(f"{found.reason}; an exact problem's scorer must not vary")

    def _fail(self, run: LocalRun, method: str | None, seed: int) -> Iterator[str]:
        self.has_failed = True
        yield from run.messages(method)
        yield printable(f"  the run with seed {seed} failed, {run.failure}")

    def _measure(self, runner: Runner, baseline: Path, made: list[Scores], count: int) -> Iterator[str]:
        """Run the baseline under fresh seeds, until with the runs already `made` there are `count`."""
        runs = list(made)
        yield printable(f"{baseline} as the baseline, in {max(count, len(runs))} runs under different seeds")
        while len(runs) < count:
            with runner.run(self._copies[baseline], self._local.open_set, seed := fresh_seed()) as run:
                if not run.scored.scores:
                    yield from self._fail(run, "baseline", seed)
                    self._warnings.append("the baseline fails under some seeds, and so may the opening")
                    return
                runs.append(run.scored.scores)
        report = PowerReport(self._signed_plan, runs)
        yield from report.lines()
        self._warnings += report.warnings()

    def _conclude(self, opening: Opening) -> Iterator[str]:
        routes = self._routes.values()
        gaps = dict.fromkeys(f"the route {each.manifest.name}: {each.gap}" for each in routes if each.gap)
        if unchecked := [*gaps, *opening.unchecked]:
            yield "Not checked here:"
            yield from (printable(f"  {each}") for each in unchecked)
        if opening.faults:
            self.has_failed = True
            yield f"The climb would not open: {', '.join(opening.faults)}. The cause is shown above."
        elif self._local.baseline:
            yield "The opening's checks that could be made here have passed."

    def warnings(self) -> Iterator[str]:
        """What, in the plan and the runs so far, would make the real climb a waste of its signature."""
        yield from gauge_warnings(self._signed_plan, self._scored)
        yield from self._warnings
        yield from flaws(self._signed_plan)
        if self._local.open_set and self._local.sealed_set:
            yield from shared_group_warnings(self._local.open_set, self._local.sealed_set)
        # Only a warning, because `climb plan` accepts this plan on a set that the admin has stored as public.
        written = self._local.written
        if not written.public and (conflict := written.conflict_with_private_data()):
            yield f"`climb start` would refuse this plan: {conflict}"
