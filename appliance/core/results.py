"""The names of a run's results, in its folder and in its verdict."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import TypeVar

from appliance.core.held import OUTCOME_FILE
from appliance.core.verdict import Output

_Result = TypeVar("_Result", bound=Output)

# The folder of files that may be incomplete: those of a job that is running, or that was cut short.
UNFINISHED = "unfinished"
RESULT_FILES = ("stdout", "stderr", OUTCOME_FILE)
RESULT_FOLDERS = ("output", UNFINISHED)
RESULT_NAMES = {*RESULT_FILES, *RESULT_FOLDERS}


def is_unfinished(path: str) -> bool:
    return path.startswith(f"{UNFINISHED}/")


def find_named(results: Sequence[_Result], name: str) -> list[_Result]:
    """Of results that are sorted by path, the file `name` or those in that folder.

    `output/` may be left off. `unfinished/` may not, so that nobody gets such a file in place of a whole one.
    """

    def between(first: str, end: str) -> Sequence[_Result]:
        start, stop = (bisect_left(results, path, key=lambda file: file.path) for path in (first, end))
        return results[start:stop]

    name = name.removeprefix("./").removeprefix("/").removesuffix("/")
    for path in (name, f"output/{name}"):
        # No character comes before NUL, and "0" comes straight after "/".
        if found := between(path, f"{path}\0") or between(f"{path}/", f"{path}0"):
            return list(found)
    return []
