"""For each number, look back at every earlier one."""

import json
from pathlib import Path

import scorekit


def longest_rise(numbers):
    ending_at = []
    for number in numbers:
        before = (length for earlier, length in zip(numbers, ending_at, strict=False) if earlier < number)
        ending_at.append(1 + max(before, default=0))
    return max(ending_at, default=0)


sequences = json.loads(Path("/data/sequences.json").read_bytes())
scorekit.write_answers(["id", "length"], enumerate(map(longest_rise, sequences)))
