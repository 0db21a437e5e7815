"""How far each closing has come, from its climb's published records and the workers' heartbeats."""

import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache, partial

from appliance.client.local.climbs import newest_first
from appliance.client.views import ClosingProgress
from appliance.climb.records import ClosingVerdict
from appliance.core.codes import Code
from appliance.core.model import is_name
from appliance.core.published import WorkerStatus
from appliance.core.verdict import Admission, Verdict
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.published import read_published


def read_closings(
    home: Home, workers: list[WorkerStatus], now: datetime, is_wanted: Callable[[str], bool] = bool
) -> list[ClosingProgress]:
    """The closings that make pairs of runs, or wait to. Damage is left for the climb's readers to report."""
    from appliance.climb.signed_plan import (  # Slow to load, and most commands do without.
        PLAN_FILE,
        SignedPlan,
    )

    found, alive = [], [worker for worker in workers if worker.is_alive(now)]
    for climb_id in filter(is_wanted, _open_ids(home)):
        with suppress(Damaged):
            if (runs := _runs_of_closing(home, climb_id)) is None:
                continue
            plan = read_published(home, home.job(climb_id).input / PLAN_FILE, SignedPlan)
            if plan and plan.runs:
                # The last pair brings the verdict with it, so until then at least one is left.
                done = min(_count_pairs(runs), plan.runs - 1)
                progress = ClosingProgress(
                    climb_id=climb_id, pairs_done=done, pairs_planned=plan.runs, is_timed=plan.is_timed
                )
                found.append(_with_wait(progress, alive))
    return found


def _open_ids(home: Home) -> list[str]:
    names = filter(is_name, os.listdir(home.climbs) if home.climbs.is_dir() else ())
    return sorted(name for name in names if not home.climb_attestation(name).exists())


def _runs_of_closing(home: Home, climb_id: str) -> list[Code] | None:
    """How each of its runs has ended, oldest first. None if no closing is admitted.

    Of a climb that is not closing, only the records back to its latest admission are read.
    """
    codes: list[Code] = []
    is_closing = cache(partial(_is_closing, home))
    for record in newest_first(home, climb_id):
        if isinstance(record, Admission):
            if record.job_kind == "close":
                return codes[::-1]
            if not (record.run_for and is_closing(record.run_for)):
                return None
        elif isinstance(record, ClosingVerdict):
            return None
        elif isinstance(record, Verdict) and record.admission_index is not None:
            codes.append(record.code)
    return None


def _is_closing(home: Home, job_id: str) -> bool:
    admission = read_published(home, home.job(job_id).admission, Admission)
    return admission is not None and admission.job_kind == "close"


def _count_pairs(runs: list[Code]) -> int:
    """A lost run takes its pair with it. No record tells of a pair that is replaced for a failed baseline."""
    ended = 0
    for code in runs:
        ended = ended + 1 if code is Code.COMPARISON_RUN_ENDED else ended - ended % 2
    return ended // 2


def _with_wait(progress: ClosingProgress, workers: list[WorkerStatus]) -> ClosingProgress:
    """Of several workers, the first that is free takes it."""
    waits = [worker.awaited for worker in workers if progress.climb_id in worker.waiting_closings]
    if not waits or any(progress.climb_id in worker.running for worker in workers):
        return progress
    soonest = min(waits, key=lambda awaited: awaited[0].until if awaited else "")
    return progress.model_copy(update={"is_waiting": True, "waits_for": soonest})
