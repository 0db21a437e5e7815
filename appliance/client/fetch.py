"""Copy results out, checking each file against the digest on record."""

import os
from pathlib import Path

from appliance.client.advice import held_standing
from appliance.client.base import Client
from appliance.client.transfer import Receiver, safe_parts
from appliance.client.views import JobState, NotFound
from appliance.climb.records import AttemptVerdict
from appliance.core.codes import ApplianceError, Code
from appliance.core.job import MAX_INPUT_BYTES, digest_files
from appliance.home.files import digest_file
from appliance.home.tree import Progress


def fetch(client: Client, job_id: str, target: Path, progress: Progress | None) -> list[str]:
    state = client.state(job_id)
    if state.verdict is None:
        raise ApplianceError(
            f"{job_id} is still {state.phase}; `appliance wait {job_id}` waits for its verdict"
        )
    if state.verdict.code is Code.CLIMB_OPENED:
        return _fetch_winner(client, job_id, target, progress)
    if not (outputs := state.results) or state.is_pruned:
        if state.verdict.held:
            raise ApplianceError(held_standing(state))
        raise ApplianceError(f"{job_id} has no outputs: {state.verdict.code}: {state.verdict.detail}")
    paths = [output.path for output in outputs]
    total = sum(output.size for output in outputs)
    try:
        with Receiver(target, total, progress, total) as receiver:
            for output, chunks in zip(outputs, client.read_many(job_id, paths), strict=True):
                receiver.save(output.path, chunks, output.digest)
    except NotFound as error:
        raise NotFound(f"the outputs of {job_id} are gone, and may have been pruned: {error}") from None
    return paths


def is_fetched(state: JobState, target: Path) -> bool:
    """Whether `target` already holds each of a run's outputs, with the digest on record."""
    places = {target.joinpath(*safe_parts(output.path)): output.digest for output in state.results}
    return bool(places) and all(
        path.is_file() and digest_file(path) == digest for path, digest in places.items()
    )


def is_free(folder: Path) -> bool:
    return not os.path.lexists(folder) or (
        not folder.is_symlink() and folder.is_dir() and not os.listdir(folder)
    )


def require_room(client: Client, job_id: str, out: Path) -> None:
    """Refuse, before anything is spent, a folder that the results could not go into."""
    if is_free(out):
        return
    try:
        state = client.state(job_id) if job_id else None
    except NotFound:
        state = None
    if not (state and is_fetched(state, out)):
        raise ApplianceError(f"{out} is already there; name a new or empty folder")


def _fetch_winner(client: Client, climb_id: str, target: Path, progress: Progress | None) -> list[str]:
    """The files of the last attempt accepted, which while the climb is open is the leader so far.

    An exact problem's stored answer goes beside them in `output/`, or `output_/` if they have that name.
    """
    attempts = [record for record in client.climb_records(climb_id) if isinstance(record, AttemptVerdict)]
    winner = next((attempt for attempt in reversed(attempts) if attempt.accepted), None)
    if not (winner and winner.job_id and winner.digests):
        raise ApplianceError(f"the climb {climb_id} has accepted no candidate, so it has no winner")
    files = client.job(winner.job_id).files
    if digest_files(files) != winner.digests.method:
        raise ApplianceError(f"the files listed for {winner.job_id} are not the method that was scored")
    answer = [output for output in winner.outputs or () if output.path.startswith("output/")]
    folder, taken = "output", {file.path.partition("/")[0].lower() for file in files}
    while folder in taken:
        folder += "_"
    paths = [folder + output.path.removeprefix("output") for output in answer]
    with Receiver(target, MAX_INPUT_BYTES + sum(output.size for output in answer), progress) as receiver:
        contents = client.read_many(winner.job_id, [file.path for file in files], inputs=True)
        for file, chunks in zip(files, contents, strict=True):
            receiver.save(file.path, chunks, file.digest, file.executable)
        contents = client.read_many(winner.job_id, [output.path for output in answer])
        for path, output, chunks in zip(paths, answer, contents, strict=True):
            receiver.save(path, chunks, output.digest)
    return [file.path for file in files] + paths
