"""The overview's running jobs and latest verdicts. A climb has its own row there, and is passed over."""

import heapq
import itertools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from appliance.core.codes import Code
from appliance.core.model import is_name
from appliance.core.verdict import Verdict
from appliance.home.layout import Home
from appliance.home.log import Heading, check_log, lines_backwards, record_in
from appliance.home.records import without_outputs

# So that the page stays quick behind the longest climb.
MAX_LINES = 50_000


def _is_about_a_climb(line: bytes) -> bool:
    with suppress(ValueError):  # Whoever reads the line in full reports the damage.
        heading = Heading.read(line)
        return bool(heading.climb_id) or heading.code in (Code.COMPARISON_RUN_ENDED, Code.CLIMB_OPENED)
    return False


def _newest_first(home: Home, path: Path) -> Iterator[Verdict]:
    for line in itertools.filterfalse(_is_about_a_climb, itertools.islice(lines_backwards(path), MAX_LINES)):
        if isinstance(record := record_in(home, path, without_outputs(line)), Verdict):
            yield record


def is_of_a_climb(home: Home, job_id: str) -> bool:
    """Whether a running job is an attempt, a closing or a run of a comparison."""
    with suppress(FileNotFoundError):
        return is_name(job_id) and _is_about_a_climb(home.job(job_id).admission.read_bytes())
    return False


def recent_verdicts(home: Home, limit: int) -> list[Verdict]:
    """Newest first. Raises `Damaged`."""
    check_log(home)
    logs = (_newest_first(home, path) for path in (home.entries, home.unsigned, home.unsigned_older))
    return list(itertools.islice(heapq.merge(*logs, key=lambda verdict: verdict.time, reverse=True), limit))
