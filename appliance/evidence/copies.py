"""Hold the outbox's copies of entries to the log. Commands such as `wait` and `climb show` read those."""

from collections import defaultdict
from pathlib import Path

from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import Code
from appliance.core.verdict import Admission, Record, Verdict
from appliance.evidence.files import BadEvidence, Files, agree, blaming
from appliance.evidence.grants import revoked_grant
from appliance.evidence.log import Log
from appliance.evidence.settled import MAX_DOCUMENT_BYTES, Settled
from appliance.evidence.walk import Walk, climb_of
from appliance.home.layout import GrantFolder, Home

_IN_A_JOB = "admission.json", "refusal.json", "rejection.json", "verdict.json"


def _grant_folder(grant_id: str) -> GrantFolder:
    return GrantFolder(Path(grant_id))


class Copies:
    def __init__(self, log: Log) -> None:
        self._log = log
        # The index of each entry that has a copy in climbs/, by the climb's id.
        self.of_climbs: dict[str, list[int]] = defaultdict(list)
        # The same in grants/, by the copy's path from there.
        self._of_grants: dict[str, int] = {}

    def expect(self, index: int, record: Record, walk: Walk) -> None:
        """Note where an entry has copies outside its job's folder. Call it before `walk` takes the entry."""
        climb_id, of_grant = None, None
        if isinstance(record, Admission):
            climb_id = climb_of(record)
            of_grant = record.grant and _grant_folder(record.grant.id).slot(record.grant.slot)
        elif isinstance(record, Verdict) and (admission := walk.unsettled.get(record.admission_index)):
            climb_id = climb_of(admission)
            of_grant = _grant_folder(admission.job_id).opened if record.code is Code.GRANT_OPENED else None
        elif (grant_id := revoked_grant(record)) and grant_id in walk.grants:
            of_grant = _grant_folder(grant_id).revoked
        if isinstance(record, AttemptVerdict | ClosingVerdict):
            climb_id = record.climb_id
        if climb_id:
            self.of_climbs[climb_id].append(index)
        if of_grant:
            self._of_grants.setdefault(of_grant.as_posix(), index)

    def _require_entry(self, name: str, data: bytes, index: int | None) -> None:
        if index is None or not (data.endswith(b"\n") and self._log.holds(index, data[:-1])):
            raise BadEvidence(f"{name}: is not entry {index} of the log")

    def check_job(self, files: Files, folder: str, job_id: str, settled: Settled | None = None) -> None:
        """Each record in a job's folder must be an entry about that job, and those of `settled` be there."""
        known = {"admission.json": settled.admission, "verdict.json": settled.verdict} if settled else {}
        for name in _IN_A_JOB:
            if name not in known and folder + name not in files.sizes:
                continue
            data = files.read(folder + name, MAX_DOCUMENT_BYTES)
            with blaming(folder + name):
                record = known.get(name) or (Admission if name == "admission.json" else Verdict).read(data)
            if name != "refusal.json" or getattr(record, "code", None) is not Code.LEDGER_DAMAGED:
                self._require_entry(folder + name, data, record.log_index)
                agree(folder + name, record, "its folder", job_id=job_id)

    def check_releases(self, files: Files, run: Settled, logged: list[Verdict]) -> list[Verdict]:
        """Check the copies in a held run's `releases/`. Returns those that are newer than the checkpoint."""
        folder, newer = run.folder + "releases/", []
        expected = {f"{folder}{each.log_index:012d}.json" for each in logged if each.released}
        for name in sorted(expected | {name for name in files.sizes if name.startswith(folder)}):
            data = files.read(name, MAX_DOCUMENT_BYTES)
            with blaming(name):
                copy = Verdict.read(data)
                self._require_entry(name, data, copy.log_index)
                if name != f"{folder}{copy.log_index:012d}.json":
                    raise ValueError("is another entry of the log than its name says")
                if not (copy.released and copy.released.job_id == run.admission.job_id):
                    raise ValueError("is not a release of this run")
            if name not in expected:
                newer.append(copy)
        return newer

    def check_climb(self, climb_id: str, entries: list[bytes]) -> None:
        copies, indices = iter(entries), self.of_climbs[climb_id]
        for index in indices:
            if not self._log.holds(index, next(copies, b"")):
                raise BadEvidence(f"climbs/{climb_id}/{index:012d}.json: is missing, or is not that entry")
        for copy in copies:
            with blaming(f"climbs/{climb_id}, after entry {indices[-1]}"):
                claimed = Record.read(copy).log_index or 0
                if claimed < self._log.size or not self._log.holds(claimed, copy):
                    raise ValueError("a record was added that is not the climb's")

    def check_grants(self, home: Home) -> None:
        present = {path.relative_to(home.grants).as_posix() for path in home.grants.glob("*/[!.]*")}
        for name in sorted(present | self._of_grants.keys()):
            if name not in present:
                raise BadEvidence(f"grants/{name}: is missing")
            copy = (home.grants / name).read_bytes()
            with blaming(f"grants/{name}"):
                index = Record.read(copy).log_index or 0
                if index < self._log.size and index != self._of_grants.get(name):
                    raise ValueError("is not the entry of the log that belongs here")
            self._require_entry(f"grants/{name}", copy, index)
