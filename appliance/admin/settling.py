"""Ending what a restored ledger had open, before it takes a new audience."""

from dataclasses import replace

from appliance.core.codes import Code
from appliance.home.layout import Home
from appliance.worker.boundary import forfeit
from appliance.worker.permits.climb.endings import end_restored_climbs
from appliance.worker.record.recorder import Recorder


def settle_all(home: Home, recorder: Recorder) -> tuple[list[str], list[str]]:
    """Returns the ids of the runs that are now indeterminate, and of the climbs that were ended."""
    indeterminate = []
    with recorder.ledger.reading() as transaction:
        unfinished = transaction.unfinished_spends()
    for spend in unfinished:
        job_id = spend.admission.job_id
        cause = "it was running when the backup that has been restored was made"
        # It may have been launched since the backup.
        lost = recorder.lost(replace(spend, launches=None), cause, interrupted=True)
        verdict = recorder.try_settle(spend, lost, home.job(job_id).input)
        if Code.EXECUTION_INDETERMINATE in (lost.code, verdict.code):
            indeterminate.append(job_id)
    with recorder.ledger.writing() as transaction:
        return indeterminate, end_restored_climbs(transaction, forfeit)
