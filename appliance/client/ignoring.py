"""Ignore files. A line names all that it names for git, and also whatever its writer clearly meant."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from appliance.core.codes import ApplianceError
from appliance.home.bounded import TooLong, read_bounded

OWN_RULES = ".applianceignore"
GIT_RULES = ".gitignore"
_MISNAMED = re.compile(r"(?i)\.?appliance[-_.]?ignore(\.txt)?|\.gitignore|\.?gitignore\.txt")
_MAX_BYTES = 1 << 20
_QUOTES = "\"'`\u2018\u2019\u201c\u201d"


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


class _Glob:
    """One reading of a line. Git's is exact and on bytes. Any other is on folded text, and has braces."""

    def __init__(self, pattern: str, place: str, *, is_exact: bool) -> None:
        self._place, self._is_exact = place, is_exact
        # Someone who ends a name such as `secret.csv` with a slash means it all the same.
        self._folders_only = pattern.endswith("/") and (is_exact or "." not in pattern)
        self._is_anchored = "/" in pattern.removesuffix("/")
        self.pattern = re.sub(r"\*{3,}", "**", pattern.removesuffix("/").removeprefix("/"))
        # Few lines of a long file name anything, and only a path with these letters needs the compiled form.
        self._letters = max(re.findall("[a-z0-9]*", re.split(r"[\[{]", self.pattern)[0].lower()), key=len)

    @cached_property
    def _matcher(self) -> Any:
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX
        try:
            if self._is_exact:
                return glob.compile(self.pattern.encode(), flags=flags)
            return glob.compile(self.pattern, flags=flags | glob.BRACE)
        except Exception as error:  # wcmatch does not export the class for a line with too many braces.
            raise ApplianceError(f"{self._place} cannot be read as a pattern: {error}") from None

    def names(self, path: str, folded: str, is_folder: bool) -> bool:
        if self._letters not in (path.lower() if self._is_exact else folded):
            return False
        text = path if self._is_exact else folded
        text = text if self._is_anchored else text.rpartition("/")[2]
        return (is_folder or not self._folders_only) and bool(
            self._matcher.match(os.fsencode(text) if self._is_exact else text)
        )


def _meanings(line: str, base: str) -> Iterator[str]:
    """The patterns that a person may have meant by a line of an ignore file in the folder `base`."""
    line = re.sub("[\ufeff\u200b]", "", line).strip().removeprefix("- ")
    texts = [line, re.split(r"^#|#\s|\s(?:#|//)", line)[0]]
    # Several names on one line, unless it could be one name. Bash's `echo` leaves a `\n` as it is.
    separators = [r"[\s,;]+"]
    if "\\n" in line and not os.path.lexists(base + texts[1].strip().strip(_QUOTES).replace("\\", "/")):
        separators.append(r"\\n")
    for separator in separators:
        words = list(filter(None, re.split(separator, texts[1])))
        texts += words if all(re.search(r"\.\w|\w/", word) for word in words) else []
    for text in texts:
        text = text.strip().rstrip(",;").strip(_QUOTES).replace("\\", "/")
        if not text.strip("./"):
            continue
        slash = "/" * text.endswith("/")
        for path in ("/" * text.startswith("./") + posixpath.normpath(text), *_from_outside(text, base)):
            yield path + slash
            yield re.sub(r"[\[{]", r"\\\g<0>", path) + slash


def _from_outside(text: str, base: str) -> Iterator[str]:
    """For a path that reaches `base` from somewhere else, as an absolute one does, the rest of it."""
    first = text.lstrip("/").partition("/")[0]
    if "/" not in text or (first not in (".", "..") and os.path.lexists(base + first)):
        return
    folder, name = posixpath.split(os.path.expanduser(text).rstrip("/"))
    resolved = Path(os.path.realpath(os.path.join(base, folder)), name).as_posix()
    # By the folder's name too, since the line may have been written on another machine.
    rests = [f"/{_folded(text)}".rpartition(f"/{_folded(Path(base).name)}/")]
    rests += [resolved.partition(base)] if text.startswith(("/", "~", "..")) else []
    yield from (posixpath.normpath(f"/{rest}") for _, found, rest in rests if found and rest.strip("*/"))


class Line(NamedTuple):
    """A line of an ignore file. `base` is the folder that it speaks for, and ends in a slash."""

    place: str
    base: str
    sends: bool
    # Whether it sends by a wildcard, as `!src/**` does, and so sends files that nobody thought of.
    is_sweeping: bool
    as_git: _Glob
    as_meant: list[_Glob]

    @classmethod
    def parse(cls, text: str, place: str, base: str) -> Self:
        """A `!` line is read only as git reads it, so that no guess sends a file."""
        if re.search("[\udc80-\udcff]", text):
            raise ApplianceError(f"{place} is not UTF-8 text, so nothing was sent; save the file as UTF-8")
        sends = text.startswith("!")
        exact = re.sub(r"(\\.)| +$", r"\1", text.removeprefix("!"))
        if exact.replace("\\\\", "").removesuffix("/").endswith("\\") or "//" in exact:
            exact = ""  # For git it names nothing, and wcmatch would mend it.
        meant = () if sends else dict.fromkeys(map(_folded, _meanings(text, base)))
        globs = [_Glob(pattern, place, is_exact=False) for pattern in meant]
        as_git = _Glob(exact, place, is_exact=True)
        name = re.sub(r"\\.", "", as_git.pattern).rpartition("/")[2]
        return cls(place, base, sends, sends and any(mark in name for mark in "*?["), as_git, globs)


class Match(NamedTuple):
    """The last line that names a path. Unless it `is_exact`, git would not have read it so."""

    line: Line
    is_exact: bool


def _read(path: str, base: str) -> list[Line]:
    if not os.path.isfile(path):
        return []
    try:
        data = read_bounded(Path(path), _MAX_BYTES)
    except TooLong:
        raise ApplianceError(f"{path} is longer than {_MAX_BYTES} bytes") from None
    if b"\0" in data:
        raise ApplianceError(f"{path} is not UTF-8 text (it may be UTF-16); save it as UTF-8")
    lines = enumerate(re.split(r"\r\n?|\n", data.decode("utf-8-sig", "surrogateescape")), 1)
    return [Line.parse(text, f"{path}, line {n}", base) for n, text in lines if text and text[0] != "#"]


def _git_excludes(folder: str) -> list[Line]:
    """The lines of `info/exclude`. In a worktree or a submodule, `.git` is a file that leads there."""
    git = Path(folder, ".git")
    with suppress(OSError, ValueError):
        git = git.parent / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
        git /= os.fsdecode((git / "commondir").read_bytes()).strip()
    return _read(str(git / "info" / "exclude"), folder)


def last_match(lines: list[Line], path: str, is_folder: bool) -> Match | None:
    """`path` is absolute, and has no slash at its end."""
    base = relative = folded = ""
    for line in reversed(lines):
        if line.base != base:
            base, relative = line.base, path.removeprefix(line.base)
            folded = _folded(relative)
        if line.as_git.names(relative, folded, is_folder):
            return Match(line, True)
        for glob in line.as_meant:
            if glob.names(relative, folded, is_folder):
                return Match(line, False)
    return None


def as_base(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


class Rules(NamedTuple):
    """The lines that hold in one folder, the outermost file's first."""

    own: list[Line]
    git: list[Line]

    @classmethod
    def at(cls, folder: Path, top: Path | None) -> "Rules":
        """From a resolved folder and those above it, up to `top`. Git's rules stop at its repository."""
        rules, chain = cls([], []), [folder]
        for above in folder.parents:
            # Anyone can put a file in a sticky folder, such as /tmp.
            if chain[-1] == top or above.stat().st_mode & 0o1000:
                break
            chain.append(above)
        repository = next((each for each in chain if os.path.lexists(each / ".git")), chain[-1])
        for each in reversed(chain):
            rules = rules.within(as_base(each), with_git=each.is_relative_to(repository))
        return rules

    def within(self, base: str, *, with_git: bool = True) -> "Rules":
        """These, and the lines of the ignore files in the folder `base`."""
        git = _git_excludes(base) + _read(base + GIT_RULES, base) if with_git else []
        return Rules(self.own + _read(base + OWN_RULES, base), self.git + git)

    def despite(self, folder: str) -> "Rules | None":
        """The rules inside a folder that is left out, if a later `!` line spells out a path inside it."""
        match = last_match(self.own, folder, True)
        later = self.own[self.own.index(match.line) :] if match else self.own
        own = [
            each
            for each in later
            if not each.sends or (each.base + each.as_git.pattern).startswith(f"{folder}/")
        ]
        return Rules(own, []) if any(each.sends for each in own) else None


def refuse_misnamed(path: str) -> None:
    """Raise for a file that was surely meant as an ignore file, and would not be read as one."""
    name = path.rpartition("/")[2]
    if name not in (OWN_RULES, GIT_RULES) and (_MISNAMED.fullmatch(name.strip()) or _is_typo(name.lower())):
        right = OWN_RULES if len(name.removesuffix(".txt")) > len(GIT_RULES) + 2 else GIT_RULES
        raise ApplianceError(
            f"{path} is not read under that name, so nothing was sent; rename it to {right}, or if it is "
            f"something else, name it in {OWN_RULES}"
        )


def _is_typo(name: str) -> bool:
    """Closer than other tools' ignore files are. A backup, such as `.gitignore~`, is no typo."""
    if name[0] != "." or name.startswith((OWN_RULES, GIT_RULES)):
        return False
    from difflib import get_close_matches

    return bool(get_close_matches(name, [OWN_RULES, GIT_RULES], cutoff=0.88))
