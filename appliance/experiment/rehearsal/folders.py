"""A plan file, and the folders on this machine that stand for its programs and data sets."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from appliance.climb.signed_plan import SignedPlan, check_fit
from appliance.core.canonical import digest_value
from appliance.core.codes import ApplianceError
from appliance.core.route import DatasetPin, Manifest
from appliance.experiment.plan.localsets import as_if_stored
from appliance.experiment.plan.planfile import PlanFile, find_folder


def _unsigned(written: PlanFile) -> SignedPlan:
    """The plan as `climb plan` would check it, but open to any candidate and with digests of mere names."""
    return written.model_copy(update={"candidates": [], "open_candidates": True}).to_protocol(
        datetime.now(UTC),
        lambda field, name, is_sealed: DatasetPin(name=name, digest=digest_value(name)),
        lambda field, place: digest_value(place),
    )


def _default_candidates(path: Path, written: PlanFile) -> list[Path]:
    """The candidates that the plan gives as folders or, for an open plan, `candidate/`."""
    listed = {field: at for field, at in written.folders.items() if field.startswith("candidates.")}
    folders = [find_folder(path, field, at) for field, at in listed.items()]
    if not written.candidates and (path.parent / "candidate").is_dir():
        folders.append(path.parent / "candidate")
    if not (folders or written.sealed):
        raise ValueError("it names no candidate's folder, so give one after it")
    return list(dict.fromkeys(folders))


def _open_set(path: Path, signed_plan: SignedPlan, given: Path | None) -> Path | None:
    if not (signed_plan.dataset or given):
        return None
    if not (folder := given or path.parent / "dataset").is_dir():
        raise ValueError(f"dataset: there is no folder {folder} with inputs/ and labels/; see --dataset")
    return folder


def _sealed_set(path: Path, signed_plan: SignedPlan, given: Path | None) -> Path | None:
    """It may be absent, since it is kept away from whoever writes candidates."""
    if not (signed_plan.sealed and signed_plan.sealed.dataset):
        if given:
            raise ValueError(f"sealed.dataset: missing, so the plan has no use for {given}")
        return None
    if given and not given.is_dir():
        raise ValueError(f"sealed.dataset: there is no folder {given}")
    return folder if (folder := given or path.parent / "sealed").is_dir() else None


@dataclass(frozen=True)
class LocalPlan:
    """`baseline` is None unless the plan has `[sealed]`. `is_chosen` is whether the user named candidates."""

    path: Path
    written: PlanFile
    signed_plan: SignedPlan
    scorer: Path
    baseline: Path | None
    candidates: list[Path]
    is_chosen: bool
    open_set: Path | None
    sealed_set: Path | None

    @classmethod
    def load(cls, path: Path, candidates: list[Path], dataset: Path | None, sealed: Path | None) -> Self:
        """Checks the plan and finds its folders, which needs no engine."""
        try:
            signed_plan = _unsigned(written := PlanFile.load(path))
            return cls(
                path,
                written,
                signed_plan,
                find_folder(path, "scorer", written.scorer),
                find_folder(path, "sealed.baseline", written.sealed.baseline) if written.sealed else None,
                candidates or _default_candidates(path, written),
                bool(candidates),
                _open_set(path, signed_plan, dataset),
                _sealed_set(path, signed_plan, sealed),
            )
        except ValueError as error:
            raise ApplianceError(f"{path}: {error}") from None

    def check_fit(self, routes: Mapping[str, Manifest]) -> None:
        """Raises unless an appliance with these routes, and these folders stored, would admit the plan."""
        signed_plan, datasets = self.signed_plan, {}
        if pin := signed_plan.dataset:
            datasets[pin.name] = as_if_stored(pin.name, self.open_set, sealed=False, private=pin.private)
        if pin := signed_plan.sealed.dataset if signed_plan.sealed else None:
            datasets[pin.name] = as_if_stored(pin.name, self.sealed_set, sealed=True, private=False)
        try:
            check_fit(signed_plan, routes, datasets, datetime.now(UTC))
        except ValueError as error:
            raise ApplianceError(f"{self.path}: {error}") from None
