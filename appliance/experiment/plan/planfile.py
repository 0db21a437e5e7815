"""`plan.toml`: a plan as a person writes it, with names and folders where the signed plan has digests."""

from collections.abc import Mapping
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field

from appliance.climb.comparison import RUNS
from appliance.climb.plan import Plan
from appliance.climb.signed_plan import (
    MAX_LISTED,
    MAX_PLAN_BYTES,
    VERSION,
    SealedTerms,
    SignedPlan,
    Terms,
    find_dataset,
)
from appliance.core.codes import ApplianceError
from appliance.core.model import Digest, Name, format_time, parse_time
from appliance.core.published import Dataset
from appliance.core.route import DatasetPin, Manifest, Word
from appliance.core.units import parse_duration
from appliance.home.bounded import read_bounded

NAME = "plan.toml"

_Place = Annotated[Word, Field(min_length=1)]


def _as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


def _deadline(text: str, now: datetime) -> str:
    """The time that `deadline` stands for. A span needs its unit, since a bare 12 could mean hours."""
    try:
        if text.strip().isdigit() or ":" in text:
            return format_time(parse_time(text), "auto")
        return format_time(now + timedelta(seconds=parse_duration(text)), "seconds")
    except (ValueError, OverflowError):
        raise ValueError(
            'deadline: should be a span such as "12h", or a time with a zone: 2030-01-31T09:00:00Z'
        ) from None


def _not_a_digest(place: str) -> str:
    if _is_digest(place):
        raise ValueError("is run before the climb opens, so give its folder and not a digest")
    return place


class SealedTable(SealedTerms):
    dataset: Name | None = None
    baseline: Annotated[_Place, AfterValidator(_not_a_digest)]


class PlanFile(Plan, Terms):
    """The fields of `plan.toml`. Each of `candidates` is a method digest or a folder.

    `public` is None if the plan does not say. `made_up` is the data that a template's `public` is meant for.
    """

    dataset: Name | None = None
    public: bool | None = None
    made_up: Digest | None = None
    deadline: Annotated[str, BeforeValidator(_as_text)]
    scorer: _Place = "scorer"
    candidates: Annotated[list[_Place], Field(max_length=MAX_LISTED, default_factory=list)]
    sealed: SealedTable | None = None

    @classmethod
    def load(cls, path: Path) -> Self:
        """Parse the file. Raises ValueError naming the line or the field."""
        try:
            return cls.parse_toml(read_bounded(path, MAX_PLAN_BYTES))
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    @property
    def folders(self) -> dict[str, str]:
        """Each field that names a folder, with the place that it gives."""
        methods = {"sealed.baseline": self.sealed.baseline} if self.sealed else {}
        methods |= {f"candidates.{number}": place for number, place in enumerate(self.candidates)}
        return {"scorer": self.scorer} | {field: at for field, at in methods.items() if not _is_digest(at)}

    def conflict_with_private_data(self) -> str | None:
        """Why this plan could not run on a private open set, and what to do about it."""
        if not self.dataset:
            return None
        publish = f"`appliance dataset update {self.dataset} --public`"
        if self.public:
            return (
                f"public: the data set {self.dataset} is stored as private. Remove `public = true`; or, if "
                f"the data is no secret, have the admin run {publish}"
            )
        if field := "feedback" if self.feedback else "exact" if self.exact else None:
            return (
                f"{field}: it publishes results, so it is refused while the data set {self.dataset} is "
                f"private. Remove it; or, if the data is no secret, say `public = true` and, if the set is "
                f"already stored, have the admin run {publish}"
            )
        return None

    def _pin_open_set(self, datasets: Mapping[str, Dataset]) -> DatasetPin | None:
        if not self.dataset:
            return None
        found = find_dataset("dataset", self.dataset, datasets, sealed=False)
        if self.public is False:  # `check_fit` then refuses a set that is stored as public.
            found = found.model_copy(update={"private": True})
        if found.private and (conflict := self.conflict_with_private_data()):
            raise ValueError(conflict)
        return found

    def to_signed_plan(
        self,
        now: datetime,
        routes: Mapping[str, Manifest],
        datasets: Mapping[str, Dataset],
        digests: Mapping[str, str],
    ) -> SignedPlan:
        """The plan to sign, which is always of the current version. Raises ValueError naming the field.

        `digests` has the digest of each method in `folders`, by the same field.
        """
        used = {self.candidate_route, self.scorer_route} & routes.keys()
        fields = self.model_dump(include=set(Terms.model_fields)) | {
            "schema_version": VERSION,
            "dataset": self._pin_open_set(datasets),
            "private_routes": any(routes[name].is_private for name in used),
            "plan": Plan(**{field: getattr(self, field) for field in Plan.model_fields}),
            "deadline": _deadline(self.deadline, now),
            "candidates": [digests.get(f"candidates.{n}", place) for n, place in enumerate(self.candidates)],
        }
        if sealed := self.sealed:
            fields["sealed"] = sealed.model_dump(include=set(SealedTerms.model_fields)) | {
                "dataset": sealed.dataset
                and find_dataset("sealed.dataset", sealed.dataset, datasets, sealed=True),
                "runs": sealed.runs or RUNS,
                "baseline": digests["sealed.baseline"],
            }
        return SignedPlan.parse(fields)


def _is_digest(place: str) -> bool:
    return place.startswith("sha256:")


def locate(path: Path) -> Path:
    """The plan file, given it or its folder."""
    if not (found := path / NAME if path.is_dir() else path).is_file():
        raise ApplianceError(f"there is no file {found}; `appliance climb init DIR` writes one to start from")
    return found
