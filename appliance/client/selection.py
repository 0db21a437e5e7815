"""What is sent: the one rule that chooses a folder's files, for every sender."""

import os
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

from appliance.client.credentials import Scanner, Secret, is_well_known
from appliance.client.ignoring import GIT_RULES, OWN_RULES, Rules, as_base, last_match, refuse_misnamed
from appliance.client.transfer import is_partial
from appliance.core.codes import Code, Refusal
from appliance.core.job import MAX_FILES, MAX_INPUT_BYTES, File, check_path
from appliance.core.results import RESULT_NAMES
from appliance.core.text import printable
from appliance.home.tree import (
    BadTree,
    Listed,
    Progress,
    Tally,
    make_folder,
    open_root,
    survey,
    take_file,
)

_STRAYS = {
    *(".git", ".hg", ".svn", ".venv", "venv", ".tox", ".nox", ".direnv", "node_modules", "__pycache__"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".ipynb_checkpoints"),
    *(".DS_Store", "__MACOSX", "Thumbs.db"),
}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


class SubmitWarning(UserWarning):
    """What `Client.submit` has to say besides the id, such as which files it left out."""


class Reason(StrEnum):
    """Why a path is left out, in the words that its sender reads."""

    OWN_RULE = f"named in {OWN_RULES}"
    GIT_RULE = f"named in {GIT_RULES} or .git/info/exclude"
    STRAY = "made by a tool"
    RESULTS = "an earlier job's results"
    CREDENTIALS = "a usual place for credentials"
    KEY = "holds a private key"
    TOKEN = "holds a token of an appliance"
    LINK = "leads to a file that is left out"
    OWN_SECRET = "holds your holder's key or the token in use, and is never sent"
    OUT = "where this job's results go"


_FOR_SECRET = {Secret.TOKEN: Reason.TOKEN, Secret.KEY: Reason.KEY, Secret.OWN: Reason.OWN_SECRET}
# No line in an ignore file changes these.
_FINAL = (Reason.OWN_SECRET, Reason.OUT)


@dataclass(frozen=True)
class Selection:
    """The files of a folder that are to be sent, sorted by path. `select` makes one.

    Paths are relative to `root`. In `left_out` a folder's ends in a slash, and stands for all that is in it.
    """

    root: Path
    files: list[Listed]
    # For each link among the files, the path of the file that it is sent as.
    links: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, Reason] = field(default_factory=dict)
    # The line that left a path out, where git would have read that line otherwise.
    guessed: dict[str, str] = field(default_factory=dict)
    # The files with a key or a token that a `!` line sends.
    exposed: list[str] = field(default_factory=list)

    @classmethod
    def assembled(cls, folder: Path) -> Self:
        """All of a private folder that was filled from other selections. Never use it on a user's folder."""
        return cls(folder, survey(folder).files)

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]

    @property
    def entries(self) -> int:
        """How many files and folders will arrive."""
        return count_entries(self.paths)

    def read(self, progress: Progress | None = None) -> Iterator[tuple[Listed, Iterator[bytes]]]:
        """Each file with its content, which is opened when first read. Use each up before the next."""
        with open_root(self.root) as root:
            tally = Tally(root, sum(file.size for file in self.files), progress)
            for file in self.files:
                target = self.links.get(file.path)
                yield file, tally.read(replace(file, path=target) if target else file)

    def snapshot(
        self, target: Path | None = None, progress: Progress | None = None, *, timed: bool = False
    ) -> list[File]:
        """Hash the files, and copy them into the folder `target` if given, as `home.tree.snapshot` does."""
        if target and not target.is_dir():
            make_folder(target)
        return [take_file(file, chunks, target, timed) for file, chunks in self.read(progress)]

    def notes(self, of: str = "") -> list[str]:
        """What was left out, why, and how to send it, a sentence each. `of` names the folder."""
        groups: dict[str, list[str]] = {}
        for path, reason in sorted(self.left_out.items(), key=lambda each: (each[1], each[0])):
            why = f"taken to be meant by {self.guessed[path]}" if path in self.guessed else reason
            groups.setdefault(why, []).append(path)
        said = [f"Left out{of and f' of {of}'} ({why}): {some_of(paths)}" for why, paths in groups.items()]
        if any(reason not in _FINAL for reason in self.left_out.values()):
            said.append(f"To send a file after all, put the line `!/PATH` in the folder's {OWN_RULES}")
        if self.exposed:
            said.append(f"Sent with a private key or a token inside, by a `!` line: {some_of(self.exposed)}")
        return said


def select(
    folder: Path,
    *,
    token: str | None = None,
    out: Collection[Path] = (),
    top: Path | None = None,
    progress: Progress | None = None,
    check_size: Callable[[int, int], object] | None = None,
) -> Selection:
    """Apply the rule to a folder. Raises `BadTree` if what remains cannot be a job's input.

    `token` is in use, besides `APPLIANCE_TOKEN`. `out` are folders that results will be written to. No
    ignore file above `top` is read. `check_size` gets the bytes and the entries before any file is read.
    """
    if os.path.isfile(folder):
        raise BadTree(f"{folder} is a file; give a folder that holds the files to send")
    with open_root(folder) as root:
        walk = _Walk(_resolved(folder), top and _resolved(top), out)
        found = survey(root, skip=walk.skip)
        if check_size:
            check_size(found.size, found.entries)
        scanner, tally = Scanner(token), Tally(root, found.size, progress)
        files = {file.path: file for file in found.files if walk.keeps(file, scanner.scan(tally.read(file)))}
    links = {path: target for path, target in walk.links.items() if target in files}
    left_out = walk.left_out | dict.fromkeys(walk.links.keys() - links.keys(), Reason.LINK)
    chosen = [*files.values(), *(replace(files[target], path=path) for path, target in links.items())]
    if found.entries + len(links) > MAX_FILES or sum(file.size for file in chosen) > MAX_INPUT_BYTES:
        raise BadTree(f"with its links, {folder} has more than {MAX_FILES} files or {MAX_INPUT_BYTES} bytes")
    chosen.sort(key=lambda file: file.path)
    return Selection(walk.root, chosen, links, left_out, walk.guessed, walk.exposed)


class _Walk:
    """Judges each entry that a survey meets. It takes links aside, so the survey follows none."""

    def __init__(self, root: Path, top: Path | None, out: Collection[Path]) -> None:
        self.root, self._base = root, as_base(root)
        self._out = {_resolved(path).as_posix() for path in out}
        self._rules = {"": Rules.at(root, top)}
        # Folders that are left out, and are entered only for what a `!` line names inside them.
        self._entered: dict[str, Reason] = {}
        self._wanted: set[str] = set()
        self.links: dict[str, str] = {}
        self.left_out: dict[str, Reason] = {}
        self.guessed: dict[str, str] = {}
        self.exposed: list[str] = []

    def skip(self, path: str) -> bool:
        prefix = path[: path.rstrip("/").rfind("/") + 1]
        rules, whole = self._rules[prefix], self._base + path.removesuffix("/")
        is_folder = path.endswith("/")
        is_link = not is_folder and os.path.islink(whole)
        reason = self._reason(path, prefix, is_folder or (is_link and os.path.isdir(whole)))
        if is_folder and reason not in _FINAL and (inner := rules.despite(whole) if reason else rules):
            self._rules[path] = inner.within(f"{whole}/")
            if reason:
                self._entered[path] = reason
            return False
        if reason:
            self.left_out[path] = reason
            return True
        refuse_misnamed(whole)
        if is_link:
            self.links[path] = self._target(path)
        return is_link

    def _reason(self, path: str, prefix: str, is_folder: bool) -> Reason | None:
        rules, whole = self._rules[prefix], self._base + path.removesuffix("/")
        if whole in self._out:
            return Reason.OUT
        if match := last_match(rules.own, whole, is_folder):
            reason = Reason.OWN_RULE
            if match.line.sends:
                # Only a line that spells out the name sends a stray, a credential or a key.
                named = last_match([line for line in rules.own if not line.is_sweeping], whole, is_folder)
                if not (named and named.line.sends):
                    return _usual_reason(whole, is_folder, is_top=not prefix)
                self._wanted.add(path)
        elif usual := self._entered.get(prefix) or _usual_reason(whole, is_folder, is_top=not prefix):
            return usual
        else:
            match, reason = last_match(rules.git, whole, is_folder), Reason.GIT_RULE
        if not match or match.line.sends:
            return None
        if not match.is_exact:
            self.guessed[path] = match.line.place
        return reason

    def _target(self, link: str) -> str:
        try:
            check_path(link)
            target = Path(os.path.realpath(self._base + link, strict=True))
        except ValueError as error:
            raise BadTree(f"{link[:200]!r}: {error}") from None
        except OSError:
            problem = "leads nowhere"
        else:
            is_inside = target.is_relative_to(self.root)
            if is_inside and target.is_file():
                return target.relative_to(self.root).as_posix()
            problem = "does not lead to a regular file" if is_inside else f"leads outside {self.root}"
        raise BadTree(f"{link!r} is a link that {problem}; replace it with a copy, or name it in {OWN_RULES}")

    def keeps(self, file: Listed, secret: Secret) -> bool:
        """Whether a file that no name left out is sent, given what it holds."""
        if not secret:
            return True
        if secret is not Secret.OWN and file.path in self._wanted:
            self.exposed.append(file.path)
            return True
        self.left_out[file.path] = _FOR_SECRET[secret]
        return False


def _resolved(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _folders_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def count_entries(paths: Collection[str]) -> int:
    """How many files and folders it takes to hold these files."""
    return len(paths) + len({folder for path in paths for folder in _folders_of(path)})


def _usual_reason(path: str, is_folder: bool, *, is_top: bool) -> Reason | None:
    name = path.rpartition("/")[2]
    if name in _STRAYS or name.startswith("._") or is_partial(name):
        return Reason.STRAY
    if is_folder and any(os.path.lexists(f"{path}/{mark}") for mark in _ENVIRONMENT_MARKS):
        return Reason.STRAY
    if is_well_known(path):
        return Reason.CREDENTIALS
    if is_folder and is_top and (names := results_in(Path(path))):
        # A release may hold neither stream, so a folder with a job's default name counts without them.
        is_earlier = names >= {"stdout", "stderr"} or re.fullmatch("job-[0-9a-f]{10}", name)
        return Reason.RESULTS if is_earlier else None
    return None


def results_in(folder: Path) -> set[str]:
    """The names in a folder, if it holds nothing but what `run` or `fetch` could have written."""
    with suppress(OSError):
        if (names := {name for name in os.listdir(folder) if not is_partial(name)}) <= RESULT_NAMES:
            return names
    return set()


def check_text(text: str, token: str | None) -> None:
    """Refuse a request's text if it holds a private key or a token, since no part of it can be left out."""
    if secret := Scanner(token).scan([text.encode()]):
        how = "" if secret is Secret.OWN else f". To send it, use a file and a `!` line in {OWN_RULES}"
        raise Refusal(Code.JOB_MALFORMED, f"nothing was sent: the text {_FOR_SECRET[secret]}{how}")


def warn(sentence: str) -> None:
    """Python shows each distinct sentence once, however many submissions give rise to it."""
    warnings.warn(printable(sentence), SubmitWarning, stacklevel=2)


def find_data_set(selection: Selection) -> Path | None:
    """Where, among the chosen files, there are labels/ with inputs/ beside them."""
    for path in selection.paths:
        for part in Path(path).parents:
            if part.name == "labels" and (selection.root / part.parent / "inputs").is_dir():
                return selection.root / part.parent
    return None


def check_candidate(selection: Selection) -> None:
    """Refuse a folder that would publish a data set's labels, or of which nothing is left."""
    if found := find_data_set(selection):
        raise BadTree(
            f"{selection.root} holds a data set ({found} has inputs/ and labels/), and other agents can read "
            "a candidate's files, so nothing was sent; give a folder that holds only the candidate"
        )
    if selection.left_out and not selection.files:
        raise BadTree("\n".join(["every file of the candidate is left out", *selection.notes()]))


def some_of(paths: Iterable[str], most: int = 10) -> str:
    """The first few paths, those nearest the top first, and a count of the rest."""
    ordered = sorted(paths, key=lambda path: (path.rstrip("/").count("/"), path))
    listed = ", ".join(path[:100] for path in ordered[:most])
    return f"{listed} and {len(ordered) - most} more" if len(ordered) > most else listed
