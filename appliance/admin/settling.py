"""Ending what a restored ledger had open, before it takes a new audience."""

from appliance.climb.records import ENDED_BY_RESTORE
from appliance.core.codes import Code
from appliance.home.layout import Home
from appliance.worker.boundary import close_unrun
from appliance.worker.permits import climb_rules
from appliance.worker.permits.climb import store
from appliance.worker.permits.slots import Ticket
from appliance.worker.record.recorder import Recorder


def settle_all(home: Home, recorder: Recorder) -> tuple[list[str], list[str]]:
    """Returns the ids of the runs that are now indeterminate, and of the climbs that were ended."""
    indeterminate, ended = [], []
    with recorder.ledger.reading() as transaction:
        unfinished = transaction.unfinished_spends()
    for spend in unfinished:
        job_id = spend.admission.job_id
        cause = "it was running when the backup that has been restored was made"
        lost = recorder.lost(spend, cause, interrupted=True)
        verdict = recorder.try_settle(spend, lost, home.job(job_id).input)
        if Code.EXECUTION_INDETERMINATE in (lost.code, verdict.code):
            indeterminate.append(job_id)
    with recorder.ledger.writing() as transaction:
        for climb in store.all_open(transaction):
            # An opening, a rematch or a closing. The end of one rematch can begin the next.
            while comparison := store.get(transaction, climb.id)[0].comparison:
                climb_rules().abandon(transaction, climb.id, comparison.todo[0].id, "a restore ended it")
            if not climb.closed:
                close_unrun(
                    transaction, Ticket(climb.closing_id, "close", climb.id, is_own=True), ENDED_BY_RESTORE
                )
            ended.append(climb.id)
    return indeterminate, ended
