"""The metrics, as a running total over verdicts."""

from bisect import bisect_left

from appliance.climb.records import AttemptVerdict
from appliance.core.codes import EXECUTIONS, REFUSALS, Code
from appliance.core.published import SECONDS_BUCKETS, Histogram, Metrics
from appliance.core.verdict import Record, Verdict

MAX_BEST_SCORES = 20


def _more(counts: dict[str, int], *keys: str) -> dict[str, int]:
    return counts | {key: counts.get(key, 0) + keys.count(key) for key in keys}


def _observed(histogram: Histogram, seconds: float | None) -> Histogram:
    if seconds is None:
        return histogram
    counts = list(histogram.counts)
    counts[bisect_left(SECONDS_BUCKETS, seconds)] += 1
    return Histogram(counts=counts, sum=histogram.sum + seconds)


def _follows_cancellation(verdict: Verdict) -> bool:
    """Whether it refuses the receipt of a cancelled job. The cancellation itself has been counted."""
    return verdict.code is Code.JOB_CANCELLED and verdict.nonce is not None


def counted(metrics: Metrics, record: Record) -> Metrics:
    """The totals with one more record, which may be one that the log did not take."""
    if record.log_index is not None:
        metrics = metrics.model_copy(update={"log_size": record.log_index + 1})
    if not isinstance(verdict := record, Verdict):
        return metrics
    changes: dict[str, object] = {
        "run_seconds": _observed(metrics.run_seconds, verdict.wall_seconds),
        "start_seconds": _observed(metrics.start_seconds, verdict.start_seconds),
    }
    if verdict.code in EXECUTIONS:
        changes["executions"] = _more(metrics.executions, verdict.code.value)
    elif verdict.code in REFUSALS and not _follows_cancellation(verdict):
        changes["refusals"] = _more(metrics.refusals, verdict.code.value)
    if verdict.code is Code.GRANT_OPENED:
        changes["grants_opened"] = metrics.grants_opened + 1
    if verdict.released:
        changes["releases"] = metrics.releases + 1
    if verdict.grant:
        changes["granted_jobs"] = metrics.granted_jobs + 1
    if isinstance(verdict, AttemptVerdict) and verdict.attempt is not None:
        changes["attempts"] = _more(metrics.attempts, verdict.gate or "ERROR")
        changes["findings"] = _more(metrics.findings, *(finding.pattern for finding in verdict.findings))
        if verdict.accepted:
            others = [pair for pair in metrics.best_scores.items() if pair[0] != verdict.climb_id]
            changes["best_scores"] = dict([*others, (verdict.climb_id, verdict.best)][-MAX_BEST_SCORES:])
            changes["acceptances"] = metrics.acceptances + 1
    return metrics.model_copy(update=changes)
