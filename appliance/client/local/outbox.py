"""Read the outbox's copies of records. A copy that is damaged raises `Damaged`."""

from appliance.client.views import NotFound
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.published import WorkerStatus
from appliance.core.verdict import Admission, Record, Verdict
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.published import read_published
from appliance.home.records import read_record


def read_heartbeats(home: Home) -> dict[str, WorkerStatus | None]:
    """Each worker's last heartbeat by its file's name, or None for one that cannot be read."""
    heartbeats: dict[str, WorkerStatus | None] = {}
    for path in sorted(home.workers.glob("[!.]*.json")):
        try:
            heartbeats[path.name] = WorkerStatus.read(path.read_bytes())
        except (OSError, ValueError):
            heartbeats[path.name] = None
    return heartbeats


def read_climb(home: Home, climb_id: str) -> list[bytes]:
    """Every record about a climb, in order. Raises `Damaged` if the others show that one is missing."""
    # These two are read first, because the worker writes them after the climb's own copies.
    admission = read_published(home, home.job(climb_id).admission, Admission)
    is_closed = home.climb_attestation(climb_id).exists()
    folder, entries, records = home.climb(climb_id), [], []
    for path in sorted(folder.glob("[0-9]*.json")):
        entries.append(path.read_bytes().removesuffix(b"\n"))
        try:
            records.append(read_record(entries[-1]))
        except ValueError:
            raise Damaged(home, path, "it holds no record") from None
    if admission and admission.job_kind == "climb":
        if missing := _missing(home, admission, records, is_closed):
            raise Damaged(home, folder, f"it lacks {missing}")
    elif not entries:
        raise NotFound(f"no climb {climb_id} has been admitted")
    return entries


def _missing(home: Home, opening: Admission, records: list[Record], is_closed: bool) -> str | None:
    admissions = {record.log_index: record for record in records if isinstance(record, Admission)}
    settled = {record.admission_index for record in records if isinstance(record, Verdict)} - {None}
    if lost := (settled | {opening.log_index}) - admissions.keys():
        return f"entry {lost.pop()} of the log"
    for index in admissions.keys() - settled:
        verdict = read_published(home, home.job(admissions[index].job_id).verdict, Verdict)
        if verdict and not (home.climb(opening.job_id) / f"{verdict.log_index:012d}.json").exists():
            return f"entry {verdict.log_index} of the log"
    attempts = {admission.attempt for admission in admissions.values() if admission.attempt is not None}
    closing = next((record for record in records if isinstance(record, ClosingVerdict)), None)
    if len(attempts) < (closing.attempts if closing else max(attempts, default=-1) + 1):
        return "the records of an attempt"
    refused = sum(isinstance(record, AttemptVerdict) and record.attempt is None for record in records)
    if closing and refused < closing.refused:
        return "the refusal of a candidate"
    return "the closing" if is_closed and not closing else None
