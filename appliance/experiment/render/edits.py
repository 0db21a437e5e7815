"""Which lines differ between two versions of a file, found in about linear time."""

import bisect
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from appliance.experiment.render.diffs import Allowance, BoundedMatcher


class Edit(NamedTuple):
    """`old[old_start:old_end]` becomes `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The places of the most lines that occur once in each version and keep their order (patience diff)."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: place for place, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(place, places[line]) for place, line in enumerate(old) if line in places]
    # `ends[n]` is the earliest place in `new` at which a rising run of n + 1 pairs can end.
    ends: list[int] = []
    ranks = []
    for _, place in pairs:
        ranks.append(rank := bisect.bisect_left(ends, place))
        ends[rank : rank + 1] = [place]
    run: list[tuple[int, int]] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(ends) - len(run) - 1:
            run.append(pair)
    return run[::-1]


def _edits_in(old: list[bytes], new: list[bytes], gap: Edit, allowance: Allowance) -> Iterator[Edit]:
    old_start, old_end, new_start, new_end = gap
    while old_start < old_end and new_start < new_end and old[old_start] == new[new_start]:
        old_start, new_start = old_start + 1, new_start + 1
    while old_start < old_end and new_start < new_end and old[old_end - 1] == new[new_end - 1]:
        old_end, new_end = old_end - 1, new_end - 1
    if old_start == old_end and new_start == new_end:
        return
    matcher = BoundedMatcher(old[old_start:old_end], new[new_start:new_end], allowance)
    for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        if tag != "equal":
            yield Edit(old_start + old_from, old_start + old_to, new_start + new_from, new_start + new_to)


def find_edits(old: list[bytes], new: list[bytes], allowance: Allowance) -> Iterator[Edit]:
    """In order. They always turn `old` into `new`, but past the allowance they are longer than need be."""
    old_start = new_start = 0
    for old_end, new_end in [*_anchors(old, new), (len(old), len(new))]:
        if old_start < old_end or new_start < new_end:
            yield from _edits_in(old, new, Edit(old_start, old_end, new_start, new_end), allowance)
        old_start, new_start = old_end + 1, new_end + 1
