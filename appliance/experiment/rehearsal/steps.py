"""A rehearsal from first to last: the opening, each candidate, the baseline's spread, and the outcome."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from appliance.client.selection import select
from appliance.climb.description import flaws
from appliance.climb.exact import verify_answer
from appliance.climb.gate import judge
from appliance.climb.rematch import rule
from appliance.climb.scores import Scores
from appliance.climb.scoring import Role
from appliance.climb.signed_plan import SignedPlan
from appliance.core.codes import ApplianceError
from appliance.core.job import digest_files
from appliance.core.published import Identity
from appliance.core.text import printable
from appliance.experiment.plan.folder import PlanFolder
from appliance.experiment.plan.overlap import shared_group_warnings
from appliance.experiment.plan.packing import pack
from appliance.experiment.rehearsal.gauges import gauge_table, gauge_warnings
from appliance.experiment.rehearsal.opening import Opening
from appliance.experiment.rehearsal.power import PowerReport
from appliance.experiment.rehearsal.routes import Overrides, choose_route
from appliance.experiment.rehearsal.runs import LocalRun, Runner, fresh_seed
from appliance.experiment.render.tables import quoted
from appliance.experiment.text import digits_in, figure
from appliance.sandbox.backend import open_backend


def _default_candidates(plan: PlanFolder) -> list[Path]:
    """The candidates that the plan gives as folders or, for an open plan, `candidate/`."""
    folders = [folder for field, folder in plan.programs.items() if field.startswith("candidates.")]
    if not plan.written.candidates and (plan.path.parent / "candidate").is_dir():
        folders.append(plan.path.parent / "candidate")
    if not (folders or plan.written.sealed):
        raise ApplianceError(f"{plan.name}: it names no candidate's folder, so give one after it")
    return list(dict.fromkeys(folders))


class Rehearsal:
    """Call `run`, and then read `warnings` and `has_failed`, which is whether a check or a run failed.

    With no `candidates`, the plan's own are tried. `appliance` is as for `choose_route`, and
    `route_data` has a folder for each data set that the routes mount.
    """

    _runner: Runner

    def __init__(
        self,
        plan: PlanFolder,
        candidates: list[Path],
        appliance: Identity | str,
        overrides: dict[Role, Overrides],
        route_data: Path | None = None,
    ) -> None:
        if plan.open_set and not plan.open_folder:
            raise ApplianceError(
                f"{plan.name}: dataset: there is no folder {plan.path.parent / 'dataset'} with inputs/ and "
                "labels/; see --dataset"
            )
        self._plan, self._baseline = plan, plan.programs.get("sealed.baseline")
        self._candidates, self._is_chosen = candidates or _default_candidates(plan), bool(candidates)
        self._backend = open_backend()
        names = {"candidate": plan.written.candidate_route, "scorer": plan.written.scorer_route}
        self._routes = {
            role: choose_route(self._backend, names[role], appliance, given)
            for role, given in overrides.items()
        }
        self._route_data = route_data
        for pin in (pin for route in self._routes.values() for pin in route.manifest.data_sets):
            if not (route_data and (route_data / pin.name).is_dir()):
                raise ApplianceError(
                    f"a route mounts the data set {pin.name}, and a rehearsal never gets a stored one; give "
                    f"--datasets DIR, with your copy of it in DIR/{pin.name}"
                )
        # What would be sent of each folder is what is run.
        self._copies: dict[Path, Path] = {}
        self._digests: dict[Path, str] = {}
        self._scored: list[Scores] = []
        self._best: float | None = None
        self._warnings: list[str] = []
        self.has_failed = False

    def run(self, runs: int) -> Iterator[str]:
        """Yield the lines to show, as the work is done. The baseline gets at least `runs` runs."""
        signed, baseline = self._check_plan(), self._baseline
        for role, route in self._routes.items():
            yield printable(f"The {role} runs on {route.describe()}")
        with tempfile.TemporaryDirectory(prefix="appliance-sent-") as name:
            yield from self._copy_as_sent(Path(name))
            manifests = {role: route.manifest for role, route in self._routes.items()}
            self._runner = Runner(
                self._backend,
                manifests,
                signed,
                self._copies[self._plan.programs["scorer"]],
                self._route_data,
            )
            opening = Opening(self._plan, self._runner)
            if baseline:
                yield from opening.check(self._copies[baseline])
                self._best, self._scored = opening.best, list(opening.runs)
            if baseline and opening.best is None:
                opening.unchecked.append("the candidates, since there is no leader for them to beat")
            else:
                yield from self._try_candidates()
                if runs > 1 and baseline:
                    yield from self._measure(baseline, opening.runs, runs)
                elif runs > 1 and not (signed.exact or self.has_failed):
                    yield from self._measure(self._candidates[0], self._scored[:1], runs)
        yield from self._conclude(opening)

    def _check_plan(self) -> SignedPlan:
        """The plan as `climb plan` would pack it, were its data stored. Raises if that would refuse it."""
        # Each role has a route of its own here, since the options can give them different commands.
        written = self._plan.written.model_copy(update={f"{role}_route": role for role in self._routes})
        routes = {str(role): route.manifest for role, route in self._routes.items()}
        datasets = {
            each.name: each.as_if_stored(private=written.public is False) for each in self._plan.datasets
        }
        with pack(replace(self._plan, written=written), routes, datasets, datetime.now(UTC)) as packed:
            return packed.signed

    def _copy_as_sent(self, target: Path) -> Iterator[str]:
        """Copy each folder that will run, and yield the lines about what is left out of it."""
        folders = [self._plan.programs["scorer"], self._baseline, *self._candidates]
        for folder in dict.fromkeys(filter(None, folders)):
            selection, copy = select(folder), target / str(len(self._copies))
            yield from map(printable, selection.notes(str(folder)))
            self._copies[folder], self._digests[folder] = copy, digest_files(selection.snapshot(copy))

    def _try_candidates(self) -> Iterator[str]:
        tried = {self._digests[self._baseline]: self._baseline} if self._baseline else {}
        for candidate in self._candidates:
            yield printable(str(candidate))
            if not self._is_chosen and (same := tried.get(self._digests[candidate])):
                yield printable(f"  the same files as {same}, so there is nothing new to run")
                continue
            tried[self._digests[candidate]] = candidate
            with self._runner.run(
                self._copies[candidate], self._plan.open_folder, self._plan.written.seed
            ) as run:
                yield from self._judge(run)

    def _judge(self, run: LocalRun) -> Iterator[str]:
        signed = self._runner.signed
        yield from run.messages("candidate")
        if not (scores := run.scored.scores):
            self.has_failed = True
            yield printable(f"  error attempt, {run.failure}")
            return
        self._scored.append(scores)
        judged = judge(signed.plan, scores.gauges)
        ruling = rule(signed, scores.gauges, self._best, was_rounded=scores.was_rounded)
        self._best = ruling.decision.best
        yield from quoted("feedback", scores.message or "")
        yield from gauge_table(signed.plan, scores.gauges)
        if ruling.decision.accepted:
            fate = "accepted, if it won its rematch" if signed.rematch else "accepted"
        else:
            fate = f"rejected ({ruling.reason})" if judged.gate == "TRUE" else "rejected"
        score = figure(judged.score, digits=digits_in(*scores.gauges.values()))
        yield f"  gate {judged.gate} ({judged.reason}), score {score}: would be {fate}"
        if signed.exact and ruling.decision.accepted:
            yield from self._verify(run, scores)

    def _verify(self, first: LocalRun, scores: Scores) -> Iterator[str]:
        with self._runner.run(first, self._plan.open_folder, seed := fresh_seed()) as run:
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

    def _measure(self, baseline: Path, made: list[Scores], count: int) -> Iterator[str]:
        """Run the baseline under fresh seeds, until with the runs already `made` there are `count`."""
        runs = list(made)
        yield printable(f"{baseline} as the baseline, in {max(count, len(runs))} runs under different seeds")
        while len(runs) < count:
            with self._runner.run(
                self._copies[baseline], self._plan.open_folder, seed := fresh_seed()
            ) as run:
                if not run.scored.scores:
                    yield from self._fail(run, "baseline", seed)
                    self._warnings.append("the baseline fails under some seeds, and so may the opening")
                    return
                runs.append(run.scored.scores)
        report = PowerReport(self._runner.signed, runs)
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
        elif self._baseline:
            yield "The opening's checks that could be made here have passed."

    def warnings(self) -> Iterator[str]:
        """Warnings about what, in the plan and its runs, would waste the real climb's signature."""
        yield from gauge_warnings(self._runner.signed, self._scored)
        yield from self._warnings
        yield from flaws(self._runner.signed)
        if self._plan.open_folder and self._plan.sealed_folder:
            yield from shared_group_warnings(self._plan.open_folder, self._plan.sealed_folder)
        # Only a warning, because `climb plan` accepts this plan on a set that the admin has stored as public.
        written = self._plan.written
        if not written.public and (conflict := written.conflict_with_private_data()):
            yield f"`climb start` would refuse this plan: {conflict}"
