"""Giving each spend its one verdict: in the ledger first, then in the outbox."""

import errno
import hashlib
import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.job import Job
from appliance.core.model import format_time
from appliance.core.verdict import Admission, Output, Verdict
from appliance.home.clock import now
from appliance.home.files import remove, sync_files, write_atomic
from appliance.home.layout import Home, JobFolder
from appliance.home.tree import snapshot
from appliance.ledger.store import Ledger
from appliance.ledger.transaction import Spend, Transaction
from appliance.worker.permits import climb_rules
from appliance.worker.permits.slots import Settlement
from appliance.worker.record.publisher import Publisher
from appliance.worker.record.reserve import using_reserve

T = TypeVar("T")

_FROM_ADMISSION = ("audience", "receipt_name", "job_id", "job_digest", "nonce", "signers", "grant")
_OPENED = {"climb": Code.CLIMB_OPENED, "grant": Code.GRANT_OPENED}
_RETRY_SECONDS = 0.5

log = logging.getLogger(__name__)


def verdict_on(admission: Admission, settlement: Settlement) -> Verdict:
    return Verdict(
        time=format_time(now()),
        step=settlement.code.step,
        admission_index=admission.log_index,
        **{name: getattr(admission, name) for name in _FROM_ADMISSION},
        **{name: value for name, value in settlement if name in Verdict.model_fields},
    )


def add_verdict(transaction: Transaction, admission: Admission, settlement: Settlement) -> Verdict:
    if admission.job_kind in ("candidate", "close", "run"):
        return climb_rules().settle(transaction, admission, settlement)
    return transaction.settle(verdict_on(admission, settlement), admission.job_id)


class Recorder:
    def __init__(
        self, home: Home, ledger: Ledger, report: Callable[[Unavailable], object] = log.warning
    ) -> None:
        """`report` is told of each fault that is being waited out."""
        self.ledger, self.publisher, self.report = ledger, Publisher(home, ledger), report
        self._home = home

    def write(self, change: Callable[[Transaction], T]) -> T:
        """Change the ledger in one transaction, and publish the change."""
        with self.ledger.writing() as transaction:
            result = change(transaction)
        self._publish()
        return result

    def _publish(self) -> None:
        """The record is safe in the ledger by now. If it cannot be published yet, the next round does it."""
        try:
            self.publisher.publish()
        except (Unavailable, Refusal, OSError) as error:
            log.warning("a record waits to be published: %s", error)

    def lost(self, spend: Spend, cause: str, *, interrupted: bool) -> Settlement:
        """What is known of a spend whose work was cut short, with whatever it had published."""
        admission = spend.admission
        if admission.job_kind in _OPENED:
            return Settlement(code=_OPENED[admission.job_kind], detail="open")
        detail = f"the outcome is unknown: {cause}; it will not be run again"
        outputs = None if admission.job_kind == "close" else _outputs_in(self._home.job(admission.job_id))
        return Settlement(
            code=Code.EXECUTION_INDETERMINATE, detail=detail, outputs=outputs, interrupted=interrupted
        )

    def settle(self, spend: Spend, settlement: Settlement, input: Path) -> Verdict:
        """`try_settle`, waiting out a full disk or an absent database."""
        while True:
            try:
                return self.try_settle(spend, settlement, input)
            except Unavailable as error:
                self.report(error)
            except OSError as error:
                self.report(Unavailable("disk", f"a verdict cannot be stored yet: {error}"))
            time.sleep(_RETRY_SECONDS)

    def try_settle(self, spend: Spend, settlement: Settlement, input: Path) -> Verdict:
        """Give a spend its verdict. If the ledger is damaged, keep the result for recovery, and refuse."""
        admission, held = spend.admission, self._home.kept_settlement(spend.admission.job_id)

        def settle_once(transaction: Transaction) -> Verdict:
            current = transaction.spend_of(admission.job_id)
            if current and current.open and not current.result:
                return add_verdict(transaction, admission, settlement)
            log.warning("%s was already settled; its result here was %s", admission.job_id, settlement.code)
            return verdict_on(admission, settlement)

        with using_reserve(self._home):
            self._keep_files(spend, settlement, input)
            try:
                verdict = self.write(settle_once)
            except Refusal:
                held.parent.mkdir(exist_ok=True)
                write_atomic(held, settlement.model_dump_json().encode())
                raise
        remove(held)
        return verdict

    def _keep_files(self, spend: Spend, settlement: Settlement, input: Path) -> None:
        """Inputs and outputs are on disk before a verdict speaks of them."""
        folder = self._home.job(spend.admission.job_id)
        paths = [output.path for output in settlement.outputs or () if output.size]
        if input.exists() and not folder.input.exists():
            folder.path.mkdir(parents=True, exist_ok=True)
            _keep_input(input, folder, expendable=spend.admission.job_kind == "job")
        if folder.input.exists():
            paths += [f"input/{file.path}" for file in Job.read(spend.job).files]
        with suppress(FileNotFoundError):
            sync_files(folder.path, paths)


def _keep_input(source: Path, folder: JobFolder, *, expendable: bool) -> None:
    """Move a job's copy to the outbox. Whenever this is cut short, one of the two is whole."""
    try:
        source.rename(folder.input)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    remove(draft := folder.path / ".input")
    try:
        shutil.copytree(source, draft)
    except OSError:
        remove(draft)
        if not expendable:  # A climb runs its files again.
            raise
        log.warning("the input of %s found no room in the outbox, and counts as pruned", folder.path.name)
        write_atomic(folder.pruned, b"")
    else:
        draft.rename(folder.input)


def _outputs_in(folder: JobFolder) -> list[Output]:
    names = [stream.name for stream in (folder.stdout, folder.stderr) if stream.exists()]
    if folder.output.exists():
        names += [f"output/{found.path}" for found in snapshot(folder.output, max_bytes=1 << 44)]
    return [_output_so_far(folder.path, name) for name in names]


def _output_so_far(folder: Path, name: str) -> Output:
    """The size is that of the bytes hashed, though the file may still be growing."""
    with (folder / name).open("rb") as file:
        digest = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
        return Output(path=name, digest=digest, size=file.tell())
