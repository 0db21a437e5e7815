"""`plan.toml`: a plan as a person writes it, with names and folders where the signed plan has digests."""

import os
import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field

from appliance.climb.comparison import RUNS
from appliance.climb.plan import Plan
from appliance.climb.signed_plan import MAX_LISTED, MAX_PLAN_BYTES, VERSION, SealedTerms, SignedPlan, Terms
from appliance.core.codes import ApplianceError
from appliance.core.model import Digest, Name, format_time, parse_time
from appliance.core.route import DatasetPin, Word

NAME = "plan.toml"

_SPAN = re.compile(r"([0-9]{1,6}) ?([smhd])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_Place = Annotated[Word, Field(min_length=1)]
_Pinner = Callable[[str, str, bool], DatasetPin]


def _as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


def _valid_deadline(text: str) -> str:
    if not _SPAN.fullmatch(text):
        try:
            parse_time(text)
        except ValueError:
            raise ValueError(
                'should be a span such as "12h", or a time with a zone: 2030-01-31T09:00:00Z'
            ) from None
    return text


def _not_a_digest(place: str) -> str:
    if is_digest(place):
        raise ValueError("is run before the climb opens, so give its folder and not a digest")
    return place


class SealedTable(SealedTerms):
    dataset: Name | None = None
    baseline: Annotated[_Place, AfterValidator(_not_a_digest)]


class PlanFile(Plan, Terms):
    """Each of `candidates` is a method digest or a folder.

    `public` is None if the plan does not say. `made_up` is the data that a starter's `public` is meant for.
    """

    dataset: Name | None = None
    public: bool | None = None
    made_up: Digest | None = None
    deadline: Annotated[str, BeforeValidator(_as_text), AfterValidator(_valid_deadline)]
    scorer: _Place = "scorer"
    candidates: Annotated[list[_Place], Field(max_length=MAX_LISTED, default_factory=list)]
    sealed: SealedTable | None = None

    @classmethod
    def load(cls, path: Path) -> Self:
        """Raises ValueError naming the line or the field."""
        with path.open("rb") as file:
            data = file.read(MAX_PLAN_BYTES + 1)
        if len(data) > MAX_PLAN_BYTES:
            raise ValueError(f"it is longer than {MAX_PLAN_BYTES} bytes")
        try:
            return cls.parse_toml(data)
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
        except RecursionError:
            raise ValueError("it is nested too deeply") from None

    @property
    def plan(self) -> Plan:
        return Plan(**{field: getattr(self, field) for field in Plan.model_fields})

    @property
    def folders(self) -> dict[str, str]:
        """Each field that names a folder, with the place that it gives."""
        methods = {"sealed.baseline": self.sealed.baseline} if self.sealed else {}
        methods |= {f"candidates.{number}": place for number, place in enumerate(self.candidates)}
        return {"scorer": self.scorer} | {field: at for field, at in methods.items() if not is_digest(at)}

    def deadline_from(self, now: datetime) -> str:
        if span := _SPAN.fullmatch(self.deadline):
            return format_time(now + timedelta(**{_UNITS[span[2]]: int(span[1])}), "seconds")
        return format_time(parse_time(self.deadline), "auto")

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

    def _pin_open_set(self, pin: _Pinner) -> DatasetPin | None:
        if not self.dataset:
            return None
        found = pin("dataset", self.dataset, False)
        if self.public is False:  # `check_fit` then refuses a set that is stored as public.
            found = found.model_copy(update={"private": True})
        if found.private and (conflict := self.conflict_with_private_data()):
            raise ValueError(conflict)
        return found

    def to_protocol(self, now: datetime, pin: _Pinner, method: Callable[[str, str], str]) -> SignedPlan:
        """The plan to sign, which is always of the current version. Raises ValueError naming the field.

        `pin(field, name, is_sealed)` finds a data set, and `method(field, place)` gives a method's digest.
        """
        fields = self.model_dump(include=set(Terms.model_fields)) | {
            "schema_version": VERSION,
            "dataset": self._pin_open_set(pin),
            "plan": self.plan,
            "deadline": self.deadline_from(now),
            "candidates": [method(f"candidates.{n}", place) for n, place in enumerate(self.candidates)],
        }
        if sealed := self.sealed:
            fields["sealed"] = sealed.model_dump(include=set(SealedTerms.model_fields)) | {
                "dataset": pin("sealed.dataset", sealed.dataset, True) if sealed.dataset else None,
                "runs": sealed.runs or RUNS,
                "baseline": method("sealed.baseline", sealed.baseline),
            }
        return SignedPlan.parse(fields)


def locate(path: Path) -> Path:
    """The plan file, given it or its folder."""
    if not (found := path / NAME if path.is_dir() else path).is_file():
        raise ApplianceError(f"there is no file {found}; `appliance climb init DIR` writes one to start from")
    return found


def is_digest(place: str) -> bool:
    return place.startswith("sha256:")


def find_folder(plan_path: Path, field: str, place: str, within: Path | None = None) -> Path:
    """A folder that the plan names, inside `within` if that is given. Raises ValueError naming `field`."""
    folder = plan_path.parent / place
    if within and not Path(os.path.realpath(folder)).is_relative_to(within.resolve()):
        raise ValueError(f"{field}: {place!r} is outside the folder that this plan may use")
    if not folder.is_dir():
        raise ValueError(f"{field}: {folder} is not a folder")
    return folder
