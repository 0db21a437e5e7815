"""From a plan's folder to an open climb, for one person who is both admin and operator."""

import itertools
import re
import shlex
import tempfile
import typing
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from appliance.client import Client, NotFound
from appliance.client.refused import STALE_SEALED_SET, how_to_drop
from appliance.climb.signed_plan import PLAN_FILE, VERSION, SignedPlan
from appliance.core.codes import NOT_OPENED, ApplianceError, Code, Refusal
from appliance.core.job import File, Job
from appliance.core.model import parse_time, require_name
from appliance.core.published import Dataset, Identity
from appliance.experiment.plan.localsets import as_if_stored, find_shared_items, shared_group_warnings
from appliance.experiment.plan.packing import pack, shared_set_warnings, submit_plan
from appliance.experiment.plan.planfile import PlanFile, find_folder
from appliance.experiment.results.overview import fetch_protocol, read_overview
from appliance.experiment.templates.writing import is_made_up
from appliance.home.tree import snapshot

# The starters' route. Any other is the admin's to choose an image and a command for.
ROUTE = "python"
# A deadline may be a span from now, so the same file gives a later one each time. A queued plan whose
# deadline is earlier by more than this is not taken for the same.
_DEADLINE_DRIFT = timedelta(hours=1)

# Given the job that would be signed and its plan, if it has one. Raises unless it may be.
Check = Callable[[Job, SignedPlan | None], None]


class Admin(typing.Protocol):
    def add_route(self, name: str) -> None: ...

    def add_dataset(self, name: str, folder: Path, *, sealed: bool, public: bool) -> None:
        """Changes nothing if the name has these files already, and raises if it has others."""


@dataclass(frozen=True)
class _Data:
    """A data set that the plan names. `folder` is None if there is only the stored one to go by."""

    field: str
    name: str
    folder: Path | None
    sealed: bool
    public: bool

    def as_if_stored(self) -> Dataset:
        return as_if_stored(self.name, self.folder, sealed=self.sealed, private=not self.public)


def _is_inside(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _beside_plan(files: list[File]) -> list[File]:
    return [file for file in files if file.path != PLAN_FILE]


@dataclass(frozen=True)
class _Pack:
    """The plan and its files, as the folder gave them at the time `now`."""

    signed_plan: SignedPlan
    files: list[File]
    now: datetime

    def matches(self, job: Job, theirs: SignedPlan) -> bool:
        """Whether that is this plan in all but its deadline."""
        return (
            (job.kind, job.text) == ("climb", self.signed_plan.hypothesis)
            and theirs.model_copy(update={"deadline": self.signed_plan.deadline}) == self.signed_plan
            and _beside_plan(job.files) == _beside_plan(self.files)
        )

    def matches_deadline(self, theirs: SignedPlan) -> bool:
        drift = parse_time(self.signed_plan.deadline) - parse_time(theirs.deadline)
        return timedelta() <= drift <= _DEADLINE_DRIFT

    def check(self, job: Job, theirs: SignedPlan | None) -> None:
        if not (theirs and self.matches(job, theirs) and self.matches_deadline(theirs)):
            raise ApplianceError(
                f"the {job.kind} that is now queued as {job.id} is not the plan in this folder, so nothing "
                "was signed. Either the folder changed meanwhile, or an agent or the gateway swapped it"
            )


def _ids(folder: Path) -> Iterator[str]:
    """The folder's name, and then that with -2, -3 and so on."""
    stem = "-".join(re.findall("[A-Za-z0-9]+", folder.resolve().name))[:48] or "climb"
    return itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))


def _fresh_name(name: str, taken: Container[str]) -> str:
    stem = re.sub(r"-[0-9]{1,3}$", "", name)[:56]
    return next(fresh for number in itertools.count(2) if (fresh := f"{stem}-{number}") not in taken)


class Start:
    """Checks what it can when it is made. Each step of `run` first looks whether it is already done."""

    def __init__(
        self,
        client: Client,
        path: Path,
        key: Path,
        dataset: Path | None,
        sealed: Path | None,
        say: Callable[[str], None],
    ) -> None:
        self._client, self._path, self._say = client, path, say
        self._done: list[str] = []
        self._folder_options = [
            f"--{word}={folder}" for word, folder in (("dataset", dataset), ("sealed", sealed)) if folder
        ]
        self._data: list[_Data] = []
        try:
            self._written = written = PlanFile.load(path)
            self._packed = {
                field: find_folder(path, field, place, path.parent)
                for field, place in written.folders.items()
            }
            self._find("dataset", written.dataset, dataset, sealed=False)
            self._find(
                "sealed.dataset", written.sealed.dataset if written.sealed else None, sealed, sealed=True
            )
            self._keep_secrets(key)
            self._check_privacy(client.identity())
        except ValueError as error:
            raise ApplianceError(f"{path}: {error}") from None
        self._routes = {written.candidate_route, written.scorer_route}

    def _find(self, field: str, name: str | None, given: Path | None, *, sealed: bool) -> None:
        word = "sealed" if sealed else "dataset"
        if not name:
            if given:
                raise ValueError(f"{field}: missing, so there is no name to store {given} under")
            return
        folder = given or self._path.parent / word
        if not folder.is_dir() and (given or name not in self._client.identity().datasets):
            raise ValueError(f"{field}: there is no folder {folder} to store as {name}; see --{word}")
        if folder.is_dir() and not given and not _is_inside(folder, self._path.parent):
            raise ValueError(f"{field}: {folder} leads out of the plan's folder; to store it, give --{word}")
        public = bool(self._written.public) and not sealed
        self._data.append(_Data(field, name, folder if folder.is_dir() else None, sealed, public))

    def _keep_secrets(self, key: Path) -> None:
        """Someone else may have written the plan, and what it names is copied before any review."""
        stored = {data.field: data.folder for data in self._data if data.folder}
        for field, folder in (self._packed | stored).items():
            if _is_inside(key, folder):
                raise ValueError(f"{field}: {folder} holds your key, which would be copied; move the key")
        for field, folder in self._packed.items():
            if any(_is_inside(folder, data) for data in stored.values()):
                raise ValueError(f"{field}: {folder} is in a data set, and any agent can read a plan's files")

    def _check_privacy(self, identity: Identity) -> None:
        """Raises ValueError unless the open set is, or would be stored, just as private as the plan says."""
        if not (data := next((each for each in self._data if not each.sealed), None)):
            return
        stored, made_up = identity.datasets.get(data.name), self._written.made_up
        if stored and not (stored.private or data.public):
            raise ValueError(
                f"public: the data set {data.name} is stored as public, and the plan does not say so. Say "
                f"`public = true`; or, to hold what candidates print, run "
                f"`appliance dataset update {data.name} --private`"
            )
        if stored.private if stored else not data.public:
            if conflict := self._written.conflict_with_private_data():
                raise ValueError(conflict)
        elif not stored and made_up and data.folder and not is_made_up(data.folder, made_up):
            raise ValueError(
                f"public: {data.folder} is not the made-up data that `climb init` wrote. To keep it private, "
                "remove the lines `public` and `made_up`. If it is no secret, remove only `made_up`"
            )

    def run(
        self,
        admin: Admin,
        sign: Callable[[str, Check], None],
        await_opening: Callable[[str], None],
        climb_id: str | None,
        submitter: str,
    ) -> str:
        """The id of the open climb. `sign` checks one copy of the queued plan, and has that copy approved.

        `await_opening` waits for an admitted plan's verdict, and raises it unless the climb opened.
        """
        ids = _ids(self._path.parent) if climb_id is None else iter([require_name(climb_id)])
        queued = None
        try:
            self._check_overlap()
            self._provide(admin)
            packed = self._pack(identity := self._client.identity())
            self._warn_of_public_copies(packed.signed_plan, identity)
            climb_id = queued = self._queue(ids, packed, submitter)
            if not self._client.state(climb_id).admission:
                sign(climb_id, packed.check)
            if not self._client.state(climb_id).admission:
                raise ApplianceError(f"{climb_id} is signed, and waits for a worker to take its receipt")
            await_opening(climb_id)
            self._say(f"the climb {climb_id} is open until {fetch_protocol(self._client, climb_id).deadline}")
            for warning in shared_set_warnings(self._client, climb_id, packed.signed_plan):
                self._say(f"warning: {warning}")
        except (ApplianceError, OSError) as error:
            if isinstance(error, Refusal) and error.code in NOT_OPENED:
                raise Refusal(error.code, f"{error.detail}\n{self._after_a_failed_opening()}") from None
            if isinstance(error, Refusal) and error.code in STALE_SEALED_SET:
                steps = self._after_a_stale_set(error.code, queued)
                raise Refusal(error.code, "\n".join([error.detail, *steps])) from None
            if not self._done:
                raise
            kept = f"Done so far, and kept: {'; '.join(self._done)}."
            raise ApplianceError(f"{error}\n{kept}\nThe same command goes on from there.") from error
        return climb_id

    def _check_overlap(self) -> None:
        """The worker checks the stored sets too, but only once they are stored and the plan is signed."""
        folders = {data.sealed: data.folder for data in self._data if data.folder}
        if self._written.sealed and len(folders) == 2:
            found = find_shared_items(folders[False], folders[True], self._written.sealed.shared)
            if found.refusal:
                raise found.refusal
            for warning in shared_group_warnings(folders[False], folders[True]):
                self._say(f"warning: {warning}")

    def _after_a_failed_opening(self) -> str:
        how = shlex.join(["appliance", "climb", "rehearse", str(self._path), *self._folder_options])
        return (
            f"The climb did not open. To see the cause, run: {how}\n"
            "Once it is mended, run `climb start` again, which opens the climb under a new id."
        )

    def _after_a_stale_set(self, code: Code, queued: str | None) -> Iterator[str]:
        taken = self._client.identity().datasets
        for data in (each for each in self._data if each.sealed and each.name in taken):
            yield (
                f"A stored set never changes, so a fresh one needs a new name. Put new items in "
                f"{data.folder or self._path.parent / 'sealed'}, and edit {self._path}: replace "
                f'dataset = "{data.name}" under [sealed] with dataset = "{_fresh_name(data.name, taken)}". '
                "Then run `climb start` again."
            )
        if queued:
            yield f"The mended plan gets a new id. The refused plan {how_to_drop(queued, code)}."

    def _did(self, what: str) -> None:
        self._done.append(what)
        self._say(what)

    def _pack(self, identity: Identity) -> _Pack:
        now = datetime.now(UTC)
        with tempfile.TemporaryDirectory(prefix="appliance-plan-") as folder:
            try:
                self._check_privacy(identity)
                signed_plan = pack(
                    self._path,
                    identity,
                    now,
                    Path(folder),
                    within=self._path.parent,
                    choose=self._client.select,
                )
                return _Pack(signed_plan, snapshot(Path(folder)), now)
            except ValueError as error:
                raise ApplianceError(f"{self._path}: {error}") from None

    def _provide(self, admin: Admin) -> None:
        """A taken name is found before anything is changed, and a wrong plan before data is stored."""
        identity = self._client.identity()
        new = [data for data in self._data if data.name not in identity.datasets]
        for data in self._data:
            if data not in new:
                self._store(admin, replace(data, public=not identity.datasets[data.name].private))
                checked = (
                    f"from {data.folder}" if data.folder else "and there is no folder to compare it with"
                )
                self._say(f"the data set {data.name} is already stored, {checked}")
        if ROUTE in self._routes and ROUTE not in identity.routes:
            admin.add_route(ROUTE)
            self._did(f"added the route {ROUTE}")
            identity = self._client.identity()
        if new:
            datasets = identity.datasets | {data.name: data.as_if_stored() for data in new}
            self._pack(identity.model_copy(update={"datasets": datasets}))
        for data in new:
            self._store(admin, data)
            sort = "sealed" if data.sealed else "public open" if data.public else "private open"
            self._did(f"stored {data.folder} as the {sort} set {data.name}")

    def _warn_of_public_copies(self, signed_plan: SignedPlan, identity: Identity) -> None:
        """A new name for the same files, as after a first start with `public = true`, hides nothing."""
        if not (signed_plan.dataset and signed_plan.is_private):
            return
        for name, stored in identity.datasets.items():
            if stored.digest == signed_plan.dataset.digest and not stored.private:
                self._say(
                    f"warning: {name} has the same files as {signed_plan.dataset.name} and is still public; "
                    f"run `appliance dataset update {name} --private`"
                )

    def _store(self, admin: Admin, data: _Data) -> None:
        try:
            if data.folder:
                admin.add_dataset(data.name, data.folder, sealed=data.sealed, public=data.public)
        except ApplianceError as error:
            message = f"{self._path}: {data.field}: {data.folder} was not stored: {error}"
            if data.name in (taken := self._client.identity().datasets):
                line = f'dataset = "{data.name}"{" under [sealed]" if data.sealed else ""}'
                message += (
                    f"\nA stored set never changes. If you have changed {data.folder}, edit {self._path}: "
                    f'replace {line} with dataset = "{_fresh_name(data.name, taken)}". Then run this '
                    "command again."
                )
            raise ApplianceError(message) from None

    def _queue(self, ids: Iterator[str], packed: _Pack, submitter: str) -> str:
        """The first id that is free, which gets the plan, or that has this plan, queued or open."""
        path = self._path
        for climb_id in ids:
            try:
                obstacle = self._obstacle(climb_id, packed)
            except NotFound:
                submit_plan(
                    self._client,
                    path,
                    packed.now,
                    id=climb_id,
                    submitter=submitter,
                    within=path.parent,
                    tell=self._say,
                )
                self._did(f"queued the plan as {climb_id}")
                return climb_id
            if not obstacle:
                self._say(f"this plan is already there as {climb_id}")
                return climb_id
            self._say(f"{climb_id} {obstacle}")
        raise ApplianceError("that id is taken; give another --id, or none")

    def _obstacle(self, climb_id: str, packed: _Pack) -> str | None:
        """Why what has this id cannot stand for the plan. Raises `NotFound` if the id is free."""
        state = self._client.state(climb_id)
        try:
            job = self._client.job(climb_id)
            theirs = fetch_protocol(self._client, climb_id) if job.kind == "climb" else None
        except (NotFound, Refusal):
            return "is taken"
        if theirs and theirs.schema_version != VERSION:
            return f"is a plan of version {theirs.schema_version}, which can no longer run"
        if theirs is None or not packed.matches(job, theirs):
            return f"is another {'plan' if theirs else job.kind}, and is left as it is"
        if parse_time(theirs.deadline) <= datetime.now(UTC):
            return "has this plan, but is past its deadline"
        if state.verdict and state.verdict.code is Code.JOB_CANCELLED:
            return "has this plan, but was cancelled"
        if state.admission and not state.verdict:
            return None  # Its baseline is still being run.
        if state.admission and state.verdict and not state.verdict.ok:
            return f"has this plan, but did not open: {state.verdict.code}"
        if state.admission:
            status = read_overview(self._client, climb_id).status
            return None if status == "open" else f"has this plan, but is {status}"
        if not packed.matches_deadline(theirs):
            return "has this plan with another deadline, and is left unsigned"
        return None
