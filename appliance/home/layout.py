"""Where everything is in a home."""

from functools import lru_cache
from pathlib import Path

from appliance.core.canonical import digest_bytes
from appliance.core.model import require_name


class JobFolder:
    """`outbox/jobs/ID`: all that is published about one job, plan, candidate or request to close."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.admission = path / "admission.json"
        self.job = path / "job.json"  # a Job, so with its list of files
        self.receipt = path / "receipt"
        self.input = path / "input"  # there by the time of the verdict, until pruned
        self.stdout = path / "stdout"
        self.stderr = path / "stderr"
        self.output = path / "output"
        # Files that may be incomplete: copies while it runs, and after that whatever its verdict lists.
        self.unfinished = path / "unfinished"
        self.attestation = path / "attestation.json"
        self.verdict = path / "verdict.json"  # final; written last, and never replaced
        self.refusal = path / "refusal.json"  # the latest refusal that spent nothing
        self.pruned = path / "pruned"
        # Of a run whose results are held. Its stdout, stderr and output/ get only what is released.
        self.encrypted = path / "held.age"
        self.encrypted_draft = path / ".held"
        self.commitments = path / "commitments.json"
        self.releases = path / "releases"  # LOG_INDEX.json: the verdict on each
        self.rejection = path / "rejection.json"  # the latest "no" to its results


@lru_cache(maxsize=64)
def _job_folder(jobs: Path, job_id: str) -> JobFolder:
    return JobFolder(jobs / require_name(job_id))


class GrantFolder:
    """`outbox/grants/ID`: copies of the log's records about one grant."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.opened = path / "opened.json"  # the verdict on its receipt
        self.revoked = path / "revoked.json"

    def slot(self, number: int) -> Path:
        """The admission of the job that spent this slot, counted from 0."""
        return self.path / f"{number:05d}.json"


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root = root.absolute()

        self.config = root / "config"
        self.settings = self.config / "appliance.toml"
        self.allowed_signers = self.config / "allowed_signers"
        self.revoked_keys = self.config / "revoked_keys"
        self.readers = self.config / "readers"
        self.routes = self.config / "routes"
        self.pause_marker = self.config / "paused"
        self.drain_marker = self.config / "draining"

        self.queue = root / "queue"

        self.inbox = root / "inbox"
        self.refused = self.inbox / "refused"

        self.outbox = root / "outbox"
        self.identity = self.outbox / "appliance.json"
        self.draft = self.outbox / ".draft"  # the file that is being published
        self.metrics = self.outbox / "metrics.json"
        self.workers = self.outbox / "workers"  # NAME.json
        self.jobs = self.outbox / "jobs"
        self.climbs = self.outbox / "climbs"  # ID/LOG_INDEX.json: every record about the climb
        self.grants = self.outbox / "grants"
        self.undecided = self.outbox / "held"  # ID: empty, until its results are released or rejected
        self.refusals = self.outbox / "refusals"  # ID.json: the latest refusal that the log did not take
        self.cancelled_ids = self.outbox / "cancelled"  # ID: empty; it can never run, so `submit` refuses it
        self.last_approved = self.outbox / "last-approved"  # ROUTE: a job id
        self.log = self.outbox / "log"
        self.entries = self.log / "entries.jsonl"
        self.hashes = self.log / "hashes"
        self.checkpoint = self.log / "checkpoint"
        self.unsigned = self.log / "unsigned.jsonl"
        self.unsigned_older = self.log / "unsigned.1.jsonl"

        self.state = root / "state"
        self.ledger = self.state / "ledger.db"
        self.key = self.state / "attestation.key"
        self.publish_lock = self.state / "publish.lock"
        self.identity_lock = self.state / "identity.lock"
        self.datasets = self.state / "datasets"
        self.cancelled = self.state / "cancelled"  # ID: the admin's empty marker
        self.withdrawn = self.state / "withdrawn"  # ID: the same, for a cancellation from the inbox
        self.reserves = (self.state / "reserve", self.outbox / "reserve")
        self.work = self.state / "work"  # WORKER/: job copies and sandbox folders
        self.scoring = self.state / "scoring"  # ID/: a scorer's messages and per-item values
        self.results = self.state / "results"  # ID/: all that is held of a run

    def route(self, name: str) -> Path:
        return self.routes / f"{require_name(name)}.toml"

    def job(self, job_id: str) -> JobFolder:
        return _job_folder(self.jobs, job_id)

    def unlogged_refusal(self, job_id: str) -> Path:
        return self.refusals / f"{require_name(job_id)}.json"

    def held_results(self, job_id: str) -> Path:
        return self.results / require_name(job_id)

    def results_of(self, job_id: str, *, held: bool) -> Path:
        """Where a run's `stdout`, `stderr` and `output/` are written."""
        return self.held_results(job_id) if held else self.job(job_id).path

    def kept_settlement(self, job_id: str) -> Path:
        """A known result that waits for a damaged ledger to be put back."""
        return self.state / "held" / f"{require_name(job_id)}.json"

    def job_copy(self, worker: str, claim: str) -> Path:
        """Where a worker keeps its private copy of a job, from step 6 until the verdict."""
        return self.work / worker / "cases" / digest_bytes(claim.encode())[-32:]

    def sandboxes(self, worker: str) -> Path:
        """ID/: the inputs and any disk of each sandbox that a worker has made."""
        return self.work / worker / "sandboxes"

    def grant(self, grant_id: str) -> GrantFolder:
        return GrantFolder(self.grants / require_name(grant_id))

    def climb(self, climb_id: str) -> Path:
        return self.climbs / require_name(climb_id)

    def climb_attestation(self, climb_id: str) -> Path:
        return self.climb(climb_id) / "attestation.json"
