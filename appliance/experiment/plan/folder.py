"""The one reader of a plan's folder: `plan.toml`, the programs that it names and its data sets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from appliance.climb.scoring import DATA_FOLDERS
from appliance.core.canonical import digest_value
from appliance.core.codes import ApplianceError
from appliance.core.published import Dataset
from appliance.experiment.plan.planfile import PlanFile, locate


@dataclass(frozen=True)
class LocalSet:
    """A data set that the plan names. `folder` is None if this machine has no copy."""

    name: str
    folder: Path | None
    sealed: bool
    # Whether the command named the folder. Otherwise it stands beside the plan.
    is_given: bool

    @property
    def field(self) -> str:
        return "sealed.dataset" if self.sealed else "dataset"

    @property
    def option(self) -> str:
        """The name of its option, and of its default folder."""
        return "sealed" if self.sealed else "dataset"

    def as_if_stored(self, *, private: bool) -> Dataset:
        """What the appliance would publish of it, with a made-up digest."""
        lacks = [
            part
            for part in DATA_FOLDERS.values()
            if self.folder and not any(path.is_file() for path in (self.folder / part).rglob("*"))
        ]
        return Dataset(digest=digest_value(self.name), sealed=self.sealed, private=private, lacks=lacks)


@dataclass(frozen=True)
class PlanFolder:
    """`programs` has the folder of `scorer`, `sealed.baseline` and each `candidates.N` that is no digest."""

    path: Path
    # What messages call the plan file.
    name: Path
    written: PlanFile
    programs: dict[str, Path]
    open_set: LocalSet | None
    sealed_set: LocalSet | None

    @classmethod
    def read(
        cls,
        path: Path,
        *,
        dataset: Path | None = None,
        sealed: Path | None = None,
        within: Path | None = None,
        top: Path | None = None,
    ) -> Self:
        """Read a plan file, or the one in a folder. Raises `ApplianceError` naming the line or the field.

        `dataset` and `sealed` replace the folders of those names beside the plan. With `within`, every
        program must lie inside that folder. With `top`, messages give the file's path from there.
        """
        path = locate(path)
        with blaming_plan(name := path.relative_to(top) if top else path):
            written = PlanFile.load(path)
            return cls(
                path,
                name,
                written,
                {field: _program(path, field, place, within) for field, place in written.folders.items()},
                _local_set(path, written.dataset, dataset, sealed=False),
                _local_set(path, written.sealed.dataset if written.sealed else None, sealed, sealed=True),
            )

    @property
    def datasets(self) -> list[LocalSet]:
        return [each for each in (self.open_set, self.sealed_set) if each]

    @property
    def open_folder(self) -> Path | None:
        return self.open_set.folder if self.open_set else None

    @property
    def sealed_folder(self) -> Path | None:
        return self.sealed_set.folder if self.sealed_set else None


@contextmanager
def blaming_plan(path: Path) -> Iterator[None]:
    """Turn a ValueError, which names a field, into an `ApplianceError` that also names the plan file."""
    try:
        yield
    except ValueError as error:
        raise ApplianceError(f"{path}: {error}") from None


def is_inside(path: Path, folder: Path) -> bool:
    """Whether the path, with its links followed, is in the folder."""
    return Path(os.path.realpath(path)).is_relative_to(folder.resolve())


def _program(path: Path, field: str, place: str, within: Path | None) -> Path:
    folder = path.parent / place
    if within and not is_inside(folder, within):
        raise ValueError(f"{field}: {place!r} is outside the folder that this plan may use")
    if not folder.is_dir():
        raise ValueError(f"{field}: {place!r} is not a folder")
    return folder


def _local_set(path: Path, name: str | None, given: Path | None, *, sealed: bool) -> LocalSet | None:
    found = LocalSet(name or "", None, sealed, is_given=given is not None)
    if given and not name:
        raise ValueError(f"{found.field}: missing, so the plan has no use for {given}")
    if given and not given.is_dir():
        raise ValueError(f"{found.field}: there is no folder {given}")
    if (folder := given or path.parent / found.option).is_dir():
        found = replace(found, folder=folder)
    return found if name else None
