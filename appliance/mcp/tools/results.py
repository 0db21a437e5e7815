"""The tools that get a job's results."""

from typing import Annotated

from pydantic import Field

from appliance.client import NotFound
from appliance.client.fetch import unfinished_warnings
from appliance.core.results import is_unfinished
from appliance.mcp import reports
from appliance.mcp.calls import current_call
from appliance.mcp.reading import PAGE_BYTES, read_page
from appliance.mcp.sizes import Result, first_that_fit, present
from appliance.mcp.tools.base import BaseTools, Offset, Seconds

_FETCHED_NAMES_BYTES = 4000


class ResultTools(BaseTools):
    def wait_for_release(self, id: str, seconds: Seconds = 30) -> Result:
        """Wait for a person's decision on a job's held results, and answer as run_job does.

        `results` is `held`, `released`, `rejected` or `pruned`. Only released files are shown, and a stream
        that is still held is null. `rejection` is the person's reason. They may release more later.
        """
        state = self._wait(id, seconds, until_released=True)
        return self._report(id, state, show=True, next_call=f"Call wait_for_release with id={id!r}.")

    def read_result(
        self,
        id: str,
        path: str = "stdout",
        offset: Offset = 0,
        max_bytes: Annotated[
            int, Field(ge=16, description="A page is cut shorter if it would not fit in a reply.")
        ] = PAGE_BYTES,
    ) -> Result:
        """A page of `stdout`, `stderr` or `output/PATH`. If `next_offset` is not null there is more.

        `unfinished/PATH` is a file of a running job, or of one that was cut short, and may be incomplete.
        A picture comes as an image. In text, bytes that are not UTF-8 come as \\xNN.
        """
        try:
            page = read_page(self._client, id, path, offset, max_bytes)
        except NotFound as error:
            if held := reports.held(self._client.state(id)):
                raise NotFound(f"{error}. {held['next']}") from None
            raise
        return page | ({"unfinished": True} if is_unfinished(path) else {})

    def fetch_results(self, id: str, folder: str) -> Result:
        """Save a run's outputs, or a climb's winner, to a new folder inside the server's root folder.

        Of held results it saves those that are released. The same folder takes a later release.
        """
        target = self._root.inside(folder)
        (call := current_call()).tell(id, "is being fetched")
        paths = self._client.fetch(id, target, call.stop_if_cancelled)
        listed = first_that_fit(paths, _FETCHED_NAMES_BYTES)
        result = {"folder": str(target), "files": listed, "files_not_listed": len(paths) - len(listed)}
        return result | present(warnings=unfinished_warnings(id, paths))
