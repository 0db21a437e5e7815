"""Write files that another party names and sends. Only portable calls are used."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Self

from appliance.core.codes import ApplianceError
from appliance.core.job import check_path
from appliance.home.files import remove
from appliance.home.tree import Progress

_PARTIAL = ".appliance-partial-"
# Ends the name of the list of what is being moved into place.
_MOVING = ".moving"
_NOT_ON_WINDOWS = r'[\\:<>"|?*\x00-\x1f]|[. ]$'


def safe_parts(path: str, *, windows: bool = os.name == "nt") -> list[str]:
    """The parts of a path that stays inside whatever folder it is joined to."""
    try:
        parts = check_path(path).split("/")
    except ValueError as error:
        raise ApplianceError(f"{path[:200]!r}: {error}") from None
    for part in parts if windows else ():
        if re.search(_NOT_ON_WINDOWS, part) or PureWindowsPath(part).is_reserved():
            raise ApplianceError(f"{path[:200]!r} cannot be the name of a file on Windows")
    return parts


def is_partial(name: str) -> bool:
    """Whether this is a name that a `Receiver` uses until it has finished."""
    return name.startswith(_PARTIAL)


def _leftovers(folder: Path) -> set[str]:
    """The names in a folder that a `Receiver` made, and was killed before it had finished."""
    names = set(os.listdir(folder))
    own = set(filter(is_partial, names))
    for name in [name for name in own if name.endswith(_MOVING)]:
        own.update(os.fsdecode((folder / name).read_bytes()).split("/"))
    return own & names


def is_free(folder: Path) -> bool:
    """Whether a path is new, or is a folder that holds nothing but what a killed copy left."""
    if not os.path.lexists(folder):
        return True
    return not folder.is_symlink() and folder.is_dir() and _leftovers(folder) == set(os.listdir(folder))


def in_the_way(target: Path) -> ApplianceError:
    return ApplianceError(f"{target} is already there and is not an empty folder; give --out a new one")


def _collision(path: str) -> ApplianceError:
    return ApplianceError(f"{path[:200]!r} collides with another name on this file system")


class Receiver:
    """Fills a new or empty folder or, with `adding`, adds to one. It replaces nothing and follows no link.

    Files arrive in a hidden folder inside it, and get their places only when the `with` block ends well, in
    the order in which they were saved. So not even a killed process leaves part of a file under its name.
    """

    def __init__(
        self,
        target: Path,
        max_bytes: int,
        progress: Progress | None = None,
        total: int = 0,
        *,
        adding: bool = False,
    ) -> None:
        self._target, self._max_bytes, self._adding = target, max_bytes, adding
        self._progress, self._total = progress, total
        self._partial = target / f"{_PARTIAL}{os.urandom(4).hex()}"
        self._moving = self._partial.with_name(self._partial.name + _MOVING)
        self._done = 0
        self._folders: set[Path] = set()
        self._top_names: dict[str, None] = {}

    def __enter__(self) -> Self:
        if not (self._adding or is_free(self._target)):
            raise in_the_way(self._target)
        self._is_new = not self._target.exists()
        for name in () if self._is_new else sorted(_leftovers(self._target), key=is_partial):
            # Renamed first, so that a copy which is still running fails, and does not deliver a part.
            remove((self._target / name).rename(self._partial))
        self._partial.mkdir(parents=True)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self._take_back()
            return
        try:
            self._moving.write_bytes(b"" if self._adding else os.fsencode("/".join(self._top_names)))
            for name in self._top_names:
                _move(self._partial / name, self._target / name)
        except BaseException:
            self._take_back()
            raise
        remove(self._partial)
        self._moving.unlink()

    def _take_back(self) -> None:
        with suppress(OSError):
            # Without its own folder it has been overtaken by another copy, whose files these may be.
            if self._moving.exists() and self._partial.exists() and not self._adding:
                for name in self._top_names.keys() - os.listdir(self._partial):
                    remove(self._target / name)
            remove(self._moving)
            remove(self._partial)
            if self._is_new:
                self._target.rmdir()

    def save(
        self,
        path: str,
        chunks: Iterable[bytes],
        digest: str | None,
        executable: bool = False,
        mtime: int | None = None,
    ) -> None:
        """Write one file, which must turn out to have `digest` if one is on record."""
        *folders, name = parts = safe_parts(path)
        place, hasher = self._partial, hashlib.sha256()
        if any(map(is_partial, parts)):
            raise _collision(path)
        self._top_names[parts[0]] = None
        try:
            for folder in folders:
                place /= folder
                if place not in self._folders:
                    place.mkdir()
                    self._folders.add(place)
            place /= name
            file = place.open("xb")
        except FileExistsError:
            raise _collision(path) from None
        with file:
            for chunk in chunks:
                self._done += len(chunk)
                if self._done > self._max_bytes:
                    raise ApplianceError(f"was sent more than the {self._max_bytes} bytes expected")
                hasher.update(chunk)
                file.write(chunk)
                if self._progress:
                    self._progress(self._done, self._total)
        if digest is not None and (found := "sha256:" + hasher.hexdigest()) != digest:
            raise ApplianceError(f"{path[:200]!r} arrived with the digest {found}, but should have {digest}")
        if executable:
            place.chmod(place.stat().st_mode | 0o100)
        if mtime is not None:
            os.utime(place, (mtime, mtime))


def _move(source: Path, place: Path) -> None:
    """Rename a file or a folder, or merge a folder into the one that is there."""
    if not os.path.lexists(place):
        source.rename(place)
    elif source.is_dir() and place.is_dir() and not place.is_symlink():
        for name in os.listdir(source):
            _move(source / name, place / name)
    else:
        raise _collision(str(place))
