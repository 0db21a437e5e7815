"""A climb's two sandboxes and its gate, on one's own engine and files, with no appliance or record."""

import secrets
import tempfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from appliance.client.selection import select
from appliance.climb.comparison import LEVEL
from appliance.climb.description import flaws
from appliance.climb.exact import verify_answer
from appliance.climb.gate import judge
from appliance.climb.plan import WALL_SECONDS
from appliance.climb.protocol import RUNS, Protocol, stdin_for
from appliance.climb.rematch import rule
from appliance.climb.scores import Scores
from appliance.climb.scoring import (
    DATA_FOLDERS,
    MAX_SCORER_BYTES,
    RESULT_FILE,
    Role,
    ScoredRun,
    run_and_score,
)
from appliance.core.canonical import digest_value
from appliance.core.codes import ApplianceError, Code
from appliance.core.job import digest_files
from appliance.core.route import DatasetPin, Manifest
from appliance.core.text import printable
from appliance.experiment.planfile import PlanFile, find_folder
from appliance.experiment.reach import (
    ASSUMPTIONS,
    NEVER_VARIED,
    Reach,
    confirmable,
    estimate,
    is_steady,
    needs_chance,
    spread_warnings,
)
from appliance.experiment.summary import quoted, table
from appliance.experiment.wording import ALL_DIGITS, digits_in, figure
from appliance.home.tree import read_regular
from appliance.sandbox.engine import Engine
from appliance.sandbox.rehearsal import rehearse
from appliance.sandbox.runner import Outcome

_SHOWN_BYTES = 64 << 10
_ERROR_BYTES = 500


def _default_candidates(path: Path, written: PlanFile) -> list[Path]:
    """The baseline and the candidates that the plan gives as folders; for an open plan, `candidate/` too."""
    folders = [find_folder(path, field, at) for field, at in written.folders.items() if field != "scorer"]
    if not written.candidates and (path.parent / "candidate").is_dir():
        folders.append(path.parent / "candidate")
    if not folders:
        raise ValueError("it names no candidate's folder, so give one after it")
    return list(dict.fromkeys(folders))


def _unsigned(written: PlanFile) -> Protocol:
    """The plan as `climb plan` would check it, but open to any candidate and with digests of mere names."""
    return written.model_copy(update={"candidates": [], "open_candidates": True}).to_protocol(
        datetime.now(UTC),
        lambda field, name, is_sealed: DatasetPin(name=name, digest=digest_value(name)),
        lambda field, place: digest_value(place),
    )


def _data_folders(path: Path, protocol: Protocol, given: Path | None) -> dict[Role, Path]:
    """What each role sees at /data. An exact problem needs only one of the folders, or no data set."""
    if not (protocol.dataset or given):
        return {}
    dataset = given or path.parent / "dataset"
    found = {role: dataset / part for role, part in DATA_FOLDERS.items() if (dataset / part).is_dir()}
    if len(found) < (1 if protocol.exact else 2):
        raise ApplianceError(f"{dataset} needs the folders inputs/ and labels/; see --dataset")
    return found


def _messages(label: str, stream: Path) -> Iterator[str]:
    data = read_regular(stream, _SHOWN_BYTES) if stream.is_file() else b""
    yield from quoted(label, data[:_SHOWN_BYTES].decode(errors="backslashreplace"))
    if len(data) > _SHOWN_BYTES:
        yield f"  (cut at {_SHOWN_BYTES} bytes)"


def _copy_as_sent(folder: Path, target: Path) -> Generator[str, None, str]:
    """Yields what to show of the files that are left out, and returns the digest of the rest."""
    selection = select(folder)
    yield from map(printable, selection.notes(str(folder)))
    return digest_files(selection.snapshot(target))


def _fresh_seed() -> int:
    return secrets.randbelow(1 << 31)


@dataclass(frozen=True)
class _Bench:
    """All that a scored run needs but the method and the seed."""

    engine: Engine
    routes: dict[Role, Manifest]
    protocol: Protocol
    scorer: Path
    data: dict[Role, Path]

    def run(self, method: Path | None, seed: int, results: Path, marks: Path) -> ScoredRun[Outcome]:
        """The method writes to `results`, and the scorer to `marks`. With no method, only the scorer runs."""

        def run(role: Role) -> Outcome:
            route, text, data = self.routes[role], stdin_for(seed), self.data.get(role)
            if role == "scorer":
                answers = results / "output"
                return rehearse(
                    self.engine, route, marks, files=self.scorer, text=text, data=data, answers=answers
                )
            if method is None:
                return Outcome(Code.EXECUTION_COMPLETED, "its answer was stored")
            return rehearse(self.engine, route, results, files=method, text=text, data=data)

        def read(path: str) -> bytes | None:
            return read_regular(marks / path, MAX_SCORER_BYTES) if (marks / path).is_file() else None

        return run_and_score(self.protocol, self.protocol.plan, run, read)

    def score(
        self, method: Path | None, seed: int, results: Path, *, quietly: bool = False
    ) -> Generator[str, None, Scores | None]:
        """Yields what to show, and returns the scores. With no method, scores the answer in `results`."""
        with tempfile.TemporaryDirectory(prefix="appliance-scorer-") as name:
            marks = Path(name, "scorer")
            scored = self.run(method, seed, results, marks)
            if scored.scores and quietly:
                return scored.scores
            if method:
                yield from _messages("candidate", results / "stdout")
                yield from _messages("candidate", results / "stderr")
            yield from _messages("scorer", marks / "stderr")
            if not scored.scores or (marks / RESULT_FILE).is_file():
                yield from _messages("scorer's stdout", marks / "stdout")
            if scored.scores:
                return scored.scores
            yield from _messages(f"scorer's /{RESULT_FILE}", marks / RESULT_FILE)
        detail = scored.detail
        if scored.scorer and scored.scorer.code is not Code.EXECUTION_COMPLETED:
            detail = f"{scored.scorer.code}: {scored.scorer.detail}"
        what = f"the run with seed {seed} failed" if quietly else "error attempt"
        yield printable(f"  {what}, {scored.code}: {detail}")
        return None


def sealed_fault(
    engine: Engine,
    routes: dict[Role, Manifest],
    protocol: Protocol,
    scorer: Path,
    baseline: Path,
    sealed: Path,
) -> str | None:
    """Why the baseline cannot be scored on the folder `sealed`, if it cannot. Raises if nothing could run.

    A sealed score would steer the search, so of all that the runs print, only a failed scorer's last line is
    given.
    """
    data = {role: sealed / part for role, part in DATA_FOLDERS.items()}
    if not all(folder.is_dir() for folder in data.values()):
        return "it needs the folders inputs/ and labels/"
    with tempfile.TemporaryDirectory(prefix="appliance-sealed-") as name:
        bench, marks = _Bench(engine, routes, protocol, scorer, data), Path(name, "scorer")
        scored = bench.run(baseline, _fresh_seed(), Path(name, "candidate"), marks)
        if scored.code in (Code.EXECUTION_INDETERMINATE, Code.ROUTE_CHANGED_AFTER_AUTHORIZATION):
            raise ApplianceError(scored.detail)
        if not scored.scorer:
            return f"the baseline failed, {scored.code}: {scored.detail}"
        if scored.scorer.code is not Code.EXECUTION_COMPLETED:
            stderr = marks / "stderr"
            said = read_regular(stderr, MAX_SCORER_BYTES) if stderr.is_file() else b""
            last = said.strip().rpartition(b"\n")[2][:_ERROR_BYTES].decode(errors="backslashreplace")
            return f"the scorer failed ({scored.scorer.detail})" + (f": {last}" if last else "")
    if not scored.scores:
        return scored.detail
    if missing := [name for name in protocol.plan.names if name not in scored.scores.gauges]:
        return f"the scorer gave no finite number for {', '.join(missing)}"
    return None


class Rehearsal:
    """Checks the plan and the folders when it is made, before any engine is needed."""

    def __init__(
        self, path: Path, dataset: Path | None, candidates: list[Path], sealed: Path | None = None
    ) -> None:
        try:
            written = PlanFile.load(path)
            self._protocol = _unsigned(written)
            self._scorer = find_folder(path, "scorer", written.scorer)
            self._candidates = candidates or _default_candidates(path, written)
        except ValueError as error:
            raise ApplianceError(f"{path}: {error}") from None
        self._skips_repeats = not candidates
        self._data = _data_folders(path, self._protocol, dataset)
        self._baseline = self._candidates[0]
        self._sealed: Path | None = None
        if written.sealed and (path.parent / written.sealed.baseline).is_dir():
            self._baseline = path.parent / written.sealed.baseline
            if sealed or (path.parent / "sealed").is_dir():
                self._sealed = sealed or path.parent / "sealed"
        elif sealed:
            raise ApplianceError(f"{path}: sealed.baseline: it must name a folder for --sealed to be checked")
        # What would be sent of each folder is what is run.
        self._copies: dict[Path, Path] = {}
        self._digests: dict[Path, str] = {}
        self._scored: dict[Path, Scores | None] = {}
        self._best: float | None = None
        self._warnings: list[str] = []
        self.errors = 0

    def run(self, engine: Engine, route: Manifest, scorer_route: Manifest, runs: int) -> Iterator[str]:
        """Rehearse each candidate, then the baseline until it has had `runs` runs. Yields what to show."""
        routes: dict[Role, Manifest] = {"candidate": route, "scorer": scorer_route}
        with tempfile.TemporaryDirectory(prefix="appliance-sent-") as name:
            for folder in dict.fromkeys([self._scorer, *self._candidates, self._baseline]):
                self._copies[folder] = Path(name, str(len(self._copies)))
                self._digests[folder] = yield from _copy_as_sent(folder, self._copies[folder])
            bench = _Bench(engine, routes, self._protocol, self._copies[self._scorer], self._data)
            yield from self._rehearse(bench, runs)

    def _rehearse(self, bench: _Bench, runs: int) -> Iterator[str]:
        tried: dict[str, Path] = {}
        for candidate in self._candidates:
            yield printable(str(candidate))
            if self._skips_repeats:
                first = tried.setdefault(self._digests[candidate], candidate)
                if first != candidate:
                    yield printable(f"  the same files as {first}, so there is nothing new to run")
                    continue
            with tempfile.TemporaryDirectory(prefix="appliance-climb-") as name:
                yield from self._attempt(bench, candidate, Path(name, "candidate"))
        if runs > 1 and not self._protocol.exact:
            yield from self._measure(bench, runs)
        if self._sealed:
            yield printable(f"{self._sealed} as the sealed set, with no score shown")
            baseline = self._copies[self._baseline]
            fault = sealed_fault(
                bench.engine, bench.routes, self._protocol, bench.scorer, baseline, self._sealed
            )
            if fault:
                self.errors += 1
            yield printable(f"  failed: {fault}" if fault else "  passed: the baseline runs, and is scored")

    def _attempt(self, bench: _Bench, candidate: Path, results: Path) -> Iterator[str]:
        protocol, plan = self._protocol, self._protocol.plan
        scores = yield from bench.score(self._copies[candidate], protocol.seed, results)
        self._scored[candidate.resolve()] = scores
        if not scores:
            self.errors += 1
            return
        judged = judge(plan, scores.gauges)
        ruling = rule(protocol, scores.gauges, self._best, was_rounded=scores.was_rounded)
        self._best, digits = ruling.decision.best, digits_in(*scores.gauges.values())
        yield from quoted("feedback", scores.message or "")
        shares = {name: figure(judged.shares.get(name), digits=digits) for name in plan.gauges}
        rows = [
            (name, figure(scores.gauges.get(name), digits=ALL_DIGITS), shares.get(name, "(guard)"))
            for name in plan.names
        ]
        yield from table([("gauge", "value", "share"), *rows])
        if ruling.decision.accepted:
            fate = "accepted, if it won its rematch" if protocol.rematch else "accepted"
        else:
            fate = f"rejected ({ruling.reason})" if judged.gate == "TRUE" else "rejected"
        score = figure(judged.score, digits=digits)
        yield f"  gate {judged.gate} ({judged.reason}), score {score}: would be {fate}"
        if protocol.exact and ruling.decision.accepted:
            yield from self._verify(bench, scores, results)

    def _verify(self, bench: _Bench, scores: Scores, results: Path) -> Iterator[str]:
        if not (again := (yield from bench.score(None, _fresh_seed(), results, quietly=True))):
            self.errors += 1
            return
        found = verify_answer(scores.gauges, again.gauges)
        yield f"  as the winner it would be {found.result}"
        if found.result != "VERIFIED":
            self._warnings.append(f"{found.reason}; an exact problem's scorer must not vary")

    def _measure(self, bench: _Bench, count: int) -> Iterator[str]:
        """Run the baseline under fresh seeds. Its run as a candidate, if it had one, counts as the first."""
        runs = []
        if self._baseline.resolve() in self._scored:
            if not (first := self._scored[self._baseline.resolve()]):
                return
            runs.append(first)
        yield printable(f"{self._baseline} as the baseline, in {count} runs under different seeds")
        while len(runs) < count:
            with tempfile.TemporaryDirectory(prefix="appliance-climb-") as name:
                results = Path(name, "candidate")
                scores = yield from bench.score(
                    self._copies[self._baseline], _fresh_seed(), results, quietly=True
                )
            if not scores:
                self.errors += 1
                self._warnings.append("the baseline failed in a run, and one failed run fails a comparison")
                return
            runs.append(scores)
        yield from self._reach(runs)

    def _reach(self, runs: list[Scores]) -> Iterator[str]:
        protocol, sealed = self._protocol, self._protocol.sealed
        pairs, level = (protocol.runs, sealed.level) if sealed else (RUNS, LEVEL)
        found: dict[str, Reach] = {}
        for name in protocol.plan.gauges:
            try:
                found[name] = estimate(name, runs, pairs, level)
            except ValueError as error:
                if sealed and name in sealed.confirm_gauges:
                    self._warnings.append(f"{name} could confirm nothing: {error}")
        if not found:
            return
        heading = "gauge", "mean", "deviation between runs", "items", "could confirm"
        rows = [
            (
                name,
                figure(reach.mean),
                figure(reach.deviation, digits=3) if reach.varies else "never varied",
                str(reach.items or "-"),
                confirmable(name, reach, level),
            )
            for name, reach in found.items()
        ]
        yield from table([heading, *rows])
        if not sealed:
            yield "  The plan has no sealed set, so it can confirm nothing. This is what one would allow."
        yield f"  With runs = {pairs} and level = {level:g}. {ASSUMPTIONS}"
        if sealed or protocol.rematch:
            self._warnings += spread_warnings(protocol, found)
            if is_steady(found) and not needs_chance(protocol, found):
                yield f"  Note: {NEVER_VARIED}."

    def warnings(self) -> Iterator[str]:
        """What, in the plan and the runs so far, would make the real climb a waste of its signature."""
        plan, sealed = self._protocol.plan, self._protocol.sealed
        scored = [scores for scores in self._scored.values() if scores]
        shares = [judge(plan, scores.gauges).shares for scores in scored]
        for name, gauge in plan.gauges.items():
            seen, stuck = {each[name] for each in shares if name in each}, f"the share of {name} is stuck at"
            if seen == {0}:
                yield f"{stuck} 0, so the gate is ZERO; is its floor, {gauge.floor:g}, right?"
            elif seen == {1} and not gauge.beyond_target:
                yield (
                    f"{stuck} 1, so no gain in it can count; is its target, {gauge.target:g}, right, or "
                    "should it have beyond_target = true?"
                )
        for name in plan.names if scored else ():
            if not any(name in scores.gauges for scores in scored):
                yield f"the scorer gave no finite number for {name}, so the gate abstains"
        for name in sealed.confirm_gauges if sealed else ():
            if name != WALL_SECONDS and any(name in one.gauges and name not in one.items for one in scored):
                yield f"the scorer gives {name} as one number, so the luck of the items cannot be allowed for"
        yield from self._warnings
        yield from flaws(self._protocol)
