"""`export`, `verify` and `checkpoint`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from appliance.cli.common import note, open_client
from appliance.cli.progress import Ticker, copying
from appliance.climb.records import Confirmation
from appliance.climb.signed_plan import VERSION
from appliance.core.codes import NOT_OPENED, ApplianceError
from appliance.core.text import printable
from appliance.evidence.bundle import Proven, ProvenClimb, verify_bundle
from appliance.evidence.export import export as export_bundle
from appliance.evidence.files import Files
from appliance.evidence.outbox import Summary, verify_outbox
from appliance.evidence.trusted import ApplianceKey, Operators
from appliance.experiment.render.wording import gain_in_words

app = typer.Typer()

_MAX_ANSWER_ROWS = 10


@app.command()
def export(
    job_id: Annotated[str, typer.Argument(metavar="ID", help="A job that ran, a grant, or a closed climb.")],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new or empty folder.")],
) -> None:
    """Write the evidence for one run or climb, for an auditor to check offline."""
    with open_client() as client, copying("exporting") as progress:
        export_bundle(client, job_id, out, progress)
    print(printable(str(out)))
    note(
        "Check it with `appliance verify FOLDER --appliance appliance.json --signers allowed_signers`. "
        "The auditor gets those two files from the admin, not with the bundle."
    )


@app.command()
def checkpoint(
    identity: Annotated[bool, typer.Option("--identity", help="Print appliance.json instead.")] = False,
) -> None:
    """Print the log's signed checkpoint. Keep it elsewhere, for `verify --checkpoint` to show a rollback."""
    with open_client() as client:
        found = client.identity()
        data = found.to_bytes() + b"\n" if identity else client.checkpoint()
    if not identity:
        ApplianceKey(found).open_checkpoint("log/checkpoint", data)
    if sys.stdout.isatty():
        data = "\n".join(map(printable, data.decode().split("\n"))).encode()
    sys.stdout.buffer.write(data)


def _show(headline: str, rows: list[tuple[str, str]]) -> None:
    print(printable(headline))
    for label, value in rows:
        print(f"  {label:<11}{printable(value)}")


def _confirmation_rows(found: Confirmation) -> list[tuple[str, str]]:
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


def _climb_rows(climb: ProvenClimb) -> list[tuple[str, str]]:
    opening, closing, rows = climb.opening, climb.closing, []
    if opening.code in NOT_OPENED:
        rows.append(("NOT OPENED", f"{opening.code}: {opening.detail}"))
    if opening.baseline:
        rows.append(("baseline", f"score {opening.baseline.score} on the open set"))
    missing = "up to the backup" if closing.has_gap else "none missing"
    rows.append(("attempts", f"{closing.attempts}, {missing}, each decision recomputed"))
    if closing.has_gap:
        rows.append(("WARNING", closing.detail))
    if climb.runs:
        rows.append(("runs", f"{climb.runs} besides the attempts' own, which fits the results on record"))
    rows.append(("winner", f"{closing.winner_id}, score {closing.best}" if closing.winner_id else "none"))
    rows += [("answer", f"{file.path}, {file.digest}") for file in climb.answer[:_MAX_ANSWER_ROWS]]
    if more := climb.answer[_MAX_ANSWER_ROWS:]:
        rows.append(("answer", f"and {len(more)} more files"))
    if closing.confirmation:
        rows += _confirmation_rows(closing.confirmation)
        if closing.confirmation.result == "CONFIRMED" and climb.plan_version < VERSION:
            unchecked = "the baseline, whether the sealed items were new, or the sealed score"
            rows.append(("WARNING", f"a plan of version {climb.plan_version} did not check {unchecked}"))
    return rows


def _show_bundle(proven: Proven) -> None:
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
    if verdict.held:
        rows.append(("held", f"its results come from private data, and are bound by {verdict.commitments}"))
    for release in proven.releases:
        keys = " and ".join(signer.fingerprint for signer in release.signers)
        rows.append(("release", f"of {release.job_id}, at {release.time}, by {keys}"))
        rows += [("released", f"{file.path}, {file.digest}") for file in release.files[:_MAX_ANSWER_ROWS]]
        if more := release.files[_MAX_ANSWER_ROWS:]:
            rows.append(("released", f"and {len(more)} more files"))
    if verdict.held or proven.releases:
        rows.append(("not shown", "a release that was left out or made later: verify the whole log"))
    if proven.climb:
        rows += _climb_rows(proven.climb)
    rows.append(("log", f"entry {verdict.log_index} among {checkpoint.size} in {checkpoint.origin}"))
    _show(f"verified: {admission.job_kind} {admission.job_id}, {proven.files} files", rows)


def _show_outbox(summary: Summary, kept: list[str], signatures: bool) -> None:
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
    _show(f"verified: {summary.checkpoint.size} entries in {summary.checkpoint.origin}", rows)


def _require_outside(folder: Path, *supplied: Path) -> None:
    for path in supplied:
        if Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder)):
            raise ApplianceError(
                f"{path} is inside the bundle, which cannot vouch for itself; keep it outside"
            )


@app.command()
def verify(
    folder: Annotated[
        Path | None, typer.Argument(metavar="FOLDER", help="From `export`. Without it: the whole log.")
    ] = None,
    appliance: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The appliance.json whose key you trust.")
    ] = None,
    signers: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The allowed_signers whose approval you accept.")
    ] = None,
    revoked: Annotated[Path | None, typer.Option(metavar="FILE", help="Revoked keys, or a KRL.")] = None,
    checkpoints: Annotated[
        list[Path] | None,
        typer.Option("--checkpoint", metavar="FILE", help="One kept earlier, which the log must extend."),
    ] = None,
) -> None:
    """Check exported evidence offline, or the whole log and every file published with it."""
    if revoked and not signers:
        raise typer.BadParameter("--revoked needs --signers")
    if folder is None:
        operators = Operators.from_files(signers, revoked) if signers else None
        with open_client() as client, Ticker() as ticker:
            key = ApplianceKey.from_file(appliance) if appliance else ApplianceKey(client.identity())
            kept = {str(path): key.kept_checkpoint(path) for path in checkpoints or []}
            summary = verify_outbox(
                client,
                key,
                operators,
                kept,
                lambda doing, done: ticker.show(lambda: f"{doing}: entry {done}"),
            )
        return _show_outbox(summary, list(kept), operators is not None)
    if not (appliance and signers):
        raise typer.BadParameter(
            "a bundle is checked against keys that you supply: give --appliance and --signers"
        )
    if checkpoints:
        raise typer.BadParameter(
            "--checkpoint is for the whole log; try `verify --checkpoint FOLDER/checkpoint`"
        )
    if not folder.is_dir():
        raise ApplianceError(
            f"{folder} is not a folder; give the one that `appliance export` wrote, unpacked"
        )
    _require_outside(folder, appliance, signers)
    key, operators = ApplianceKey.from_file(appliance), Operators.from_files(signers, revoked)
    with copying("verifying") as progress:
        proven = verify_bundle(Files.in_folder(folder, progress), key, operators)
    return _show_bundle(proven)
