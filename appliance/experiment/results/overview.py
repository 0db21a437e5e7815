"""What has come of a climb, gathered from its records."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from appliance.client import Client
from appliance.client.views import ClosingProgress
from appliance.climb.limits import LIMITS
from appliance.climb.numbers import PUBLISHED_DIGITS
from appliance.climb.plan import Plan
from appliance.climb.records import AttemptVerdict, ClosingVerdict, Finding
from appliance.climb.signed_plan import SignedPlan
from appliance.core.codes import ApplianceError
from appliance.core.model import Model, Name
from appliance.core.verdict import Admission, Baseline, Output, Signer, Verdict
from appliance.experiment.results.answer import Answer, answer_of
from appliance.experiment.results.recorded import (
    Unreadable,
    closing_under_way,
    packed_folder,
    read_plan,
    read_records,
    recorded_job,
)
from appliance.experiment.results.related import Declaration, successors_among
from appliance.experiment.results.standing import Standing, Status
from appliance.experiment.results.triage import History, Triage, triage
from appliance.home.records import read_record


class Overview(Model):
    """All that is known of one climb, as `climb show --json` prints it.

    `attempts` spent the budget, in order, and `refused` are the candidates that did not. `notes` are the
    agent's own words, by the id of the attempt. `monitor` groups and explains the `findings`.
    """

    schema_version: int = 1
    climb_id: Name
    status: Status
    answer: Answer
    plan: SignedPlan
    signers: list[Signer]
    # The first leader, where the opening ran one. Until an attempt is accepted, `best` is its score.
    baseline: Baseline | None
    best: float | None
    winner_id: Name | None
    # Whether the winner's files were packed in the signed plan. None if that could not be checked.
    winner_was_packed: bool | None
    attempts_left: int
    attempts: list[AttemptVerdict]
    refused: list[AttemptVerdict]
    notes: dict[str, str]
    findings: list[Finding]
    monitor: Triage
    # The opened climbs whose signed plans supersede this one, the latest first.
    superseded_by: list[Declaration]
    opening: Admission | None
    closing: ClosingVerdict | None
    # Only while a closing is under way, which leaves `status` as it was: its id, and how far its pairs are.
    closing_id: Name | None = None
    closing_progress: ClosingProgress | None = None
    limits: list[str]

    @property
    def rules(self) -> Plan:
        """The plan's gauges, guards and thresholds."""
        return self.plan.plan

    @property
    def digits(self) -> int:
        """The significant digits to show its scores with."""
        return max(self.plan.digits, PUBLISHED_DIGITS)

    @property
    def accepted(self) -> list[AttemptVerdict]:
        """Each leader in turn."""
        return [attempt for attempt in self.attempts if attempt.accepted]

    @property
    def who_read_it(self) -> str | None:
        """A sentence on whether a person could have read the winner. None while there is no winner."""
        if not self.accepted:
            return None
        role = "winner" if self.closing else "leader"
        if self.winner_was_packed:
            said = f"The {role}'s files were packed in the signed plan, so the signer could read them."
        elif self.winner_was_packed is None:
            said = (
                f"Take it that no person has read the {role}: the signed plan's files could not be checked."
            )
        else:
            said = f"No person has read the {role}: its files were not in the signed plan."
        command = "climb diff" if self.plan.sealed else "fetch"
        return f"{said} Read it with `appliance {command} {self.climb_id}` before you use it."

    @property
    def stored_answer(self) -> list[Output]:
        """The files that the leader of an exact problem wrote."""
        outputs = self.accepted[-1].outputs if self.accepted else None
        return [output for output in outputs or () if output.path.startswith("output/")]


def read_plan_to_explain(client: Client, attempt: AttemptVerdict) -> Plan | None:
    """The rules that `wording.why` needs for this attempt. None unless it is ZERO, as a plan can be large."""
    if attempt.gate == "ZERO" and not attempt.repeat_of:
        with suppress(ApplianceError):  # The record can be shown without it.
            return read_plan(client, attempt.climb_id).plan
    return None


def overview_of(
    climb_id: str,
    plan: SignedPlan,
    records: Sequence[object],
    notes: Mapping[str, str] | None = None,
    history: History | None = None,
    successors: Sequence[Declaration] = (),
    refusal: Verdict | None = None,
    progress: ClosingProgress | None = None,
) -> Overview:
    """The overview of a climb's records. The runs of its comparisons are no attempts, and are left out.

    Without the `history` of the other climbs, no finding is explained. A plan that has not been admitted has
    no records, and may have a `refusal`.
    """
    opening = closing = None
    verdict = refusal
    attempts: list[AttemptVerdict] = []
    refused: list[AttemptVerdict] = []
    for record in records:
        if isinstance(record, AttemptVerdict):
            (refused if record.attempt is None else attempts).append(record)
        elif isinstance(record, ClosingVerdict):
            closing = record
        elif isinstance(record, Admission) and record.job_kind == "climb":
            opening = record
        elif isinstance(record, Verdict) and opening and record.admission_index == opening.log_index:
            verdict = record
    findings = [finding for attempt in attempts + refused for finding in attempt.findings]
    monitor = triage(attempts + refused, history or History())
    leader = next((attempt for attempt in reversed(attempts) if attempt.accepted), None)
    closing_id = closing_under_way(records)
    standing = Standing(plan, opening is not None, verdict, attempts, closing, bool(closing_id), progress)
    return Overview(
        climb_id=climb_id,
        status=standing.status,
        answer=answer_of(standing, monitor, successors),
        plan=plan,
        signers=opening.signers if opening else [],
        baseline=standing.baseline,
        best=standing.best,
        winner_id=leader.job_id if leader else None,
        winner_was_packed=False,
        attempts_left=0 if closing or standing.status == "not_opened" else plan.attempts - len(attempts),
        attempts=attempts,
        refused=refused,
        notes=dict(notes or {}),
        findings=findings,
        monitor=monitor,
        superseded_by=list(successors),
        opening=opening,
        closing=closing,
        closing_id=closing_id,
        closing_progress=progress,
        limits=closing.limits if closing else list(LIMITS),
    )


def _read_history(client: Client, records: Iterable[object]) -> History:
    """The history up to the last of these records that has a critical finding. Empty if none has."""
    ends = [
        record.log_index or 0
        for record in records
        if isinstance(record, AttemptVerdict) and any(each.severity == "critical" for each in record.findings)
    ]
    history = History(client)
    if ends:
        for entry in itertools.islice(client.entries(), max(ends) + 1):
            history.feed(read_record(entry))
    return history


def _read_successors(client: Client, opening: Admission) -> list[Declaration]:
    start = opening.log_index or 0
    later = (each for each in client.climbs() if each.opening and (each.opening.log_index or 0) > start)
    return successors_among(client, later).get(opening.job_id, [])


def _was_winner_packed(client: Client, overview: Overview) -> bool | None:
    plan, opening = overview.plan, overview.opening
    if not (opening and overview.accepted and (digests := overview.accepted[-1].digests)):
        return False
    if digests.method not in (*plan.candidates, plan.sealed and plan.sealed.baseline):
        return False
    try:
        job = recorded_job(client, opening.job_id, opening.job_digest)
    except Unreadable:
        return None
    return packed_folder(job, plan, digests.method) is not None


def read_overview(client: Client, climb_id: str) -> Overview:
    """The climb as it stands, signed or not. Raises `NotFound` if this is not a plan's id."""
    records = read_records(client, climb_id)
    notes = client.climb_notes(climb_id) if records else {}
    opening = next((each for each in records if isinstance(each, Admission)), None)
    closings = client.status().closings if closing_under_way(records) else []
    overview = overview_of(
        climb_id,
        read_plan(client, climb_id),
        records,
        notes,
        _read_history(client, records),
        successors=_read_successors(client, opening) if opening else (),
        refusal=None if records else client.state(climb_id).verdict,
        progress=next((each for each in closings if each.climb_id == climb_id), None),
    )
    return overview.model_copy(update={"winner_was_packed": _was_winner_packed(client, overview)})
