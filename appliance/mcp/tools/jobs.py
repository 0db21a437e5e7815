"""The tools that queue a job, wait for it and stop it."""

from typing import Annotated

from pydantic import Field

from appliance.client import ApplianceError, Selection, TimedOut, bringing, grants, submission
from appliance.client.fetch import deliver, require_out
from appliance.core.canonical import digest_value
from appliance.core.job import Request, digest_files
from appliance.mcp.calls import current_call
from appliance.mcp.sizes import Result, present
from appliance.mcp.tools.base import BaseTools, Files, Folder, Offset, Seconds

FromJobs = Annotated[
    list[str] | None,
    Field(
        description="Earlier jobs, as JOB, or JOB:PATH for one file or folder. A job's `output/PATH` "
        "arrives as /input/from/JOB/output/PATH. Of held results, only the released files do."
    ),
]
Grant = Annotated[str, Field(description="A grant's id. By default, any that you hold on the route is used.")]
AskPerson = Annotated[bool, Field(description="Use no grant, so that a person reads and approves this job.")]


def _grant_choice(grant: str, ask_person: bool) -> str | bool:
    if grant and ask_person:
        raise ApplianceError("give `grant` or `ask_person`, not both")
    return grant or not ask_person


class JobTools(BaseTools):
    def _rejoined(
        self, request: Request, selection: Selection, from_jobs: list[str], grant: str | bool
    ) -> Request:
        """The request, under the id of an earlier call's job if this call repeats that one."""
        files = submission.list_files(selection, bringing.choose(self._transport, from_jobs).files)
        content = digest_value([request.route, request.text, digest_files(files), grant])

        def has_grant() -> bool:
            return grant is True and grants.choose(self._transport, request.route, grant)[0] is not None

        return request.model_copy(update={"id": self._retries.id_for(content, request.id, has_grant)})

    def _submit(
        self, request: Request, selection: Selection, from_jobs: FromJobs, grant: str | bool, *, retry: bool
    ) -> Result:
        with self._retries.uploading(request.id):
            submitted = submission.submit_job(
                self._transport, request, selection, retry=retry, from_jobs=from_jobs or (), grant=grant
            )
        notes = selection.notes() + submission.notes(submitted)
        warnings = submitted.warnings
        return {"id": submitted.id} | present(grant=submitted.grant, notes=notes, warnings=warnings)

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
        strays and credentials are left out, as `notes` then says. If `results` is `held`, call
        wait_for_release. Until you have been given a job's verdict, a second call with the same content
        waits for the same job. To run the same content twice at once, give each run an `id` of its own.
        """
        target = self._root.inside(out) if out else None
        choice = _grant_choice(grant, ask_person)
        request = submission.new_request(self._transport, "job", route, id or None, text, self._submitter)
        with self._root.select(self._client, request, files, folder, target) as selection:
            if not id:
                request = self._rejoined(request, selection, from_jobs or [], choice)
            if target:
                require_out(self._transport, request.id, target)
            result = self._submit(request, selection, from_jobs, choice, retry=True)
        state = self._wait(request.id, seconds)
        if target and state and state.results:
            (call := current_call()).tell(request.id, "is being fetched")
            result["folder"] = str(deliver(self._transport, state, target, call.stop_if_cancelled))
        again = f"Call run_job again with the same arguments and id={request.id!r}." if target else ""
        return result | self._report(request.id, state, show=True, next_call=again)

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
        request = submission.new_request(self._transport, "job", route, id or None, text, self._submitter)
        with self._root.select(self._client, request, files, folder) as selection:
            result = self._submit(request, selection, from_jobs, choice, retry=False)
        person = "" if "grant" in result else f"A person must run `appliance approve {request.id}`. "
        return result | {"next": f"{person}Call wait_for_job with id={request.id!r}."}

    def wait_for_job(
        self,
        id: str,
        seconds: Seconds = 30,
        show: Annotated[
            bool, Field(description="Answer as run_job does, with streams and pictures.")
        ] = False,
        offset: Offset = 0,
    ) -> Result:
        """Wait for the verdict on a job, grant, plan or candidate, and list its files.

        If `verdict` is null there is none yet, and `waits_for` may say why: a `person`, or a `slot`.
        A running job's progress files are listed in `unfinished`, and read_result reads them.
        """
        return self._report(id, self._wait(id, seconds), show=show, offset=offset)

    def cancel(self, id: str, seconds: Seconds = 30) -> Result:
        """Stop a job of yours or keep it from running, or give up a grant of yours and stop its jobs.

        If `code` is null, the cancellation is not on record yet.
        """
        (call := current_call()).tell(id, "is being cancelled")
        self._retries.forget(id)
        try:
            verdict = self._client.cancel(id, call.may_wait(seconds), call.stop_if_cancelled)
        except TimedOut as error:
            step = f"Call wait_for_job with id={id!r}, or list_grants if it is a grant."
            return {"id": id, "code": None, "detail": str(error), "next": step}
        return {"id": id, "code": verdict.code.value, "detail": verdict.detail}
