"""Gives each patient's squared error, so that the comparison can allow for which patients were drawn."""

import json
import sys
from pathlib import Path

outcomes = json.loads(Path("/data/outcomes.json").read_bytes())
try:
    answers = json.loads(Path("/answers/answers.json").read_bytes())
    errors = [(float(answer) - outcome) ** 2 for answer, outcome in zip(answers, outcomes, strict=True)]
except (OSError, ValueError, TypeError, OverflowError, RecursionError) as error:
    print(f"answers.json should be a list of {len(outcomes)} numbers: {error!r}", file=sys.stderr)
    errors = None
print(json.dumps({"gauges": {"squared_error": errors}}))
