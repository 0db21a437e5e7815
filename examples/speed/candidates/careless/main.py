"""Fast, but wrong: it takes two equal numbers for a rise."""

import json
from bisect import bisect_right
from pathlib import Path

import scorekit


def longest_rise(numbers):
    ends = []
    for number in numbers:
        place = bisect_right(ends, number)
        ends[place : place + 1] = [number]
    return len(ends)


sequences = json.loads(Path("/data/sequences.json").read_bytes())
scorekit.write_answers(["id", "length"], enumerate(map(longest_rise, sequences)))
