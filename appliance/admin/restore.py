"""Making a home from a backup, under a new audience.

It destroys nothing that was there, and allows nothing that has been, or may have been, taken away since.
"""

import os
import re
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from appliance.admin import replaced
from appliance.admin.access import alone, hand_over, require_root, unserved
from appliance.admin.backup import PRIVATE, Backup
from appliance.admin.control import publish_cancelled
from appliance.admin.datasets import removed_folder, removed_record
from appliance.admin.fingerprints import add_seen, remember_sets_of
from appliance.admin.gap import UNREADABLE, Gap, ended_since, pruned_since, read_gap
from appliance.admin.leftovers import sweep
from appliance.admin.looks import Looks, add_looks, read_looks
from appliance.admin.meter import Meter
from appliance.admin.narrowing import TOKENS, Withheld, known_sets, narrow_config, narrow_sets
from appliance.admin.replaced import Replaced
from appliance.admin.settling import settle_all
from appliance.admin.setup import claim_root, make_folders, make_parts
from appliance.admin.unpacking import Source
from appliance.admin.upgrade import upgrade_routes
from appliance.core.codes import ApplianceError, Unavailable
from appliance.core.model import format_time
from appliance.core.verdict import Restoration
from appliance.home.clock import now
from appliance.home.config import editing, keep_reserve, write_config
from appliance.home.datasets import StoredDataset, stored_datasets
from appliance.home.files import digest_file, sync, sync_file_system, write_atomic
from appliance.home.layout import Home
from appliance.home.tree import Progress
from appliance.ledger.store import Ledger
from appliance.sandbox.backend import open_backend
from appliance.trust.root import read_routes, read_settings
from appliance.worker.holds import Holds
from appliance.worker.permits.spent import is_cancelled
from appliance.worker.record.recorder import Recorder

_SET_RECORD = re.compile(rf"{PRIVATE}/datasets/([^/]+)/dataset\.json")


@dataclass
class Restored:
    """What was done, and what the admin must now look into."""

    backup: Backup
    gap: Gap
    withheld: Withheld = field(default_factory=Withheld)
    audience: str = ""
    kept: list[Path] = field(default_factory=list)
    indeterminate: list[str] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)
    still_pruned: list[str] = field(default_factory=list)
    # Sealed sets that the replaced ledger used in the gap, and those that only count as used.
    used_sealed: list[str] = field(default_factory=list)
    assumed_sealed: list[str] = field(default_factory=list)
    changed_config: list[str] = field(default_factory=list)
    left_postgres: bool = False
    # A sentence for each route that had an earlier sandbox policy.
    upgraded: list[str] = field(default_factory=list)
    # By route. None if the engine could not be asked.
    missing_images: dict[str, str] | None = None
    # Queued at the backup, and left out because they have since ended. Those in `gap.admitted` are too.
    not_queued: list[str] = field(default_factory=list)
    # Queued, though the replaced log went on to reject or cancel them.
    waiting_again: list[str] = field(default_factory=list)


def restore(
    home: Home, folder: Path, owner: tuple[int, int] | None = None, progress: Progress | None = None
) -> Restored:
    """The ledger goes first and comes back last, so a restore that is cut short can run nothing."""
    require_root()
    if folder.resolve().is_relative_to(home.root.resolve()):
        raise ApplianceError(f"{folder} is inside the home; move it out first")
    source = Source(folder, Meter(progress))
    owner = owner or (source.backup.worker_uid, source.backup.worker_gid)
    claim_root(home)
    home.state.mkdir(0o700, exist_ok=True)
    with unserved(home), alone(home), editing(home, restoring=True):
        sweep(home)
        # The parts are root's until the end, so that once they are empty, plain paths in them are safe.
        make_parts(home, (0, owner[1]))
        old = replaced.set_aside(home)
        restored = Restored(source.backup, read_gap(home, old, source))
        restored.kept = list(filter(Path.exists, old.folders))
        make_folders(home, (0, owner[1]))
        draft = Home(home.root)
        draft.ledger = home.state / "ledger.restoring.db"
        _unpack(source, draft, owner, restored)
        config = _narrow(source, home, old, restored)
        # The gateway may be serving, and no token can be revoked until this is done.
        tokens = {TOKENS: config.pop(TOKENS)} if TOKENS in config else {}
        source.install_config(home, config)
        _leave_postgres(home, restored)
        with closing(Ledger(draft)) as ledger:
            _count_looks(home, old, ledger, restored)
            _keep_fingerprints(home, ledger, restored.gap)
            _record(draft, ledger, restored)
        publish_cancelled(home)
        keep_reserve(home)
        make_parts(home, owner)
        hand_over(home, home.state, home.outbox)
        for part in (home.config, home.queue, home.outbox, home.state):
            sync_file_system(part)
        source.install_config(home, tokens)
        replaced.finish(home)
        draft.ledger.rename(home.ledger)
        sync(home.state)
        sweep(home)
        restored.changed_config = _changed_config(home, old)
    restored.upgraded = list(upgrade_routes(home))
    with suppress(Unavailable):
        restored.missing_images = _missing_images(home)
    return restored


def _unpack(source: Source, home: Home, owner: tuple[int, int], restored: Restored) -> None:
    """Left out are what has been pruned, and a queued job that is there already or has since ended."""
    homes, known = replaced.replaced_homes(home), {*restored.gap.admitted, *os.listdir(home.queue)}
    pruned, gone = pruned_since(homes, source)
    restored.not_queued = [name for name in ended_since(homes, source) if name not in known]
    gone |= {f"queue/{name}" for name in (*known, *restored.not_queued)}

    def is_left_out(path: str) -> bool:
        # A set's record is written once it is known whether the set may be public.
        return path in gone or "/".join(path.split("/")[:2]) in gone or bool(_SET_RECORD.fullmatch(path))

    source.unpack(home, owner, is_left_out)
    restored.still_pruned = sorted(pruned)
    for job_id in pruned:
        home.job(job_id).pruned.touch()
    queued = (name for name in sorted(os.listdir(home.queue)) if name in restored.gap.called_off)
    restored.waiting_again = [name for name in queued if not is_cancelled(home, "job", name)]


def _narrow(source: Source, home: Home, old: Replaced, restored: Restored) -> dict[str, bytes]:
    """Write the data sets' records, and return the files for `config/`."""
    trusted, homes = old if restored.gap.follows else None, replaced.replaced_homes(home)
    records = filter(None, map(_SET_RECORD.fullmatch, source.backup.items))
    sets = {record[1]: StoredDataset.read(source.read(record[0])) for record in records}
    narrow_sets(sets, trusted, restored.withheld)
    for name, stored in sets.items():
        write_atomic(home.datasets / name / "dataset.json", stored.to_bytes())
    # A set that was added in the gap counts as removed, so that its files can only come back as they were.
    added = {content: stored for each in homes for content, stored in known_sets(each).items()}
    for content in added.keys() - known_sets(home).keys():
        removed_folder(home).mkdir(exist_ok=True)
        write_atomic(removed_record(home, content), added[content].to_bytes())
    config = {path.removeprefix("config/"): source.read(path) for path in source.files("config/")}
    narrow_config(config, sets, trusted, homes, restored.withheld)
    return config


def _changed_config(home: Home, old: Replaced) -> list[str]:
    changed = []
    for path in sorted(old.config.rglob("[!.]*")):
        ours = home.config / (name := path.relative_to(old.config))
        if path.is_file() and not (ours.is_file() and digest_file(ours) == digest_file(path)):
            changed.append(name.as_posix())
    return changed


def _leave_postgres(home: Home, restored: Restored) -> None:
    """The database that the backup came from is left as it is, whatever it now holds."""
    if read_settings(home).database_url:
        text = re.sub(r"(?m)^[ \t]*[\"']?database_url\b", r"# \g<0>", home.settings.read_text("utf-8-sig"))
        write_config(home, home.settings, text.encode())
        restored.left_postgres = True


def _count_looks(home: Home, old: Replaced, ledger: Ledger, restored: Restored) -> None:
    """A sealed set stays unused only if the replaced ledger is whole, knew the set, and has no look at it."""
    gap = restored.gap
    vouched_for = known_sets(old) if gap.has_ledger else {}
    sealed = {content for content, stored in known_sets(home).items() if stored.sealed}
    with ledger.writing() as transaction:
        before = read_looks(transaction)
        add_looks(transaction, Looks(gap.looks.recorded, gap.looks.assumed | (sealed - vouched_for.keys())))
        after = read_looks(transaction)
    for name, stored in stored_datasets(home).items():
        if after.recorded[stored.content] > before.recorded[stored.content]:
            restored.used_sealed.append(name)
        elif stored.content in after.assumed and not after.recorded[stored.content]:
            restored.assumed_sealed.append(name)


def _keep_fingerprints(home: Home, ledger: Ledger, gap: Gap) -> None:
    """The items of a set that was open or spent in the gap stay known, though its files may be set aside."""
    with ledger.writing() as transaction:
        add_seen(transaction, gap.seen)
    # The backup's files have been checked, so they go first.
    remember_sets_of(home, ledger)
    for old in replaced.replaced_homes(home):
        with suppress(*UNREADABLE):
            if not old.was_unfinished:
                remember_sets_of(old, ledger)


def _record(home: Home, ledger: Ledger, restored: Restored) -> None:
    """Settle all that the old audience had open, and then leave it."""
    recorder, backup = Recorder(home, ledger), restored.backup
    restored.indeterminate, restored.ended = settle_all(home, recorder)
    with ledger.writing() as transaction:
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
    for clause, names in (
        ("the replaced log went on to admit", restored.gap.admitted),
        ("these sealed sets were used in the gap:", restored.used_sealed),
        ("these sealed sets count as used, since a use in the gap would not show:", restored.assumed_sealed),
    ):
        if names:
            said.append(f"{clause} {some(names)}")
    return "; ".join(said)


def _missing_images(home: Home) -> dict[str, str]:
    """Those that the engine has are held."""
    held = Holds(home, open_backend()).hold()
    return {name: route.image for name, route in read_routes(home).items() if route.image not in held}
