"""What a climb's winner changed from the baseline, and what each accepted attempt changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from appliance.client import Client
from appliance.core.job import File
from appliance.experiment.render.diffs import Line, diff_lines, lines_of
from appliance.experiment.results.methods import Method, find_baseline, method_of
from appliance.experiment.results.overview import Overview
from appliance.experiment.results.recorded import Unreadable, recorded_input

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


class _Comparer:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._listed: dict[Method, dict[str, File]] = {}
        # By digest, so that a pruned file still shows if the winner or the plan has the same bytes.
        self._contents: dict[str, bytes] = {}
        self._files_left, self._lines_left = MAX_COMPARED_FILES, MAX_COMPARED_LINES

    def files(self, method: Method) -> dict[str, File]:
        if method not in self._listed:
            self._listed[method] = method.files(self._client)
        return self._listed[method]

    def _lines(self, method: Method, path: str) -> list[str]:
        if not (file := self.files(method).get(path)):
            return []
        if file.digest not in self._contents:
            placed = method.placed(file)
            self._contents[file.digest] = recorded_input(self._client, method.job_id, placed, MAX_FILE_BYTES)
        try:
            return lines_of(self._contents[file.digest])
        except ValueError:
            raise Unreadable("it is not UTF-8 text") from None

    def _change(self, old: Method, new: Method, path: str, room: int) -> FileChange:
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
        if not (lines := list(diff_lines(*sides))):
            remark = "only in its line endings or byte order mark" if before and after else "it is empty"
            return FileChange(path, status, remark)
        kinds = [line.kind for line in lines]
        return FileChange(
            path, status, "", lines[:room], len(lines[room:]), kinds.count("added"), kinds.count("removed")
        )

    def compare(self, old: Method, new: Method, most_files: int, most_lines: int) -> Diff:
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


def read_changes(client: Client, overview: Overview) -> Changes:
    """The winner's diff, and those of the latest accepted attempts, each against the leader before it."""
    if not (accepted := overview.accepted):
        return Changes()
    comparer, (baseline, words) = _Comparer(client), find_baseline(client, overview)
    methods = [baseline, *map(method_of, accepted)]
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
