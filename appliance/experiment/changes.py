"""What a climb's winner changed from the baseline, and what each accepted attempt changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from appliance.client import Client
from appliance.climb.protocol import files_under
from appliance.climb.records import AttemptVerdict
from appliance.core.job import File, digest_files
from appliance.experiment.diffs import Allowance, Line, diff_lines, lines_of
from appliance.experiment.overview import Overview
from appliance.experiment.recorded import Unreadable, recorded_input, recorded_job
from appliance.experiment.wording import label

MAX_FILE_BYTES = 256 << 10
MAX_STEPS = 100
# Of one diff, the winner's and then a step's: the files that are listed, and the lines that are shown.
WINNER_LIMITS, STEP_LIMITS = (20, 600), (8, 80)
# Of the whole report. Over HTTP each is up to two requests.
MAX_COMPARED_FILES = 150
# Of the whole report too, counting both sides: a diff's cost grows with them, however little of it is shown.
MAX_COMPARED_LINES = 200_000


@dataclass(frozen=True)
class FileChange:
    """`remark` says why there are no `lines`. `added` and `removed` count those that are left out too."""

    path: str
    status: str
    remark: str = ""
    lines: list[Line] = field(default_factory=list)
    lines_left_out: int = 0
    added: int = 0
    removed: int = 0


@dataclass(frozen=True)
class Diff:
    """`against` names the older side. `fault` says why nothing could be compared."""

    against: str
    files: list[FileChange] = field(default_factory=list)
    files_left_out: int = 0
    fault: str = ""


@dataclass(frozen=True)
class Changes:
    """`winner` is None if the winner is the baseline. `steps` are by the accepted attempt's number."""

    baseline: str = ""
    winner: Diff | None = None
    steps: Mapping[int | None, Diff] = field(default_factory=dict)


@dataclass(frozen=True)
class _Method:
    """Where a method's files are: in `folder` of a job's input, or in all of it."""

    name: str
    digest: str
    job_id: str
    job_digest: str | None
    folder: str = ""


def _method_of(attempt: AttemptVerdict) -> _Method:
    assert attempt.digests and attempt.job_id
    return _Method(label(attempt.attempt), attempt.digests.method, attempt.job_id, attempt.job_digest)


class _Comparer:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._listed: dict[_Method, dict[str, File]] = {}
        # By digest, so that a pruned file still shows if the winner or the plan has the same bytes.
        self._contents: dict[str, bytes] = {}
        self._files_left, self._lines_left = MAX_COMPARED_FILES, MAX_COMPARED_LINES
        self._allowance = Allowance()

    def files(self, method: _Method) -> dict[str, File]:
        if method not in self._listed:
            job = recorded_job(self._client, method.job_id, method.job_digest)
            files = files_under(job, method.folder) if method.folder else job.files
            if digest_files(files) != method.digest:
                raise Unreadable(f"the files of {method.name} are not in {method.job_id}")
            self._listed[method] = {file.path: file for file in files}
        return self._listed[method]

    def _lines(self, method: _Method, path: str) -> list[str]:
        if not (file := self.files(method).get(path)):
            return []
        if file.digest not in self._contents:
            placed = file.model_copy(update={"path": f"{method.folder}/{path}"}) if method.folder else file
            self._contents[file.digest] = recorded_input(self._client, method.job_id, placed, MAX_FILE_BYTES)
        try:
            return lines_of(self._contents[file.digest])
        except ValueError:
            raise Unreadable("it is not UTF-8 text") from None

    def _change(self, old: _Method, new: _Method, path: str, room: int) -> FileChange:
        before, after = self.files(old).get(path), self.files(new).get(path)
        status = "added" if not before else "removed" if not after else "changed"
        if before and after and before.executable != after.executable:
            status += ", now executable" if after.executable else ", no longer executable"
            if before.digest == after.digest:
                return FileChange(path, status)
        if not self._files_left:
            return FileChange(path, status, f"not shown: a report compares {MAX_COMPARED_FILES} files")
        self._files_left -= 1
        try:
            sides = self._lines(old, path), self._lines(new, path)
        except Unreadable as fault:
            return FileChange(path, status, f"not shown: {fault}")
        if (size := sum(map(len, sides))) > self._lines_left:
            return FileChange(path, status, f"not shown: a report compares {MAX_COMPARED_LINES} lines")
        self._lines_left -= size
        if not (lines := list(diff_lines(*sides, self._allowance))):
            remark = "only in its line endings or byte order mark" if before and after else "it is empty"
            return FileChange(path, status, remark)
        kinds = [line.kind for line in lines]
        return FileChange(
            path, status, "", lines[:room], len(lines[room:]), kinds.count("added"), kinds.count("removed")
        )

    def compare(self, old: _Method, new: _Method, most_files: int, most_lines: int) -> Diff:
        try:
            before, after = self.files(old), self.files(new)
        except Unreadable as fault:
            return Diff(old.name, fault=str(fault))
        paths = sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))
        listed, changes = paths[:most_files], []
        for done, path in enumerate(listed):
            # Each file still to come is kept a few lines, so that a long one cannot hide the others.
            changes.append(self._change(old, new, path, most_lines - 8 * (len(listed) - done - 1)))
            most_lines -= len(changes[-1].lines)
        return Diff(old.name, changes, len(paths) - len(listed))


def _find_baseline(client: Client, overview: Overview) -> tuple[_Method, str]:
    """The method that the winner is compared with, and the words for it."""
    plan, first = overview.plan, _method_of(overview.accepted[0])
    if not plan.sealed:
        return first, f"{first.name}, the first accepted attempt, as the plan names no baseline"
    digest, opening = plan.sealed.baseline, overview.opening
    folders = [
        "baseline",
        *([f"candidates/{plan.candidates.index(digest)}"] if digest in plan.candidates else []),
    ]
    job = client.job(overview.climb_id)
    for folder in folders:
        if opening and digest_files(files_under(job, folder)) == digest:
            packed = _Method("the baseline", digest, overview.climb_id, opening.job_digest, folder)
            return packed, "the baseline that is packed in the plan"
    for tried in map(_method_of, overview.attempts):
        if tried.digest == digest:
            return replace(tried, name="the baseline"), f"the baseline, which was tried as {tried.name}"
    return first, f"{first.name}, the first accepted attempt, as the plan's baseline has not been tried"


def read_changes(client: Client, overview: Overview) -> Changes:
    """The winner's diff, and those of the latest accepted attempts, each against the leader before it."""
    if not (accepted := overview.accepted):
        return Changes()
    comparer, (baseline, words) = _Comparer(client), _find_baseline(client, overview)
    methods = [baseline, *map(_method_of, accepted)]
    winner = None
    if methods[-1].digest != baseline.digest:
        winner = comparer.compare(baseline, methods[-1], *WINNER_LIMITS)
    newest_first = list(zip(accepted, methods, methods[1:], strict=False))[::-1]
    steps = {
        attempt.attempt: comparer.compare(old, new, *STEP_LIMITS)
        for attempt, old, new in newest_first[:MAX_STEPS]
        if old.digest != new.digest
    }
    return Changes(words, winner, steps)
