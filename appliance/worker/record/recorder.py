"""Giving each spend its one verdict: in the ledger first, then in the outbox."""

import errno
import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from appliance.core.codes import Code, Refusal, Unavailable
from appliance.core.job import Job
from appliance.core.model import format_time, to_the_minute
from appliance.core.receipt import parse_receipt
from appliance.core.verdict import Admission, Verdict
from appliance.home.clock import now
from appliance.home.files import remove, sync_files, write_atomic
from appliance.home.layout import Home, JobFolder
from appliance.ledger.store import Ledger
from appliance.ledger.transaction import Spend, Transaction
from appliance.sandbox.ending import not_started, unknown
from appliance.sandbox.results import outputs_of_lost_run
from appliance.sandbox.work import Handover
from appliance.worker.condition import storage_fault
from appliance.worker.permits import climb_rules
from appliance.worker.permits.slots import Settlement
from appliance.worker.record.encryption import EncryptedCopies
from appliance.worker.record.holding import hold
from appliance.worker.record.publisher import Publisher
from appliance.worker.record.releasing import publish_release
from appliance.worker.record.reserve import using_reserve

T = TypeVar("T")

_FROM_ADMISSION = ("audience", "receipt_name", "job_id", "job_digest", "nonce", "signers", "grant")
# These run nothing, so their spend decides what comes of them. A climb may then wait for its baseline.
_DECIDED = {"climb": Code.CLIMB_OPENED, "grant": Code.GRANT_OPENED, "release": Code.RESULTS_RELEASED}
_RETRY_SECONDS = 0.5

log = logging.getLogger(__name__)


def verdict_on(admission: Admission, settlement: Settlement) -> Verdict:
    return Verdict(
        time=to_the_minute(now()) if settlement.held else format_time(now()),
        step=settlement.code.step,
        admission_index=admission.log_index,
        **{name: getattr(admission, name) for name in _FROM_ADMISSION},
        **{name: value for name, value in settlement if name in Verdict.model_fields},
    )


def _add_verdict(transaction: Transaction, admission: Admission, settlement: Settlement) -> Verdict:
    if admission.job_kind in ("climb", "candidate", "close", "run"):
        return climb_rules().settle(transaction, admission, settlement)
    return transaction.settle(verdict_on(admission, settlement), admission.job_id)


class Recorder:
    def __init__(
        self, home: Home, ledger: Ledger, report: Callable[[Unavailable], object] = log.warning
    ) -> None:
        """`report` is told of each fault that is being waited out."""
        self.ledger, self.publisher, self.report = ledger, Publisher(home, ledger), report
        self.copies, self._home = EncryptedCopies(home), home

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
        if admission.job_kind in _DECIDED:
            return Settlement(code=_DECIDED[admission.job_kind], detail="open")
        if spend.launches == {} and admission.job_kind != "close":
            return Settlement(code=Code.EXECUTION_NOT_STARTED, detail=not_started(cause), interrupted=True)
        has_published = admission.job_kind != "close" and not admission.held
        outputs = outputs_of_lost_run(self._home.job(admission.job_id).path) if has_published else None
        return Settlement(
            code=Code.EXECUTION_INDETERMINATE, detail=unknown(cause), outputs=outputs, interrupted=interrupted
        )

    def settle(self, spend: Spend, settlement: Settlement, input: Path) -> Verdict:
        """`try_settle`, waiting out a full disk or an absent database."""
        while True:
            try:
                settlement = self._hold_or_release(spend, settlement)
                return self.try_settle(spend, settlement, input)
            except Unavailable as error:
                self.report(error)
            except OSError as error:
                self.report(storage_fault(error, "a verdict cannot be stored yet"))
            time.sleep(_RETRY_SECONDS)

    def try_settle(self, spend: Spend, settlement: Settlement, input: Path) -> Verdict:
        """Give a spend its verdict. If the ledger is damaged, keep the result for recovery, and refuse.

        Raises `Handover` if another worker has taken the spend over, and has yet to settle it.
        """
        admission, kept = spend.admission, self._home.kept_settlement(spend.admission.job_id)
        settlement = self._hold_or_release(spend, settlement)

        def settle_once(transaction: Transaction) -> Verdict:
            if transaction.is_kept(spend):
                return _add_verdict(transaction, admission, settlement)
            if (current := transaction.spend_of(admission.job_id)) and current.open and not current.result:
                raise Handover
            log.warning("%s was already settled; its result here was %s", admission.job_id, settlement.code)
            return verdict_on(admission, settlement)

        with using_reserve(self._home):
            self._keep_files(spend, settlement, input)
            try:
                verdict = self.write(settle_once)
            except Refusal:
                kept.parent.mkdir(exist_ok=True)
                write_atomic(kept, settlement.model_dump_json().encode())
                raise
        remove(kept)
        return verdict

    def _hold_or_release(self, spend: Spend, settlement: Settlement) -> Settlement:
        """Every settlement passes here on its way to the ledger. One that has passed before is unchanged."""
        with using_reserve(self._home):
            if spend.admission.held and not settlement.held:
                settlement = hold(self._home, spend.admission, settlement)
                if settlement.commitments:
                    self.copies.write(spend.admission.job_id, settlement.commitments)
            elif settlement.code is Code.RESULTS_RELEASED and not settlement.released:
                settlement = publish_release(self._home, self.ledger, parse_receipt(spend.receipt).receipt)
        return settlement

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
