"""One scored run: the candidate in a fresh sandbox, then the scorer in another. The caller brings those."""

import json
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from appliance.climb.numbers import rounded, written
from appliance.climb.plan import WALL_SECONDS, Plan
from appliance.climb.scores import Scores, gather
from appliance.climb.signed_plan import Terms
from appliance.core.codes import LOST, Code

Role = Literal["candidate", "scorer"]
# The part of a data set that each sees at /data.
DATA_FOLDERS: dict[Role, str] = {"candidate": "inputs", "scorer": "labels"}

MAX_SCORER_BYTES = 16 << 20
MAX_MESSAGE_BYTES = 4096
RESULT_FILE = "output/gauges.json"
# Beside the messages of a comparison's run that failed: why it did.
FAULT_FILE = "fault"

_TOO_LONG = f"the scorer printed more than {MAX_SCORER_BYTES} bytes"
_NOT_THE_SCORERS = (
    *LOST,
    Code.EXECUTION_CANCELLED,
    Code.ROUTE_CHANGED_AFTER_AUTHORIZATION,
)


class Ended(typing.Protocol):
    """How a sandbox's run ended."""

    @property
    def code(self) -> Code: ...
    @property
    def detail(self) -> str: ...
    @property
    def wall_seconds(self) -> float | None: ...


E = TypeVar("E", bound=Ended)


@dataclass(frozen=True)
class ScoredRun(Generic[E]):
    """`code` and `detail` may be published: they hold nothing that the scorer said or chose."""

    candidate: E
    scorer: E | None
    code: Code
    detail: str
    scores: Scores | None = None


def run_and_score(
    terms: Terms, plan: Plan, run: Callable[[Role], E], read: Callable[[str], bytes | None]
) -> ScoredRun[E]:
    """`run` runs one role, giving the scorer the candidate's files.

    `read` gives one of the scorer's outputs, or raises ValueError if that is over `MAX_SCORER_BYTES`.
    """
    candidate = run("candidate")
    if candidate.code is not Code.EXECUTION_COMPLETED:
        return ScoredRun(candidate, None, candidate.code, candidate.detail)
    scorer = run("scorer")
    if scorer.code in _NOT_THE_SCORERS:
        return ScoredRun(candidate, scorer, scorer.code, "the scorer's run did not finish")
    if scorer.code is not Code.EXECUTION_COMPLETED:
        return ScoredRun(
            candidate, scorer, Code.SCORER_FAILED, "the scorer did not exit with 0 within its limits"
        )
    try:
        scores = read_scores(terms, plan, _reported(read), candidate.wall_seconds or 0.0)
    except ValueError as error:
        return ScoredRun(candidate, scorer, Code.SCORER_FAILED, str(error))
    return ScoredRun(candidate, scorer, candidate.code, candidate.detail, scores)


def _reported(read: Callable[[str], bytes | None]) -> bytes:
    """The scorer's stdout, or its result file. Never one of two: a candidate might have steered it."""
    try:
        if (written_out := read(RESULT_FILE)) is None:
            return read("stdout") or b""
    except ValueError:
        raise ValueError(_TOO_LONG) from None
    try:
        _parse(read("stdout") or b"", feedback=True)
    except ValueError:
        return written_out
    raise ValueError(f"the scorer gave its gauges both on stdout and in /{RESULT_FILE}; give them once")


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError
    return found


def _parse(data: bytes, *, feedback: bool) -> dict[str, Any]:
    if len(data) > MAX_SCORER_BYTES:
        raise ValueError(_TOO_LONG)
    try:
        value = json.loads(data.decode("utf-8-sig"), object_pairs_hook=_once_each)
    except (ValueError, RecursionError):
        raise ValueError(
            "the scorer's result is not one JSON value with each key once; print the rest to stderr, or "
            f"write the result to /{RESULT_FILE}"
        ) from None
    if isinstance(value, dict) and "message" in value and not feedback:
        raise ValueError('the scorer may give a "message" only if the plan says feedback = true')
    if not (
        isinstance(value, dict)
        and value.keys() <= {"gauges", "message"}
        and isinstance(value.get("gauges"), dict)
        and isinstance(value.get("message", ""), str)
    ):
        raise ValueError('the scorer\'s result should be {"gauges": {NAME: VALUE}} and nothing more')
    return value


def read_scores(terms: Terms, plan: Plan, data: bytes, wall_seconds: float) -> Scores:
    """What a scorer reported, with the aggregates rounded as they are published and decided on.

    NaN, infinity, null and an empty list leave a gauge out, so that the gate abstains: a candidate can cause
    them. Anything else amiss raises ValueError, whose message is safe to publish: it quotes nothing.
    """
    result = _parse(data, feedback=terms.feedback)
    reported = result["gauges"] | {WALL_SECONDS: float(wall_seconds)}
    for name in plan.names:
        value = reported.get(name)
        kinds = set(map(type, value)) - {bool} if isinstance(value, list) else {type(value)}
        if not kinds <= {int, float, type(None)}:
            raise ValueError(f"the scorer gave {name} as something other than a number or a list of numbers")
    scores = gather(plan, reported)
    gauges = {name: rounded(written(value), terms.digits) for name, value in scores.gauges.items()}
    # Cut and not refused, since a candidate may be able to make it long.
    message = result.get("message", "").encode(errors="replace")[:MAX_MESSAGE_BYTES].decode(errors="ignore")
    was_rounded = any(gauges.get(name) != scores.gauges.get(name) for name in plan.gauges)
    return Scores(gauges, scores.items, was_rounded, message or None)
