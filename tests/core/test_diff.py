import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.core import diff
from appliance.core.diff import hunks
from benchmarks.diff import SHAPES


def applied(old, new, context=3):
    """The old lines with the diff applied. Of `new` it takes only the lines that the diff says are added."""
    result, done = [], 0
    for hunk in hunks(old, new, context):
        assert [span.is_changed for span in hunk] == [False, True] * (len(hunk) // 2) + [False]
        assert max(len(old[hunk[0].old]), len(old[hunk[-1].old])) <= context
        assert done <= hunk[0].old.start
        result += old[done : hunk[0].old.start]
        done = hunk[0].old.start
        for span in hunk:
            assert (span.old.start, span.new.start) == (done, len(result))
            result += new[span.new] if span.is_changed else old[span.old]
            done = span.old.stop
    assert done <= len(old)
    return result + old[done:]


def changed_lines(old, new):
    spans = [span for hunk in hunks(old, new, 0) for span in hunk if span.is_changed]
    return sum(len(old[span.old]) + len(new[span.new]) for span in spans)


def fewest_changed_lines(old, new):
    row = range(len(new) + 1)
    for x, line in enumerate(old, 1):
        above, row = row, [x]
        for y, other in enumerate(new):
            row.append(above[y] if line == other else 1 + min(above[y + 1], row[y]))
    return row[-1]


@given(st.lists(st.integers(0, 5)), st.lists(st.integers(0, 5)), st.integers(0, 4))
def test_applying_a_diff_gives_the_new_lines(old, new, context):
    assert applied(old, new, context) == new
    assert bool(list(hunks(old, new, context))) == (old != new)


@pytest.mark.parametrize("steps", [0, 10_000_000])
def test_it_does_so_when_the_search_cannot_see_to_the_end(monkeypatch, steps):
    monkeypatch.setattr(diff, "_MAX_STEPS", steps)
    rng = random.Random(0)
    for _ in range(300):
        kinds = rng.choice([2, 5, 40, 400])
        old, new = ([rng.randrange(kinds) for _ in range(rng.randrange(300))] for _ in "ab")
        assert applied(old, new) == new


def test_a_few_edits_among_repeated_lines_give_the_shortest_diff():
    rng = random.Random(1)
    for _ in range(200):
        old, new = ([rng.randrange(4) for _ in range(rng.randrange(16))] * 2 for _ in "ab")
        assert changed_lines(old, new) == fewest_changed_lines(old, new)


@pytest.mark.parametrize("place", [0, 500, 1000])
def test_a_block_longer_than_the_search_sees_is_one_change(place):
    old = [number % 7 for number in range(1000)]
    assert changed_lines(old, old[:place] + [3] * 300 + old[place:]) == 300


@pytest.mark.parametrize("shape", SHAPES)
def test_crafted_lines_are_looked_at_a_bounded_number_of_times_each(shape):
    looks = 0

    class Counted(int):
        def __eq__(self, other):
            nonlocal looks
            looks += 1
            return int(self) == int(other)

        __hash__ = int.__hash__

    old, new = SHAPES[shape](4000, random.Random(0))
    assert applied(old, new) == new
    list(hunks([*map(Counted, old)], [*map(Counted, new)], 3))
    assert 0 < looks < 100 * (len(old) + len(new))
