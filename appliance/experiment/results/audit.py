"""The cheat monitor, run afresh over every attempt of every climb in the log."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from pydantic import Field

from appliance.client import Client
from appliance.climb.monitor import Monitor
from appliance.climb.records import AttemptVerdict, Finding
from appliance.core.codes import Code
from appliance.core.model import Model, Name, parse_time
from appliance.experiment.results.triage import History, Triage, triage
from appliance.home.records import read_record


class ClimbFinding(Finding):
    climb_id: Name


class Audit(Model):
    """What the monitor finds. `resubmissions` are the candidates that were refused as already tried."""

    schema_version: int = 1
    climbs: int
    attempts: int
    findings: list[ClimbFinding]
    resubmissions: list[str]
    monitor: Triage
    # How many of the `resubmissions` each climb had. For the terminal alone.
    repeats: dict[str, int] = Field(default_factory=dict, exclude=True)


def run_audit(entries: Iterable[bytes], window: timedelta, client: Client | None = None) -> Audit:
    """Audit the log's entries. `client` supplies the signed plans, without which none explains a finding."""
    monitor, history, climbs, attempts = Monitor(window), History(client), set(), 0
    flagged: list[AttemptVerdict] = []
    resubmissions = []
    repeats: Counter[str] = Counter()
    for verdict in map(read_record, entries):
        history.feed(verdict)
        if not isinstance(verdict, AttemptVerdict):
            continue
        name = str(verdict.job_id)
        if verdict.code is Code.CANDIDATE_ALREADY_TRIED:
            resubmissions.append(name)
            repeats[verdict.climb_id] += 1
        if verdict.attempt is None or verdict.digests is None:
            continue
        attempts += 1
        climbs.add(verdict.climb_id)
        found = monitor.observe(
            name, verdict.digests, verdict.submitter, parse_time(verdict.time), verdict.score
        )
        if found:
            flagged.append(verdict.model_copy(update={"findings": found}))
    return Audit(
        climbs=len(climbs),
        attempts=attempts,
        findings=[
            ClimbFinding(**dict(finding), climb_id=each.climb_id)
            for each in flagged
            for finding in each.findings
        ],
        resubmissions=resubmissions,
        repeats=dict(repeats.most_common()),
        monitor=triage(flagged, history),
    )
