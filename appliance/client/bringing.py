"""`--from JOB[:PATH]`: which results of earlier jobs a new job gets among its files.

The sender chooses them from the records, and sends only references. The side that writes the queue chooses
again from those, as the sender's token sees the records, and copies the files from the outbox.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from appliance.client.fetch import outputs_are_gone, require_results, unfinished_warnings
from appliance.client.selection import count_entries, some_of
from appliance.client.transport import Transport
from appliance.client.views import Brought, JobState, NotFound
from appliance.core.codes import ApplianceError, Code, Refusal
from appliance.core.job import FROM_FOLDER, MAX_FILES, MAX_INPUT_BYTES, check_path
from appliance.core.model import require_name
from appliance.core.results import find_named
from appliance.core.verdict import Output
from appliance.home.tree import Listed


class Choice(NamedTuple):
    """The files to bring, and what their sender should be told about them."""

    files: list[Brought]
    warnings: list[str]


def choose(transport: Transport, references: Iterable[str]) -> Choice:
    """The results that these name, each once. A reference is `JOB`, or `JOB:PATH` for a file or folder."""
    names: dict[str, set[str | None]] = {}
    for reference in references:
        job_id, colon, name = reference.partition(":")
        names.setdefault(require_name(job_id), set()).add(name if colon else None)
    choice = Choice([], [])
    for job_id in names:
        results = _named(state := transport.state(job_id), names[job_id])
        choice.files.extend(Brought(job_id, result) for result in results)
        _require_caps(len(choice.files), 0)
        choice.warnings.extend(_warnings(state, [result.path for result in results]))
    return choice


def _named(state: JobState, names: Iterable[str | None]) -> list[Output]:
    if state.verdict and state.verdict.code is Code.CLIMB_OPENED:
        raise ApplianceError(f"{state.id} is a climb; `appliance fetch {state.id}` gets its winner, to send")
    results = sorted(require_results(state), key=lambda result: result.path)
    chosen: dict[str, Output] = {}
    for name in names:
        if not (found := results if name is None else find_named(results, name)):
            what = "released result" if state.releases else "result"
            known = some_of(result.path for result in results)
            raise NotFound(f"{state.id} has no {what} {str(name)[:200]!r}. It has {known}")
        chosen.update((result.path, result) for result in found)
    return [chosen[path] for path in sorted(chosen)]


def _warnings(state: JobState, paths: list[str]) -> Iterator[str]:
    assert state.verdict
    if not state.verdict.ok:
        yield f"{state.id} ended as {state.verdict.code}, so its outputs may be incomplete"
    if state.verdict.held:
        yield f"the results of {state.id} are held, so only the released files come: {some_of(paths)}"
    yield from unfinished_warnings(state.id, paths)


def _require_caps(entries: int, size: int) -> None:
    if entries > MAX_FILES or size > MAX_INPUT_BYTES:
        raise Refusal(
            Code.JOB_MALFORMED,
            f"with the earlier results, the job would have more than {MAX_FILES} files and folders or "
            f"{MAX_INPUT_BYTES} bytes; name only those that it needs, as JOB:PATH",
        )


def require_fit(own: Sequence[Listed], brought: Sequence[Brought]) -> None:
    """Refuse unless a job can have the brought files beside its own."""
    job_ids = {file.job_id for file in brought}
    for path in (file.path for file in own) if brought else ():
        top, *rest = path.split("/")
        if top == FROM_FOLDER and (not rest or rest[0] in job_ids):
            raise Refusal(Code.JOB_MALFORMED, f"the input's {path[:200]!r} is in the way of earlier results")
    for path in (paths := [file.path for file in brought]):
        try:
            check_path(path)
        except ValueError as error:
            raise Refusal(Code.JOB_MALFORMED, f"{path[:200]!r}: {error}") from None
    entries = count_entries(paths + [file.path for file in own])
    _require_caps(entries, sum(file.size for file in own) + sum(file.size for file in brought))


def read_checked(transport: Transport, file: Brought) -> Iterator[bytes]:
    """A published result in chunks, never more than its recorded size. Raises unless it is as recorded."""
    hasher, left = hashlib.sha256(), file.size
    try:
        for chunk in transport.read(file.job_id, file.result.path):
            if (left := left - len(chunk)) < 0:
                break
            hasher.update(chunk)
            yield chunk
    except NotFound as error:
        raise outputs_are_gone(file.job_id, error) from None
    if left or "sha256:" + hasher.hexdigest() != file.result.digest:
        raise ApplianceError(
            f"{file.result.path[:200]!r} of {file.job_id} no longer has the digest on record, so nothing was "
            "queued; `appliance verify` names all that is damaged in the outbox"
        )
