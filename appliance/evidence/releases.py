"""Held results and their releases, checked without the files that stayed held."""

from dataclasses import dataclass

from appliance.core.canonical import digest_bytes
from appliance.core.codes import LOST, Code
from appliance.core.held import Commitments
from appliance.core.model import parse_time, to_the_minute
from appliance.core.receipt import Receipt
from appliance.core.verdict import HeldFile, Signer, Verdict
from appliance.evidence.files import BadEvidence, Files, agree, blaming
from appliance.evidence.settled import MAX_DOCUMENT_BYTES, Settled

COMMITMENTS = "commitments.json"

# The ways in which a spend can end before any sandbox is loaded, and so with nothing to hold.
_OF_NO_RUN = (Code.ROUTE_CHANGED_AFTER_AUTHORIZATION, Code.EXECUTION_CANCELLED, *LOST)


@dataclass(frozen=True)
class ProvenRelease:
    """Who released which files of the run `job_id`."""

    job_id: str
    time: str
    signers: list[Signer]
    files: list[HeldFile]


@dataclass(frozen=True)
class HeldRun:
    """A run whose results are held, its receipt, and the verdicts on its releases."""

    settled: Settled
    receipt: Receipt
    releases: list[Verdict]


def check_held(run: Settled, *, is_private: bool) -> None:
    """A run is held if and only if what was signed says so, and its verdict then shows nothing of it."""
    agree(run.folder + "admission.json", run.admission, "what was signed", held=is_private)
    name, verdict = run.folder + "verdict.json", run.verdict
    if verdict.held != (verdict.commitments is not None) or (verdict.held and not is_private):
        raise BadEvidence(f"{name}: held and commitments do not fit its admission")
    if not is_private:
        return
    figures = (verdict.exit_code, verdict.wall_seconds, verdict.start_seconds, verdict.output_limit)
    if verdict.held:
        is_discreet = verdict.time == to_the_minute(parse_time(verdict.time))
    else:
        is_discreet = verdict.code in _OF_NO_RUN
    if not is_discreet or verdict.outputs or any(figure is not None for figure in figures):
        raise BadEvidence(f"{name}: shows more of a run than it may when the results are held")


def check_release(release: Settled, receipt: Receipt, run: Settled, run_receipt: Receipt) -> None:
    """Fail unless enough keys signed for this very run, and for exactly the files that were published."""
    name, terms, released = release.folder + "receipt", receipt.release, release.verdict.released
    assert terms
    agree(name, receipt, "the run", job_id=run.admission.job_id, job_digest=run.admission.job_digest)
    leaf = digest_bytes(run.verdict_file.removesuffix(b"\n"))
    agree(name, terms, "the run", verdict_index=run.verdict.log_index, verdict_digest=leaf)
    needed = max(manifest.signers for manifest in run_receipt.routes.values())
    if len({signer.fingerprint for signer in release.admission.signers}) < needed:
        raise BadEvidence(f"{name}: has fewer than the {needed} signers that the run's route asks for")
    if released:
        agree(release.folder + "verdict.json", released, "the receipt", job_id=receipt.job_id)
        if sorted(file.commitment for file in released.files) != terms.commitments:
            raise BadEvidence(
                f"{release.folder}verdict.json: lists other files than those that were signed for"
            )


def check_released_files(files: Files, run: Settled, releases: list[Verdict]) -> None:
    """Each released file must be one that the run's verdict commits to, and be there unless it was pruned."""
    name = run.folder + COMMITMENTS
    released = {file for each in releases if each.released for file in each.released.files}
    if released and not (files.is_pruned and name not in files.sizes):
        data = files.read(name, MAX_DOCUMENT_BYTES)
        if digest_bytes(data) != run.verdict.commitments:
            raise BadEvidence(f"{name}: was changed: it is not the list that the verdict commits to")
        with blaming(name):
            if not {file.commitment for file in released} <= set(Commitments.read(data).commitments):
                raise ValueError("a file was released that it does not commit to")
    for file in sorted(released, key=lambda file: file.path):
        files.expect(run.folder + file.path, file.digest, file.size, optional=files.is_pruned)
