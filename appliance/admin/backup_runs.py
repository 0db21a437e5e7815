"""The part of a backup that its ledger's records speak of: each run's inputs and results, held or not."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from appliance.admin.meter import Meter
from appliance.core.job import Job, check_path, digest_files
from appliance.core.results import RESULT_FILES, RESULT_FOLDERS
from appliance.core.verdict import Output, Verdict
from appliance.home.files import digest_file, remove
from appliance.home.held import Lost, inventory_path, read_inventory
from appliance.home.layout import Home
from appliance.home.tree import BadTree
from appliance.ledger.store import Ledger
from appliance.ledger.transaction import Spend
from appliance.worker.permits.slots import Settlement


def copy_runs(home: Home, copy: Home, ledger: Ledger, meter: Meter) -> Iterator[str]:
    """`copy` has its records already. Yields each id whose files are not as recorded."""
    for job_id in sorted(os.listdir(copy.jobs)):
        with ledger.reading() as transaction:
            if not (spend := transaction.spend_of(job_id)):
                continue
        remove(copy.queue / job_id)
        if not _Run(home, copy, spend, meter).copy_all():
            yield job_id


def _inside(path: str) -> str:
    """A result's path, as the worker recorded it. Raises ValueError if it leads out of the run's folder."""
    if path not in RESULT_FILES:
        folder, _, inner = path.partition("/")
        if folder not in RESULT_FOLDERS:
            raise ValueError(f"no run has a result in {folder}")
        check_path(inner)
    return path


class _Run:
    """Each method that copies returns whether all was as recorded.

    A run that is marked as pruned may lack any file. It keeps the rest if it lost only what `--from` gave it.
    """

    def __init__(self, home: Home, copy: Home, spend: Spend, meter: Meter) -> None:
        self._home, self._copy, self._spend, self._meter = home, copy, spend, meter
        self._id = job_id = spend.admission.job_id
        self._source, self._target = home.job(job_id), copy.job(job_id)
        self._is_pruned = self._source.pruned.exists()

    def copy_all(self) -> bool:
        intact = [self._scoring(), self._input(), self._results(), self._released()]
        if self._is_pruned:
            self._target.pruned.touch()
            if not self._copy.held_results(self._id).exists():
                remove(self._copy.undecided / self._id)
        return all(intact)

    def _scoring(self) -> bool:
        try:
            if not self._spend.open and os.path.lexists(source := self._home.scoring / self._id):
                self._meter.copy_tree(self._home, source, self._copy.scoring / self._id)
        except BadTree:
            return False
        return True

    def _input(self) -> bool:
        """That of a job that was running at the snapshot may be on its way from `state/` to the outbox."""
        spend, sources = self._spend, [self._source.input]
        files = Job.read(spend.job).files
        if spend.open:
            sources.insert(0, self._home.job_copy(spend.admission.worker, spend.claim) / "input")
        for source in sources:
            remove(self._target.input)
            with suppress(BadTree, FileNotFoundError):
                found = self._meter.copy_tree(self._home, source, self._target.input)
                paths = {file.path for file in found}
                kept = [file for file in files if file.path in paths or not self._is_pruned]
                if digest_files(found) == digest_files(kept):
                    return True
        return not files or (self._is_pruned and not os.path.lexists(self._source.input))

    def _results(self) -> bool:
        """All that a result lists or commits to, or of a run that has none yet, what it has printed."""
        spend = self._spend
        source, target = (
            each.results_of(self._id, held=spend.admission.held) for each in (self._home, self._copy)
        )
        if spend.open and not spend.result:
            for stream in ("stdout", "stderr"):
                with suppress(FileNotFoundError, BadTree):
                    self._meter.copy(self._home, source / stream, target / stream)
            return True
        result = (
            Settlement.read(spend.result) if spend.result else Verdict.read(self._target.verdict.read_bytes())
        )
        if not result.commitments:
            return self._files(source, target, result.outputs or ())
        inventory = inventory_path(source, result.commitments)
        try:
            self._meter.copy(self._home, inventory, target / inventory.name)
            held = read_inventory(target, result.commitments).files
        except (FileNotFoundError, BadTree, Lost):
            return self._is_pruned
        return self._files(source, target, held, may_have_grown=True)

    def _released(self) -> bool:
        """The encrypted copy is left out, since the readers may have changed by the time of a restore."""
        releases = [Verdict.read(path.read_bytes()).released for path in self._target.releases.glob("*.json")]
        if not (files := list({file for each in releases if each for file in each.files})):
            return True
        intact = self._files(self._source.path, self._target.path, files)
        try:
            self._meter.copy(self._home, self._source.commitments, self._target.commitments)
        except (FileNotFoundError, BadTree):
            return self._is_pruned and intact
        committed = Verdict.read(self._target.verdict.read_bytes()).commitments
        return intact and digest_file(self._target.commitments) == committed

    def _files(
        self, source: Path, target: Path, files: Sequence[Output], *, may_have_grown: bool = False
    ) -> bool:
        """A worker that was taken for dead may have added to a held file, of which only the start counts."""
        intact = True
        for file in files:
            try:
                path = target / _inside(file.path)
                self._meter.copy(self._home, source / file.path, path, file.size + (not may_have_grown))
                intact &= digest_file(path) == file.digest
            except FileNotFoundError:
                intact &= self._is_pruned
            except (BadTree, ValueError):
                intact = False
        return intact
