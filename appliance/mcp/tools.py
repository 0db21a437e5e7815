"""The tools for climbs, which complete the set."""

import json
from datetime import UTC, datetime
from pathlib import Path
from textwrap import shorten
from typing import Annotated

from pydantic import Field

from appliance.client import ApplianceError
from appliance.client.submission import new_request
from appliance.climb.description import warnings
from appliance.climb.plan import Plan
from appliance.climb.records import AttemptVerdict
from appliance.core.codes import Code
from appliance.experiment.plan.packing import submit_plan
from appliance.experiment.plan.planfile import NAME, locate
from appliance.experiment.plan.requests import check_can_open, find_closing
from appliance.experiment.render import wording
from appliance.experiment.results.figures import in_one_line
from appliance.experiment.results.listing import ClimbRow, list_climbs
from appliance.experiment.results.overview import read_overview
from appliance.experiment.results.successors import closing_warnings
from appliance.mcp.jobs import MAX_LISTED, Files, Folder, JobTools, Seconds, present
from appliance.mcp.reading import Result, first_that_fit

_CLIMBS_BYTES = 8000
_LISTED_WARNINGS = 10
_LINE_CHARACTERS = 1500

Note = Annotated[
    str, Field(description="What you changed and why, for the report. The candidate does not see it.")
]


def _listed_attempt(attempt: AttemptVerdict, plan: Plan, notes: dict[str, str]) -> Result:
    fields = {"job_id", "code", "accepted", "gate", "score", "gauges", "best", "attempts_left", "findings"}
    return attempt.model_dump(mode="json", include=fields) | present(
        submitter=attempt.submitter and wording.sender(attempt.submitter),
        note=wording.brief(notes.get(attempt.job_id or "", "")),
        repeat_of=attempt.repeat_of,
        reason=wording.why(attempt, plan),
        broken_guards=wording.broken_guards(attempt, plan),
        rematch_summary=wording.describe_rematch(attempt),
        message=attempt.message and wording.brief(attempt.message),
    )


def _listed_climb(row: ClimbRow) -> Result:
    """Short enough that any one fits in a reply."""
    shortened = present(
        submitter=wording.brief(row.submitter),
        problem=wording.brief(row.problem or ""),
        answer=shorten(row.answer or "", _LINE_CHARACTERS),
        sealed_baseline_to_winner=shorten(in_one_line(row.figures), _LINE_CHARACTERS),
    )
    return row.model_dump(mode="json", exclude_none=True, exclude={"figures"}) | shortened


class Tools(JobTools):
    """Each public method is a tool, and its docstring is what the model reads."""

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
            path = self._inside_root(str(locate(self._inside_root(folder))))
            return self._plan(path, self._root, id)
        if bool(plan) == (NAME in (files := files or {})):
            raise ApplianceError(f"give the plan once: as `plan`, or as {NAME} among `files`")
        with self._input({NAME: plan} | files, "") as private:
            try:
                return self._plan(private / NAME, private, id, top=private)
            except ApplianceError as error:
                raise ApplianceError(str(error).replace(f"{private}/", "")) from None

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
        return present(notes=notes[:_LISTED_WARNINGS]) | {
            "id": climb_id,
            "command": f"appliance approve {climb_id} --key KEY",
            "deadline": signed_plan.deadline,
            "warnings": [wording.brief(warning) for warning in warnings(signed_plan)[:_LISTED_WARNINGS]],
            "next": "Give the person that command exactly; KEY is their own SSH key. They are shown these "
            "warnings too. Then call wait_for_job with this id, and try_candidate once it says CLIMB_OPENED.",
        }

    def list_climbs(self, offset: Annotated[int, Field(ge=0)] = 0) -> Result:
        """Climbs with their hypothesis, state, best score and answer: unsigned ones, then open, then closed.

        If `next_offset` is not null there are more.
        """
        rows = list_climbs(self._client)[offset:]
        listed = first_that_fit(map(_listed_climb, rows), _CLIMBS_BYTES)
        left = len(rows) - len(listed)
        return {
            "climbs": listed,
            "climbs_not_listed": left,
            "next_offset": offset + len(listed) if left else None,
        }

    def show_climb(self, climb_id: str) -> Result:
        """A climb's plan, its latest attempts, and the answer to "is the gain real?".

        A scorer's long `message` is cut here; wait_for_job with the attempt's id gives all of it.
        """
        overview = read_overview(self._client, climb_id)
        attempts = sorted(overview.attempts + overview.refused, key=lambda each: each.log_index or 0)
        notes, plan = overview.notes, json.loads(overview.plan.to_bytes())
        rules, progress = overview.plan.plan, overview.closing_progress
        return {
            "status": overview.status,
            "answer": overview.answer.model_dump(mode="json"),
            "who_read_it": overview.who_read_it,
            "plan": plan | {"candidates": plan["candidates"][:MAX_LISTED]},
            "candidates_not_listed": len(plan["candidates"][MAX_LISTED:]),
            "baseline": overview.baseline and overview.baseline.model_dump(include={"score", "gauges"}),
            "best": overview.best,
            "attempts": [_listed_attempt(attempt, rules, notes) for attempt in attempts[-MAX_LISTED:]],
            "attempts_not_listed": len(attempts[:-MAX_LISTED]),
            "closing": overview.closing and overview.closing.model_dump(mode="json"),
        } | present(
            closing_id=overview.closing_id, closing_progress=progress and progress.model_dump(mode="json")
        )

    def try_candidate(
        self, climb_id: str, files: Files = None, folder: Folder = "", note: Note = "", seconds: Seconds = 30
    ) -> Result:
        """Spend one attempt of a climb on these files, and wait for its score and whether it was accepted."""
        refused = check_can_open(self._client, climb_id)
        request = new_request(self._client, "candidate", climb_id, None, note, self._submitter)
        with self._selected(request, files, folder) as selection:
            self._client.enqueue(request, selection)
        return self.wait_for_job(request.id, seconds) | present(notes=selection.notes(), warnings=refused)

    def close_climb(self, climb_id: str, seconds: Seconds = 30) -> Result:
        """End a climb for good, and give its `answer`. Any sealed set is spent on testing the winner.

        If the climb is already closing, this waits for that closing.
        """
        job_id, has_ended = find_closing(self._client, climb_id)
        if job_id and not has_ended:
            return self.wait_for_job(job_id, seconds)
        cautions = check_can_open(self._client, climb_id) + closing_warnings(self._client, climb_id)
        job_id = self._client.submit(climb_id, kind="close", submitter=self._submitter)
        result = self.wait_for_job(job_id, seconds) | present(warnings=cautions)
        if result["verdict"] and result["verdict"]["code"] == Code.CLIMB_CLOSED:
            result["next"] = "The climb has ended, or is closing already. Call show_climb for its answer."
        return result
