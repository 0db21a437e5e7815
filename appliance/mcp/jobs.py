"""The tools for jobs and grants, and what every tool needs."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from pydantic import Field

from appliance.client import (
    ApplianceError,
    Client,
    JobState,
    NotFound,
    Selection,
    TimedOut,
    Verdict,
    advice,
    submission,
)
from appliance.client.fetch import is_fetched
from appliance.client.grants import own_holder
from appliance.client.released import require_out
from appliance.client.transfer import Receiver
from appliance.climb.records import AttemptVerdict, ClosingVerdict
from appliance.core.canonical import digest_bytes
from appliance.core.codes import NOT_OPENED
from appliance.core.grant import MAX_JOBS
from appliance.core.job import MAX_INPUT_BYTES, Request
from appliance.core.model import parse_time
from appliance.experiment.render import wording
from appliance.experiment.results.overview import read_overview, read_plan_to_explain
from appliance.mcp.reading import MAX_READ_BYTES, PAGE_BYTES, Result, read_page, show_run

MAX_LISTED = 100
_LISTED_GRANTS = 20
MAX_WAIT_SECONDS = 600

Files = Annotated[
    dict[str, str] | None, Field(description="Files to put under /input, as relative path to UTF-8 content.")
]
Folder = Annotated[
    str, Field(description="Instead of `files`: a folder to send, inside the server's root folder.")
]
FromJobs = Annotated[
    list[str] | None,
    Field(
        description="Earlier jobs. A job's `output/PATH` arrives as /input/from/JOB/output/PATH. "
        "Of held results, only the released files do."
    ),
]
Grant = Annotated[str, Field(description="A grant's id. By default, any that you hold on the route is used.")]
AskPerson = Annotated[bool, Field(description="Use no grant, so that a person reads and approves this job.")]
Seconds = Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS, description="How long to wait.")]


def _grant_choice(grant: str, ask_person: bool) -> str | bool:
    if grant and ask_person:
        raise ApplianceError("give `grant` or `ask_person`, not both")
    return grant or not ask_person


def present(**fields: object) -> Result:
    """Those of the fields that have something to say."""
    return {name: value for name, value in fields.items() if value}


def _held(state: JobState) -> Result:
    """What has become of a run's results, if they are held."""
    if not (state.verdict and state.verdict.held):
        return {}
    step = " Tell the person, and then call wait_for_release." if state.waits_for else ""
    decided = "released" if state.results else "rejected" if state.rejection else "held"
    return {
        "results": "pruned" if state.is_pruned else decided,
        "waits_for": state.waits_for,
        "rejection": state.rejection and state.rejection.detail,
        "next": f"{advice.held_standing(state)}.{step}",
    }


class JobTools:
    """Each public method is a tool, and its docstring is what the model reads."""

    def __init__(self, client: Client, root: Path, submitter: str) -> None:
        self._client, self._root, self._submitter = client, root.resolve(), submitter

    def _inside_root(self, folder: str) -> Path:
        path = (self._root / folder).resolve() if "\0" not in folder else None
        if path is None or not path.is_relative_to(self._root):
            raise ApplianceError(f"{folder!r} is outside {self._root}, the only folder that this server uses")
        return path

    @contextmanager
    def _input(self, files: Files, folder: str) -> Iterator[Path]:
        if files and folder:
            raise ApplianceError("give `files` or `folder`, not both")
        if folder:
            yield self._inside_root(folder)
            return
        with tempfile.TemporaryDirectory() as private:
            with Receiver(Path(private), MAX_INPUT_BYTES) as receiver:
                for path, text in (files or {}).items():
                    receiver.save(path, [data := text.encode()], digest_bytes(data))
            yield Path(private)

    @contextmanager
    def _selected(
        self, request: Request, files: Files, folder: str, out: Path | None = None
    ) -> Iterator[Selection]:
        with self._input(files, folder) as input:
            top = None if folder else input
            yield self._client.select(input, out=[out] if out else [], top=top, request=request)

    def _submit(
        self,
        route: str,
        files: Files,
        folder: str,
        text: str,
        id: str,
        from_jobs: FromJobs,
        grant: str | bool,
        *,
        retry: bool,
        out: Path | None = None,
    ) -> Result:
        client = self._client
        request = submission.new_request(client, "job", route, id or None, text, self._submitter)
        with self._selected(request, files, folder, out) as selection:
            submitted = submission.submit_job(
                client, request, selection, retry=retry, from_jobs=from_jobs or (), grant=grant
            )
        notes = selection.notes() + submission.notes(submitted)
        warnings = submission.warnings(client, submitted)
        return {"id": submitted.id} | present(grant=submitted.grant, notes=notes, warnings=warnings)

    def list_routes(self) -> Result:
        """The routes for jobs: argv, environment, limits, Python packages, and use of grants.

        A job adds only files under /input and text on stdin. It may write /output and /tmp. Where the
        working directory is /work, it shows the inputs, and new files there come back as outputs too.
        On a `private` route, all that a job prints or writes is held until a person releases it, so debug on
        a route that is not private. `datasets` are those that a climb's plan may name.
        """
        identity = self._client.identity()
        datasets = list(identity.datasets.items())
        fields = {"name", "argv", "workdir", "env", "dataset", "limits", "signers"}
        return {
            "routes": [
                route.model_dump(mode="json", include=fields)
                | {
                    "packages": identity.packages.get(name, {}),
                    "allows_grants": name in identity.grant_routes,
                    "private": route.is_private,
                }
                for name, route in identity.routes.items()
            ],
            "datasets": {name: "sealed" if one.sealed else "open" for name, one in datasets[:MAX_LISTED]},
            "private_datasets": [name for name, one in datasets[:MAX_LISTED] if one.private],
            "datasets_not_listed": len(datasets[MAX_LISTED:]),
        }

    def run_job(
        self,
        route: str,
        files: Files = None,
        folder: Folder = "",
        text: str = "",
        id: str = "",
        from_jobs: FromJobs = None,
        grant: Grant = "",
        ask_person: AskPerson = False,
        out: Annotated[str, Field(description="A new folder to save the exact outputs in.")] = "",
        seconds: Seconds = 30,
    ) -> Result:
        """Run a job and return how it ended, what it printed, its files' names and its pictures.

        `text` is its stdin. It needs a grant that you hold, or else a person's approval. Ignored files,
        strays and credentials are left out, as `notes` then says. A second call with the same `id` and
        content is safe: it waits for the same job. If `results` is `held`, call wait_for_release.
        """
        target = self._inside_root(out) if out else None
        if target:
            require_out(self._client, id, target)
        choice = _grant_choice(grant, ask_person)
        result = self._submit(route, files, folder, text, id, from_jobs, choice, retry=True, out=target)
        if not (verdict := self._wait(job_id := result["id"], seconds)):
            return result | self._waiting(job_id)
        state = self._client.state(job_id)
        if target and state.results:
            if not is_fetched(state, target):
                self._client.fetch(job_id, target)
            result["folder"] = str(target)
        return result | self._shown(state, verdict)

    def submit_job(
        self,
        route: str,
        files: Files = None,
        folder: Folder = "",
        text: str = "",
        id: str = "",
        from_jobs: FromJobs = None,
        grant: Grant = "",
        ask_person: AskPerson = False,
    ) -> Result:
        """Queue a job without waiting. `text` is its stdin. It needs a grant or a person's approval."""
        choice = _grant_choice(grant, ask_person)
        result = self._submit(route, files, folder, text, id, from_jobs, choice, retry=False)
        if "grant" in result:
            return result | {"next": "Call wait_for_job."}
        return result | {
            "next": f"A person must run `appliance approve {result['id']}`. Then call wait_for_job."
        }

    def _wait(self, job_id: str, seconds: float) -> Verdict | None:
        try:
            return self._client.wait(job_id, seconds)
        except TimedOut:
            return None

    def _waiting(self, job_id: str) -> Result:
        state = self._client.state(job_id)
        refusal = advice.awaited_refusal(self._client, state)
        standing = advice.standing(state, refusal=refusal)
        return present(waits_for_plan=state.waits_for_plan, plan_refusal=refusal and refusal.code.value) | {
            "id": job_id,
            "phase": state.phase,
            "waits_for": state.waits_for,
            "verdict": None,
            "problems": self._client.status().problems,
            "next": f"{standing}. Call wait_for_job, with `show` to get what run_job gives.",
        }

    def _ended(self, state: JobState, verdict: Verdict) -> Result:
        said = _held(state)
        steps = said.get("next"), advice.next_step(self._client, state.id, verdict)
        said |= present(next=" ".join(filter(None, steps)))
        if isinstance(verdict, ClosingVerdict):
            overview = read_overview(self._client, verdict.climb_id)
            said |= present(answer=overview.answer.model_dump(mode="json"), who_read_it=overview.who_read_it)
        elif isinstance(verdict, AttemptVerdict):
            plan = read_plan_to_explain(self._client, verdict)
            if broken := wording.broken_guards(verdict, plan):
                said |= {"reason": wording.why(verdict, plan), "broken_guards": broken}
        elif verdict.code in NOT_OPENED:
            said["answer"] = read_overview(self._client, state.id).answer.model_dump(mode="json")
        return {"id": state.id, "phase": state.phase, "ok": verdict.ok} | said

    def _shown(self, state: JobState, verdict: Verdict) -> Result:
        brief = verdict.model_dump(mode="json", include={"code", "exit_code", "wall_seconds"})
        result = self._ended(state, verdict) | {"verdict": brief | {"detail": verdict.detail[:500]}}
        # A stream that is held is null, so that it is not taken for an empty one.
        held = {"stdout", "stderr"} - {file.path for file in state.results} if verdict.held else set()
        return result | show_run(self._client, state.id, state.results) | dict.fromkeys(sorted(held))

    def wait_for_job(
        self,
        id: str,
        seconds: Seconds = 30,
        show: Annotated[
            bool, Field(description="Answer as run_job does, with streams and pictures.")
        ] = False,
    ) -> Result:
        """Wait for the verdict on a job, grant, plan or candidate.

        If `verdict` is null there is none yet, and `waits_for` may say why: a `person`, or a `slot`.
        """
        if not (verdict := self._wait(id, seconds)):
            return self._waiting(id)
        state = self._client.state(id)
        if show:
            return self._shown(state, verdict)
        outputs = state.results
        return self._ended(state, verdict) | {
            "verdict": verdict.model_dump(mode="json", exclude={"outputs"}),
            "outputs": [output.model_dump(exclude={"salt"}) for output in outputs[:MAX_LISTED]],
            "outputs_not_listed": len(outputs[MAX_LISTED:]),
        }

    def wait_for_release(self, id: str, seconds: Seconds = 30) -> Result:
        """Wait for a person's decision on a job's held results, and answer as run_job does.

        `results` is `held`, `released`, `rejected` or `pruned`. Only released files are shown, and a stream
        that is still held is null. `rejection` is the person's reason. They may release more later.
        """
        with suppress(TimedOut):
            self._client.wait_for_release(id, seconds)
        return self.wait_for_job(id, 0, show=True)

    def read_result(
        self,
        id: str,
        path: str = "stdout",
        offset: Annotated[int, Field(ge=0)] = 0,
        max_bytes: Annotated[int, Field(ge=16, le=MAX_READ_BYTES)] = PAGE_BYTES,
    ) -> Result:
        """A page of `stdout`, `stderr` or `output/PATH`. If `next_offset` is not null there is more.

        A picture comes as an image. In text, bytes that are not UTF-8 come as \\xNN.
        """
        try:
            return read_page(self._client, id, path, offset, max_bytes)
        except NotFound as error:
            if held := _held(self._client.state(id)):
                raise NotFound(f"{error}. {held['next']}") from None
            raise

    def fetch_results(self, id: str, folder: str) -> Result:
        """Save a run's outputs, or a climb's winner, to a new folder inside the server's root folder.

        Of held results it saves those that are released. The same folder takes a later release.
        """
        paths = self._client.fetch(id, target := self._inside_root(folder))
        return {
            "folder": str(target),
            "files": paths[:MAX_LISTED],
            "files_not_listed": len(paths[MAX_LISTED:]),
        }

    def request_grant(
        self,
        route: str,
        jobs: Annotated[int, Field(ge=1, le=MAX_JOBS, description="Failed runs count too.")],
        hours: Annotated[float, Field(gt=0, le=1e6, description="How long it lasts, from now.")] = 8,
        purpose: Annotated[str, Field(description="What the person reads in place of your code.")] = "",
        id: str = "",
    ) -> Result:
        """Ask for one signature that lets you run `jobs` jobs on a route with no further approval."""
        asked = self._client.request_grant(
            route,
            jobs=jobs,
            seconds=round(hours * 3600),
            id=id or None,
            purpose=purpose,
            submitter=self._submitter,
        )
        return {
            "id": asked.id,
            "command": asked.command,
            "next": "Give the person that command exactly; KEY is their own SSH key. "
            "Then call wait_for_job with this id. Once the grant is open, run_job uses it.",
        }

    def list_grants(self) -> Result:
        """The grants that you hold or have asked for, latest end first, with the jobs and time left."""
        holder = own_holder()
        held = [grant for grant in self._client.grants() if holder and grant.holder == holder.fingerprint]
        held.sort(key=lambda grant: parse_time(grant.ends_at), reverse=True)
        fields = {"id", "route", "phase", "detail", "jobs", "used", "left", "ends_at"}
        return {
            "grants": [grant.model_dump(mode="json", include=fields) for grant in held[:_LISTED_GRANTS]],
            "grants_not_listed": len(held[_LISTED_GRANTS:]),
        }

    def cancel(self, id: str, seconds: Seconds = 30) -> Result:
        """Stop a job of yours or keep it from running, or give up a grant of yours and stop its jobs."""
        verdict = self._client.cancel(id, seconds)
        return {"id": id, "code": verdict.code.value, "detail": verdict.detail}
