"""Copy a job's results or inputs to a folder, checking each file against the digest on record."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from appliance.client.held import held_standing
from appliance.client.selection import results_in, some_of
from appliance.client.transfer import Receiver, in_the_way, is_free, is_partial, safe_parts
from appliance.client.transport import Transport
from appliance.client.views import STREAMS, JobState, NotFound
from appliance.climb.records import AttemptVerdict
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.job import MAX_FILES, MAX_INPUT_BYTES, File, Job, digest_files
from appliance.core.results import RESULT_NAMES, is_unfinished
from appliance.core.verdict import Output
from appliance.home.files import digest_file
from appliance.home.records import read_record
from appliance.home.tree import BadTree, Progress, survey


def require_results(state: JobState) -> list[Output]:
    """A run's results as they are on record. Raises, with the cause, if it has none to give."""
    job_id = state.id
    if state.verdict is None:
        so_far = f", and `appliance fetch {job_id} --unfinished` copies what it has written so far"
        raise ApplianceError(
            f"{job_id} is still {state.phase}; `appliance wait {job_id}` waits for its verdict"
            + (so_far if state.shows_progress else "")
        )
    if not state.results or state.is_pruned:
        if state.verdict.held:
            raise ApplianceError(held_standing(state))
        raise ApplianceError(f"{job_id} has no outputs: {state.verdict.code}: {state.verdict.detail}")
    if stray := {safe_parts(output.path)[0] for output in state.results} - RESULT_NAMES:
        raise ApplianceError(f"{min(stray)!r} is listed among the results of {job_id}, but no run has that")
    return state.results


def outputs_are_gone(job_id: str, cause: NotFound) -> NotFound:
    return NotFound(f"the outputs of {job_id} are gone, and may have been pruned: {cause}")


def unfinished_warnings(job_id: str, paths: Iterable[str]) -> list[str]:
    """One sentence if any of these results is unfinished, and otherwise none."""
    listed = some_of(filter(is_unfinished, paths), 3)
    return [f"these files of {job_id} are unfinished, and may be incomplete: {listed}"] if listed else []


def fetch(transport: Transport, job_id: str, target: Path, progress: Progress | None) -> list[str]:
    """`Client.fetch`."""
    state = transport.state(job_id)
    if state.verdict and state.verdict.code is Code.CLIMB_OPENED:
        return _fetch_winner(transport, job_id, target, progress)
    results = require_results(state)
    outputs = (rest := _still_to_fetch(state, target)) or results
    total = sum(output.size for output in outputs)
    try:
        with Receiver(target, total, progress, total, adding=bool(rest)) as receiver:
            contents = transport.read_across([(job_id, output.path) for output in outputs])
            for output, chunks in zip(outputs, contents, strict=True):
                receiver.save(output.path, chunks, output.digest, output.executable)
    except NotFound as error:
        raise outputs_are_gone(job_id, error) from None
    return [output.path for output in outputs]


def fetch_unfinished(transport: Transport, job_id: str, target: Path, progress: Progress | None) -> list[str]:
    """`Client.fetch_unfinished`."""
    _require_progress(transport.state(job_id))
    saved = []
    with Receiver(target, MAX_INPUT_BYTES, progress) as receiver:
        for path in (file.path for file in transport.files(job_id)):
            if path in STREAMS or is_unfinished(path):
                try:
                    first = next(chunks := transport.read(job_id, path), b"")
                except NotFound:
                    continue  # The job has deleted it since, or has ended.
                receiver.save(path, chain([first], chunks), None)
                saved.append(path)
    return saved


def _require_progress(state: JobState) -> None:
    if state.verdict and state.verdict.held:
        raise ApplianceError(held_standing(state))
    if state.phase == "finished":
        raise ApplianceError(f"{state.id} has ended; `appliance fetch {state.id}` gets all of its results")
    if not state.admission:
        raise ApplianceError(f"{state.id} is {state.phase}, and has written nothing")
    if state.admission.held:
        raise ApplianceError(f"{state.id} is running on private data, so all that it writes is held")
    if not state.shows_progress:
        raise ApplianceError(f"{state.id} is not a plain job, so it shows no unfinished files")


def _still_to_fetch(state: JobState, target: Path) -> list[Output]:
    """The released files that a folder lacks, if it holds the others unchanged, and no link."""
    if not state.releases or target.is_symlink() or is_free(target):
        return []
    try:
        present = {file.path for file in survey(target, skip=is_partial).files}
    except BadTree:
        return []
    earlier = [file for file in state.results if file.path in present]
    if not earlier or any(digest_file(target / file.path) != file.digest for file in earlier):
        return []
    return [file for file in state.results if file.path not in present]


def is_fetched(state: JobState, target: Path) -> bool:
    """Whether `target` already holds each of a run's outputs, with the digest on record."""
    places = {target.joinpath(*safe_parts(output.path)): output.digest for output in state.results}
    return bool(places) and all(
        path.is_file() and digest_file(path) == digest for path, digest in places.items()
    )


def deliver(
    transport: Transport, state: JobState, out: Path | None, progress: Progress | None
) -> Path | None:
    """Make `out`, or else ./ID, hold a finished job's results, and return it. It may hold them already.

    With no `out`, a job that wrote no file gets no folder.
    """
    if state.is_pruned:
        raise ApplianceError(held_standing(state))
    if not any(out or file.path not in STREAMS for file in state.results):
        return None
    if not is_fetched(state, target := out or Path(state.id)):
        if not (is_free(target) or _still_to_fetch(state, target)):
            raise ApplianceError(
                f"{target} is already there, and does not hold the outputs of {state.id}; "
                f"`appliance fetch {state.id} --out DIR` gets them"
            )
        fetch(transport, state.id, target, progress)
    return target


def prepare_out(transport: Transport, job_id: str, out: Path | None) -> list[Path]:
    """Check `out`, and return the folder that `deliver` will fill, if the input must leave it out."""
    if out:
        require_out(transport, job_id, out)
    # The results of an earlier try would make this one another job.
    return [out or Path(job_id)] if out or results_in(Path(job_id)) else []


def require_out(transport: Transport, job_id: str, out: Path) -> None:
    """Refuse, before anything is spent, a folder that the results could not go into."""
    if is_free(out):
        return
    with suppress(NotFound):
        if job_id and (is_fetched(state := transport.state(job_id), out) or _still_to_fetch(state, out)):
            return
    raise in_the_way(out)


def download(transport: Transport, job_id: str, target: Path, progress: Progress | None) -> Job:
    """`Client.download`."""
    job = transport.job(job_id)
    if len(job.files) > MAX_FILES:
        raise Refusal(Code.JOB_MALFORMED, f"the job lists more than {MAX_FILES} files")
    with Receiver(target, MAX_INPUT_BYTES, progress) as receiver:
        _save_inputs(transport, job_id, job.files, receiver)
    return job


def _save_inputs(transport: Transport, job_id: str, files: list[File], receiver: Receiver) -> None:
    contents = transport.read_across([(job_id, file.path) for file in files], inputs=True)
    for file, chunks in zip(files, contents, strict=True):
        receiver.save(file.path, chunks, file.digest, file.executable, file.mtime)


def _fetch_winner(transport: Transport, climb_id: str, target: Path, progress: Progress | None) -> list[str]:
    """The files of the last attempt accepted, which while the climb is open is the leader so far.

    An exact problem's stored answer goes beside them in `output/`, or `output_/` if they have that name.
    """
    records = map(read_record, transport.climb_entries(climb_id))
    attempts = [record for record in records if isinstance(record, AttemptVerdict)]
    winner = next((attempt for attempt in reversed(attempts) if attempt.accepted), None)
    if not (winner and winner.job_id and winner.digests):
        raise ApplianceError(f"the climb {climb_id} has accepted no candidate, so it has no winner")
    files = transport.job(winner.job_id).files
    if digest_files(files) != winner.digests.method:
        raise ApplianceError(f"the files listed for {winner.job_id} are not the method that was scored")
    answer = [output for output in winner.outputs or () if output.path.startswith("output/")]
    folder, taken = "output", {file.path.partition("/")[0].lower() for file in files}
    while folder in taken:
        folder += "_"
    paths = [folder + output.path.removeprefix("output") for output in answer]
    with Receiver(target, MAX_INPUT_BYTES + sum(output.size for output in answer), progress) as receiver:
        _save_inputs(transport, winner.job_id, files, receiver)
        contents = transport.read_across([(winner.job_id, output.path) for output in answer])
        for path, output, chunks in zip(paths, answer, contents, strict=True):
            receiver.save(path, chunks, output.digest, output.executable)
    return [file.path for file in files] + paths
