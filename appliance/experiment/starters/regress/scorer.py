"""Gives each answer's distance from its value in the data set's labels/, which are at /data.

The answers, at /answers, are hostile data: parse them, and never import, unpickle or run them. What goes to
stderr is shown by `climb rehearse`, and in the appliance only to the admin, by `appliance scorer-log`.
"""

import json
import sys

from appliance.experiment.starters.matching import match
from appliance.experiment.starters.rows import number


def main() -> None:
    pairs = match("value", number)
    values = [value for value, _ in pairs]
    # A missing answer is off by the labels' whole range. No error counts for more, or skipping would pay.
    worst = max(values) - min(values) or 1.0
    errors = [worst if answer is None else min(abs(answer - value), worst) for value, answer in pairs]
    print(f"{errors.count(worst)} of {len(errors)} have the largest error, {worst:g}", file=sys.stderr)
    # One value for each item, so that the closing can allow for which items were drawn.
    print(json.dumps({"gauges": {"absolute_error": errors}}))


if __name__ == "__main__":
    main()
