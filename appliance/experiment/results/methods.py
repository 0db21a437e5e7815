"""Where the files of a climb's baseline and attempts are on record."""

from contextlib import suppress
from dataclasses import dataclass, replace

from appliance.client import Client, NotFound
from appliance.climb.records import AttemptVerdict
from appliance.climb.signed_plan import files_under
from appliance.core.codes import ApplianceError
from appliance.core.job import File, digest_files
from appliance.experiment.results.overview import Overview
from appliance.experiment.results.recorded import Unreadable, packed_folder, recorded_job
from appliance.experiment.text import label


@dataclass(frozen=True)
class Method:
    """Where a method's files are: in `folder` of a job's input, or with no folder, all of that input."""

    name: str
    digest: str
    job_id: str
    job_digest: str | None
    folder: str = ""

    def files(self, client: Client) -> dict[str, File]:
        """Its files, by their paths within the method. Raises `Unreadable` unless they have its digest."""
        job = recorded_job(client, self.job_id, self.job_digest)
        files = files_under(job, self.folder) if self.folder else job.files
        if digest_files(files) != self.digest:
            raise Unreadable(f"the files of {self.name} are not in {self.job_id}")
        return {file.path: file for file in files}

    def placed(self, file: File) -> File:
        """One of its files, with the path that it has in the job's input."""
        return file.model_copy(update={"path": f"{self.folder}/{file.path}"}) if self.folder else file


def method_of(attempt: AttemptVerdict) -> Method:
    assert attempt.digests and attempt.job_id
    return Method(label(attempt.attempt), attempt.digests.method, attempt.job_id, attempt.job_digest)


def find_baseline(client: Client, overview: Overview) -> tuple[Method, str]:
    """The method that attempts are compared with, and the words for it.

    The first accepted attempt stands in for a baseline that the climb lacks. Raises if it has neither.
    """
    plan, opening = overview.plan, overview.opening
    if plan.sealed and opening:
        digest = plan.sealed.baseline
        packed = Method("the baseline", digest, overview.climb_id, opening.job_digest, "baseline")
        folder: str | None = packed.folder
        # `Method.files` will say why a plan's files cannot be listed.
        with suppress(Unreadable):
            folder = packed_folder(recorded_job(client, packed.job_id, packed.job_digest), plan, digest)
        if folder:
            return replace(packed, folder=folder), "the baseline that is packed in the plan"
        for tried in (method_of(each) for each in overview.attempts if each.digests):
            if tried.digest == digest:
                return replace(tried, name="the baseline"), f"the baseline, which was tried as {tried.name}"
    why = "the plan's baseline has not been tried" if plan.sealed else "the plan names no baseline"
    if not overview.accepted:
        raise ApplianceError(f"there is nothing to compare with: {why}, and no attempt has been accepted")
    first = method_of(overview.accepted[0])
    return first, f"{first.name}, the first accepted attempt, as {why}"


def find_attempt(overview: Overview, name: str | None) -> AttemptVerdict:
    """The attempt with this id or number, such as `12` or `#12`. With no name, the winner."""
    listed = f"`appliance climb show {overview.climb_id} --all` lists the attempts"
    if name is None:
        if not overview.accepted:
            raise NotFound(
                f"the climb {overview.climb_id} has accepted no attempt, so it has no winner; name an "
                f"attempt by its number or id. {listed}"
            )
        return overview.accepted[-1]
    found = [
        each for each in overview.attempts if name in (each.job_id, label(each.attempt), str(each.attempt))
    ]
    # An agent chooses its attempt's id, and could choose another attempt's number.
    if len(found) > 1:
        both = " or ".join(f"'{label(each.attempt)}'" for each in found)
        raise ApplianceError(f"{name} is one attempt's number and another's id; write {both}")
    if found:
        return found[0]
    if refused := next((each for each in overview.refused if each.job_id == name), None):
        same = f"; it had the files of {refused.repeat_of}" if refused.repeat_of else ""
        raise NotFound(f"{name} was refused as {refused.code}, so it is no attempt{same}")
    raise NotFound(f"the climb {overview.climb_id} has no finished attempt {name[:100]!r}; {listed}")
