"""The cheat monitor, kept up with the log."""

from threading import Lock

from appliance.climb.monitor import Monitor
from appliance.climb.records import AttemptVerdict, Finding
from appliance.core.model import parse_time
from appliance.ledger.transaction import Transaction
from appliance.worker.permits.climb import store


class _MonitoredLog:
    """It starts again if the log is not the one that it has read."""

    def __init__(self) -> None:
        self._lock, self._monitor = Lock(), Monitor()
        self._size, self._root = 0, b""

    def settle(self, transaction: Transaction, verdict: AttemptVerdict, job_id: str) -> AttemptVerdict:
        """Add an attempt's verdict to the log, with the monitor's findings."""
        with self._lock:
            if transaction.root_at(self._size) != self._root:
                self._monitor, self._size = Monitor(), 0
            self._root = b""  # Until the verdict is added, the monitor is ahead of the log.
            for earlier in store.attempts_from(transaction, self._size):
                self._observe(earlier)
            verdict = transaction.settle(
                verdict.model_copy(update={"findings": self._observe(verdict)}), job_id
            )
            self._size, self._root = transaction.size, transaction.root_at(transaction.size) or b""
        return verdict

    def _observe(self, verdict: AttemptVerdict) -> list[Finding]:
        if verdict.attempt is None or not (verdict.job_id and verdict.digests):
            return []
        time = parse_time(verdict.time)
        return self._monitor.observe(verdict.job_id, verdict.digests, verdict.submitter, time, verdict.score)


MONITORED = _MonitoredLog()
