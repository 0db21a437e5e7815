"""Storing a data set privately, and removing it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from appliance.admin.access import alone, hand_over, list_datasets, read_dataset, republish
from appliance.climb.protocol import MAX_PLAN_BYTES, PLAN_FILE, Protocol
from appliance.core.canonical import load_json
from appliance.core.codes import ApplianceError, Refusal
from appliance.core.job import digest_files
from appliance.core.model import is_name, require_name
from appliance.core.receipt import MAX_RECEIPT_BYTES, parse_receipt
from appliance.home import guarded
from appliance.home.config import with_room
from appliance.home.datasets import MAX_BYTES, MAX_FILES, StoredDataset
from appliance.home.files import sync_file_system
from appliance.home.layout import Home
from appliance.home.queue import read_request
from appliance.home.tree import BadTree, Progress, snapshot
from appliance.trust.root import read_routes


def removed_folder(home: Home) -> Path:
    """Where each removed set's `dataset.json` is kept, so that the same files come back as they were."""
    return home.state / "removed-datasets"


def _removed_record(home: Home, content: str) -> Path:
    return removed_folder(home) / f"{content.removeprefix('sha256:')}.json"


@contextmanager
def _changing(home: Home) -> Iterator[None]:
    """One change at a time, or the same files could be stored both sealed and open."""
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
                _store(home, draft, stored)
            elif existing[name].content != stored.content:
                raise ApplianceError(
                    f"there is already a different data set {name}; give this one a new name"
                )
    republish(home)
    return stored.published.digest


def _identify(home: Home, content: str, sealed: bool, existing: dict[str, StoredDataset]) -> StoredDataset:
    """The same files always get the same salt and seal, so that the monitor sees through a new name."""
    known = {
        f"are stored as {name}, which is": one for name, one in existing.items() if one.content == content
    }
    with suppress(FileNotFoundError):
        known["were removed, and can only come back"] = read_dataset(home, _removed_record(home, content))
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
    """Delete a set's files, unless something uses it. The ledger keeps its looks, which go by content."""
    folder = home.datasets / require_name(name)
    with alone(home), _changing(home):
        if not os.path.lexists(folder):
            raise ApplianceError(f"there is no data set {name}; `appliance dataset list` shows them")
        if users := [*_routes_using(home, name), *_plans_using(home, name), *_admitted_using(home, name)]:
            shown = users if len(users) <= 20 else [*users[:20], f"and {len(users) - 20} more"]
            raise ApplianceError("\n".join([f"{name} was not removed, since it is used by:", *shown]))
        if stored := list_datasets(home).get(name):
            with_room(home, partial(_retire, home, folder, stored))
        guarded.discard(home, folder)
    with_room(home, partial(republish, home))


def _retire(home: Home, folder: Path, stored: StoredDataset) -> None:
    """One rename both takes the set away and remembers it."""
    guarded.make_folder(home, removed_folder(home))
    with guarded.folder(home, folder) as source, guarded.folder(home, removed_folder(home)) as target:
        record = _removed_record(home, stored.content).name
        os.rename("dataset.json", record, src_dir_fd=source, dst_dir_fd=target)
        os.fsync(target)


def _routes_using(home: Home, name: str) -> Iterator[str]:
    for route, manifest in read_routes(home).items():
        if manifest.dataset and manifest.dataset.name == name:
            yield f"the route {route}; remove it, or give it another set"


def _named_by_plan(home: Home, files: Path) -> set[str]:
    protocol = Protocol.parse(load_json(guarded.read(home, files / PLAN_FILE, MAX_PLAN_BYTES)))
    pins = (protocol.dataset, protocol.sealed.dataset if protocol.sealed else None)
    return {pin.name for pin in pins if pin}


def _plans_using(home: Home, name: str) -> Iterator[str]:
    """A plan that is malformed or cancelled can never open."""
    cancelled = {*guarded.names(home, home.cancelled), *guarded.names(home, home.withdrawn)}
    for plan in filter(is_name, guarded.names(home, home.queue)):
        if plan in cancelled or home.job(plan).admission.exists():
            continue
        with suppress(Refusal, BadTree, FileNotFoundError, ValueError):
            is_plan = read_request(home.queue, plan).kind == "climb"
            if is_plan and name in _named_by_plan(home, home.queue / plan / "input"):
                yield f"the queued plan {plan}; cancel it"


def _admitted_using(home: Home, name: str) -> Iterator[str]:
    """Open climbs and runs in progress. One whose records cannot be read may use any set."""
    climbs = set(guarded.names(home, home.climbs))
    for job_id in filter(is_name, guarded.names(home, home.jobs)):
        folder = home.job(job_id)
        is_open_climb = job_id in climbs and not home.climb_attestation(job_id).exists()
        if not (is_open_climb or (folder.admission.exists() and not folder.verdict.exists())):
            continue
        try:
            receipt = parse_receipt(guarded.read(home, folder.receipt, MAX_RECEIPT_BYTES)).receipt
            used = {manifest.dataset.name for manifest in receipt.routes.values() if manifest.dataset}
            if receipt.kind == "climb":
                used |= _named_by_plan(home, home.job(receipt.job_id).input)
        except (Refusal, BadTree, FileNotFoundError, ValueError):
            yield f"perhaps {job_id}, whose records cannot be read; wait for it, or cancel it"
            continue
        if name in used:
            yield f"the open climb {job_id}; close it" if is_open_climb else f"the run {job_id}; wait for it"
