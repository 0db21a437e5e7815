"""Adding a later release to the folder that an earlier one was fetched into."""

import tempfile
from contextlib import suppress
from pathlib import Path

from appliance.client.base import Client
from appliance.client.fetch import require_room
from appliance.client.transfer import Receiver
from appliance.client.views import JobState, NotFound
from appliance.core.verdict import Output
from appliance.home.files import digest_file
from appliance.home.tree import BadTree, Progress, survey


def still_to_fetch(state: JobState, target: Path) -> list[Output]:
    """The released files that a folder lacks, if it holds the others unchanged, and no link."""
    if not state.releases or target.is_symlink():
        return []
    try:
        present = {file.path for file in survey(target).files}
    except BadTree:
        return []
    earlier = [file for file in state.results if file.path in present]
    if not earlier or any(digest_file(target / file.path) != file.digest for file in earlier):
        return []
    return [file for file in state.results if file.path not in present]


def add_files(
    client: Client, job_id: str, files: list[Output], target: Path, progress: Progress | None
) -> None:
    """Put files from `still_to_fetch` in place, once all have arrived with the digests on record."""
    total = sum(file.size for file in files)
    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=target) as scratch:
        with Receiver(Path(scratch), total, progress, total) as receiver:
            for file, chunks in zip(
                files, client.read_many(job_id, [file.path for file in files]), strict=True
            ):
                receiver.save(file.path, chunks, file.digest)
        for file in files:
            (target / file.path).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, file.path).rename(target / file.path)


def require_out(client: Client, job_id: str, out: Path) -> None:
    """`require_room`, except that a folder with an earlier release of this job will do."""
    with suppress(NotFound):
        if job_id and out.exists() and still_to_fetch(client.state(job_id), out):
            return
    require_room(client, job_id, out)
