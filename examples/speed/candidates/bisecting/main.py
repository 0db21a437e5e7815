"""Keep only the lowest end of a rise of each length, and find a number's place among them by halving."""

import json
from bisect import bisect_left
from pathlib import Path

import scorekit


def longest_rise(numbers):
    ends = []
    for number in numbers:
        place = bisect_left(ends, number)
        ends[place : place + 1] = [number]
    return len(ends)


sequences = json.loads(Path("/data/sequences.json").read_bytes())
scorekit.write_answers(["id", "length"], enumerate(map(longest_rise, sequences)))
