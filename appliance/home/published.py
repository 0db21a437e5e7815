"""Read the outbox's copies of records. A copy that is damaged raises `Damaged`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from appliance.core.codes import Code
from appliance.core.model import Model, parse_time
from appliance.core.verdict import Record, Verdict
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.queue import REQUEST_FILE
from appliance.home.records import read_record, without_outputs

_Model = TypeVar("_Model", bound=Model)


def read_published(home: Home, path: Path, model: type[_Model], *, outputs: bool = True) -> _Model | None:
    """The file's content, or None if there is no such file. An attempt or a closing keeps its own type."""
    try:
        data = path.read_bytes() if outputs else without_outputs(path.read_bytes())
        found = read_record(data) if issubclass(model, Record) else model.read(data)
    except FileNotFoundError:
        return None
    except ValueError:
        found = None
    if not isinstance(found, model):
        raise Damaged(home, path, f"it holds no {model.__name__.lower()}")
    return found


def _queued_at(home: Home, job_id: str) -> float:
    """When the entry was queued, or 0 if that is not known."""
    with suppress(OSError):
        if (moment := (home.queue / job_id / REQUEST_FILE).lstat().st_mtime) <= time.time():
            return moment
    return 0


def standing_refusal(home: Home, job_id: str) -> Verdict | None:
    """The id's latest refusal, unless its entry was queued after that and so is not the one refused."""
    folder, queued_at, refusals = home.job(job_id), _queued_at(home, job_id), []
    for path in (folder.verdict, folder.refusal, home.unlogged_refusal(job_id)):
        verdict = read_published(home, path, Verdict)
        if not verdict or verdict.admission_index is not None or verdict.code is Code.CANCELLATION_REFUSED:
            continue
        with suppress(FileNotFoundError):
            # The file's stamp is coarse, so the verdict's own time counts too, unless it lies in the future.
            dated = parse_time(verdict.time).timestamp()
            if path.stat().st_mtime >= queued_at or queued_at <= dated <= time.time():
                refusals.append(verdict)
    return max(refusals, key=lambda refusal: parse_time(refusal.time), default=None)
