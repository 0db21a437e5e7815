"""What `verify` says when all holds: a headline, and rows of a label and a value."""

from collections.abc import Sequence

from appliance.climb import earlier
from appliance.climb.records import Confirmation
from appliance.climb.signed_plan import VERSION
from appliance.core.codes import NOT_OPENED
from appliance.core.results import is_unfinished
from appliance.core.verdict import Output
from appliance.evidence.bundle import Proven, ProvenClimb
from appliance.evidence.outbox import Summary
from appliance.experiment.render.wording import gain_in_words

Rows = list[tuple[str, str]]

_MAX_FILE_ROWS = 10


def _file_rows(label: str, files: Sequence[Output]) -> Rows:
    rows = [(label, f"{file.path}, {file.digest}") for file in files[:_MAX_FILE_ROWS]]
    if more := files[_MAX_FILE_ROWS:]:
        rows.append((label, f"and {len(more)} more files"))
    return rows


def _confirmation_rows(found: Confirmation) -> Rows:
    label = "exact" if found.result in ("VERIFIED", "NOT_VERIFIED") else "sealed"
    rows = [("claim", found.claim)] if found.claim else []
    rows += [(label, f"{found.result}: {found.reason}"), *(("note", each) for each in found.notes)]
    for name, test in found.gauges.items():
        opened = "not measured" if test.open_gain is None else gain_in_words(test, test.open_gain)
        luck = "" if test.p_value is None else f" (p = {test.p_value:g})"
        sealed = gain_in_words(test, test.sealed_gain)
        rows.append(("gain", f"{name}: {opened} on the open set, {sealed} on the sealed one{luck}"))
        if test.passed and test.sealed_gain <= 0:
            rows.append(("WARNING", f"the mean of {name} was no better, which this version never confirms"))
    for name, both in found.values.items():
        figures = f"{name}: {both.winner:g} for the winner, {both.baseline:g} for the baseline"
        rows.append(("WORSE" if name in found.worse else "value", figures))
    if (found.look or 0) > 1:
        rows.append(("look", f"this was use {found.look} of the sealed set"))
    return rows


def _climb_rows(climb: ProvenClimb) -> Rows:
    opening, closing, rows = climb.opening, climb.closing, []
    if opening.code in NOT_OPENED:
        rows.append(("NOT OPENED", f"{opening.code}: {opening.detail}"))
    if opening.baseline:
        rows.append(("baseline", f"score {opening.baseline.score} on the open set"))
    has_gap = earlier.ended_by(closing) == "restore"
    missing = "up to the backup" if has_gap else "none missing"
    rows.append(("attempts", f"{closing.attempts}, {missing}, each decision recomputed"))
    if has_gap:
        rows.append(("WARNING", closing.detail))
    if climb.runs:
        rows.append(("runs", f"{climb.runs} besides the attempts' own, which fits the results on record"))
    rows.append(("winner", f"{closing.winner_id}, score {closing.best}" if closing.winner_id else "none"))
    rows += _file_rows("answer", climb.answer)
    if closing.confirmation:
        rows += _confirmation_rows(closing.confirmation)
        if closing.confirmation.result == "CONFIRMED" and climb.plan_version < VERSION:
            unchecked = "the baseline, whether the sealed items were new, or the sealed score"
            rows.append(("WARNING", f"a plan of version {climb.plan_version} did not check {unchecked}"))
    return rows


def of_bundle(proven: Proven) -> tuple[str, Rows]:
    admission, verdict, checkpoint = proven.admission, proven.verdict, proven.checkpoint
    rows = [("approved", f"{signer.principal}, {signer.fingerprint}") for signer in proven.signers]
    rows += [("admitted", f"{admission.time} on route {admission.route}"), ("digest", admission.job_digest)]
    if grant := proven.grant:
        terms = grant.terms
        rows.append(("grant", f"{grant.opening.job_id}: {terms.jobs} jobs until {terms.ends_at}"))
        rows.append(("purpose", terms.purpose or "none is given"))
    if under := admission.grant:
        rows.append(("holder", f"{under.holder} signed for this job, in slot {under.slot}"))
        rows.append(("UNREAD", f"it ran under the grant {under.id}, and no person read the job"))
        rows.append(("not shown", "another use of the slot, or a revocation left out: verify the whole log"))
    exited = "" if verdict.exit_code is None else f", exit code {verdict.exit_code}"
    rows.append(("outcome", f"{verdict.code}{exited}"))
    rows += _file_rows("unfinished", [file for file in verdict.outputs or () if is_unfinished(file.path)])
    if verdict.held:
        rows.append(("held", f"its results come from private data, and are bound by {verdict.commitments}"))
    for release in proven.releases:
        keys = " and ".join(signer.fingerprint for signer in release.signers)
        rows.append(("release", f"of {release.job_id}, at {release.time}, by {keys}"))
        rows += _file_rows("released", release.files)
    if verdict.held or proven.releases:
        rows.append(("not shown", "a release that was left out or made later: verify the whole log"))
    if proven.climb:
        rows += _climb_rows(proven.climb)
    rows.append(("log", f"entry {verdict.log_index} among {checkpoint.size} in {checkpoint.origin}"))
    return (f"verified: {admission.job_kind} {admission.job_id}, {proven.files} files", rows)


def of_log(summary: Summary, kept: list[str], *, signatures: bool) -> tuple[str, Rows]:
    rows = [("verdicts", f"{summary.settled} for spent nonces, {summary.pruned} with their files pruned")]
    if summary.unsettled:
        rows.append(("running", f"{summary.unsettled} admitted, with no verdict yet"))
    if summary.grants:
        rows.append(("grants", f"{summary.grants}, with {summary.granted_jobs} jobs that no person read"))
    if summary.held:
        rows.append(("held", f"{summary.held} runs on private data, with {summary.releases} releases"))
    if summary.climbs:
        replayed = f"the decisions of {summary.replayed_climbs} recomputed"
        rows.append(("climbs", f"{summary.climbs}, with {replayed}"))
    rows += [("restored", f"{one.time}, from a backup of {one.backup_time}") for one in summary.restorations]
    rows.append(("receipts", "signatures verified" if signatures else "signatures not checked (--signers)"))
    rows += [("extends", name) for name in kept] or [("rollback", "not checked (--checkpoint)")]
    return (f"verified: {summary.checkpoint.size} entries in {summary.checkpoint.origin}", rows)
