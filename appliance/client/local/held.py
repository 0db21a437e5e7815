"""The jobs of a home whose results are held, and what has been decided about them."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from appliance.client.views import JobState, Pending
from appliance.core.model import is_name
from appliance.core.verdict import Admission, Verdict
from appliance.home.layout import Home
from appliance.home.log import Damaged
from appliance.home.published import read_published


def undecided(home: Home) -> list[tuple[float, str]]:
    """The verdict's time and the id of each job whose results wait for a person, oldest first."""
    found = []
    with suppress(FileNotFoundError), os.scandir(home.undecided) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if is_name(entry.name):
                    found.append((entry.stat().st_mtime, entry.name))
    return sorted(found)


def pending_releases(home: Home) -> Iterator[Pending]:
    """`undecided`, as `Client.pending` lists them."""
    for ended, job_id in undecided(home):
        admission, problem = None, None
        try:
            admission = read_published(home, home.job(job_id).admission, Admission)
        except Damaged as damage:
            problem = str(damage)
        yield Pending(
            id=job_id,
            kind="release",
            route=admission.route if admission else "",
            submitter=admission.submitter if admission else "",
            text="",
            age_seconds=max(0.0, time.time() - ended),
            problem=problem,
        )


def with_decisions(home: Home, state: JobState) -> JobState:
    """The state of a held run, with its releases and its rejection."""
    folder = home.job(state.id)
    # Asked first, because the worker removes it only after it has published the decision.
    is_undecided = (home.undecided / state.id).exists()
    releases = [read_published(home, path, Verdict) for path in sorted(folder.releases.glob("[0-9]*.json"))]
    rejection = read_published(home, folder.rejection, Verdict)
    waits = is_undecided and not (releases or rejection)
    # A job that has lost only some of its input is marked as pruned too.
    is_pruned = folder.pruned.exists() and not (
        is_undecided or folder.input.exists() or folder.encrypted.exists()
    )
    decisions = {"releases": releases, "rejection": rejection, "is_pruned": is_pruned}
    return state.model_copy(update={"waits_for": "person" if waits else None, **decisions})
