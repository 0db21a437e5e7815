"""An earlier name, kept until its importers have moved."""

from collections.abc import Iterable
from datetime import datetime

from appliance.core.published import WorkerStatus


def signed_jobs(workers: Iterable[WorkerStatus | None], now: datetime) -> set[str]:
    return {job_id for worker in workers if worker and worker.is_alive(now) for job_id in worker.signed_jobs}
