"""A climb in the appliance: the plan that a receipt freezes, and how the worker and an auditor apply it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, model_validator

from appliance.climb.comparison import LEVEL, MIN_RUNS, RUNS
from appliance.climb.confirmation import check_confirm_gauges
from appliance.climb.numbers import PUBLISHED_DIGITS
from appliance.climb.plan import Plan
from appliance.core.canonical import canonical, digest_value, load_json
from appliance.core.job import File, Job, digest_files
from appliance.core.model import Digest, Model, Name, Time, added_later, parse_time
from appliance.core.published import Dataset
from appliance.core.route import DatasetPin, Manifest
from appliance.core.verdict import Commitment

PLAN_FILE = "plan.json"
MAX_PLAN_BYTES = 1 << 20
MAX_ATTEMPTS = 1_000_000
MAX_LISTED = 10_000
MAX_RUNS = 100
# Plans of every version are read, but only those of this one are admitted.
VERSION = 3

_Prose = Annotated[str, Field(min_length=1, max_length=10_000)]
_Path = Annotated[str, Field(pattern=r"^[^\x00-\x1f\\]+$", max_length=1000)]
# They are part of a key in the ledger.
_MAX_SHARED_BYTES = 2000


class Supersedes(Model):
    id: Name
    reason: _Prose


class SealedTerms(Model):
    """The parts of `Sealed` that read the same in `plan.toml`. `reuse` declares a further look at the set."""

    confirm_gauges: Annotated[list[Name], Field(min_length=1)]
    min_attempts: Annotated[int, Field(ge=0)] = 1
    level: Annotated[float, Field(gt=0, le=0.5)] = LEVEL
    reuse: bool = False
    # Pairs of runs.
    runs: Annotated[int, Field(ge=1, le=MAX_RUNS)] | None = added_later()
    # The paths, such as a training set, whose items need not be new.
    shared: list[_Path] = added_later([])
    baseline_at_floor: bool = added_later(False)
    # Whether the scorer makes its items from each pair's seed, in place of a sealed data set.
    generated: bool = added_later(False)


class Sealed(SealedTerms):
    dataset: DatasetPin | None = added_later()
    baseline: Digest


class Terms(Model):
    """The parts of `SignedPlan` that read the same in `plan.toml`."""

    schema_version: Annotated[int, Field(ge=1, le=VERSION)] = 1
    hypothesis: _Prose
    candidate_route: Name
    scorer_route: Name
    seed: Annotated[int, Field(ge=0, lt=1 << 53)] = 0
    attempts: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS)]
    open_candidates: bool = False
    max_scorer_failures: Annotated[int, Field(ge=1, le=MAX_ATTEMPTS)] = 5
    supersedes: Supersedes | None = None
    # The rest came with version 2.
    digits: Annotated[int, Field(ge=1, le=17)] = added_later(PUBLISHED_DIGITS)
    feedback: bool = added_later(False)
    rematch: Annotated[int, Field(ge=0, le=MAX_RUNS)] = added_later(0)
    exact: bool = added_later(False)


def stdin_for(seed: int) -> bytes:
    """What candidate and scorer both read on stdin."""
    return canonical({"seed": seed})


class SignedPlan(Terms):
    """`input/plan.json`. Beside it are `scorer/`, any `baseline/` and, if packed, `candidates/N/`.

    Packed candidates are there to be read by the signer. Only `candidates` decides what may run.
    """

    dataset: DatasetPin | None = None
    plan: Plan
    deadline: Time
    candidates: Annotated[list[Digest], Field(max_length=MAX_LISTED, default_factory=list)]
    sealed: Sealed | None = None
    # Whether either route mounts a private data set of its own.
    private_routes: bool = added_later(False)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read `plan.json` of any version. Raises ValueError naming the field."""
        if len(data) > MAX_PLAN_BYTES:
            raise ValueError(f"it is longer than {MAX_PLAN_BYTES} bytes")
        return cls.parse(load_json(data))

    @property
    def runs(self) -> int:
        """The pairs of runs in its sealed confirmation."""
        if not self.sealed:
            return 0
        return self.sealed.runs or {1: 1, 2: 5}.get(self.schema_version, RUNS)

    @property
    def is_private(self) -> bool:
        """Whether what its candidates print is held. The sealed set does not count."""
        return self.private_routes or (self.dataset is not None and self.dataset.private)

    @property
    def is_timed(self) -> bool:
        return self.sealed is not None and any(map(self.plan.is_time, self.sealed.confirm_gauges))

    @property
    def needs_no_data(self) -> bool:
        """Whether it can do without an open data set, or with only one part of one."""
        return self.exact or (self.sealed is not None and self.sealed.generated)

    def most_runs(self) -> tuple[int, int]:
        """The most sandboxes that its signature allows: on the candidates' route, and on the scorer's."""
        opening = (self.rematch or 1) + 1 + MIN_RUNS if self.sealed else 0
        # A pair is two scored runs, and as many pairs again may be replaced. A timed run follows a warm-up.
        closing = 4 * self.runs
        scored = opening + self.attempts * (1 + 4 * self.rematch) + closing
        return scored + (closing if self.is_timed else 0), scored + (1 + MIN_RUNS if self.exact else 0)

    @model_validator(mode="after")
    def _publishes_nothing_private(self) -> Self:
        for field, shown in ("feedback", "the scorer's messages"), ("exact", "the accepted answers"):
            if self.is_private and getattr(self, field):
                raise ValueError(
                    f"{field}: would publish {shown}, and a data set of the climb or of its routes is private"
                )
        return self

    @model_validator(mode="after")
    def _can_be_carried_out(self) -> Self:
        if bool(self.candidates) == self.open_candidates:
            raise ValueError("candidates: either list them or say open_candidates = true, and not both")
        if 0 < self.rematch < MIN_RUNS:
            raise ValueError(f"rematch: should be at least {MIN_RUNS}")
        if self.exact and (self.sealed or self.rematch):
            raise ValueError(
                "exact: the scorer checks an answer outright, so it takes no sealed set or rematch"
            )
        if not (self.dataset or self.needs_no_data):
            raise ValueError("dataset: missing")
        return self

    @model_validator(mode="after")
    def _can_be_confirmed(self) -> Self:
        if not (sealed := self.sealed):
            return self
        if bool(sealed.dataset) == sealed.generated:
            raise ValueError("sealed.dataset: either name one or say generated = true, and not both")
        if sealed.generated and (sealed.reuse or sealed.shared):
            raise ValueError(
                "sealed.generated: there is no sealed data set for `reuse` or `shared` to speak of"
            )
        if len("\n".join(sealed.shared).encode()) > _MAX_SHARED_BYTES:
            raise ValueError(
                f"sealed.shared: is longer than {_MAX_SHARED_BYTES} bytes; name a folder instead"
            )
        ours, theirs = sealed.dataset, self.dataset
        if ours and theirs and (ours.name == theirs.name or ours.digest == theirs.digest):
            raise ValueError("sealed.dataset: is the open data set, so it could confirm nothing")
        try:
            check_confirm_gauges(self.plan, sealed.confirm_gauges)
        except ValueError as error:
            raise ValueError(f"sealed.confirm_gauges: {error}") from None
        if sealed.level > LEVEL and self.schema_version == VERSION:
            raise ValueError(f"sealed.level: should be at most {LEVEL}")
        if 1 < self.runs < MIN_RUNS:
            raise ValueError(f"sealed.runs: should be at least {MIN_RUNS}, or 1 where no method varies")
        if self.is_timed and self.runs == 1:
            raise ValueError(f"sealed.confirm_gauges: a time varies, so it needs at least {MIN_RUNS} runs")
        possible = min(self.attempts, len(set(self.candidates)) or self.attempts)
        if sealed.min_attempts > possible:
            raise ValueError(f"sealed.min_attempts: is more than the {possible} that this plan allows")
        return self


def files_under(job: Job, folder: str) -> list[File]:
    """The job's files inside `folder`, with paths relative to it."""
    prefix = folder + "/"
    inside = (file for file in job.files if file.path.startswith(prefix))
    return [file.model_copy(update={"path": file.path.removeprefix(prefix)}) for file in inside]


def read_signed_plan(plan_job: Job, data: bytes) -> SignedPlan:
    """`plan.json`, checked against the job that carries it. Raises ValueError naming the field."""
    signed_plan = SignedPlan.from_bytes(data)
    if signed_plan.candidate_route != plan_job.route:
        raise ValueError(f"candidate_route: should be {plan_job.route}, the route of the job that carries it")
    if signed_plan.hypothesis != plan_job.text:
        raise ValueError("hypothesis: should be the text of the job that carries it")
    packed = files_under(plan_job, "baseline")
    if signed_plan.sealed and packed and digest_files(packed) != signed_plan.sealed.baseline:
        raise ValueError("sealed.baseline: is not the digest of the files in baseline/")
    if signed_plan.sealed and not packed and signed_plan.schema_version == VERSION:
        raise ValueError(
            "sealed.baseline: is run before the climb opens, so give its folder and not a digest"
        )
    return signed_plan


def find_dataset(field: str, name: str, datasets: Mapping[str, Dataset], *, sealed: bool) -> DatasetPin:
    """The stored data set of that name, if it is of the wanted sort. Raises ValueError naming `field`."""
    if name not in datasets:
        command = f"appliance dataset add {name} DIR{' --sealed' if sealed else ''}"
        raise ValueError(f"{field}: there is no data set {name}; the admin stores one with `{command}`")
    if datasets[name].sealed and not sealed:
        raise ValueError(f"{field}: {name} is sealed, so attempts cannot be scored on it")
    if sealed and not datasets[name].sealed:
        raise ValueError(f"{field}: {name} was not added with --sealed, so it may have been seen already")
    return DatasetPin(name=name, digest=datasets[name].digest, private=datasets[name].private and not sealed)


def check_version(signed_plan: SignedPlan) -> None:
    if signed_plan.schema_version != VERSION:
        raise ValueError(
            f"schema_version: only version {VERSION} plans run, and this is {signed_plan.schema_version}; "
            "queue it again with `climb start` or `climb plan`"
        )


def check_privacy(signed_plan: SignedPlan, *routes: Manifest) -> None:
    """Raises ValueError unless the plan is right about its routes' own data sets."""
    if signed_plan.private_routes != any(route.is_private for route in routes):
        found = "none" if signed_plan.private_routes else "one"
        raise ValueError(f"private_routes: of its routes' data sets, {found} is private now; plan it again")


def check_fit(
    signed_plan: SignedPlan, routes: Mapping[str, Manifest], datasets: Mapping[str, Dataset], now: datetime
) -> None:
    """Raises ValueError, naming the field, unless an appliance with these could open the climb now."""
    check_version(signed_plan)
    for field, name in (
        ("candidate_route", signed_plan.candidate_route),
        ("scorer_route", signed_plan.scorer_route),
    ):
        if name not in routes:
            known = ", ".join(sorted(routes)) or "none yet; the admin adds one with `appliance route add`"
            raise ValueError(f"{field}: there is no route {name}. Routes: {known}")
        for own in routes[name].data_sets:
            if signed_plan.dataset and own.digest == signed_plan.dataset.digest:
                raise ValueError(
                    f"{field}: {name} mounts {own.name}, which is the climb's open set, labels and all"
                )
    check_privacy(signed_plan, routes[signed_plan.candidate_route], routes[signed_plan.scorer_route])
    pins = [("dataset", signed_plan.dataset, False)] if signed_plan.dataset else []
    if signed_plan.sealed and signed_plan.sealed.dataset:
        pins.append(("sealed.dataset", signed_plan.sealed.dataset, True))
    for field, pin, sealed in pins:
        stored = find_dataset(field, pin.name, datasets, sealed=sealed)
        if stored.digest != pin.digest:
            raise ValueError(f"{field}: {pin.name} is not the data set that the plan was made for")
        if stored.private != pin.private:
            found, wanted = ("private", "public") if stored.private else ("public", "private")
            raise ValueError(
                f"{field}: {pin.name} is {found}, and the plan takes it for {wanted}; change the plan, or "
                f"have the admin run `appliance dataset update {pin.name} --{wanted}`"
            )
        lacking = [f"{part}/" for part in datasets[pin.name].lacks]
        if len(lacking) > (1 if signed_plan.needs_no_data else 0):
            raise ValueError(f"{field}: {pin.name} has no files in {' or '.join(lacking)}, as a climb's must")
    if parse_time(signed_plan.deadline) <= now:
        raise ValueError(f"deadline: {signed_plan.deadline} has passed")


def commit(
    signed_plan: SignedPlan, plan_job: Job, scorer: Manifest, candidate_files: list[File]
) -> Commitment:
    """An attempt's three digests. The seed is in none, so trying seeds shows up as a resubmission."""
    gauges = {
        "schema_version": 1,
        "plan": signed_plan.plan.to_digest(),
        "scorer_files": digest_files(files_under(plan_job, "scorer")),
        "scorer_route": scorer.to_digest(),
    }
    if signed_plan.digits != PUBLISHED_DIGITS:
        gauges["digits"] = signed_plan.digits
    samples = signed_plan.dataset.digest if signed_plan.dataset else digest_files([])
    return Commitment(method=digest_files(candidate_files), samples=samples, gauges=digest_value(gauges))
