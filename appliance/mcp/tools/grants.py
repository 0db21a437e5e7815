"""The tools for grants."""

from typing import Annotated

from pydantic import Field

from appliance.client.grants import own_holder
from appliance.core.grant import MAX_JOBS
from appliance.core.model import parse_time
from appliance.mcp.sizes import Result, paged
from appliance.mcp.tools.base import BaseTools, Offset


class GrantTools(BaseTools):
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

    def list_grants(self, offset: Offset = 0) -> Result:
        """The grants that you hold or have asked for, latest end first, with the jobs and time left."""
        holder = own_holder()
        held = [grant for grant in self._client.grants() if holder and grant.holder == holder.fingerprint]
        held.sort(key=lambda grant: parse_time(grant.ends_at), reverse=True)
        fields = {"id", "route", "phase", "detail", "jobs", "used", "left", "ends_at"}
        return paged(
            {}, "grants", held[offset:], offset, "list_grants", lambda each: each.model_dump(include=fields)
        )
