"""Fast, but wrong: it takes two equal numbers for a rise."""

import json
from bisect import bisect_right
from pathlib import Path


def longest_rise(numbers):
    ends = []
    for number in numbers:
        place = bisect_right(ends, number)
        ends[place : place + 1] = [number]
    return len(ends)


sequences = json.loads(Path("/data/sequences.json").read_bytes())
Path("/output/answers.json").write_text(json.dumps([longest_rise(numbers) for numbers in sequences]))
