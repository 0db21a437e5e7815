"""One scored run on one's own engine, and what its two programs said."""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from appliance.climb.comparison import SEED_LIMIT
from appliance.climb.scoring import (
    DATA_FOLDERS,
    MAX_SCORER_BYTES,
    RESULT_FILE,
    Role,
    ScoredRun,
    run_and_score,
)
from appliance.climb.signed_plan import SignedPlan, stdin_for
from appliance.core.codes import LOST, ApplianceError, Code
from appliance.core.route import Manifest
from appliance.core.text import printable
from appliance.experiment.render.tables import quoted
from appliance.home.bounded import read_bounded
from appliance.sandbox.backend import Backend
from appliance.sandbox.policy import data_places
from appliance.sandbox.rehearsal import rehearse
from appliance.sandbox.work import Outcome

_SHOWN_BYTES = 64 << 10
_HEAD_FILES, _HEAD_LINES, _HEAD_BYTES = 3, 4, 400


def fresh_seed() -> int:
    return secrets.randbelow(SEED_LIMIT)


def _stream(label: str, path: Path) -> Iterator[str]:
    """The end of a stream, quoted."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        if skipped := file.seek(max(0, path.stat().st_size - _SHOWN_BYTES)):
            yield f"  ({skipped} earlier bytes are left out)"
        yield from quoted(label, file.read(_SHOWN_BYTES).decode(errors="backslashreplace"))


def _heads(label: str, folder: Path) -> Iterator[str]:
    """The first lines of the first few files."""
    for path in sorted(path for path in folder.rglob("*") if path.is_file())[:_HEAD_FILES]:
        name = printable(f"{label}/{path.relative_to(folder).as_posix()}")
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if b"\0" in head or not head.strip():
            yield f"  {name} is {'not text' if head.strip() else 'empty'}"
        else:
            lines = head.decode("utf-8-sig", "backslashreplace").splitlines()
            yield from quoted(name, "\n".join([line for line in lines if line][:_HEAD_LINES]))


@dataclass(frozen=True)
class LocalRun:
    """One scored run. `results` has the method's streams and `output/`, and `marks` has the scorer's."""

    scored: ScoredRun[Outcome]
    results: Path
    marks: Path
    labels: Path | None

    @property
    def failure(self) -> str:
        """Why it has no scores, with the scorer's own ending, which the appliance would keep private."""
        scorer = self.scored.scorer
        if scorer and scorer.code is not Code.EXECUTION_COMPLETED:
            return f"{self.scored.code}: {scorer.code}: {scorer.detail}"
        return f"{self.scored.code}: {self.scored.detail}"

    def messages(self, method: str | None) -> Iterator[str]:
        """What the method, under this name, and the scorer printed. Readable gauges are left out."""
        if method:
            yield from _stream(method, self.results / "stdout")
            yield from _stream(method, self.results / "stderr")
        yield from _stream("scorer", self.marks / "stderr")
        if not self.scored.scores or (self.marks / RESULT_FILE).is_file():
            yield from _stream("scorer's stdout", self.marks / "stdout")
        if not self.scored.scores:
            yield from _stream(f"scorer's /{RESULT_FILE}", self.marks / RESULT_FILE)

    def answers_and_labels(self) -> Iterator[str]:
        """The first lines of the answers and the labels, where a wrong column or spelling shows."""
        if not self.scored.scorer:
            return
        if answers := list(_heads("answers", self.results / "output")):
            yield "  The scorer was given files that begin like this:"
        yield from answers or ["  Nothing was written to /output, so the scorer had no answers."]
        if self.labels:
            yield from _heads("labels", self.labels)


@dataclass(frozen=True)
class Runner:
    """Makes scored runs with one plan's routes and scorer."""

    backend: Backend
    routes: dict[Role, Manifest]
    signed: SignedPlan
    scorer: Path
    # Has a folder for each of the routes' own data sets that is to be seen.
    route_data: Path | None = None

    def _own_data(self, role: Role) -> dict[str, Path]:
        if not self.route_data:
            return {}
        places = data_places(self.routes[role], in_climb=True)
        return {place: self.route_data / pin.name for place, pin in places.items()}

    @contextmanager
    def run(self, method: Path | LocalRun, dataset: Path | None, seed: int) -> Iterator[LocalRun]:
        """Run a method and score it, or score an earlier run's answer again. Its files last for the block."""
        parts = DATA_FOLDERS.items()
        data = {role: dataset / part for role, part in parts if dataset and (dataset / part).is_dir()}
        with tempfile.TemporaryDirectory(prefix="appliance-climb-") as name:
            results = method.results if isinstance(method, LocalRun) else Path(name, "candidate")
            marks = Path(name, "scorer")

            def run_role(role: Role) -> Outcome:
                route, text, seen = self.routes[role], stdin_for(seed), self._own_data(role)
                if role in data:
                    seen["/data"] = data[role]
                if role == "scorer":
                    answers = results / "output"
                    return rehearse(
                        self.backend, route, marks, files=self.scorer, text=text, data=seen, answers=answers
                    )
                if isinstance(method, LocalRun):
                    return Outcome(Code.EXECUTION_COMPLETED, "its answer was stored")
                return rehearse(self.backend, route, results, files=method, text=text, data=seen)

            def read(path: str) -> bytes | None:
                return read_bounded(marks / path, MAX_SCORER_BYTES) if (marks / path).is_file() else None

            scored = run_and_score(self.signed, self.signed.plan, run_role, read)
            if scored.code in LOST:
                raise ApplianceError(f"a run was lost to a fault of the engine: {scored.detail}")
            yield LocalRun(scored, results, marks, data.get("scorer"))
