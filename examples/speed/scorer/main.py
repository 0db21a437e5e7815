"""Marks each answer right or wrong. It gives no time: `wall_seconds` comes from the worker's clock."""

import json
import sys
from pathlib import Path

lengths = json.loads(Path("/data/lengths.json").read_bytes())
try:
    answers = json.loads(Path("/answers/answers.json").read_bytes())
    correct = [answer == length for answer, length in zip(answers, lengths, strict=True)]
except (OSError, ValueError, TypeError, RecursionError) as error:
    print(f"answers.json should be a list of {len(lengths)} lengths: {error!r}", file=sys.stderr)
    correct = [False] * len(lengths)
print(json.dumps({"gauges": {"correct": correct}}))
