"""Which files of a folder go into a job: ignore files, read as git reads them, and the usual strays."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from appliance.core.codes import ApplianceError
from appliance.home.tree import BadTree, survey

OWN_RULES = ".applianceignore"
GIT_RULES = ".gitignore"
# The usual strays, as the last part of a path. `.env.local` and the like hold secrets too.
_STRAY = re.compile(r"(^|/)(\.git|\.venv|node_modules|__pycache__|\.env(\.[^/]*)?)(/|$)")
_MAX_RULES_BYTES = 1 << 20


class _Rule(NamedTuple):
    """One line of an ignore file. `base` is the path of that file's folder, and ends in a slash."""

    base: str
    regex: re.Pattern[str]
    ignores: bool
    folders_only: bool

    def names(self, path: str, is_folder: bool) -> bool:
        if self.folders_only and not is_folder:
            return False
        match = self.regex.search(path.removeprefix(self.base))
        # pathspec also matches whatever is inside a folder that a line names, and marks that with a group.
        return match is not None and match.lastgroup is None


class _Rules(NamedTuple):
    """The rules that hold in one folder, the outermost first."""

    own: list[_Rule]
    git: list[_Rule]


def _read_rules(folder: str, name: str) -> list[_Rule]:
    if not os.path.isfile(path := folder + name):
        return []
    from pathspec import GitIgnoreSpec

    with open(path, "rb") as file:
        data = file.read(_MAX_RULES_BYTES + 1)
    if len(data) > _MAX_RULES_BYTES:
        raise ApplianceError(f"{path} is longer than {_MAX_RULES_BYTES} bytes")
    if b"\0" in data:
        raise ApplianceError(f"{path} is not UTF-8 text (it may be UTF-16); save it as UTF-8")
    rules = []
    for line in re.split(r"\r\n?|\n", data.decode("utf-8-sig", "surrogateescape")):
        folders_only = line.rstrip().endswith("/")
        pattern = line.rstrip().removesuffix("/") if folders_only else line
        # As for git, a line that is not a pattern names nothing.
        with suppress(ValueError, re.error):
            for each in GitIgnoreSpec.from_lines([pattern]).patterns:
                if each.regex is not None:
                    rules.append(_Rule(folder, each.regex, bool(each.include), folders_only))
    return rules


def _is_ignored(rules: list[_Rule], path: str, is_folder: bool) -> bool | None:
    """What the last rule that names the path says, or None if none does."""
    return next((rule.ignores for rule in reversed(rules) if rule.names(path, is_folder)), None)


def _folders_above(folder: Path) -> list[Path]:
    """From the top of the git repository that holds `folder` down to its parent; else none."""
    chain = [folder, *folder.parents]
    top = next((number for number, each in enumerate(chain) if os.path.lexists(each / ".git")), 0)
    return chain[1 : top + 1][::-1]


def _base(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


class Selection:
    """A folder's entries, sorted by `.applianceignore`, and with `tidy` also by strays and `.gitignore`.

    Paths are relative to the folder. A folder's ends in a slash, and stands for all that is in it.
    `without` is always left out. Raises `BadTree` if what remains cannot be a job's input.
    """

    def __init__(self, folder: Path, *, tidy: bool, without: Collection[Path] = ()) -> None:
        root = Path(os.path.realpath(folder))
        self._tidy, self._base = tidy, _base(root)
        self._barred = {Path(os.path.realpath(path)).as_posix() for path in without}
        self._above = _Rules([], [])
        for above in _folders_above(root):
            self._above = self._extended(self._above, _base(above))
        self._rules: dict[str, _Rules] = {}
        self.left_out: set[str] = set()
        self.files = [file.path for file in survey(folder, skip=self.skip).files]

    def _extended(self, rules: _Rules, folder: str) -> _Rules:
        git = _read_rules(folder, GIT_RULES) if self._tidy else []
        return _Rules(rules.own + _read_rules(folder, OWN_RULES), rules.git + git)

    def _rules_in(self, prefix: str) -> _Rules:
        if prefix not in self._rules:
            outer = self._rules_in(_parent(prefix)) if prefix else self._above
            self._rules[prefix] = self._extended(outer, self._base + prefix)
        return self._rules[prefix]

    def skip(self, path: str) -> bool:
        """Whether to leave out an entry whose parent is kept."""
        prefix, is_folder = _parent(path), path.endswith("/")
        rules, whole = self._rules_in(prefix), self._base + path.removesuffix("/")
        ignored = _is_ignored(rules.own, whole, is_folder)
        if ignored is None and self._tidy:
            is_stray = bool(_STRAY.search(whole.rpartition("/")[2])) or (
                is_folder and not prefix and _is_results(whole)
            )
            ignored = is_stray or _is_ignored(rules.git, whole, is_folder)
        if ignored or whole in self._barred:
            self.left_out.add(path)
            return True
        return False

    def warnings(self) -> list[str]:
        if self._tidy or not (strays := _strays(self.files)):
            return []
        return [
            f"the input holds {some_of(strays)}, which any viewer can then read. "
            f"Name what should stay behind in {OWN_RULES}, or use `run`, which leaves these out"
        ]


def _is_results(folder: str) -> bool:
    """Whether a folder is what `run` or `fetch` wrote for an earlier job, and nothing more."""
    with suppress(OSError):
        return set(os.listdir(folder)) - {"output"} == {"stdout", "stderr"}
    return False


def _parent(path: str) -> str:
    return path[: path.rstrip("/").rfind("/") + 1]


def _strays(paths: Iterable[str]) -> set[str]:
    """The outermost files and folders on these paths that have a stray's name."""
    return {path[: match.end()] for path in paths if (match := _STRAY.search(path))}


def find_data_set(folder: Path, paths: Iterable[str]) -> Path | None:
    """Where, among these files of `folder`, there are labels/ with inputs/ beside them."""
    for path in paths:
        for part in Path(path).parents:
            if part.name == "labels" and (folder / part.parent / "inputs").is_dir():
                return folder / part.parent
    return None


def check_candidate(folder: Path) -> list[str]:
    """The paths of a candidate's files. Refuses a folder that would publish a data set's labels."""
    if folder.is_file():
        raise BadTree(f"{folder} is a file; give a folder that holds the candidate's files")
    paths = [file.path for file in survey(folder).files]
    if found := find_data_set(folder, paths):
        raise BadTree(
            f"{folder} holds a data set ({found} has inputs/ and labels/), and any token can read a "
            "candidate's files, so nothing was sent; give a folder that holds only the candidate"
        )
    return paths


def stray_warnings(folder: Path) -> list[str]:
    """What to tell someone who sends `folder` whole, as a climb's candidate is sent."""
    if not (strays := _strays(file.path for file in survey(folder).files)):
        return []
    return [
        f"the candidate holds {some_of(strays)}. Any viewer can read every file of it, and each counts "
        "towards its digest, so a plan that lists the candidate without them refuses it"
    ]


def some_of(paths: Iterable[str], most: int = 10) -> str:
    """The first few paths, those nearest the top first, and a count of the rest."""
    ordered = sorted(paths, key=lambda path: (path.rstrip("/").count("/"), path))
    listed = ", ".join(path[:100] for path in ordered[:most])
    return f"{listed} and {len(ordered) - most} more" if len(ordered) > most else listed
