"""What scorers printed. It is kept in `state/`, because it can hold labels."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from appliance.admin.datasets import read_plan
from appliance.climb import earlier
from appliance.climb.scoring import FAULT_FILE, RESULT_FILE
from appliance.core.codes import LOST, NOT_OPENED, ApplianceError, Code
from appliance.core.verdict import Admission, Verdict
from appliance.home import guarded
from appliance.home.layout import Home
from appliance.home.records import read_record

# A run that has no `run_for` on record kept this file if it was scored, and no file for a fault.
_SCORES_FILE = "scores.json"


@dataclass(frozen=True)
class Scoring:
    """One scored run. `owner` is the opening, attempt or closing that it was made for, or is."""

    admission: Admission
    owner: Admission
    # None while it is under way.
    verdict: Verdict | None
    # How many of its owner's runs had ended before it, leaving out those that the appliance lost.
    position: int = 0

    @property
    def id(self) -> str:
        return self.admission.job_id

    @property
    def did_not_open(self) -> bool:
        return self.admission.job_kind == "climb" and bool(self.verdict and self.verdict.code in NOT_OPENED)


@dataclass(frozen=True)
class Stream:
    label: str
    path: Path
    size: int


def _scorings(home: Home, climb_id: str) -> list[Scoring]:
    """A climb's opening, attempts, closing and comparison runs, in the order they were admitted."""
    admissions: dict[str, Admission] = {}
    verdicts: dict[str | None, Verdict] = {}
    for name in guarded.names(home, home.climb(climb_id)):
        if name[0].isdigit():
            record = read_record(guarded.read(home, home.climb(climb_id) / name))
            if isinstance(record, Admission):
                admissions[record.job_id] = record
            elif isinstance(record, Verdict) and record.admission_index is not None:
                verdicts[record.job_id] = record
    found, ended = [], Counter[str]()
    for job_id, admission in admissions.items():
        verdict = verdicts.get(job_id)
        if admission.job_kind != "run":
            found.append(Scoring(admission, admission, verdict))
        elif verdict and (owner := earlier.run_for(admission, verdict)) and owner in admissions:
            found.append(Scoring(admission, admissions[owner], verdict, ended[owner]))
            ended[owner] += verdict.code is Code.COMPARISON_RUN_ENDED
    return found


def _has_failed(home: Home, scoring: Scoring) -> bool:
    """A comparison's run does not publish that, so its files tell."""
    if scoring.admission.job_kind != "run":
        return scoring.verdict is not None and scoring.verdict.code is Code.SCORER_FAILED
    kept = guarded.names(home, home.scoring / scoring.id)
    return FAULT_FILE in kept if scoring.admission.run_for else bool(kept) and _SCORES_FILE not in kept


def find_scorings(home: Home, job_id: str) -> list[Scoring]:
    """One run; an attempt or a closing, with those of its runs that failed; or a climb's latest failure.

    That of a climb that did not open is its opening, with the run that failed.
    """
    try:
        admission = Admission.read(guarded.read(home, home.job(job_id).admission))
        if not admission.climb_id:
            raise ApplianceError(f"{job_id} is no part of a climb; `appliance logs` shows what a job printed")
        every = _scorings(home, admission.climb_id)
    except FileNotFoundError:
        raise ApplianceError(
            f"nothing has run as {job_id}; `appliance climb show` lists attempts, and `appliance log` says "
            "why a plan was refused"
        ) from None
    except ValueError:
        raise ApplianceError(f"a record of {job_id} is damaged; a worker publishes it again") from None
    if admission.job_kind == "climb" and not any(each.did_not_open for each in every):
        if failed := next((each for each in reversed(every) if _has_failed(home, each)), None):
            return [failed]
        raise ApplianceError(f"no failed scoring of {job_id} is kept; give an attempt's id to read any other")
    if found := [
        each
        for each in every
        if each.id == job_id or (each.owner.job_id == job_id and _has_failed(home, each))
    ]:
        return found
    raise ApplianceError(f"{job_id} is still running")


def is_sealed(home: Home, scoring: Scoring) -> bool:
    """Whether it may have seen a sealed set: any run of a closing, and the last of an opening."""
    owner = scoring.owner
    if owner.job_kind == "candidate":
        return False
    with suppress(FileNotFoundError, ValueError):
        signed_plan = read_plan(home, home.job(owner.climb_id or owner.route).input)
        is_on_open_set = owner.job_kind == "climb" and scoring.position < (signed_plan.rematch or 1)
        return bool(signed_plan.sealed and signed_plan.sealed.dataset) and not is_on_open_set
    return True


def streams(home: Home, scoring: Scoring) -> Iterator[Stream]:
    """Those that are kept, empty or not. In a comparison the method's are private too, and come along."""
    for name in guarded.names(home, folder := home.scoring / scoring.id):
        if name.startswith(".") or name in (FAULT_FILE, _SCORES_FILE):
            continue
        run = name.removesuffix("-candidate")
        who = "scorer" if run == name else "candidate"
        # A closing under a version 1 plan has several runs in its one folder.
        prefix = "" if run in ("open", "run") else f"{run} "
        for part in ("stderr", "stdout", RESULT_FILE):
            with suppress(FileNotFoundError):
                size = guarded.status(home, folder / name / part).st_size
                yield Stream(f"{prefix}{who} {Path(part).name}", folder / name / part, size)
    with suppress(FileNotFoundError):
        yield Stream("fault", folder / FAULT_FILE, guarded.status(home, folder / FAULT_FILE).st_size)


def kept_streams(home: Home, job_id: str, *, sealed: bool) -> list[tuple[Scoring, list[Stream]]]:
    """`find_scorings`, each with its streams. Those of a run on a sealed set are refused unless `sealed`."""
    kept = [(scoring, list(streams(home, scoring))) for scoring in find_scorings(home, job_id)]
    if not any(found or scoring.did_not_open for scoring, found in kept):
        raise ApplianceError(f"{kept[0][0].id} has nothing to show: {why_none_kept(home, kept[0][0])}")
    if not sealed and any(found and is_sealed(home, scoring) for scoring, found in kept):
        raise ApplianceError(
            "that run was on the sealed set, and its messages can show sealed items and labels. Add --sealed "
            "to read them; the set is then no longer sealed from you"
        )
    return kept


def why_none_kept(home: Home, scoring: Scoring) -> str:
    """For a scoring that has no streams."""
    verdict, owner = scoring.verdict, scoring.owner
    if verdict is None:
        return "its scorer has not started yet"
    if scoring.id == owner.job_id and owner.job_kind == "close":
        return "any runs that it made have ids of their own, which `appliance log --all` lists"
    if scoring.id == owner.job_id and verdict.code not in (Code.EXECUTION_COMPLETED, Code.SCORER_FAILED):
        return f"no scorer ran; `appliance logs {scoring.id} --stderr` shows what the candidate printed"
    if verdict.code in LOST:
        return "the run was lost to a fault"
    if home.climb_attestation(owner.climb_id or owner.route).exists():
        return "its messages have been pruned"
    return "its messages are missing from state/scoring"
