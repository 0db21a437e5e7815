"""Making a home from a backup, under a new audience, and destroying nothing that was there."""

import hashlib
import os
import re
import shutil
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from appliance.admin import signers
from appliance.admin.access import REPLACED, SERVE_LOCK, UPKEEP_LOCK, alone, hand_over, require_root, unserved
from appliance.admin.backup import MANIFEST, PRIVATE, Backup, Item, Meter, take_stock
from appliance.admin.settling import settle_all, unused_sealed_sets
from appliance.admin.setup import claim_root, make_folders, make_parts
from appliance.core.codes import ApplianceError, Unavailable
from appliance.core.model import format_time
from appliance.core.verdict import Admission, Restoration, Verdict
from appliance.home import guarded
from appliance.home.clock import now
from appliance.home.config import LOCK, RESERVE, keep_reserve
from appliance.home.files import digest_file, sync, sync_file_system, write_atomic
from appliance.home.layout import Home
from appliance.home.queue import REQUEST_FILE
from appliance.home.tree import BadTree, Progress, open_folder, open_under
from appliance.ledger.store import Ledger
from appliance.sandbox.engine import Engine
from appliance.trust.root import MAX_FILE_BYTES, read_routes, read_settings
from appliance.worker.holds import Holds
from appliance.worker.permits.spent import is_cancelled
from appliance.worker.record.recorder import Recorder

_CALLED_OFF = re.compile(rb'"code":"JOB_(REJECTED|CANCELLED)"')


@dataclass
class Restored:
    """What was done, and what the admin must now look into."""

    backup: Backup
    audience: str = ""
    kept: list[Path] = field(default_factory=list)
    # Admitted after the backup, by the replaced home's own log.
    lost: list[str] = field(default_factory=list)
    indeterminate: list[str] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)
    unused_sealed: list[str] = field(default_factory=list)
    still_revoked: list[str] = field(default_factory=list)
    changed_config: list[str] = field(default_factory=list)
    left_postgres: bool = False
    # By route. None if the engine could not be asked.
    missing_images: dict[str, str] | None = None
    # Queued, though the replaced log went on to reject or cancel them.
    waiting_again: list[str] = field(default_factory=list)


def read_backup(folder: Path, meter: Meter) -> Backup:
    """Refuses unless every file is as it was when the backup was made."""
    try:
        backup = Backup.read((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise ApplianceError(
            f"{folder} is not a backup, or was never finished: it has no {MANIFEST}"
        ) from None
    except ValueError:
        raise ApplianceError(f"{folder / MANIFEST} is damaged, or from a later version") from None
    found = take_stock(folder, meter)
    for path, item in backup.items.items():
        # Some ways of carrying a folder drop its empty folders.
        if not _is_inside(path) or (item.digest and (path not in found or found[path].digest != item.digest)):
            raise ApplianceError(f"the backup's {path!r} is missing or changed, so nothing was restored")
    return backup


def _is_inside(path: str) -> bool:
    part, *names = path.split("/")
    return part in ("config", "queue", "outbox", PRIVATE) and ".." not in names


def restore(
    home: Home, folder: Path, owner: tuple[int, int] | None = None, progress: Progress | None = None
) -> Restored:
    """The ledger goes first and comes back last, so a restore that is cut short can run nothing."""
    require_root()
    if folder.resolve().is_relative_to(home.root.resolve()):
        raise ApplianceError(f"{folder} is inside the home; move it out first")
    meter = Meter(progress)
    restored = Restored(backup := read_backup(folder, meter))
    owner = owner or (backup.worker_uid, backup.worker_gid)
    claim_root(home)
    home.state.mkdir(0o700, exist_ok=True)
    with unserved(home), alone(home):
        # The parts are root's until the end, so that once they are empty, plain paths in them are safe.
        make_parts(home, (0, owner[1]))
        old = _set_aside(home, restored)
        restored.lost, called_off = _read_gap(home, old, Home(folder), backup.log_size)
        make_folders(home, (0, owner[1]))
        draft = Home(home.root)
        draft.ledger = home.state / "ledger.restoring.db"
        _unpack(folder, draft, owner, restored, meter)
        queued = (name for name in sorted(os.listdir(home.queue)) if name in called_off)
        restored.waiting_again = [name for name in queued if not is_cancelled(home, "job", name)]
        _keep_revocations(home, old, restored)
        _leave_postgres(home, restored)
        with closing(Ledger(draft)) as ledger:
            _record(draft, ledger, restored)
        keep_reserve(home)
        make_parts(home, owner)
        hand_over(home, home.state, home.outbox)
        for part in (home.config, home.queue, home.outbox, home.state):
            sync_file_system(part)
        draft.ledger.rename(home.ledger)
        sync(home.state)
    with suppress(Unavailable):
        restored.missing_images = _missing_images(home)
    return restored


def _set_aside(home: Home, restored: Restored) -> Home:
    """Returns the replaced home, whose parts may each be on a volume of its own. The queue and inbox stay."""
    name = f"{REPLACED}{now():%Y%m%dT%H%M%S}-{os.urandom(2).hex()}"
    old = Home(home.outbox / name)
    # The trust root may hold nothing that the worker cannot check.
    old.config = config = home.state / name / "config"
    # Whoever holds a lock must go on holding the same file.
    staying = (home.state / SERVE_LOCK, home.state / UPKEEP_LOCK, home.config / LOCK, home.config / RESERVE)
    for part, target in (
        (home.state, config.with_name("state")),
        (home.outbox, old.outbox),
        (home.config, config),
    ):
        for path in sorted(part.glob("*"), key=lambda path: path != home.ledger):
            if not path.name.startswith(REPLACED) and path not in staying:
                target.mkdir(parents=True, exist_ok=True)
                # Only `config/`, which is root's, may have to be copied to another volume.
                move = shutil.move if part == home.config else os.rename
                move(path, target / path.name)
    restored.kept = [path for path in (home.state / name, old.root) if path.exists()]
    return old


def _read_gap(home: Home, old: Home, backup: Home, size: int) -> tuple[list[str], set[str | None]]:
    """The ids admitted after the backup, and those called off, as far as the replaced log can be read."""
    admitted, called_off = [], set()
    with suppress(FileNotFoundError, BadTree), guarded.open_file(home, old.entries) as log:
        while (line := log.readline(guarded.MAX_RECORD_BYTES)).endswith(b"\n"):
            with suppress(ValueError, ApplianceError):
                if b'"kind":"admission"' in line:
                    record = Admission.read(line)
                    if (record.log_index or 0) >= size and not backup.job(record.job_id).admission.exists():
                        admitted.append(record.job_id)
                elif _CALLED_OFF.search(line) and ((verdict := Verdict.read(line)).log_index or 0) >= size:
                    called_off.add(verdict.job_id)
    return admitted, called_off


def _unpack(folder: Path, home: Home, owner: tuple[int, int], restored: Restored, meter: Meter) -> None:
    """Modes come from the manifest. A queued job that is there already, or has since run, is left out."""
    skipped = {*restored.lost, *os.listdir(home.queue)}
    # Agents can write the queue, so its entries are made where they cannot reach.
    with open_folder(folder) as source, guarded.private_folder(home, home.queue) as queue:
        parts = {"config": home.config, "queue": queue, "outbox": home.outbox, PRIVATE: home.state}
        for path, item in restored.backup.items.items():
            part, *names = path.split("/")
            if not names or (part == "queue" and names[0] in skipped):
                continue
            target = home.ledger if path == f"{PRIVATE}/ledger.db" else parts[part].joinpath(*names)
            if item.digest:
                _unpack_file(source, path, item, target, meter)
            else:
                target.mkdir(exist_ok=True)
            target.chmod(0o775 if part == "queue" and not item.digest else item.mode)
            if part == "config":
                os.chown(target, 0, restored.backup.config_groups.get(path, 0))
            elif part == "queue":
                os.chown(target, *owner)
        for entry in queue.iterdir():
            if request := restored.backup.items.get(f"queue/{entry.name}/{REQUEST_FILE}"):
                os.utime(entry, ns=(request.modified_ns, request.modified_ns))  # Its place in lists.
            with suppress(OSError):  # an agent has taken the id meanwhile
                entry.rename(home.queue / entry.name)


def _unpack_file(backup: int, path: str, item: Item, target: Path, meter: Meter) -> None:
    """It is hashed again, since the backup's folder need not be root's."""
    hasher = hashlib.sha256()
    with open(open_under(backup, path)[0], "rb") as source, target.open("wb") as copy:
        while chunk := source.read(1 << 20):
            hasher.update(chunk)
            meter.add(copy.write(chunk))
    if f"sha256:{hasher.hexdigest()}" != item.digest:
        target.unlink()
        raise ApplianceError(f"the backup's {path!r} changed while it was being restored; restore again")
    os.utime(target, ns=(item.modified_ns, item.modified_ns))


def _keep_revocations(home: Home, old: Home, restored: Restored) -> None:
    """A revocation made in the gap is carried over if it can be read. Any other difference is only named."""
    # From every replaced config, since an earlier restore may have been cut short.
    for replaced in home.state.glob(f"{REPLACED}*"):
        with suppress(OSError, ApplianceError):
            listed = guarded.read(home, replaced / "config" / home.revoked_keys.name, MAX_FILE_BYTES)
            known, keys = signers.revoked_blobs(home), signers.read_keys(listed, "")
            restored.still_revoked += signers.revoke(home, [key for key in keys if key[0].blob not in known])
    for path in sorted(old.config.rglob("[!.]*")):
        ours = home.config / (name := path.relative_to(old.config))
        if path.is_file() and not (ours.is_file() and digest_file(ours) == digest_file(path)):
            restored.changed_config.append(name.as_posix())


def _leave_postgres(home: Home, restored: Restored) -> None:
    """The database that the backup came from is left as it is, whatever it now holds."""
    if read_settings(home).database_url:
        text = home.settings.read_text("utf-8-sig")
        write_atomic(home.settings, re.sub(r"(?m)^[ \t]*[\"']?database_url\b", r"# \g<0>", text).encode())
        restored.left_postgres = True


def _record(home: Home, ledger: Ledger, restored: Restored) -> None:
    """Settle all that the old audience had open, and then leave it."""
    recorder, backup = Recorder(home, ledger), restored.backup
    restored.indeterminate, restored.ended = settle_all(home, recorder)
    with ledger.writing() as transaction:
        restored.unused_sealed = unused_sealed_sets(home, transaction)
        transaction.change_audience()
        restored.audience = transaction.audience
        restoration = Restoration(
            time=format_time(now()),
            audience=transaction.audience,
            previous_audience=backup.audience,
            backup_time=backup.time,
            detail=_describe_gap(restored),
        )
        transaction.append(restoration)
    recorder.publisher.publish()
    recorder.publisher.publish_identity()
    recorder.publisher.flush()


def _describe_gap(restored: Restored) -> str:
    def some(names: list[str]) -> str:
        return ", ".join(names) if len(names) <= 20 else f"{', '.join(names[:20])} and {len(names) - 20} more"

    said = [
        f"the backup held {restored.backup.log_size} entries, and whatever followed them is not in this log"
    ]
    if restored.lost:
        said.append(f"the replaced log went on to admit {some(restored.lost)}")
    if restored.unused_sealed:
        said.append(f"a use of these sealed sets in the gap would not show: {some(restored.unused_sealed)}")
    return "; ".join(said)


def _missing_images(home: Home) -> dict[str, str]:
    """Those that the engine has are held."""
    held = Holds(home, Engine()).hold()
    return {name: route.image for name, route in read_routes(home).items() if route.image not in held}
