"""A rehearsal from first to last: the opening, each candidate, the baseline's spread, and the outcome."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from appliance.client.selection import select
from appliance.climb.description import flaws
from appliance.climb.exact import verify_answer
from appliance.climb.gate import judge
from appliance.climb.rematch import rule
from appliance.climb.scores import Scores
from appliance.climb.scoring import Role
from appliance.core.codes import ApplianceError
from appliance.core.job import digest_files
from appliance.core.published import Identity
from appliance.core.text import printable
from appliance.experiment.plan.folder import PlanFolder
from appliance.experiment.plan.overlap import shared_group_warnings
from appliance.experiment.plan.packing import Pack, pack, packed_place
from appliance.experiment.rehearsal.gauges import gauge_table, gauge_warnings
from appliance.experiment.rehearsal.opening import Opening
from appliance.experiment.rehearsal.power import PowerReport
from appliance.experiment.rehearsal.routes import ChosenRoute, Overrides, choose_route
from appliance.experiment.rehearsal.runs import LocalRun, Runner, fresh_seed
from appliance.experiment.render.tables import quoted
from appliance.experiment.text import digits_in, figure
from appliance.sandbox.engine import Engine


class _Method(NamedTuple):
    """A method's folder, and the copy of what would be sent of it, which is what runs."""

    folder: Path
    copy: Path
    digest: str


def _default_candidates(plan: PlanFolder) -> list[Path]:
    """The candidates that the plan gives as folders or, for an open plan, `candidate/`."""
    folders = [folder for field, folder in plan.programs.items() if field.startswith("candidates.")]
    if not plan.written.candidates and (plan.path.parent / "candidate").is_dir():
        folders.append(plan.path.parent / "candidate")
    if not (folders or plan.written.sealed):
        raise ApplianceError(f"{plan.name}: it names no candidate's folder, so give one after it")
    return list(dict.fromkeys(folders))


@contextmanager
def prepare(
    plan: PlanFolder, candidates: list[Path], appliance: Identity | str, overrides: dict[Role, Overrides]
) -> Iterator["Rehearsal"]:
    """A rehearsal of the plan, packed as `climb plan` would pack it. Raises if that would refuse it.

    With no `candidates`, the plan's own are tried. `appliance` is as for `choose_route`.
    """
    written, folders = plan.written, candidates or _default_candidates(plan)
    if plan.open_set and not plan.open_folder:
        raise ApplianceError(
            f"{plan.name}: dataset: there is no folder {plan.path.parent / 'dataset'} with inputs/ and "
            "labels/; see --dataset"
        )
    engine = Engine()
    names: dict[Role, str] = {"candidate": written.candidate_route, "scorer": written.scorer_route}
    routes = {role: choose_route(engine, name, appliance, overrides[role]) for role, name in names.items()}
    manifests = {role: route.manifest for role, route in routes.items()}
    datasets = {data.name: data.as_if_stored(private=written.public is False) for data in plan.datasets}
    notes: list[str] = []
    with (
        pack(
            plan,
            {each.name: each for each in manifests.values()},
            datasets,
            datetime.now(UTC),
            tell=notes.append,
        ) as packed,
        tempfile.TemporaryDirectory(prefix="appliance-sent-") as scratch,
    ):
        methods = []
        for number, folder in enumerate(folders):
            selection, copy = select(folder), Path(scratch, str(number))
            notes += [] if folder in plan.programs.values() else selection.notes(str(folder))
            methods.append(_Method(folder, copy, digest_files(selection.snapshot(copy))))
        runner = Runner(engine, manifests, packed.signed_plan, packed.folder / "scorer")
        yield Rehearsal(packed, routes, runner, methods, notes, skips_repeats=not candidates)


class Rehearsal:
    """Call `run`, and then read `warnings` and `has_failed`, which is whether a check or a run failed."""

    def __init__(
        self,
        packed: Pack,
        routes: dict[Role, ChosenRoute],
        runner: Runner,
        candidates: list[_Method],
        notes: list[str],
        *,
        skips_repeats: bool,
    ) -> None:
        self._plan, self._signed_plan = packed.source, packed.signed_plan
        self._routes, self._runner, self._notes = routes, runner, notes
        self._candidates, self._skips_repeats = candidates, skips_repeats
        self._baseline: _Method | None = None
        if sealed := packed.signed_plan.sealed:
            field = "sealed.baseline"
            self._baseline = _Method(
                self._plan.programs[field], packed.folder / packed_place(field), sealed.baseline
            )
        self._scored: list[Scores] = []
        self._best: float | None = None
        self._warnings: list[str] = []
        self.has_failed = False

    def run(self, runs: int) -> Iterator[str]:
        """Yield the lines to show, as the work is done. The baseline gets at least `runs` runs."""
        for role, route in self._routes.items():
            yield printable(f"The {role} runs on {route.describe()}")
        yield from map(printable, self._notes)
        opening, baseline = Opening(self._plan, self._runner), self._baseline
        if baseline:
            yield from opening.check(baseline.copy)
            self._best, self._scored = opening.best, list(opening.runs)
        if baseline and opening.best is None:
            opening.unchecked.append("the candidates, since there is no leader for them to beat")
        else:
            yield from self._try_candidates()
            if runs > 1 and baseline:
                yield from self._measure(baseline, opening.runs, runs)
            elif runs > 1 and not (self._signed_plan.exact or self.has_failed):
                yield from self._measure(self._candidates[0], self._scored[:1], runs)
        yield from self._conclude(opening)

    def _try_candidates(self) -> Iterator[str]:
        tried = {self._baseline.digest: self._baseline.folder} if self._baseline else {}
        for candidate in self._candidates:
            yield printable(str(candidate.folder))
            if self._skips_repeats and (same := tried.get(candidate.digest)):
                yield printable(f"  the same files as {same}, so there is nothing new to run")
                continue
            tried[candidate.digest] = candidate.folder
            with self._runner.run(candidate.copy, self._plan.open_folder, self._signed_plan.seed) as run:
                yield from self._judge(run)

    def _judge(self, run: LocalRun) -> Iterator[str]:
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

    def _measure(self, baseline: _Method, made: list[Scores], count: int) -> Iterator[str]:
        """Run the baseline under fresh seeds, until with the runs already `made` there are `count`."""
        runs = list(made)
        yield printable(
            f"{baseline.folder} as the baseline, in {max(count, len(runs))} runs under different seeds"
        )
        while len(runs) < count:
            with self._runner.run(baseline.copy, self._plan.open_folder, seed := fresh_seed()) as run:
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
        elif self._baseline:
            yield "The opening's checks that could be made here have passed."

    def warnings(self) -> Iterator[str]:
        """Warnings about what, in the plan and its runs, would waste the real climb's signature."""
        yield from gauge_warnings(self._signed_plan, self._scored)
        yield from self._warnings
        yield from flaws(self._signed_plan)
        if self._plan.open_folder and self._plan.sealed_folder:
            yield from shared_group_warnings(self._plan.open_folder, self._plan.sealed_folder)
        # Only a warning, because `climb plan` accepts this plan on a set that the admin has stored as public.
        written = self._plan.written
        if not written.public and (conflict := written.conflict_with_private_data()):
            yield f"`climb start` would refuse this plan: {conflict}"
