"""Make a repeated call join the job that the first call queued."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from weakref import WeakValueDictionary

from appliance.client import Client, NotFound
from appliance.core.model import parse_time
from appliance.mcp.calls import current_call

# A call that comes later than this after the job's end is taken to want a new run.
_RETRY_WINDOW = timedelta(minutes=10)


class Retries:
    """The jobs that this server has queued, by their content, until the agent is given their verdict."""

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._ids: dict[str, str] = {}
        self._uploads: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def id_for(self, content: str, new_id: str, has_grant: Callable[[], bool] = lambda: False) -> str:
        """The id of the job that has this content, or else `new_id`, which has it from now on.

        A job that waits for a person is not joined by a call that `has_grant` to run without one.
        """
        with suppress(NotFound):  # It is still on its way, or it never arrived.
            if earlier := self._ids.get(content):
                state = self._client.state(earlier)
                if state.verdict:
                    if datetime.now(UTC) - parse_time(state.verdict.time) > _RETRY_WINDOW:
                        self.forget(earlier)
                elif state.waits_for == "person" and has_grant():
                    self.forget(earlier)
        with self._lock:
            return self._ids.setdefault(content, new_id)

    def forget(self, job_id: str) -> None:
        with self._lock:
            self._ids = {content: id for content, id in self._ids.items() if id != job_id}

    def forget_on_delivery(self, job_id: str) -> None:
        current_call().on_delivery.append(lambda: self.forget(job_id))

    def _upload_lock(self, job_id: str) -> threading.Lock:
        with self._lock:
            return self._uploads.setdefault(job_id, threading.Lock())

    @contextmanager
    def uploading(self, job_id: str) -> Iterator[None]:
        """Around the queueing of a job. It first waits for any other call that is queueing the same one."""
        (call := current_call()).tell(job_id, "is being sent")
        with self._upload_lock(job_id):
            yield
        call.has_queued = True

    def is_uploading(self, job_id: str) -> bool:
        return self._upload_lock(job_id).locked()
