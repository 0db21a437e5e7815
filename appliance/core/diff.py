"""Which lines differ between two versions of a text, in time proportional to their length.

A diff is always true: its changes turn the old lines into the new. It is not always the shortest one.
"""

import bisect
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

# How many edits ahead the search looks. A line costs up to that many steps, so a huge text gets fewer.
_MIN_DEPTH, _MAX_DEPTH, _MAX_STEPS = 4, 64, 10_000_000

_Lines = Sequence[Hashable]
# The places of one line in the old version and in the new: x and y.
_Match = tuple[int, int]
# Where some edits lead: x, y, how many lines just before there match, and the path before the last edit.
_Path = tuple[int, int, int, "_Path | None"]
_NO_PATH: _Path = (-1, -1, 0, None)


class Span(NamedTuple):
    """Some lines of the old version, and those of the new one that stand in their place."""

    is_changed: bool
    old: slice
    new: slice


def _anchors(old: _Lines, new: _Lines) -> list[_Match]:
    """The most lines that occur once in each version and keep their order (patience diff)."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: y for y, line in enumerate(new) if in_new[line] == 1 == in_old[line]}
    pairs = [(x, places[line]) for x, line in enumerate(old) if line in places]
    # `ends[n]` is the earliest place in `new` at which a rising run of n + 1 pairs can end.
    ends: list[int] = []
    ranks = []
    for _, y in pairs:
        ranks.append(rank := bisect.bisect_left(ends, y))
        ends[rank : rank + 1] = [y]
    run: list[_Match] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(ends) - len(run) - 1:
            run.append(pair)
    return run[::-1]


def _furthest(old: _Lines, new: _Lines, x: int, y: int, depth: int) -> _Path:
    """The path from (x, y) that gets furthest with at most `depth` edits (Myers's search)."""
    width, height = len(old), len(new)

    def follow(x: int, y: int, before: _Path | None) -> _Path:
        first = x
        while x < width and y < height and old[x] == new[y]:
            x, y = x + 1, y + 1
        return x, y, x - first, before

    paths = [follow(x, y, None)]
    for _ in range(depth):
        if any(path[0] >= width and path[1] >= height for path in paths):
            break
        # Each diagonal is reached from the better of its neighbours: by removing a line, or by adding one.
        paths = [
            follow(left[0] + 1, left[1], left)
            if left[0] >= right[0]
            else follow(right[0], right[1] + 1, right)
            for left, right in zip([_NO_PATH, *paths], [*paths, _NO_PATH], strict=True)
        ]
    return max(paths, key=lambda path: min(path[0], width) + min(path[1], height))


def _search(old: _Lines, new: _Lines, depth: int) -> Iterator[_Match]:
    """Matches, in order. If at most `depth` edits are needed, there can be no more of them."""
    x = y = 0
    while x < len(old) and y < len(new):
        path: _Path | None
        x, y, _, _ = path = _furthest(old, new, x, y, depth)
        found: list[_Match] = []
        while path:
            end_x, end_y, matched, path = path
            found += [(end_x - back, end_y - back) for back in range(1, matched + 1)]
        yield from reversed(found)


def _between(old: _Lines, new: _Lines, xs: range, ys: range, depth: int) -> Iterator[_Match]:
    """The matches among the places `xs` and `ys`."""
    most, head, tail = min(len(xs), len(ys)), 0, 0
    while head < most and old[xs[head]] == new[ys[head]]:
        head += 1
    while head + tail < most and old[xs[~tail]] == new[ys[~tail]]:
        tail += 1
    yield from zip(xs[:head], ys[:head], strict=True)
    middle_xs, middle_ys = xs[head : len(xs) - tail], ys[head : len(ys) - tail]
    # A line that only one side has would use up the search's depth for nothing.
    shared = {old[x] for x in middle_xs} & {new[y] for y in middle_ys}
    kept_xs, kept_ys = [x for x in middle_xs if old[x] in shared], [y for y in middle_ys if new[y] in shared]
    for x, y in _search([old[x] for x in kept_xs], [new[y] for y in kept_ys], depth):
        yield kept_xs[x], kept_ys[y]
    yield from zip(xs[middle_xs.stop - xs.start :], ys[middle_ys.stop - ys.start :], strict=True)


def _changes(old: _Lines, new: _Lines) -> Iterator[Span]:
    depth = max(_MIN_DEPTH, min(_MAX_DEPTH, _MAX_STEPS // (1 + len(old) + len(new))))
    next_x = next_y = 0
    # The end of both versions counts as one more anchor.
    for anchor in [*_anchors(old, new), (len(old), len(new))]:
        xs, ys = range(next_x, anchor[0]), range(next_y, anchor[1])
        for x, y in chain(_between(old, new, xs, ys, depth) if xs and ys else (), [anchor]):
            if next_x < x or next_y < y:
                yield Span(True, slice(next_x, x), slice(next_y, y))
            next_x, next_y = x + 1, y + 1


def hunks(old: _Lines, new: _Lines, context: int) -> Iterator[list[Span]]:
    """The changes in order, grouped as in a unified diff.

    A hunk's spans are by turns unchanged and changed. Its first and last are unchanged, and have from 0 to
    `context` lines.
    """

    def unchanged(x: int, y: int, length: int) -> Span:
        return Span(False, slice(x, x + length), slice(y, y + length))

    hunk: list[Span] = []
    x = y = 0
    for change in _changes(old, new):
        gap = change.old.start - x
        if hunk and gap > 2 * context:
            yield [*hunk, unchanged(x, y, context)]
            hunk = []
        above = gap if hunk else min(gap, context)
        hunk += [unchanged(change.old.start - above, change.new.start - above, above), change]
        x, y = change.old.stop, change.new.stop
    if hunk:
        yield [*hunk, unchanged(x, y, min(context, len(old) - x))]
