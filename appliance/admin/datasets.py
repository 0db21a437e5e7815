"""Storing a data set privately, and removing it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from appliance.admin.access import alone, hand_over, list_datasets, read_dataset, republish
from appliance.admin.fingerprints import remember_before_removal
from appliance.admin.leftovers import sweep_scratch
from appliance.climb.signed_plan import MAX_PLAN_BYTES, PLAN_FILE, SignedPlan
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.job import Request, digest_files
from appliance.core.model import is_name, require_name
from appliance.core.receipt import MAX_RECEIPT_BYTES, parse_receipt
from appliance.core.route import DatasetPin
from appliance.home import guarded
from appliance.home.config import editing, with_room
from appliance.home.datasets import MAX_BYTES, MAX_FILES, StoredDataset
from appliance.home.files import sync_file_system
from appliance.home.layout import Home
from appliance.home.queue import read_request
from appliance.home.tree import BadTree, Progress, snapshot
from appliance.trust.root import read_routes


def removed_folder(home: Home) -> Path:
    """Where each removed set's `dataset.json` is kept, so that the same files come back as they were."""
    return home.state / "removed-datasets"


def removed_record(home: Home, content: str) -> Path:
    return removed_folder(home) / f"{content.removeprefix('sha256:')}.json"


def sort_of(stored: StoredDataset) -> str:
    """Nothing but a closing reads a sealed set, so it is neither private nor public."""
    return "sealed" if stored.sealed else "private" if stored.private else "public"


def find_dataset(home: Home, name: str) -> StoredDataset:
    if not (stored := list_datasets(home).get(require_name(name))):
        raise _unknown(name)
    return stored


def public_twins(home: Home, name: str) -> list[str]:
    """The names under which the files of the private set `name` are stored as public."""
    content = find_dataset(home, name).content
    return [other for other, one in list_datasets(home).items() if one.content == content and not one.private]


def _unknown(name: str) -> ApplianceError:
    return ApplianceError(f"there is no data set {name}; `appliance dataset list` shows them")


@contextmanager
def _changing(home: Home) -> Iterator[None]:
    """One addition or removal at a time, or the same files could be stored both sealed and open.

    Those can be slow, so this is not the lock on `config/`.
    """
    with guarded.folder(home, home.datasets) as datasets:
        fcntl.flock(datasets, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(datasets, fcntl.LOCK_UN)


def add_dataset(
    home: Home,
    name: str,
    source: Path,
    *,
    sealed: bool,
    public: bool = False,
    progress: Progress | None = None,
) -> str:
    """Returns its digest. A name keeps its content until it is removed, since plans and routes rest on it."""
    require_name(name)
    sweep_scratch(home)
    guarded.make_folder(home, home.datasets)
    with guarded.private_folder(home, home.datasets) as private:
        (draft := private / name).mkdir()
        files = snapshot(source, draft / "files", progress=progress, max_files=MAX_FILES, max_bytes=MAX_BYTES)
        if not files:
            raise ApplianceError(f"{source} holds no files")
        sync_file_system(draft)
        with _changing(home):
            existing = list_datasets(home)
            stored = _identify(home, digest_files(files), sealed, existing)
            stored = stored.model_copy(update={"private": not public})
            if name not in existing:
                _check_no_private_twin(stored, existing)
                _store(home, draft, stored)
            elif existing[name].content != stored.content:
                raise ApplianceError(
                    f"there is already a different data set {name}; give this one a new name"
                )
            elif sort_of(existing[name]) != sort_of(stored):
                raise ApplianceError(
                    f"{name} is already stored, as {sort_of(existing[name])}; to change that, run "
                    f"`appliance dataset update {name} --{sort_of(stored)}`"
                )
    republish(home)
    return stored.published.digest


def _check_no_private_twin(stored: StoredDataset, existing: dict[str, StoredDataset]) -> None:
    """A new name must not be a way to publish private files."""
    for name, other in existing.items():
        if other.content == stored.content and (sort_of(other), sort_of(stored)) == ("private", "public"):
            raise ApplianceError(
                f"these same files are stored as {name}, which is private; if they may be published, first "
                f"run `appliance dataset update {name} --public`"
            )


def _identify(home: Home, content: str, sealed: bool, existing: dict[str, StoredDataset]) -> StoredDataset:
    """The same files always get the same salt and seal, so that the monitor sees through a new name."""
    known = {
        f"are stored as {name}, which is": one for name, one in existing.items() if one.content == content
    }
    with suppress(FileNotFoundError):
        known["were removed, and can only come back"] = read_dataset(home, removed_record(home, content))
    for where, stored in known.items():
        if stored.sealed != sealed:
            state = "sealed" if stored.sealed else "open"
            raise ApplianceError(f"these same files {where} {state}; a set is one or the other")
    return next(
        iter(known.values()), StoredDataset(content=content, salt=os.urandom(32).hex(), sealed=sealed)
    )


def _store(home: Home, draft: Path, stored: StoredDataset) -> None:
    (draft / "dataset.json").write_bytes(stored.to_bytes())
    hand_over(home, draft)
    sync_file_system(draft)
    guarded.discard(home, home.datasets / draft.name)  # what an interrupted removal left
    with guarded.folder(home, home.datasets) as datasets:
        os.rename(draft, draft.name, dst_dir_fd=datasets)
        os.fsync(datasets)


def remove_dataset(home: Home, name: str) -> None:
    """Delete a set's files, unless something uses it. The ledger keeps its looks and its fingerprint."""
    folder = home.datasets / require_name(name)
    sweep_scratch(home)
    with alone(home), _changing(home):
        if not os.path.lexists(folder):
            raise _unknown(name)
        users = [*_plans_using(home, name), *_admitted_using(home, name)]
        # Before the lock on `config/`, since it can be slow.
        if (stored := list_datasets(home).get(name)) and not users:
            remember_before_removal(home, name, stored)
        with editing(home):
            if users := [*_routes_using(home, name), *users]:
                shown = users if len(users) <= 20 else [*users[:20], f"and {len(users) - 20} more"]
                raise ApplianceError("\n".join([f"{name} was not removed, since it is used by:", *shown]))
            if stored := list_datasets(home).get(name):
                with_room(home, partial(_retire, home, folder, stored))
        _delete(home, folder)
    with_room(home, partial(republish, home))


def _delete(home: Home, folder: Path) -> None:
    """It is renamed first, so that a later sweep finishes a deletion that is cut short."""
    doomed = guarded.scratch_name()
    with guarded.folder(home, home.datasets) as datasets:
        with_room(home, partial(os.rename, folder.name, doomed, src_dir_fd=datasets, dst_dir_fd=datasets))
    guarded.discard(home, home.datasets / doomed)


def _retire(home: Home, folder: Path, stored: StoredDataset) -> None:
    """One rename both takes the set away and remembers it."""
    guarded.make_folder(home, removed_folder(home))
    with guarded.folder(home, folder) as source, guarded.folder(home, removed_folder(home)) as target:
        record = removed_record(home, stored.content).name
        os.rename("dataset.json", record, src_dir_fd=source, dst_dir_fd=target)
        os.fsync(target)


def _routes_using(home: Home, name: str) -> Iterator[str]:
    for route, manifest in read_routes(home).items():
        if any(pin.name == name for pin in manifest.data_sets):
            yield f"the route {route}; run `appliance route remove {route}`, or give it another set"


def read_plan(home: Home, files: Path) -> SignedPlan:
    return SignedPlan.from_bytes(guarded.read(home, files / PLAN_FILE, MAX_PLAN_BYTES))


def plan_pins(home: Home, files: Path) -> dict[str, DatasetPin]:
    """The data sets that a plan names."""
    signed_plan = read_plan(home, files)
    pins = (signed_plan.dataset, signed_plan.sealed.dataset if signed_plan.sealed else None)
    return {pin.name: pin for pin in pins if pin}


def queued_requests(home: Home) -> Iterator[Request]:
    """Those that may still run: not admitted, cancelled or malformed."""
    cancelled = {*guarded.names(home, home.cancelled), *guarded.names(home, home.withdrawn)}
    for job_id in filter(is_name, guarded.names(home, home.queue)):
        if job_id not in cancelled and not home.job(job_id).admission.exists():
            with suppress(Refusal):
                yield read_request(home.queue, job_id)


def _plans_using(home: Home, name: str) -> Iterator[str]:
    for request in queued_requests(home):
        with suppress(BadTree, FileNotFoundError, ValueError):  # A malformed plan can never open.
            if request.kind == "climb" and name in plan_pins(home, home.queue / request.id / "input"):
                yield f"the queued plan {request.id}; cancel it"


def in_progress(home: Home) -> Iterator[tuple[str, bool, set[str] | None]]:
    """Each open climb and each run in progress: its id, whether it is a climb, and the sets that it uses.

    They are None if its records cannot be read, so that it may use any.
    """
    climbs = set(guarded.names(home, home.climbs))
    for job_id in filter(is_name, guarded.names(home, home.jobs)):
        folder = home.job(job_id)
        is_open_climb = job_id in climbs and not home.climb_attestation(job_id).exists()
        if is_open_climb or (folder.admission.exists() and not folder.verdict.exists()):
            yield job_id, is_open_climb, _used_by(home, job_id)


def _used_by(home: Home, job_id: str) -> set[str] | None:
    try:
        receipt = parse_receipt(guarded.read(home, home.job(job_id).receipt, MAX_RECEIPT_BYTES)).receipt
        used = {pin.name for manifest in receipt.routes.values() for pin in manifest.data_sets}
        if receipt.kind == "climb":
            used.update(plan_pins(home, home.job(receipt.job_id).input))
    except (Refusal, BadTree, FileNotFoundError, ValueError):
        return None
    return used


def _admitted_using(home: Home, name: str) -> Iterator[str]:
    for job_id, is_climb, used in in_progress(home):
        if used is None:
            yield f"perhaps {job_id}, whose records cannot be read; wait for it, or cancel it"
        elif name in used:
            yield f"the open climb {job_id}; close it" if is_climb else f"the run {job_id}; wait for it"
