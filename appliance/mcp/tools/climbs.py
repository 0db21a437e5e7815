"""The tools for climbs."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from appliance.client import ApplianceError, IdTaken, TimedOut
from appliance.client.submission import new_request
from appliance.climb.description import warnings
from appliance.climb.plan import Plan
from appliance.climb.records import AttemptVerdict
from appliance.core.canonical import digest_value
from appliance.core.codes import Code
from appliance.core.job import digest_files
from appliance.experiment.plan.packing import submit_plan
from appliance.experiment.plan.planfile import NAME, locate
from appliance.experiment.render import wording
from appliance.experiment.requests import check_can_open, request_closing
from appliance.experiment.results.listing import ClimbRow, list_climbs
from appliance.experiment.results.overview import Overview, read_overview
from appliance.experiment.text import brief, sender
from appliance.mcp.calls import current_call
from appliance.mcp.folders import written
from appliance.mcp.sizes import Result, paged, present
from appliance.mcp.tools.base import BaseTools, Files, Folder, Offset, Seconds

# The rest of a closing is in the `answer`, or is of use only to an auditor.
_CLOSING_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("job_id", "time", "code", "detail", "attempts", "winner_id", "best", "limits"), True),
    "confirmation": {"result", "look", "gauges", "runs", "confidence", "worse"},
}

Note = Annotated[
    str, Field(description="What you changed and why, for the report. The candidate does not see it.")
]


def _listed_attempt(attempt: AttemptVerdict, plan: Plan, notes: dict[str, str]) -> Result:
    fields = {"job_id", "code", "accepted", "gate", "score", "gauges", "best", "attempts_left", "findings"}
    return attempt.model_dump(mode="json", include=fields) | present(
        submitter=attempt.submitter and sender(attempt.submitter),
        note=brief(notes.get(attempt.job_id or "", "")),
        repeat_of=attempt.repeat_of,
        reason=wording.why(attempt, plan),
        broken_guards=wording.broken_guards(attempt, plan),
        rematch_summary=wording.describe_rematch(attempt),
        message=attempt.message and brief(attempt.message),
    )


def _listed_climb(row: ClimbRow) -> Result:
    shortened = present(
        submitter=brief(row.submitter),
        problem=brief(row.problem or ""),
        sealed_baseline_to_winner=wording.in_one_line(row.figures),
    )
    return row.model_dump(mode="json", exclude_none=True, exclude={"figures"}) | shortened


def _summary(overview: Overview) -> Result:
    closing, progress = overview.closing, overview.closing_progress
    return {
        "status": overview.status,
        "answer": overview.answer.model_dump(mode="json"),
        "who_read_it": overview.who_read_it,
        "plan": json.loads(overview.plan.to_bytes()),
        "baseline": overview.baseline and overview.baseline.model_dump(include={"score", "gauges"}),
        "best": overview.best,
        "closing": closing and closing.model_dump(mode="json", include=_CLOSING_FIELDS),
    } | present(
        closing_id=overview.closing_id, closing_progress=progress and progress.model_dump(mode="json")
    )


class ClimbTools(BaseTools):
    def plan_climb(
        self,
        folder: Annotated[str, Field(description="A plan.toml, or its folder, in the root folder.")] = "",
        plan: Annotated[str, Field(description="Instead of `folder`: the text of plan.toml.")] = "",
        files: Annotated[
            dict[str, str] | None,
            Field(description="With `plan`: the files that it names, such as scorer/main.py, as text."),
        ] = None,
        id: str = "",
    ) -> Result:
        """Queue a climb's plan for a person to sign, and get the command to pass to them.

        A plan is TOML with hypothesis, candidate_route, scorer_route, dataset, attempts, deadline ("12h"),
        open_candidates = true, a table [gauges.NAME] with floor and target, and, to confirm a gain, a table
        [sealed] with dataset, baseline (a folder) and confirm_gauges. list_routes names the routes and the
        data sets, which only the admin can store. With exact = true, none is needed. The baseline is run
        before the climb opens, and candidates must beat its score.

        A candidate reads the data set's inputs/ at /data and writes to /output. The scorer, in scorer/, reads
        labels/ at /data and that output at /answers, and prints {"gauges": {NAME: a number or a list}}.
        Each of confirm_gauges must be a list with one value for each independent unit, or a time.
        """
        if bool(folder) == bool(plan or files):
            raise ApplianceError("give either `folder`, or `plan` with `files`")
        if folder:
            path = self._root.inside(str(locate(self._root.inside(folder))))
            return self._plan(path, self._root.path, id)
        if bool(plan) == (NAME in (files := files or {})):
            raise ApplianceError(f"give the plan once: as `plan`, or as {NAME} among `files`")
        with written({NAME: plan} | files) as private:
            return self._plan(private / NAME, private, id, top=private)

    def _plan(self, path: Path, within: Path, id: str, top: Path | None = None) -> Result:
        notes: list[str] = []
        climb_id, signed_plan = submit_plan(
            self._client,
            path,
            datetime.now(UTC),
            id=id or None,
            submitter=self._submitter,
            within=within,
            top=top,
            tell=notes.append,
        )
        return present(notes=notes) | {
            "id": climb_id,
            "command": f"appliance approve {climb_id} --key KEY",
            "deadline": signed_plan.deadline,
            "warnings": [brief(warning) for warning in warnings(signed_plan)],
            "next": "Give the person that command exactly; KEY is their own SSH key. They are shown these "
            "warnings too. Then call wait_for_job with this id, and try_candidate once it says CLIMB_OPENED.",
        }

    def list_climbs(self, offset: Offset = 0) -> Result:
        """Climbs with their hypothesis, state, best score and answer: unsigned ones, then open, then closed.

        If `next_offset` is not null there are more.
        """
        rows = list_climbs(self._client)[offset:]
        return paged({}, "climbs", rows, offset, "list_climbs", _listed_climb)

    def show_climb(self, climb_id: str, offset: Offset = 0) -> Result:
        """A climb's plan, its latest attempts, and the answer to "is the gain real?".

        Later pages have only earlier attempts. wait_for_job gives the whole record of an attempt or of the
        closing, such as a scorer's long `message`.
        """
        overview = read_overview(self._client, climb_id)
        attempts = sorted(overview.attempts + overview.refused, key=lambda each: -(each.log_index or 0))
        result = paged(
            {} if offset else _summary(overview),
            "attempts",
            attempts[offset:],
            offset,
            "show_climb",
            lambda attempt: _listed_attempt(attempt, overview.rules, overview.notes),
        )
        result["attempts"].reverse()
        return result

    def try_candidate(
        self, climb_id: str, files: Files = None, folder: Folder = "", note: Note = "", seconds: Seconds = 30
    ) -> Result:
        """Spend one attempt of a climb on these files, and wait for its score and whether it was accepted.

        Until you have been given its verdict, a second call with the same files waits for the same attempt.
        """
        refused = check_can_open(self._client, climb_id)
        request = new_request(self._transport, "candidate", climb_id, None, note, self._submitter)
        with self._root.select(self._client, request, files, folder) as selection:
            content = digest_value([climb_id, digest_files(selection.snapshot())])
            job_id = self._retries.id_for(content, request.id)
            with self._retries.uploading(job_id), suppress(IdTaken):
                self._client.enqueue(request.model_copy(update={"id": job_id}), selection)
        result = self._report(job_id, self._wait(job_id, seconds))
        return result | present(notes=selection.notes(), warnings=refused)

    def close_climb(self, climb_id: str, seconds: Seconds = 30) -> Result:
        """End a climb for good, and give its `answer`. Any sealed set is spent on testing the winner.

        If the climb is already closing, this waits for that closing.
        """
        closing = request_closing(self._client, climb_id, self._submitter)
        (call := current_call()).tell(closing.job_id, "is queued")
        call.has_queued = True
        with suppress(TimedOut):
            closing.wait(call.may_wait(seconds), call.watch)
        state = self._client.state(closing.answer_id())
        result = self._report(state.id, state) | present(warnings=closing.warnings)
        if state.verdict and state.verdict.code is Code.CLIMB_CLOSED:
            result["next"] = "The climb has ended. Call show_climb for its answer."
        return result
