"""The files that one entry of the log stands for in the outbox. Writing them again changes nothing."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from appliance.core.codes import Code
from appliance.core.model import is_name, parse_time
from appliance.core.receipt import parse_receipt
from appliance.core.verdict import Admission, Record, Verdict
from appliance.home.files import remove, write_atomic
from appliance.home.layout import Home, JobFolder
from appliance.home.records import read_record
from appliance.ledger.attestation import attest
from appliance.ledger.transaction import Row, Spend, Transaction
from appliance.worker.permits.slots import CLIMB_CLAIM, REVOCATION_CLAIM


@dataclass(frozen=True)
class Entry:
    """A row of the log, its record, and the spend of the id that the record names, if there is one by now."""

    row: Row
    record: Record
    spend: Spend | None

    @classmethod
    def of(cls, transaction: Transaction, row: Row) -> Self:
        job_id = getattr(record := read_record(row.body), "job_id", None)
        return cls(row, record, transaction.spend_of(job_id) if job_id else None)


def put(home: Home, path: Path, data: bytes) -> None:
    """Make a file of the outbox hold `data`, without waiting for the disk. Callers take turns."""
    with suppress(FileNotFoundError):
        if path.stat().st_size == len(data) and path.read_bytes() == data:
            return
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, data, durable=False, draft=home.draft)


def project(home: Home, key: Ed25519PrivateKey, entry: Entry) -> None:
    record, spend, line = entry.record, entry.spend, entry.row.body + b"\n"
    if isinstance(record, Admission):
        assert spend
        _project_admission(home, record, spend, line)
    elif isinstance(record, Verdict) and record.admission_index is not None:
        assert spend
        _project_verdict(home, key, record, spend, line)
    elif isinstance(record, Verdict) and record.job_id:
        _add_to_climb(home, getattr(record, "climb_id", None), record, line)
        folder = home.job(record.job_id)
        if (entry.row.claim or "").startswith(REVOCATION_CLAIM):
            put(home, home.cancelled_ids / record.job_id, b"")
        if record.code is Code.GRANT_REVOKED:
            put(home, home.grant(record.job_id).revoked, line)
        elif record.code is Code.JOB_REJECTED and _follows_held_verdict(folder, spend, entry.row.position):
            if _index_in(folder.rejection) <= entry.row.position:
                put(home, folder.rejection, line)
            remove(home.undecided / record.job_id)
        elif (entry.row.claim or "").startswith(CLIMB_CLAIM) and not spend:
            put(home, folder.verdict, line)  # A climb's ticket is answered once.
        elif _index_in(folder.refusal) <= entry.row.position:
            put(home, folder.refusal, line)


def _project_admission(home: Home, admission: Admission, spend: Spend, line: bytes) -> None:
    folder, index = home.job(admission.job_id), admission.log_index or 0
    if 0 <= _index_in(folder.verdict) < index:
        os.replace(folder.verdict, folder.refusal)  # It refused a ticket that had taken this job's id.
    _add_to_climb(home, admission.climb_id, admission, line)
    put(home, folder.job, spend.job)
    put(home, folder.receipt, spend.receipt)
    put(home, folder.admission, line)
    if admission.grant:
        put(home, home.grant(admission.grant.id).slot(admission.grant.slot), line)
    elif admission.job_kind == "job":
        latest = home.last_approved / admission.route
        named = latest.read_text(errors="replace") if latest.exists() else ""
        if not is_name(named) or _index_in(home.job(named).admission) <= index:
            put(home, latest, admission.job_id.encode())


def _project_verdict(home: Home, key: Ed25519PrivateKey, verdict: Verdict, spend: Spend, line: bytes) -> None:
    admission, folder = spend.admission, home.job(spend.admission.job_id)
    envelope = attest(key, line, verdict, admission, parse_receipt(spend.receipt).receipt)
    _add_to_climb(home, admission.climb_id, verdict, line)
    put(home, folder.attestation, envelope)
    if admission.job_kind == "close":
        put(home, home.climb_attestation(admission.route), envelope)
    elif admission.job_kind == "grant":
        put(home, home.grant(admission.job_id).opened, line)
    elif verdict.released:
        put(home, home.job(admission.route).releases / f"{verdict.log_index:012d}.json", line)
        remove(home.undecided / admission.route)
    elif verdict.held and admission.job_kind == "job":
        _mark_undecided(home, admission.job_id, verdict)
    put(home, folder.verdict, line)


def _mark_undecided(home: Home, job_id: str, verdict: Verdict) -> None:
    """The marker's time is the verdict's, so that a list of them opens no file."""
    folder, ended = home.job(job_id), parse_time(verdict.time).timestamp()
    is_gone = folder.pruned.exists() and not home.held_results(job_id).exists()
    if is_gone or folder.releases.exists() or folder.rejection.exists():
        remove(home.undecided / job_id)
    else:
        put(home, home.undecided / job_id, b"")
        os.utime(home.undecided / job_id, (ended, ended))


def _follows_held_verdict(folder: JobFolder, spend: Spend | None, position: int) -> bool:
    return spend is not None and spend.admission.held and 0 <= _index_in(folder.verdict) < position


def _add_to_climb(home: Home, climb_id: str | None, record: Record, line: bytes) -> None:
    if climb_id:
        put(home, home.climb(climb_id) / f"{record.log_index:012d}.json", line)


def _index_in(path: Path) -> int:
    """The place in the log of the record that a file holds, or -1."""
    try:
        index = Record.read(path.read_bytes()).log_index
    except (FileNotFoundError, ValueError):
        return -1
    return -1 if index is None else index
