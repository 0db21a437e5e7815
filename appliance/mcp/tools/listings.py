"""The tools that list the routes, and the agent's own jobs."""

from appliance.core.route import Manifest
from appliance.mcp.sizes import Result, paged
from appliance.mcp.tools.base import BaseTools, Offset

# More than fit in a reply, so that a page which lists them all is the last.
_JOB_ROWS = 200


class ListingTools(BaseTools):
    def list_routes(self, offset: Offset = 0) -> Result:
        """The routes for jobs: argv, environment, limits, Python packages, and use of grants.

        A job adds only files under /input and text on stdin. It may write /output and /tmp. Where the
        working directory is /work, it has a copy of the inputs, and new and changed files come back too.
        A route's one `dataset` is at /data, and each of its `datasets` at /data/NAME.
        On a `private` route, all that a job prints or writes is held until a person releases it, so debug on
        a route that is not private. The top-level `datasets` are those that a climb's plan may name.
        """
        identity = self._client.identity()

        def describe(route: Manifest) -> Result:
            fields = {"name", "argv", "workdir", "env", "dataset", "datasets", "device", "limits", "signers"}
            return route.model_dump(mode="json", include=fields) | {
                "packages": identity.packages.get(route.name, {}),
                "allows_grants": route.name in identity.grant_routes,
                "private": route.is_private,
            }

        datasets = {
            "datasets": {name: "sealed" if one.sealed else "open" for name, one in identity.datasets.items()},
            "private_datasets": [name for name, one in identity.datasets.items() if one.private],
        }
        routes = list(identity.routes.values())[offset:]
        return paged({} if offset else datasets, "routes", routes, offset, "list_routes", describe)

    def list_jobs(self, offset: Offset = 0) -> Result:
        """Your jobs, candidates, plans, grants and closings: unfinished ones, then the rest, newest first.

        `code` is that of the verdict, if there is one. wait_for_job gives all that is known of one. A plan or
        a grant is `finished` once it has opened, and a candidate's `route` is its climb.
        """
        rows = self._client.jobs(self._submitter, offset=offset, limit=_JOB_ROWS)
        result = paged(
            {}, "jobs", rows, offset, "list_jobs", lambda row: row.model_dump(exclude={"submitter"})
        )
        del result["jobs_not_listed"]  # Only those that were asked for have been counted.
        return result
