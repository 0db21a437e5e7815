"""The evaluator, and its ready form for each optimiser."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from appliance.client import ApplianceError, Client, Refusal, Selection, connect
from appliance.client.selection import check_candidate
from appliance.client.transfer import safe_parts
from appliance.core.text import printable
from appliance.evaluators.candidate import Candidate, Files, assemble
from appliance.evaluators.delivery import Delivery, log
from appliance.evaluators.evaluation import Evaluation
from appliance.experiment.results.recorded import require_climb

if TYPE_CHECKING:
    from optuna import Trial

# By default OpenEvolve gives up on an evaluation after 300 seconds, and scores it 0. This comes first.
OPENEVOLVE_SECONDS = 270


class SearchStopped(BaseException):
    """A ready form cannot go on, as when the budget is spent. `code` is the refusal's, if there was one.

    Like `KeyboardInterrupt` it is no `Exception`: an optimiser may turn those into a score of 0, and go on.
    """

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class Evaluator:
    """Tries candidates in one climb. Threads may share it, and it survives a fork and pickling.

    A candidate's text or file becomes `filename`, among the fixed files of the folder `template`. A call
    waits for an unsigned plan, the checks of its baseline or a paused appliance, for at most `timeout`
    seconds if that is given. `home`, `url` and `token` are those of `connect`. A token from the environment
    is never pickled.
    """

    def __init__(
        self,
        climb_id: str,
        template: str | os.PathLike[str] | None = None,
        filename: str = "main.py",
        *,
        timeout: float | None = None,
        home: Path | str | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        if not (home or url):
            url = os.environ.get("APPLIANCE_URL")
            home = None if url else os.environ.get("APPLIANCE_HOME")
        self._climb_id, self._timeout = climb_id, timeout
        self._filename = "/".join(safe_parts(filename))
        self._template = Path(template).resolve() if template is not None else None
        self._place = Path(home).absolute() if home else None, url, token
        self._submitter = os.environ.get("APPLIANCE_SUBMITTER") or os.environ.get("USER", "")
        self._clients: dict[int, Client] = {}
        self._is_open = False
        self._said: set[str] = set()
        if self._template:
            check_candidate(self._choose(self._template, None))
        require_climb(self._client(), climb_id)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_clients": {}}

    def _client(self) -> Client:
        """This process's own: a forked one must not use its parent's connections."""
        pid = os.getpid()
        return self._clients.get(pid) or self._clients.setdefault(pid, connect(*self._place))

    def _choose(self, folder: Path, top: Path | None) -> Selection:
        """Logs what is left out, but each sentence only once in a search."""
        selection = self._client().select(folder, top=top)
        for sentence in selection.notes("the template" if folder == self._template else "a candidate"):
            if sentence not in self._said:
                self._said.add(sentence)
                log.warning("%s", printable(sentence))
        return selection

    def __call__(self, candidate: Candidate, note: str = "") -> Evaluation:
        """The record of an attempt on a source text, a `Path` to a file or folder, or a mapping of files.

        A candidate that fails has a `failure`. One that the climb refuses, unless as a repeat, raises that
        `Refusal`. After `TimedOut` the attempt goes on, and the same candidate gets its result.
        """
        return self._evaluate(candidate, note, self._timeout)

    def _evaluate(self, candidate: Candidate, note: str, timeout: float | None) -> Evaluation:
        with assemble(candidate, self._template, self._filename, self._choose) as files:
            delivery = Delivery(self._client(), self._climb_id, timeout)
            evaluation = delivery.run(files, note, self._submitter, is_open=self._is_open)
        self._is_open = True
        return evaluation

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        """No error says anything of the candidate, so none may reach an optimiser as its failure."""
        try:
            yield
        except Exception as error:
            code = error.code if isinstance(error, Refusal) else None
            raise SearchStopped(f"the search on {self._climb_id} stops: {error}", code) from error

    def for_openevolve(self, program_path: str, note: str = "") -> Any:
        """OpenEvolve's `evaluate`. The gauges are its metrics, and the feedback its artifacts."""
        with self._stopping():
            from openevolve.evaluation_result import EvaluationResult  # type: ignore[import-untyped]

            timeout = OPENEVOLVE_SECONDS if self._timeout is None else self._timeout
            found = self._evaluate(Path(program_path), note, timeout)
        score = 0.0 if found.failure else found.score
        return EvaluationResult(metrics=found.gauges | {"combined_score": score}, artifacts=found.feedback())

    def for_gepa(self, candidate: str | Files, note: str = "") -> tuple[float, dict[str, Any]]:
        """GEPA's `evaluator`. The gauges and the feedback are its side information."""
        with self._stopping():
            found = self({self._filename: candidate} if isinstance(candidate, str) else candidate, note)
        score = 0.0 if found.failure else found.score or 0.0
        return score, {"gauges": found.gauges, **found.feedback()}

    def for_optuna(self, trial: "Trial", candidate: Candidate, note: str | None = None) -> float:
        """An objective's value: the score, or NaN, which fails the trial. Its `user_attrs` get the rest."""
        from optuna.study import StudyDirection
        from optuna.trial import TrialState

        if note is None:
            # A stepped float comes as 0.15000000000000002.
            note = ", ".join(
                f"{name}={value:.15g}" if isinstance(value, float) else f"{name}={value}"
                for name, value in trial.params.items()
            )
        try:
            with self._stopping():
                if trial.study.directions != [StudyDirection.MAXIMIZE]:
                    raise ApplianceError('a higher score is better, so give the study direction="maximize"')
                found = self(candidate, note)
        except SearchStopped:
            trial.study.tell(trial, state=TrialState.FAIL)  # Or it would be running for ever.
            raise
        attributes = {"attempt_id": found.repeat_of or found.job_id, "gauges": found.gauges}
        for name, value in (attributes | found.feedback()).items():
            trial.set_user_attr(name, value)
        if found.failure:  # Optuna says only that NaN is not acceptable.
            log.warning(
                "trial %d failed as %s: %s", trial.number, attributes["attempt_id"], printable(found.failure)
            )
        return math.nan if found.failure or found.score is None else found.score
