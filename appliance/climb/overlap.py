"""Whether two data sets share more items than data of their kind repeats by nature."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import comb
from typing import Self

from pydantic import ConfigDict

from appliance.climb.distributions import sign_test
from appliance.core.model import Model

# An item is known by a salted hash below this.
HASHES = 1 << 64
# A fingerprint keeps every distinct item up to twice this number, and beyond that at least this many.
KEPT = 1 << 16
_ALARM = 0.001
_MOST_COUNTED = 255


class Fingerprint(Model):
    """How often each hash below `ceiling` occurs. So of any two sets, the very same items are sampled."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    items: int
    # The sum of all the hashes, which two sets share if they have the very same items.
    total: int
    ceiling: int
    hashes: bytes
    counts: bytes
    # A few of the files that could not be split into items, and how many there are.
    unsplit: tuple[str, ...] = ()
    unsplit_count: int = 0

    @classmethod
    def of(cls, hashes: Iterable[int]) -> Self:
        counts: dict[int, int] = {}
        items, total, ceiling = 0, 0, HASHES
        for value in hashes:
            items, total = items + 1, total + value
            if value < ceiling:
                counts[value] = min(counts.get(value, 0) + 1, _MOST_COUNTED)
                if len(counts) > 2 * KEPT:
                    ceiling = sorted(counts)[KEPT]
                    counts = {kept: count for kept, count in counts.items() if kept < ceiling}
        ordered = sorted(counts)
        return cls(
            items=items,
            total=total % HASHES,
            ceiling=ceiling,
            hashes=array("Q", ordered).tobytes(),
            counts=bytes(map(counts.__getitem__, ordered)),
        )

    def below(self, ceiling: int) -> dict[int, int]:
        counted = zip(array("Q", self.hashes), self.counts, strict=True)
        return {value: count for value, count in counted if value < ceiling}


@dataclass(frozen=True)
class Overlap:
    """`shared` counts our items that they have too. It is an estimate if either set was only sampled."""

    is_too_much: bool
    shared: int
    is_estimate: bool
    hashes: frozenset[int]

    @property
    def count(self) -> str:
        return f"about {self.shared}" if self.is_estimate else str(self.shared)


def overlap(ours: Fingerprint, theirs: Fingerprint) -> Overlap:
    """If two sets are separate draws, chance alone decides which of them gets each copy of a repeated value.

    So of the values that occur exactly twice, a known share should have one copy in each set. For values that
    occur more often, as when a set is copied with its rows doubled, no one split should take more than half.
    """
    ceiling = min(ours.ceiling, theirs.ceiling)
    mine, other = ours.below(ceiling), theirs.below(ceiling)
    if not (common := frozenset(mine.keys() & other.keys())):
        return Overlap(False, 0, ceiling < HASHES, common)
    splits = Counter((mine[value], other[value]) for value in common)
    totals = Counter(mine.get(value, 0) + other.get(value, 0) for value in mine.keys() | other.keys())
    one_in_each = ours.items * theirs.items / comb(ours.items + theirs.items, 2)
    is_too_much = (ours.items, ours.total) == (theirs.items, theirs.total) or any(
        sign_test(count, totals[sum(split)] - count, one_in_each if split == (1, 1) else 0.5) <= _ALARM
        for split, count in splits.items()
        if max(split) < _MOST_COUNTED
    )
    # A count that is at its cap leaves ours with more items than its counts add up to.
    share = sum(mine[value] for value in common) / sum(mine.values())
    is_estimate = ceiling < HASHES or sum(mine.values()) < ours.items
    return Overlap(is_too_much, round(share * ours.items), is_estimate, common)
