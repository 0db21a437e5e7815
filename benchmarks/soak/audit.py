"""What must hold once the soak is over. Each finding is a list of ids, and must be empty."""

import pyrage

from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.codes import LOST, ApplianceError, Code
from appliance.core.verdict import Admission, Verdict
from benchmarks.soak.work import PRINTED, Work
from tests.support.private import leaks, published_results
from tests.survival.faulty import FaultyAppliance

# The last is for a worker that was stopped while the config was unreadable, just after a spend.
CUT_SHORT = (*LOST, Code.ROUTE_CHANGED_AFTER_AUTHORIZATION)


def spent_verdicts(faulty: FaultyAppliance) -> dict[str, Verdict]:
    return {r.job_id: r for r in faulty.records() if isinstance(r, Verdict) and r.admission_index is not None}


def can_decrypt(faulty: FaultyAppliance, job_id: str) -> bool:
    identity = pyrage.ssh.Identity.from_buffer(faulty.key.read_bytes())
    try:
        return bool(pyrage.decrypt(faulty.home.job(job_id).encrypted.read_bytes(), [identity]))
    except (FileNotFoundError, pyrage.DecryptError):
        return False


def is_whole(faulty: FaultyAppliance, work: Work, verdict: Verdict) -> bool:
    """Whether a job has all that its program prints, once, and no file that is marked as unfinished."""
    printed = PRINTED.get(work.programs.get(verdict.job_id))
    is_marked = faulty.home.job(verdict.job_id).unfinished.exists()
    return not is_marked and (printed is None or faulty.stdout(verdict.job_id) == printed)


def findings(faulty: FaultyAppliance, work: Work) -> dict[str, list[str]]:
    verdicts, runs = spent_verdicts(faulty), faulty.runs.counts()
    admitted = {record.job_id for record in faulty.records() if isinstance(record, Admission)}
    permits = [*work.grants, *work.climbs]
    used = {permit.id: sum(each in admitted or runs[each] > 0 for each in permit.sent) for permit in permits}

    releases = [each for signed in work.releases.values() for each in signed]
    owed = {*work.expected, *releases, *used, *(climb.closing for climb in work.climbs)}
    attempts = {each: Code.EXECUTION_COMPLETED for climb in work.climbs for each in climb.sent}
    expected = work.expected | work.granted | attempts
    known = [each for each in expected if each in verdicts and verdicts[each].code not in CUT_SHORT]
    closings = [each for each in verdicts.values() if isinstance(each, ClosingVerdict)]
    rematches = [each for each in verdicts.values() if isinstance(each, AttemptVerdict) and each.rematch]
    return {
        "double runs": faulty.doubled(),
        "runs with no spend": sorted(runs.keys() - admitted),
        "lost verdicts": [
            *faulty.misrecorded(),
            *(f"{id} (unspent: {faulty.client.state(id).verdict})" for id in sorted(owed - admitted)),
        ],
        # No fault of the soak's kills a sandbox.
        "indeterminate runs": [
            f"{id}: {each.detail}"
            for id, each in verdicts.items()
            if each.code is Code.EXECUTION_INDETERMINATE
        ],
        "jobs that ran, and are said not to have": [
            id for id, each in verdicts.items() if each.code is Code.EXECUTION_NOT_STARTED and runs[id]
        ],
        "results that are not whole": [id for id in known if not is_whole(faulty, work, verdicts[id])],
        "budgets passed": [permit.id for permit in permits if used[permit.id] > permit.budget],
        "budgets left unused": [p.id for p in permits if used[p.id] < min(p.budget, len(p.sent))],
        "sealed sets lost to our fault": [
            f"{each.climb_id}: {each.detail}"
            for each in closings
            if each.winner and each.confirmation.result != "CONFIRMED"
        ],
        "openings lost to our fault": [
            f"{climb.id}: {verdicts[climb.id].detail}"
            for climb in work.climbs
            if climb.id in verdicts and not verdicts[climb.id].ok
        ],
        "rematches lost to our fault": [
            f"{each.job_id}: {each.rematch.failure}" for each in rematches if each.rematch.failure
        ],
        "leaks": faulty.leaks(),
        "traces of private data": leaks(faulty.home),
        "held jobs that show other files than were released": [
            job_id
            for job_id, signed in work.releases.items()
            if published_results(faulty.home, job_id).keys() != set().union(*signed.values())
        ],
        "held results that the operator cannot decrypt": [
            job_id for job_id, verdict in verdicts.items() if verdict.held and not can_decrypt(faulty, job_id)
        ],
        "wrong verdicts": [
            f"{id}: {verdicts[id].detail}" for id in known if verdicts[id].code != expected[id]
        ],
        "runs that the engine's events missed": [job_id for job_id in known if not runs[job_id]],
        "attempts out of order": [
            climb.id
            for climb in work.climbs
            if any(verdicts[id].attempt != n for n, id in enumerate(climb.sent) if id in verdicts)
        ],
        "faults found by `verify`": verification_faults(faulty),
    }


def verification_faults(faulty: FaultyAppliance) -> list[str]:
    try:
        faulty.verify()
    except ApplianceError as error:
        return str(error).splitlines()
    return []
